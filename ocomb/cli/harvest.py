"""`ocomb diff`, `land` and `undo`."""

import os
import shutil
import sys
from collections.abc import Iterable, Iterator

import click

from ocomb.cli import completion, outcome
from ocomb.cli.client import Hive, on_hive
from ocomb.cli.inbox import show_message
from ocomb.cli.output import in_colour, note, say, say_done
from ocomb.errors import BadInput, NotFound
from ocomb.text import harmless

_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


@click.command()
@click.argument("id", default="last", shell_complete=completion.cycles)
@on_hive
def diff(hive: Hive, id: str) -> None:
    """Show a cycle's changes, or all of a held message.

    The changes may be held, landed or still flying. In a pipe or a file, they are a patch that `git apply`
    takes. Git's own hooks, settings and refs come first, as comments; its objects, logs and index are left
    out.
    """
    try:
        _show_changes(hive, id)
    except BadInput as no_changes:
        try:
            show_message(hive.call("HeldMessage", id))
        except NotFound:
            raise no_changes from None


def _show_changes(hive: Hive, id: str) -> None:
    with hive.stream("Diff", id) as patch:
        if sys.stdout.isatty():
            os.environ.setdefault("LESS", "FRX")
            click.echo_via_pager(_for_reading(patch), color=in_colour(sys.stdout))
        else:
            shutil.copyfileobj(patch, sys.stdout.buffer)
            sys.stdout.flush()


def _for_reading(patch: Iterable[bytes]) -> Iterator[str]:
    in_header = in_binary = False
    for raw in patch:
        line = harmless(raw.removesuffix(b"\n").removeprefix(b"# "), lines=True)
        if line.startswith("diff --git "):
            in_header, in_binary = True, False
        elif line.startswith("@@"):
            in_header = False
        if not in_binary:
            yield click.style(line, bold=in_header, fg=None if in_header else _COLOURS.get(line[:1])) + "\n"
        in_binary |= in_header and line == "GIT binary patch"


@click.command()
@click.argument("id", default="", shell_complete=completion.cells)
@on_hive
def land(hive: Hive, id: str) -> None:
    """Inspect and land a flying cycle's work so far. It flies on."""
    say_done(hive.call("Land", id))


@click.command()
@click.argument("id", shell_complete=completion.cycles)
@on_hive
def undo(hive: Hive, id: str) -> None:
    """Restore what a cycle displaced, git refs included.

    It refuses where later edits overlap, and can itself be undone. Here `last` is the last that landed.
    """
    found = hive.call("Cycle", hive.call("Undo", id))
    receipt = found["receipt"]
    say(f"Undid cycle {found['summary'].removeprefix('undo ')}, and restored {outcome.changes(receipt)}.")
    for line in outcome.file_lines(receipt):
        say(f"  {line}")
    note(f"hint: `ocomb undo {receipt['id']}` brings it back", dim=True)
