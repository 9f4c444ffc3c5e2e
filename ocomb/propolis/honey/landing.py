"""Apply changes to the honey, all or none.

1. The journal `drafting` is written. Each new file, link or folder is made in a scratch folder near its
   place. Only this step needs space.
2. The journal becomes `swapping`. Renames move what was there into the scratch folder, and the drafts in.
   No rename ever replaces anything.
3. What was moved out is compared with what was expected, so even an edit of that very instant is kept.
4. The cycle's next record takes the place of its record. That rename is the commit.

Whatever ends a landing (success, an error, or a crash and the next start), `finish` does the rest: short
of the commit it renames everything back, and then it clears up.

Each landing has a journal of its own, told apart by the `tag` that ends its name.
"""

import ctypes
import errno
import os
import stat
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal, TypeVar

import msgspec
from msgspec import Struct

from ocomb.errors import Conflict, Unavailable
from ocomb.files import remove_tree, sync_folder, write_file
from ocomb.propolis.honey import git
from ocomb.propolis.honey.harvest import Change, Contents, Harvest, Site
from ocomb.propolis.honey.shelf import Record, Shelf, decode
from ocomb.propolis.honey.tree import Entry, Tree, is_folder, join, libc, parent
from ocomb.text import count, harmless

RENAME_NOREPLACE, RENAME_EXCHANGE = 1, 2
FEW = 64  # Past this many, one sync of the file system is quicker than a sync of each.
LOCK_PATIENCE = 2.0
STRIDE = 2000  # So many steps fill half of inotify's default queue at most.

T = TypeVar("T")
Place = tuple[int, bytes]


class Journal(Struct, kw_only=True):
    """`changes` are in the order of their renames. `locked` folders are read-only, with their modes."""

    version: Literal[1] = 1
    id: str
    scratch: bytes
    changes: list[Change]
    locked: dict[bytes, int]

    def steps(self) -> list[tuple[Change, bytes]]:
        """Each rename with its draft's path, which is in the nearest folder that neither comes nor goes."""
        moving = {c.path for c in self.changes if c.makes_folder or c.removes_folder}
        homes: dict[bytes, bytes] = {}
        for folder in sorted(moving | {parent(change.path) for change in self.changes}):
            above = parent(folder)
            homes[folder] = (
                homes.get(above, join(above, self.scratch))
                if folder in moving
                else join(folder, self.scratch)
            )
        return [
            (change, b"%b/%d" % (homes[parent(change.path)], number))
            for number, change in enumerate(self.changes)
            if not (is_folder(change.before) and is_folder(change.after))
        ]


def refusal(paths: Sequence[bytes]) -> Conflict:
    others = f" and {count(len(paths) - 1, 'other path')}" if paths[1:] else ""
    return Conflict(
        f"nothing was changed, to keep what is newer or hidden: {harmless(paths[0])}{others}",
        "`ocomb diff ID` shows the work; if it is held, `ocomb approve ID .` lands the rest",
    )


def journals(store: Path) -> set[str]:
    """The tag of each."""
    states = (".drafting", ".swapping")
    return {path.name.removeprefix(state) for state in states for path in store.glob(f"{state}*")}


def read_only_folders(honey: Tree, changes: Sequence[Change]) -> dict[bytes, int]:
    """Those that a landing must open for a while, with their modes."""
    written = {parent(change.path) for change in changes} | {c.path for c in changes if c.removes_folder}
    found = ((path, honey.status(path)) for path in sorted(written))
    return {
        path: s.st_mode & 0o777
        for path, s in found
        if s and stat.S_ISDIR(s.st_mode) and not s.st_mode & 0o200
    }


def land(harvest: Harvest, shelf: Shelf, record: Record, name: bytes, pause: Callable[[], None]) -> None:
    """Apply `harvest` and store `record`, as one transaction. Whatever comes of it, `finish` must follow.

    `name` is for the scratch folders. `pause` is called at each stride through the honey.
    """
    site, changes, store = harvest.site, harvest.changes, shelf.folder.parent
    drafting, swapping = _states(store, f"-{shelf.id}")
    with site.tree() as honey, site.tree() as aside:
        journal = _plan(honey, shelf.id, name, changes)
        steps = journal.steps()
        scratch = {parent(draft) for _, draft in steps}
        write_file(drafting, msgspec.msgpack.encode(journal))
        write_file(shelf.next_record, msgspec.msgpack.encode(record))
        for path, mode in journal.locked.items():
            honey.chmod(path, mode | 0o200)
        for path in _paced(sorted(scratch), pause):
            aside.create(path, Entry("folder"))
            # Or a `git add -A` of this moment, the keeper's or another cell's, would take the drafts.
            aside.create(path + b"/.gitignore", Entry("file", 0o600), [b"*\n"])
        files = _draft(aside, steps, harvest.contents)
        _keep_owners(honey, aside, steps)
        _flush(aside, scratch | {parent(path) for path in scratch}, files)
        _await_git(honey, changes)

        drafting.rename(swapping)
        sync_folder(store)
        for change, draft in _paced(steps, pause):
            try:
                _swap(honey, aside, change, draft)
            except (FileExistsError, FileNotFoundError, NotADirectoryError):
                raise refusal([change.path]) from None
        if edited := [
            change.path for change, draft in steps if not _displaced_as_expected(aside, change, draft)
        ]:
            raise refusal(edited)
        _flush(honey, scratch | {parent(change.path) for change in changes})
        shelf.next_record.rename(shelf.record)
        sync_folder(shelf.folder)


def finish(site: Site, store: Path, tag: str, pause: Callable[[], None]) -> None:
    drafting, swapping = _states(store, tag)
    state = swapping if swapping.exists() else drafting
    if not state.exists():
        return
    journal = decode(state, Journal)
    shelf, steps = Shelf(store / journal.id), journal.steps()
    scratch = {parent(draft) for _, draft in steps}
    landed = state == swapping and not shelf.next_record.exists()
    with site.tree() as honey, site.tree() as aside:
        if state == swapping and not landed:
            if not honey.names(b""):
                raise Unavailable(
                    f"a landing was interrupted, and {site.folder} is now missing or empty",
                    f"mount it; if it is gone for good, remove {swapping}",
                )
            left = git.left_to_the_keeper(honey, journal.changes, swapping.stat().st_mtime_ns)
            back = [step for step in steps[::-1] if step[0].path not in left]
            _replace_lost(honey, aside, back, shelf)
            for change, draft in _paced(back, pause):
                with suppress(FileExistsError, FileNotFoundError, NotADirectoryError):
                    _swap_back(honey, aside, change, draft)
            _flush(honey, scratch | {parent(change.path) for change in journal.changes})
            state = swapping.rename(drafting)
            sync_folder(store)
        for path in _paced(sorted(scratch), pause):
            with suppress(FileNotFoundError, NotADirectoryError):
                _remove(honey, path)
        modes = dict(journal.locked)
        if landed:
            modes |= {c.path: c.after.mode for c in journal.changes if c.after and is_folder(c.after)}
        for path, mode in _paced(list(modes.items()), pause):
            if (status := honey.status(path)) and is_folder(honey.describe(path, status)):
                honey.chmod(path, mode)
        _flush(honey, {parent(path) for path in scratch} | modes.keys())
    shelf.next_record.unlink(missing_ok=True)
    state.unlink()
    sync_folder(store)


def _states(store: Path, tag: str) -> tuple[Path, Path]:
    return store / f".drafting{tag}", store / f".swapping{tag}"


def _paced(items: Sequence[T], pause: Callable[[], None]) -> Iterator[T]:
    for start in range(0, len(items), STRIDE):
        yield from items[start : start + STRIDE]
        if len(items) > STRIDE:
            pause()


def _plan(honey: Tree, id: str, scratch: bytes, changes: Sequence[Change]) -> Journal:
    """Arrivals go top down. Departures follow, bottom up.

    Git's index and refs go last of all. A cycle that began after them and before the files would take the
    files to come for deleted, and could commit that with no conflict.
    """
    arrivals = [change for change in changes if change.after and not change.removes_folder]
    departures = [change for change in changes if not change.after or change.removes_folder]
    removed = {change.path for change in departures}

    def is_late(change: Change) -> bool:
        folder = git.enclosing(change.path)
        if not folder or folder in removed or change.makes_folder:
            return False
        return not (change.after and git.OBJECT.match(change.path))

    ordered = sorted(arrivals + departures[::-1], key=is_late)
    return Journal(id=id, scratch=scratch, changes=ordered, locked=read_only_folders(honey, changes))


def _draft(aside: Tree, steps: list[tuple[Change, bytes]], contents: Contents) -> list[bytes]:
    """Return the files made. All are dated now, but in the order of their writing, as `make` needs."""
    moments = sorted({change.mtime for change, _ in steps}, reverse=True)
    now = time.time_ns()
    dates = {mtime: now - 100 * rank for rank, mtime in enumerate(moments)}
    for change, draft in steps:
        if change.after:
            aside.create(draft, change.after, contents.chunks(change.after), dates[change.mtime])
            if is_folder(change.after):
                aside.chmod(draft, change.after.mode | 0o700)
    return [draft for change, draft in steps if change.after and change.after.kind == "file"]


def _keep_owners(honey: Tree, aside: Tree, steps: list[tuple[Change, bytes]]) -> None:
    """A file keeps its group. Root, at work in another user's folder, also leaves everything that user's."""
    root = os.getuid() == 0
    for change, draft in steps:
        if change.after and (change.before or root):
            model = honey.status(change.path if change.before else parent(parent(draft)))
            if model and (model.st_uid, model.st_gid) != (os.getuid(), os.getgid()):
                folder, name = aside.at(draft)
                with suppress(PermissionError):
                    owner = model.st_uid if root else -1
                    os.chown(name, owner, model.st_gid, dir_fd=folder, follow_symlinks=False)


def _await_git(honey: Tree, changes: Sequence[Change]) -> None:
    """A git command that holds FILE.lock is about to replace FILE."""
    locks = [c.path + b".lock" for c in changes if git.enclosing(c.path) and not git.OBJECT.match(c.path)]
    deadline = time.monotonic() + LOCK_PATIENCE
    while locks := [lock for lock in locks if len(lock.rpartition(b"/")[2]) < 256 and honey.status(lock)]:
        if time.monotonic() > deadline:
            lock = harmless(locks[0])
            raise Conflict(
                f"nothing was changed, for git holds {lock}", f"if no git is running, remove {lock}"
            )
        time.sleep(0.02)


def _swap(honey: Tree, aside: Tree, change: Change, draft: bytes) -> None:
    place, new = honey.at(change.path), aside.at(draft)
    old = (new[0], new[1] + b".old")
    if change.before and change.after and _renameat2(new, place, RENAME_EXCHANGE):
        _move(new, old)
        return
    if change.before:
        _move(place, old)
    if change.after:
        _move(new, place)


def _displaced_as_expected(aside: Tree, change: Change, draft: bytes) -> bool:
    if not change.before:
        return True
    entry = aside.entry(draft + b".old")
    return (
        is_folder(entry) and not aside.names(draft + b".old")
        if change.removes_folder
        else entry == change.before
    )


def _replace_lost(honey: Tree, aside: Tree, steps: list[tuple[Change, bytes]], shelf: Shelf) -> None:
    """`git clean -x` takes the scratch folders, and all that was moved there. The pack has it too."""
    lost = {path for path in {parent(draft) for _, draft in steps} if not aside.status(path + b"/.gitignore")}
    if not lost:
        return
    for path in lost:
        with suppress(FileExistsError, FileNotFoundError, NotADirectoryError):
            aside.create(path, Entry("folder"))
    contents, copies = Contents(shelf.pack, decode(shelf.next_record, Record).offsets), {}
    for change, draft in steps:
        old, copy = change.before, draft + b".copy"
        if not old or parent(draft) not in lost or (old.size and old.hash not in contents.offsets):
            continue
        now = honey.entry(change.path)
        is_swapped = now in (None, change.after) or (change.makes_folder and is_folder(now))
        if is_swapped and aside.status(parent(draft)) and not aside.status(draft + b".old"):
            _remove(aside, copy)
            aside.create(copy, old, contents.chunks(old))
            aside.chmod(copy, old.mode | 0o700 if is_folder(old) else old.mode)
            copies[draft] = old
    _flush(aside, lost, [draft + b".copy" for draft, old in copies.items() if old.kind == "file"])
    for draft in copies:
        folder, name = aside.at(draft)
        _move((folder, name + b".copy"), (folder, name + b".old"))


def _remove(tree: Tree, path: bytes) -> None:
    folder, name = tree.at(path)
    remove_tree(Path(f"/proc/self/fd/{folder}", os.fsdecode(name)))


def _swap_back(honey: Tree, aside: Tree, change: Change, draft: bytes) -> None:
    """From wherever `_swap`, or this, was cut off. What the keeper has edited since stays."""
    old = draft + b".old"
    if change.before and aside.status(draft) and not _is_ours(aside, draft, change):
        folder, name = aside.at(draft)
        _move((folder, name), (folder, name + b".old"))
    if change.after and not aside.status(draft) and _is_ours(honey, change.path, change):
        _move(honey.at(change.path), aside.at(draft))
    if aside.status(old):
        _move(aside.at(old), honey.at(change.path))


def _is_ours(tree: Tree, path: bytes, change: Change) -> bool:
    entry = tree.entry(path)
    return is_folder(entry) and not tree.names(path) if change.makes_folder else entry == change.after


def _move(source: Place, target: Place) -> None:
    if _renameat2(source, target, RENAME_NOREPLACE):
        return
    if os.access(target[1], os.F_OK, dir_fd=target[0], follow_symlinks=False):
        raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST))
    os.rename(source[1], target[1], src_dir_fd=source[0], dst_dir_fd=target[0])


def _renameat2(source: Place, target: Place, flag: int) -> bool:
    """False where the file system lacks the flag, as NFS does."""
    if libc.renameat2(*source, *target, flag) == 0:
        return True
    if (code := ctypes.get_errno()) != errno.EINVAL:
        raise OSError(code, os.strerror(code))
    return False


def _flush(tree: Tree, folders: set[bytes], files: Sequence[bytes] = ()) -> None:
    few = len(folders) + len(files) <= FEW
    for path in files if few else ():
        file = tree.open(path)
        try:
            os.fsync(file)
        finally:
            os.close(file)
    devices = set()
    for path in sorted(folders):
        with suppress(FileNotFoundError, NotADirectoryError):
            folder = tree.folder(path)
            if few:
                os.fsync(folder)
            elif (device := os.fstat(folder).st_dev) not in devices:
                devices.add(device)
                if libc.syncfs(folder):
                    raise OSError(code := ctypes.get_errno(), os.strerror(code))
