"""The honey as one cycle sees it, and the layer that takes the cycle's writes.

The layer is an overlay's upper folder, or a copy. Either way it starts out without the hidden files,
and with the held work that the cycle continues from.
"""

import errno
import os
import stat
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from ocomb import kernel
from ocomb.errors import BadInput, NotFound, Refusal
from ocomb.files import remove_tree, sync_folder
from ocomb.propolis.honey.gather import Gatherer, Origin
from ocomb.propolis.honey.harvest import Change, Contents, Harvest, Site
from ocomb.propolis.honey.shelf import Packer, Record, Shelf
from ocomb.propolis.honey.survey import Listing
from ocomb.propolis.honey.tree import Entry, Tree, ancestors, is_folder, join, parent, within
from ocomb.propolis.honey.turns import Claim, Turns
from ocomb.propolis.mounts import Bind, Mount, Overlay
from ocomb.text import harmless

LARGE = 1000  # A layer of more paths is removed after its cycle has ended.
_emptying = threading.Lock()


class Setup(Struct, kw_only=True):
    """What it takes to harvest a layer, even after a crash.

    `inherited` are the changes of `base`, and `offsets` says where their `before` is in our own pack.
    """

    version: Literal[1] = 1
    origin: Origin
    base: str = ""
    inherited: tuple[Change, ...] = ()
    offsets: dict[str, int] = {}


def tick(folder: Path) -> int:
    """A ctime later than that of every change so far, and no later than that of any to come."""
    first = folder.stat().st_ctime_ns
    os.utime(folder)
    first = max(first, folder.stat().st_ctime_ns)
    while True:
        os.utime(folder)
        if (now := folder.stat().st_ctime_ns) != first:
            return now
        time.sleep(0.001)  # Before Linux 6.13, file times move only with the scheduler's tick.


def empty_trash(store: Path) -> None:
    with _emptying, suppress(OSError):
        for folder in store.glob(".trash-*"):
            remove_tree(folder)


class Stage:
    def __init__(
        self,
        shelf: Shelf,
        site: Site,
        setup: Setup,
        folders: Mapping[bytes, Listing],
        base: Shelf | None,
        turns: Turns,
        late: bool,
    ) -> None:
        self.id, self.folder, self._late = shelf.id, shelf.stage, late
        self.copied = setup.origin.copied is not None
        self._shelf, self._site, self._setup, self._folders, self._base = shelf, site, setup, folders, base
        self._turns, self._stranded, self._size = turns, False, 0
        self._indexes: dict[bytes, int] = {}
        self._layers = {site.folder: shelf.stage / "honey"}
        if site.common and within(b".git", setup.origin.read):
            self._layers[site.common] = shelf.stage / "git"

    @property
    def mounts(self) -> tuple[Mount, ...]:
        return tuple(
            Bind(layer, target, writable=True)
            if self.copied
            else Overlay((target,), target, layer, layer.with_suffix(".work"))
            for target, layer in sorted(self._layers.items())
        )

    def harvest(self, limit: int = 20 << 30, *, last: bool = False) -> Harvest:
        """All that the cycle has changed and not yet landed. It is stored as held.

        `limit` bounds the bytes written, for a sparse file costs its writer nothing, and those displaced.
        After the `last` one a crash leaves that harvest as it is, for the layer is not durable.
        """
        shelf, setup = self._shelf, self._setup
        with shelf.lock, self._layer() as layer:
            if not shelf.stage.exists():
                raise NotFound(f"{self.id} is no longer staged")
            record = shelf.read()
            record.offsets = setup.offsets | record.offsets
            try:
                with shelf.packing(record) as packer:
                    record.held, dropped = self._gather(layer, self._known(record, packer), packer, limit)
                shelf.write(record)
                if last and record.held:
                    (shelf.stage / "setup").unlink(missing_ok=True)
                    sync_folder(shelf.stage)
            except (OSError, BadInput) as error:
                self._stranded = True
                raise Refusal(
                    f"the work of {self.id} cannot be harvested: {harmless(str(error))}",
                    f"it stays in {shelf.stage}",
                ) from error
            self._stranded = False
            self._size = len(record.held) + len(record.landed) + len(setup.origin.copied or ())
            return replace(shelf.harvest(self._site, record, record.held), dropped=tuple(sorted(dropped)))

    def _gather(
        self, layer: Tree, known: Mapping[bytes, Change], packer: Packer, limit: int
    ) -> tuple[tuple[Change, ...], list[bytes]]:
        """A landing may have made the same change as the cycle, and then be reverted."""
        origin = self._setup.origin
        while True:
            watch = self._turns.watch()
            found = Gatherer(
                self._site, origin, self._folders, self._indexes, known, packer, limit, self._late
            )
            changes = found.changes(layer)
            if watch.outwait(Claim(found.agreed)):
                return changes, found.dropped

    def _known(self, record: Record, packer: Packer) -> dict[bytes, Change]:
        """Once part of the layer has landed, that is what later changes start from."""
        known = {change.path: change for change in self._setup.inherited}
        if self._base:
            base = self._base.read()
            for change in base.landed:
                if change.path in known and known[change.path].after == change.after:
                    packer.adopt(Contents(self._base.pack, base.offsets), change.after)
                    known[change.path] = Change(change.path, change.after, None)
        return known | {change.path: Change(change.path, change.after, None) for change in record.landed}

    def close(self) -> None:
        """Remove the layer, once no cell uses it. What was harvested stays, as does what could not be."""
        with self._shelf.lock:
            self.release()
            if self._stranded:
                return
            shelf, store = self._shelf, self._shelf.folder.parent
            # First, or after a crash what is left of the layer would be harvested as the cycle's work.
            (shelf.stage / "setup").unlink(missing_ok=True)
            if self._size > LARGE and shelf.stage.exists():
                shelf.stage.rename(store / f".trash-{self.id}")
                threading.Thread(target=empty_trash, args=[store], daemon=True).start()
            remove_tree(shelf.stage if shelf.record.exists() else shelf.folder)

    def release(self) -> None:
        """Let go of the layer, and leave it for `Honey.reopen`."""
        while self._indexes:
            os.close(self._indexes.popitem()[1])

    def _layer(self) -> Tree:
        return Tree(*self._layers.values())

    def build(self, indexes: set[bytes], base: Harvest | None) -> None:
        origin = self._setup.origin
        with self._site.tree() as honey, self._layer() as layer:
            for folder in self._layers.values():
                folder.mkdir(0o700)
                if not self.copied:
                    folder.with_suffix(".work").mkdir(0o700)
            # Git replaces an index by renaming, so a descriptor keeps the content of this moment.
            for path in filter(origin.shows, indexes):
                with suppress(OSError):
                    self._indexes[path] = honey.open(path)
            modes = {root: self._folders[root].mode for root in (b"", b".git")[: len(self._layers)]}
            if origin.copied is not None:
                origin.copied.update(self._copy(honey, layer, modes))
                origin.copy_end = tick(self._shelf.stage)
            else:
                for path in origin.hidden:
                    self._put(layer, modes, path, None)
            if base:
                self._continue(layer, modes, base)
            for path in sorted(modes, reverse=True):
                layer.chmod(path, modes[path])
        (self._shelf.stage / "setup").write_bytes(msgspec.msgpack.encode(self._setup))

    def _copy(self, honey: Tree, layer: Tree, modes: dict[bytes, int]) -> Iterator[tuple[bytes, int]]:
        """Yield each path with its inode in the copy."""
        origin = self._setup.origin
        leading = {folder for path in origin.read for folder in ancestors(path)}
        todo = list(modes)
        while todo:
            folder = todo.pop()
            for path in (join(folder, name) for name in self._folders[folder].split()):
                if not (origin.shows(path) or (path in leading and not within(path, origin.hidden))):
                    continue
                with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
                    if path in self._folders and path not in modes:
                        layer.create(path, Entry("folder"))
                        modes[path] = self._folders[path].mode
                        todo.append(path)
                    elif path not in modes and path not in leading:
                        _copy_file(honey, layer, path)
                    if made := layer.status(path):
                        yield path, made.st_ino
        if len(self._layers) > 1:
            with Tree(self._site.folder) as plain, Tree(self._layers[self._site.folder]) as plain_layer:
                _copy_file(plain, plain_layer, b".git")

    def _continue(self, layer: Tree, modes: dict[bytes, int], base: Harvest) -> None:
        record = Record()
        gone: set[bytes] = set()
        with self._shelf.packing(record) as packer:
            for change in base.changes:
                packer.adopt(base.contents, change.before)
                if not within(change.path, gone):
                    self._put(layer, modes, change.path, change.after, base, change.mtime)
                if change.removes_folder:
                    gone.add(change.path)
        self._setup.inherited, self._setup.offsets = base.changes, record.offsets

    def _put(
        self,
        layer: Tree,
        modes: dict[bytes, int],
        path: bytes,
        entry: Entry | None,
        source: Harvest | None = None,
        mtime: int = 0,
    ) -> None:
        """Make the cell see `entry` at `path`. `modes` has every folder of the layer."""
        missing = [folder for folder in ancestors(path) if folder not in modes]
        if entry is None and parent(path) not in self._folders:
            return
        for folder in reversed(missing):
            self._clear(layer, modes, folder)
            layer.create(folder, Entry("folder"))
            modes[folder] = self._folders[folder].mode if folder in self._folders else 0o755
        if not (is_folder(entry) and path in modes):
            self._clear(layer, modes, path)
            if entry and source:
                layer.create(path, entry, source.contents.chunks(entry), mtime)
            elif not self.copied:
                at, name = layer.at(path)
                os.mknod(name, stat.S_IFCHR, 0, dir_fd=at)
        if entry and is_folder(entry):
            modes[path] = entry.mode

    def _clear(self, layer: Tree, modes: dict[bytes, int], path: bytes) -> None:
        if layer.status(path):
            at, name = layer.at(path)
            remove_tree(Path(f"/proc/self/fd/{at}", os.fsdecode(name)))
        if path in modes:
            for folder in [folder for folder in modes if within(folder, {path})]:
                del modes[folder]


def _copy_file(honey: Tree, layer: Tree, path: bytes) -> None:
    """A file or a link. The kernel shares the blocks where the file system can."""
    status = honey.status(path)
    if status and stat.S_ISLNK(status.st_mode):
        layer.create(path, honey.describe(path, status))
    if not status or not stat.S_ISREG(status.st_mode):
        return
    with open(honey.open(path), "rb", buffering=0) as source:
        at, name = layer.at(path)
        copy = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=at)
        try:
            try:
                while kernel.copy_file_range(source.fileno(), copy, 1 << 30):
                    pass
            except OSError as error:
                if error.errno not in (errno.EXDEV, errno.EINVAL, errno.ENOSYS, errno.EOPNOTSUPP):
                    raise
                while os.sendfile(copy, source.fileno(), None, 1 << 30):
                    pass
            os.fchmod(copy, status.st_mode & 0o777)
            os.utime(copy, ns=(status.st_atime_ns, status.st_mtime_ns))
        finally:
            os.close(copy)
