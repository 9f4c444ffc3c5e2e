"""What a hive's history has reached, kept outside the hive so that putting back an older copy shows."""

import os
from functools import cache
from pathlib import Path
from typing import Literal, TypeVar

import msgspec
from msgspec import Struct

from ocomb.files import remove_tree, write_file
from ocomb.hive.layout import Layout, xdg_folder
from ocomb.propolis.signatures import digest

_SECTOR = 512


class Head(Struct, frozen=True):
    """An entry of the audit log: its number, the hash of its line, and the offset at which it ends."""

    number: int = 0
    hash: str = ""
    end: int = 0


class LogMark(Struct, frozen=True):
    """A power cut may take back what was never synced, so `latest` binds only during its own boot."""

    key: str
    boot: str = ""
    latest: Head = Head()
    synced: Head = Head()
    version: Literal[1] = 1


class SealsMark(Struct, frozen=True):
    serial: int
    version: Literal[1] = 1


_Mark = TypeVar("_Mark", LogMark, SealsMark)


@cache
def this_boot() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def place_of(layout: Layout) -> str:
    """What a hive keeps outside itself goes by this, so that a copy does not disturb the original."""
    return f"{layout.name}-{digest(os.fsencode(layout.root.resolve()))[:16]}"


class Anchor:
    def __init__(self, layout: Layout) -> None:
        self.folder = xdg_folder("STATE") / "ocomb/anchors" / place_of(layout)
        self._files = {LogMark: self.folder / "log", SealsMark: self.folder / "seals"}

    def read(self, kind: type[_Mark]) -> _Mark | None:
        try:
            with open(self._files[kind], "rb", buffering=0) as file:
                return msgspec.json.decode(file.read(_SECTOR), type=kind)
        except (FileNotFoundError, msgspec.DecodeError, UnicodeDecodeError):
            return None

    def write(self, mark: LogMark | SealsMark) -> None:
        """One sector, in place: whole after any crash, at worst stale, and needing no free space."""
        path, sector = self._files[type(mark)], msgspec.json.encode(mark).ljust(_SECTOR - 1) + b"\n"
        try:
            with open(path, "r+b", buffering=0) as file:
                file.write(sector)
        except FileNotFoundError:
            write_file(path, sector)

    def remove(self) -> None:
        remove_tree(self.folder)
