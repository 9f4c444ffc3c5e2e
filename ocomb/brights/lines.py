"""JSON lines from a cell, read in bounded memory."""

from asyncio import StreamReader, sleep
from collections.abc import AsyncIterator

_CHUNK = 64 << 10


async def lines(reader: StreamReader, limit: int) -> AsyncIterator[bytes | None]:
    """Each line, or None for one longer than `limit`, whatever limit the reader was made with."""
    pending, too_long = bytearray(), False
    while chunk := await reader.read(_CHUNK):
        *ended, rest = chunk.split(b"\n")
        for number, piece in enumerate(ended, 1):
            pending += piece
            yield None if too_long or len(pending) > limit else bytes(pending)
            pending, too_long = bytearray(), False
            # Reading from a full buffer never waits, so a flood would have the loop to itself.
            if number % 64 == 0:
                await sleep(0)
        pending += rest
        if len(pending) > limit:
            pending, too_long = bytearray(), True
    if pending or too_long:
        yield None if too_long else bytes(pending)
