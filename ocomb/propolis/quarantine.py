"""Copies of instruction files that were found with a broken seal. The originals stay where they are."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from ocomb.files import write_file
from ocomb.hive.layout import Layout
from ocomb.propolis.audit import AuditLog
from ocomb.propolis.signatures import digest
from ocomb.propolis.vault import Vault


class Quarantined(Struct, frozen=True, omit_defaults=True):
    """`copy` is filled in on reading, since a hive can move."""

    version: Literal[1]
    id: str
    file: str
    fault: str
    time: str
    copy: str = ""


class Quarantine:
    def __init__(self, layout: Layout, vault: Vault) -> None:
        self._folder = layout.propolis / "quarantine"
        self._layout = layout
        self._vault = vault

    def keep(self, file: str, fault: str, content: bytes) -> None:
        """Once for each state of a file. A copy made while the vault was locked is sealed next time."""
        item_id = digest(f"{file}\0{fault}\0".encode() + content)[:12]
        copy = self._folder / item_id
        record, sidecar = copy.with_suffix(".json"), copy.with_suffix(".minisig")
        if not record.exists():
            write_file(copy, content, mode=0o400)
            now = datetime.now(UTC).isoformat(timespec="milliseconds")
            write_file(record, msgspec.json.encode(Quarantined(1, item_id, file, fault, now)))
        if not sidecar.exists() and not self._vault.locked:
            AuditLog(self._layout, self._vault).append(
                "quarantine", durable=True, id=item_id, file=file, fault=fault, sha256=digest(content)
            )
            comment = f"ocomb quarantine 1\thive:{self._layout.name}\tfile:{file}"
            write_file(sidecar, self._vault.sidecar(content, comment))

    def count(self) -> int:
        return sum(1 for _ in self._folder.glob("*.json"))

    def items(self) -> list[Quarantined]:
        return sorted(map(_read, self._folder.glob("*.json")), key=lambda item: item.time)


def _read(record: Path) -> Quarantined:
    return replace(
        msgspec.json.decode(record.read_bytes(), type=Quarantined), copy=str(record.with_suffix(""))
    )
