"""`capabilities.sqlite`: capabilities, the profiles of models, and rules.

Anyone may change the file at any time, with the sqlite3 shell or by replacing it. So no connection
stays open, and what was read is reused only while the file is provably the same.
"""

import os
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from ocomb.errors import BadInput, BadSettings, NotFound, Refusal
from ocomb.files import write_file
from ocomb.guard.rules import FILES, SCOPES, SHELL, WEB, Rule, Rules

Row = TypeVar("Row")

VERSION = 1
MOST_RULES = 10_000
# Two writes within one tick of the file system's clock leave the same time stamps.
_SETTLING_NS = 2_000_000_000

SCHEMA = """
CREATE TABLE capabilities (
    name        TEXT PRIMARY KEY,
    category    TEXT NOT NULL,
    proficiency TEXT,
    constraints TEXT,
    active      INTEGER DEFAULT 0
);
CREATE TABLE provider_profiles (
    provider    TEXT NOT NULL,
    model       TEXT NOT NULL,
    capability  TEXT NOT NULL REFERENCES capabilities(name),
    proficiency TEXT NOT NULL,
    max_context INTEGER,
    latency_p95 INTEGER,
    cost_per_1k REAL,
    UNIQUE(provider, model, capability)
);
CREATE TABLE auth_rules (
    capability  TEXT NOT NULL,
    pattern     TEXT NOT NULL,
    decision    TEXT NOT NULL,
    reason      TEXT,
    priority    INTEGER DEFAULT 0
);
"""

# Refusals only: a default that asked could outrank, and so soften, a refusal of the keeper's.
DEFAULT_RULES = tuple(
    Rule(SHELL, pattern, "deny", reason, 100)
    for pattern, reason in (
        (r"^rm (.* )?(/|~/?|\$HOME/?|\$\{HOME\}/?)\*?( |$)", "it would erase the root or the home folder"),
        (r"^git push (.* )?(--force|--mirror|-[a-z]*f[a-z]*|\+\S+)( |$)", "a forced push destroys history"),
        (r"^((mkfs\S*|wipefs) (.* )?/dev/|dd .*of=/dev/(sd|vd|nvme|mmcblk))", "it would overwrite a disk"),
    )
)


class Constraints(Struct, frozen=True):
    """The keys of `constraints` that the gate enforces. Any other is advice."""

    bees: tuple[str, ...] | None = None
    not_bees: tuple[str, ...] = ()
    brights: tuple[str, ...] | None = None
    tools: tuple[str, ...] = ()


class Capability(Struct, frozen=True):
    name: str
    category: str
    proficiency: str
    written: str
    active: bool
    constraints: Constraints


class Profile(Struct, frozen=True):
    provider: str
    model: str
    capability: str
    proficiency: str
    max_context: int | None
    latency_p95: int | None
    cost_per_1k: float | None


class Snapshot(Struct, frozen=True):
    capabilities: dict[str, Capability]
    profiles: tuple[Profile, ...]
    rules: Rules

    def profile(self, provider: str, model: str) -> dict[str, Profile]:
        return {
            row.capability: row for row in self.profiles if (row.provider, row.model) == (provider, model)
        }

    def price(self, provider: str, model: str) -> float | None:
        """What 1,000 tokens cost: the dearest of the model's rows."""
        costs = (row.cost_per_1k for row in self.profile(provider, model).values())
        return max((cost for cost in costs if cost is not None), default=None)


def create(path: Path) -> None:
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as db:
        db.executescript(f"{SCHEMA} PRAGMA user_version = {VERSION};")
        db.executemany(
            "INSERT INTO capabilities VALUES (?, 'tool', NULL, NULL, 1)", [[SHELL], [FILES], [WEB]]
        )
        _insert(db, DEFAULT_RULES)
        write_file(path, db.serialize())


class Registry:
    """Whatever is wrong with the file is a BadSettings that names it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._files = (os.fspath(path), f"{os.path.realpath(path)}-wal")
        self._last: tuple[object, list[Any], Snapshot] | None = None

    def unchanged(self) -> Snapshot | None:
        """The last reading if it still stands, at the cost of two `stat` calls."""
        last = self._last
        return last[2] if last and last[0] == stamp(*self._files) else None

    def read(self) -> Snapshot:
        if snapshot := self.unchanged():
            return snapshot
        before = stamp(*self._files)
        with self._transaction("ro") as db:
            tables = _tables(db)
            last = self._last
            snapshot = last[2] if last and last[1] == tables else _snapshot(*tables)
        self._last = (before, tables, snapshot)
        return snapshot

    def add(self, rule: Rule) -> Rule:
        _check(rule, self.read().capabilities)
        Rules([rule])
        with self._transaction("rw") as db:
            _insert(db, [rule])
            return msgspec.structs.replace(rule, id=db.execute("SELECT last_insert_rowid()").fetchone()[0])

    def remove(self, rule_id: int) -> None:
        """It needs no valid rules, so that it can remove a broken one."""
        with self._transaction("rw") as db:
            removed = db.execute("DELETE FROM auth_rules WHERE rowid = ?", [rule_id]).rowcount
        if not removed:
            raise NotFound(f"there is no rule {rule_id}", "`ocomb guard rules` lists them")

    def adopt(self, rules: Sequence[Rule], reason: str) -> None:
        """Replace the rules that give `reason` with these, of which the last wins.

        They take the priorities just below zero: over earlier imports, and under the keeper's own rules.
        """
        ranked = [
            Rule(rule.capability, rule.pattern, rule.decision, reason, priority)
            for priority, rule in enumerate(rules, -len(rules))
        ]
        Rules(ranked)
        with self._transaction("rw") as db:
            db.execute("DELETE FROM auth_rules WHERE reason = ?", [reason])
            db.execute("UPDATE auth_rules SET priority = priority - ? WHERE priority < 0", [len(ranked)])
            _insert(db, ranked)

    def switch(self, name: str, bee: str, *, active: bool) -> None:
        """Switch a capability for one bee, and leave it as it was for every other."""
        row = self.read().capabilities.get(name)
        if not row and name not in (SHELL, FILES, WEB):
            raise NotFound(f"there is no capability {name!r}", f"ocomb queen capabilities {bee}")
        written = msgspec.json.decode(row.written) if row and row.written else {}
        constraints = written if isinstance(written, dict) else {"advice": written}
        barred = {*constraints.pop("not_bees", ())} - {bee} | (set() if active else {bee})
        if barred:
            constraints["not_bees"] = sorted(barred)
        if active and row and not row.active:
            constraints["bees"] = [bee]
        elif active and constraints.get("bees") is not None:
            constraints["bees"] = sorted({*constraints["bees"], bee})
        values = [
            msgspec.json.encode(constraints).decode() if constraints else None,
            active or not row or row.active,
            name,
        ]
        with self._transaction("rw") as db:
            if not row:
                db.execute("INSERT INTO capabilities (name, category) VALUES (?, 'tool')", [name])
            db.execute("UPDATE capabilities SET constraints = ?, active = ? WHERE name = ?", values)

    def revoke(self, bee: str) -> None:
        """Take a bee out of each list of those who alone have a capability. It needs no valid rules."""
        listed = "FROM json_each(constraints, '$.bees')"
        with self._transaction("rw") as db:
            db.execute(
                "UPDATE capabilities SET constraints = json_set(constraints, '$.bees',"
                f" json((SELECT json_group_array(value) {listed} WHERE value != :bee)))"
                f" WHERE iif(json_valid(constraints), :bee IN (SELECT value {listed}), 0)",
                {"bee": bee},
            )

    @contextmanager
    def _transaction(self, mode: str) -> Iterator[sqlite3.Connection]:
        address = f"{self.path.absolute().as_uri()}?mode={mode}"
        try:
            with closing(sqlite3.connect(address, uri=True, timeout=3, isolation_level=None)) as db, db:
                db.execute("BEGIN IMMEDIATE" if mode == "rw" else "BEGIN")
                yield db
                if mode == "rw" and db.execute("SELECT count(*) FROM auth_rules").fetchone()[0] > MOST_RULES:
                    raise BadInput(f"that would make more than {MOST_RULES:,} rules")
        except (sqlite3.Error, Refusal) as error:
            raise BadSettings(
                f"cannot {'read' if mode == 'ro' else 'change'} {self.path}: {error}",
                "mend it with the sqlite3 shell, or put back a good copy",
            ) from None


def stamp(*paths: str) -> object:
    """A value that equals a later one only if none of the files has changed."""
    stamps = []
    for path in paths:
        try:
            found = os.stat(path)
        except OSError:
            stamps.append((0, 0, 0, 0))
            continue
        if abs(time.time_ns() - found.st_ctime_ns) < _SETTLING_NS:
            return object()
        stamps.append((found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns))
    return stamps


def rules_in(image: bytes) -> list[Rule]:
    """The `auth_rules` of a database that was read as bytes."""
    try:
        with closing(sqlite3.connect(":memory:")) as db:
            # Bytes 18 and 19 may call for a write-ahead log, which a database in memory cannot have.
            db.deserialize(image[:18] + b"\1\1" + image[20:])
            return _rules(_rule_rows(db), {})
    except sqlite3.Error as error:
        raise BadInput(str(error)) from None


def _insert(db: sqlite3.Connection, rules: Sequence[Rule]) -> None:
    db.executemany(
        "INSERT INTO auth_rules (capability, pattern, decision, reason, priority) VALUES (?, ?, ?, ?, ?)",
        (msgspec.structs.astuple(rule)[:-1] for rule in rules),
    )


def _rule_rows(db: sqlite3.Connection) -> list[Any]:
    if (version := db.execute("PRAGMA user_version").fetchone()[0]) > VERSION:
        raise BadInput(f"its format, {version}, is newer than this ocomb")
    columns = (
        "trim(capability), pattern, lower(trim(decision)), ifnull(reason, ''), ifnull(priority, 0), rowid"
    )
    return db.execute(f"SELECT {columns} FROM auth_rules LIMIT {MOST_RULES + 1}").fetchall()


def _tables(db: sqlite3.Connection) -> list[Any]:
    capabilities = "name, category, ifnull(proficiency, ''), ifnull(constraints, ''), ifnull(active, 0)"
    return [
        db.execute(f"SELECT {capabilities} FROM capabilities").fetchall(),
        db.execute(f"SELECT {', '.join(Profile.__struct_fields__)} FROM provider_profiles").fetchall(),
        _rule_rows(db),
    ]


def _snapshot(capability_rows: list[Any], profile_rows: list[Any], rule_rows: list[Any]) -> Snapshot:
    capabilities = {row[0]: _capability(row) for row in capability_rows}
    profiles = tuple(_convert(Profile, row, f"the profile of {row[1]}") for row in profile_rows)
    return Snapshot(capabilities, profiles, Rules(_rules(rule_rows, capabilities)))


def _capability(row: tuple[Any, ...]) -> Capability:
    try:
        written = msgspec.json.decode(str(row[3]) or "{}")
    except msgspec.DecodeError:
        raise BadInput(f"the constraints of {row[0]} are not JSON") from None
    return _convert(Capability, (*row, written if isinstance(written, dict) else {}), f"capability {row[0]}")


def _rules(rows: list[Any], capabilities: dict[str, Capability]) -> list[Rule]:
    if len(rows) > MOST_RULES:
        raise BadInput(f"it has more than {MOST_RULES:,} rules")
    rules = [_convert(Rule, row, f"rule {row[-1]}") for row in rows]
    for rule in rules:
        _check(rule, capabilities)
    return rules


def _check(rule: Rule, capabilities: dict[str, Capability]) -> None:
    """A misspelt refusal would otherwise refuse nothing."""
    name = f"rule {rule.id}" if rule.id else "the rule"
    if rule.capability not in SCOPES and rule.capability not in capabilities:
        raise BadInput(
            f"{name} is for the unknown capability {rule.capability!r}", f"use {', '.join(SCOPES)}"
        )
    if not rule.pattern.strip():
        raise BadInput(f"{name} has no pattern", "`*` matches everything")


def _convert(kind: type[Row], row: Sequence[Any], name: str) -> Row:
    try:
        return msgspec.convert(dict(zip(kind.__struct_fields__, row, strict=True)), kind, strict=False)  # type: ignore[attr-defined]
    except msgspec.ValidationError as error:
        raise BadInput(f"{name}: {error}") from None
