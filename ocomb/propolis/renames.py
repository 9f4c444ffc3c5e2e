"""Lets a cell rename a folder of the honey.

An unprivileged overlay refuses with EXDEV to rename a folder that has a lower part. `mv` copes, but
`git mv`, `os.rename` and `renameSync` fail. So a seccomp filter holds every rename for a moment. If its
source is such a folder, we rebuild it in the upper layer, under the same name and with the same content.
Then the kernel carries out the call, with the caller's own rights. This is a convenience and no wall:
whatever goes wrong, the call continues. Its price is that until we have received a call, a signal
whose handler lacks SA_RESTART makes it fail with EINTR.

The caller is hostile and keeps running, so:

- A path is resolved inside the caller's root, and from then on we use descriptors and single names.
- A mount point is never touched. From outside its namespace the kernel would let us move or detach it.
- A rebuild that fails, or whose caller dies, is undone, and `settled` waits for that.
- Each cell has a listener and a thread of its own, so a large rename delays no other cell.
"""

import asyncio
import ctypes
import errno
import os
import select
import stat
import struct
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from ocomb.propolis.traps import Call

SYS_OPENAT2 = 437
RESOLVE_NO_XDEV, RESOLVE_NO_MAGICLINKS, RESOLVE_IN_ROOT = 0x01, 0x02, 0x10
RENAME_NOREPLACE, RENAME_EXCHANGE = 1, 2
AT_FDCWD = -100
PATH_MAX = 4096
OVERLAYFS_SUPER_MAGIC = 0x794C7630

MAX_DEPTH = 100
_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_libc = ctypes.CDLL(None, use_errno=True)
_rebuilding: set[Call] = set()


def serve(listener: int) -> None:
    """Take over a cell's listener of `traps`, until the last process under that filter has ended."""
    threading.Thread(target=_serve, args=[listener], name="renames", daemon=True).start()


async def settled() -> None:
    """Await this between a cell's end and its harvest: it waits until we have stopped writing there."""
    while not all(call.is_waiting() for call in _rebuilding.copy()):
        await asyncio.sleep(0.01)


def _serve(listener: int) -> None:
    pending = select.poll()
    pending.register(listener, select.POLLIN)
    with _closing(listener):
        while pending.poll()[0][1] & (select.POLLIN | select.POLLERR):
            try:
                call = Call.receive(listener)
            except (FileNotFoundError, InterruptedError):
                continue
            if call.name != "knock":
                with suppress(OSError, OverflowError):
                    _prepare(call)
            call.resume()


def _prepare(call: Call) -> None:
    if call.name == "rename":
        source, target = (AT_FDCWD, call.arguments[0]), (AT_FDCWD, call.arguments[1])
    else:
        source, target = (call.arguments[0], call.arguments[1]), (call.arguments[2], call.arguments[3])
    with ExitStack() as stack:
        root = stack.enter_context(_closing(os.open(f"/proc/{call.pid}/root", os.O_PATH)))

        def locate(folder: int, address: int) -> tuple[int, bytes]:
            parent, name = os.path.split(_read_path(call.pid, ctypes.c_int(folder).value, address))
            return stack.enter_context(_open(root, parent, os.O_PATH, RESOLVE_IN_ROOT)), name

        old = locate(*source)
        if not _is_overlaid_folder(*old):
            return
        new = locate(*target)
        if os.fstat(old[0]).st_dev != os.fstat(new[0]).st_dev:
            return
        _rebuilding.add(call)
        stack.callback(_rebuilding.remove, call)
        exchanged = call.name == "renameat2" and call.arguments[4] & RENAME_EXCHANGE
        for place in (old, new) if exchanged and _is_overlaid_folder(*new) else (old,):
            # A call that still waits also proves that its PID was not reused.
            if call.is_waiting():
                _rebuild(*place, call.is_waiting)


def _read_path(pid: int, folder: int, address: int) -> bytes:
    """The caller's path, as an absolute one in its own root."""
    with _closing(os.open(f"/proc/{pid}/mem", os.O_RDONLY)) as memory:
        path = os.pread(memory, PATH_MAX, address).partition(b"\0")[0]
    if not path.startswith(b"/"):
        link = f"/proc/{pid}/cwd" if folder == AT_FDCWD else f"/proc/{pid}/fd/{folder}"
        path = os.readlink(link.encode()) + b"/" + path if path else b""
    return path.rstrip(b"/")


def _is_overlaid_folder(parent: int, name: bytes) -> bool:
    if name in (b".", b"..") or not stat.S_ISDIR(os.lstat(name, dir_fd=parent).st_mode):
        return False
    statfs = (ctypes.c_long * 32)()
    _checked(_libc.fstatfs(parent, statfs))
    return bool(statfs[0] == OVERLAYFS_SUPER_MAGIC)


def _rebuild(parent: int, name: bytes, is_wanted: Callable[[], bool]) -> None:
    draft = b".ocomb-rename-" + os.urandom(6).hex().encode()
    with _open(parent, name, _FOLDER) as old:
        os.mkdir(draft, 0o700, dir_fd=parent)
        try:
            with _open(parent, draft, _FOLDER) as new:
                if not _is_stuck(parent, name, draft, new):
                    return
                try:
                    _move_content(old, new, is_wanted)
                    os.rename(draft, name, src_dir_fd=parent, dst_dir_fd=parent)
                except OSError:
                    _move_content(new, old, lambda: True)
        finally:
            with suppress(FileNotFoundError):
                os.rmdir(draft, dir_fd=parent)


def _is_stuck(parent: int, name: bytes, draft: bytes, inside_draft: int) -> bool:
    """Ask the overlay, by a rename that cannot succeed: it checks for EXDEV before ENOTEMPTY."""
    os.mkdir("filler", dir_fd=inside_draft)
    try:
        os.rename(name, draft, src_dir_fd=parent, dst_dir_fd=parent)
    except OSError as error:
        os.rmdir("filler", dir_fd=inside_draft)
        return error.errno == errno.EXDEV
    return False


def _move_content(old: int, new: int, is_wanted: Callable[[], bool], depth: int = 0) -> None:
    """Move all that `old` holds to `new`, with its mode and times. The same the other way undoes it."""
    before = os.fstat(old)
    try:
        for folder in (old, new):
            os.fchmod(folder, before.st_mode | stat.S_IRWXU)
        for name in map(os.fsencode, os.listdir(old)):
            if depth > MAX_DEPTH or not is_wanted():
                raise OSError(errno.ECANCELED, "gave up")
            with _open(old, name, os.O_PATH | os.O_NOFOLLOW) as entry:
                is_folder = stat.S_ISDIR(os.fstat(entry).st_mode)
            try:
                _checked(_libc.renameat2(old, name, new, name, RENAME_NOREPLACE))
                continue
            except OSError:
                if not is_folder:
                    raise
            with _open(old, name, _FOLDER) as old_child:
                with suppress(FileExistsError):
                    os.mkdir(name, 0o700, dir_fd=new)
                with _open(new, name, _FOLDER) as new_child:
                    _move_content(old_child, new_child, is_wanted, depth + 1)
            os.rmdir(name, dir_fd=old)
    finally:
        for folder in (new, old):
            os.fchmod(folder, before.st_mode)
            os.utime(folder, ns=(before.st_atime_ns, before.st_mtime_ns))


@contextmanager
def _open(folder: int, path: bytes, flags: int, resolve: int = RESOLVE_NO_XDEV) -> Iterator[int]:
    """By default this refuses a mount point, which a cell can neither make nor move."""
    how = struct.pack("QQQ", flags | os.O_CLOEXEC, 0, resolve | RESOLVE_NO_MAGICLINKS)
    with _closing(_checked(_libc.syscall(SYS_OPENAT2, folder, path, how, ctypes.c_size_t(len(how))))) as fd:
        yield fd


@contextmanager
def _closing(fd: int) -> Iterator[int]:
    try:
        yield fd
    finally:
        os.close(fd)


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
