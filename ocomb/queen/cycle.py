"""The life of a cycle.

    due -> flight hole -> contract -> cell flies -> harvest inspected -> landed | held -> receipt

Whatever goes wrong on the way, there is one receipt, and work that was done is held rather than lost.
"""

import asyncio
import logging
import time
from typing import TYPE_CHECKING, Any

from msgspec.structs import asdict, replace

from ocomb import brights
from ocomb.brights.bright import Progress
from ocomb.errors import Refusal
from ocomb.hive.calls import ToolCall, Verdict
from ocomb.queen import flighthole, harvests
from ocomb.queen.events import CycleEnded
from ocomb.queen.flight import Flight
from ocomb.queen.gate import Gate
from ocomb.queen.launcher import Flown, Launcher
from ocomb.queen.receipts import Receipt

if TYPE_CHECKING:
    from ocomb.queen.queen import Queen

LONGEST_ERROR = 2000


async def live(queen: "Queen", flight: Flight) -> None:
    receipt, answer = flight.receipt, ""
    try:
        await _take_turn(queen, flight)
        flight.clearance = flighthole.clear(flight.id, flight.order, queen.settings, queen.vault)
        queen.warden.questions.admit(flight)
        answer = await _work(queen, flight)
    except Exception as error:
        refusal = queen.as_refusal(error)
        receipt.error, receipt.hint = refusal.message, refusal.hint
        receipt.status = "failed" if receipt.contract else "skipped"
    try:
        await sign_off(queen, receipt, answer)
    finally:
        del queen.flights[flight.id]
        flight.end()
        queen.events.emit(CycleEnded(flight.id, receipt.bee, receipt.status))


async def sign_off(queen: "Queen", receipt: Receipt, answer: str = "") -> None:
    receipt.ended = time.time()
    entry = await asyncio.to_thread(queen.audit.append, "receipt", receipt.id, True, **asdict(receipt))
    queen.history.end(receipt, entry.offset, queen.vault.mask(answer))
    fields = {"OCOMB_CYCLE": receipt.id, "OCOMB_BEE": receipt.bee, "OCOMB_STATUS": receipt.status}
    reason = f": {receipt.error}" if receipt.error else ""
    logging.info("cycle %s of %s: %s%s", receipt.id, receipt.bee, receipt.status, reason, extra=fields)


async def _take_turn(queen: "Queen", flight: Flight) -> None:
    """A bee flies one mission at a time. The keeper's own commands never wait."""
    if flight.order.is_mission:
        ahead = [other for other in queen.flights.values() if other.order.is_mission]
        for other in ahead[: ahead.index(flight)]:
            if other.order.bee == flight.order.bee:
                flight.progress("note", f"waiting for cycle {other.id}")
                waiting: asyncio.Future[Any] = asyncio.ensure_future(other.ended.wait())
                await asyncio.wait([waiting, flight.stopped], return_when=asyncio.FIRST_COMPLETED)
                waiting.cancel()
    if flight.stopped.done():
        raise Refusal(flight.stopped.result())


async def _work(queen: "Queen", flight: Flight) -> str:
    receipt, gate = flight.receipt, Gate(queen, flight)
    launcher = Launcher(queen, flight, _Host(flight, gate), gate)
    briefing, notices = launcher.briefing(), queen.memory.notices(receipt.bee)
    if flight.contract.bright != "command" and not flight.order.login:
        actions = await gate.negotiate(brights.named(flight.contract.bright), briefing)
        instructions = "\n\n".join(filter(None, (briefing.instructions, gate.advice)))
        briefing = replace(briefing, actions=actions, instructions=instructions)
    briefing = replace(briefing, prompt=flight.order.prompt)
    if flight.order.is_mission:
        briefing = replace(
            briefing,
            prompt="\n\n".join([*notices.values(), flight.order.prompt]),
            session=queen.memory.session(flight.contract),
            history=queen.memory.history(flight.contract),
        )
    receipt.contract, receipt.suspended = flight.contract, flight.clearance.suspended
    queen.audit.append("contract", flight.id, contract=flight.contract)
    queen.history.save_draft(receipt)

    async with harvests.staged(queen, flight) as stage:
        home = queen.layout.home(receipt.bee, public=flight.contract.public)
        try:
            flown = await launcher.fly(briefing, stage.mounts, home)
        finally:
            flight.objections = await gate.review()
        await harvests.conclude(queen, flight, _record_ending(flight, flown))

    if flight.order.is_mission:
        prompt, answer = map(queen.vault.mask, (flight.order.prompt, flown.outcome.answer))
        queen.memory.remember(flight.contract, prompt, answer, flown.outcome.session)
        if not receipt.error:
            queen.memory.delivered(notices)
    if flown.ending.cut_short:
        receipt.status = "interrupted"
    elif receipt.harvest == "held":
        receipt.status = "held"
    else:
        receipt.status = "failed" if receipt.error or receipt.exit_code else "done"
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


class _Host:
    """The daemon, as the cell's bright sees it."""

    def __init__(self, flight: Flight, gate: Gate) -> None:
        self._flight = flight
        self._gate = gate

    async def gate(self, call: ToolCall) -> Verdict:
        self._flight.progress("tool", " ".join((call.tool, *call.subjects)))
        verdict = await self._gate.before(call)
        if verdict.decision != "allow":
            self._flight.progress("note", f"refused: {verdict.reason or verdict.rule}")
        return verdict

    async def after(self, call: ToolCall, result: str) -> Verdict:
        return await self._gate.after(call, result)

    def progress(self, kind: Progress, text: str) -> None:
        self._flight.progress(kind, text)

    async def call_tool(self, name: str, arguments: dict[str, Any]) -> str:
        raise Refusal(f"there is no tool {name}")
