"""Shows a server of a cell on the host's loopback."""

import asyncio
import os
import socket
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress

from ocomb.errors import BadInput, Conflict

MOST_CONNECTIONS = 128

Connect = Callable[[int], Awaitable[socket.socket]]


@contextmanager
def published(port: int, connect: Connect) -> Iterator[None]:
    if not 0 < port < 65536:
        raise BadInput(f"{port} is not a port", "use a number from 1024 to 65535")
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        why = os.strerror(error.errno or 0).lower()
        raise Conflict(f"port {port} cannot be opened on the host: {why}", "choose another port") from None
    listener.setblocking(False)
    loop = asyncio.get_running_loop()
    relays: set[asyncio.Task[None]] = set()

    def accept() -> None:
        with suppress(OSError):
            visitor, _ = listener.accept()
            if len(relays) >= MOST_CONNECTIONS:
                visitor.close()
                return
            relays.add(relay := loop.create_task(_relay(visitor, port, connect)))
            relay.add_done_callback(relays.discard)

    loop.add_reader(listener, accept)
    try:
        yield
    finally:
        loop.remove_reader(listener)
        listener.close()
        for relay in relays:
            # What the server said last may still be on its way.
            loop.call_later(1, relay.cancel)


async def _relay(visitor: socket.socket, port: int, connect: Connect) -> None:
    with visitor, suppress(OSError), await connect(port) as server:
        await asyncio.gather(_pump(visitor, server), _pump(server, visitor))


async def _pump(source: socket.socket, sink: socket.socket) -> None:
    loop = asyncio.get_running_loop()
    source.setblocking(False)
    with suppress(OSError):
        source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while chunk := await loop.sock_recv(source, 1 << 16):
            await loop.sock_sendall(sink, chunk)
            await asyncio.sleep(0)  # Neither call yields while there is data.
    with suppress(OSError):
        sink.shutdown(socket.SHUT_WR)
