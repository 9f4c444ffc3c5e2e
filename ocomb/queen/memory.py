"""What a bee takes from one mission to the next. A public bee's memory is apart from a private one's."""

import sqlite3

from ocomb.hive.contract import Contract

MESSAGES_RECALLED = 3
LONGEST_MESSAGE = 16_000
_TABLES = """
CREATE TABLE IF NOT EXISTS messages (
    number INTEGER PRIMARY KEY, bee TEXT, public INTEGER, speaker TEXT, text TEXT
);
CREATE INDEX IF NOT EXISTS messages_by_bee ON messages (bee, public);
CREATE TABLE IF NOT EXISTS sessions (
    bee TEXT, public INTEGER, bright TEXT, session TEXT, PRIMARY KEY (bee, public)
);
CREATE TABLE IF NOT EXISTS notices (bee TEXT, text TEXT);
"""


class Memory:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        db.executescript(_TABLES)

    def session(self, contract: Contract) -> str:
        query = "SELECT session FROM sessions WHERE bee = ? AND public = ? AND bright = ?"
        row = self._db.execute(query, (contract.bee, contract.public, contract.bright)).fetchone()
        return row[0] if row else ""

    def history(self, contract: Contract) -> str:
        query = "SELECT speaker, text FROM messages WHERE bee = ? AND public = ? ORDER BY number DESC LIMIT ?"
        rows = self._db.execute(query, (contract.bee, contract.public, MESSAGES_RECALLED)).fetchall()
        return "\n\n".join(f"{speaker}: {text[:LONGEST_MESSAGE]}" for speaker, text in reversed(rows))

    def remember(self, contract: Contract, prompt: str, answer: str, session: str) -> None:
        who = (contract.bee, contract.public)
        said = [(*who, contract.instigators[-1], prompt), *([(*who, contract.bee, answer)] if answer else [])]
        self._db.executemany("INSERT INTO messages (bee, public, speaker, text) VALUES (?, ?, ?, ?)", said)
        self._db.execute(
            "INSERT OR REPLACE INTO sessions VALUES (?, ?, ?, ?)", (*who, contract.bright, session)
        )

    def tell(self, bee: str, notice: str) -> None:
        """Put something before the bee's next prompt."""
        self._db.execute("INSERT INTO notices VALUES (?, ?)", (bee, notice))

    def notices(self, bee: str) -> dict[int, str]:
        return dict(self._db.execute("SELECT rowid, text FROM notices WHERE bee = ?", (bee,)))

    def delivered(self, notices: dict[int, str]) -> None:
        self._db.executemany("DELETE FROM notices WHERE rowid = ?", [(key,) for key in notices])

    def forget(self, bee: str) -> None:
        for table in ("messages", "sessions", "notices"):
            self._db.execute(f"DELETE FROM {table} WHERE bee = ?", (bee,))
