"""Starts an agent CLI: lays out its files in HOME, then resumes its session, or else starts afresh.

A CLI that cannot resume ends before it has begun, each in its own way. So its output is held back until
the line that shows it has begun, and if that never comes, the output is dropped and it is started again.
"""

import json
import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from subprocess import PIPE
from typing import Any

from . import daemon, prompts


def main(*argv: str) -> int:
    """With `argv`, become that command. Without, fly the one in the orders."""
    orders = daemon.orders()
    course = orders["course"]
    for name, settings in course["amend"].items():
        _write(name, json.dumps(_merged(_read_json(name), settings)))
    for name, settings in course["replace"].items():
        _write(name, json.dumps(settings))
    if argv:
        # Python ignores these two, and a program would inherit that.
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        os.execv(argv[0], argv)
    _write(course["instructions"], prompts.instructions(orders))
    if orders["rehearsal"]:
        from . import rehearsal

        rehearsal.start(*course["shell_tool"])
    # The cell ends with this process, and a CLI that is stopped needs a moment to save its session.
    stopped = threading.Event()
    if course["warned"]:
        signal.signal(signal.SIGTERM, lambda *_: stopped.set())
    if orders["session"] and (code := _fly(orders, resumed=True)) is not None:
        return code
    return 128 + signal.SIGTERM if stopped.is_set() else _fly(orders, resumed=False) or 0


def _fly(orders: dict[str, Any], *, resumed: bool) -> int | None:
    """The exit code, or None if a session was to be resumed and the CLI never began."""
    course = orders["course"]
    argv = [os.path.expanduser(word) for word in course["argv"]]
    argv += [*course["resume"], orders["session"]] if resumed else []
    prompt = prompts.opening(orders, resumed=resumed)
    with subprocess.Popen(argv, stdin=PIPE, stdout=PIPE, start_new_session=not course["warned"]) as cli:
        assert cli.stdin and cli.stdout
        begun = threading.Event()
        feeding = (os.dup(cli.stdin.fileno()), prompt, course["greeting"], begun)
        threading.Thread(target=_feed, args=feeding, daemon=True).start()
        cli.stdin.close()
        held = b""
        for line in cli.stdout:
            held += line
            if course["begun"].encode() in line:
                begun.set()
            if begun.is_set() or not resumed:
                sys.stdout.buffer.write(held)
                sys.stdout.buffer.flush()
                held = b""
    if resumed and not begun.is_set():
        return None
    return cli.returncode if cli.returncode >= 0 else 128 - cli.returncode


def _feed(descriptor: int, prompt: str, greeting: object, begun: threading.Event) -> None:
    """Send the prompt. A CLI with a `greeting` holds a dialogue, so the daemon's side follows."""
    with suppress(BrokenPipeError), open(descriptor, "wb") as cli:
        if not greeting:
            cli.write(prompt.encode())
            return
        # Without `client_composed`, a file named as @path is read, and no gate is asked.
        message = {"role": "user", "content": prompt}
        cli.write(daemon.encode(greeting))
        cli.write(daemon.encode({"type": "user", "message": message, "client_composed": True}))
        cli.flush()
        begun.wait()
        while chunk := os.read(0, 1 << 16):
            cli.write(chunk)
            cli.flush()


def _write(name: str, text: str) -> None:
    path = Path.home() / name
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{os.urandom(6).hex()}")
    draft.write_text(text, encoding="utf-8")
    draft.replace(path)


def _read_json(name: str) -> object:
    try:
        return json.loads((Path.home() / name).read_bytes())
    except (OSError, ValueError):
        return {}


def _merged(old: object, new: object) -> object:
    if isinstance(old, dict) and isinstance(new, dict):
        return old | {key: _merged(old.get(key), value) for key, value in new.items()}
    return new
