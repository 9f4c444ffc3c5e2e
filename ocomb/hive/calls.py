"""A tool call in the terms that every bright shares, and the guard's answer to it."""

from typing import Any, Literal

from msgspec import Struct

Action = Literal["shell", "read", "write", "net", "other"]


class ToolCall(Struct, frozen=True, kw_only=True):
    """`subjects` are what it acts on, as the bee wrote them: one shell text, some paths, or URLs."""

    tool: str
    action: Action
    subjects: tuple[str, ...] = ()
    arguments: dict[str, Any] = {}
    cwd: str = ""
    agent: str = ""


class Verdict(Struct, frozen=True):
    """`rule` cites what decided: a rule, a badge, the hub or the keeper."""

    decision: Literal["allow", "ask", "deny"]
    reason: str = ""
    rule: str = ""
