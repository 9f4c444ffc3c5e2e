"""The hive's one database. Each module creates the tables that it owns."""

import sqlite3
from pathlib import Path

from ocomb.errors import BadSettings

VERSION = 1


def open_state(path: Path) -> sqlite3.Connection:
    try:
        db = sqlite3.connect(path, isolation_level=None)
        (version,) = db.execute("PRAGMA user_version").fetchone()
    except sqlite3.DatabaseError as error:
        raise BadSettings(f"{path} cannot be read: {error}", "restore it from a backup") from None
    if version > VERSION:
        raise BadSettings(f"{path} is in format {version}, which is newer than this ocomb", "upgrade ocomb")
    db.executescript(
        f"PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA user_version = {VERSION}"
    )
    db.row_factory = sqlite3.Row
    return db
