"""All that each mind has heard and said, to search and to forget."""

import asyncio
import json
import os
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import accumulate, islice
from pathlib import Path
from subprocess import Popen
from typing import NamedTuple

from msgspec import Struct

from ocomb import processes
from ocomb.files import remove_tree
from ocomb.queen.concordance import SMALLEST, Message, Volume, read_messages, volumes
from ocomb.queen.state import Database
from ocomb.queen.tasks import Tasks

MOST_FOUND = 100
# What fits in one answer on the bus.
MOST_BYTES_FOUND = 30 << 20
_MEEKLY = ("nice", "-n19")
_BINDER = ("setpriv", "--pdeathsig=KILL", sys.executable, "-SPm", "ocomb.queen.binder")
_TABLES = """
CREATE TABLE IF NOT EXISTS messages (number INTEGER PRIMARY KEY, mind TEXT, cycle TEXT, time REAL, text TEXT);
CREATE INDEX IF NOT EXISTS messages_by_mind ON messages (mind);
"""


class Mind(NamedTuple):
    bee: str
    public: bool

    def __str__(self) -> str:
        return f"{self.bee}.public" if self.public else self.bee


class Said(Struct, frozen=True):
    cycle: str
    time: float
    text: str


class Transcripts:
    """Nothing waits for an index: the messages that it lacks are read instead."""

    def __init__(self, db: Database, concordances: Path, tasks: Tasks) -> None:
        self._db, self._concordances, self._tasks = db, concordances, tasks
        self._outdated: set[Mind] = set()
        self._checked: set[Mind] = set()
        self._binders: dict[str, Popen[bytes]] = {}
        self.binding: asyncio.Task[None] | None = None
        db.executescript(_TABLES)

    def add(self, mind: Mind, cycle: str, texts: list[str]) -> None:
        rows = [(str(mind), cycle, time.time(), text) for text in texts]
        self._db.executemany("INSERT INTO messages (mind, cycle, time, text) VALUES (?, ?, ?, ?)", rows)
        self._rebind_if_behind(mind)

    def search(self, mind: Mind, words: str) -> list[Said]:
        """The newest first."""
        found, room = [], MOST_BYTES_FOUND
        for message in islice(self._having(mind, words), MOST_FOUND):
            if (room := room - len(message.text.encode())) < 0:
                break
            found.append(Said(message.cycle, message.time, message.text))
        self._rebind_if_behind(mind)
        return found

    def forget(self, mind: Mind, words: str) -> int:
        """With no words, everything. Returns how many messages went."""
        if words:
            numbers = json.dumps([message.number for message in self._having(mind, words)])
            query = "DELETE FROM messages WHERE number IN (SELECT value FROM json_each(?))"
            forgotten = self._db.execute(query, (numbers,)).rowcount
        else:
            if binder := self._binders.get(str(mind)):  # It would write out what it has read.
                binder.kill()
            with suppress(OSError):  # First, for the room that it makes.
                remove_tree(self._concordances / str(mind))
            forgotten = self._db.execute("DELETE FROM messages WHERE mind = ?", (str(mind),)).rowcount
        if forgotten:
            self._rebind(mind)
        return forgotten

    def _having(self, mind: Mind, words: str) -> Iterator[Message]:
        folded = words.casefold()
        return (message for message in self._candidates(mind, words) if folded in message.text.casefold())

    def _candidates(self, mind: Mind, words: str) -> Iterator[Message]:
        if not words:
            yield from read_messages(self._db, str(mind))
            return
        for message, volume in self._walk(mind):
            if not volume:
                yield message
                continue
            for number in volume.candidates(words):
                if number <= message.number:
                    yield from read_messages(self._db, str(mind), number, number)

    def _walk(self, mind: Mind) -> Iterator[tuple[Message, Volume | None]]:
        """From the newest message back. With one that a volume holds comes that volume, for the rest of it.

        So no volume is trusted beyond the newest of its messages that is still there. Later numbers may have
        been given out again.
        """
        last = sys.maxsize
        for volume in volumes(self._concordances / str(mind)):
            for message in read_messages(self._db, str(mind), volume.numbers[0], last):
                if volume.holds(message):
                    yield message, volume
                    break
                yield message, None
            last = min(last, volume.numbers[0] - 1)
        yield from ((message, None) for message in read_messages(self._db, str(mind), last=last))

    def _rebind_if_behind(self, mind: Mind) -> None:
        unbound = accumulate(message.weight for message, volume in self._walk(mind) if not volume)
        is_behind = any(weight >= SMALLEST for weight in unbound) and self._db.has_room()
        # The last daemon may have stopped before forgotten words were out of the index.
        if is_behind or (mind not in self._checked and os.path.isdir(self._concordances / str(mind))):
            self._rebind(mind)

    def _rebind(self, mind: Mind) -> None:
        self._outdated.add(mind)
        self._checked.add(mind)
        if not self.binding or self.binding.done():
            self.binding = self._tasks.start(self._run_binders())

    async def _run_binders(self) -> None:
        while self._outdated:
            mind = str(self._outdated.pop())
            argv = [*_MEEKLY, *_BINDER, str(self._db.path), str(self._concordances / mind), mind]
            binder = self._binders[mind] = processes.start(argv, env=processes.python_environment())
            try:
                await asyncio.to_thread(binder.wait)
            finally:
                self._binders.pop(mind).kill()
