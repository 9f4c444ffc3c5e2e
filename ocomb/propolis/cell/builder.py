"""Builds a hive's cells.

A scope and bwrap's namespaces take longer than all the rest, so a spare has them ready. It cannot be
stale: it serves only an equal wish, and all that its cell will see is mounted once its cycle is due.
"""

import asyncio
import os
import socket
from collections.abc import Iterator
from contextlib import AsyncExitStack, contextmanager, suppress
from typing import NamedTuple

from ocomb.dbusnext import MessageBus, Variant
from ocomb.errors import Refusal, Unavailable
from ocomb.hive.contract import Enclosure
from ocomb.propolis import renames
from ocomb.propolis.cell import enclosures, podman, scope, scratches
from ocomb.propolis.cell.nurse import Order, Walls
from ocomb.propolis.cell.plan import Doors, Plan
from ocomb.propolis.cell.running import Cell
from ocomb.propolis.cell.scope import Cgroup
from ocomb.propolis.cell.usher import Nurse, Usher

_PATIENCE = 300
_HEAD_START = 0.02  # A short cycle has its receipt before the next spare competes with it.


class _Wish(NamedTuple):
    """What can be done ahead. Only bwrap's walls are the same for every cycle."""

    limits: dict[str, Variant]
    walls: Walls | None


class _Post(NamedTuple):
    """A nurse in its scope."""

    wish: _Wish
    nurse: Nurse
    cgroup: Cgroup


class Cells:
    """Without a `bus` there is no user manager: every wall stands, and no cgroup limit does."""

    def __init__(self, hive_name: str, bus: MessageBus | None) -> None:
        self.live: dict[str, Cell] = {}
        self._hive_name = hive_name
        self._bus = bus
        self._usher = Usher()
        self._spare: _Post | None = None
        self._promised: dict[str, _Post] = {}
        self._preparing: asyncio.Task[None] | None = None
        self._closed = False
        self._sweeping = asyncio.create_task(scratches.sweep())

    def doors(self, enclosure: Enclosure) -> Doors:
        if enclosure != "none":
            return Doors()
        with socket.create_server(("127.0.0.1", 0)) as probe:
            return Doors(gateway_port=probe.getsockname()[1], channel=f"ocomb-{os.urandom(16).hex()}")

    @contextmanager
    def expecting(self, name: str) -> Iterator[None]:
        """The plan `name` is about to be built. The spare mounts the system while its honey is staged."""
        if spare := self._take_spare():
            self._promised[name] = spare
        try:
            yield
        finally:
            if unused := self._promised.pop(name, None):
                unused.nurse.dismiss()

    async def build(self, plan: Plan) -> Cell:
        """A complete cell, whose command has not started."""
        async with AsyncExitStack() as afterwards:
            walls, order = await self._order(plan, afterwards)
            wish = _Wish(scope.properties(plan.limits), walls if walls.is_bwrap else None)
            spare = self._promised.pop(plan.name, None) or self._take_spare()
            if spare and spare.wish != wish:
                spare.nurse.dismiss()
                spare = None
            # Until it has taken the order a spare has touched nothing, so a new nurse can stand in.
            for ready in (spare, None):
                _, nurse, cgroup = post = ready or _due(await self._new_post(wish))
                afterwards.callback(nurse.dismiss)
                answer, fds = await _offer(post, walls, order, plan)
                if answer == "taken" or not ready:
                    break
                nurse.dismiss()
            if answer == "taken":
                for listener in fds:
                    renames.serve(listener)
                answer, fds = await _hear(nurse)
            if self._closed:
                raise Unavailable("the hive is stopping")
            if not isinstance(answer, int):
                raise _failure(answer, cgroup.excess(plan.limits))
            if not self._preparing or self._preparing.done():
                self._preparing = asyncio.create_task(self._prepare_spare(wish))
            afterwards.callback(self.live.pop, plan.name, None)
            cell = self.live[plan.name] = Cell(plan, nurse, cgroup, answer, fds, afterwards.pop_all())
            return cell

    async def close(self) -> None:
        self._closed = True
        await asyncio.gather(*(cell.stop("the hive was stopped") for cell in self.live.values()))
        if self._preparing:
            await self._preparing
        if self._spare:
            self._spare.nurse.dismiss()
        self._usher.close()
        await self._sweeping

    async def _order(self, plan: Plan, afterwards: AsyncExitStack) -> tuple[Walls, Order]:
        if plan.enclosure == "bwrap":
            return enclosures.bwrap(plan)
        scratch = await afterwards.enter_async_context(scratches.scratch())
        if plan.enclosure == "podman":
            return await podman.order(plan, scratch)
        return enclosures.none(plan, scratch)

    async def _prepare_spare(self, wish: _Wish) -> None:
        await asyncio.sleep(_HEAD_START)
        if not self._spare and not self._closed:
            with suppress(Refusal, OSError):
                self._spare = await self._new_post(wish)

    def _take_spare(self) -> _Post | None:
        spare, self._spare = self._spare, None
        return spare and _due(spare)

    async def _new_post(self, wish: _Wish) -> _Post:
        nurse, cgroup = await self._usher.call_nurse(), Cgroup()
        try:
            if self._bus:
                cgroup = await scope.enter(self._bus, self._hive_name, nurse.pid, wish.limits)
        except BaseException:
            nurse.dismiss()
            raise
        if wish.walls:
            nurse.tell(wish.walls)
        return _Post(wish, nurse, cgroup)


def _due(post: _Post) -> _Post:
    if post.wish.walls:
        post.nurse.tell("due")
    return post


async def _offer(post: _Post, walls: Walls, order: Order, plan: Plan) -> tuple[object, list[int]]:
    nurse = post.nurse
    if not post.wish.walls:
        nurse.tell(walls)
        nurse.tell("due")
    nurse.tell(order, plan.stdio)
    return await _hear(nurse)


async def _hear(nurse: Nurse) -> tuple[object, list[int]]:
    with suppress(TimeoutError):
        async with asyncio.timeout(_PATIENCE):
            return await nurse.hear()
    raise Unavailable(f"the cell was not ready after {_PATIENCE} s", "does each of its folders answer?")


def _failure(answer: object, excess: str) -> Refusal:
    if isinstance(answer, Refusal) and not excess:
        return answer
    why = excess or "it was killed, perhaps by its memory limit"
    return Unavailable(f"the cell could not be built: {why}", "raise the limit with `ocomb bee edit`")
