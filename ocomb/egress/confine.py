"""Gives up the keeper's files, with Landlock.

A unit's ProtectHome= needs a user namespace, which some distributions deny, and would hide a Python that
lives in the home. This works there, and without systemd.
"""

import ctypes
import os
import struct
import sys
from contextlib import suppress

import ocomb

SYS_LANDLOCK_CREATE_RULESET, SYS_LANDLOCK_ADD_RULE, SYS_LANDLOCK_RESTRICT_SELF = 444, 445, 446
LANDLOCK_CREATE_RULESET_VERSION = 1
LANDLOCK_RULE_PATH_BENEATH = 1
LANDLOCK_ACCESS_FS_READ = 1 << 2 | 1 << 3
PR_SET_DUMPABLE, PR_SET_NO_NEW_PRIVS = 4, 38

_SYSTEM = ("/usr", "/lib", "/lib64", "/etc", "/nix/store", "/run/systemd/resolve", "/run/NetworkManager")


def confine() -> None:
    """From here on we read only code and the resolver's settings, and write or run nothing."""
    libc = ctypes.CDLL(None, use_errno=True)
    libc.prctl(PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    libc.prctl(PR_SET_DUMPABLE, ctypes.c_ulong(0))
    version = libc.syscall(SYS_LANDLOCK_CREATE_RULESET, None, 0, LANDLOCK_CREATE_RULESET_VERSION)
    if version < 1:
        return
    # Versions 2 and 3 each added a right: to link between folders, and to truncate.
    every_right = (1 << 12 + min(version, 3)) - 1
    ruleset = libc.syscall(SYS_LANDLOCK_CREATE_RULESET, struct.pack("Q", every_right), 8, 0)
    resolver = os.path.dirname(os.path.realpath("/etc/resolv.conf"))
    for path in (*_SYSTEM, resolver, *sys.path, *ocomb.__path__):
        with suppress(OSError):
            folder = os.open(path, os.O_PATH | os.O_DIRECTORY)
            rule = struct.pack("=Qi", LANDLOCK_ACCESS_FS_READ, folder)
            libc.syscall(SYS_LANDLOCK_ADD_RULE, ruleset, LANDLOCK_RULE_PATH_BENEATH, rule, 0)
            os.close(folder)
    if libc.syscall(SYS_LANDLOCK_RESTRICT_SELF, ruleset, 0):
        raise OSError(ctypes.get_errno(), "Landlock refused to confine the egress service")
    os.close(ruleset)
