"""All that each mind has heard and said, to search and to forget."""

import asyncio
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TypeVar

from msgspec import Struct

from ocomb.queen.concordance import Concordance, Place, pieces
from ocomb.queen.state import Database, is_disk_failure
from ocomb.queen.tasks import Tasks

MOST_FOUND = 100
# What fits in one answer on the bus.
MOST_BYTES_FOUND = 30 << 20
# Fewer are soon read, and wait for the next batch.
PIECES_AT_ONCE = 50
ROWS_AT_ONCE = 500
_TABLES = """
CREATE TABLE IF NOT EXISTS messages (number INTEGER PRIMARY KEY, mind TEXT, cycle TEXT, time REAL, text TEXT);
CREATE INDEX IF NOT EXISTS messages_by_mind ON messages (mind);
"""
Result = TypeVar("Result")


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
    """Reading and indexing happen in threads, so a long history never holds up the hive."""

    def __init__(self, db: Database, indexes: Path, tasks: Tasks) -> None:
        self._db, self._indexes, self._tasks = db, indexes, tasks
        self._turn = threading.Lock()
        self._behind: set[Mind] = set()
        self._indexing: asyncio.Task[None] | None = None
        db.executescript(_TABLES)

    def add(self, mind: Mind, cycle: str, texts: list[str]) -> None:
        rows = [(str(mind), cycle, time.time(), text) for text in texts]
        self._db.executemany("INSERT INTO messages (mind, cycle, time, text) VALUES (?, ?, ?, ?)", rows)
        self.index(mind)

    async def search(self, mind: Mind, words: str) -> list[Said]:
        """The newest first."""
        found = await self._read(mind, lambda transcript: transcript.newest(words))
        self.index(mind)
        return found

    async def forget(self, mind: Mind, words: str) -> int:
        """With no words, everything. Returns how many messages went."""
        rows = await self._read(mind, lambda it: [(number, said.time) for number, said in it.having(words)])
        for start in range(0, len(rows), ROWS_AT_ONCE):
            query = "DELETE FROM messages WHERE number = ? AND time = ?"
            with self._db:
                self._db.execute("BEGIN")
                self._db.executemany(query, rows[start : start + ROWS_AT_ONCE])
            await asyncio.sleep(0)
        # The index still names what is gone, which slows a search only where there is much of it.
        if not words or len(rows) > ROWS_AT_ONCE:
            await self._read(mind, lambda transcript: transcript.concordance.discard())
        self.index(mind)
        return len(rows)

    def index(self, mind: Mind) -> asyncio.Task[None]:
        """Nothing needs to wait for this: what the index lacks is read instead."""
        self._behind.add(mind)
        if not self._indexing or self._indexing.done():
            self._indexing = self._tasks.start(self._catch_up())
        return self._indexing

    async def _catch_up(self) -> None:
        while self._behind:
            if await self._read(mind := self._behind.pop(), _Transcript.index_a_batch):
                self._behind.add(mind)

    async def _read(self, mind: Mind, job: Callable[["_Transcript"], Result]) -> Result:
        concordance = Concordance(self._indexes / f"{mind}.sqlite")

        def attempt() -> Result:
            with closing(self._db.snapshot()) as db:
                return job(_Transcript(db, mind, concordance))

        def work() -> Result:
            with self._turn:
                try:
                    return attempt()
                except sqlite3.DatabaseError as error:
                    if is_disk_failure(error):
                        raise
                concordance.discard()  # It is damaged.
                return attempt()

        return await asyncio.to_thread(work)


class _Transcript:
    """One mind's messages at one moment."""

    def __init__(self, db: Database, mind: Mind, concordance: Concordance) -> None:
        self._db, self._mind, self.concordance = db, str(mind), concordance
        self._reach = concordance.reach()
        # Once the last indexed message is forgotten, or lost to a power cut, others may get its number.
        if [said.time for _, said in self._numbered("=", self._reach.message)] != [self._reach.time]:
            concordance.discard()
            self._reach = Place()

    def having(self, words: str) -> Iterator[tuple[int, Said]]:
        """The newest first."""
        folded = words.casefold()
        return ((number, said) for number, said in self._candidates(words) if folded in said.text.casefold())

    def newest(self, words: str) -> list[Said]:
        found, room = [], MOST_BYTES_FOUND
        for _, said in islice(self.having(words), MOST_FOUND):
            if (room := room - len(said.text.encode())) < 0:
                break
            found.append(said)
        return found

    def index_a_batch(self) -> bool:
        """Returns whether there was one."""
        later = self._numbered(">=", self._reach.message, order="ASC")
        rows = ((number, said.time, said.text) for number, said in later)
        if len(batch := list(islice(pieces(rows, self._reach), PIECES_AT_ONCE))) < PIECES_AT_ONCE:
            return False
        self._db.flush()  # Or a power cut could bring back forgotten messages that the batch leaves out.
        self.concordance.add(batch)
        return True

    def _candidates(self, words: str) -> Iterator[tuple[int, Said]]:
        first_unindexed = self._reach.message if words else 0
        yield from self._numbered(">=", first_unindexed)
        for number in self.concordance.candidates(words) if first_unindexed else ():
            if number < first_unindexed:
                yield from self._numbered("=", number)

    def _numbered(self, relation: str, number: int, order: str = "DESC") -> Iterator[tuple[int, Said]]:
        query = (
            f"SELECT number, cycle, time, text FROM messages WHERE mind = ? AND number {relation} ?"
            f" ORDER BY number {order}"
        )
        return ((row[0], Said(*row[1:])) for row in self._db.execute(query, (self._mind, number)))
