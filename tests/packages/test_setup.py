"""`ocomb setup`, in a home of its own and with no user manager, so that no other test loses its units."""

import os
import re
import subprocess
from pathlib import Path

import pytest
from hives import Hive

import ocomb

CHECKOUT = Path(__file__).parents[2]


class Home:
    def __init__(self, folder):
        self.folder = folder
        self.data = folder / ".local/share"
        self.env = {"PATH": os.environ["PATH"], "HOME": str(folder), "XDG_RUNTIME_DIR": str(folder)}

    def run(self, *argv):
        done = subprocess.run(argv, env=self.env, capture_output=True, text=True, stdin=subprocess.DEVNULL)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout

    def files(self):
        return {str(path.relative_to(self.folder)) for path in self.folder.rglob("*") if path.is_file()}


@pytest.fixture
def home(tmp_path):
    (tmp_path / "home").mkdir()
    return Home(tmp_path / "home")


@pytest.fixture(scope="module")
def set_up(tmp_path_factory):
    home = Home(tmp_path_factory.mktemp("home"))
    home.run("ocomb", "setup")
    return home


def test_remove_undoes_setup_and_nothing_else(home):
    for name in ("man/man1/ocombine.1", "systemd/user/ocomb-backup.service"):
        (home.data / name).parent.mkdir(parents=True)
        (home.data / name).touch()
    before = home.files()
    home.run("ocomb", "setup")
    installed = {Path(name).name for name in home.files()}
    assert {
        file.name for folder in ("units", "dbus", "man") for file in CHECKOUT.glob(f"{folder}/*")
    } < installed
    home.run("ocomb", "setup", "--remove")
    assert home.files() == before


def test_setup_drops_the_pages_of_an_earlier_version(home):
    gone = home.data / "man/man1/ocomb-retired.1"
    gone.parent.mkdir(parents=True)
    gone.touch()
    home.run("ocomb", "setup")
    assert not gone.exists()


def test_remove_stops_a_hive_of_another_folder_and_keeps_it(home, tmp_path):
    hive = Hive(tmp_path, env=home.env | {"OCOMB_HOME": str(tmp_path / 'the "far" $hives')})
    hive.ocomb("hive", "init", hive.name, "--key-file", tmp_path / "key")
    hive.ocomb("awake", "start")
    home.run("ocomb", "setup", "--remove")
    assert hive.ocomb("awake", "status", check=False).returncode == 3
    assert not [name for name in home.files() if hive.name in name and "/state/" not in name]
    hive.ocomb("propolis", "verify")


def test_setup_gives_way_to_a_package(home):
    home.run("ocomb", "setup")
    unit = "/usr/lib/systemd/user/ocomb@.service"
    packaged = ["bwrap", "--dev-bind", "/", "/", "--tmpfs", Path(unit).parent, "--ro-bind", __file__, unit]
    assert "A package has installed ocomb" in home.run(*packaged, "ocomb", "setup")
    assert not home.files()


def test_the_units_pass_systemd_analyze(set_up):
    units = [unit.name.replace("@", "@myhive") for unit in CHECKOUT.glob("units/*")]
    verify = ["systemd-analyze", "--user", "verify", *units]
    assert set_up.run("env", f"MANPATH={set_up.data}/man", *verify) == ""


def test_bash_completes(set_up):
    script = """source ~/.local/share/bash-completion/completions/ocomb
        COMP_WORDS=(ocomb hive in) COMP_CWORD=2; _ocomb_completion ocomb; echo $COMPREPLY"""
    assert set_up.run("bash", "-c", script) == "init\n"


def test_fish_completes(set_up):
    assert set_up.run("fish", "-c", "complete --do-complete 'ocomb hive in'").startswith("init\t")


def test_zsh_finds_its_completion(set_up):
    script = "fpath+=~/.local/share/zsh/site-functions; autoload compinit; compinit -Du; echo $_comps[ocomb]"
    assert set_up.run("zsh", "-c", script) == "_ocomb\n"


@pytest.mark.parametrize(
    ("recipe", "pattern"),
    [
        ("debian/changelog", r"^ocomb \((.*)\)"),
        ("rpm/ocomb.spec", r"^Version: +(.*)"),
        ("arch/PKGBUILD", "^pkgver=(.*)"),
    ],
)
def test_each_recipe_has_this_version(recipe, pattern):
    assert re.search(pattern, (CHECKOUT / "packaging" / recipe).read_text(), re.M)[1] == ocomb.__version__
