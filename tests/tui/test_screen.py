"""`ocomb tui` in a real terminal."""

import os
import re
import signal
import subprocess
from pathlib import Path

import pytest
from hives import until
from scripted import shell

EMPTY = "Nothing waits for you"
WORDS = "wax and pollen"


@pytest.fixture
def tui(hive, terminal):
    def start(first, **size):
        terminal.open(hive, "ocomb tui; echo ended with $?; sleep 600", **size)
        terminal.expect(first)
        return terminal

    return start


def hold(hive, content):
    hive.sh(f"echo {content} > .envrc")
    return hive.json("inbox")[-1]["id"]


def confirm(screen, key, question, until):
    screen.press(key, until=question)
    screen.press("y", until=until)


def test_work_arrives_and_is_approved_undone_or_rejected(hive, tui):
    screen = tui(EMPTY)
    first = hold(hive, "FIRST")
    screen.expect("+FIRST")
    screen.press("a", until=f"Land {first}")
    screen.press("n", until="a approve")
    assert not (hive.honey / ".envrc").exists()
    confirm(screen, "a", f"Land {first}", until=EMPTY)
    assert (hive.honey / ".envrc").read_text() == "FIRST\n"

    screen.press("3", until="1 file, landed")
    confirm(screen, "u", f"Undo {first}", until="1 file, undone")
    assert not (hive.honey / ".envrc").exists()

    second = hold(hive, "SECOND")
    screen.press("1", until="+SECOND")
    screen.press("r", "quay [b]1", until="quay [b]1")  # Typed ahead, and none of it a command.
    screen.press("Enter", until=f"rejected {second}")
    assert hive.json("log", second)["sequels"][0]["fields"]["reason"] == "quay [b]1"
    screen.press("?", until="freeze, thaw, stop")
    screen.press("q", until="ended with 0")


def test_an_approval_does_not_pass_to_work_that_took_its_place(hive, tui):
    hive.add_shell_bee("mia")
    hive.ask("mia", "echo SEEN > .envrc")
    screen = tui("+SEEN")
    screen.press("a", until="as shown?")
    hive.ask("mia", "echo UNSEEN > .envrc")
    screen.expect("no longer here")
    screen.press("y", until="it changed while you were deciding")
    screen.press("a", "y", "Down", until="+UNSEEN")
    assert not (hive.honey / ".envrc").exists()
    confirm(screen, "a", "as shown?", until="landed 1 file")
    assert (hive.honey / ".envrc").read_text() == "UNSEEN\n"


def test_a_git_hook_is_shown_like_any_file(hive, tui):
    hive.sh("echo 'echo gotcha' > .git/hooks/pre-commit; echo plain > other")
    screen = tui("+plain")
    assert re.search(r"^\W*\.git/hooks/pre-commit.*^ *\+echo gotcha", screen.screen(), re.M | re.S)
    assert "# +" not in screen.screen()


def test_the_passphrase_is_asked_for_and_never_shown(hive, tui):
    hold(hive, "HELD")
    hive.ocomb("queen", "passphrase", input=WORDS)
    screen = tui("+HELD")
    confirm(screen, "a", "as shown?", until="The hive's passphrase:")
    screen.type("a wrong guess", until="that is not the hive's passphrase")
    assert not (hive.honey / ".envrc").exists()
    confirm(screen, "a", "as shown?", until="The hive's passphrase:")
    screen.press(WORDS, until="•" * len(WORDS))
    assert WORDS not in screen.screen()
    screen.press("Enter", until="landed 1 file")


@pytest.mark.slow
def test_questions_are_answered_once_always_or_with_a_reason(hive, model, tui):
    hive.use_model(model)
    hive.ocomb("bee", "add", "mia", "--bright", "openai", "--model", "small")
    model.says(*(shell(f"touch {name}") for name in ("one", "two", "two", "three")), "All done.")
    screen = tui(EMPTY)
    hive.assign("mia", "Work.", "--auth", "manual")
    screen.expect("│ touch one")
    confirm(screen, "a", "Allow mia this once", until="│ touch two")
    confirm(screen, "A", "Allow mia from now on", until="│ touch three")
    screen.press("r", until="Your reason for mia")
    screen.type("two will do", until=EMPTY)
    screen.press("2", until="2 files, landed")
    assert {"one", "two", "three"} & set(os.listdir(hive.honey)) == {"one", "two"}
    assert "two will do" in model.requests[-1].text


@pytest.mark.slow
def test_a_tainted_message_is_read_beside_its_evidence(hive, tui):
    hive.add_shell_bee("mia")
    hive.ocomb(
        "bee",
        "add",
        "scout",
        "--bright",
        "command",
        "--command",
        "echo PROPOSAL",
        "--public",
        "--talk",
        "mia",
    )
    hive.configure("scout", reports_to="mia")
    hive.add_shell_bee("crawler", "--public", "--talk", "scout")
    hive.configure("crawler", reports_to="scout")
    hive.ask("crawler", "echo RAW")
    screen = tui("the evidence, as collected")
    screen.expect("│ PROPOSAL")
    assert re.search(r"to mia +│ RAW", screen.screen())
    confirm(screen, "a", "Send message", until=EMPTY)
    assert hive.settle()[-1]["bee"] == "mia"


def test_chat_live_output_freeze_thaw_and_stop(hive, tui):
    screen = tui(EMPTY)
    screen.press("2", until="No bee (agent) lives here yet")
    hive.add_shell_bee("mia")
    screen.expect("its first task")
    hive.ocomb("queen", "pause")
    screen.press("m", until="To mia:")
    screen.tmux("set-buffer", "touch draft; printf ab;\nsleep 0.1; printf c; sleep 600")
    screen.tmux("paste-buffer", "-p")
    screen.expect("sleep 600")
    screen.press("Enter", until="the hive is paused")
    hive.ocomb("queen", "resume")
    screen.press("Enter", until="│ abc")  # The refused message was kept.
    screen.press("4", until="f freeze")
    screen.press("f", until="t thaw")
    assert hive.json("cell", "list")[0]["usage"]["frozen"]
    screen.press("t", until="f freeze")
    assert not hive.json("cell", "list")[0]["usage"]["frozen"]
    confirm(screen, "s", "What it has changed is held", until="No cell (sandbox) is in flight")
    screen.press("1", until="new file")
    assert hive.receipt()["status"] == "interrupted"


def test_a_bees_text_stays_text_and_no_color_is_honoured(hive, tui):
    hive.add_shell_bee("mia")
    hostile = r"[red]x[/] [@click=app.quit]y \033]2;TITLE\007 \033[2J \377"
    hive.ask("mia", f"# [b]\033[31m\nprintf '{hostile}\\n' | tee .envrc \"$(printf '[i]\\033[1m')\"")
    spelled = r"[red]x[/] [@click=app.quit]y \x1b]2;TITLE\x07 \x1b[2J"
    screen = tui(f"+{spelled} \\xff", lines=40)
    for tab, shown in (("1", f"+{spelled}"), ("2", f"│ {spelled}"), ("3", "1 Inbox")):
        screen.press(tab, until=shown)
        screen.expect(r"# [b]\x1b[31m")
        assert "TITLE" not in screen.tmux("display", "-p", "#{pane_title}")
    screen.press("1", until=f"+{spelled}")
    colour = re.compile(r"\x1b\[(\d+;)*[349][0-8][;m]")
    assert colour.search(screen.tmux("capture-pane", "-pe"))
    screen.press("q", until="ended with 0")
    screen.tmux("respawn-pane", "-k", "-c", hive.honey, "NO_COLOR=1 ocomb tui")
    screen.expect(f"+{spelled}")
    assert not colour.search(screen.tmux("capture-pane", "-pe"))


@pytest.mark.slow
def test_a_long_diff_scrolls_and_wraps_at_any_size(hive, tui):
    hive.sh("seq 50000 > .envrc; printf '%290s%s\\n' '' TAIL > wide")
    screen = tui("of 50,0")
    screen.press("G", until="TAIL ")
    screen.press("N", until="+1 ")
    screen.press("Enter", "Space", until="+30 ")
    screen.press("Escape", until="enter zoom")
    screen.resize(200, 50)
    until(lambda: re.search("▸.*── changes", screen.screen()))
    for size in ((20, 6), (80, 24)):
        screen.resize(*size)
        screen.press("g", "G", until="1 Inbox")
    screen.expect("enter zoom")
    screen.expect("TAIL ")


def test_a_diff_that_is_not_shown_whole_is_not_approved(hive, tui):
    hive.sh("for name in .envrc a b c d; do seq 50000 > $name; done")
    screen = tui("too large to show whole")
    screen.press("a", "y", "a", until="only once all of it is on the page")
    assert len(hive.json("inbox")) == 1


@pytest.mark.slow
def test_a_flood_of_output_leaves_the_keys_working(hive, tui):
    hive.add_shell_bee("mia")
    screen = tui(EMPTY)
    hive.assign("mia", "while :; do seq 100000; sleep 0.2; done")
    screen.press("4", until=" end ")
    screen.press("g", until="earlier lines are left out")
    confirm(screen, "s", "Stop", until="No cell (sandbox) is in flight")


def test_it_outlives_the_daemon_and_calls_nothing_while_idle(hive, tui):
    screen = tui(EMPTY)
    hive.ocomb("awake", "stop")
    screen.expect("The hive is asleep")
    screen.press("w", until=EMPTY)
    os.kill(daemon := hive.pid(), signal.SIGKILL)
    until(lambda: not Path(f"/proc/{daemon}").exists())
    hold(hive, "AFTER")
    screen.expect("+AFTER")

    def is_silent():
        rule = f"type=method_call,destination=org.opencomb.Hive.{hive.name}"
        heard = subprocess.run(["timeout", "1.5", "dbus-monitor", rule], capture_output=True, text=True)
        return "NameAcquired" in heard.stdout and "method call" not in heard.stdout

    until(is_silent)
    confirm(screen, "a", "as shown?", until="landed 1 file")


@pytest.mark.slow
def test_without_a_user_manager_it_finds_the_daemons_new_bus(new_hive, project, tmp_path, terminal):
    env = {"XDG_RUNTIME_DIR": str(tmp_path), "DBUS_SESSION_BUS_ADDRESS": "unix:path=/nowhere"}
    hive = new_hive(project, "--key-file", tmp_path / "key", env=env)
    terminal.open(hive, "ocomb tui")
    terminal.expect("no systemd user manager")
    hive.ocomb("awake", "stop")
    terminal.expect("The hive is asleep")
    hold(hive, "AFTER")
    terminal.expect("+AFTER")
    confirm(terminal, "a", "as shown?", until="landed 1 file")


def test_it_needs_a_terminal(hive):
    refused = hive.ocomb("tui", check=False)
    assert (refused.returncode, "needs a terminal" in refused.stderr) == (2, True)


def test_a_long_held_message_is_shown_to_its_end_here_and_by_diff(hive, tui):
    hive.add_shell_bee("mia")
    hive.add_shell_bee("ada", "--talk", "mia")
    hive.configure("ada", reports_to="mia")
    hive.ask("ada", "touch .envrc; seq 1000; echo LAST''WORD")
    harvest, message = hive.json("inbox")
    assert (message["kind"], message["details"]["tainted"]) == ("message", False)
    assert hive.ocomb("diff", message["id"][:6]).stdout.endswith("| 1000\n  | LASTWORD\n")
    screen = tui(f"changes {harvest['id']}")
    screen.press("Down", until="│ 3")
    screen.press("G", until="│ LASTWORD")
