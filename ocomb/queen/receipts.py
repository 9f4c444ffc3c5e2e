"""What a cycle leaves on record. A receipt is one signed entry of the audit log."""

import hashlib
import os
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, Self

from msgspec import Struct

from ocomb.hive.contract import Contract
from ocomb.propolis.cell.plan import Enforced
from ocomb.propolis.honey import Change, Entry, Harvest
from ocomb.queen.budgets import Usage

Status = Literal["flying", "done", "held", "failed", "idle", "skipped", "missed", "interrupted"]
Fate = Literal["none", "landed", "held", "rejected", "superseded", "undone"]

# Past this many, the harvest's digest alone vouches for the files.
FILES_NAMED = 1000


class FileChange(Struct, frozen=True):
    """`before` and `after` are SHA-256 hashes, or a link's target after "-> "."""

    path: str
    change: Literal["added", "changed", "deleted"]
    before: str
    after: str


class Receipt(Struct, kw_only=True):
    """Filled in as the cycle goes. `harvest` says where its changes were when it ended."""

    id: str
    bee: str
    instigators: tuple[str, ...]
    prompt_hash: str
    started: float
    ended: float = 0.0
    status: Status = "flying"
    exit_code: int | None = None
    error: str = ""
    hint: str = ""
    contract: Contract | None = None
    enforced: Enforced = Enforced()
    suspended: tuple[str, ...] = ()
    reached: tuple[str, ...] = ()
    refused: dict[str, str] = {}
    more_hosts: bool = False
    usage: Usage = Usage()
    peak_memory: int = 0
    approvals: list[str] = []
    harvest: Fate = "none"
    holds: tuple[str, ...] = ()
    digests: tuple[str, ...] = ()
    file_count: int = 0
    files: tuple[FileChange, ...] = ()
    git: bool = False
    dropped: tuple[str, ...] = ()

    @classmethod
    def begun(cls, cycle: str, bee: str, instigators: tuple[str, ...], asked: bytes) -> Self:
        prompt_hash = hashlib.sha256(asked).hexdigest()
        return cls(id=cycle, bee=bee, instigators=instigators, prompt_hash=prompt_hash, started=time.time())

    def add_traffic(self, reached: Iterable[str], refused: Mapping[str, str], more: bool) -> None:
        """`more` means that the cell tried more hosts than are listed."""
        self.more_hosts |= more
        self.reached = tuple(dict.fromkeys((*self.reached, *reached)))
        self.refused |= refused

    def add_dropped(self, paths: Iterable[bytes]) -> None:
        self.dropped = tuple(sorted({*self.dropped, *map(os.fsdecode, paths)})[:FILES_NAMED])

    def describe(self, harvests: Sequence[Harvest]) -> None:
        changes = [change for harvest in harvests for change in harvest.changes]
        files = project_files(changes)
        self.digests = tuple(harvest.digest for harvest in harvests if harvest.changes)
        self.file_count = len(files)
        self.files = tuple(map(_file_change, files[:FILES_NAMED]))
        self.git = any(map(_is_git, changes))


def project_files(changes: Sequence[Change]) -> list[Change]:
    """What a person means by changed files: neither folders nor git's own."""
    return [c for c in changes if (fingerprint(c.before) or fingerprint(c.after)) and not _is_git(c)]


def fingerprint(entry: Entry | None) -> str:
    if entry is None or entry.kind not in ("file", "link"):
        return ""
    return entry.hash if entry.kind == "file" else "-> " + entry.target.decode(errors="backslashreplace")


def _is_git(change: Change) -> bool:
    return b"/.git/" in b"/%b/" % change.path


def _file_change(change: Change) -> FileChange:
    before, after = fingerprint(change.before), fingerprint(change.after)
    return FileChange(
        os.fsdecode(change.path), "added" if not before else "changed" if after else "deleted", before, after
    )
