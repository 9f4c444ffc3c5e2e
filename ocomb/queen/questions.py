"""What the guard puts to the keeper: a tool call that waits, and a host that was refused."""

import asyncio
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from ocomb.errors import BadInput, Conflict
from ocomb.guard.decide import Judgement
from ocomb.guard.rules import Rule
from ocomb.hive import hosts
from ocomb.hive.calls import ToolCall, Verdict
from ocomb.hive.contract import in_seconds
from ocomb.queen.flight import Flight
from ocomb.queen.inbox import Answer, Item, settles

if TYPE_CHECKING:
    from ocomb.queen.queen import Queen

QUESTION, HOST = "question", "host"
_MOST_HOSTS = 5
_LONGEST_SHOWN = 4000
_TABLE = (
    "CREATE TABLE IF NOT EXISTS hosts (bee TEXT, pattern TEXT, allowed INTEGER, PRIMARY KEY (bee, pattern))"
)


class Questions:
    """The table `hosts` keeps the keeper's refusals, and each "once" that awaits its cycle."""

    def __init__(self, queen: "Queen") -> None:
        self._queen = queen
        self._open: dict[str, tuple[asyncio.Future[Verdict], list[Rule]]] = {}
        queen.db.execute(_TABLE)
        for item in queen.inbox.items(QUESTION) + queen.inbox.items(HOST):
            queen.inbox.close(item.id)

    async def ask(self, flight: Flight, call: ToolCall, judgement: Judgement) -> Verdict:
        """The call itself waits here, so the answer is to these arguments and no others."""
        queen, bee, patience = self._queen, flight.contract.bee, flight.settings.guard.question_time
        arguments = msgspec.json.encode(call.arguments).decode()
        whole = "\n".join(call.subjects) if call.action == "shell" else f"{call.tool} {arguments}"
        asked = [finding.verdict for finding in judgement.findings if finding.verdict.decision == "ask"]
        reasons = list(dict.fromkeys(queen.vault.mask(explain(verdict)) for verdict in asked))[:10]
        if len(whole) > _LONGEST_SHOWN:
            whole = f"{whole[:_LONGEST_SHOWN]}\n… `ocomb inbox --json` has the rest"
        item = Item(
            id=queen.history.new_id(),
            kind=QUESTION,
            bee=bee,
            cycle=flight.id,
            title=describe(call)[:200],
            reasons=(whole, *reasons),
            details={"tool": call.tool, "arguments": arguments, "cwd": call.cwd},
        )
        answered: asyncio.Future[Verdict] = asyncio.get_running_loop().create_future()
        self._open[item.id] = answered, judgement.lasting
        try:
            queen.inbox.add(item)
            queen.audit.append("question", flight.id, item=item.id, call=item.title, reasons=reasons)
            queen.alert("hold", f"{bee} asks to use {call.tool[:60]}", "\n".join(item.reasons), item.id)
            flight.progress("note", f"{reasons[0]}: `ocomb approve {item.id}` or `ocomb reject {item.id}`")
            await asyncio.wait([answered], timeout=in_seconds(patience))
        finally:
            del self._open[item.id]
            queen.inbox.close(item.id)
        if not answered.done():
            reason = f"the keeper did not answer in {patience}, and was asked because: {reasons[0]}"
            return Verdict("deny", reason, "question expired")
        if answered.result().decision == "allow":
            flight.receipt.approvals.append(item.title)
        return answered.result()

    def withdraw(self, flight: Flight) -> None:
        for item in self._queen.inbox.items(QUESTION):
            if item.cycle == flight.id:
                self._close(item, Verdict("deny", "the cycle ended", "question withdrawn"))

    def _close(self, item: Item, verdict: Verdict) -> None:
        if item.id in self._queen.inbox:
            self._queen.inbox.close(item.id)
            self._open[item.id][0].set_result(verdict)

    async def answer_call(self, item: Item, answer: Answer) -> str:
        if not answer.approved:
            self._sign(item, answer)
            reason = f"the keeper said no{': ' if answer.reason else ''}{answer.reason}"
            self._close(item, Verdict("deny", reason, "keeper"))
            return f"denied {item.id}"
        lasting = self._open[item.id][1] if answer.always else []
        if answer.always and not lasting:
            raise BadInput(
                "no rule of yours can answer for the floor, the hub, a pipeline or unreadable text",
                f"ocomb approve {item.id}",
            )
        if any(self._queen.vault.mask(rule.pattern) != rule.pattern for rule in lasting):
            raise BadInput("the rule would hold a secret of the vault", f"ocomb approve {item.id}")
        written = [
            (await asyncio.to_thread(self._queen.warden.registry.add, rule)).cite() for rule in lasting
        ]
        if item.id not in self._queen.inbox and not written:
            raise Conflict(f"{item.id} no longer waits", "ocomb inbox")
        self._sign(item, answer, rules=written)
        self._close(item, Verdict("allow", "the keeper said yes", "keeper"))
        return f"allowed {item.id}, and wrote {', '.join(written)}" if written else f"allowed {item.id} once"

    def offer_host(self, flight: Flight, host: str, port: int, reason: str) -> bool:
        """Whether it was put to the keeper. The connection has already failed, so the bee is not held up."""
        queen, bee, target = self._queen, flight.contract.bee, hosts.authority(host, port)
        if hosts.allows(flight.contract.badges.net, host, port, private=True):
            return False
        # A name that the badge allows was refused for its address. Any other is offered at public ones only.
        private = hosts.is_inward(host) or hosts.allows(flight.contract.badges.net, host, port)
        pattern = hosts.check_pattern(target if private else f"{target}/public")
        waiting = [item.details["pattern"] for item in queen.inbox.items(HOST) if item.bee == bee]
        settled = queen.db.execute("SELECT 1 FROM hosts WHERE bee = ? AND pattern = ?", (bee, pattern))
        if (
            pattern in waiting
            or len(waiting) >= _MOST_HOSTS
            or settled.fetchone()
            or not _fits(flight, pattern)
        ):
            return False
        warning = ("it is on your own machine or network",) if private else ()
        item = Item(
            id=queen.history.new_id(),
            kind=HOST,
            bee=bee,
            cycle=flight.id,
            title=f"reach {target}",
            reasons=(reason, *warning),
            details={"pattern": pattern},
        )
        queen.inbox.add(item)
        queen.alert("hold", f"{bee} asks to reach a host", "\n".join((target, *item.reasons)), item.id)
        patience = in_seconds(flight.settings.guard.question_time)
        asyncio.get_running_loop().call_later(patience, queen.inbox.close, item.id)
        return True

    async def answer_host(self, item: Item, answer: Answer) -> str:
        queen, pattern = self._queen, item.details["pattern"]
        if answer.always:
            async with queen.settling(item.bee):  # Two at once would each drop the other's host.
                queen.inbox.find(item.id)
                net = dict.fromkeys((*queen.settings.bee(item.bee).badges.net, pattern))
                await asyncio.to_thread(queen.settings.change, {"badges": {"net": list(net)}}, item.bee)
        flight = queen.flights.get(item.cycle)
        flying = flight if flight and flight.receipt.exit_code is None and flight.cell else None
        self._sign(item, answer)
        queen.inbox.close(item.id)
        if answer.approved and flying:
            _widen(flying, pattern)
            flying.grant.allow(pattern)
        elif not answer.always:
            queen.db.execute("REPLACE INTO hosts VALUES (?, ?, ?)", (item.bee, pattern, answer.approved))
        if not answer.approved:
            return f"denied, and not asked again; `ocomb bee edit {item.bee} --net {pattern}` would allow it"
        until = "from now on" if answer.always else "in this cycle" if flying else "in its next cycle"
        return f"allowed {item.bee} to {item.title} {until}"

    def admit(self, flight: Flight) -> None:
        """Add to a cleared cycle the hosts that were allowed its bee once."""
        once = "FROM hosts WHERE bee = ? AND allowed"
        for (pattern,) in self._queen.db.execute(f"SELECT pattern {once}", [flight.order.bee]).fetchall():
            if _fits(flight, pattern):
                _widen(flight, pattern)
                self._queen.db.execute(f"DELETE {once} AND pattern = ?", (flight.order.bee, pattern))

    def forget(self, bee: str) -> None:
        """Drop the hosts that a bee asked for, whether or not the keeper has answered."""
        for item in self._queen.inbox.items(HOST):
            if item.bee == bee:
                self._queen.inbox.close(item.id)
        self._queen.db.execute("DELETE FROM hosts WHERE bee = ?", [bee])

    def _sign(self, item: Item, answer: Answer, **more: object) -> None:
        word = "always" if answer.always else "once" if answer.approved else "deny"
        fields = {"item": item.id, "to": item.title, "answer": word, "reason": answer.reason, **more}
        self._queen.audit.append("answer", item.cycle, False, **fields)


@settles(QUESTION)
@settles(HOST)
async def _settle(queen: "Queen", item: Item, answer: Answer) -> str:
    if answer.paths:
        raise BadInput(f"paths are for a harvest, and this is a {item.kind}", f"ocomb approve {item.id}")
    questions = queen.warden.questions
    return await (questions.answer_host if item.kind == HOST else questions.answer_call)(item, answer)


def _fits(flight: Flight, pattern: str) -> bool:
    """Work that another bee sent gets no host that the sender lacked."""
    ceiling = flight.order.mission.ceiling if flight.order.mission else None
    return ceiling is None or pattern in hosts.intersect([pattern], ceiling.net)


def _widen(flight: Flight, pattern: str) -> None:
    badges = replace(flight.contract.badges, net=(*flight.contract.badges.net, pattern))
    flight.clearance = replace(flight.clearance, contract=replace(flight.contract, badges=badges))
    flight.receipt.approvals.append(f"reach {pattern}")


def describe(call: ToolCall) -> str:
    return " ".join((call.tool, *call.subjects))


def explain(verdict: Verdict) -> str:
    return f"{verdict.reason} [{verdict.rule}]" if verdict.reason else verdict.rule
