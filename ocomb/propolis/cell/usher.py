"""The daemon's end of the line to the usher and to each nurse. nurse.py has the protocol."""

import asyncio
import socket
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from ocomb import processes
from ocomb.errors import Unavailable
from ocomb.propolis.cell import nurse


class Nurse:
    def __init__(self, line: socket.socket) -> None:
        self.pid = 0
        self._line = line
        self._heard: asyncio.Queue[tuple[Any, list[int]]] = asyncio.Queue()
        asyncio.get_running_loop().add_reader(line, self._listen)

    def tell(self, message: object, fds: Sequence[int] = ()) -> None:
        """A nurse that is gone shows in `hear`."""
        with suppress(OSError):
            nurse.send(self._line, message, fds)

    async def hear(self) -> tuple[Any, list[int]]:
        """Its next message, or None if it is gone."""
        return await self._heard.get()

    def dismiss(self) -> None:
        """Hang up. The nurse kills whatever is left of its cell, and exits."""
        if self._line.fileno() >= 0:
            asyncio.get_running_loop().remove_reader(self._line)
            self._line.close()
            self._heard.put_nowait((None, []))

    def _listen(self) -> None:
        message, fds = nurse.receive(self._line)
        if message is None:
            self.dismiss()
        else:
            self._heard.put_nowait((message, fds))


class Usher:
    """A small process that forks a nurse in a millisecond, where a fresh Python takes thirty."""

    def __init__(self) -> None:
        self._running: tuple[socket.socket, subprocess.Popen[bytes]] | None = None

    async def call_nurse(self) -> Nurse:
        for _ in range(2):
            asked = self._running = self._running or _start()
            if called := await _call(asked[0]):
                return called
            if self._running is asked:
                self.close()
        raise Unavailable("the process that builds cells did not start", "the hive's journal says why")

    def close(self) -> None:
        if self._running:
            (line, process), self._running = self._running, None
            line.close()
            process.kill()
            process.wait()


def _start() -> tuple[socket.socket, subprocess.Popen[bytes]]:
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs:
        return ours, processes.start(
            [sys.executable, "-SPc", f"from {nurse.__name__} import usher; usher()"],
            env=processes.python_environment(),
            stdio=(theirs.fileno(), subprocess.DEVNULL, None),
            detach=True,
        )


async def _call(usher: socket.socket) -> Nurse | None:
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs, suppress(ConnectionError):
        nurse.send(usher, "nurse", [theirs.fileno()])
    called = Nurse(ours)
    try:
        called.pid, _ = await called.hear()
    except asyncio.CancelledError:
        called.dismiss()
        raise
    return called if called.pid else None
