"""How the command line speaks. Whatever passes through here is made harmless first.

Results go to standard output; progress, notes and errors go to standard error.
"""

import os
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TextIO, TypeVar

import click

from ocomb.errors import Refusal
from ocomb.text import harmless

Record = dict[str, Any]
Command = TypeVar("Command", bound=Callable[..., Any])

_COLOURS = {
    **dict.fromkeys(("done", "landed", "awake", "allow", "stands"), "green"),
    **dict.fromkeys(("held", "locked", "ask", "skipped", "missed", "interrupted", "frozen"), "yellow"),
    **dict.fromkeys(("failed", "deny", "broken", "breached", "unprotected"), "red"),
    "flying": "cyan",
}


def json_option(command: Command) -> Command:
    return click.option("--json", "as_json", is_flag=True, help="Print JSON.")(command)


def in_colour(stream: TextIO) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def say(text: str, **style: Any) -> None:
    _write(sys.stdout, text, style)


def note(text: str, **style: Any) -> None:
    _write(sys.stderr, text, style)


def complain(error: Refusal | OSError) -> int:
    """Print the error and its hint, and return its exit code."""
    if isinstance(error, OSError):
        error = Refusal(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    note(f"ocomb: {error.message}", fg="red")
    if error.hint:
        note(f"hint: {error.hint}")
    return error.exit_code


def show_json(value: object) -> None:
    import json

    print(json.dumps(value, indent=2, default=os.fsdecode))


def table(
    rows: Sequence[Record], columns: Mapping[str, str | Callable[[Record], object]], empty: str
) -> None:
    """Each column is a heading, with the key or the function that gives its cells."""
    if not rows:
        note(empty)
        return
    cells = [
        [_cell(row.get(key) if isinstance(key, str) else key(row)) for key in columns.values()]
        for row in rows
    ]
    widths = [max(map(len, column)) for column in zip(columns, *cells, strict=True)]
    widths[-1] = 0
    say("  ".join(map(str.ljust, columns, widths)), bold=True)
    for line in cells:
        print("  ".join(_paint(cell, width) for cell, width in zip(line, widths, strict=True)).rstrip())


def fields(pairs: Iterable[tuple[str, object]]) -> None:
    """Print labelled values. An empty value is left out, and a list takes a line for each item."""
    shown = [(label, value) for label, value in pairs if value not in (None, "", [])]
    width = max(len(label) for label, _ in shown)
    for label, value in shown:
        for index, item in enumerate(value if isinstance(value, list) else [value]):
            print(("" if index else harmless(label)).ljust(width), _paint(_cell(item), 0), sep="  ")


def when(timestamp: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(timestamp))


def _cell(value: object) -> str:
    if isinstance(value, list | tuple):
        return ", ".join(map(_cell, value))
    return harmless(value if isinstance(value, bytes) else "" if value is None else str(value))


def _paint(cell: str, width: int) -> str:
    if cell in _COLOURS and in_colour(sys.stdout):
        return click.style(cell.ljust(width), fg=_COLOURS[cell])
    return cell.ljust(width)


def _write(stream: TextIO, text: str, style: dict[str, Any]) -> None:
    text = harmless(text, lines=True)
    print(click.style(text, **style) if style and in_colour(stream) else text, file=stream, flush=True)
