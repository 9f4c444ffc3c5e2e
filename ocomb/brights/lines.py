"""JSON lines from a cell, read in bounded memory."""

import json
from asyncio import StreamReader, sleep
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import TypeVar

import msgspec

LONGEST_EVENT = 16 << 20
# Each may become a list or a dict, of 60 bytes and more.
MOST_BRACKETS = 1_000_000
LONGEST_ANSWER = 1 << 20
_CHUNK = 64 << 10

Event = TypeVar("Event")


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


async def events(reader: StreamReader, kind: type[Event]) -> AsyncIterator[Event | None]:
    """Each line that is a `kind`, or None for one too large. Lines of any other shape are passed over."""
    async for line in lines(reader, LONGEST_EVENT):
        if line is None or line.count(b"[") + line.count(b"{") > MOST_BRACKETS:
            yield None
        elif line.startswith(b"{") and (event := _decode(line, kind)) is not None:
            yield event


def _decode(line: bytes, kind: type[Event]) -> Event | None:
    with suppress(ValueError, RecursionError):
        try:
            return msgspec.json.decode(line, type=kind)
        except msgspec.ValidationError:
            return None
        except ValueError:
            # JavaScript cuts text in the middle of a surrogate pair, and writes the half that is left.
            mended = json.dumps(json.loads(line), ensure_ascii=False).encode(errors="replace")
            return msgspec.json.decode(mended, type=kind)
    return None
