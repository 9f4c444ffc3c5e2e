"""Builds a hive's cells."""

import asyncio
import os
import socket
import tempfile
from contextlib import AsyncExitStack, suppress
from pathlib import Path

from ocomb.dbusnext import MessageBus
from ocomb.errors import Refusal, Unavailable
from ocomb.files import remove_tree
from ocomb.hive.contract import Enclosure, Limits
from ocomb.propolis import renames
from ocomb.propolis.cell import enclosures, podman, scope
from ocomb.propolis.cell.plan import Doors, Plan
from ocomb.propolis.cell.running import Cell
from ocomb.propolis.cell.scope import Cgroup
from ocomb.propolis.cell.usher import Usher, Warden
from ocomb.propolis.cell.warden import Order

Post = tuple[Warden, Cgroup]


class Cells:
    """Without a `bus` there is no user manager: every wall stands, and no cgroup limit does."""

    def __init__(self, hive_name: str, bus: MessageBus | None) -> None:
        self.live: dict[str, Cell] = {}
        self._hive_name = hive_name
        self._bus = bus
        self._usher = Usher()
        self._spare: tuple[object, asyncio.Task[Post]] | None = None
        self._closed = False

    async def can_overlay(self, enclosure: Enclosure) -> bool:
        """Every kernel that can furnish a cell has overlays. A given folder may still take none."""
        return enclosure != "none"

    def doors(self, enclosure: Enclosure) -> Doors:
        if enclosure != "none":
            return Doors()
        with socket.create_server(("127.0.0.1", 0)) as probe:
            return Doors(gateway_port=probe.getsockname()[1], channel=f"ocomb-{os.urandom(16).hex()}")

    async def build(self, plan: Plan) -> Cell:
        """A complete cell, whose command has not started."""
        async with AsyncExitStack() as afterwards:
            order = await self._order(plan, afterwards)
            warden, cgroup = await self._take_post(plan.limits)
            afterwards.callback(self._prepare_spare, plan.limits)
            afterwards.callback(warden.dismiss)
            warden.tell(order, plan.stdio)
            pid, descriptors = await warden.hear()
            if pid == "renames":
                renames.serve(descriptors[0])
                pid, descriptors = await warden.hear()
            if isinstance(pid, Refusal):
                raise pid
            if pid is None or self._closed:
                raise Unavailable("the cell was killed while it was being built", "are its limits too low?")
            afterwards.callback(self.live.pop, plan.name, None)
            cell = self.live[plan.name] = Cell(plan, warden, cgroup, pid, descriptors, afterwards.pop_all())
            return cell

    async def close(self) -> None:
        self._closed = True
        await asyncio.gather(*(cell.stop("the hive was stopped") for cell in self.live.values()))
        if self._spare:
            with suppress(Refusal):
                (await self._spare[1])[0].dismiss()
        self._usher.close()

    async def _order(self, plan: Plan, afterwards: AsyncExitStack) -> Order:
        if plan.enclosure == "bwrap":
            return enclosures.bwrap(plan)
        scratch = Path(tempfile.mkdtemp(prefix="ocomb-cell-"))
        afterwards.callback(remove_tree, scratch)
        if plan.enclosure == "podman":
            return await podman.order(plan, scratch, afterwards)
        return enclosures.none(plan, scratch)

    def _prepare_spare(self, limits: Limits) -> None:
        """Moving a process to a scope takes longer than all the rest, so the next one is moved ahead."""
        if not self._spare and not self._closed:
            self._spare = scope.properties(limits), asyncio.create_task(self._new_post(limits))

    async def _take_post(self, limits: Limits) -> Post:
        spare, self._spare = self._spare, None
        if spare:
            with suppress(Refusal):
                warden, cgroup = await spare[1]
                if warden.is_waiting and spare[0] == scope.properties(limits):
                    return warden, cgroup
                warden.dismiss()
        return await self._new_post(limits)

    async def _new_post(self, limits: Limits) -> Post:
        warden = await self._usher.call_warden()
        if not self._bus:
            return warden, Cgroup()
        try:
            return warden, await scope.enter(self._bus, self._hive_name, warden.pid, limits)
        except BaseException:
            warden.dismiss()
            raise
