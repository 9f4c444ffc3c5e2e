"""A hive's folder as a run of records, and back.

Both ends are hostile: cells made part of the tree, and anyone can make an archive. So a record names
one new entry of the current folder and never a path, and only one folder is open at any depth. A
link is carried only where a cell could have made it; the keeper's own links are read through.
"""

import errno
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct

from ocomb.errors import BadInput, Unavailable
from ocomb.text import harmless

CHUNK = 1 << 20

_Offset = Annotated[int, Meta(ge=0, le=2**62)]
_FOLDER = os.O_RDONLY | os.O_DIRECTORY


class _Inode(Struct, frozen=True, tag=True, array_like=True):
    name: bytes
    mode: _Offset
    modified: int
    xattrs: dict[bytes, bytes]


class Folder(_Inode, frozen=True):
    """What follows is inside it, up to its `Leave`."""


class File(_Inode, frozen=True):
    """Its `Data` follows. What no `Data` covers is a hole."""

    size: _Offset


class Data(Struct, frozen=True, tag=True, array_like=True):
    offset: _Offset
    content: bytes


class Link(Struct, frozen=True, tag=True, array_like=True):
    name: bytes
    target: bytes


class Whiteout(Struct, frozen=True, tag=True, array_like=True):
    """How an overlay records a deletion: the character device 0:0, which anyone may make."""

    name: bytes


class Leave(Struct, frozen=True, tag=True, array_like=True):
    """Ends the `File` or `Folder` that was opened last."""


Record = Folder | File | Data | Link | Whiteout | Leave


def _made_by_cells(folder: list[bytes]) -> bool:
    """Everywhere but the hive's top, its instructions, and the tops of .home and .propolis."""
    if not folder or folder[0] in (b"bees", b"skills"):
        return False
    return len(folder) > 1 or folder[0] not in (b".home", b".propolis")


def pack(root: Path, leave_out: Iterable[Path]) -> Iterator[Record]:
    """Sockets, FIFOs and devices are left out, and hard links become copies."""
    skipped = [os.fsencode(path.relative_to(root)).split(b"/") for path in leave_out]
    trail: list[bytes] = []
    # For each folder above: its descriptor if `..` may not lead back, and the mode to give back.
    above: list[tuple[int | None, int]] = []
    here = os.open(root, _FOLDER)
    names = [_listing(here)]
    try:
        while trail or names[-1]:
            if not names[-1]:
                parent, mode = above.pop()
                left, here = here, os.open("..", _FOLDER, dir_fd=here) if parent is None else parent
                if stat.S_IMODE(os.fstat(left).st_mode) != mode:
                    os.chmod(left, mode)
                os.close(left)
                del trail[-1], names[-1]
                yield Leave()
                continue
            name, follow = names[-1].pop(), not _made_by_cells(trail)
            if len(trail) < 3 and [*trail, name] in skipped:
                continue
            with _naming(root, trail, name):
                found = os.stat(name, dir_fd=here, follow_symlinks=follow)
                if stat.S_ISDIR(found.st_mode):
                    inner = _open(here, name, found, stat.S_IRUSR | stat.S_IXUSR, follow)
                    above.append((here if follow else None, stat.S_IMODE(found.st_mode)))
                    if not follow:
                        os.close(here)
                    here = inner
                    trail.append(name)
                    names.append(_listing(here))
                    yield Folder(name, found.st_mode & 0o777, found.st_mtime_ns, _xattrs(here))
                elif stat.S_ISREG(found.st_mode):
                    yield from _pack_file(here, name, found, follow)
                elif stat.S_ISLNK(found.st_mode):
                    yield Link(name, os.readlink(name, dir_fd=here))
                elif stat.S_ISCHR(found.st_mode) and found.st_rdev == 0:
                    yield Whiteout(name)
    finally:
        for folder in (here, *(parent for parent, _ in above if parent is not None)):
            os.close(folder)


@contextmanager
def _naming(root: Path, trail: list[bytes], name: bytes) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        path = harmless(b"/".join([bytes(root), *trail, name]))
        raise Unavailable(f"cannot read {path}: {error.strerror}", "mend or remove it") from None


def _listing(folder: int) -> list[bytes]:
    return sorted(map(os.fsencode, os.listdir(folder)), reverse=True)


def _open(folder: int, name: bytes, found: os.stat_result, needed: int, follow: bool) -> int:
    """A cell may have taken away the owner's rights. The caller gives the mode back."""
    if found.st_mode & needed != needed:
        os.chmod(name, stat.S_IMODE(found.st_mode) | needed, dir_fd=folder)
    return os.open(name, os.O_RDONLY | os.O_NONBLOCK | (0 if follow else os.O_NOFOLLOW), dir_fd=folder)


def _xattrs(file: int) -> dict[bytes, bytes]:
    """An overlay marks its opaque folders in `user.overlay.*`."""
    try:
        names = [name for name in os.listxattr(file) if name.startswith("user.")]
    except OSError as error:
        if error.errno != errno.ENOTSUP:
            raise
        return {}
    return {os.fsencode(name): os.getxattr(file, name) for name in names}


def _pack_file(folder: int, name: bytes, found: os.stat_result, follow: bool) -> Iterator[Record]:
    with open(_open(folder, name, found, stat.S_IRUSR, follow), "rb", buffering=0) as file:
        xattrs = _xattrs(file.fileno())
        if not found.st_mode & stat.S_IRUSR:
            os.chmod(file.fileno(), stat.S_IMODE(found.st_mode))
        yield File(name, found.st_mode & 0o777, found.st_mtime_ns, xattrs, found.st_size)
        offset = 0
        while (offset := _next_data(file.fileno(), offset)) >= 0:
            content = file.read(min(CHUNK, max(0, found.st_size - offset)))
            if not content:
                break
            yield Data(offset, content)
            offset += len(content)
    yield Leave()


def _next_data(file: int, offset: int) -> int:
    try:
        return os.lseek(file, offset, os.SEEK_DATA)
    except OSError as error:
        if error.errno != errno.ENXIO:
            raise
        return -1


def unpack(records: Iterable[Record], root: Path) -> None:
    """Fill the empty folder `root`, writing nowhere else."""
    trail: list[bytes] = []
    entered: list[Folder] = []
    stream = iter(records)
    here = os.open(root, _FOLDER)
    try:
        for record in stream:
            match record:
                case Folder():
                    os.mkdir(_plain(record.name), 0o700, dir_fd=here)
                    left, here = here, os.open(record.name, _FOLDER | os.O_NOFOLLOW, dir_fd=here)
                    os.close(left)
                    trail.append(record.name)
                    entered.append(record)
                case Leave() if trail:
                    left, here = here, os.open("..", _FOLDER, dir_fd=here)
                    try:
                        _restore(left, entered.pop())
                    finally:
                        os.close(left)
                    trail.pop()
                case File():
                    _unpack_file(here, record, stream)
                case Link() if _made_by_cells(trail):
                    os.symlink(record.target, _plain(record.name), dir_fd=here)
                case Whiteout() if _made_by_cells(trail):
                    os.mknod(_plain(record.name), stat.S_IFCHR, 0, dir_fd=here)
                case _:
                    raise ValueError(f"a {type(record).__name__.lower()} is out of place")
    except (ValueError, OverflowError, FileExistsError) as error:
        raise BadInput(f"the archive is malformed: {harmless(str(error))}", "export the hive anew") from None
    finally:
        os.close(here)


def _plain(name: bytes) -> bytes:
    if name in (b"", b".", b"..") or b"/" in name:
        raise ValueError(f"{name!r} is not a file name")
    return name


def _unpack_file(folder: int, record: File, stream: Iterator[Record]) -> None:
    with open(
        os.open(_plain(record.name), os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder), "wb"
    ) as file:
        while isinstance(piece := next(stream, None), Data):
            file.seek(piece.offset)
            file.write(piece.content)
        if not isinstance(piece, Leave):
            raise ValueError("a file has no end")
        file.truncate(record.size)
        _restore(file.fileno(), record)


def _restore(file: int, record: Folder | File) -> None:
    for name, value in record.xattrs.items():
        if not name.startswith(b"user."):
            raise ValueError(f"{name!r} is not a user attribute")
        os.setxattr(file, name, value)
    os.chmod(file, record.mode & 0o777)
    os.utime(file, ns=(record.modified, record.modified))
