"""Moves bytes between two sockets, with a task for each direction."""

import fcntl
import os
import socket
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from ipaddress import ip_address

from ocomb.egress.loop import CHUNK, FOREVER, READ, WRITE, Stream

PIPE_SIZE = 1 << 20
REST_TIME = 1

# Past 64 MiB of pipes in all, the kernel gives every program of this user tiny ones (pipe(7)).
_pipes = threading.Semaphore(16)


async def relay(
    client: Stream, server: Stream, opening: Callable[[], Awaitable[bytes]] | None = None
) -> None:
    """Return once both directions have ended. What `opening` returns goes to the server first."""
    client.timeout = server.timeout = FOREVER
    client.loop.spawn(answering := _answer(server, client))
    try:
        if opening:
            await server.send(await opening())
        await _pump(client, server)
    except BrokenPipeError:
        pass  # A server that has stopped reading may still have an answer on its way.
    except Exception:
        server.cut()
        await client.loop.join(answering)
        raise
    await client.loop.join(answering)


async def _answer(server: Stream, client: Stream) -> None:
    try:
        await _pump(server, client)
    except OSError:
        client.cut()


async def _pump(source: Stream, sink: Stream) -> None:
    while data := await source.receive():
        await sink.send(data)
        if len(data) == CHUNK and _pipes.acquire(blocking=False):
            try:
                await _splice(source, sink)
            finally:
                _pipes.release()
    with suppress(OSError):
        sink.socket.shutdown(socket.SHUT_WR)


async def _splice(source: Stream, sink: Stream) -> None:
    """Move a burst without copying it, until the source ends or rests."""
    _stop_pacing(sink)
    outlet, inlet = os.pipe()
    try:
        with suppress(PermissionError):
            fcntl.fcntl(inlet, fcntl.F_SETPIPE_SZ, PIPE_SIZE)
        while pending := await _fill(inlet, source):
            while pending:
                try:
                    pending -= os.splice(outlet, sink.socket.fileno(), pending)
                except BlockingIOError:
                    await sink.ready(WRITE, FOREVER)
    finally:
        os.close(outlet)
        os.close(inlet)


def _stop_pacing(sink: Stream) -> None:
    """Loopback has no congestion. Where the system's default is BBR, its timers would halve the speed."""
    with suppress(OSError):
        if ip_address(sink.socket.getpeername()[0]).is_loopback:
            sink.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, b"reno")


async def _fill(inlet: int, source: Stream) -> int:
    try:
        await source.ready(READ, REST_TIME)
    except TimeoutError:
        return 0
    try:
        return os.splice(source.socket.fileno(), inlet, PIPE_SIZE)
    except BlockingIOError:
        return 0  # Only `recv` gets past urgent data.
