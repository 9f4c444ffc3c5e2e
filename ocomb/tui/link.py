"""The command line's blocking client, made fit for an event loop, and the hive's signals."""

import asyncio
import threading
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from jeepney import HeaderFields, MatchRule, message_bus
from jeepney.io.blocking import open_dbus_connection

from ocomb.cli.client import Hive
from ocomb.errors import Unavailable
from ocomb.hive.layout import Layout
from ocomb.wire import OBJECT

RECONNECT_SECONDS = 1
_CHUNK = 256 << 10


class Link:
    """One connection, which makes one call at a time."""

    def __init__(self, layout: Layout) -> None:
        self._hive = Hive(layout)
        self._turn = threading.Lock()

    async def call(self, method: str, *arguments: Any, waking: bool = False) -> Any:
        """A hive that was put to sleep stays so, unless the call is `waking` it."""

        def blocking() -> Any:
            with self._turn:
                try:
                    return (self._hive.call if waking else self._hive.call_if_awake)(method, *arguments)
                except OSError as error:
                    raise Unavailable(f"the hive does not answer: {error}") from None

        return await _in_thread(blocking)

    async def stream(self, method: str, *arguments: Any) -> AsyncIterator[bytes]:
        with (await self.call(method, *arguments)).to_socket() as answer:
            answer.setblocking(False)
            try:
                while chunk := await asyncio.get_running_loop().sock_recv(answer, _CHUNK):
                    yield chunk
                    await asyncio.sleep(0)  # A socket that is always ready would starve the keyboard.
            except ConnectionError:
                raise Unavailable("the hive broke off its answer") from None


async def listen(layout: Layout, heard: Callable[[str, tuple[Any, ...]], None]) -> None:
    """Pass on each signal of the hive. "NameOwnerChanged" says that its daemon may have come or gone."""
    loop = asyncio.get_running_loop()
    owners = MatchRule(type="signal", sender="org.freedesktop.DBus", member="NameOwnerChanged")
    owners.add_arg_condition(0, layout.bus_name)
    rules = owners, MatchRule(type="signal", sender=layout.bus_name, path=OBJECT)

    def receive() -> None:
        with open_dbus_connection(layout.bus_address()) as bus:
            for rule in rules:
                bus.send_and_get_reply(message_bus.AddMatch(rule))
            loop.call_soon_threadsafe(heard, "NameOwnerChanged", ())
            try:
                while True:
                    signal = bus.receive()
                    fields = signal.header.fields
                    if HeaderFields.destination not in fields:  # Anyone can address a signal to us.
                        loop.call_soon_threadsafe(heard, fields[HeaderFields.member], signal.body)
            finally:
                loop.call_soon_threadsafe(heard, "NameOwnerChanged", ())

    while True:
        with suppress(OSError):
            await _in_thread(receive)
        # Without a user manager the bus is the daemon's own, and nothing announces its return.
        await asyncio.sleep(RECONNECT_SECONDS)


def _in_thread(work: Callable[[], Any]) -> asyncio.Future[Any]:
    """Unlike asyncio.to_thread, a call that hangs does not keep the program from ending."""
    outcome: Future[Any] = Future()

    def run() -> None:
        if outcome.set_running_or_notify_cancel():
            try:
                outcome.set_result(work())
            except Exception as error:
                outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return asyncio.wrap_future(outcome)
