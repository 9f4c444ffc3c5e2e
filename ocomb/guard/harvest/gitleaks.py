"""Rules in the format of a gitleaks configuration, and what each finds in a text.

The patterns are Go's, which is RE2's dialect, so matching takes linear time whatever a bee wrote.
A `gitleaks:allow` comment silences nothing: a bee could write it.
"""

import math
import re
from collections import Counter
from collections.abc import Iterator
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct

from ocomb.errors import BadSettings
from ocomb.hive.parsing import as_table

_LONGEST_LINE = 4096


class Pattern:
    """An RE2 expression over bytes."""

    def __init__(self, source: str) -> None:
        import re2

        options = re2.Options()
        options.log_errors = False
        try:
            compiled = re2.compile(source.encode(), options)
        except re2.error as error:
            raise ValueError(f"not an RE2 pattern ({error.args[0].decode(errors='replace')})") from None
        self.source = source
        self.groups: int = compiled.groups
        self.search = compiled.search
        self.finditer = compiled.finditer


class Allowlist(Struct, frozen=True, rename="camel"):
    paths: tuple[Pattern, ...] = ()
    regexes: tuple[Pattern, ...] = ()
    regex_target: Literal["", "secret", "match", "line"] = "secret"
    stopwords: tuple[str, ...] = ()
    commits: tuple[str, ...] = ()
    condition: Literal["", "OR", "or", "||", "AND", "and", "&&"] = "OR"
    target_rules: tuple[str, ...] = ()

    def allows(self, path: bytes, secret: bytes, match: bytes, line: bytes) -> bool:
        target = {"match": match, "line": line}.get(self.regex_target, secret)
        criteria = (
            [pattern.search(path) for pattern in self.paths],
            [pattern.search(target) for pattern in self.regexes],
            [word.lower().encode() in secret.lower() for word in self.stopwords],
            [False for _ in self.commits],  # The keeper cannot have listed a commit that is only now made.
        )
        met = [any(answers) for answers in criteria if answers]
        return any(met) and (all(met) or self.condition not in ("AND", "and", "&&"))


class Rule(Struct, frozen=True, rename="camel"):
    id: str
    regex: Pattern | None = None
    path: Pattern | None = None
    secret_group: int = 0
    entropy: float = 0
    keywords: tuple[str, ...] = ()
    allowlist: Allowlist = Allowlist()
    allowlists: tuple[Allowlist, ...] = ()
    skip_report: bool = False

    def __post_init__(self) -> None:
        if self.regex and not 0 <= self.secret_group <= self.regex.groups:
            raise ValueError(f"rule {self.id} has no group {self.secret_group}")

    def sign(self) -> str:
        """A pattern that every text in which this rule finds something matches."""
        keywords = "|".join(map(re.escape, self.keywords))
        return f"(?i){keywords}" if keywords else self.regex.source if self.regex else ""

    def forbids_name(self, path: bytes) -> bool:
        """A rule with a path and no regex is about the file, whatever is in it."""
        named = self.path and not self.regex and self.path.search(path)
        return bool(named) and not self._allows(path, b"", b"", b"")

    def secrets(self, path: bytes | None, text: bytes, starts: range) -> Iterator[bytes | None]:
        """For each match that begins in `starts`: its secret, or None if it is excused.

        Where the path is not known, the rule applies and no path excuses it.
        """
        if not self.regex or (self.path and path is not None and not self.path.search(path)):
            return
        for match in self.regex.finditer(text, starts.start):
            if match.start() >= starts.stop:
                return
            whole = match[0].strip(b"\n")
            groups = [match[self.secret_group]] if self.secret_group else match.groups()
            secret = next(filter(None, groups), whole)
            line = _line(text, match.start() + match[0].startswith(b"\n"), match.start() + len(whole))
            dull = self.entropy and _entropy(secret) <= self.entropy
            yield None if dull or self._allows(path or b"", secret, whole, line) else secret

    def _allows(self, path: bytes, secret: bytes, match: bytes, line: bytes) -> bool:
        return any(each.allows(path, secret, match, line) for each in (self.allowlist, *self.allowlists))


class _Extend(Struct, frozen=True, rename="camel"):
    path: str = ""
    disabled_rules: tuple[str, ...] = ()


class _File(Struct, frozen=True):
    extend: _Extend = _Extend()
    rules: tuple[Rule, ...] = ()
    allowlist: Allowlist = Allowlist()
    allowlists: tuple[Allowlist, ...] = ()


def read_rules(content: bytes, built_in: tuple[Rule, ...]) -> tuple[Rule, ...]:
    """The file's rules beside the built-in ones, each with every allowlist that applies to it."""
    try:
        table = as_table(content.decode("utf-8-sig"), Path("gitleaks.toml"))
        file = msgspec.convert(table, _File, dec_hook=_pattern)
        _check_spelling(table, {"rules"})
        for each in table.get("rules", ()):
            _check_spelling(each, {"regex", "path"})
    except (ValueError, msgspec.ValidationError) as error:
        raise BadSettings(f"gitleaks.toml: {error}", "correct it, then run `ocomb propolis seal`") from None
    if file.extend.path:
        raise BadSettings(
            "gitleaks.toml extends another file, which is not sealed",
            "copy that file's rules into it, then run `ocomb propolis seal`",
        )
    rules = [rule for rule in built_in if rule.id not in file.extend.disabled_rules]
    rules += [rule for rule in file.rules if (rule.regex or rule.path) and not rule.skip_report]
    allowlists = [file.allowlist, *file.allowlists]
    # A rule with no pattern of its own adds its allowlists to the rule of that name.
    allowlists += [
        msgspec.structs.replace(each, target_rules=(rule.id,))
        for rule in file.rules
        if not rule.regex
        for each in (rule.allowlist, *rule.allowlists)
    ]

    def completed(rule: Rule) -> Rule:
        shared = [each for each in allowlists if not each.target_rules or rule.id in each.target_rules]
        return msgspec.structs.replace(rule, allowlists=(*rule.allowlists, *shared))

    return tuple(map(completed, rules))


def _check_spelling(table: dict[str, Any], vital: set[str]) -> None:
    """gitleaks has keys that we pass over. A slip in one of these would silently drop a rule."""
    for key in table.keys() - vital:
        if meant := get_close_matches(key.lower(), vital, 1, 0.75):
            raise ValueError(f"{key!r} is not a key; did you mean {meant[0]}?")


def _pattern(_: type, source: Any) -> Pattern:
    if not isinstance(source, str):
        raise TypeError("a pattern is a string")
    return Pattern(source)


def _line(text: bytes, start: int, end: int) -> bytes:
    before = text[max(start - _LONGEST_LINE, 0) : start].rpartition(b"\n")[2]
    return before + text[start:end] + text[end : end + _LONGEST_LINE].partition(b"\n")[0]


def _entropy(secret: bytes) -> float:
    shares = [times / len(secret) for times in Counter(secret).values()]
    return -sum(share * math.log2(share) for share in shares)
