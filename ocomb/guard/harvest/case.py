"""What an inspection is told, and what it answers."""

from pathlib import Path

from msgspec import Struct

from ocomb.hive.contract import Contract
from ocomb.hive.settings import Landing


class Context(Struct, frozen=True):
    """What the queen knows about a harvest. `toolchains` are the host's folders that the cell had mounted."""

    contract: Contract
    landing: Landing
    honey: Path
    vault_values: tuple[bytes, ...] = ()
    gitleaks: bytes | None = None
    conflicts: tuple[str, ...] = ()
    cut_short: str = ""
    toolchains: tuple[Path, ...] = ()


class Hold(Struct, frozen=True):
    """One reason to ask the keeper. `reason` is fit for a terminal; `paths` are as the bee named them."""

    check: str
    reason: str
    paths: tuple[str, ...] = ()
