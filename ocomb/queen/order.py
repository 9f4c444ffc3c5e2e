"""What a cycle is asked to do."""

import shlex
from pathlib import Path

from msgspec import Struct

from ocomb.hive.badges import MoreBadges
from ocomb.hive.contract import Auth
from ocomb.hive.layout import KEEPER


class Console(Struct, frozen=True):
    """The keeper's streams. The cycle owns `stdio`, and empties the list when it has closed them."""

    stdio: list[int]
    terminal: bool
    cwd: Path
    env: dict[str, str]
    ports: tuple[int, ...]


class Order(Struct, frozen=True, kw_only=True):
    """A `prompt` for the bee's bright, or in its place a `command`, a `script` or the bright's `login`.

    `path` is where to look for the bright, and `without` are capabilities switched off this once.
    """

    bee: str
    instigators: tuple[str, ...] = (KEEPER,)
    prompt: str = ""
    command: tuple[str, ...] = ()
    script: bytes | None = None
    login: bool = False
    console: Console | None = None
    badges: MoreBadges = MoreBadges()
    path: str = ""
    auth: Auth | None = None
    without: tuple[str, ...] = ()

    @property
    def is_mission(self) -> bool:
        """A mission takes its turn, and goes on from the bee's memory and held work."""
        return self.console is None and self.script is None

    @property
    def summary(self) -> str:
        return shlex.join(self.command) or self.prompt or ("sign in" if self.login else "its script")
