"""The keeper's side of a harvest: see it, approve it, reject it, land it early, undo it."""

import asyncio
import os
from collections.abc import Iterator
from contextlib import suppress

from ocomb.errors import BadInput, Conflict, NotFound, Refusal
from ocomb.guard.harvest import broken_by
from ocomb.hive.layout import KEEPER
from ocomb.propolis.honey import Change, Harvest, patch
from ocomb.queen import cycle, harvests, waggle
from ocomb.queen.api import Stream, operation
from ocomb.queen.history import LAST, Row
from ocomb.queen.inbox import SETTLERS, Answer, Item, settles
from ocomb.queen.queen import Queen
from ocomb.queen.receipts import Receipt, project_files
from ocomb.text import count, harmless, listed

LONGEST_REASON = 4000
_PATCH_CHUNK = 256 << 10


@operation("Queen1")
async def inbox(queen: Queen) -> list[Item]:
    """All that waits for the keeper, the oldest first."""
    await queen.try_unlock()
    return queen.inbox.items()


@operation("Queen1")
async def approve(queen: Queen, id: str, paths: list[bytes], always: bool) -> str:
    """Land a held harvest, or with `paths` (relative to the honey) a part of it; or allow what was asked.

    An empty path is all that does not conflict. With `always`, a question's answer becomes a rule.
    The result says what was done.
    """
    return await _answer(queen, id, Answer(approved=True, paths=tuple(paths), always=always))


@operation("Queen1")
async def reject(queen: Queen, id: str, reason: str) -> str:
    """Discard a held harvest, or refuse what was asked. The bee is told the reason."""
    if len(reason) > LONGEST_REASON:
        raise BadInput(f"the reason is longer than {LONGEST_REASON:,} characters", "shorten it")
    return await _answer(queen, id, Answer(approved=False, reason=reason))


@operation("Queen1")
async def diff(queen: Queen, id: str) -> Stream:
    """A cycle's changes as a git patch: what is held or still flying, and otherwise what landed.

    From then on, Approve refuses if what is held is no longer what this showed.
    """
    row, honey = _cycle_to_show(queen, id), queen.honey()
    shown: list[Harvest] = []
    if (flight := queen.flights.get(row.id)) and flight.stage:
        async with flight.harvesting:
            shown = [await harvests.gather(flight)] if flight.stage else []
    elif row.harvest not in ("none", "landed", "held", "undone"):
        raise NotFound(f"cycle {row.id} was {row.harvest}, and its changes are gone", "ocomb inbox")
    if not shown and queen.history.find(row.id).harvest != "none":
        held, landed = await harvests.stored(honey, row.id)
        shown = [held if held.changes else landed]
    for harvest in shown:
        queen.history.update(row.id, shown=harvest.digest)

    async def chunks() -> Stream:
        for pieces in map(patch, shown):
            while chunk := await asyncio.to_thread(_next_chunk, pieces):
                yield chunk

    return chunks()


@operation("Queen1")
async def land(queen: Queen, id: str) -> str:
    """Inspect a flying cycle's work so far, and land it. An empty id means the only cycle flying."""
    flying = [flight for flight in queen.flights.values() if flight.stage]
    if id:
        flying = [flight for flight in flying if flight.id == queen.history.find(id).id]
    if len(flying) > 1:
        raise BadInput(f"{len(flying)} cycles are flying", f"name one, as in `ocomb land {flying[-1].id}`")
    if not flying:
        raise NotFound(
            f"cycle {id} is not flying" if id else "no cycle is flying", "held work lands by `ocomb approve`"
        )
    flight = flying[0]
    async with flight.harvesting:
        before = await _landed_so_far(queen, flight.id)
        if holds := await harvests.try_to_land(queen, flight):
            reasons = "".join(f"\n  {reason}" for reason in holds)
            raise Refusal(
                f"nothing landed:{reasons}", "the work stays in the cell, and is judged again at its end"
            )
        after = await _landed_so_far(queen, flight.id)
    if not (landed := [change for change in after if change not in before]):
        return f"cycle {flight.id} has nothing new to land"
    # Durable, or after a power cut the index would point at another entry.
    entry = await asyncio.to_thread(queen.audit.append, "landing", flight.id, True, changes=len(landed))
    queen.history.add_entry(flight.id, entry.offset)
    return f"landed {count(len(project_files(landed)), 'file')} of cycle {flight.id}, which flies on"


@operation("Queen1")
async def undo(queen: Queen, id: str) -> str:
    """Restore what a cycle displaced, unless later edits overlap. Returns the undoing's own cycle id."""
    await queen.unlocked()
    row = queen.history.find(id, landed=True)
    if row.id in queen.flights:
        raise Conflict(f"cycle {row.id} is still flying", f"ocomb cell stop {row.id}")
    if row.harvest == "undone":
        raise Conflict(
            f"cycle {row.id} is already undone", "to bring it back, undo the undoing: see `ocomb log`"
        )
    if not await _landed_so_far(queen, row.id):
        raise NotFound(
            f"nothing of cycle {row.id} has landed, or it is no longer kept", f"ocomb log {row.id}"
        )
    undoing = await asyncio.to_thread(queen.honey().undoing, row.id)
    await _keep_git_whole(queen, undoing, f"for the files alone: ocomb diff {row.id} | git apply --reverse")
    summary = harvests.UNDO + row.id
    receipt = Receipt.begun(queen.history.new_id(), KEEPER, (KEEPER,), summary.encode())
    async with queen.settling(row.id), queen.settling(receipt.id):
        queen.history.begin(receipt, summary)
        try:
            try:
                await asyncio.to_thread(queen.db.flush)  # A power cut must not leave it without its cycle.
                landed = await asyncio.to_thread(queen.honey().undo, row.id, receipt.id)
            except Exception as error:
                receipt.status, receipt.error = "failed", str(error)
                await cycle.sign_off(queen, receipt)
                raise
            await queen.history.note_writes(landed)
            await harvests.account(queen, receipt)
            await harvests.note_undo(queen, receipt)
            await cycle.sign_off(queen, receipt)
        finally:
            queen.history.attended.discard(receipt.id)  # If it has no receipt, recovery gives it one.
    return receipt.id


def _cycle_to_show(queen: Queen, id: str) -> Row:
    try:
        return queen.history.find(id)
    except NotFound:
        with suppress(NotFound):
            item = queen.inbox.find(id)
            hint = "`ocomb inbox` and `ocomb propolis taint` show it"
            raise BadInput(f"{item.id} is a {item.kind}, and changes no file", hint) from None
        raise


async def _answer(queen: Queen, id: str, answer: Answer) -> str:
    await queen.unlocked(widening=answer.approved)
    item = queen.inbox.find(id)
    if id == LAST and answer.approved and not _was_shown(queen, item):
        shown = [other.id for other in queen.inbox.items() if _was_shown(queen, other)]
        if shown:
            raise Conflict(f"{item.id} has come in since you looked at {shown[-1]}", "approve one by its id")
    done = await SETTLERS[item.kind](queen, item, answer)
    if item.kind == harvests.KIND and item.id not in queen.inbox:
        await waggle.follow_harvest(queen, item, answer.approved)
    return done


def _was_shown(queen: Queen, item: Item) -> bool:
    return item.kind == harvests.KIND and bool(queen.history.find(item.id).shown)


@settles(harvests.KIND)
async def _settle(queen: Queen, item: Item, answer: Answer) -> str:
    if answer.always:
        raise BadInput("--always is for questions, and this is a harvest", f"ocomb approve {item.id}")
    async with queen.settling(item.id):
        queen.inbox.find(item.id)
        for flight in queen.flights.values():
            if (flight.base and flight.base.id == item.id) or flight.id == item.id:
                raise Conflict(
                    f"{item.bee} is working on from this", f"wait, or `ocomb cell stop {flight.id}`"
                )
        held, landed = await harvests.stored(queen.honey(), item.id)
        if answer.approved:
            return await _land_held(queen, item, held, answer.paths)
        await _sign(queen, "rejection", held, reason=answer.reason)
        await asyncio.to_thread(queen.honey().discard, item.id)
        queen.history.update(item.id, harvest="landed" if landed.changes else "rejected")
        is_orphaned = queen.inbox.find(item.id).details.get("orphaned")
        queen.inbox.close(item.id)
    if item.bee != KEEPER and not is_orphaned:
        reason = f" The reason given: {answer.reason}" if answer.reason else ""
        queen.memory.tell(item.bee, f"The keeper rejected your held changes, and they are gone.{reason}")
    return f"rejected {item.id}"


async def _land_held(queen: Queen, item: Item, held: Harvest, paths: tuple[bytes, ...]) -> str:
    shown = queen.history.find(item.id).shown
    if shown and shown != held.digest:
        raise Conflict(f"{item.id} has changed since it was shown to you", f"ocomb diff {item.id}")
    for path in filter(None, paths):
        if not held.only([path]).changes:
            raise NotFound(f"{item.id} does not change {harmless(path)}", f"ocomb diff {item.id}")
    if b"" in paths:
        landable = await asyncio.to_thread(queen.honey().landable, held)
        landable = landable.without(await _broken_by(queen, landable))
        chosen = landable if landable.changes else held
    else:
        chosen = held.only(paths) if paths else held
    if conflicts := await asyncio.to_thread(queen.honey().conflicts, chosen):
        raise Conflict(
            f"landing would overwrite what is newer or hidden: {listed(conflicts)}",
            f"`ocomb approve {item.id} .` lands the rest; or merge by hand: "
            f"ocomb diff {item.id} | git apply --3way",
        )
    await _keep_git_whole(queen, chosen, f"`ocomb approve {item.id} .` lands the rest")
    await _sign(queen, "approval", chosen, paths=list(map(os.fsdecode, paths)), despite=item.reasons)
    await harvests.land(queen, chosen)
    rest, _ = await harvests.stored(queen.honey(), item.id)
    landed = f"landed {count(len(project_files(chosen.changes)), 'file')} of {item.id}"
    if rest.changes:
        queen.history.update(item.id, shown=shown and rest.digest)
        return f"{landed}; the rest is still held"
    queen.history.update(item.id, harvest="landed")
    queen.inbox.close(item.id)
    return landed


async def _broken_by(queen: Queen, harvest: Harvest) -> list[bytes]:
    in_git = harvest.having(change for change in harvest.changes if b"/.git/" in b"/%b/" % change.path)
    honey = queen.honey()
    return await asyncio.to_thread(lambda: broken_by(honey.fitted(in_git))) if in_git.changes else []


async def _keep_git_whole(queen: Queen, harvest: Harvest, hint: str) -> None:
    if broken := await _broken_by(queen, harvest):
        raise Conflict(f"nothing was changed, for {listed(broken)} would lack objects that git needs", hint)


async def _sign(queen: Queen, kind: str, harvest: Harvest, **fields: object) -> None:
    """The keeper's word is on disk before anything is done on it."""
    entry = await asyncio.to_thread(
        queen.audit.append, kind, harvest.id, True, digest=harvest.digest, **fields
    )
    queen.history.add_entry(harvest.id, entry.offset)


async def _landed_so_far(queen: Queen, cycle: str) -> dict[Change, None]:
    with suppress(NotFound):
        return dict.fromkeys((await asyncio.to_thread(queen.honey().landed, cycle)).changes)
    return {}


def _next_chunk(pieces: Iterator[bytes]) -> bytes:
    chunk = bytearray()
    for piece in pieces:
        chunk += piece
        if len(chunk) >= _PATCH_CHUNK:
            break
    return bytes(chunk)
