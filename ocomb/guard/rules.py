"""Ring 1: rules that allow, ask or deny, and which of them governs a subject.

Every pattern becomes an RE2 expression, and those of one scope are matched in a single pass. So a
verdict costs the same for ten rules or a thousand, and no text from a bee can make it backtrack.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, Literal

from msgspec import Struct

from ocomb.errors import BadInput

Decision = Literal["allow", "ask", "deny"]
STRICTNESS: dict[Decision, int] = {"allow": 0, "ask": 1, "deny": 2}

SHELL, FILES, WEB, TOOL = "shell_exec", "file_io", "web_fetch", "tool"
READ, WRITE, OUTSIDE = "file_io:read", "file_io:write", "file_io:outside"
SCOPES = (SHELL, FILES, READ, WRITE, OUTSIDE, WEB, TOOL)

Reach = Literal["any", "strict", "rooted", "compound"]
"""Which rules see a spelling: all, those that ask or deny, absolute paths, or those with a shell operator."""


class Rule(Struct, frozen=True):
    """A row of `auth_rules`. A pattern is a regex if it starts with `^`, else a glob."""

    capability: str
    pattern: str
    decision: Decision
    reason: str = ""
    priority: int = 0
    id: int = 0

    def cite(self) -> str:
        return f"rule {self.id} ({self.decision} {self.capability} `{self.pattern}`)"

    def sees(self, reach: Reach) -> bool:
        if reach == "any":
            return True
        if reach == "rooted":
            return self.pattern.removeprefix("^").startswith(("/", "~"))
        operators = r"\\\||[;>]|&&" if self.pattern.startswith("^") else r"[|;>]|&&"
        return self.decision != "allow" and (reach == "strict" or bool(re.search(operators, self.pattern)))


class Subject(Struct, frozen=True):
    """One command, path, address or tool. `text` is its normal form, which every rule sees."""

    scope: str
    text: str
    spellings: tuple[tuple[str, Reach], ...] = ()


def _escape(text: str) -> str:
    return re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", text)


def expression(scope: str, pattern: str, one: str = ".") -> str:
    """A glob's `*` crosses slashes, `?` is one character, and a final ` *` also covers the bare command."""
    flags = "(?si)" if scope in (WEB, TOOL) else "(?s)"
    if pattern.startswith("^"):
        return flags + pattern
    folders = ""
    if scope.startswith(FILES):
        # As in .gitignore, a bare name is that name in any folder.
        folders = "" if "/" in pattern or pattern.startswith(("*", "~")) else "(?:.*/)?"
        pattern = pattern.removeprefix("./")
        if pattern.endswith("/"):
            pattern += "*"
    stem = pattern.removesuffix(" *")
    body = ".*".join(one.join(map(_escape, part.split("?"))) for part in re.split(r"\*+", stem))
    return f"{flags}^{folders}{body}{'(?: .*)?' if stem != pattern else ''}$"


def exactly(subject: Subject) -> str:
    """The pattern that matches this subject and no other."""
    text = subject.text
    if text.startswith("^") or text.endswith("/") or "*" in text or "?" in text:
        return f"^{_escape(text)}$"
    return f"./{text}" if subject.scope.startswith(FILES) and "/" not in text else text


def shadowed(globs: list[Rule]) -> Iterator[tuple[Rule, Rule]]:
    """Each rule that can never decide, with a later one that matches all that it does."""
    for scope in dict.fromkeys(rule.capability for rule in globs):
        alike = [rule for rule in globs if rule.capability == scope]
        # A pattern is tried as a text, in which `*` is a NUL that only another `*` can match.
        matcher = _compile(scope, alike, one=r"[^\x00]")
        for place, rule in enumerate(alike):
            text = rule.pattern.removeprefix("./") if scope.startswith(FILES) else rule.pattern
            samples = (each.replace("*", "\0").replace("?", "\1") for each in (text, text.removesuffix(" *")))
            wider = set.intersection(*(set(matcher.Match(sample) or ()) for sample in samples))
            if later := [other for other in wider if place < other < len(alike)]:
                yield rule, alike[max(later)]


class Rules:
    """Compiled rules. The highest priority wins, and a tie goes to the strictest."""

    def __init__(self, rules: Iterable[Rule] = ()) -> None:
        self.all = tuple(
            sorted(rules, key=lambda rule: (-rule.priority, -STRICTNESS[rule.decision], rule.id))
        )
        by_scope = defaultdict(list)
        for rule in self.all:
            for scope in (READ, WRITE) if rule.capability == FILES else (rule.capability,):
                by_scope[scope].append(rule)
        self._scopes = {scope: (ranked, _compile(scope, ranked)) for scope, ranked in by_scope.items()}

    def governing(self, subject: Subject) -> Rule | None:
        if subject.scope not in self._scopes:
            return None
        ranked, matcher = self._scopes[subject.scope]
        best = len(ranked)
        normal: tuple[tuple[str, Reach], ...] = ((subject.text, "any"),) if subject.text else ()
        for text, reach in normal + subject.spellings:
            matches = matcher.Match(text.encode(errors="replace"))
            if not matches:
                raise BadInput("the rules are too intricate to match against this call")
            seen = (rank for rank in sorted(matches) if rank >= best or ranked[rank].sees(reach))
            best = min(best, next(seen))
        return ranked[best] if best < len(ranked) else None


def _compile(scope: str, ranked: list[Rule], one: str = ".") -> Any:
    import re2

    options = re2.Options()
    options.log_errors = False
    options.max_mem = 64 << 20
    matcher = re2.Set.SearchSet(options)
    for rule in ranked:
        try:
            matcher.Add(expression(scope, rule.pattern, one))
        except (re2.error, UnicodeError):
            raise BadInput(
                f"{rule.pattern!r} is not a valid regex",
                "a pattern that starts with ^ is in RE2's syntax, without lookaround or backreferences",
            ) from None
    # RE2 reports a match that ran out of memory as no match. This last entry tells the two apart.
    matcher.Add("^")
    try:
        matcher.Compile()
    except re2.error:
        raise BadInput(f"the rules for {scope} are too large to compile") from None
    return matcher
