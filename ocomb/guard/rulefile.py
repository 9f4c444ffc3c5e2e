"""Rules that come from elsewhere: an organisation's floor, or what a hub serves."""

from pathlib import Path

from ocomb.errors import BadInput, BadSettings
from ocomb.guard.opencode import read_permissions
from ocomb.guard.registry import rules_in, stamp
from ocomb.guard.rules import Rules

LARGEST = 4 << 20


def parse_rules(content: bytes) -> Rules:
    """An SQLite file with `auth_rules`, or OpenCode's permissions."""
    if content.startswith(b"SQLite format 3\0"):
        return Rules(rules_in(content))
    return Rules(read_permissions(content).rules)


def read_bounded(path: Path) -> bytes:
    try:
        if path.exists() and not path.is_file():
            raise BadInput("it is not a file")
        with path.open("rb") as file:
            content = file.read(LARGEST + 1)
    except OSError as error:
        raise BadInput(str(error.strerror).lower()) from None
    if len(content) > LARGEST:
        raise BadInput(f"it is larger than {LARGEST >> 20} MiB")
    return content


class RuleFile:
    """Like the registry, it follows the file from one call to the next."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._last: tuple[object, bytes, Rules] | None = None

    def unchanged(self) -> Rules | None:
        last = self._last
        return last[2] if last and last[0] == stamp(str(self.path)) else None

    def read(self) -> Rules:
        if rules := self.unchanged():
            return rules
        before, last = stamp(str(self.path)), self._last
        try:
            content = read_bounded(self.path)
            rules = last[2] if last and last[1] == content else parse_rules(content)
        except BadInput as error:
            raise BadSettings(f"cannot read the rules in {self.path}: {error}", error.hint) from None
        self._last = (before, content, rules)
        return rules
