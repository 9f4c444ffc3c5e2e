"""The index of one mind's messages. Each volume is a suffix array of some that follow one another.

Unlike an index of words or trigrams, that finds any part of a word, in any script, and is not slowed by many
messages that almost match. A volume never changes, and any of them can be thrown away at any time.
"""

import heapq
import mmap
import sqlite3
import struct
import sys
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import accumulate, pairwise
from pathlib import Path
from typing import NamedTuple

# Less is soon read, and waits for more.
SMALLEST = 64 << 10
# Suffixes are in order for so many bytes. Longer words are looked up by their rarest part.
DEPTH = 1024
SORTED_AT_ONCE = 1 << 15
# What it costs to read one message, or to sort one place, as the bytes that could be searched in that time.
_OVERHEAD = 200
# UTF-8 never has it, so no match runs from one message into the next.
_END = b"\xff"
_FORMAT = b"volume 1"
_TRAILER = struct.Struct("QQ8s")


class Message(NamedTuple):
    """Its time tells it from a forgotten one that had its number."""

    number: int
    time: float
    cycle: str
    text: str

    @property
    def weight(self) -> int:
        return _OVERHEAD + len(self.text.encode())


def read_messages(
    db: sqlite3.Connection, mind: str, first: int = 0, last: int = sys.maxsize
) -> Iterator[Message]:
    """The newest first."""
    query = "SELECT number, time, cycle, text FROM messages WHERE mind = ? AND number BETWEEN ? AND ?"
    return map(Message._make, db.execute(f"{query} ORDER BY number DESC", (mind, first, last)))


def bind(messages: Sequence[Message]) -> bytes:
    """The content of a volume."""
    texts = [message.text.casefold().encode() + _END for message in messages]
    starts, text = array("Q", accumulate(map(len, texts[:-1]), initial=0)), b"".join(texts)
    numbers, times = array("q", (it.number for it in messages)), array("d", (it.time for it in messages))
    trailer = _TRAILER.pack(len(messages), len(text), _FORMAT)
    return b"".join((text, _sorted_suffixes(text), starts, numbers, times, trailer))


def _sorted_suffixes(text: bytes) -> "array[int]":
    def suffix(at: int) -> bytes:
        return text[at : at + DEPTH]

    places = range(len(text))
    runs = (places[start : start + SORTED_AT_ONCE] for start in places[::SORTED_AT_ONCE])
    return array("I", heapq.merge(*(array("I", sorted(run, key=suffix)) for run in runs), key=suffix))


class Volume:
    def __init__(self, path: Path) -> None:
        with open(path, "rb") as file:
            self._text = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        count, length, format = _TRAILER.unpack(self._text[-_TRAILER.size :])
        edges = list(accumulate((length, 4 * length, 8 * count, 8 * count, 8 * count)))
        if format != _FORMAT or edges[-1] + _TRAILER.size != len(self._text):
            raise ValueError(f"{path} is not a volume")
        suffixes, starts, numbers, times = (memoryview(self._text)[a:b] for a, b in pairwise(edges))
        self._suffixes, self._starts = suffixes.cast("I"), starts.cast("Q")
        self.path, self.numbers, self.times = path, numbers.cast("q"), times.cast("d")

    def holds(self, message: Message) -> bool:
        at = bisect_right(self.numbers, message.number) - 1
        return (self.numbers[at], self.times[at]) == (message.number, message.time)

    def candidates(self, words: str) -> Iterator[int]:
        """The numbers of messages, the newest first."""
        wanted = words.casefold().encode()
        parts = (wanted[max(0, end - DEPTH) : max(end, DEPTH)] for end in range(len(wanted), 0, -DEPTH))
        part, places = min(((part, self._places(part)) for part in parts), key=lambda each: len(each[1]))
        end = len(self._suffixes)
        # The newest of many places are sooner found in the text than by sorting them all.
        floor = max(0, end - _OVERHEAD * len(places))
        while (at := self._text.rfind(part, floor, end)) >= 0:
            number, end = self._message_at(at)
            yield number
        for at in sorted(places, reverse=True) if floor else ():
            if at < end:
                number, end = self._message_at(at)
                yield number

    def _places(self, part: bytes) -> Sequence[int]:
        def head(at: int) -> bytes:
            return self._text[at : at + len(part)]

        first = bisect_left(self._suffixes, part, key=head)
        return self._suffixes[first : bisect_right(self._suffixes, part, first, key=head)]

    def _message_at(self, place: int) -> tuple[int, int]:
        """Its number, and where it starts."""
        at = bisect_right(self._starts, place) - 1
        return self.numbers[at], min(place, self._starts[at])


def volumes(folder: Path) -> list[Volume]:
    """Those that can be read, the newest first."""
    found = []
    with suppress(OSError):
        for path in folder.glob("[0-9]*"):
            with suppress(OSError, ValueError, struct.error):
                found.append(Volume(path))
    return sorted(found, key=lambda volume: -volume.numbers[-1])
