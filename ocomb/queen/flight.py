"""A cycle while it lives: what it was ordered, what it holds, and who is watching."""

import asyncio
import os
from collections import deque
from collections.abc import AsyncGenerator, Callable

from msgspec import Struct

from ocomb.egress.client import Grant
from ocomb.hive.contract import Contract
from ocomb.hive.settings import HiveSettings
from ocomb.propolis.cell.running import Cell
from ocomb.propolis.honey import Stage
from ocomb.queen.flighthole import Clearance
from ocomb.queen.inbox import Item
from ocomb.queen.order import Order
from ocomb.queen.receipts import Receipt

STEPS_KEPT = 1000
LONGEST_STEP = 64 << 10


class Step(Struct, frozen=True):
    """A piece of progress: the model's "text", a command's "output", a "tool" call or ocomb's "note"."""

    kind: str
    text: str


class Flight:
    clearance: Clearance
    grant: Grant

    def __init__(self, cycle: str, order: Order, mask: Callable[[str], str]) -> None:
        self.id = cycle
        self.order = order
        asked = order.script or order.summary.encode(errors="surrogateescape")
        self.receipt = Receipt.begun(cycle, order.bee, order.instigators, asked)
        self.cell: Cell | None = None
        self.stage: Stage | None = None
        self.base: Item | None = None
        self.objections: list[str] = []
        self.notices: dict[int, str] = {}
        self.resumption: str | None = None
        self.asides: set[Flight] = set()
        self.stopped: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        self.harvesting = asyncio.Lock()
        self.housed = asyncio.Event()
        self.ended = asyncio.Event()
        self._mask = mask
        self._steps: deque[Step] = deque(maxlen=STEPS_KEPT)
        self._step_count = 0
        self._news = asyncio.Event()

    @property
    def contract(self) -> Contract:
        return self.clearance.contract

    @property
    def settings(self) -> HiveSettings:
        return self.clearance.settings

    async def stop(self, reason: str) -> None:
        """Cut the cycle short, wherever it is. `ended` tells when it has its receipt."""
        if not self.stopped.done():
            self.stopped.set_result(reason)
        for aside in list(self.asides):
            await aside.stop(reason)
        if self.cell:
            await self.cell.stop(reason)

    async def sleep(self, reason: str, resumption: str) -> None:
        """Stop, so that the mission goes on later from this work. The bee is then told `resumption`."""
        if not self.stopped.done() and self.receipt.exit_code is None:
            self.resumption = resumption if self.order.mission else None
            await self.stop(reason)

    def signal(self, number: int) -> bool:
        """Whether there was a command to take it."""
        if self.cell and self.receipt.exit_code is None:
            self.cell.signal(number)
            return True
        return False

    def progress(self, kind: str, text: str) -> None:
        self._steps.append(Step(kind, self._mask(text)[:LONGEST_STEP]))
        self._step_count += 1
        self._news.set()

    async def follow(self) -> AsyncGenerator[Step, None]:
        """The steps so far, then each as it comes. A slow follower misses some, and delays nobody."""
        seen = 0
        while seen < self._step_count or not self.ended.is_set():
            if seen == self._step_count:
                self._news.clear()
                await self._news.wait()
            elif (behind := self._step_count - seen) > len(self._steps):
                seen += behind - len(self._steps)
                yield Step("note", f"{behind - len(self._steps):,} steps are left out")
            else:
                seen += 1
                yield self._steps[-behind]

    def release_console(self) -> None:
        """Until we close our copies, the keeper's end sees no end of file."""
        while self.order.console and self.order.console.stdio:
            os.close(self.order.console.stdio.pop())

    def end(self) -> None:
        self.release_console()
        self.ended.set()
        self._news.set()
