"""What is stored of one cycle: a record of its changes, and a pack of their contents."""

import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from ocomb.errors import BadSettings
from ocomb.files import sync_folder, write_file
from ocomb.propolis.honey.harvest import Change, Contents, Harvest, Site
from ocomb.propolis.honey.tree import Entry, measure, write_all

T = TypeVar("T")


class Record(Struct, kw_only=True):
    """`landed` is the sum of every landing so far, and `held` is the rest."""

    version: Literal[1] = 1
    held: tuple[Change, ...] = ()
    landed: tuple[Change, ...] = ()
    offsets: dict[str, int] = {}

    def having_landed(self, offered: Iterable[Change], applied: Iterable[Change]) -> "Record":
        """What was `offered` and not `applied` was already so in the honey."""
        landed = {change.path: change for change in self.landed}
        for change in applied:
            first = landed.get(change.path)
            landed[change.path] = Change(change.path, first.before, change.after) if first else change
        now = {change.path: change.after for change in offered}
        held = tuple(
            replace(change, before=now[change.path]) if change.path in now else change
            for change in self.held
            if change.path not in now or now[change.path] != change.after
        )
        return replace(self, held=held, landed=tuple(landed[path] for path in sorted(landed)))


def decode(path: Path, kind: type[T]) -> T:
    try:
        return msgspec.msgpack.decode(path.read_bytes(), type=kind)
    except msgspec.DecodeError as error:
        raise BadSettings(f"{path} cannot be read: {error}", "a newer ocomb may have written it") from None


class Shelf:
    """Whoever changes the record or the pack holds `lock`. Readers need none."""

    def __init__(self, folder: Path) -> None:
        self.id = folder.name
        self.folder = folder
        self.record = folder / "record"
        self.next_record = folder / "record.next"
        self.pack = folder / "pack"
        self.stage = folder / "stage"
        self.lock = threading.RLock()

    def read(self) -> Record:
        try:
            return decode(self.record, Record)
        except FileNotFoundError:
            return Record()

    def write(self, record: Record) -> None:
        if record.held or record.landed:
            write_file(self.record, msgspec.msgpack.encode(record))
            sync_folder(self.folder.parent)
        else:
            self.record.unlink(missing_ok=True)

    def harvest(self, site: Site, record: Record, changes: tuple[Change, ...]) -> Harvest:
        return Harvest(self.id, changes, site, Contents(self.pack, record.offsets))

    @contextmanager
    def packing(self, record: Record) -> Iterator["Packer"]:
        """What is packed is durable on leaving, and gone after an error."""
        self.folder.mkdir(mode=0o700, exist_ok=True)
        pack = os.open(self.pack, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        end = os.fstat(pack).st_size
        try:
            yield Packer(pack, end, record.offsets)
            if os.fstat(pack).st_size > end:
                os.fsync(pack)
        except BaseException:
            os.ftruncate(pack, end)
            raise
        finally:
            os.close(pack)


class Packer:
    def __init__(self, pack: int, end: int, offsets: dict[str, int]) -> None:
        self._pack, self._end, self._offsets = pack, end, offsets

    def _append(self, content: Iterable[bytes]) -> Iterator[bytes]:
        for chunk in content:
            write_all(self._pack, chunk)
            self._end += len(chunk)
            yield chunk

    def add(self, mode: int, content: Iterable[bytes]) -> Entry:
        """The entry describes the very bytes that were packed, however their file changes meanwhile."""
        start = self._end
        size, digest = measure(self._append(content))
        if self._offsets.setdefault(digest, start) != start:
            os.ftruncate(self._pack, start)
            self._end = start
        return Entry("file", mode, size, digest)

    def adopt(self, contents: Contents, entry: Entry | None) -> None:
        """Copy from another cycle's pack."""
        if entry and entry.hash and entry.hash not in self._offsets:
            self.add(entry.mode, contents.chunks(entry))
