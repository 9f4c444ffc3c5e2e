"""The standard streams of a cell that nobody attends."""

import asyncio
import os
from typing import Self

ERRORS_KEPT = 8 << 10


class Pipes:
    """`theirs` are the cell's three ends."""

    async def __aenter__(self) -> Self:
        self._ours: list[asyncio.BaseTransport] = []
        self.theirs: list[int] = []
        self.stdin = await self._writer()
        self.stdout = await self._reader()
        self._stderr = await self._reader()
        return self

    async def __aexit__(self, *_: object) -> None:
        self.release()
        for transport in self._ours:
            transport.close()

    def release(self) -> None:
        """Close our copies of the cell's ends, once it has its own."""
        while self.theirs:
            os.close(self.theirs.pop())

    async def last_errors(self) -> str:
        kept = b""
        while chunk := await self._stderr.read(64 << 10):
            kept = (kept + chunk)[-ERRORS_KEPT:]
        return kept.decode(errors="replace").strip()

    async def _writer(self) -> asyncio.StreamWriter:
        loop, (reading, writing) = asyncio.get_running_loop(), os.pipe()
        self.theirs.append(reading)
        protocol = asyncio.StreamReaderProtocol(asyncio.StreamReader())
        transport, _ = await loop.connect_write_pipe(lambda: protocol, os.fdopen(writing, "wb"))
        self._ours.append(transport)
        return asyncio.StreamWriter(transport, protocol, None, loop)

    async def _reader(self) -> asyncio.StreamReader:
        loop, (reading, writing) = asyncio.get_running_loop(), os.pipe()
        self.theirs.append(writing)
        reader = asyncio.StreamReader()
        transport, _ = await loop.connect_read_pipe(
            lambda: asyncio.StreamReaderProtocol(reader), os.fdopen(reading, "rb")
        )
        self._ours.append(transport)
        return reader
