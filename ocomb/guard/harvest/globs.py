"""Patterns over paths in the honey.

A pattern matches at any depth unless it begins with "/", and covers all that lies beneath a match.
`*` and `?` stay within one name, and `**` is any number of folders.
"""

import os
import re
from collections.abc import Iterable
from functools import cached_property

# One regular expression for each step of the pattern.
Glob = tuple[str, ...]


def glob(pattern: str) -> Glob:
    names = [name for name in pattern.casefold().split("/") if name not in ("", ".")]
    steps = ["(?:/[^/]+)*" if name == "**" else "/" + _wildcards(name) for name in names]
    return ("^", *steps) if pattern.startswith("/") else tuple(steps)


def exactly(path: bytes) -> Glob:
    return ("^", *("/" + re.escape(name) for name in _folded(path).split("/") if name))


class Globs:
    """It ignores letter case, as some file systems and some programs do."""

    def __init__(self, globs: Iterable[Glob]) -> None:
        self.globs = frozenset(globs)
        self._covering = _any_of(self.globs, r"(?![^/])")

    def covers(self, path: bytes) -> bool:
        return self._covering.search(_folded(path)) is not None

    def remainders(self, path: bytes) -> set[Glob]:
        """What would have to follow `path` for a match: nothing, if it is covered already."""
        if self.covers(path):
            return {()}
        return {rest for head, rest in self._splits if head.search(_folded(path))}

    @cached_property
    def _splits(self) -> list[tuple[re.Pattern[str], Glob]]:
        return [
            (_any_of([each[:cut]], r"\Z"), each[cut:]) for each in self.globs for cut in range(1, len(each))
        ]


class Names:
    """Folders or files known by their name alone, in that very case."""

    def __init__(self, patterns: Iterable[str]) -> None:
        names = "|".join(_wildcards(pattern.strip("/")) for pattern in patterns) or "(?!)"
        self._search = re.compile(os.fsencode(f"/(?:{names})(?![^/])")).search

    def outermost(self, path: bytes) -> bytes:
        """`path` as far as the first such name in it, or nothing."""
        found = self._search(b"/" + path)
        return path[: found.end() - 1] if found else b""


def _wildcards(name: str) -> str:
    return re.sub(r"(?:\\\*)+", "[^/]*", re.escape(name)).replace(r"\?", "[^/]")


def _folded(path: bytes) -> str:
    return "/" + path.decode(errors="surrogateescape").casefold()


def _any_of(globs: Iterable[Glob], end: str) -> re.Pattern[str]:
    return re.compile(f"(?:{'|'.join(sorted(map(''.join, globs))) or '(?!)'}){end}")
