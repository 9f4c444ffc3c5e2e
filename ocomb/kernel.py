"""The system calls that Python may lack, under the kernel's own names.

`os` has only those of the C library that it was built against, and conda-forge builds against an old one.
"""

import ctypes
import os

CLONE_NEWNS = 0x00020000
NS_GET_USERNS = 0xB701
PR_SET_CHILD_SUBREAPER = 36

MS_BIND = 0x1000
MS_REC = 0x4000
MS_SLAVE = 0x80000

MOUNT_ATTR_RDONLY = 0x1
MOUNT_ATTR_NOSUID = 0x2
MOUNT_ATTR_NODEV = 0x4

_MFD_CLOEXEC = 0x1
_AT_FDCWD = -100
_AT_EMPTY_PATH = 0x1000
_AT_RECURSIVE = 0x8000
_OPEN_TREE_CLONE = 0x1
_MOVE_MOUNT_F_EMPTY_PATH = 0x4

# One number on every architecture but Alpha and MIPS. glibc wraps these only from 2.36.
_PIDFD_SEND_SIGNAL, _PIDFD_OPEN = 424, 434
_OPEN_TREE, _MOVE_MOUNT, _MOUNT_SETATTR = 428, 429, 442

_libc = ctypes.CDLL(None, use_errno=True)


def _call(function: str, *arguments: object, path: object = None) -> int:
    words = (ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)
    result: int = getattr(_libc, function)(*words)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), path)
    return result


def memfd_create(name: str) -> int:
    return _call("memfd_create", name.encode(), _MFD_CLOEXEC)


def copy_file_range(source: int, target: int, most: int) -> int:
    return _call("copy_file_range", source, None, target, None, most, 0)


def pidfd_open(pid: int) -> int:
    return _call("syscall", _PIDFD_OPEN, pid, 0)


def pidfd_send_signal(pidfd: int, number: int) -> None:
    _call("syscall", _PIDFD_SEND_SIGNAL, pidfd, number, None, 0)


def setns(namespace: int) -> None:
    _call("setns", namespace, 0)


def unshare(flags: int) -> None:
    _call("unshare", flags)


def prctl(option: int, value: int) -> None:
    _call("prctl", option, value, 0, 0, 0)


def mount(source: str, target: str, kind: str = "", flags: int = 0, options: str = "") -> None:
    _call("mount", *map(os.fsencode, (source, target, kind)), flags, options.encode(), path=source)


def open_tree(path: str, attributes: int) -> int:
    """A detached copy of the mounts at `path`, with `attributes` added to each."""
    flags = _OPEN_TREE_CLONE | _AT_RECURSIVE | os.O_CLOEXEC
    tree = _call("syscall", _OPEN_TREE, _AT_FDCWD, os.fsencode(path), flags, path=path)
    mount_setattr("", attributes, folder=tree, flags=_AT_EMPTY_PATH | _AT_RECURSIVE)
    return tree


def mount_setattr(path: str, attributes: int, *, folder: int = _AT_FDCWD, flags: int = 0) -> None:
    wish = (ctypes.c_uint64 * 4)(attributes)
    _call("syscall", _MOUNT_SETATTR, folder, os.fsencode(path), flags, wish, ctypes.sizeof(wish), path=path)


def move_mount(tree: int, target: str) -> None:
    flags = _MOVE_MOUNT_F_EMPTY_PATH
    _call("syscall", _MOVE_MOUNT, tree, b"", _AT_FDCWD, os.fsencode(target), flags, path=target)
