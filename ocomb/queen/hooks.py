"""The keeper's hooks: shell text from the sealed settings, run in a cell of its own around a tool call."""

import asyncio
import os
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

import msgspec

from ocomb.errors import Refusal
from ocomb.hive.calls import ToolCall, Verdict
from ocomb.propolis.mounts import Mount
from ocomb.queen import asides, harvests
from ocomb.queen.flight import Flight

if TYPE_CHECKING:
    from ocomb.queen.queen import Queen

BROKEN = "broken hook"
_LONGEST_REASON = 1000


async def run_hooks(
    queen: "Queen", flight: Flight, call: ToolCall, result: str | None = None
) -> Verdict | None:
    """The first refusal. With a `result`, the call has run."""
    guard = flight.settings.guard
    setting, hooks = (
        ("before_tool", guard.before_tool) if result is None else ("after_tool", guard.after_tool)
    )
    for number, hook in enumerate(hooks, 1):
        told = {"version": 1, "bee": flight.contract.bee, "cycle": flight.id, "call": call, "result": result}
        # The project is not the working folder: an interpreter would import the bee's files from there.
        argv = ["env", f"HONEY={flight.clearance.honey}", "sh", "-ec", f"cd /; {hook}"]
        try:
            async with _view(queen, flight, wanted="HONEY" in hook) as view:
                feed = msgspec.json.encode(queen.warden.masked(told)).decode() + "\n"
                flown = await asides.errand(queen, flight, argv, feed=feed, view=view)
        except (Refusal, OSError) as failure:
            return Verdict("deny", f"{setting} hook {number} could not run: {failure}", BROKEN)
        code, said = flown.ending.exit_code, (flown.outcome.answer or flown.errors).strip()[-_LONGEST_REASON:]
        if flown.ending.cut_short or code not in (0, 1, 2):
            why = flown.ending.cut_short or said or f"exit code {code}"
            return Verdict("deny", f"{setting} hook {number} failed: {why}", BROKEN)
        if code:
            return Verdict("deny", said or "a hook of the keeper's refused it", f"{setting} hook {number}")
    return None


@asynccontextmanager
async def _view(queen: "Queen", flight: Flight, *, wanted: bool) -> AsyncIterator[Sequence[Mount]]:
    """The honey with the cycle's work so far, which costs a harvest."""
    if not wanted:
        yield ()
        return
    async with flight.harvesting:
        name = f"{flight.id}-{os.urandom(2).hex()}"
        stage = await harvests.open_stage(queen, flight, name, await harvests.gather(flight))
        try:
            yield stage.mounts
        finally:
            await asyncio.to_thread(stage.close)
