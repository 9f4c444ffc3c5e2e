"""Declared rights, and the signed rights of one cycle."""

import posixpath
from typing import Annotated, Literal

from msgspec import Meta, Struct

Enclosure = Literal["bwrap", "podman", "none"]
BrightName = Literal["claude-code", "gemini", "codex", "opencode", "ollama", "openai", "command"]
Auth = Literal["policy", "manual", "hub"]

Size = Annotated[str, Meta(pattern=r"^[1-9]\d{0,11}[KMGT]\Z", description='a size such as "512M" or "4G"')]
Share = Annotated[str, Meta(pattern=r"^[1-9]\d{0,5}%\Z", description='a share of one core, such as "200%"')]
Duration = Annotated[str, Meta(pattern=r"^[1-9]\d{0,8}[smhd]\Z", description='a time such as "90s" or "2h"')]
Positive = Annotated[int, Meta(gt=0, lt=10**15, description="a whole number above zero")]
Money = Annotated[float, Meta(gt=0, description="an amount above zero")]


def in_bytes(size: str) -> int:
    return int(size[:-1]) << 10 * " KMGT".index(size[-1])


def in_seconds(duration: str) -> int:
    return int(duration[:-1]) * {"s": 1, "m": 60, "h": 3600, "d": 86400}[duration[-1]]


def in_honey(path: str) -> bool:
    """Whether a badge's path is relative to the honey, rather than a path of the host."""
    return not path.startswith(("/", "~"))


def covers(folder: str, path: str) -> bool:
    """Whether a badge on `folder` includes `path`. Both are normalised, and "." is the whole honey."""
    if folder == ".":
        return in_honey(path)
    return path == folder or path.startswith(posixpath.join(folder, ""))


class Table(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A table of a settings file."""


class Badges(Table, frozen=True, kw_only=True):
    """Rights in full: every path normalised, those of the host absolute, and no default left implicit."""

    read: tuple[str, ...] = ()
    write: tuple[str, ...] = ()
    net: tuple[str, ...] = ()
    shell: bool = False
    services: tuple[str, ...] = ()
    talk: tuple[str, ...] = ()


class Limits(Table, frozen=True, kw_only=True):
    """What one bee may use. In a contract, None lifts a limit."""

    memory: Size = "4G"
    cpu: Share = "200%"
    tasks: Positive = 512
    disk: Size = "20G"
    time: Duration | None = "2h"
    tokens_per_cycle: Positive | None = 2_000_000
    tokens_per_day: Positive | None = 5_000_000
    cost_per_cycle: Money | None = None
    cost_per_day: Money | None = None


class Contract(Struct, frozen=True, kw_only=True):
    cycle: str
    bee: str
    instigators: tuple[str, ...]
    bright: BrightName
    model: str = ""
    badges: Badges
    limits: Limits = Limits()
    public: bool = False
    enclosure: Enclosure = "bwrap"
