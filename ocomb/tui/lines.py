"""What the hive answers, as lines to read. They stay untrusted until a widget draws them."""

import io
import re
import time
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ocomb.cli import outcome
from ocomb.cli.output import Record, when
from ocomb.errors import Refusal
from ocomb.hive.layout import KEEPER

FILE = "bold underline"
# A longer line is split, so that wrapping one is always quick.
LONGEST_LINE = 2000
_PATCH_STYLES = {"+": "green", "-": "red", "@": "cyan", "\\": "dim"}
_MODES = {"100644": "file", "100755": "executable file", "120000": "link"}


class Line(NamedTuple):
    """The `margin` is ours. A text that wraps stays to the right of it, and so cannot pass for it."""

    text: str = ""
    style: str = ""
    margin: str = ""


def prose(text: str, style: str = "", margin: str = "") -> Iterator[Line]:
    for line in text.split("\n"):
        for start in range(0, len(line) or 1, LONGEST_LINE):
            yield Line(line[start : start + LONGEST_LINE], style, margin)
            margin = margin if margin.endswith("│ ") else " " * len(margin)


def quoted(text: str, style: str = "") -> Iterator[Line]:
    return prose(text, style, "│ ")


def labelled(pairs: Iterable[tuple[str, str]]) -> Iterator[Line]:
    """An empty value is left out."""
    for label, value in pairs:
        if value:
            yield from prose(value, margin=label.ljust(10))


def refusal(error: Refusal | Record) -> Iterator[Line]:
    """Of a call, or on a receipt."""
    message, hint = (
        (error.message, error.hint) if isinstance(error, Refusal) else (error["error"], error["hint"])
    )
    if message:
        yield from prose(message, "red", "! ")
    if hint:
        yield from prose(hint, "dim", "  ")


def patch(content: bytes) -> Iterator[Line]:
    """A git patch, less what only `git apply` needs."""
    in_header = False
    for raw in io.BytesIO(content):
        line = raw.removesuffix(b"\n").removeprefix(b"# ").decode(errors="surrogateescape")
        if line.startswith("diff --git "):
            in_header, names = True, line.removeprefix("diff --git ")
            yield Line()
            yield from prose(names[: len(names) // 2].replace("a/", "", 1), FILE)
        elif line.startswith("@@") or not in_header:
            in_header = False
            style = _PATCH_STYLES.get(line[:1], "")
            yield from prose(line, style) if line[:1] == "@" else prose(line[1:], style, line[:1])
        elif mode := re.fullmatch(r"(new|old|deleted)(?: file)? mode (\d+)", line):
            yield Line(f"{mode[1]} {_MODES.get(mode[2], mode[2])}", "dim")
        elif binary := re.fullmatch(r"literal (\d+)", line):
            yield Line(f"not shown, for it is binary or very large: {int(binary[1]):,} bytes", "yellow")


def receipt(cycle: Record) -> Iterator[Line]:
    signed = cycle["receipt"]
    took = f", for {duration(signed['ended'] - signed['started'])}" if signed["ended"] else ""
    tokens = f", {signed['usage']['tokens']:,} tokens" if signed["usage"]["tokens"] else ""
    yield from labelled(
        [
            ("asked", cycle["summary"]),
            ("by", asker(signed)),
            ("flew", when(signed["started"]) + took + tokens),
            ("exit code", str(signed.get("exit_code") or "")),
            ("tainted", "it comes from a public bee" if signed.get("contract", {}).get("public") else ""),
            ("suspended", ", ".join(signed["suspended"])),
            ("reached", ", ".join(signed["reached"])),
            ("refused", "\n".join(f"{target}: {why}" for target, why in signed["refused"].items())),
            ("held for", "\n".join(signed["holds"])),
            ("changes", fate(cycle)),
        ]
    )
    yield from refusal(signed)


def fate(cycle: Record) -> str:
    return "" if cycle["harvest"] == "none" else f"{outcome.changes(cycle['receipt'])}, {cycle['harvest']}"


def asker(order: Record) -> str:
    return " > ".join("you" if name == KEEPER else name for name in order["instigators"])


def moment(timestamp: float) -> str:
    """Not "5 minutes ago": that would need a clock to keep it true."""
    recent = time.time() - timestamp < 6 * 86400
    return time.strftime("%a %H:%M" if recent else "%b %d", time.localtime(timestamp))


def duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.0f} s" if seconds >= 10 else f"{seconds:.1f} s"
    hours, minutes = divmod(int(seconds // 60), 60)
    return f"{hours} h {minutes} min" if hours else f"{minutes} min"
