"""The system calls that a cell may not make: one table, for bwrap and for podman.

It removes the parts of the kernel that ordinary programs never use and exploits often do, and the
few calls that namespaces do not contain. Debuggers keep working.
"""

import json
import os
from collections.abc import Iterator
from errno import EAFNOSUPPORT, ENOSYS, EPERM
from functools import cache
from socket import AF_INET, AF_INET6, AF_NETLINK, AF_UNIX
from termios import TIOCLINUX, TIOCSTI

from msgspec import Struct

from ocomb import kernel
from ocomb.errors import Unavailable

_CLONE_NEWUSER = 0x10000000

# fmt: off
_FORBIDDEN = (
    "acct", "add_key", "bpf", "chroot", "delete_module", "fanotify_init", "finit_module", "init_module",
    "kexec_file_load", "kexec_load", "keyctl", "migrate_pages", "modify_ldt", "mount", "move_pages",
    "open_by_handle_at", "perf_event_open", "pivot_root", "quotactl", "request_key", "setns", "swapoff",
    "swapon", "syslog", "umount2", "uselib", "userfaultfd",
)
# A filter cannot see what these are asked to do. Told that they do not exist, callers fall back.
_ABSENT = (
    "clone3", "fsconfig", "fsmount", "fsopen", "fspick", "io_uring_enter", "io_uring_register",
    "io_uring_setup", "mount_setattr", "move_mount", "open_tree", "socketcall",
)
# fmt: on


class _Rule(Struct, frozen=True):
    """`test` is an argument's index, a comparison as libseccomp names it, and two operands."""

    call: str
    errno: int
    test: tuple[int, str, int, int] | None = None


def _rules() -> Iterator[_Rule]:
    yield from (_Rule(call, EPERM) for call in _FORBIDDEN)
    yield from (_Rule(call, ENOSYS) for call in _ABSENT)
    for call in ("clone", "unshare"):
        flags = int(call == "clone" and os.uname().machine == "s390x")
        yield _Rule(call, EPERM, (flags, "MASKED_EQ", _CLONE_NEWUSER, _CLONE_NEWUSER))
    for request in (TIOCSTI, TIOCLINUX):
        # The kernel ignores the high half of the request (CVE-2019-10063).
        yield _Rule("ioctl", EPERM, (1, "MASKED_EQ", 0xFFFFFFFF, request))
    for call in ("socket", "socketpair"):
        # AF_VSOCK, for one, reaches the hypervisor from any network namespace.
        yield _Rule(call, EAFNOSUPPORT, (0, "GT", int(AF_NETLINK), 0))
        for family in sorted(set(range(AF_NETLINK)) - {AF_UNIX, AF_INET, AF_INET6}):
            yield _Rule(call, EAFNOSUPPORT, (0, "EQ", family, 0))


@cache
def program() -> bytes:
    """The filter, compiled for bwrap. A call of another architecture is fatal."""
    try:
        import pyseccomp
    except RuntimeError:
        raise Unavailable("libseccomp was not found", "`ocomb doctor` says what to install") from None

    compiled = pyseccomp.SyscallFilter(pyseccomp.ALLOW)
    for rule in _rules():
        tests = [rule.test] if rule.test else []
        arguments = (pyseccomp.Arg(index, getattr(pyseccomp, op), a, b) for index, op, a, b in tests)
        compiled.add_rule(pyseccomp.ERRNO(rule.errno), rule.call, *arguments)
    with open(kernel.memfd_create("seccomp"), "w+b") as file:
        compiled.export_bpf(file)
        file.seek(0)
        return file.read()


def profile() -> bytes:
    """The filter in the form that the OCI runtime specification gives it."""
    calls = []
    for rule in _rules():
        tests = [rule.test] if rule.test else []
        arguments = [{"index": i, "op": f"SCMP_CMP_{op}", "value": a, "valueTwo": b} for i, op, a, b in tests]
        calls.append(
            {"names": [rule.call], "action": "SCMP_ACT_ERRNO", "errnoRet": rule.errno, "args": arguments}
        )
    return json.dumps({"defaultAction": "SCMP_ACT_ALLOW", "syscalls": calls}).encode()
