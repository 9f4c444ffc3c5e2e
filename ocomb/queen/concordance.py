"""An index of one mind's messages, which names the few that may hold some words.

It keeps hashes of short runs of bytes, so it knows any part of a word, in any script. It is made from the
messages alone, and can be thrown away at any time.
"""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import groupby
from pathlib import Path
from typing import NamedTuple
from zlib import crc32

VERSION = 1
# SQLite's own trigrams find nothing shorter, and too many messages have all those of a common phrase.
_RUNS = (1, 2, 3, 4, 8)
_HASH_MASK = (1 << 22) - 1
PIECE = 2048
# Pieces overlap by as many bytes of the words as are looked up.
OVERLAP = 256
_MOST_PROBES = 32
_TABLES = f"""
CREATE TABLE IF NOT EXISTS pieces (id INTEGER PRIMARY KEY, message INTEGER, time REAL, end INTEGER);
CREATE VIRTUAL TABLE IF NOT EXISTS runs USING fts5 (hashes, content='', columnsize=0, detail=none);
PRAGMA user_version = {VERSION};
"""


class Place(NamedTuple):
    """A point within a message. Its time tells it from another that had its number."""

    message: int = 0
    time: float = 0
    end: int = 0


def pieces(messages: Iterable[tuple[int, float, str]], after: Place) -> Iterator[tuple[Place, bytes]]:
    """Cut messages short, so that a long one is neither slow to add nor a candidate for all words."""
    for number, time, text in messages:
        folded = text.casefold().encode()
        for start in range(after.end if number == after.message else 0, len(folded), PIECE):
            yield Place(number, time, start + PIECE), folded[start : start + PIECE + OVERLAP]


class Concordance:
    def __init__(self, path: Path) -> None:
        self._path = path

    def reach(self) -> Place:
        """How far the messages have been added."""
        if not self._path.exists():
            return Place()
        with closing(sqlite3.connect(self._path)) as db:
            if db.execute("PRAGMA user_version").fetchone() != (VERSION,):
                return Place()
            query = "SELECT message, time, end FROM pieces ORDER BY id DESC LIMIT 1"
            return Place(*db.execute(query).fetchone() or ())

    def add(self, batch: Iterable[tuple[Place, bytes]]) -> None:
        self._path.parent.mkdir(mode=0o700, exist_ok=True)
        with closing(sqlite3.connect(self._path)) as db, db:
            db.executescript(f"BEGIN; {_TABLES}")
            for place, piece in batch:
                id = db.execute("INSERT INTO pieces VALUES (NULL, ?, ?, ?)", place).lastrowid
                runs = {piece[at : at + size] for size in _RUNS for at in range(len(piece) - size + 1)}
                db.execute("INSERT INTO runs (rowid, hashes) VALUES (?, ?)", (id, _hashes(runs)))

    def candidates(self, words: str) -> Iterator[int]:
        """The numbers of messages, the newest first."""
        head = words.casefold().encode()[:OVERLAP]
        size = max(size for size in _RUNS if size <= len(head))
        starts = range(len(head) - size, -1, -1)[:: 1 + (len(head) - 1) // _MOST_PROBES]
        probes = _hashes(head[at : at + size] for at in starts)
        query = (
            "SELECT message FROM runs CROSS JOIN pieces ON id = runs.rowid"
            " WHERE runs MATCH ? ORDER BY runs.rowid DESC"
        )
        with closing(sqlite3.connect(self._path)) as db:
            for (message,), _ in groupby(db.execute(query, (probes,))):
                yield message

    def discard(self) -> None:
        for suffix in ("", "-journal"):
            Path(f"{self._path}{suffix}").unlink(missing_ok=True)


def _hashes(runs: Iterable[bytes]) -> str:
    return " ".join(f"{crc32(run) & _HASH_MASK:x}" for run in runs)
