"""A seccomp filter that holds some of a cell's calls until a listener has answered them.

It holds every rename, for `renames`, and the knock of a gate that waits for its descriptors.
"""

import ctypes
import fcntl
import os
import struct
from contextlib import suppress
from typing import NamedTuple, Self

# To knock is to signal this pid, which no process can have. A shell can do that without a child.
KNOCK = 2**31 - 1

_GENERIC = (277, 129, {38: "renameat", 276: "renameat2"})
# For each machine: its AUDIT_ARCH, and the numbers of seccomp(2), kill(2) and its renames.
_MACHINES = {
    "x86_64": (0xC000003E, 317, 62, {82: "rename", 264: "renameat", 316: "renameat2"}),
    "aarch64": (0xC00000B7, *_GENERIC),
    "riscv64": (0xC00000F3, *_GENERIC),
}
_ARCH, _SECCOMP, _KILL, _RENAMES = _MACHINES.get(os.uname().machine, (0, 0, 0, {}))

_LOAD, _JUMP_IF_EQUAL, _RETURN = 0x20, 0x15, 0x06
_AT_NUMBER, _AT_ARCH, _AT_FIRST_ARGUMENT = 0, 4, 16
_NOTIFICATION = struct.Struct("QIIiIQ6Q")
SECCOMP_RET_ALLOW, SECCOMP_RET_USER_NOTIF = 0x7FFF0000, 0x7FC00000
SECCOMP_SET_MODE_FILTER = 1
SECCOMP_FILTER_FLAG_SPEC_ALLOW = 1 << 2
SECCOMP_FILTER_FLAG_NEW_LISTENER = 1 << 3
SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV = 1 << 5
SECCOMP_IOCTL_NOTIF_RECV = 0xC0502100
SECCOMP_IOCTL_NOTIF_SEND = 0xC0182101
SECCOMP_IOCTL_NOTIF_ID_VALID = 0x40082102
SECCOMP_IOCTL_NOTIF_ADDFD = 0x40182103
SECCOMP_USER_NOTIF_FLAG_CONTINUE = 1
SECCOMP_ADDFD_FLAG_SETFD = 1
PR_SET_NO_NEW_PRIVS = 38


def install() -> int | None:
    """Filter this thread and all that it starts. None if the kernel, or an outer listener, forbids it."""
    if not _RENAMES:
        return None
    steps = [
        (_LOAD, 0, 0, _AT_ARCH),
        (_JUMP_IF_EQUAL, 0, len(_RENAMES) + 4, _ARCH),
        (_LOAD, 0, 0, _AT_NUMBER),
        *((_JUMP_IF_EQUAL, len(_RENAMES) - index + 3, 0, number) for index, number in enumerate(_RENAMES)),
        (_JUMP_IF_EQUAL, 0, 2, _KILL),
        (_LOAD, 0, 0, _AT_FIRST_ARGUMENT),
        (_JUMP_IF_EQUAL, 1, 0, KNOCK),
        (_RETURN, 0, 0, SECCOMP_RET_ALLOW),
        (_RETURN, 0, 0, SECCOMP_RET_USER_NOTIF),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    libc = ctypes.CDLL(None)
    libc.prctl(PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    flags = SECCOMP_FILTER_FLAG_NEW_LISTENER | SECCOMP_FILTER_FLAG_SPEC_ALLOW
    # Linux 5.19 can keep signals from interrupting a call that is being served.
    for attempt in (flags | SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV, flags):
        listener: int = libc.syscall(_SECCOMP, SECCOMP_SET_MODE_FILTER, attempt, program)
        if listener >= 0:
            return listener
    return None


class Call(NamedTuple):
    """A call that waits for us."""

    listener: int
    id: int
    pid: int
    name: str
    arguments: tuple[int, ...]

    @classmethod
    def receive(cls, listener: int) -> Self:
        """Raises FileNotFoundError if the caller has given up."""
        notification = bytearray(_NOTIFICATION.size)
        fcntl.ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, notification)
        call_id, pid, _, number, _, _, *arguments = _NOTIFICATION.unpack(notification)
        return cls(listener, call_id, pid, _RENAMES.get(number, "knock"), tuple(arguments))

    def is_waiting(self) -> bool:
        try:
            fcntl.ioctl(self.listener, SECCOMP_IOCTL_NOTIF_ID_VALID, struct.pack("Q", self.id))
        except OSError:
            return False
        return True

    def give(self, ours: int, theirs: int) -> None:
        """Make our descriptor `ours` the caller's `theirs`."""
        gift = struct.pack("QIIII", self.id, SECCOMP_ADDFD_FLAG_SETFD, ours, theirs, 0)
        fcntl.ioctl(self.listener, SECCOMP_IOCTL_NOTIF_ADDFD, gift)

    def resume(self) -> None:
        """Let the kernel carry it out."""
        answer = struct.pack("QqiI", self.id, 0, 0, SECCOMP_USER_NOTIF_FLAG_CONTINUE)
        with suppress(OSError):
            fcntl.ioctl(self.listener, SECCOMP_IOCTL_NOTIF_SEND, answer)
