"""Which mission flies next, and what becomes of one when its cycle ends."""

import asyncio
import time
from collections import Counter
from collections.abc import Mapping
from datetime import date, datetime, timedelta
from itertools import product
from typing import TYPE_CHECKING, Any

from msgspec import Struct
from msgspec.structs import replace

from ocomb.errors import BadInput, Conflict, NotFound, Refusal
from ocomb.hive.contract import covers
from ocomb.hive.layout import KEEPER
from ocomb.queen import cycle, flighthole, waggle
from ocomb.queen.events import MissionChanged
from ocomb.queen.flight import Flight
from ocomb.queen.order import Mission, Order
from ocomb.queen.queue import Queue, State, Ticket
from ocomb.queen.receipts import Receipt, Status
from ocomb.queen.settings import SealedSettings
from ocomb.queen.state import is_disk_failure
from ocomb.queen.weather import VEILED

if TYPE_CHECKING:
    from ocomb.queen.queen import Queen

LONGEST_PROMPT = 1 << 20
PATIENCE = 2
AMENDED = "The keeper has changed your mission. Your work is as you left it. The mission is now:"
WOKEN = "You were put to sleep for a while. Your work is as you left it. Take up the same mission."


class _Prospect(Struct, frozen=True):
    """What a bee would write, and why it should not fly before `until`."""

    write: tuple[str, ...] = ()
    obstacle: str = ""
    until: float = float("inf")
    spares_asks: bool = False


class Missions:
    def __init__(self, queen: "Queen") -> None:
        self.queue = Queue(queen.db, queen.vault)
        self.engine = True
        self._queen = queen
        # How often in a row the provider gave each bee nothing but a veil.
        self._turned_away: Counter[str] = Counter()
        self._alarm: asyncio.TimerHandle | None = None
        queen.db.execute("CREATE TABLE IF NOT EXISTS pause (since REAL)")

    @property
    def paused(self) -> bool:
        return not self.engine or self._queen.db.execute("SELECT 1 FROM pause").fetchone() is not None

    def pause(self, paused: bool) -> None:
        """Flying missions go to sleep at the next heartbeat."""
        self._queen.db.execute("DELETE FROM pause")
        if paused:
            self._queen.db.execute("INSERT INTO pause VALUES (?)", (time.time(),))
        else:
            self.engine = True
            self._queen.weather.forgive_keys()
        self._queen.audit.append("pause" if paused else "resume")
        self.dispatch()

    def accept(self, bee: str, prompt: str, *, state: State = "queued", **details: Any) -> Ticket:
        """The caller dispatches, once for however many it has brought."""
        queen = self._queen
        if bee == KEEPER:
            raise BadInput("keeper is the bee behind `ocomb run`, and has no bright", "ocomb bee list")
        queen.settings.require_bee(bee)
        mission = Mission(id=queen.history.new_id(), bee=bee, prompt=self._checked(prompt), **details)
        self.queue.require_room()
        # The queue comes last, for a mission that a full disk refuses must not fly.
        queen.audit.append(
            "mission", mission.id, bee=bee, source=mission.source, instigators=mission.instigators
        )
        self.queue.save(ticket := Ticket(mission, state))
        queen.events.emit(MissionChanged(mission.id, bee, state))
        return ticket

    def amend(self, ticket: Ticket, prompt: str, priority: int | None) -> None:
        """A flying mission takes in new words at the next heartbeat."""
        mission = ticket.mission
        prompt = self._checked(prompt) if prompt else mission.prompt
        ticket.mission = replace(
            mission, prompt=prompt, priority=mission.priority if priority is None else priority
        )
        if ticket.resumption and prompt != mission.prompt:
            ticket.resumption = AMENDED
        self._queen.audit.append(
            "amendment", mission.id, prompt=prompt[:2000], priority=ticket.mission.priority
        )
        self.move(ticket, ticket.state)
        self.dispatch()

    async def cancel(self, ticket: Ticket) -> None:
        if ticket.state in ("unsent", "held"):
            raise Conflict(f"{ticket.mission.id} is a message that is not yet sent", "ocomb inbox")
        flight = self._queen.flights.get(ticket.cycle)
        if flight:
            flight.resumption = None
            await flight.stop("the keeper cancelled its mission")
            await flight.ended.wait()
            return
        if ticket.state == "cancelled":
            return
        ticket.state = "cancelled"  # It must not begin while its receipt is being signed.
        try:
            if not ticket.cycle:
                await self.pass_over(ticket.mission, "skipped", "the keeper cancelled it")
        finally:
            self.move(ticket, "cancelled")
        waggle.dispose(self._queen, ticket.mission.id, "its mission was cancelled")
        self.dispatch()

    async def withdraw(self, bee: str) -> None:
        """Cancel each mission and message that waits for the bee."""

        def waits(ticket: Ticket) -> bool:
            is_waiting = ticket.state in ("unsent", "held", "queued")
            return ticket.mission.bee == bee and is_waiting and ticket.cycle not in self._queen.flights

        while ticket := next(filter(waits, self.queue.open.values()), None):
            if ticket.state == "queued":
                await self.cancel(ticket)
            else:
                self._queen.audit.append("rejection", ticket.mission.id, reason=f"{bee} was removed")
                self.move(ticket, "cancelled")
                self._queen.inbox.close(ticket.mission.id)

    async def pass_over(self, mission: Mission, status: Status, reason: str) -> None:
        """The receipt of a cycle that was due and never flew."""
        receipt = Receipt.begun(mission.id, mission.bee, mission.instigators, mission.prompt.encode())
        receipt.status, receipt.error = status, reason
        self._queen.history.begin(receipt, mission.prompt)
        await cycle.sign_off(self._queen, receipt)

    def move(self, ticket: Ticket, state: State) -> None:
        ticket.state = state
        self.queue.save(ticket)
        self._queen.events.emit(MissionChanged(ticket.mission.id, ticket.mission.bee, state))

    def dispatch(self) -> None:
        """Begin what can begin. What must wait keeps its place, so that nothing behind it starves it."""
        queen, flying = self._queen, self.queue.tickets("flying")
        if not queen.is_open or not (queued := self.queue.tickets("queued")):
            return
        sealed, paused = queen.settings.snapshot(), self.paused
        try:
            room = sealed.hive().concurrency - len(flying)
        except Refusal:
            room = 1  # The flight hole will turn each away, with a receipt.
        bees = {ticket.mission.bee for ticket in (*flying, *queued)}
        prospects = {bee: _Prospect() if paused else self._prospect(bee, sealed) for bee in bees}
        ahead = {ticket.mission.bee: ticket.mission for ticket in flying}
        # A request that is too large gets a 429 for ever, and must not keep the other bees asleep.
        queued.sort(key=lambda t: (t.mission.source != "ask", self._turned_away[t.mission.bee] // PATIENCE))
        for ticket in queued:
            mission, prospect = ticket.mission, prospects[ticket.mission.bee]
            rivals = (other.id for other in ahead.values() if _take_turns(mission, other, prospects))
            if paused:
                ticket.waiting_for = "the hive is paused"
            elif prospect.obstacle and not (
                prospect.spares_asks and mission.source == "ask" and not ticket.cycle
            ):
                ticket.waiting_for = prospect.obstacle
            else:
                rival = next(rivals, "")
                ticket.waiting_for = (
                    f"its turn comes after {rival}" if rival else "" if room > 0 else "the hive is full"
                )
                ahead.setdefault(mission.bee, mission)
            if not ticket.waiting_for and queen.is_open:
                room -= 1
                self._begin(ticket)
        self._set_alarm(min(prospect.until for prospect in prospects.values()))
        self.queue.announce()

    def sleep_if_spent(self, flight: Flight) -> None:
        """A cycle that the day's budget cut short sleeps, unless the keeper is there to hear of it."""
        mission = flight.order.mission
        may_sleep = mission and mission.source != "ask" and not flight.stopped.done()
        if may_sleep and self._prospect(flight.order.bee, self._queen.settings).spares_asks:
            flight.resumption = WOKEN

    def conclude(self, flight: Flight, answer: str) -> None:
        """The cycle has its receipt."""
        mission, receipt = flight.order.mission, flight.receipt
        if mission:
            ticket = self.queue.open[mission.id]
            ticket.tokens += receipt.usage.tokens
            in_vain = flight.resumption == VEILED and not receipt.usage.tokens
            self._turned_away[mission.bee] = self._turned_away[mission.bee] + 1 if in_vain else 0
            if resumption := _resumption(flight, ticket.mission):
                ticket.resumption = resumption
                self.move(ticket, "queued")
            else:
                waggle.answer(self._queen, flight, answer)
                self.move(ticket, "ended")
            if receipt.status in ("failed", "skipped") and mission.source != "ask":
                self._queen.alert("report", f"{mission.bee}'s mission {receipt.status}", receipt.error)
        if not mission or mission.id not in self.queue.open:
            problem = "" if receipt.status == "done" else f"the cycle that sent it was {receipt.status}"
            waggle.dispose(self._queen, mission.id if mission else flight.id, problem)
        self.dispatch()

    def recover(self) -> None:
        """After a crash. A mission whose command had not started flies again; one that was begun is not."""
        self.queue.load()
        for ticket in self.queue.tickets("flying"):
            if ticket.cycle in self._queen.flights:
                continue
            try:
                row = self._queen.history.find(ticket.cycle)
            except NotFound:
                ticket.cycle = "" if ticket.cycle == ticket.mission.id else ticket.cycle
                self.move(ticket, "queued")
                continue
            self.move(ticket, "queued" if row.status == "skipped" else "ended")
        senders = {ticket.mission.origin for ticket in self.queue.tickets("unsent")}
        for origin in senders - {*self.queue.open, *self._queen.flights}:
            waggle.dispose(self._queen, origin, "the hive stopped while its sender was at work")

    def interrupt_as_needed(self) -> None:
        """The heartbeat: a working bee takes in a pause or a changed mission."""
        for ticket in self.queue.tickets("flying"):
            if not (flight := self._queen.flights.get(ticket.cycle)):
                continue
            if self.paused:
                self._queen.tasks.start(flight.sleep("the hive was paused", WOKEN))
            elif _is_amended(flight, ticket.mission):
                self._queen.tasks.start(flight.sleep("its mission was amended", AMENDED))

    def obstacle(self, bee: str, sealed: SealedSettings) -> str:
        return self._prospect(bee, sealed).obstacle

    def _begin(self, ticket: Ticket) -> None:
        queen, mission, earlier = self._queen, ticket.mission, ticket.cycle
        ticket.cycle = queen.history.new_id() if ticket.cycle else mission.id
        order = Order(
            bee=mission.bee,
            instigators=mission.instigators,
            prompt=waggle.as_told(mission),
            mission=mission,
            resumption=ticket.resumption,
            path=mission.path,
            auth=mission.auth,
            without=mission.without,
            tokens=waggle.tokens_left(queen, mission),
        )
        try:
            self.move(ticket, "flying")
            queen.begin(order, ticket.cycle)
        except Exception as error:
            queen.needs_recovery = True  # Or it would stay flying with no cycle, and hold up the others.
            if not is_disk_failure(error):
                raise
            # It flies when there is room, so its sender must hear no refusal.
            ticket.state, ticket.cycle, ticket.waiting_for = "queued", earlier, "the disk is full"

    def _prospect(self, bee: str, sealed: SealedSettings) -> _Prospect:
        queen = self._queen
        try:
            clearance = flighthole.clear("", Order(bee=bee), sealed, queen.vault)
        except Refusal:
            return _Prospect()
        write = clearance.contract.badges.write
        if not clearance.provider:
            return _Prospect(write)
        if (veil := queen.weather.veil(clearance)) and veil.until > time.time():
            return _Prospect(
                write, f"{clearance.provider[0]} {veil}", veil.until, spares_asks=veil.is_bad_key
            )
        meter = queen.budgets.meter(
            clearance.contract, clearance.settings.budget, lambda *_: None, lambda _: None
        )
        if spent := meter.exhausted:
            midnight = datetime.combine(date.today() + timedelta(1), datetime.min.time())
            return _Prospect(write, spent, midnight.timestamp(), spares_asks=True)
        return _Prospect(write)

    def _set_alarm(self, moment: float) -> None:
        """This clock stands still in a suspend, so the heartbeat dispatches as well."""
        if self._alarm:
            self._alarm.cancel()
        if moment < float("inf"):
            self._alarm = asyncio.get_running_loop().call_later(moment - time.time() + 0.01, self.dispatch)

    def _checked(self, prompt: str) -> str:
        if not prompt.strip():
            raise BadInput("the message is empty", "say what to do")
        if len(prompt) > LONGEST_PROMPT:
            raise BadInput("the message is larger than 1 MiB", "put long text in a file of the project")
        return self._queen.vault.mask(prompt)


def _resumption(flight: Flight, mission: Mission) -> str | None:
    """What the bee is told on taking its mission up again, unless that is over."""
    if _is_amended(flight, mission) and (flight.resumption or not flight.stopped.done()):
        return AMENDED
    return flight.resumption if flight.receipt.status in ("interrupted", "skipped") else None


def _is_amended(flight: Flight, mission: Mission) -> bool:
    return flight.order.mission is not None and flight.order.mission.prompt != mission.prompt


def _take_turns(ours: Mission, theirs: Mission, prospects: Mapping[str, _Prospect]) -> bool:
    """Two missions of one chain would each spend all that is left of its budget."""
    if ours.bee == theirs.bee or (ours.chain and ours.chain == theirs.chain):
        return True
    paths = product(prospects[ours.bee].write, prospects[theirs.bee].write)
    return any(covers(one, other) or covers(other, one) for one, other in paths)
