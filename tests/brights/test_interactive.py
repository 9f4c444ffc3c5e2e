"""`ocomb run -- claude` and its like, on a real terminal."""

import sqlite3
import time
from contextlib import closing

import pytest
from hives import until
from scripted import shell

slow = pytest.mark.slow


@pytest.mark.parametrize(
    ("command", "ready", "leave", "again"),
    [
        ("claude --allowedTools Bash --permission-mode manual", "\u276f", "/exit", "claude --continue"),
        pytest.param("codex", "Ask Codex", "/exit", "codex resume --last", marks=slow),
        pytest.param(
            "gemini --yolo -m pro", "Type your message", "/quit", "gemini --resume latest", marks=slow
        ),
        pytest.param("opencode", "Ask anything", "/exit", "opencode --continue", marks=slow),
    ],
    ids=["claude", "codex", "gemini", "opencode"],
)
def test_an_agent_is_wired_gated_and_remembered(hive, model, terminal, command, ready, leave, again):
    def say(line):
        terminal.tmux("send-keys", "-l", line)
        terminal.expect(line)
        # Enter that comes hard on other keys is taken for part of a paste.
        time.sleep(0.5)
        terminal.press("Enter")

    def turn(request):
        """Requests with no tools ask for a title, or the like, and may come at any time."""
        to_do = [command for command in ("touch nope", "touch yes") if command not in request.text]
        return "A title" if not request.tools else shell(to_do[0]) if to_do else "The jar is full."

    model.says(*[turn] * 20)
    hive.use_model(model)
    with closing(sqlite3.connect(hive.root / "capabilities.sqlite")) as db, db:
        db.execute("INSERT INTO auth_rules VALUES ('shell_exec', 'touch no*', 'deny', 'not here', 500)")
    terminal.open(
        hive, f"ocomb run -- {command}; echo ended $?; read _; ocomb run -- {again}; read _", 110, 50
    )
    terminal.expect(ready)
    say("fill the jar")
    terminal.expect("The jar is full.")
    say(leave)
    terminal.expect("ended 0")
    assert [file["path"] for file in hive.receipt()["files"]] == ["yes"]
    # Codex looks for a tip of the day, and has no setting against that.
    assert set(hive.receipt()["refused"]) <= {"raw.githubusercontent.com:443"}
    terminal.tmux("send-keys", "-R")
    until(lambda: "The jar is full." not in terminal.screen())
    terminal.press("Enter", until="The jar is full.")


@pytest.mark.slow
def test_login_runs_the_vendors_sign_in_in_the_bees_own_home(hive, terminal):
    program = hive.honey.with_name("claude")
    program.write_text(
        '#!/bin/sh\nprintf "Code? "; read code; echo "$* $code $ANTHROPIC_BASE_URL" > ~/token\n'
    )
    program.chmod(0o755)
    hive.ocomb("bee", "add", "mia", "--bright", "claude-code")
    hive.configure("mia", program=str(program))
    terminal.open(hive, "ocomb bee login mia; echo ended $?; read _")
    terminal.expect("Code?")
    terminal.type("1234", until="ended 0")
    assert (hive.root / ".home/mia/token").read_text().endswith("auth login 1234 \n")
    until(lambda: hive.json("bee", "show", "mia")["login"])
    assert "the bee can read it, and its budget rests on" in hive.ocomb("bee", "show", "mia").stdout
    assert "login" in hive.ocomb("awake", "status").stdout


def test_an_agent_typed_by_its_full_path_is_wired_unless_it_lies_in_the_honey(hive, terminal):
    outside, inside = hive.honey.with_name("claude"), hive.honey / "claude"
    for program in (outside, inside):
        program.write_text('#!/bin/sh\necho "$0 ${ANTHROPIC_BASE_URL:-unwired}" >> ~/seen\n')
        program.chmod(0o755)
    terminal.open(hive, f"ocomb run -- {outside}; ocomb run -- {inside}; echo ended $?; read _")
    terminal.expect("ended 0")
    *_, wired, plain = (hive.root / ".home/keeper/seen").read_text().splitlines()
    assert (wired.startswith(f"{outside} http://127.0.0.1:18803/"), plain) == (True, f"{inside} unwired")
