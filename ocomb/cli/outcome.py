"""Follow a cycle, and say how it ended."""

import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

from ocomb.cli.client import Asleep, Hive, Lost
from ocomb.cli.output import Record, note, say
from ocomb.cli.progress import progress
from ocomb.errors import Unavailable
from ocomb.hive.layout import KEEPER
from ocomb.text import count, harmless

FILES_LISTED = 20
HELD = 4
MARKS = {"added": "A", "changed": "M", "deleted": "D"}


def follow(hive: Hive, cycle: str) -> None:
    """Stream a cycle's progress, then report on it and exit accordingly. Ctrl-C stops the cycle."""
    with outliving(hive, cycle):
        try:
            with hive.stream("Follow", cycle) as lines:
                _show_steps(lines)
        except KeyboardInterrupt:
            hive.call_if_awake("Stop", cycle)
        receipt = hive.call_if_awake("Wait", cycle)
    report(receipt)
    sys.exit({"done": 0, "held": HELD}.get(receipt["status"], 1))


@contextmanager
def outliving(hive: Hive, cycle: str) -> Iterator[None]:
    """If the daemon ends meanwhile, say so. It is not ours to start again."""
    try:
        yield
    except (Asleep, Lost):
        raise Unavailable(
            f"hive {hive.layout.name} stopped during cycle {cycle}",
            "the work so far is kept: `ocomb log` wakes the hive, and says where it is",
        ) from None


def _show_steps(lines: BinaryIO) -> None:
    import json

    while True:
        with progress("working"):
            if not (line := lines.readline()).endswith(b"\n"):
                return
        step = json.loads(line)
        if step["kind"] == "output":
            print(harmless(step["text"], lines=True), end="", flush=True)
        elif step["kind"] == "text":
            say(step["text"])
        else:
            note("· " + harmless(step["text"]), dim=True)


def report(receipt: Record, *, quiet: bool = False) -> None:
    """`quiet` keeps to what the command's own output could not have said."""
    cycle = receipt["id"]
    report_refusals(receipt)
    if receipt["error"]:
        note(f"ocomb: {receipt['error']}", fg="red")
        if receipt["hint"]:
            note(f"hint: {receipt['hint']}")
    if receipt["harvest"] == "held":
        note(f"ocomb: held {changes(receipt)} for you (cycle {cycle})", fg="yellow")
        for reason in receipt["holds"]:
            note(f"  {reason}")
        note(f"hint: ocomb diff {cycle}; then ocomb approve {cycle}, or ocomb reject {cycle}")
    elif receipt["harvest"] == "landed":
        note(f"ocomb: landed {changes(receipt)} (cycle {cycle})", fg="green")
        for line in [] if quiet else file_lines(receipt):
            note(f"  {line}")
    elif not quiet and receipt["status"] != "skipped":
        note(f"ocomb: nothing changed (cycle {cycle})", dim=True)


def report_refusals(receipt: Record) -> None:
    for target, reason in receipt["refused"].items():
        note(f"ocomb: refused {harmless(target)}: {harmless(reason)}", fg="yellow")
    # The others are requests to a service, whose reasons name their own remedy.
    if targets := [target for target in receipt["refused"] if " " not in target]:
        flags = [word for target in targets for word in ("--net", target)]
        note(f"hint: to allow it: {shlex.join(['ocomb', *_allowing(receipt['bee'], flags)])}")


def _allowing(bee: str, flags: list[str]) -> list[str]:
    """A command whose badges were typed is typed again with more; any other bee is edited."""
    typed = sys.argv[1:]
    verb = next((index for index, word in enumerate(typed, 1) if word in ("run", "spawn")), 0)
    if verb and (bee == KEEPER or typed[verb - 1] == "spawn"):
        return [*typed[:verb], *flags, *typed[verb:]]
    return ["bee", "edit", bee, *flags]


def changes(receipt: Record) -> str:
    files = count(receipt["file_count"], "file") if receipt["file_count"] else ""
    return " and ".join(filter(None, (files, "git work" if receipt["git"] else ""))) or "folders"


def file_lines(receipt: Record) -> list[str]:
    lines = [f"{MARKS[file['change']]} {harmless(file['path'])}" for file in receipt["files"][:FILES_LISTED]]
    more = receipt["file_count"] - len(lines)
    return [*lines, f"… and {more:,} more"] if more else lines


def badges_in_brief(badges: Record) -> str:
    named = [f"{badge}={','.join(values)}" for badge, values in badges.items() if values and badge != "shell"]
    return " ".join([*named, "shell" if badges["shell"] else "no shell"])
