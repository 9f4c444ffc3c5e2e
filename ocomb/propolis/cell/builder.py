"""Builds a hive's cells."""

import asyncio
import os
import socket
from contextlib import AsyncExitStack, suppress

from ocomb.dbusnext import MessageBus
from ocomb.errors import Refusal, Unavailable
from ocomb.hive.contract import Enclosure, Limits
from ocomb.propolis import renames
from ocomb.propolis.cell import enclosures, podman, scope, scratches
from ocomb.propolis.cell.nurse import Order
from ocomb.propolis.cell.plan import Doors, Plan
from ocomb.propolis.cell.running import Cell
from ocomb.propolis.cell.scope import Cgroup
from ocomb.propolis.cell.usher import Nurse, Usher

_PATIENCE = 300

Post = tuple[Nurse, Cgroup]


class Cells:
    """Without a `bus` there is no user manager: every wall stands, and no cgroup limit does."""

    def __init__(self, hive_name: str, bus: MessageBus | None) -> None:
        self.live: dict[str, Cell] = {}
        self._hive_name = hive_name
        self._bus = bus
        self._usher = Usher()
        self._spare: tuple[object, asyncio.Task[Post]] | None = None
        self._closed = False
        self._sweeping = asyncio.create_task(scratches.sweep())

    def doors(self, enclosure: Enclosure) -> Doors:
        if enclosure != "none":
            return Doors()
        with socket.create_server(("127.0.0.1", 0)) as probe:
            return Doors(gateway_port=probe.getsockname()[1], channel=f"ocomb-{os.urandom(16).hex()}")

    async def build(self, plan: Plan) -> Cell:
        """A complete cell, whose command has not started."""
        async with AsyncExitStack() as afterwards:
            order = await self._order(plan, afterwards)
            afterwards.callback(self._prepare_spare, plan.limits)
            # A spare may have died while it waited. Nothing has run then, so a new one can try.
            for post in (self._take_spare, self._new_post):
                nurse, cgroup = await post(plan.limits)
                afterwards.callback(nurse.dismiss)
                pid, listeners = await _carry_out(nurse, order, plan)
                if pid is not None:
                    break
            if self._closed:
                raise Unavailable("the hive is stopping")
            if not isinstance(pid, int):
                raise _failure(pid, cgroup.excess(plan.limits))
            afterwards.callback(self.live.pop, plan.name, None)
            cell = self.live[plan.name] = Cell(plan, nurse, cgroup, pid, listeners, afterwards.pop_all())
            return cell

    async def close(self) -> None:
        self._closed = True
        await asyncio.gather(*(cell.stop("the hive was stopped") for cell in self.live.values()))
        if self._spare:
            with suppress(Refusal):
                (await self._spare[1])[0].dismiss()
        self._usher.close()
        await self._sweeping

    async def _order(self, plan: Plan, afterwards: AsyncExitStack) -> Order:
        if plan.enclosure == "bwrap":
            return enclosures.bwrap(plan)
        scratch = await afterwards.enter_async_context(scratches.scratch())
        if plan.enclosure == "podman":
            return await podman.order(plan, scratch)
        return enclosures.none(plan, scratch)

    def _prepare_spare(self, limits: Limits) -> None:
        """Moving a process to a scope takes longer than all the rest, so the next one is moved ahead."""
        if not self._spare and not self._closed:
            self._spare = scope.properties(limits), asyncio.create_task(self._new_post(limits))

    async def _take_spare(self, limits: Limits) -> Post:
        spare, self._spare = self._spare, None
        if spare:
            with suppress(Refusal):
                nurse, cgroup = await spare[1]
                if spare[0] == scope.properties(limits):
                    return nurse, cgroup
                nurse.dismiss()
        return await self._new_post(limits)

    async def _new_post(self, limits: Limits) -> Post:
        nurse = await self._usher.call_nurse()
        if not self._bus:
            return nurse, Cgroup()
        try:
            return nurse, await scope.enter(self._bus, self._hive_name, nurse.pid, limits)
        except BaseException:
            nurse.dismiss()
            raise


async def _carry_out(nurse: Nurse, order: Order, plan: Plan) -> tuple[object, list[int]]:
    nurse.tell(order, plan.stdio)
    with suppress(TimeoutError):
        async with asyncio.timeout(_PATIENCE):
            while (heard := await nurse.hear())[0] == "renames":
                renames.serve(heard[1][0])
            return heard
    raise Unavailable(f"the cell was not ready after {_PATIENCE} s", "does each of its folders answer?")


def _failure(answer: object, excess: str) -> Refusal:
    if isinstance(answer, Refusal) and not excess:
        return answer
    why = excess or "it was killed, perhaps by its memory limit"
    return Unavailable(f"the cell could not be built: {why}", "raise the limit with `ocomb bee edit`")
