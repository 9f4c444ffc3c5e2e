"""A folder of the host, reached by descriptor so that no link is ever followed.

Paths are bytes, relative to the root, which is b"".
"""

import ctypes
import hashlib
import os
import stat
import sys
from collections.abc import Container, Iterable, Iterator
from pathlib import Path
from typing import Literal, Self

from msgspec import Struct

Kind = Literal["file", "link", "folder", "other"]

libc = ctypes.CDLL(None, use_errno=True)

AT_FDCWD = -100
CHUNK = 1 << 18
_KINDS: dict[int, Kind] = {stat.S_IFREG: "file", stat.S_IFLNK: "link", stat.S_IFDIR: "folder"}
_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


class Entry(Struct, frozen=True, array_like=True, gc=False):
    """What is at a path. A file has no `hash` (SHA-256) if it is hidden, or cannot be read."""

    kind: Kind
    mode: int = 0
    size: int = 0
    hash: str = ""
    target: bytes = b""


def kind_of(status: os.stat_result) -> Kind:
    return _KINDS.get(stat.S_IFMT(status.st_mode), "other")


def is_folder(entry: Entry | None) -> bool:
    return entry is not None and entry.kind == "folder"


def join(folder: bytes, name: bytes) -> bytes:
    return folder + b"/" + name if folder and name else folder or name


def parent(path: bytes) -> bytes:
    return path.rpartition(b"/")[0]


def ancestors(path: bytes) -> Iterator[bytes]:
    """The folders above `path`, the nearest first, without the root."""
    while path := parent(path):
        yield path


def descent(path: bytes, known: Container[bytes]) -> list[bytes]:
    """The way down to `path` from the nearest that is `known`, without that one."""
    steps = []
    while path and path not in known:
        steps.append(path)
        path = parent(path)
    return steps[::-1]


def within(path: bytes, roots: Container[bytes]) -> bool:
    """Whether `path` is one of `roots`, or lies beneath one."""
    while path and path not in roots:
        path = parent(path)
    return path in roots


def chunks(file: int, most: int = sys.maxsize) -> Iterator[bytes]:
    """An open file as far as it reaches now, since a cell could feed it for ever."""
    size = min(os.fstat(file).st_size, most)
    for offset in range(0, size, CHUNK):
        yield os.pread(file, min(CHUNK, size - offset), offset)


def measure(content: Iterable[bytes]) -> tuple[int, str]:
    """Size and hash."""
    size, digest = 0, hashlib.sha256()
    for chunk in content:
        size += len(chunk)
        digest.update(chunk)
    return size, digest.hexdigest()


def write_all(file: int, content: bytes) -> None:
    while content:
        content = content[os.write(file, content) :]


class Tree:
    """It keeps the last folder open, so it serves one thread and one task.

    With `git`, that folder stands at `.git`, in place of the file that points to it.
    """

    def __init__(self, root: Path, git: Path | None = None) -> None:
        self._roots = {b"": root} | ({b".git": git} if git else {})
        self._path = b""
        self._folder: int | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._folder is not None:
            os.close(self._folder)
            self._folder = None

    def folder(self, path: bytes) -> int:
        """A descriptor that is good until the next call."""
        if self._folder is not None and path == self._path:
            return self._folder
        if self._folder is None or (self._path and not path.startswith(self._path + b"/")):
            self._enter(b"")
        for name in filter(None, path[len(self._path) :].split(b"/")):
            if name == b"..":
                raise FileNotFoundError(path)
            self._enter(join(self._path, name), name)
        assert self._folder is not None
        return self._folder

    def _enter(self, path: bytes, name: bytes = b"") -> None:
        entered = os.open(self._roots.get(path, name), _FOLDER, dir_fd=self._folder)
        self.__exit__()
        self._path, self._folder = path, entered

    def at(self, path: bytes) -> tuple[int, bytes]:
        """The folder and name to give a system call."""
        if path in self._roots:
            return AT_FDCWD, os.fsencode(self._roots[path])
        folder, _, name = path.rpartition(b"/")
        return self.folder(folder), name

    def status(self, path: bytes) -> os.stat_result | None:
        try:
            folder, name = self.at(path)
            return os.stat(name, dir_fd=folder, follow_symlinks=False)
        except (FileNotFoundError, NotADirectoryError):
            return None

    def names(self, path: bytes) -> list[bytes]:
        try:
            return [os.fsencode(name) for name in os.listdir(self.folder(path))]
        except (FileNotFoundError, NotADirectoryError):
            return []

    def open(self, path: bytes) -> int:
        """The caller closes it. A FIFO put in the file's place cannot block us."""
        folder, name = self.at(path)
        return os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY, dir_fd=folder)

    def content(self, path: bytes, most: int = sys.maxsize) -> Iterator[bytes]:
        file = self.open(path)
        try:
            yield from chunks(file, most)
        finally:
            os.close(file)

    def describe(self, path: bytes, status: os.stat_result) -> Entry:
        """The entry without a file's size and hash. Setuid, setgid and sticky bits are no part of it."""
        kind = kind_of(status)
        if kind == "link":
            folder, name = self.at(path)
            return Entry(kind, target=os.readlink(name, dir_fd=folder))
        return Entry(kind, status.st_mode & 0o777)

    def entry(self, path: bytes) -> Entry | None:
        status = self.status(path)
        if status is None:
            return None
        try:
            if not stat.S_ISREG(status.st_mode):
                return self.describe(path, status)
            return Entry("file", status.st_mode & 0o777, *measure(self.content(path, status.st_size)))
        except PermissionError:
            return self.describe(path, status)
        except (FileNotFoundError, NotADirectoryError):
            return None

    def create(self, path: bytes, entry: Entry, content: Iterable[bytes] = (), mtime: int = 0) -> None:
        """Make something new. A folder stays open to its owner, to be filled; `chmod` it afterwards."""
        folder, name = self.at(path)
        if entry.kind == "link":
            os.symlink(entry.target, name, dir_fd=folder)
        elif entry.kind == "folder":
            os.mkdir(name, 0o700, dir_fd=folder)
        else:
            file = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder)
            try:
                for chunk in content:
                    write_all(file, chunk)
                os.fchmod(file, entry.mode)
                if mtime:
                    os.utime(file, ns=(mtime, mtime))
            finally:
                os.close(file)

    def chmod(self, path: bytes, mode: int) -> None:
        """Set the nine permission bits. A folder keeps the setgid bit that it inherited."""
        folder, name = self.at(path)
        handle = os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=folder)
        try:
            now = os.fstat(handle).st_mode
            if not stat.S_ISLNK(now) and now & 0o777 != mode:
                os.chmod(f"/proc/self/fd/{handle}", now & 0o7000 | mode)
        finally:
            os.close(handle)
