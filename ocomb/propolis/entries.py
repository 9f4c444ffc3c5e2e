"""A line of the audit log, and what a run of such lines proves. It takes the public key alone.

A line is `{"entry":BODY,"signature":"BASE64"}`. The signature covers the body's very bytes, so one
line verifies alone; the body holds the SHA-256 of the line before, so a run of them has one order.
"""

import re
from base64 import b64decode, b64encode
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct

from ocomb.errors import BadInput, NotFound
from ocomb.propolis.anchor import Head
from ocomb.propolis.signatures import PublicKey, digest

PURPOSE = "audit"
REPAIR = "log-repair"
EXPORT = "log-export"
MOST_FINDINGS = 20
LONGEST_LINE = 1 << 28
BLOCK = 256 << 10

_FORGED = "was edited, or is not signed by this key"
_OPENING = b'{"entry":'
# The last digit of 64 bytes in base64 has four spare bits, and only one spelling is allowed.
_CLOSING = re.compile(rb',"signature":"([A-Za-z0-9+/]{85}[AQgw]==)"\}\n')
_CLOSING_SIZE = 105


class Body(Struct, frozen=True):
    version: Literal[1]
    hive: str
    number: int
    previous: str
    time: str
    kind: str
    cycle: str
    fields: dict[str, Any]


class Entry(Body, frozen=True):
    """`offset` is its handle for `AuditLog.at`. `line`, saved as a file, verifies alone."""

    offset: int
    line: bytes

    @property
    def head(self) -> Head:
        return Head(self.number, digest(self.line), self.offset + len(self.line))


class Findings(Struct):
    """`faults` are changes to the log, earliest first. `notes` are mishaps that the log itself records."""

    entries: int = 0
    last: Entry | None = None
    faults: list[str] = []
    notes: list[str] = []


class _Link(Struct):
    number: int
    previous: str
    kind: str


class _Line(Struct):
    entry: _Link


_decode_body = msgspec.json.Decoder(Body).decode
_decode_line = msgspec.json.Decoder(_Line).decode


def line_of(body: bytes, signature: bytes) -> bytes:
    return b'%s%s,"signature":"%s"}\n' % (_OPENING, body, b64encode(signature))


def parse(line: bytes, offset: int, key: PublicKey | None) -> Entry | None:
    """None unless `line` is an entry, and (given a key) signed by it."""
    closing = _CLOSING.fullmatch(line[-_CLOSING_SIZE:])
    if not closing or not line.startswith(_OPENING):
        return None
    body = line[len(_OPENING) : -_CLOSING_SIZE]
    if key and not key.verify(PURPOSE, body, b64decode(closing[1])):
        return None
    try:
        return Entry(*msgspec.structs.astuple(_decode_body(body)), offset, line)  # type: ignore[call-arg]
    except (msgspec.DecodeError, ValueError, RecursionError):
        return None


def examine(lines: Iterable[bytes], key: PublicKey, anchored: Head) -> Findings:
    """Check a whole log, which must include the entry `anchored`.

    The last signature of an unbroken run vouches for all of it. The others are checked to place a fault.
    """
    findings = Findings()
    faults: dict[int, str] = {}
    expected, previous, offset = 1, "", 0
    unsigned = 0  # Lines since the last true entry. What they stand in for shows at the next one.
    for run, size in _runs(lines):
        unbroken = not unsigned and _is_uneventful(run, expected, previous, anchored)
        if unbroken and (last := parse(run[-1], offset + size - len(run[-1]), key)):
            findings.entries, findings.last = findings.entries + len(run), last
            expected, previous, offset = last.number + 1, digest(last.line), offset + size
            continue
        for line in run:
            entry, offset = parse(line, offset, key), offset + len(line)
            if entry is None:
                unsigned += 1
                continue
            findings.entries, findings.last = findings.entries + 1, entry
            if entry.number < expected:
                how = "is out of order" if entry.number in faults else "is repeated or out of order"
                faults[entry.number] = f"entry {entry.number} {how}"
                continue
            if entry.number > expected:
                faults[expected] = _missing(expected, entry.number - 1, "edited" if unsigned else "removed")
            elif unsigned:
                faults[expected] = f"a line was inserted before entry {expected}"
            elif entry.previous != previous:
                faults[expected] = f"entry {expected} does not follow from the one before, which was replaced"
            previous, expected, unsigned = digest(line), entry.number + 1, 0
            if entry.number == anchored.number and previous != anchored.hash:
                faults.setdefault(entry.number, f"entry {entry.number} is not the one that was anchored")
            if entry.kind == REPAIR:
                findings.notes.append(f"entry {entry.number}: {entry.fields.get('mishap')}")
    if unsigned:
        faults[expected] = f"entry {expected} {_FORGED}"
    elif anchored.number >= expected:
        faults[expected] = _missing(expected, anchored.number, "cut off") + ": the log was truncated"
    findings.faults = [faults[number] for number in sorted(faults)[:MOST_FINDINGS]]
    findings.notes = findings.notes[-MOST_FINDINGS:]
    return findings


def examine_export(path: Path, key: PublicKey) -> Findings:
    """Check one exported entry, or a whole log, which ends with the record of its own export."""

    def lines() -> Iterator[bytes]:
        # Mail and editors change line ends and add blank lines, which is no change to any entry.
        with open(path, encoding="utf-8-sig", errors="surrogateescape") as file:
            for line in iter(lambda: file.readline(LONGEST_LINE), ""):
                if line := line.strip(" \t\n"):
                    yield line.encode(errors="surrogateescape") + b"\n"

    if not path.is_file():
        raise NotFound(f"{path} is not a file", "save the export to a file, and name that")
    first, second = islice(chain(lines(), [b"", b""]), 2)
    if not first.startswith(_OPENING):
        raise BadInput(f"{path} is not an export as ocomb wrote it", "see `ocomb propolis export --help`")
    if not second:
        entry = parse(first, 0, key)
        return Findings(1, entry) if entry else Findings(faults=[f"the entry {_FORGED}"])
    findings = examine(lines(), key, Head())
    if findings.last and findings.last.kind != EXPORT and not findings.faults:
        findings.faults.append(f"entry {findings.last.number + 1} was cut off, or this is no whole export")
    return findings


def _runs(lines: Iterable[bytes]) -> Iterator[tuple[list[bytes], int]]:
    """Each with its size."""
    run, size = [], 0
    for line in lines:
        run.append(line)
        if (size := size + len(line)) >= BLOCK:
            yield run, size
            run, size = [], 0
    if run:
        yield run, size


def _is_uneventful(run: list[bytes], first: int, previous: str, anchored: Head) -> bool:
    """Whether each line follows from the one before, and none calls for a remark."""
    for number, line in enumerate(run, first):
        try:
            link = _decode_line(line).entry
        except (msgspec.DecodeError, ValueError, RecursionError):
            return False
        if link.number != number or link.previous != previous or link.kind == REPAIR:
            return False
        previous = digest(line)
        if number == anchored.number and previous != anchored.hash:
            return False
    return True


def _missing(first: int, last: int, how: str) -> str:
    return f"entry {first} was {how}" + (f", and all up to entry {last}" if last > first else "")
