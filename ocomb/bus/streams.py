"""Answers that are long, or still being written, travel beside the bus on sockets of their own.

A stream waits for its reader, so it holds one chunk at most. It counts against the limits until the
client has closed it, so a client that never reads cannot pile up descriptors, here or in the bus.
"""

import asyncio
import select
import socket
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, aclosing, suppress

from ocomb.errors import Unavailable
from ocomb.queen.api import Stream
from ocomb.queen.tasks import Tasks

MOST_FOR_A_CLIENT = 64
MOST_IN_ALL = 256


class Streams:
    def __init__(self, tasks: Tasks) -> None:
        self._tasks = tasks
        self._readers: list[str] = []

    async def open(self, client: str, begin: Callable[[], Awaitable[Stream]]) -> socket.socket:
        """Returns the client's end."""
        if self._readers.count(client) >= MOST_FOR_A_CLIENT or len(self._readers) >= MOST_IN_ALL:
            raise Unavailable("too many streams are open", "close those that you no longer read")
        with ExitStack() as held:
            self._readers.append(client)
            held.callback(self._readers.remove, client)
            stream = await begin()
            ours, theirs = socket.socketpair()
            held.enter_context(ours).setblocking(False)
            # While this byte lies unread, closing our end resets theirs: a cut stream cannot pass for whole.
            theirs.send(b"\0")
            self._tasks.start(_serve(stream, ours, held.pop_all()))
        return theirs


async def _serve(stream: Stream, connection: socket.socket, held: ExitStack) -> None:
    """Ends when the client hangs up, however long the stream has been silent."""
    loop = asyncio.get_running_loop()
    with held:
        # That byte keeps the socket readable. With no event asked for, epoll reports a hang-up alone.
        hang_up = held.enter_context(select.epoll())
        hang_up.register(connection, 0)
        pumping = asyncio.create_task(_pump(stream, connection))

        def give_up() -> None:
            loop.remove_reader(hang_up)
            pumping.cancel()

        loop.add_reader(hang_up, give_up)
        held.callback(loop.remove_reader, hang_up)
        await pumping


async def _pump(stream: Stream, connection: socket.socket) -> None:
    with suppress(ConnectionError):
        async with aclosing(stream):
            async for chunk in stream:
                await asyncio.get_running_loop().sock_sendall(connection, chunk)
        connection.recv(1)
        connection.shutdown(socket.SHUT_WR)
        await asyncio.Event().wait()
