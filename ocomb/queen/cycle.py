"""The life of a cycle.

    due -> flight hole -> contract -> cell flies -> harvest inspected -> landed | held -> receipt

Whatever goes wrong on the way, there is one receipt, and work that was done is held rather than lost.
"""

import asyncio
import logging
import time
from typing import TYPE_CHECKING

from msgspec.structs import asdict, replace

from ocomb.errors import Refusal
from ocomb.queen import flighthole, harvests
from ocomb.queen.asides import errand
from ocomb.queen.events import CycleEnded
from ocomb.queen.flight import Flight
from ocomb.queen.gate import Gate
from ocomb.queen.launcher import Flown, Launcher
from ocomb.queen.order import Mission
from ocomb.queen.receipts import Receipt
from ocomb.queen.state import is_disk_failure
from ocomb.queen.tools import CycleHost

if TYPE_CHECKING:
    from ocomb.queen.queen import Queen

LONGEST_ERROR = 2000


async def live(queen: "Queen", flight: Flight) -> None:
    """A cycle that meets a full disk is left as by a crash, for recovery to take up when there is room."""
    try:
        answer = await _fly_or_explain(queen, flight)
        await sign_off(queen, flight.receipt, answer)
        queen.missions.conclude(flight, answer)
    except Exception as error:
        refusal = queen.as_refusal(error)
        flight.receipt.status, flight.receipt.exit_code = "interrupted", None
        flight.receipt.error, flight.receipt.hint = refusal.message, refusal.hint
        queen.needs_recovery = True
    finally:
        queen.history.attended.discard(flight.id)
        queen.flights.pop(flight.id, None)
        flight.end()


async def _fly_or_explain(queen: "Queen", flight: Flight) -> str:
    try:
        async with queen.settling(flight.order.bee):
            flight.clearance = flighthole.clear(flight.id, flight.order, queen.settings, queen.vault)
        queen.warden.questions.admit(flight)
        return await _work(queen, flight)
    except Exception as error:
        if is_disk_failure(error):
            raise
        refusal, receipt = queen.as_refusal(error), flight.receipt
        receipt.error = "; ".join(filter(None, (receipt.error, refusal.message)))
        receipt.hint = refusal.hint
        receipt.status = "failed" if receipt.contract else "skipped"
        return ""


async def sign_off(queen: "Queen", receipt: Receipt, answer: str = "") -> None:
    receipt.ended = time.time()
    try:
        entry = await asyncio.to_thread(queen.audit.append, "receipt", receipt.id, True, **asdict(receipt))
        queen.history.end(receipt, entry.offset, queen.vault.mask(answer))
    finally:
        queen.history.attended.discard(receipt.id)
    fields = {"OCOMB_CYCLE": receipt.id, "OCOMB_BEE": receipt.bee, "OCOMB_STATUS": receipt.status}
    reason = f": {receipt.error}" if receipt.error else ""
    logging.info("cycle %s of %s: %s%s", receipt.id, receipt.bee, receipt.status, reason, extra=fields)
    queen.flights.pop(receipt.id, None)
    queen.events.emit(CycleEnded(receipt.id, receipt.bee, receipt.status))


async def _work(queen: "Queen", flight: Flight) -> str:
    receipt, gate = flight.receipt, Gate(queen, flight)
    host = CycleHost(queen, flight, gate)
    launcher = Launcher(queen, flight, host, gate)
    briefing = replace(launcher.briefing(), prompt=flight.order.prompt, tools=host.tools())
    if flight.order.mission:
        briefing = queen.memory.brief(flight, briefing)
        if (findings := await _look_first(queen, flight, flight.order.mission)) is None:
            receipt.status = "idle"
            return ""
        if findings:
            briefing = replace(briefing, prompt=f"{briefing.prompt}\n\nYour check found:\n{findings}")
    if flight.contract.bright != "command" and not flight.order.login:
        briefing = await gate.brief(briefing)
    receipt.contract, receipt.suspended = flight.contract, flight.clearance.suspended
    with queen.cells.expecting(flight.id):
        queen.audit.append("contract", flight.id, contract=flight.contract)
        async with harvests.staged(queen, flight) as stage:
            home = queen.layout.home(receipt.bee, public=flight.contract.public)
            try:
                flown = await launcher.fly(briefing, stage.mounts, home)
            finally:
                flight.objections = await gate.review()
            if flown.ending.cut_short:
                queen.missions.sleep_if_spent(flight)
            await harvests.conclude(queen, flight, _record_ending(flight, flown))

    if flight.order.mission:
        await queen.memory.remember(flight, flown.outcome)
    if flown.ending.cut_short:
        receipt.status = "interrupted"
    elif receipt.harvest == "held":
        receipt.status = "held"
    else:
        receipt.status = "failed" if receipt.error or receipt.exit_code else "done"
    return flown.outcome.answer


async def _look_first(queen: "Queen", flight: Flight, mission: Mission) -> str | None:
    """A scheduled bee's `check` says, with no model, whether there is work: exit code 1 means None."""
    check = flight.clearance.bee.check
    if not check or mission.source != "schedule" or mission.id != flight.id:
        return ""
    stage = await harvests.open_stage(queen, flight, f"{flight.id}-check", None)
    try:
        flown = await errand(
            queen, flight, ("sh", "-c", check), view=stage.mounts, badges=flight.contract.badges
        )
    finally:
        await asyncio.to_thread(stage.close)
    if flown.ending.exit_code == 1 and not flown.ending.cut_short:
        return None
    if flown.ending.exit_code or flown.ending.cut_short:
        raise Refusal(f"its check failed: {flown.ending.cut_short or flown.errors[-LONGEST_ERROR:]}")
    return flown.outcome.answer


def _record_ending(flight: Flight, flown: Flown) -> str:
    """Returns why the work may be unfinished. The keeper's own command may fail and still be done."""
    receipt, ending = flight.receipt, flown.ending
    receipt.exit_code, receipt.peak_memory = ending.exit_code, ending.peak_memory
    if ending.cut_short or flown.outcome.error:
        receipt.error = ending.cut_short or flown.outcome.error[:LONGEST_ERROR]
    elif ending.exit_code and not flight.order.console:
        last_words = f":\n{flown.errors[-LONGEST_ERROR:]}" if flown.errors else ""
        receipt.error = f"{receipt.bee} ended with exit code {ending.exit_code}{last_words}"
    return receipt.error.partition("\n")[0].rstrip(":")
