"""Read a stage's layer, and work out what the cycle changed.

The layer is hostile and may still be moving. An overlay is no snapshot, so a change's `before` is what the
honey holds now. That is what the cycle started from unless the path is `contested`: its ctime is later
than the start, it has come or gone since, or its folder has been swapped for another.
"""

import os
import stat
import unicodedata
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache

from msgspec import Struct
from msgspec.structs import replace

from ocomb.errors import BadInput
from ocomb.propolis.honey import git
from ocomb.propolis.honey.harvest import Change, Site
from ocomb.propolis.honey.shelf import Packer
from ocomb.propolis.honey.survey import Listing
from ocomb.propolis.honey.tree import Entry, Tree, chunks, join, kind_of, parent, within
from ocomb.propolis.honey.turns import SCRATCH
from ocomb.text import size

MAX_CHANGES = 500_000
MAX_DEPTH = 2_000
SECOND = 10**9


class Origin(Struct, kw_only=True):
    """How a stage began. `copied` has the inode of each path in a copy, and is None for an overlay."""

    start: int
    read: frozenset[bytes]
    hidden: frozenset[bytes]
    copied: dict[bytes, int] | None = None
    copy_end: int = 0

    def shows(self, path: bytes) -> bool:
        return within(path, self.read) and not (self.hidden and within(path, self.hidden))


class Gatherer:
    """`known` holds the paths that the layer had from an earlier harvest, each with what it stands in for.

    `indexes` are git's index files, opened at the start. `agreed` paths are no change only because the
    honey has them so already. If it is `late`, after a crash, `folders` are today's and not the start's.
    """

    def __init__(
        self,
        site: Site,
        origin: Origin,
        folders: Mapping[bytes, Listing],
        indexes: Mapping[bytes, int],
        known: Mapping[bytes, Change],
        packer: Packer,
        limit: int,
        late: bool,
    ) -> None:
        self._site, self._origin, self._folders, self._indexes = site, origin, folders, indexes
        self._known, self._packer, self._limit, self._late = known, packer, limit, late
        self._names = lru_cache(256)(lambda path: set(folders[path].split() if path in folders else ()))
        self._written = self._displaced = 0
        self._also_in_honey: set[str] = set()
        self.dropped: list[bytes] = []
        self.agreed: list[bytes] = []

    def changes(self, layer: Tree) -> tuple[Change, ...]:
        changes, room = {}, MAX_CHANGES
        unseen = set(self._known)
        with self._site.tree() as honey:
            for path, status in self._walk(layer):
                # Only a cell that is still flying can take a file away from under us.
                with suppress(FileNotFoundError, NotADirectoryError):
                    unseen.discard(path)
                    if change := self._compare(honey, layer, path, status):
                        changes[path] = change
                        room -= 1 + len(path) // 256
                if room < 0:
                    raise BadInput(f"it changes more than {MAX_CHANGES:,} paths")
            changes |= {
                path: change for path in unseen if (change := self._compare(honey, layer, path, None))
            }
        # Where letter case is ignored, a file renamed by case seems to be there already, and then is deleted.
        for path, change in changes.items() if self._also_in_honey else ():
            if not change.after and _folded(path) in self._also_in_honey:
                changes[path] = replace(change, contested=True)
        return tuple(changes[path] for path in sorted(changes))

    def _walk(self, layer: Tree) -> Iterator[tuple[bytes, os.stat_result | None]]:
        """Each path that the cell may have written, or with None, removed."""
        todo = [(b"", self._origin.copied is not None)]
        _open_up(layer, b"")
        while todo:
            folder, complete = todo.pop()
            if folder.count(b"/") >= MAX_DEPTH:
                raise BadInput(f"it has folders more than {MAX_DEPTH:,} deep")
            names = set(layer.names(folder))
            if not folder and self._site.common and layer.status(b".git"):
                names.add(b".git")
            if complete or _is_opaque(layer, folder):
                complete = True
                yield from self._removed(folder, self._names(folder) - names)
            for name in names:
                path = join(folder, name)
                if SCRATCH.fullmatch(name):  # Another's landing showed through the overlay, or was hidden.
                    continue
                status = _open_up(layer, path)
                if status is None or self._as_copied(path, status):
                    continue
                kind = kind_of(status)
                if kind == "folder":
                    todo.append((path, complete))
                elif path in self._folders:
                    yield from self._removed(path, self._names(path))
                if kind != "other":
                    yield path, status
                    continue
                if not (stat.S_ISCHR(status.st_mode) and status.st_rdev == 0):  # an overlay's whiteout
                    self.dropped.append(path)
                if self._was_shown(path):
                    yield path, None

    def _removed(self, folder: bytes, names: set[bytes]) -> Iterator[tuple[bytes, None]]:
        """Only what was there at the start: the cell cannot have meant what it never saw."""
        todo = [join(folder, name) for name in names]
        while todo:
            path = todo.pop()
            if self._was_shown(path):
                yield path, None
                todo += (join(path, name) for name in self._names(path))

    def _existed(self, path: bytes) -> bool:
        folder, _, name = path.rpartition(b"/")
        return name in self._names(folder)

    def _was_shown(self, path: bytes) -> bool:
        copied = self._origin.copied
        return self._origin.shows(path) if copied is None else path in copied

    def _as_copied(self, path: bytes, status: os.stat_result) -> bool:
        copied = self._origin.copied or {}
        unmoved = copied.get(path) == status.st_ino and not stat.S_ISDIR(status.st_mode)
        return unmoved and status.st_ctime_ns < self._origin.copy_end

    def _compare(self, honey: Tree, layer: Tree, path: bytes, status: os.stat_result | None) -> Change | None:
        after = layer.describe(path, status) if status else None
        mtime = status.st_mtime_ns if status else 0
        known = self._known.get(path)
        if status and after and after.kind == "file":
            self._written += status.st_size
            if self._written > self._limit:
                raise BadInput(f"its files add up to more than {size(self._limit)}")
            if git.enclosing(path) and path.endswith(b".lock"):
                return None  # It would lock the keeper out of a repository that the cell has left.
            if git.enclosing(path) and git.INDEX.match(path) and status.st_size <= git.MAX_INDEX:
                content = b"".join(layer.content(path, status.st_size))
                return self._compare_index(honey, path, after.mode, content)
        now = None if known else _status(honey, path)
        if status and now and not self._existed(path):
            self._also_in_honey.add(_folded(path))
        if after and after.kind == "folder" and not known and self._leaves_folder(path, after.mode, now):
            return None
        if status and after and after.kind == "file":
            # Opening a file for writing copies it up, and git does that to whole packs.
            alike = now and now.st_size == status.st_size and self._origin.shows(path)
            if alike and honey.entry(path) == layer.entry(path):
                self.agreed.append(path)
                return None
            after = self._packer.add(after.mode, layer.content(path, status.st_size))
        before, contested = (known.before, known.contested) if known else self._before(honey, path, now)
        if contested and not before and not after and git.REF.match(path):
            return Change(path, None, None, contested)  # The cell may only have packed it.
        if before == after and not known:
            self.agreed.append(path)
        return None if before == after else Change(path, before, after, contested, mtime)

    def _leaves_folder(self, path: bytes, mode: int, now: os.stat_result | None) -> bool:
        """A folder is in the layer as soon as anything in it is. One that both sides made is one folder."""
        if path in self._folders and self._was_shown(path):
            return self._folders[path].mode == mode or not self._origin.shows(path)
        if both_made := now is not None and stat.S_ISDIR(now.st_mode):
            self.agreed.append(path)
        return both_made

    def _before(self, honey: Tree, path: bytes, now: os.stat_result | None) -> tuple[Entry | None, bool]:
        try:
            return self._displace(honey, path, now)
        except (FileNotFoundError, NotADirectoryError):  # It left the honey while we read it.
            return None, True

    def _displace(self, honey: Tree, path: bytes, now: os.stat_result | None) -> tuple[Entry | None, bool]:
        existed = self._existed(path)
        if now is None:
            return None, existed or within(path, self._origin.hidden)
        before = honey.describe(path, now)
        if before.kind == "folder":
            # One that was moved in holds files of any age, which the cell never saw.
            was = None if self._late and self._is_touched(now) else self._folders.get(path)
            return before, not was or (was.inode, was.mode) != (now.st_ino, before.mode)
        if before.kind == "other" or not self._origin.shows(path):
            return before, True
        if before.kind == "file":
            # What cannot be kept for undo must not be displaced.
            if self._displaced + now.st_size > self._limit:
                return before, True
            self._displaced += now.st_size
            try:
                before = self._packer.add(before.mode, honey.content(path))
            except PermissionError:
                return before, True
        # Looked at again, for the keeper may have saved while we read.
        now, folder = honey.status(path), honey.status(parent(path))
        if not (existed and now and folder and folder.st_ino == self._folders[parent(path)].inode):
            return before, True
        return before, self._is_touched(now)

    def _is_touched(self, now: os.stat_result) -> bool:
        rounding = 0 if now.st_ctime_ns % SECOND else 2 * SECOND  # Some file systems count whole seconds.
        return now.st_ctime_ns + rounding >= self._origin.start

    def _compare_index(self, honey: Tree, path: bytes, mode: int, content: bytes) -> Change | None:
        """Landing merges an index, so `before` is the one from the start, whatever the honey has now."""
        if known := self._known.get(path):
            before, contested = known.before, known.contested
        elif (start := self._indexes.get(path)) is not None:
            original = b"".join(chunks(start))
            if original in (content, git.merge_index(original, content, original)):
                return None
            before, contested = self._packer.add(os.fstat(start).st_mode & 0o777, [original]), False
        else:
            before, contested = self._before(honey, path, _status(honey, path))
        after = self._packer.add(mode, [content])
        # A tracked file is not hidden, so to list a hidden one would show it to the next cycle.
        contested = contested or bool(git.tracked(self._site, path, content, self._origin.hidden))
        return None if before == after else Change(path, before, after, contested)


def _folded(path: bytes) -> str:
    return unicodedata.normalize("NFD", os.fsdecode(path)).casefold()


def _status(honey: Tree, path: bytes) -> os.stat_result | None:
    """Landing will find a conflict where the keeper has closed a folder."""
    with suppress(PermissionError):
        return honey.status(path)
    return None


def _open_up(layer: Tree, path: bytes) -> os.stat_result | None:
    """Nothing lands that its owner could not read."""
    status = layer.status(path)
    needed = {"file": 0o400, "folder": 0o500}.get(kind_of(status), 0) if status else 0
    if status and status.st_mode & needed != needed:
        layer.chmod(path, status.st_mode & 0o777 | needed)
        return layer.status(path)
    return status


def _is_opaque(layer: Tree, folder: bytes) -> bool:
    """An overlay's mark on a folder that was removed and made again."""
    try:
        return os.getxattr(layer.folder(folder), "user.overlay.opaque") == b"y"
    except OSError:
        return False
