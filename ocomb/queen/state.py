"""The hive's one database. Each module creates the tables that it owns."""

import errno
import os
import shutil
import sqlite3
from pathlib import Path

from ocomb.errors import BadSettings
from ocomb.files import NEARLY_FULL

VERSION = 1


class Database(sqlite3.Connection):
    """A commit outlives a crash of the daemon at once, and a power cut after the next `flush`."""

    path: Path

    def flush(self) -> None:
        """Any thread may call it. SQLite has no lock on this file, which closing it would drop."""
        with open(f"{self.path}-wal", "rb") as log:
            os.fdatasync(log)

    def has_room(self) -> bool:
        """Whether its disk can spare some for what is not needed."""
        return shutil.disk_usage(self.path).free >= NEARLY_FULL


def is_disk_failure(error: BaseException | None) -> bool:
    if isinstance(error, OSError):
        return error.errno in (errno.ENOSPC, errno.EDQUOT)
    if isinstance(error, sqlite3.OperationalError):
        return error.sqlite_errorname.startswith(("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_CANTOPEN"))
    return bool(error and is_disk_failure(error.__cause__))


def read_state(path: Path) -> Database:
    """For another process than the daemon."""
    db = sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True, factory=Database)
    db.path = path
    return db


def open_state(path: Path) -> Database:
    try:
        db = sqlite3.connect(path, isolation_level=None, factory=Database)
        (version,) = db.execute("PRAGMA user_version").fetchone()
    except sqlite3.DatabaseError as error:
        raise BadSettings(f"{path} cannot be read: {error}", "restore it from a backup") from None
    if version > VERSION:
        raise BadSettings(f"{path} is in format {version}, which is newer than this ocomb", "upgrade ocomb")
    db.executescript(
        f"PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA user_version = {VERSION}"
    )
    db.path, db.row_factory = path, sqlite3.Row
    return db
