"""A seccomp filter that reports every rename to a listener. `propolis.renames` answers."""

import ctypes
import os
import struct

_GENERIC = {"renameat": 38, "renameat2": 276}
# For each machine: its AUDIT_ARCH, the number of seccomp(2), and the numbers of its renames.
_MACHINES = {
    "x86_64": (0xC000003E, 317, {"rename": 82, "renameat": 264, "renameat2": 316}),
    "aarch64": (0xC00000B7, 277, _GENERIC),
    "riscv64": (0xC00000F3, 277, _GENERIC),
}
_ARCH, _SECCOMP, _NUMBERS = _MACHINES.get(os.uname().machine, (0, 0, {}))
CALLS = {number: name for name, number in _NUMBERS.items()}

_LOAD, _JUMP_IF_EQUAL, _RETURN = 0x20, 0x15, 0x06
SECCOMP_RET_ALLOW, SECCOMP_RET_USER_NOTIF = 0x7FFF0000, 0x7FC00000
SECCOMP_SET_MODE_FILTER = 1
SECCOMP_FILTER_FLAG_SPEC_ALLOW = 1 << 2
SECCOMP_FILTER_FLAG_NEW_LISTENER = 1 << 3
SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV = 1 << 5
PR_SET_NO_NEW_PRIVS = 38


def install() -> int | None:
    """Filter this thread and all that it starts. None if the kernel, or an outer listener, forbids it."""
    if not CALLS:
        return None
    steps = [
        (_LOAD, 0, 0, 4),
        (_JUMP_IF_EQUAL, 0, len(CALLS) + 1, _ARCH),
        (_LOAD, 0, 0, 0),
        *((_JUMP_IF_EQUAL, len(CALLS) - index, 0, number) for index, number in enumerate(CALLS)),
        (_RETURN, 0, 0, SECCOMP_RET_ALLOW),
        (_RETURN, 0, 0, SECCOMP_RET_USER_NOTIF),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    libc = ctypes.CDLL(None)
    libc.prctl(PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    flags = SECCOMP_FILTER_FLAG_NEW_LISTENER | SECCOMP_FILTER_FLAG_SPEC_ALLOW
    # Linux 5.19 can keep signals from interrupting a rename that is being served.
    for attempt in (flags | SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV, flags):
        listener: int = libc.syscall(_SECCOMP, SECCOMP_SET_MODE_FILTER, attempt, program)
        if listener >= 0:
            return listener
    return None
