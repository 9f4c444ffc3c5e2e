"""The queen: everything that one awake hive holds, and the door by which cycles come in."""

import asyncio
import logging
import sys
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, suppress
from weakref import WeakValueDictionary

from ocomb.dbusnext import MessageBus
from ocomb.egress.client import Egress
from ocomb.errors import BadSettings, Refusal, Unavailable
from ocomb.gateway import Gateway
from ocomb.hive.contract import in_bytes, in_seconds
from ocomb.hive.layout import Layout
from ocomb.hive.parsing import parse_hive
from ocomb.propolis.audit import AuditLog
from ocomb.propolis.cell.builder import Cells
from ocomb.propolis.honey import Honey
from ocomb.propolis.seals import Seals
from ocomb.propolis.vault import Vault
from ocomb.queen import cycle, harvests, recovery
from ocomb.queen.budgets import Budgets
from ocomb.queen.environment import GitIdentity
from ocomb.queen.events import Alert, CycleStarted, Events, Grade
from ocomb.queen.flight import Flight
from ocomb.queen.heartbeat import Heartbeat
from ocomb.queen.history import History
from ocomb.queen.inbox import Inbox
from ocomb.queen.memory import Memory
from ocomb.queen.missions import WOKEN, Missions
from ocomb.queen.order import Order
from ocomb.queen.passphrase import Trust
from ocomb.queen.settings import SealedSettings
from ocomb.queen.state import is_disk_failure, open_state
from ocomb.queen.tasks import Tasks
from ocomb.queen.warden import Warden
from ocomb.queen.weather import Weather

TIDY_SECONDS = 60
MOST_THREADS = 256
SWITCH_SECONDS = 0.0002


class Queen:
    """`manager` is the bus on which the systemd user manager answers, if there is one."""

    def __init__(self, layout: Layout, manager: MessageBus | None) -> None:
        try:
            settings = parse_hive(layout.settings.read_bytes(), layout.settings)
        except OSError as error:
            raise BadSettings(f"{layout.settings}: {error.strerror}", "restore it from a backup") from None
        self.layout = layout
        self.managed = manager is not None
        self.since = time.time()
        self.tasks = Tasks()
        self.events = Events()
        self.vault = Vault(layout)
        self.seals = Seals(layout, self.vault)
        self.audit = AuditLog(layout, self.vault)
        self.settings = SealedSettings(layout, self.seals)
        self.db = open_state(layout.state)
        self.history = History(self.db)
        self.inbox = Inbox(self.db, self.events)
        self.memory = Memory(self)
        self.weather = Weather(self)
        self.missions = Missions(self)
        self.heartbeat = Heartbeat(self)
        self.trust = Trust(self.vault)
        self.budgets = Budgets(self.db)
        self.cells = Cells(layout.name, manager)
        self.egress = Egress(managed=self.managed)
        self.gateway = Gateway()
        self.git_identity = GitIdentity()
        self.flights: dict[str, Flight] = {}
        self._settling: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        # Set by the daemon, since the queen does not import her faces.
        self.open_dashboard: Callable[[], Awaitable[str]] | None = None
        self.warden = Warden(self)
        self._honey = Honey(settings.honey_folder(layout), layout.harvests)
        self._opening = asyncio.Lock()
        self.needs_recovery = True
        self._closing = self._announced = False
        self._tidying: asyncio.Task[None] | None = None
        self._tidied = float("-inf")

    async def wake(self) -> None:
        """Settle a landing that a crash interrupted, which needs no key. The rest waits for the vault."""
        # Harvests that wait for a large one each keep a thread. And while that one computes, every system
        # call of another thread costs a whole switch interval.
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(MOST_THREADS))
        sys.setswitchinterval(SWITCH_SECONDS)
        with suppress(Refusal):  # Each use of the honey tries again, and tells whoever asked.
            await asyncio.to_thread(self._honey.recover)
        self.tasks.start(self.heartbeat.run())

    async def unlocked(self, passphrase: str | None = None, *, widening: bool = False) -> None:
        """Await this before whatever signs or reads a secret. Raises Locked, naming the way out.

        What is `widening` rights, or landing held work, also needs the hive's passphrase if it has one.
        """
        if self.needs_recovery:
            await self._open(passphrase)
        if widening:
            self.trust.require()

    @property
    def is_open(self) -> bool:
        return not self.needs_recovery and not self._closing

    async def _open(self, passphrase: str | None) -> None:
        await asyncio.to_thread(self.vault.unlock, passphrase)
        async with self._opening:
            if not self._announced:
                self._announced = bool(self.audit.append("awake"))
            if self.needs_recovery:
                await recovery.recover(self)
                self.missions.recover()
                self.needs_recovery = False
                self.heartbeat.prod()

    async def try_unlock(self) -> str:
        """Returns what is in the way, or ""."""
        try:
            await self.unlocked()
        except Exception as error:
            refusal = self.as_refusal(error)
            return f"{refusal.message}: {refusal.hint}"
        return ""

    def honey(self) -> Honey:
        """It follows the sealed setting, so that a project can be moved."""
        with suppress(Refusal):
            # Never a second Honey, which would take a landing that is alive for an interrupted one.
            self._honey.folder = self.settings.hive().honey_folder(self.layout)
        return self._honey

    def settling(self, name: str) -> asyncio.Lock:
        """Held while the keeper's word changes a cycle's work or a bee, so that nobody sees half of it."""
        return self._settling.setdefault(name, asyncio.Lock())

    def begin(self, order: Order, id: str = "") -> Flight:
        """A cycle is due. The caller has awaited `unlocked`."""
        if self._closing:
            raise Unavailable("the hive is stopping", "ocomb awake start")
        flight = Flight(id or self.history.new_id(), order, self.vault.mask)
        summary = self.vault.mask(order.summary).encode(errors="backslashreplace").decode()
        self.history.begin(flight.receipt, summary)
        self.flights[flight.id] = flight
        self.tasks.start(cycle.live(self, flight))
        self.events.emit(CycleStarted(flight.id, order.bee))
        return flight

    def alert(self, grade: Grade, summary: str, body: str = "", item: str = "") -> None:
        logging.log(logging.INFO if grade == "note" else logging.WARNING, "%s: %s", summary, body)
        self.events.emit(Alert(grade, self.vault.mask(summary), self.vault.mask(body), item))

    def as_refusal(self, error: Exception) -> Refusal:
        """What a caller is told. A traceback is for the journal."""
        if is_disk_failure(error):
            self.needs_recovery = True
            return Unavailable(
                f"the disk is full, or failing: {error}", "make room, and the hive takes up its work"
            )
        if isinstance(error, Refusal):
            return error
        logging.error("%s", error, exc_info=error)
        if isinstance(error, OSError):
            return Unavailable(self.vault.mask(str(error)))
        return Refusal(
            f"ocomb has a fault ({type(error).__name__})", f"journalctl --user -u {self.layout.unit}"
        )

    def tidy(self) -> None:
        """Drop what undo no longer keeps. Only a landing adds to it, so an idle hive needs no timer."""
        if not self._tidying:
            self._tidying = self.tasks.start(self._prune_soon())

    async def _prune_soon(self) -> None:
        await asyncio.sleep(self._tidied + TIDY_SECONDS - time.monotonic())
        self._tidying, self._tidied = None, time.monotonic()
        landing = self.settings.hive().landing
        kept = {item.id for item in self.inbox.items(harvests.KIND)} | set(self.flights)
        await asyncio.to_thread(
            self._honey.prune, in_seconds(landing.keep_for), in_bytes(landing.keep_size), kept
        )

    async def close(self) -> None:
        self._closing = True
        flights = list(self.flights.values())
        await asyncio.gather(*(flight.sleep("the hive was stopped", WOKEN) for flight in flights))
        await asyncio.gather(*(flight.stop("the hive was stopped") for flight in flights))
        await asyncio.gather(*(flight.ended.wait() for flight in flights))
        async with self._opening, AsyncExitStack() as settled:
            for lock in list(self._settling.values()):
                await settled.enter_async_context(lock)
            for part in (self.warden, self.cells, self.egress, self.gateway):
                await part.close()
            if self._announced:
                self.audit.append("asleep", durable=True)
