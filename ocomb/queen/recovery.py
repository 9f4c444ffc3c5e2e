"""After a crash or a full disk: give each cycle that was flying its one receipt, and hold its work."""

import asyncio
from contextlib import suppress
from datetime import datetime
from typing import TYPE_CHECKING

import msgspec

from ocomb.errors import BrokenSeal, NotFound, Refusal, Unavailable
from ocomb.propolis.audit import Entry
from ocomb.queen import cycle, harvests
from ocomb.queen.receipts import Receipt
from ocomb.queen.state import is_disk_failure

if TYPE_CHECKING:
    from ocomb.queen.queen import Queen

REASON = "the hive crashed, or its disk was full"


async def recover(queen: "Queen") -> None:
    for receipt in queen.history.unfinished():
        if entry := await asyncio.to_thread(_signed_receipt, queen, receipt):
            queen.history.end(msgspec.convert(entry.fields, Receipt), entry.offset)
            continue
        await _hold_work(queen, receipt)
        if queen.missions.queue.is_flown_by(receipt.id):
            await harvests.retire_base(queen, receipt)
        if receipt.harvest == "landed" and _is_undo(queen, receipt):
            await harvests.note_undo(queen, receipt)
        else:
            receipt.status, receipt.error = "interrupted" if receipt.contract else "skipped", REASON
        await cycle.sign_off(queen, receipt)
    for item in queen.inbox.items(harvests.KIND):
        async with queen.settling(item.id):
            if item.id in queen.inbox and item.id not in queen.flights:
                await _close_if_settled(queen, item.id)


def _is_undo(queen: "Queen", receipt: Receipt) -> bool:
    return not receipt.contract and queen.history.find(receipt.id).summary.startswith(harvests.UNDO)


async def _close_if_settled(queen: "Queen", id: str) -> None:
    has_landed = False
    with suppress(NotFound):
        held, landed = await harvests.stored(queen.honey(), id)
        if held.changes:
            return
        await queen.history.note_writes(landed)
        has_landed = bool(landed.changes)
    if queen.history.find(id).harvest == "held":
        queen.history.update(id, harvest="landed" if has_landed else "rejected")
    queen.inbox.close(id)


async def _hold_work(queen: "Queen", receipt: Receipt) -> None:
    honey = queen.honey()
    await asyncio.to_thread(honey.sweep, receipt.id)
    with suppress(NotFound):
        stage = await asyncio.to_thread(honey.reopen, receipt.id)
        try:
            await harvests.salvage(queen, receipt, stage, REASON)
        except Refusal as refusal:
            if not is_disk_failure(refusal):
                raise
            # It may be this very work that fills the disk, and until it is held it cannot be rejected.
            raise Unavailable(
                f"the disk is full, or failing: {refusal.message}",
                f"make room for a copy of that work; or to give it up, remove {stage.folder}",
            ) from None
        await asyncio.to_thread(stage.close)
    if receipt.harvest == "none":
        await harvests.account(queen, receipt, [REASON])
    with suppress(NotFound):
        await queen.history.note_writes(await asyncio.to_thread(honey.landed, receipt.id))


def _signed_receipt(queen: "Queen", receipt: Receipt) -> Entry | None:
    """The crash may have come between the log and the index."""
    with suppress(BrokenSeal):
        for entry in queen.audit.backwards():
            if entry.cycle == receipt.id and entry.kind in ("receipt", "contract"):
                return entry if entry.kind == "receipt" else None
            if not receipt.contract and datetime.fromisoformat(entry.time).timestamp() < receipt.started - 1:
                break
    return None
