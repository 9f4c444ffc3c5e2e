"""OpenCode's permissions as rules: `permission` of its first format, or `permissions` of its second.

There the last match wins, so each rule gets a higher priority than the one before it.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from ocomb.errors import BadInput
from ocomb.guard.registry import MOST_RULES
from ocomb.guard.rules import (
    FILES,
    OUTSIDE,
    READ,
    SHELL,
    STRICTNESS,
    TOOL,
    WEB,
    WRITE,
    Rule,
    expression,
)

_SCOPES = {
    "bash": SHELL,
    "shell": SHELL,
    "read": READ,
    "edit": WRITE,
    "external_directory": OUTSIDE,
    "webfetch": WEB,
}
_NO_COUNTERPART = {
    "glob": "searches follow the rules for `read`",
    "grep": "searches follow the rules for `read`",
    "list": "listings follow the rules for `read`",
    "write": "writes follow the rules for `edit`",
    "patch": "writes follow the rules for `edit`",
    "doom_loop": "the guard always watches for loops",
}
_STRING = r'("(?:[^"\\\n]|\\.)*")'


class Permissions(Struct, frozen=True):
    """`remarks` name what was left out."""

    rules: list[Rule]
    remarks: list[str]


def read_permissions(content: bytes) -> Permissions:
    config = _decode(content)
    # A `.well-known/opencode` document wraps the configuration.
    if isinstance(config, dict) and isinstance(config.get("config"), dict):
        config = config["config"]
    if not isinstance(config, dict) or not config.keys() & {"permission", "permissions"}:
        raise BadInput("it has no `permission` or `permissions`", "give an opencode.json that sets them")
    rules: list[Rule] = []
    remarks = [
        f"left out `{key}`: rules here are for all bees" for key in ("agent", "agents") if key in config
    ]
    for tool, pattern, decision in _entries(config):
        if not all(isinstance(part, str) and part.strip() for part in (tool, pattern, decision)) or (
            decision not in STRICTNESS
        ):
            raise BadInput(
                f"{tool!r}, {pattern!r}: {decision!r} is not a tool, a pattern and allow, ask or deny"
            )
        if tool in _NO_COUNTERPART:
            remarks.append(f"left out `{tool}`: {_NO_COUNTERPART[tool]}")
            continue
        for scope, glob in _targets(tool, pattern):
            rules.append(Rule(scope, glob, decision, priority=len(rules), id=len(rules) + 1))
        if len(rules) > MOST_RULES:
            raise BadInput(f"it has more than {MOST_RULES:,} rules")
    return Permissions(rules, list(dict.fromkeys(remarks)))


def _decode(content: bytes) -> Any:
    """JSON with comments and trailing commas, as OpenCode reads it. Lines keep their numbers."""
    try:
        text = content.decode("utf-8-sig")
        for extra in (r"//[^\n]*|/\*.*?(?:\*/|\Z)", r",(?=\s*[}\]])"):
            text = re.sub(f"{_STRING}|{extra}", _blank, text, flags=re.DOTALL)
        return json.loads(text)
    except UnicodeDecodeError:
        raise BadInput("it is not UTF-8 text", "save it as UTF-8") from None
    except json.JSONDecodeError as error:
        found = ascii(error.doc[error.pos : error.pos + 3]) if error.doc[error.pos :] else "nothing"
        raise BadInput(f"it is not JSON: {error}, where there is {found}") from None
    except (ValueError, RecursionError) as error:
        raise BadInput(f"it is not JSON: {error}") from None


def _blank(match: re.Match[str]) -> str:
    return match[1] or re.sub(r"[^\n]", " ", match[0])


def _entries(config: dict[str, Any]) -> Iterator[tuple[Any, Any, Any]]:
    # The older `tools` switches come first, so that any permission overrides them.
    if isinstance(switches := config.get("tools"), dict):
        for tool, on in switches.items():
            if on is False:
                yield "edit" if tool in ("write", "patch") else tool, "*", "deny"
    first, second = config.get("permission", {}), config.get("permissions", [])
    for tool, setting in first.items() if isinstance(first, dict) else [("*", first)]:
        for pattern, decision in setting.items() if isinstance(setting, dict) else [("*", setting)]:
            yield tool, pattern, decision
    if not isinstance(second, list) or not all(isinstance(entry, dict) for entry in second):
        raise BadInput(
            "`permissions` is not a list of action, resource and effect", "did you mean `permission`?"
        )
    for entry in second:
        yield entry.get("action"), entry.get("resource"), entry.get("effect")


def _targets(tool: str, pattern: str) -> Iterator[tuple[str, str]]:
    """The scopes that a tool's name, or a glob of names, stands for."""
    import re2

    if pattern.startswith("^"):
        raise BadInput(f"{pattern!r} looks like a regex, and OpenCode has only `*` and `?`")
    named = re2.compile(expression(TOOL, tool))
    for scope in dict.fromkeys(scope for name, scope in _SCOPES.items() if named.search(name)):
        yield scope, _path(pattern) if scope.startswith(FILES) else pattern
    if tool.lower() not in _SCOPES:
        yield TOOL, "*" if tool == pattern == "*" else f"{'task' if tool == 'subagent' else tool} {pattern}"


def _path(pattern: str) -> str:
    """There a bare name is a file at the top of the project."""
    pattern = re.sub(r"^\$HOME\b", "~", pattern)
    return pattern if "/" in pattern or pattern.startswith(("*", "~")) else f"./{pattern}"
