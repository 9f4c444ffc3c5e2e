"""How the hive is."""

import os

from msgspec import Struct

from ocomb import __version__
from ocomb.errors import Refusal
from ocomb.queen.api import operation, watched
from ocomb.queen.queen import Queen


class Status(Struct, frozen=True):
    hive: str
    state: str
    honey: str
    enclosure: str
    supervisor: str
    pid: int
    since: float
    version: str
    flying: int
    waiting: int
    warnings: list[str]


@operation("Queen1")
async def status(queen: Queen) -> Status:
    """The daemon's state, with a warning for each thing that keeps bees home or lowers protection."""
    warnings, enclosure = [await queen.try_unlock()], ""
    try:
        settings = queen.settings.hive()
        enclosure = settings.enclosure
        if enclosure == "none":
            warnings.append("unprotected: with the none enclosure, cycles run without walls")
        if not settings.seals:
            warnings.append("seals are switched off, so altered instructions would fly")
    except Refusal as refusal:
        warnings.append(f"no bee flies: {refusal.message}: {refusal.hint}")
    if queen.missions.paused:
        warnings.append("paused: no mission flies until `ocomb queen resume`")
    if not queen.managed:
        warnings.append("no systemd user manager: every wall stands, but cgroup limits are not enforced")
    return Status(
        hive=queen.layout.name,
        state=state(queen),
        honey=str(queen.honey().folder),
        enclosure=enclosure,
        supervisor="systemd" if queen.managed else "none",
        pid=os.getpid(),
        since=queen.since,
        version=__version__,
        flying=flying(queen),
        waiting=waiting(queen),
        warnings=[warning for warning in warnings if warning],
    )


@watched("Queen1")
def state(queen: Queen) -> str:
    """Either "awake", or "locked" while the vault's key is not to be had."""
    return "locked" if queen.vault.locked else "awake"


@watched("Queen1")
def flying(queen: Queen) -> int:
    """How many cycles are due or flying."""
    return len(queen.flights)


@watched("Queen1")
def waiting(queen: Queen) -> int:
    """How many items wait in the inbox."""
    return len(queen.inbox)


@watched("Queen1")
def version(queen: Queen) -> str:
    """The version of the running daemon, which after an upgrade may be older than the one installed."""
    return __version__
