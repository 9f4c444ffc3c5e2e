"""Ring 2: what happens around each tool call of one cycle.

    badges, capabilities, floor, rules -> the hub -> hooks -> the keeper -> audit log -> watchers

The first to deny ends it, and whatever goes wrong denies.
"""

import asyncio
import hashlib
from collections import deque
from contextlib import suppress
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

import msgspec

from ocomb.brights.bright import Briefing
from ocomb.errors import BadInput, Refusal
from ocomb.guard import review
from ocomb.guard.capabilities import NATIVE, badged
from ocomb.guard.decide import Judgement, decide
from ocomb.guard.subjects import destination
from ocomb.guard.watch import Alarm, Watch, essence, is_metadata_service
from ocomb.hive.calls import ToolCall, Verdict
from ocomb.propolis.honey import Harvest, patch
from ocomb.queen import asides, harvests
from ocomb.queen.flight import Flight
from ocomb.queen.hooks import BROKEN, run_hooks
from ocomb.queen.negotiation import capabilities_of, withholding
from ocomb.queen.outside import NO_HUB
from ocomb.queen.questions import describe, explain

if TYPE_CHECKING:
    from ocomb.queen.queen import Queen

FAULT = "guard failure"
_LONGEST_LOGGED = 2000
_CALLS_REVIEWED = 200
_CHANGES_REVIEWED = 24_000


class Gate:
    def __init__(self, queen: "Queen", flight: Flight) -> None:
        self._queen = queen
        self._warden = queen.warden
        self._flight = flight
        self._watch = Watch()
        self._calls: deque[str] = deque(maxlen=_CALLS_REVIEWED)
        self._turns: WeakValueDictionary[int, asyncio.Lock] = WeakValueDictionary()
        self._declined: dict[int, Verdict] = {}
        self._reported: set[str] = set()
        self._offered: set[tuple[str, int]] = set()

    async def brief(self, briefing: Briefing) -> Briefing:
        """Negotiate: leave the model only the tools of active capabilities. A Refusal keeps the bee home."""
        flight, contract = self._flight, self._flight.contract
        registry = (await self._warden.policy(flight.clearance, flight.order)).registry
        entries = {
            e.name: e for e in await capabilities_of(self._queen, flight.clearance, flight.order.without)
        }
        if unknown := set(flight.order.without) - entries.keys():
            raise BadInput(
                f"there is no capability {min(unknown)}", f"ocomb queen capabilities {contract.bee}"
            )
        if fault := await self._warden.rehearsals.fault(flight, briefing):
            fault = f"the gate of {contract.bright} failed its self-test: {fault}"
            self._sound(Alarm("report", "self-test", fault))
            if not (flight.order.console and flight.order.console.terminal):
                raise Refusal(fault, "go back to an earlier version of it, or attend it with `ocomb run`")
        actions = badged(contract.badges)
        for name in sorted({NATIVE[action] for action in actions}):
            if not entries[name].active:
                flight.progress("note", f"without {name}: {entries[name].why_not}")
        active = [entry for entry in entries.values() if entry.active]
        self._queen.audit.append("capabilities", flight.id, active=[entry.name for entry in active])
        advice = [f"Constraints on {e.name}: {e.constraints}" for e in active if e.constraints]
        inactive = (registry.capabilities.get(name) for name, entry in entries.items() if not entry.active)
        return msgspec.structs.replace(
            withholding(briefing, [glob for row in inactive if row for glob in row.constraints.tools]),
            actions=frozenset(action for action in actions if entries[NATIVE[action]].active),
            instructions="\n\n".join(filter(None, (briefing.instructions, *advice))),
        )

    async def before(self, call: ToolCall) -> Verdict:
        """Allow or deny, once whoever must be asked has answered."""
        shown: ToolCall = self._warden.masked(call)
        verdict, subjects = Verdict("deny", "the bee stopped waiting", "call withdrawn"), call.subjects
        try:
            # Twins take turns: they make one question, and one "once" lets one of them through.
            async with self._turns.setdefault(mark := essence(shown), asyncio.Lock()):
                judgement = await self._judge(call)
                verdict, subjects = await self._settle(call, shown, mark, judgement), judgement.subjects
        except Exception as error:
            verdict = Verdict("deny", self._queen.as_refusal(error).message, FAULT)
        finally:
            self._log("call", shown, verdict)
        if verdict.rule == "badge net":
            for url in shown.subjects:
                self._offer(url, verdict.reason)
        self._calls.append(f"{verdict.decision}: {describe(shown)[:300]}")
        for alarm in self._watch.see(shown, subjects, refused=verdict.decision != "allow"):
            self._sound(alarm)
            if alarm.grade == "stop":
                verdict = Verdict("deny", alarm.text, f"watcher {alarm.watcher}")
                self._queen.tasks.start(self._flight.stop(f"the guard stopped it: {alarm.text}"))
        return verdict

    async def _judge(self, call: ToolCall) -> Judgement:
        policy = await self._warden.policy(self._flight.clearance, self._flight.order)
        return await self._warden.judge(call, policy, self._flight.settings)

    async def _settle(self, call: ToolCall, shown: ToolCall, mark: int, judgement: Judgement) -> Verdict:
        verdict = judgement.verdict
        if verdict.decision != "deny":
            verdict = await run_hooks(self._queen, self._flight, call) or verdict
        if verdict.decision != "ask":
            return verdict
        verdict = self._declined.get(mark) or await self._warden.questions.ask(self._flight, shown, judgement)
        if verdict.decision == "deny":
            return self._declined.setdefault(mark, verdict)
        # The rules may have changed while the question waited.
        latest = decide(call, await self._warden.policy(self._flight.clearance, self._flight.order)).verdict
        return latest if latest.decision == "deny" else verdict

    async def after(self, call: ToolCall, result: str) -> Verdict:
        """A denial's reason is for the model, in place of the result."""
        if refusal := await run_hooks(self._queen, self._flight, call, result):
            self._log("result", self._warden.masked(call), refusal)
        return refusal or Verdict("allow")

    def host_refused(self, host_port: str, reason: str) -> None:
        """The egress service turned the cell away."""
        self._warden.record(self._flight.contract, "refused", host_port, reason)
        self._offer(self._warden.masked(host_port), reason)

    def _offer(self, target: str, reason: str) -> None:
        with suppress(BadInput):
            host, port, _ = destination(target)
            if is_metadata_service(host):
                self._report_once("credentials", f"it tried the cloud's metadata service, {host}")
            elif (host, port) not in self._offered and self._warden.questions.offer_host(
                self._flight, host, port, reason
            ):
                self._offered.add((host, port))

    async def review(self) -> list[str]:
        """Reasons to hold the harvest. Call it however the cycle ends: it withdraws open questions."""
        flight = self._flight
        self._warden.questions.withdraw(flight)
        reviewer = flight.settings.guard.reviewer
        if reviewer and flight.order.prompt and flight.cell and not flight.stopped.done():
            try:
                await self._consult(reviewer)
            except (Refusal, OSError) as failure:
                self._sound(Alarm("hold", "reviewer", f"it could not be reviewed: {failure}"))
        return flight.objections

    async def _consult(self, reviewer: str) -> None:
        queen, flight = self._queen, self._flight
        async with flight.harvesting:
            changes = await asyncio.to_thread(_excerpt, await harvests.gather(flight))
        if changes or self._calls:
            asked = review.request(*self._warden.masked([flight.order.prompt, list(self._calls), changes]))
            self._sound(review.alarm_in(await asides.consult(queen, flight, reviewer, asked)))

    def _log(self, kind: str, shown: ToolCall, verdict: Verdict) -> None:
        arguments = msgspec.json.encode(shown.arguments)
        self._queen.audit.append(
            kind,
            self._flight.id,
            tool=shown.tool[:200],
            action=shown.action,
            agent=shown.agent[:200],
            subject="\n".join(shown.subjects)[:_LONGEST_LOGGED],
            arguments=arguments[:_LONGEST_LOGGED].decode(errors="ignore"),
            arguments_hash=hashlib.sha256(arguments).hexdigest(),
            decision=verdict.decision,
            reason=self._warden.masked(verdict.reason)[:_LONGEST_LOGGED],
            rule=verdict.rule,
        )
        if verdict.decision == "deny" or verdict.rule.startswith("observed"):
            what = "refused" if verdict.decision == "deny" else "observed"
            self._warden.record(self._flight.contract, what, describe(shown), explain(verdict))
        if verdict.rule in (FAULT, BROKEN, NO_HUB):
            self._report_once(verdict.rule, verdict.reason)

    def _report_once(self, watcher: str, text: str) -> None:
        if watcher not in self._reported:
            self._reported.add(watcher)
            self._sound(Alarm("report", watcher, text))

    def _sound(self, alarm: Alarm) -> None:
        self._warden.sound(self._flight.contract, alarm)
        if alarm.grade in ("hold", "stop"):
            self._flight.objections.append(alarm.text)


def _excerpt(harvest: Harvest) -> str:
    text = b""
    for piece in patch(harvest):
        text += piece
        if len(text) > _CHANGES_REVIEWED:
            return text[:_CHANGES_REVIEWED].decode(errors="replace") + "\n(the rest is left out)"
    return text.decode(errors="replace")
