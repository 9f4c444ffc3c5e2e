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
    terminal.open(hive, f"ocomb run -- {command}; echo ended $?; read _; ocomb run -- {again}", 110, 50)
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
