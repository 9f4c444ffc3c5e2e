"""What protects the hive, as it is found to be; the audit log; the quarantine."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain

from msgspec import Struct

from ocomb.errors import BadInput, NotFound, Refusal
from ocomb.hive.settings import BeeSettings, HiveSettings
from ocomb.propolis.cell.plan import Enforced
from ocomb.propolis.entries import EXPORT
from ocomb.propolis.quarantine import Quarantined
from ocomb.queen.api import Stream, operation
from ocomb.queen.api.history import cycle
from ocomb.queen.api.vault import VaultState, vault_state
from ocomb.queen.flighthole import suspensions
from ocomb.queen.queen import Queen
from ocomb.queen.settings import SealedSettings

MOST_ENTRIES = 10_000


class BeeProtection(Struct, frozen=True):
    """`rings` gives each badge's outermost ring, or 0 for none. `obstacle` is why the bee stays home."""

    bee: str
    obstacle: str = ""
    suspended: tuple[str, ...] = ()
    rings: dict[str, int] = {}


class CellLimits(Struct, frozen=True):
    cycle: str
    enforced: Enforced


class Protection(Struct, frozen=True):
    hive: str
    public_key: str
    vault: VaultState
    enclosure: str
    suspended: list[str]
    unsealed: list[str]
    quarantined: int
    audit_entries: int
    audit_fault: str
    limits: list[CellLimits]
    bees: list[BeeProtection]


@operation("Propolis1")
async def protection(queen: Queen) -> Protection:
    """The vault, seals, log and rings, and the choices that suspend promises.

    `limits` are what the kernel reported for each cell in flight, or else for the last one. Of the
    log only the end is checked against its anchor: `ocomb propolis verify` reads it all.
    """
    vault, enclosure, suspended = await vault_state(queen), "", []
    sealed = queen.settings.snapshot()
    with suppress(Refusal):
        settings = sealed.hive()
        enclosure, suspended = settings.enclosure, [*suspensions(settings, BeeSettings(bright="command"))]
    bees = [_bee_protection(queen, sealed, name) for name in sealed.bee_names()]
    entries, fault = queen.audit.glance()
    return Protection(
        hive=queen.layout.name,
        public_key=str(queen.vault.public_key),
        vault=vault,
        enclosure=enclosure,
        suspended=list(dict.fromkeys(chain(suspended, *(bee.suspended for bee in bees)))),
        unsealed=[f"{change.name} {change.fault}" for change in await asyncio.to_thread(queen.seals.pending)],
        quarantined=queen.seals.quarantine.count(),
        audit_entries=entries,
        audit_fault=fault,
        limits=await _limits(queen),
        bees=bees,
    )


def rings(settings: HiveSettings, bee: BeeSettings) -> dict[str, int]:
    """A cell cannot tell a shell from any other program, and a command has no gate to pass."""
    gate = 2 if bee.bright != "command" else 0
    walls = 3 if settings.enclosure != "none" else gate
    return {"read": walls, "write": walls, "net": walls, "shell": gate, "services": walls, "talk": walls}


def _bee_protection(queen: Queen, sealed: SealedSettings, name: str) -> BeeProtection:
    try:
        settings, bee = sealed.hive(), sealed.bee(name)
        sealed.beacons(name)
        sealed.skills(bee.skills)
        sealed.read(queen.layout.root / "gitleaks.toml")
    except Refusal as refusal:
        return BeeProtection(name, obstacle=refusal.message)
    return BeeProtection(name, suspended=suspensions(settings, bee), rings=rings(settings, bee))


async def _limits(queen: Queen) -> list[CellLimits]:
    if queen.cells.live:
        return [CellLimits(name, cell.enforced) for name, cell in queen.cells.live.items()]
    for summary in queen.history.recent(20):
        with suppress(Refusal):
            if (receipt := (await cycle(queen, summary.id)).receipt).exit_code is not None:
                return [CellLimits(receipt.id, receipt.enforced)]
    return []


@operation("Propolis1")
async def quarantine(queen: Queen) -> list[Quarantined]:
    """The files that were found with a broken seal, oldest first. `copy` is where each one is kept."""
    return await asyncio.to_thread(queen.seals.quarantine.items)


@operation("Propolis1")
async def audit_tail(queen: Queen, most: int) -> Stream:
    """The last `most` lines of the audit log (10,000 at most), each with its signature checked."""
    if not 0 < most <= MOST_ENTRIES:
        raise BadInput(f"ask for 1 to {MOST_ENTRIES:,} entries", "`ocomb propolis export` gives them all")
    entries = await asyncio.to_thread(queen.audit.tail, most)
    return _streamed(iter([b"".join(entry.line for entry in entries)]))


@operation("Propolis1")
async def export_log(queen: Queen) -> Stream:
    """The whole audit log. It ends with the record of this export, so a shortened copy shows."""
    await queen.unlocked()
    last = await asyncio.to_thread(queen.audit.append, EXPORT, durable=True)
    return _streamed(queen.audit.blocks(last.head.end))


@operation("Propolis1")
async def export_receipt(queen: Queen, id: str) -> bytes:
    """A cycle's receipt as it was signed: one line, which verifies with the public key alone."""
    await cycle(queen, id)
    row = queen.history.find(id)
    for entry in map(queen.audit.at, row.entries):
        if entry.kind == "receipt":
            return entry.line
    raise NotFound(f"cycle {row.id} is in flight, and has no receipt yet", "wait for its end")


async def _streamed(blocks: Iterator[bytes]) -> Stream:
    while block := await asyncio.to_thread(next, blocks, b""):
        yield block
