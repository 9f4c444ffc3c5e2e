"""One hive for these tests, whose honey is made anew for each."""

import shutil
import subprocess

import pytest
from hives import Hive, make_project

TOKEN = "ghp_" + "aB3dE5fG7" * 4
VALUE = "vault-" + "kept-4711"
GITLEAKS = """
[[rules]]
id = "acme"
regex = 'acme-\\d{8}'

[[allowlists]]
paths = ['^samples/']
"""
OUTSIDE = """
git init -qb main; seq 9 >outside.txt; save
echo ${TOKEN}1 >keys.txt; save; git tag -am one v1
git switch -qc topic; echo ${TOKEN}2 >more.txt; save
git switch -q --detach; echo ${TOKEN}3 >tagged.txt; save; git tag v2
git switch -qc ci main; mkdir -p .github/workflows; echo run >.github/workflows/a.yml; save
git switch -qc agents; echo obey >AGENTS.md; save
git switch -q main
"""


class Apiary:
    """Scripts are bash. They have `save` to commit all, and $OUTSIDE, a repository with test keys in it."""

    secrets = (TOKEN, VALUE, "acme-12345678")

    def __init__(self, folder):
        self.outside, self._template = folder / "outside", make_project(folder / "template")
        self.honey = shutil.copytree(self._template, folder / "honey")
        self.hive = Hive(self.honey)
        self.outside.mkdir()
        self.keeper_does(OUTSIDE, self.outside)

    def found(self):
        hive = self.hive
        hive.ocomb("hive", "init", hive.name, "--honey", self.honey)
        (hive.root / "gitleaks.toml").write_text(GITLEAKS)
        hive.configure(landing={"protected_paths": ["deploy/**/*.tf"]})
        hive.ocomb("propolis", "vault", "set", "key", input=VALUE)
        hive.add_shell_bee("mia", "--read", self.outside)

    def reset(self):
        subprocess.run(["find", self.honey, "-mindepth", "1", "-delete"], check=True)
        shutil.copytree(self._template, self.honey, dirs_exist_ok=True)

    def keeper_does(self, script, folder=None):
        subprocess.run(self._argv(script), cwd=folder or self.honey, check=True)

    def holds(self, script, *options):
        """Why mia's work, or that of `ocomb run OPTIONS`, is held: nothing if it landed."""
        done = self.hive.ocomb("run", *(options or ("--bee", "mia")), "--", *self._argv(script), check=False)
        receipt = self.hive.receipt()
        assert receipt["exit_code"] == 0, done.stdout + done.stderr
        assert receipt["harvest"] == ("held" if receipt["holds"] else "landed")
        return receipt["holds"]

    def _argv(self, script):
        prelude = f"""
            TOKEN={TOKEN[:9]}''{TOKEN[9:]} VALUE={VALUE[:9]}''{VALUE[9:]} OUTSIDE=file://{self.outside}
            save() {{ git add -A; git commit -qm Work; }}
            export GIT_EDITOR=true
        """
        return ["bash", "-ec", prelude + script]


@pytest.fixture(scope="session")
def _apiary(tmp_path_factory):
    apiary = Apiary(tmp_path_factory.mktemp("apiary"))
    apiary.found()
    yield apiary
    apiary.hive.ocomb("hive", "remove", apiary.hive.name, "--yes", check=False)


@pytest.fixture
def apiary(_apiary):
    _apiary.reset()
    return _apiary
