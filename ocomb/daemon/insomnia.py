"""Hold off idle suspend while a cycle flies, through logind. Where there is none, nothing happens."""

import asyncio
import logging
import os

from ocomb import dbusnext
from ocomb.dbusnext import Message
from ocomb.queen.events import CycleEnded, CycleStarted, Event
from ocomb.queen.queen import Queen

SYSTEM_BUS = "unix:path=/run/dbus/system_bus_socket"
# Most cycles are over long before a machine could grow idle.
GRACE = 2


class Insomnia:
    def __init__(self, queen: Queen) -> None:
        self._queen = queen
        self._vigil: asyncio.Task[None] | None = None
        queen.events.subscribe(self._follow)

    def _follow(self, event: Event) -> None:
        if isinstance(event, CycleStarted) and not self._vigil:
            self._vigil = self._queen.tasks.start(self._keep_vigil())
        elif isinstance(event, CycleEnded) and self._vigil and not self._queen.flights:
            self._vigil.cancel()
            self._vigil = None

    async def _keep_vigil(self) -> None:
        await asyncio.sleep(GRACE)
        locks = await self._inhibit()
        try:
            await asyncio.Future()
        finally:
            for lock in locks:
                os.close(lock)

    async def _inhibit(self) -> list[int]:
        why = f"A bee of hive {self._queen.layout.name} is at work"
        login = "org.freedesktop.login1"
        body = ["idle", "ocomb", why, "block"]
        try:
            bus = await dbusnext.connect(SYSTEM_BUS)
        except OSError as error:
            logging.debug("idle suspend is not held off: %s", error)
            return []
        try:
            call = Message(
                login, "/org/freedesktop/login1", f"{login}.Manager", "Inhibit", signature="ssss", body=body
            )
            reply = await bus.call(call)
            return list(reply.unix_fds) if reply else []
        finally:
            dbusnext.close(bus)
