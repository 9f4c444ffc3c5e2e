"""The index of cycles, and of which one last wrote each file. The audit log holds what is signed."""

import asyncio
import json
import os
import sqlite3
from contextlib import closing
from itertools import starmap, takewhile

import msgspec
from msgspec import Struct

from ocomb.errors import BadInput, NotFound
from ocomb.propolis.honey import Harvest
from ocomb.queen.receipts import Fate, Receipt, Status, fingerprint, project_files

LAST = "last"
LONGEST_SUMMARY = 200
_ROWS_AT_ONCE = 200
_TABLES = """
CREATE TABLE IF NOT EXISTS cycles (
    number INTEGER PRIMARY KEY, id TEXT UNIQUE, bee TEXT, summary TEXT, started REAL, ended REAL DEFAULT 0,
    status TEXT DEFAULT 'flying', harvest TEXT DEFAULT 'none', file_count INTEGER DEFAULT 0,
    answer TEXT DEFAULT '', draft BLOB, entries TEXT DEFAULT '[]', shown TEXT DEFAULT ''
);
CREATE INDEX IF NOT EXISTS cycles_flying ON cycles (status) WHERE status = 'flying';
CREATE INDEX IF NOT EXISTS cycles_landed ON cycles (harvest) WHERE harvest = 'landed';
CREATE INDEX IF NOT EXISTS cycles_by_bee ON cycles (bee);
CREATE TABLE IF NOT EXISTS writes (path BLOB PRIMARY KEY, cycle TEXT, fingerprint TEXT) WITHOUT ROWID;
"""


class Summary(Struct, frozen=True):
    """`harvest` says where its changes are now."""

    id: str
    bee: str
    summary: str
    started: float
    ended: float
    status: Status
    harvest: Fate
    file_count: int


_SUMMARY = ", ".join(Summary.__struct_fields__)


class Row(Summary, frozen=True):
    """`entries` are offsets in the audit log. `shown` is the digest last diffed."""

    answer: str
    entries: list[int]
    shown: str


class History:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        # Cycles that someone is seeing through to their receipt.
        self.attended: set[str] = set()
        self._unnoted: dict[bytes, tuple[str, str]] = {}
        db.executescript(_TABLES)

    def new_id(self) -> str:
        while self._db.execute("SELECT 1 FROM cycles WHERE id = ?", (new := os.urandom(4).hex(),)).fetchone():
            pass
        return new

    def begin(self, receipt: Receipt, summary: str) -> None:
        self._db.execute(
            "INSERT INTO cycles (id, bee, summary, started, draft) VALUES (?, ?, ?, ?, ?)",
            (
                receipt.id,
                receipt.bee,
                summary[:LONGEST_SUMMARY],
                receipt.started,
                msgspec.json.encode(receipt),
            ),
        )
        self.attended.add(receipt.id)

    def save_draft(self, receipt: Receipt) -> None:
        """What the receipt will start from if the daemon dies."""
        self.update(receipt.id, draft=msgspec.json.encode(receipt))

    def unfinished(self) -> list[Receipt]:
        rows = self._db.execute("SELECT id, draft FROM cycles WHERE status = 'flying' ORDER BY number")
        return [msgspec.json.decode(draft, type=Receipt) for key, draft in rows if key not in self.attended]

    def end(self, receipt: Receipt, offset: int, answer: str = "") -> None:
        kept = {key: getattr(receipt, key) for key in ("ended", "status", "harvest", "file_count")}
        with self._db:
            self._db.execute("BEGIN")
            self.add_entry(receipt.id, offset)
            self.update(receipt.id, **kept, answer=answer, draft=None)

    def update(self, cycle: str, **columns: object) -> None:
        assignments = ", ".join(f"{column} = ?" for column in columns)
        self._db.execute(f"UPDATE cycles SET {assignments} WHERE id = ?", (*columns.values(), cycle))

    def add_entry(self, cycle: str, offset: int) -> None:
        self._db.execute(
            "UPDATE cycles SET entries = json_insert(entries, '$[#]', ?) WHERE id = ?", (offset, cycle)
        )

    def find(self, prefix: str, *, landed: bool = False) -> Row:
        """`last` is the newest cycle, or with `landed` the newest whose changes are in the honey."""
        if prefix == LAST:
            among = "WHERE harvest = 'landed'" if landed else ""
            rows = self._db.execute(f"SELECT * FROM cycles {among} ORDER BY number DESC LIMIT 1").fetchall()
        else:
            query = "SELECT * FROM cycles WHERE id >= ?1 AND id < ?1 || '~' AND ?1 != '' LIMIT 2"
            rows = self._db.execute(query, (prefix,)).fetchall()
        if not rows:
            missing = f"there is no cycle {prefix}" if prefix != LAST else "no cycle has flown yet"
            raise NotFound("no cycle has landed yet" if landed and prefix == LAST else missing, "ocomb log")
        if len(rows) > 1:
            raise BadInput(f"more than one cycle begins with {prefix}", "type more of the id")
        return msgspec.convert(dict(rows[0]) | {"entries": json.loads(rows[0]["entries"])}, Row)

    def recent(self, most: int, *, before: str = "", bee: str = "") -> list[Summary]:
        """The newest first."""
        conditions = ["1", *(["bee = :bee"] if bee else [])]
        if before:
            conditions.append("number < (SELECT number FROM cycles WHERE id = :before)")
        rows = self._db.execute(
            f"SELECT {_SUMMARY} FROM cycles WHERE {' AND '.join(conditions)}"
            " ORDER BY number DESC LIMIT :most",
            {"most": most, "before": before, "bee": bee},
        )
        return [Summary(*row) for row in rows]

    def since(self, moment: float) -> list[Summary]:
        """The newest first, back to the last that began before `moment`."""
        rows = self._db.execute(f"SELECT {_SUMMARY} FROM cycles ORDER BY number DESC")
        with closing(rows):
            return list(takewhile(lambda cycle: cycle.started >= moment, starmap(Summary, rows)))

    async def note_writes(self, landed: Harvest) -> None:
        """It lets others run meanwhile, and where a later landing overtakes it, the later one counts."""
        writes = {c.path: (landed.id, fingerprint(c.after)) for c in project_files(landed.changes)}
        unnoted, paths = self._unnoted, list(writes)
        unnoted.update(writes)
        for start in range(0, len(paths), _ROWS_AT_ONCE):
            rows = [
                (path, *unnoted.pop(path)) for path in paths[start : start + _ROWS_AT_ONCE] if path in unnoted
            ]
            with self._db:
                self._db.execute("BEGIN")
                self._db.executemany("INSERT OR REPLACE INTO writes VALUES (?, ?, ?)", rows)
            await asyncio.sleep(0)

    def last_write(self, path: bytes) -> tuple[str, str] | None:
        """The cycle, and the fingerprint of what it left."""
        row = self._db.execute("SELECT cycle, fingerprint FROM writes WHERE path = ?", (path,)).fetchone()
        return (row[0], row[1]) if row else None
