"""The audit log: one file of signed, chained lines, which the daemon and commands append to in turn.

A new entry follows the anchored one, whatever the file now ends with. So entries that were cut off
leave a gap in the chain for good, which shows in an export too.
"""

import os
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from io import BufferedReader, BytesIO, FileIO
from itertools import chain, islice
from typing import Any

import msgspec
from msgspec.structs import replace

from ocomb.errors import BrokenSeal
from ocomb.files import sync_folder
from ocomb.hive.layout import Layout
from ocomb.propolis import entries
from ocomb.propolis.anchor import Anchor, Head, LogMark, this_boot
from ocomb.propolis.entries import Body, Entry, Findings
from ocomb.propolis.locks import holding
from ocomb.propolis.signatures import digest
from ocomb.propolis.vault import Vault
from ocomb.text import count, harmless

__all__ = ["AuditLog", "Entry"]

_DEEPEST = 32
_NOT_UTF8 = re.compile(r"[\ud800-\udfff]")
_VERIFY = "run `ocomb propolis verify`"


class AuditLog:
    def __init__(self, layout: Layout, vault: Vault) -> None:
        self.path = layout.propolis / "audit.jsonl"
        self._hive = layout.name
        self._vault = vault
        self._anchor = Anchor(layout)
        self._lock_file = layout.propolis / "audit.lock"

    def append(self, kind: str, cycle: str = "", durable: bool = False, **fields: Any) -> Entry:
        """`fields` are JSON values, Structs, paths or bytes. A `durable` entry is on disk on return."""
        self._vault.require_open()
        fields = self._plain(fields)
        with self._open() as log:
            with holding(self._lock_file):
                mark, mishaps = self._resume(log)
                head = mark.latest
                for mishap in mishaps:
                    head = self._write(log, head, entries.REPAIR, "", {"mishap": mishap}).head
                entry = self._write(log, head, kind, cycle, fields)
                self._anchor.write(replace(mark, boot=this_boot(), latest=entry.head))
            if durable:
                self._sync(log, entry.head)
        return entry

    def at(self, offset: int) -> Entry:
        """The entry at `offset`, its signature checked."""
        with BufferedReader(self._open()) as log:
            log.seek(offset)
            return self._checked(log.readline(), offset)

    def tail(self, most: int, before: int | None = None) -> list[Entry]:
        """The last entries, oldest first. For the page before, pass the first one's offset."""
        return list(islice(self.backwards(before), most))[::-1]

    def backwards(self, before: int | None = None) -> Iterator[Entry]:
        """Entries from the newest, each with its signature checked. It reads only as far as it is asked."""
        with self._open() as log:
            end = _size(log) if before is None else min(before, _size(log))
            while line := _line_before(log, end):
                end -= len(line)
                if line.endswith(b"\n"):
                    yield self._checked(line, end)

    def verify(self) -> Findings:
        """Check every entry against the key and the anchor. It works while the vault is locked."""
        key = self._vault.public_key
        with self._open() as log, holding(self._lock_file, shared=True):
            mark, size = self._anchor.read(LogMark), _size(log)
            torn = _torn(log, size)
            anchored = _binding(log, mark) if mark else Head()
        lines = chain.from_iterable(map(BytesIO, self.blocks(size - len(torn))))
        findings = entries.examine(lines, key, anchored)
        if torn:
            findings.notes.append(
                f"the last line is unfinished ({count(len(torn), 'byte')}), as after a crash"
            )
        if mark and findings.last and anchored.number <= findings.last.number < mark.latest.number:
            findings.notes.append(_unsynced(mark.latest.number - findings.last.number))
        if mark is None:
            findings.faults.append(
                f"the anchor in {self._anchor.folder} is missing, so a rollback cannot show"
            )
        elif mark.key != str(key):
            findings.faults.insert(0, f"the hive's key was replaced: it was {harmless(mark.key)}")
        return findings

    def glance(self) -> tuple[int, str]:
        """How many entries were anchored, and what is wrong with the log's end, if anything."""
        with self._open() as log, holding(self._lock_file, shared=True):
            if (mark := self._anchor.read(LogMark)) is None:
                return 0, f"its anchor is missing: {_VERIFY}"
            head = _binding(log, mark)
            return head.number, "" if _holds(log, head) else f"it is not as anchored: {_VERIFY}"

    def blocks(self, end: int) -> Iterator[bytes]:
        """The log as it stood when it had `end` bytes, some whole lines at a time."""
        with open(self.path, "rb") as log:
            while block := log.read(min(entries.BLOCK, end - log.tell())):
                yield block + log.readline(end - log.tell())

    def _open(self) -> FileIO:
        return FileIO(os.open(self.path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o600), "r+")

    def _checked(self, line: bytes, offset: int) -> Entry:
        if entry := entries.parse(line, offset, self._vault.public_key):
            return entry
        raise BrokenSeal(f"the audit log is not as it was signed, at byte {offset}", _VERIFY)

    def _plain(self, value: object, depth: int = 0) -> Any:
        """As JSON has it, with secrets masked, and the bytes of a name that are not UTF-8 spelt out."""
        if isinstance(value, str):
            masked = self._vault.mask(value)
            return masked if masked.isascii() else _NOT_UTF8.sub(lambda match: harmless(match[0]), masked)
        if value is None or isinstance(value, int | float):
            return value
        # A tool call's arguments come from a cell, and a line too deep to parse would pass for forged.
        if depth == _DEEPEST:
            return "[nested too deeply]"
        if isinstance(value, dict):
            return {self._plain(str(name)): self._plain(inner, depth + 1) for name, inner in value.items()}
        if isinstance(value, list | tuple):
            return [self._plain(inner, depth + 1) for inner in value]
        if isinstance(value, bytes | os.PathLike):
            return self._plain(os.fsdecode(value))
        return self._plain(msgspec.to_builtins(value, builtin_types=(bytes,), enc_hook=os.fspath), depth)

    def _resume(self, log: FileIO) -> tuple[LogMark, list[str]]:
        """The mark whose `latest` the next entry follows, and the mishaps to put on record before it."""
        mark, size, mishaps = self._anchor.read(LogMark), _size(log), []
        if mark and mark.latest.end == size and mark.boot == this_boot():
            return mark, []
        if mark is None:
            mark = LogMark(str(self._vault.public_key))
            mishaps.append("the anchor was missing, so a rollback before this entry cannot show")
        if torn := _torn(log, size):
            size = log.truncate(size - len(torn))
            mishaps.append(f"an unfinished line of {count(len(torn), 'byte')} was dropped")
        head = _binding(log, mark)
        # The log runs ahead of the anchor when a crash came between the two writes.
        line = _line_before(log, size)
        last = entries.parse(line, size - len(line), self._vault.public_key)
        if last and last.number > head.number and _holds(log, head):
            head = last.head
        if head.number < mark.latest.number:
            mishaps.append(_unsynced(mark.latest.number - head.number))
        return replace(mark, latest=head), mishaps

    def _write(self, log: FileIO, head: Head, kind: str, cycle: str, fields: dict[str, Any]) -> Entry:
        now = datetime.now(UTC).isoformat(timespec="milliseconds")
        body = msgspec.json.encode(Body(1, self._hive, head.number + 1, head.hash, now, kind, cycle, fields))
        line, offset = entries.line_of(body, self._vault.sign(entries.PURPOSE, body)), _size(log)
        try:
            rest = memoryview(line)
            while rest:
                rest = rest[log.write(rest) :]
        except OSError:
            log.truncate(offset)
            raise
        return Entry(1, self._hive, head.number + 1, head.hash, now, kind, cycle, fields, offset, line)

    def _sync(self, log: FileIO, head: Head) -> None:
        """Outside the lock, so that other entries do not wait for the disk."""
        os.fdatasync(log)
        mark = self._anchor.read(LogMark)
        if mark is None or mark.synced.number == 0:
            sync_folder(self.path.parent)
        with holding(self._lock_file):
            if (mark := self._anchor.read(LogMark)) and mark.synced.number < head.number:
                self._anchor.write(replace(mark, synced=head))


def _size(log: FileIO) -> int:
    return os.fstat(log.fileno()).st_size


def _line_before(log: FileIO, end: int) -> bytes:
    """The line that ends at offset `end`, finished or not."""
    span = 4096
    while True:
        start = max(0, end - span)
        block = os.pread(log.fileno(), end - start, start)
        newline = block.rfind(b"\n", 0, -1)
        if newline >= 0 or start == 0:
            return block[newline + 1 :]
        span *= 8


def _torn(log: FileIO, size: int) -> bytes:
    line = _line_before(log, size)
    return b"" if line.endswith(b"\n") else line


def _holds(log: FileIO, head: Head) -> bool:
    return head.number == 0 or (head.end <= _size(log) and digest(_line_before(log, head.end)) == head.hash)


def _binding(log: FileIO, mark: LogMark) -> Head:
    """The newest entry that the log has no excuse to lack."""
    return mark.latest if mark.boot == this_boot() or _holds(log, mark.latest) else mark.synced


def _unsynced(lost: int) -> str:
    return f"the machine stopped with {lost:,} {'entry' if lost == 1 else 'entries'} not yet on disk"
