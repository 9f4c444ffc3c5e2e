"""What is asked of a cell, and what is learnt from it."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec import Struct

from ocomb.hive.contract import Enclosure, Limits
from ocomb.hive.hosts import GATEWAY_PORT, PROXY_PORT
from ocomb.propolis.mounts import Mount


class Doors(Struct, frozen=True):
    """Where a cell finds its ways out. `channel` is an abstract socket's name, without the leading NUL."""

    proxy_port: int = PROXY_PORT
    gateway_port: int = GATEWAY_PORT
    channel: str = "ocomb"


class Plan(Struct, frozen=True):
    """`stdio` stays the caller's to close. With `terminal`, its first is the slave of a fresh pty."""

    name: str
    enclosure: Enclosure
    doors: Doors
    argv: Sequence[str]
    cwd: Path
    env: Mapping[str, str]
    mounts: Sequence[Mount]
    limits: Limits
    stdio: tuple[int, int, int]
    terminal: bool = False
    local_ports: Sequence[int] = ()
    rootfs: str = ""
    image: str = ""


class Enforced(Struct, frozen=True):
    """Limits as the kernel reports them, in bytes, per cent of a core and tasks. None is not enforced."""

    memory: int | None = None
    swap: int | None = None
    cpu: int | None = None
    tasks: int | None = None


class Usage(Struct, frozen=True):
    memory: int
    cpu_seconds: float
    tasks: int
    seconds: float
    frozen: bool


class Ending(Struct, frozen=True):
    """`cut_short` says why the command did not end by itself. `peak_memory` is 0 where it is unknown."""

    exit_code: int
    cut_short: str = ""
    peak_memory: int = 0
