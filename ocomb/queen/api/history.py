"""What has flown, and who wrote what."""

import asyncio
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from ocomb.errors import BadInput, BrokenSeal, NotFound
from ocomb.propolis.audit import Entry
from ocomb.propolis.honey.tree import Tree
from ocomb.queen.api import operation
from ocomb.queen.history import Summary
from ocomb.queen.queen import Queen
from ocomb.queen.receipts import Fate, Receipt, fingerprint
from ocomb.text import harmless

MOST_CYCLES = 1000


class Sequel(Struct, frozen=True):
    """An approval, a rejection, an early landing or an undoing."""

    kind: str
    time: str
    fields: dict[str, Any]


class CycleReport(Struct, frozen=True):
    summary: str
    harvest: Fate
    answer: str
    receipt: Receipt
    sequels: list[Sequel]


class Provenance(Struct, frozen=True):
    cycle: CycleReport
    changed_since: bool


@operation("Queen1")
async def cycles(queen: Queen, most: int, before: str, bee: str) -> list[Summary]:
    """Up to `most` cycles (1,000 at most), the newest first. `before` (an id) and `bee` may be empty."""
    if not 0 < most <= MOST_CYCLES:
        raise BadInput(f"ask for 1 to {MOST_CYCLES:,} cycles at a time")
    await queen.try_unlock()
    return queen.history.recent(most, before=before, bee=bee)


@operation("Queen1")
async def cycle(queen: Queen, id: str) -> CycleReport:
    """A cycle's receipt, read back from the audit log with its signature checked, and what came after.

    An id is any unique beginning of one, or "last". `harvest` says where its changes are now.
    """
    row = queen.history.find(id)
    if row.status == "flying" and row.id not in queen.flights:
        await queen.unlocked()
        row = queen.history.find(row.id)
    entries = [_entry(queen, row.id, offset) for offset in row.entries]
    if signed := [entry for entry in entries if entry.kind == "receipt"]:
        receipt = msgspec.convert(signed[0].fields, Receipt)
    elif row.id in queen.flights:
        receipt = queen.flights[row.id].receipt
    else:
        raise NotFound(f"cycle {row.id} has no receipt yet", "ocomb awake restart")
    sequels = [Sequel(entry.kind, entry.time, entry.fields) for entry in entries if entry.kind != "receipt"]
    return CycleReport(row.summary, row.harvest, row.answer, receipt, sequels)


@operation("Queen1")
async def why(queen: Queen, path: bytes) -> Provenance:
    """The cycle that last wrote a path (relative to the honey), and whether it has changed since."""
    if not (written := queen.history.last_write(path)):
        raise NotFound(f"no cycle has landed a change to {harmless(path)}", "`git log` may know more")
    now = await asyncio.to_thread(_fingerprint, queen.honey().folder, path)
    return Provenance(await cycle(queen, written[0]), changed_since=now != written[1])


def _entry(queen: Queen, cycle: str, offset: int) -> Entry:
    entry = queen.audit.at(offset)
    if entry.cycle != cycle:
        raise BrokenSeal(f"the audit log no longer has the entries of cycle {cycle}", "ocomb propolis verify")
    return entry


def _fingerprint(honey: Path, path: bytes) -> str:
    with Tree(honey, None) as tree:
        return fingerprint(tree.entry(path))
