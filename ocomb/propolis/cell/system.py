"""What every cell sees of the machine: its programs, and the files of /etc that they need."""

import glob
import os
import pwd
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from msgspec import Struct

from ocomb.propolis.mounts import HOME, Bind, Data, Mount, Overlay

HOSTNAME = "cell"

_PROGRAMS = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32")

# Nothing that can hold a credential: no gitconfig, npmrc, pip.conf or ssl/private. No profile
# either, which would replace the cell's PATH in a login shell.
# fmt: off
_ETC = (
    "alternatives", "ca-certificates/extracted", "crypto-policies", "debian_version", "fonts", "inputrc",
    "java*", "ld.so.cache", "localtime", "magic", "maven/m2.conf", "mime.types", "os-release", "perl",
    "pki/ca-trust", "pki/tls/cert.pem", "pki/tls/certs", "pki/tls/openssl.cnf", "protocols", "python3*",
    "services", "shells", "ssl/cert.pem", "ssl/certs", "ssl/openssl.cnf", "terminfo", "timezone",
)
# fmt: on


class System(Struct, frozen=True):
    """The gate needs `programs` and `links` to start, so the enclosure provides those."""

    programs: tuple[str, ...]
    links: dict[str, str]
    mounts: tuple[Mount, ...]


_FOLDERS = sorted({"/", *(os.path.dirname(f"/etc/{pattern}") for pattern in _ETC)})


def survey() -> System:
    return _survey(tuple(os.stat(folder).st_ctime_ns for folder in _FOLDERS if os.path.exists(folder)))


@lru_cache(1)
def _survey(_stamps: object) -> System:
    links, shown = {}, []
    for path in (*_PROGRAMS, *_chosen_etc()):
        if os.path.islink(path) and (real := os.path.realpath(path)).startswith("/usr/"):
            links[path] = real
        elif os.access(path, os.R_OK):
            shown.append(path)
    programs = tuple(path for path in shown if path in _PROGRAMS)
    return System(programs, links, tuple(Bind(Path(path), Path(path)) for path in shown))


def _chosen_etc() -> Iterator[str]:
    for pattern in _ETC:
        yield from sorted(glob.glob(f"/etc/{pattern}"))


def identity() -> tuple[int, int]:
    """A cell is never root, not even in name: tar would try to chown, and some agents would not start."""
    return (os.getuid(), os.getgid()) if os.getuid() else (1000, 1000)


def own_files() -> list[Mount]:
    """What a cell has instead of the host's users, host names and temporary folders."""
    uid, gid = identity()
    name = "keeper"
    with suppress(KeyError):
        name = pwd.getpwuid(os.getuid()).pw_name if os.getuid() else name
    shell = "/bin/bash" if os.path.exists("/bin/bash") else "/bin/sh"
    files = {
        "passwd": f"{name}:x:{uid}:{gid}::{HOME}:{shell}\nnobody:x:65534:65534::/:/bin/false\n",
        "group": f"{name}:x:{gid}:\nnogroup:x:65534:\n",
        "hosts": f"127.0.0.1 localhost {HOSTNAME}\n::1 localhost\n",
        "nsswitch.conf": "passwd: files\ngroup: files\nhosts: files\n",
    }
    return [
        *(Data(text.encode(), Path("/etc", file)) for file, text in files.items()),
        *(Overlay((), Path(folder)) for folder in ("/tmp", "/var/tmp", "/dev/shm")),
    ]
