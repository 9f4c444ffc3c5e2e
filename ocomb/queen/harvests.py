"""From a cycle's stage to the honey or the inbox. Propolis yields, the guard judges, propolis applies."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from ocomb.errors import BrokenSeal, Conflict, NotFound, Refusal
from ocomb.guard.harvest import Context, inspect
from ocomb.hive.contract import Contract, in_bytes, in_honey
from ocomb.hive.layout import KEEPER
from ocomb.propolis.honey import Harvest, Honey, Stage
from ocomb.queen.checks import run_checks
from ocomb.queen.flight import Flight
from ocomb.queen.inbox import Item
from ocomb.queen.receipts import Receipt
from ocomb.queen.state import is_disk_failure

if TYPE_CHECKING:
    from ocomb.queen.queen import Queen

KIND = "harvest"
UNDO = "undo "


@asynccontextmanager
async def staged(queen: "Queen", flight: Flight) -> AsyncIterator[Stage]:
    """Work that an error leaves on the stage is held. If the disk is full, the stage stays for recovery."""
    while flight.order.mission and not flight.base and (held := _held_work(queen, flight.contract)):
        async with queen.settling(held.id):
            flight.base = held if held.id in queen.inbox else None
    stage = flight.stage = await open_stage(queen, flight, flight.id, flight.base.id if flight.base else None)
    finish = stage.release
    try:
        yield stage
        finish = stage.close
    except Exception as error:
        if not is_disk_failure(error):
            if flight.cell:
                await salvage(queen, flight.receipt, stage, str(error), flight)
                if flight.base:
                    await retire_base(queen, flight.receipt)
            finish = stage.close
        raise
    finally:
        async with flight.harvesting:
            flight.stage = None
            await asyncio.to_thread(finish)


async def open_stage(queen: "Queen", flight: Flight, name: str, base: str | Harvest | None) -> Stage:
    """The honey as this cycle's contract shows it, with `base` applied."""
    settings = flight.settings
    return await asyncio.to_thread(
        queen.honey().stage,
        name,
        read=[path for path in flight.contract.badges.read if in_honey(path)],
        hide=settings.hide,
        dependency_folders=settings.landing.dependency_folders,
        copy=settings.staging == "copy" or flight.contract.enclosure == "none",
        base=base,
    )


async def conclude(queen: "Queen", flight: Flight, cut_short: str) -> None:
    """Land the cycle's harvest, or hold it."""
    async with flight.harvesting:
        holds = await try_to_land(queen, flight, cut_short)
    if cut_short and not flight.resumption:
        flight.objections.append("it goes on from a cycle that was cut short")
    await account(queen, flight.receipt, holds, flight)
    if flight.base:
        await _supersede(queen, flight.base, flight.id)


async def _supersede(queen: "Queen", base: Item, cycle: str) -> None:
    await asyncio.to_thread(queen.honey().discard, base.id)
    queen.history.update(base.id, harvest="superseded")
    queen.history.update(cycle, shown=queen.history.find(base.id).shown)
    queen.inbox.close(base.id)


async def retire_base(queen: "Queen", receipt: Receipt) -> None:
    """A mission's cycle broke off, and no other may start again from the work that it went on from.

    Unless that has landed it stays held, for a power cut can take what was on the stage.
    """
    if not (receipt.contract and (base := _held_work(queen, receipt.contract, but=receipt.id))):
        return
    with suppress(NotFound):
        if (await asyncio.to_thread(queen.honey().landed, receipt.id)).changes:
            await _supersede(queen, base, receipt.id)
            return
    reasons = (*base.reasons, f"cycle {receipt.id} went on from it, and was cut short")
    queen.inbox.add(replace(base, reasons=reasons, details=base.details | {"resumable_by": ""}))


def orphan(queen: "Queen", bee: str) -> None:
    """A removed bee's held work stays, but the next of that name neither goes on from it nor hears of it."""
    for item in queen.inbox.items(KIND):
        if item.bee == bee:
            queen.inbox.add(replace(item, details=item.details | {"resumable_by": "", "orphaned": True}))


async def try_to_land(queen: "Queen", flight: Flight, cut_short: str = "") -> list[str]:
    """Returns the reasons to hold, if it did not land. The caller has `flight.harvesting`."""
    honey, harvest = queen.honey(), await gather(flight)
    if not harvest.changes and not harvest.dropped:
        return []
    if flight.base:
        # What the guard saw a bee do is not undone by a quiet cycle after it, nor is a stop.
        flight.objections = list(dict.fromkeys([*flight.base.details["objections"], *flight.objections]))
    harvest, holds = await asyncio.to_thread(_judge, queen, flight, honey, harvest, cut_short)
    if not harvest.changes:
        return []
    if cut_short or flight.objections or flight.contract.public:
        return [*holds, *flight.objections]
    # Even if it is held already, for the keeper's approval runs no check.
    failures = await run_checks(queen, flight, harvest, partial(open_stage, queen, flight))
    if holds := holds + [failure.reason for failure in failures]:
        return holds

    def unless_held(harvest: Harvest) -> Harvest:
        if flight.stopped.done():
            holds.append(f"its cycle was cut short: {flight.stopped.result()}")
        return harvest.having(()) if holds else harvest

    # Two harvests can each be harmless, and together not: two links that lead out only as a chain.
    def judge_again(harvest: Harvest) -> Harvest:
        harvest, holds[:] = _judge(queen, flight, honey, harvest, cut_short)
        return unless_held(harvest)

    try:
        await land(queen, unless_held(harvest), judge_again)
    except (Refusal, OSError) as error:
        holds.append(f"it could not land: {error}")
    return holds


async def gather(flight: Flight) -> Harvest:
    """The cycle's work so far. The caller has `flight.harvesting`."""
    if not flight.stage:
        raise Conflict(f"cycle {flight.id} is not flying", f"ocomb log {flight.id}")
    limit, has_ended = in_bytes(flight.contract.limits.disk), flight.receipt.exit_code is not None
    return await asyncio.to_thread(flight.stage.harvest, limit, last=has_ended)


async def land(queen: "Queen", harvest: Harvest, judge: Callable[[Harvest], Harvest] | None = None) -> None:
    await asyncio.to_thread(queen.db.flush)  # A power cut must not leave a landing without its cycle.
    await queen.history.note_writes(await asyncio.to_thread(queen.honey().land, harvest, judge))
    queen.tidy()


async def salvage(
    queen: "Queen", receipt: Receipt, stage: Stage, reason: str, flight: Flight | None = None
) -> None:
    """Hold, unjudged, what a cycle had done when it broke off."""
    if receipt.contract and receipt.id not in queen.inbox:
        try:
            await asyncio.to_thread(stage.harvest, limit=in_bytes(receipt.contract.limits.disk))
        except Refusal as refusal:
            if is_disk_failure(refusal):
                raise
            receipt.hint = f"{refusal.message}: {refusal.hint}"
        holds = [f"its cycle was cut short, and it was not inspected: {reason}"]
        await account(queen, receipt, [*holds, *flight.objections] if flight else holds)


async def account(
    queen: "Queen", receipt: Receipt, holds: Sequence[str] = (), flight: Flight | None = None
) -> None:
    """Put on the receipt what has landed and what has not, and the latter in the inbox.

    Given the `flight` of a mission, the bee's next mission goes on from it.
    """
    try:
        held, landed = await stored(queen.honey(), receipt.id)
    except NotFound:
        return
    await asyncio.to_thread(receipt.describe, [landed, held])
    receipt.harvest = "held" if held.changes else "landed" if landed.changes else "none"
    if not held.changes:
        return
    receipt.holds = tuple(map(queen.vault.mask, holds))
    mission, base = (flight.order.mission, flight.base) if flight else (None, None)
    item = Item(
        id=receipt.id,
        kind=KIND,
        bee=receipt.bee,
        cycle=receipt.id,
        title=queen.history.find(receipt.id).summary,
        reasons=receipt.holds,
        details={
            "tainted": bool(receipt.contract and receipt.contract.public),
            "resumable_by": _rights(flight.contract) if flight and mission else "",
            "objections": flight.objections if flight else [],
            "origins": [*(base.details["origins"] if base else ()), mission.id if mission else receipt.id],
        },
    )
    queen.inbox.add(item)
    if not (flight and flight.resumption):
        queen.alert("hold", f"{receipt.bee}'s work waits for you", "\n".join(receipt.holds), item=item.id)


async def note_undo(queen: "Queen", receipt: Receipt) -> None:
    """The undo of `receipt` has landed. After a crash this may be done again."""
    undone = queen.history.find(queen.history.find(receipt.id).summary.removeprefix(UNDO))
    receipt.status = "done"
    is_signed = False
    with suppress(BrokenSeal):
        is_signed = any(queen.audit.at(at).fields.get("by") == receipt.id for at in undone.entries[-1:])
    if not is_signed:
        entry = await asyncio.to_thread(queen.audit.append, "undo", undone.id, True, by=receipt.id)
        queen.history.add_entry(undone.id, entry.offset)
    queen.history.update(undone.id, harvest="held" if undone.id in queen.inbox else "undone")
    if undone.bee == KEEPER and undone.summary.startswith(UNDO):
        with suppress(Refusal):
            queen.history.update(queen.history.find(undone.summary.removeprefix(UNDO)).id, harvest="landed")


async def stored(honey: Honey, cycle: str) -> tuple[Harvest, Harvest]:
    """What is still held, and what has landed."""
    return await asyncio.to_thread(lambda: (honey.load(cycle), honey.landed(cycle)))


def _held_work(queen: "Queen", contract: Contract, but: str = "") -> Item | None:
    held = (item for item in reversed(queen.inbox.items(KIND)) if item.bee == contract.bee and item.id != but)
    return next((item for item in held if item.details["resumable_by"] == _rights(contract)), None)


def _rights(contract: Contract) -> str:
    """Held work goes on only under the same rights: others could show it, or excuse what holds it."""
    return repr((contract.public, contract.badges.read, contract.badges.write))


def _judge(
    queen: "Queen", flight: Flight, honey: Honey, harvest: Harvest, cut_short: str
) -> tuple[Harvest, list[str]]:
    harvest = honey.watched(harvest)
    context = Context(
        contract=flight.contract,
        landing=flight.settings.landing,
        honey=flight.clearance.honey,
        vault_values=tuple(value.encode() for value in queen.vault.values()),
        gitleaks=flight.clearance.gitleaks,
        conflicts=tuple(honey.conflicts(harvest)),
        landmarks=honey.landmarks(flight.settings.hide, flight.settings.landing.dependency_folders),
        cut_short=cut_short,
        toolchains=tuple(Path(path).expanduser() for path in flight.settings.toolchains),
    )
    inspection = inspect(harvest, context)
    flight.receipt.add_dropped(inspection.dropped)
    if len(inspection.harvest.changes) != len(harvest.changes):
        honey.keep(inspection.harvest)
    return inspection.harvest, [hold.reason for hold in inspection.holds]
