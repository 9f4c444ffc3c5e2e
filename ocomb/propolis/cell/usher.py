"""The daemon's end of the line to the usher and to each warden. warden.py has the protocol."""

import asyncio
import os
import socket
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import ocomb
from ocomb import processes
from ocomb.errors import Unavailable
from ocomb.propolis.cell import warden


class Warden:
    def __init__(self, line: socket.socket) -> None:
        self.pid = 0
        self._line = line
        self._heard: asyncio.Queue[tuple[Any, list[int]]] = asyncio.Queue()
        asyncio.get_running_loop().add_reader(line, self._listen)

    @property
    def is_waiting(self) -> bool:
        return self._heard.empty()

    def tell(self, message: object, fds: Sequence[int] = ()) -> None:
        """A warden that is gone shows in `hear`."""
        with suppress(OSError):
            warden.send(self._line, message, fds)

    async def hear(self) -> tuple[Any, list[int]]:
        """Its next message, or None if it is gone."""
        return await self._heard.get()

    def dismiss(self) -> None:
        """Hang up. The warden kills whatever is left of its cell, and exits."""
        if self._line.fileno() >= 0:
            asyncio.get_running_loop().remove_reader(self._line)
            self._line.close()
            self._heard.put_nowait((None, []))

    def _listen(self) -> None:
        message, fds = warden.receive(self._line)
        if message is None:
            self.dismiss()
        else:
            self._heard.put_nowait((message, fds))


class Usher:
    """A small process that forks a warden in a millisecond, where a fresh Python takes thirty."""

    def __init__(self) -> None:
        self._line: socket.socket | None = None
        self._process: subprocess.Popen[bytes] | None = None

    async def call_warden(self) -> Warden:
        if self._line is None or self._process is None or self._process.poll() is not None:
            self._line, self._process = self._start()
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs, suppress(ConnectionError):
            warden.send(self._line, "warden", [theirs.fileno()])
        called = Warden(ours)
        try:
            called.pid, _ = await called.hear()
        finally:
            if not called.pid:
                called.dismiss()
        if not called.pid:
            raise Unavailable("the process that builds cells did not start", "the hive's journal says why")
        return called

    def close(self) -> None:
        if self._line and self._process:
            self._line.close()
            self._process.kill()
            self._process.wait()

    def _start(self) -> tuple[socket.socket, subprocess.Popen[bytes]]:
        self.close()
        search = os.pathsep.join([*filter(os.path.isabs, sys.path), str(Path(ocomb.__file__).parents[1])])
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            return ours, processes.start(
                [sys.executable, "-SPc", f"from {warden.__name__} import usher; usher()"],
                env={**processes.PLAIN_ENVIRONMENT, "PYTHONPATH": search},
                stdio=(theirs.fileno(), subprocess.DEVNULL, None),
                detach=True,
            )
