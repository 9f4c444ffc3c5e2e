"""The hive's instructions, read afresh through their seals each time, and changed under them."""

import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar, TypeVarTuple, cast

from ocomb.errors import BadSettings, BrokenSeal, NotFound
from ocomb.hive.layout import Layout
from ocomb.hive.parsing import Settings, as_text, parse_bee, parse_hive
from ocomb.hive.settings import BeeSettings, HiveSettings
from ocomb.propolis.seals import Seals

Subjects = TypeVarTuple("Subjects")
Found = TypeVar("Found")

_parse_hive = lru_cache(2)(parse_hive)
_parse_bee = lru_cache(256)(parse_bee)


class SealedSettings:
    def __init__(self, layout: Layout, seals: Seals) -> None:
        self._layout = layout
        self._seals = seals
        self._changing = threading.Lock()

    def snapshot(self) -> "SealedSettings":
        return _Snapshot(self._layout, self._seals)

    def once(self, look: Callable[[*Subjects], Found], *at: *Subjects) -> Found:
        """Something on disk that is the same for every bee. Only a snapshot remembers it."""
        return look(*at)

    def hive(self) -> HiveSettings:
        """Always checked, or an alteration could begin by switching the seals off."""
        settings = _parsed(self._layout.settings, self._verified, _parse_hive)
        if settings is None:
            raise BadSettings(f"{self._layout.settings} is missing", "restore it from a backup")
        return settings

    def bee(self, name: str) -> BeeSettings:
        settings = _parsed(self._layout.bee_settings(name), self.read, _parse_bee)
        if settings is None:
            raise NotFound(f"there is no bee {name}", f"ocomb bee add {name} --bright claude-code")
        return settings

    def stamp(self) -> object:
        """A value that changes when a bee's settings are saved or sealed."""
        changed = {}
        for file in self._layout.bees.glob("[a-z]*.toml*"):
            with suppress(FileNotFoundError):  # An editor may save by renaming.
                changed[file.name] = file.lstat().st_ctime_ns
        return changed, self.hive().seals

    def require_bee(self, name: str) -> None:
        """A misspelt bee has no cycle due. One with a broken seal has, and the flight hole turns it away."""
        if not self._layout.bee_settings(name).exists():
            self.bee(name)

    def bee_names(self) -> list[str]:
        return sorted(path.stem for path in self._layout.bees.glob("[a-z]*.toml"))

    def beacons(self, bee: str) -> str:
        path = self._layout.beacons(bee)
        return as_text(self.read(path) or b"", path).replace("\r\n", "\n")

    def skills(self, names: tuple[str, ...]) -> dict[str, bytes]:
        """The files of these skills, by their paths under skills/."""
        folder = self._layout.root / "skills"
        files = {
            str(path.relative_to(folder)): content
            for name in names
            for path in self._seals.paths(under=folder / name)
            if (content := self.read(path)) is not None
        }
        if missing := next((name for name in names if f"{name}/SKILL.md" not in files), None):
            raise NotFound(f"there is no {folder}/{missing}/SKILL.md", "add it, then `ocomb propolis seal`")
        return files

    def read(self, path: Path) -> bytes | None:
        if self.hive().seals:
            return self._verified(path)
        return path.read_bytes() if path.exists() else None

    def change(self, changes: Mapping[str, Any], bee: str | None = None) -> None:
        """Set keys of the hive's settings, or a bee's, and seal them. Comments and layout stay. Blocks."""
        path = self._layout.bee_settings(bee) if bee else self._layout.settings
        with self._changing:
            content = edited(as_text(self._seals.read(path) or b"", path), changes)
            (parse_bee if bee else parse_hive)(content, path)
            self._seals.write(path, content)

    def _verified(self, path: Path) -> bytes | None:
        return self.once(self._seals.read, path)


class _Snapshot(SealedSettings):
    """For one pass over many bees. It verifies each file once, and then gives those same bytes."""

    def __init__(self, layout: Layout, seals: Seals) -> None:
        super().__init__(layout, seals)
        self._found: dict[object, Any] = {}

    def once(self, look: Callable[[*Subjects], Found], *at: *Subjects) -> Found:
        if (look, at) not in self._found:
            self._found[look, at] = look(*at)
        return cast(Found, self._found[look, at])


def edited(toml: str, changes: Mapping[str, Any]) -> bytes:
    """A table in `changes` is merged into its namesake, and None removes a key."""
    import tomlkit

    def merge(table: Any, changes: Mapping[str, Any]) -> None:
        for key, value in changes.items():
            if isinstance(value, Mapping):
                merge(table.setdefault(key, tomlkit.table()), value)
            elif value is None:
                table.pop(key, None)
            else:
                table[key] = list(value) if isinstance(value, tuple) else value

    document = tomlkit.parse(toml)
    merge(document, changes)
    return document.as_string().encode()


def _parsed(
    path: Path, read: Callable[[Path], bytes | None], parse: Callable[[bytes, Path], Settings]
) -> Settings | None:
    try:
        content = read(path)
    except BrokenSeal:
        if path.is_file():
            parse(path.read_bytes(), path)  # A slip of the keeper's is better named than its broken seal.
        raise
    return None if content is None else parse(content, path)
