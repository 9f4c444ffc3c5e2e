"""How the command line speaks. Whatever passes through here is made harmless first.

Results go to standard output; progress, notes and errors go to standard error.
"""

import os
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, TextIO, TypeVar

import click

from ocomb.errors import NotFound, Refusal
from ocomb.text import harmless

Record = dict[str, Any]
Command = TypeVar("Command", bound=Callable[..., Any])

# With less room than this for its last column, a table becomes a list of records.
_NARROWEST_COLUMN = 16
COLOURS = {
    **dict.fromkeys(("done", "landed", "awake", "allow", "stands"), "green"),
    **dict.fromkeys(
        ("held", "locked", "paused", "ask", "skipped", "missed", "interrupted", "frozen"), "yellow"
    ),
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


def say_done(text: str) -> None:
    """What the daemon says that it did, as a sentence like our own."""
    say(f"{text[:1].upper()}{text[1:]}.")


def complain(error: Refusal | OSError) -> int:
    """Print the error and its hint, and return its exit code."""
    refusal = _as_refusal(error) if isinstance(error, OSError) else error
    with suppress(OSError):
        note(f"ocomb: {refusal.message}", fg="red")
        if refusal.hint:
            note(f"hint: {refusal.hint}")
    return refusal.exit_code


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
    indent = sum(widths[:-1]) + 2 * len(widths[:-1])
    if indent + min(widths[-1], _NARROWEST_COLUMN) > _screen_width():
        for index, line in enumerate(cells):
            print(end="\n" * bool(index))
            fields(zip(map(str.lower, columns), line, strict=True))
        return
    say("  ".join(map(str.ljust, columns, widths)).rstrip(), bold=True)
    for *first, last in cells:
        print("  ".join([*map(_paint, first, widths), _paint(folded(last, indent), 0)]).rstrip())


def fields(pairs: Iterable[tuple[str, object]]) -> None:
    """Print labelled values. An empty value is left out, and a list takes a line for each item."""
    shown = [(label, value) for label, value in pairs if value not in (None, "", [])]
    width = max(len(label) for label, _ in shown)
    for label, value in shown:
        for index, item in enumerate(value if isinstance(value, list) else [value]):
            heading = ("" if index else harmless(label)).ljust(width)
            print(heading, _paint(folded(_cell(item), width + 2), 0), sep="  ")


def brief(text: str, most: int = 60) -> str:
    """The beginning of a text, on one line."""
    text = " ".join(text.split())
    return text if len(text) <= most else text[: most - 3] + "..."


def folded(cell: str, indent: int) -> str:
    """Words stay whole, so that a path or a key can be copied."""
    room = _screen_width() - indent
    if len(cell) <= room or room < _NARROWEST_COLUMN:
        return cell
    import textwrap

    lines = textwrap.wrap(cell, room, break_long_words=False, break_on_hyphens=False)
    return ("\n" + " " * indent).join(lines)


def when(timestamp: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(timestamp))


def _as_refusal(error: OSError) -> Refusal:
    if isinstance(error, FileNotFoundError) and not error.filename:
        try:
            os.getcwd()
        except FileNotFoundError:
            return NotFound("the current folder has been deleted", "cd to one that exists")
    reason = (error.strerror or str(error)).lower()
    return Refusal(f"{error.filename}: {reason}" if error.filename else reason)


def _screen_width() -> int:
    """A pipe has room for anything."""
    try:
        return os.get_terminal_size(1).columns or sys.maxsize
    except OSError:
        return sys.maxsize


def _cell(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list | tuple):
        return ", ".join(map(_cell, value))
    return harmless(value if isinstance(value, bytes) else "" if value is None else str(value))


def _paint(cell: str, width: int) -> str:
    if cell in COLOURS and in_colour(sys.stdout):
        return click.style(cell.ljust(width), fg=COLOURS[cell])
    return cell.ljust(width)


def _write(stream: TextIO, text: str, style: dict[str, Any]) -> None:
    text = harmless(text, lines=True)
    print(click.style(text, **style) if style and in_colour(stream) else text, file=stream, flush=True)
