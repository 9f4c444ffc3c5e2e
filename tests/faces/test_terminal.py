"""The command line as a person meets it, in tmux."""

import os
import signal
import subprocess
from pathlib import Path

import pytest
from hives import Hive, until

SHELLS = {
    "bash": ("bash --norc", "source $data/bash-completion/completions/ocomb"),
    "zsh": ("zsh -f", "fpath+=($data/zsh/site-functions); autoload compinit; compinit -uD"),
    "fish": ("fish --no-config", "source $data/fish/vendor_completions.d/ocomb.fish"),
}


def shown(terminal, hive, script, columns=80):
    terminal.open(hive, f"{script}; echo THE END; sleep 600", columns, lines=200)
    terminal.expect("THE END")
    return terminal.tmux("capture-pane", "-p", "-e")


@pytest.mark.parametrize(("setting", "coloured"), [("", True), ("NO_COLOR=1", False), ("TERM=dumb", False)])
def test_colour_is_for_a_terminal_that_wants_it(shared_hive, terminal, setting, coloured):
    screen = shown(terminal, shared_hive, f"{setting} ocomb log")
    assert shared_hive.held in screen
    assert ("\x1b[33mheld" in screen, "\x1b" in screen) == (coloured, coloured)


@pytest.mark.parametrize(("columns", "heading"), [(80, "CYCLE "), (40, "cycle ")])
def test_a_table_fits_the_screen(shared_hive, terminal, columns, heading):
    assert shown(terminal, shared_hive, "NO_COLOR=1 ocomb log", columns).startswith(heading)
    assert max(map(len, terminal.screen().splitlines())) <= columns
    assert ".envrc" in terminal.screen()


def test_a_diff_shows_a_git_hook_like_any_file(shared_hive, terminal):
    shared_hive.sh("echo 'echo gotcha' > .git/hooks/pre-commit")
    screen = shown(terminal, shared_hive, "PAGER=cat NO_COLOR=1 ocomb diff last")
    shared_hive.ocomb("reject", "last")
    assert "\n+echo gotcha\n" in screen


def test_slow_work_shows_progress_that_leaves_no_trace(shared_hive, terminal):
    terminal.open(shared_hive, "ocomb bee ask mia 'sleep 600'; echo THE END; sleep 600")
    terminal.expect(" working (")
    until(lambda: shared_hive.json("cell", "list"))
    shared_hive.ocomb("cell", "stop", "last")
    terminal.expect("THE END")
    assert "working (" not in terminal.screen()


def test_a_slow_staging_shows_progress_until_the_command_starts(hive, terminal, tmp_path):
    """The daemon asks git for the keeper's name on the way, and git waits at the FIFO."""
    os.mkfifo(barrier := tmp_path / "barrier")
    with (hive.honey / ".git/config").open("a") as settings:
        settings.write(f"[include]\npath = {barrier}\n")
    terminal.open(hive, "ocomb run -- sh -c 'echo FLYING; sleep 600'")
    terminal.expect(" staging the honey (project) (")
    with barrier.open("r+b", buffering=0):
        barrier.unlink()
    terminal.expect("FLYING")
    assert terminal.screen().strip() == "FLYING"


def test_a_run_that_gets_no_cell_ends_on_a_terminal_too(shared_hive, terminal):
    assert "CODE 125" in shown(terminal, shared_hive, "ocomb run --read /nowhere -- true; echo CODE $?")


def test_a_slow_check_shows_progress_after_the_commands_last_words(hive, terminal):
    hive.configure(landing={"checks": ["sleep 600"]})
    terminal.open(hive, "ocomb run -- sh -c 'touch new; printf unended'; sleep 600")
    terminal.expect(" inspecting and landing (")
    assert terminal.screen().startswith("unended")
    terminal.press("C-c", until="held 1 file")


@pytest.fixture(scope="module")
def completions(tmp_path_factory):
    """With no user manager in reach, `ocomb setup` only writes its files."""
    data = tmp_path_factory.mktemp("data")
    apart = dict.fromkeys(("XDG_DATA_HOME", "XDG_RUNTIME_DIR", "OCOMB_HOME"), str(data))
    subprocess.run(["ocomb", "setup"], env=os.environ | apart, check=True, capture_output=True)
    return data


@pytest.mark.parametrize("shell", SHELLS)
def test_tab_completes_commands_bees_hives_and_ids(shared_hive, terminal, completions, shell):
    hive, (program, loading) = shared_hive, SHELLS[shell]
    terminal.open(hive, program, columns=200)
    terminal.type(f"{loading.replace('$data', str(completions))}; echo LOAD''ED", until="LOADED")
    for typed, completed in [
        ("propolis qua", "propolis quarantine"),
        ("bee parler m", "bee parler mia"),
        (f"log --hive {hive.name[:-2]}", f"log --hive {hive.name}"),
        (f"approve {hive.held[:5]}", f"approve {hive.held}"),
        ("approve last READ", "approve last README.md"),
    ]:
        terminal.tmux("send-keys", "-l", f"ocomb {typed}")
        terminal.press("Tab", until=f"ocomb {completed}")
        terminal.press("C-u")


def offered(hive, line):
    asked = {"_OCOMB_COMPLETE": "bash_complete", "COMP_WORDS": line, "COMP_CWORD": str(len(line.split()))}
    done = hive.ocomb(env=hive.env | asked)
    assert done.stderr == ""
    return [item.removeprefix("plain,") for item in done.stdout.split()]


def test_completion_neither_hangs_nor_wakes_the_hive(shared_hive):
    hive, daemon = shared_hive, shared_hive.pid()
    assert until(lambda: offered(hive, "ocomb approve")) == [hive.held, "last"]
    os.kill(daemon, signal.SIGSTOP)
    try:
        assert offered(hive, "ocomb approve") == []
    finally:
        os.kill(daemon, signal.SIGCONT)
    hive.ocomb("awake", "stop")
    assert offered(hive, "ocomb undo") == offered(hive, "ocomb --hive nowhere bee show") == []
    assert offered(hive, "ocomb bee show") == ["keeper", "mia"]
    assert hive.ocomb("awake", "status", check=False).returncode == 3


@pytest.fixture
def newcomer(project, tmp_path):
    """Someone with a project and no hive. `name` is the one that they will be offered."""
    folder = project.rename(tmp_path / f"My Shop {os.urandom(3).hex()}")
    hive = Hive(
        folder / "src", folder.name.lower().replace(" ", "-"), {"OCOMB_HOME": str(tmp_path / "hives")}
    )
    del hive.env["OCOMB_HIVE"]
    yield hive
    for made in hive.json("hive", "list"):
        hive.ocomb("hive", "remove", made["name"], "--yes")


def test_run_offers_a_first_hive_and_goes_on(newcomer, terminal):
    refused = newcomer.ocomb("run", "--", "true", check=False)
    assert (refused.returncode, "ocomb hive init" in refused.stderr) == (125, True)
    terminal.open(newcomer, "ocomb run -- bash; sleep 600", columns=200)
    terminal.expect(f"Make hive {newcomer.name} for it?")
    terminal.press("Enter", until="$ ")
    terminal.type("touch new.py; exit", until="landed 1 file")
    assert (newcomer.honey / "new.py").exists()
    assert [Path(each["honey"]) for each in newcomer.json("hive", "list")] == [newcomer.honey.parent]


def test_with_no_keyring_it_offers_a_key_file(newcomer, terminal, tmp_path):
    newcomer.env |= {
        "XDG_RUNTIME_DIR": str(tmp_path),
        "DBUS_SESSION_BUS_ADDRESS": f"unix:path={tmp_path}/bus",
    }
    terminal.open(newcomer, "ocomb run -- echo FL''OWN; sleep 600", columns=200)
    terminal.expect("for it?")
    terminal.press("Enter", until=f"{newcomer.name}.key?")
    terminal.press("Enter", until="FLOWN")


def test_run_says_when_it_is_in_another_projects_honey(newcomer, terminal, tmp_path):
    other = f"other-{newcomer.name}"
    newcomer.ocomb("hive", "init", other)
    honey = tmp_path / "hives" / other / "honey"
    terminal.open(newcomer, "ocomb run -- touch here; sleep 600", columns=300)
    terminal.expect("for it?")
    terminal.type("n", until="landed 1 file")
    assert f"ocomb: this runs in {honey}" in terminal.screen()
    (honey / "here").unlink()
