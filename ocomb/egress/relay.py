"""Moves bytes between two sockets, with a thread for each direction."""

import fcntl
import os
import queue
import select
import socket
import threading
from collections.abc import Callable
from contextlib import suppress

CHUNK = 1 << 16
PIPE_SIZE = 1 << 20
SPARE_THREADS = 32

# Past 64 MiB of pipes in all, the kernel gives every program of this user tiny ones (pipe(7)).
_pipes = threading.Semaphore(16)


class _Crew:
    """Runs every job at once, and keeps a few threads because waking one is cheaper than starting one."""

    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._spare = 0

    def run(self, job: Callable[[], None]) -> None:
        with self._lock:
            if self._spare:
                self._spare -= 1
                self._jobs.put(job)
                return
        try:
            threading.Thread(target=self._work, args=[job], daemon=True).start()
        except RuntimeError as error:
            raise BlockingIOError(str(error)) from None

    def _work(self, job: Callable[[], None]) -> None:
        while True:
            job()
            with self._lock:
                if self._spare == SPARE_THREADS:
                    return
                self._spare += 1
            job = self._jobs.get()


in_thread = _Crew().run


def cut(connection: socket.socket) -> None:
    """End a connection, and wake the threads that wait on it."""
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


def relay(client: socket.socket, server: socket.socket, opening: Callable[[], bytes] = bytes) -> None:
    """Return once both directions have ended. What `opening` returns goes to the server first."""
    client.settimeout(None)
    server.settimeout(None)
    answering = threading.Lock()
    answering.acquire()

    def answer() -> None:
        try:
            _pump(server, client)
        except OSError:
            cut(client)
        finally:
            answering.release()

    in_thread(answer)
    try:
        if first := opening():
            server.sendall(first)
        # A server that has stopped reading may still have an answer on its way.
        with suppress(BrokenPipeError):
            _pump(client, server)
    except BaseException:
        cut(server)
        raise
    finally:
        answering.acquire()


def _pump(source: socket.socket, sink: socket.socket) -> None:
    while data := source.recv(CHUNK):
        sink.sendall(data)
        if len(data) == CHUNK and _pipes.acquire(blocking=False):
            try:
                _splice(source.fileno(), sink.fileno())
            finally:
                _pipes.release()
    with suppress(OSError):
        sink.shutdown(socket.SHUT_WR)


def _splice(source: int, sink: int) -> None:
    """Move a burst without copying it, until the source ends or rests for a second."""
    readable = select.poll()
    readable.register(source, select.POLLIN)
    outlet, inlet = os.pipe()
    try:
        with suppress(PermissionError):
            fcntl.fcntl(inlet, fcntl.F_SETPIPE_SZ, PIPE_SIZE)
        while readable.poll(1000) and (pending := os.splice(source, inlet, PIPE_SIZE)):
            while pending:
                pending -= os.splice(outlet, sink, pending)
    finally:
        os.close(outlet)
        os.close(inlet)
