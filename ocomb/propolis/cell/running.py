"""A cell, from the moment it is complete until its last process is gone."""

import asyncio
import os
import socket
import time
from collections import deque
from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress
from signal import SIGCONT, SIGKILL, SIGSTOP, SIGTERM

from ocomb.hive.contract import in_seconds
from ocomb.propolis import renames
from ocomb.propolis.cell import gauges, ports
from ocomb.propolis.cell.plan import Ending, Plan, Usage
from ocomb.propolis.cell.scope import Cgroup
from ocomb.propolis.cell.usher import Nurse

GRACE = 2.0
_CHECK_EVERY = 0.25


class Cell:
    """It owns its listeners, and closes them as it ends. `afterwards` is unwound at the same time."""

    def __init__(
        self,
        plan: Plan,
        nurse: Nurse,
        cgroup: Cgroup,
        pid: int,
        listeners: Sequence[int],
        afterwards: AsyncExitStack,
    ) -> None:
        self.plan = plan
        self.pid = pid
        self.enforced = cgroup.enforced()
        self.channel, *others = (afterwards.enter_context(_adopt(fd)) for fd in listeners)
        self.local = {each.getsockname()[1]: each for each in others}
        self.gateway = self.local.pop(plan.doors.gateway_port)
        self.proxy = self.local.pop(plan.doors.proxy_port, None)
        self._nurse = nurse
        self._cgroup = cgroup
        self._afterwards = afterwards
        self._disk = gauges.Disk(plan.mounts, plan.limits.disk, nurse.pid)
        self._started = False
        self._frozen = False
        self._seconds = 0.0
        self._running_since: float | None = None
        self._peak_memory = 0
        self._cut_short = ""
        self._gone = False
        self._wishes: deque[asyncio.Future[list[socket.socket]]] = deque()
        self._ending = asyncio.create_task(self._attend())

    def go(self) -> None:
        if not self._started and not self._cut_short:
            self._started = True
            self._set_clock()
            self._nurse.tell("go")

    async def wait(self) -> Ending:
        return await asyncio.shield(self._ending)

    def signal(self, number: int) -> None:
        """Signal the command's process group, as a terminal would."""
        if not self._gone:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, number)

    async def stop(self, reason: str) -> Ending:
        """End it. The command has a moment to tidy up."""
        if not self._gone:
            self._cut_short = self._cut_short or reason
            self.signal(SIGTERM)
            self.thaw()
            await asyncio.wait([self._ending], timeout=GRACE)
            self._kill(reason)
        return await self.wait()

    def freeze(self) -> None:
        if not self._cut_short:
            self._set_frozen(True)

    def thaw(self) -> None:
        self._set_frozen(False)

    def usage(self) -> Usage:
        memory, cpu_seconds, tasks = gauges.tally(gauges.descendants(self._nurse.pid))
        return Usage(
            memory=self._cgroup.number("memory.current") or memory,
            cpu_seconds=(self._cgroup.counter("cpu.stat", "usage_usec") or 0) / 1e6 or cpu_seconds,
            tasks=self._cgroup.number("pids.current") or tasks,
            seconds=self._elapsed(),
            frozen=self._frozen and self._cgroup.counter("cgroup.events", "frozen") in (1, None),
        )

    async def connect(self, port: int) -> socket.socket:
        """A connection to `port` on the cell's loopback. Raises OSError if nothing listens there."""
        with suppress(OSError):
            return await self._connect(socket.AF_INET, "127.0.0.1", port)
        return await self._connect(socket.AF_INET6, "::1", port)

    async def publish(self, port: int) -> None:
        """Show the cell's `port` on the host's loopback for as long as the cell lives."""
        if self.plan.enclosure != "none" and not self._gone:
            self._afterwards.enter_context(ports.published(port, self.connect))

    async def _connect(self, family: socket.AddressFamily, host: str, port: int) -> socket.socket:
        loop = asyncio.get_running_loop()
        made: list[socket.socket] = []
        if not self._gone:
            self._wishes.append(wish := loop.create_future())
            self._nurse.tell(family)
            made = await wish
        if not made:
            raise ConnectionRefusedError(f"nothing listens on port {port} in the cell")
        try:
            await loop.sock_connect(made[0], (host, port))
        except BaseException:
            made[0].close()
            raise
        return made[0]

    def _set_frozen(self, frozen: bool) -> None:
        if self._gone or frozen == self._frozen:
            return
        self._frozen = frozen
        self._set_clock()
        # systemd 252 refuses to freeze a scope, and from 256 it refuses to stop one that it froze.
        if not self._cgroup.write("cgroup.freeze", int(frozen)):
            gauges.signal_all(self._nurse.pid, SIGSTOP if frozen else SIGCONT)

    def _set_clock(self) -> None:
        self._seconds = self._elapsed()
        self._running_since = time.monotonic() if self._started and not self._frozen else None

    def _elapsed(self) -> float:
        return self._seconds + (time.monotonic() - self._running_since if self._running_since else 0)

    def _kill(self, reason: str) -> None:
        if not self._gone:
            self._cut_short = self._cut_short or reason
            self._nurse.tell("end")
            self.thaw()

    async def _attend(self) -> Ending:
        async with self._afterwards:
            watch = asyncio.create_task(self._watch())
            try:
                exit_code = await self._hear_out()
            finally:
                watch.cancel()
                self._gone = True
                while self._wishes:
                    self._grant([])
            self._cut_short = self._cut_short or await self._excess(routine=False)
            if not isinstance(exit_code, int):
                await self._kill_unattended()
                exit_code = 128 + SIGKILL
            await renames.settled()
            return Ending(exit_code, self._cut_short, self._cgroup.number("memory.peak") or self._peak_memory)

    async def _hear_out(self) -> object:
        while True:
            message, fds = await self._nurse.hear()
            if message != "socket":
                return message
            self._grant([_adopt(fd) for fd in fds])

    def _grant(self, sockets: list[socket.socket]) -> None:
        if not (wish := self._wishes.popleft()).done():
            wish.set_result(sockets)

    async def _kill_unattended(self) -> None:
        self._cut_short = self._cut_short or "it was killed from outside"
        if self._cgroup.write("cgroup.kill", 1):
            while self._cgroup.counter("cgroup.events", "populated"):
                await asyncio.sleep(0.01)

    async def _watch(self) -> None:
        allowed = self.plan.limits.time
        while True:
            await asyncio.sleep(_CHECK_EVERY)
            self._peak_memory = max(self._peak_memory, self._cgroup.number("memory.current") or 0)
            if reason := await self._excess(routine=True):
                return self._kill(reason)
            if allowed and self._elapsed() >= in_seconds(allowed):
                await self.stop(f"it reached its time limit of {allowed}")

    async def _excess(self, *, routine: bool) -> str:
        if excess := self._cgroup.excess(self.plan.limits):
            return excess
        return await asyncio.to_thread(self._disk.walk) if self._disk.needs_walk(routine=routine) else ""


def _adopt(fd: int) -> socket.socket:
    adopted = socket.socket(fileno=fd)
    adopted.setblocking(False)
    return adopted
