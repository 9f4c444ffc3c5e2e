"""One cycle's changes to the honey, as a value."""

import hashlib
import io
import os
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import msgspec
from msgspec import Struct

from ocomb.propolis.honey.tree import CHUNK, Entry, Kind, Tree, ancestors, is_folder, kind_of, parent, within

if TYPE_CHECKING:
    from ocomb.propolis.honey.turns import Watch


class Change(Struct, frozen=True, array_like=True, gc=False):
    """A folder that comes or goes is a change, and so is each thing in it.

    `contested` means that the path is hidden, or that the honey's own version changed during the cycle.
    """

    path: bytes
    before: Entry | None
    after: Entry | None
    contested: bool = False
    mtime: int = 0

    @property
    def makes_folder(self) -> bool:
        return is_folder(self.after) and not is_folder(self.before)

    @property
    def removes_folder(self) -> bool:
        return is_folder(self.before) and not is_folder(self.after)


class Site(Struct, frozen=True):
    """Where the honey is. A worktree or submodule has its `common` git folder outside.

    That one appears at `.git`. `git_folder` holds this work tree's own HEAD and index.
    """

    folder: Path
    common: Path | None = None
    git_folder: bytes = b".git"

    def tree(self) -> Tree:
        return Tree(self.folder, self.common)


class Contents(Struct, frozen=True):
    """Files laid end to end in `pack`, and where each starts, by hash. `loose` ones are in no pack."""

    pack: Path
    offsets: Mapping[str, int]
    loose: Mapping[str, bytes] = {}

    def open(self, entry: Entry | None) -> BinaryIO:
        """A link reads as its target, and whatever has no content as nothing."""
        file = self._open(entry)
        return io.BufferedReader(file) if isinstance(file, _Slice) else file

    def chunks(self, entry: Entry | None) -> Iterator[bytes]:
        with self._open(entry) as file:
            left = entry.size + len(entry.target) if entry else 0
            while left > 0:
                yield file.read(min(CHUNK, left))
                left -= CHUNK

    def _open(self, entry: Entry | None) -> "io.BytesIO | _Slice":
        if entry and entry.size and entry.hash not in self.loose:
            return _Slice(self.pack, self.offsets[entry.hash], entry.size)
        return io.BytesIO(self.loose.get(entry.hash, entry.target) if entry else b"")


class _Slice(io.RawIOBase):
    def __init__(self, pack: Path, start: int, size: int) -> None:
        self._start, self._size, self._position = start, size, 0
        self._file = -1
        self._file = os.open(pack, os.O_RDONLY)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._size)[whence])
        return self._position

    def readinto(self, buffer: Any) -> int:
        room = memoryview(buffer)[: max(0, min(self._size - self._position, 1 << 30))]
        count = os.preadv(self._file, [room], self._start + self._position)
        if count < len(room):
            raise OSError("a harvest's stored contents are cut short")
        self._position += count
        return count

    def close(self) -> None:
        if not self.closed and self._file >= 0:
            os.close(self._file)
        super().close()


class Harvest(Struct, frozen=True, dict=True):
    """`changes` are sorted by path. `dropped` names what can never land: devices, sockets, FIFOs.

    Its `watch` is told of all that its views read in the honey.
    """

    id: str
    changes: tuple[Change, ...]
    site: Site
    contents: Contents
    dropped: tuple[bytes, ...] = ()
    watch: "Watch | None" = None

    @cached_property
    def digest(self) -> str:
        """It binds an approval to what was shown."""
        shown = [(change.path, change.before, change.after) for change in self.changes]
        return hashlib.sha256(msgspec.msgpack.encode(shown)).hexdigest()

    def open(self, entry: Entry | None) -> BinaryIO:
        """The content of a change's `before` or `after`, streamed and seekable."""
        return self.contents.open(entry)

    @cached_property
    def before(self) -> "View":
        return View(self, {change.path: change.before for change in self.changes})

    @cached_property
    def after(self) -> "View":
        return View(self, {change.path: change.after for change in self.changes})

    def only(self, paths: Iterable[bytes]) -> "Harvest":
        """The changes at or beneath `paths`, and the new folders that they need."""
        roots = set(paths)
        chosen = {change.path for change in self.changes if within(change.path, roots)}
        above = {folder for path in chosen & roots for folder in ancestors(path)}
        return self.having(
            c for c in self.changes if c.path in chosen or (c.makes_folder and c.path in above)
        )

    def without(self, paths: Iterable[bytes]) -> "Harvest":
        """Leave `paths` and all beneath them as they are, and so the folders that hold them."""
        roots = set(paths)
        above = {folder for path in roots for folder in ancestors(path)}
        return self.having(
            c
            for c in self.changes
            if not within(c.path, roots) and not (c.removes_folder and c.path in above)
        )

    def having(self, changes: Iterable[Change]) -> "Harvest":
        return Harvest(self.id, tuple(changes), self.site, self.contents, self.dropped, self.watch)


class View:
    """The whole tree on one side of a harvest. What the harvest leaves alone is read from the honey."""

    def __init__(self, harvest: Harvest, entries: Mapping[bytes, Entry | None]) -> None:
        self._site, self._contents, self._watch = harvest.site, harvest.contents, harvest.watch
        self._entries = entries

    @cached_property
    def _children(self) -> Mapping[bytes, list[bytes]]:
        children: dict[bytes, list[bytes]] = {}
        for path in self._entries:
            children.setdefault(parent(path), []).append(path)
        return children

    def kind(self, path: bytes) -> Kind | None:
        if path in self._entries:
            entry = self._entries[path]
            return entry.kind if entry else None
        with self._site.tree() as honey:
            status = honey.status(path)
        kind = kind_of(status) if status else None
        if self._watch:
            self._watch.kinds.setdefault(path, set()).add(kind)
        return kind

    def names(self, folder: bytes) -> list[bytes]:
        """What is in a folder, sorted; nothing if it is no folder. All beneath it counts as read."""
        if self._watch:
            self._watch.trees.add(folder)
        if self.kind(folder) != "folder":
            return []
        with self._site.tree() as honey:
            names = set(honey.names(folder))
        for path in self._children.get(folder, ()):
            (names.add if self._entries[path] else names.discard)(path.rpartition(b"/")[2])
        return sorted(names)

    def open(self, path: bytes) -> BinaryIO | None:
        """A file's content or a link's target, seekable. None for anything else."""
        kind = self.kind(path)
        if kind not in ("file", "link"):
            return None
        if path in self._entries:
            return self._contents.open(self._entries[path])
        if self._watch:
            self._watch.trees.add(path)
        with self._site.tree() as honey:
            return open(honey.open(path), "rb") if kind == "file" else self._contents.open(honey.entry(path))
