"""What the daemon and its clients agree on: names on the bus, and records as `a{sv}`."""

from collections.abc import Callable
from typing import Any

from ocomb.text import harmless

OBJECT = "/org/opencomb/Hive"
INTERFACES = ("Queen1", "Guard1", "Propolis1")
PREFIX = "org.opencomb."
ERROR_PREFIX = "org.opencomb.Error."
HINT_MARK = "\nhint: "

_BASIC = {bool: "b", int: "x", float: "d", str: "s", bytes: "ay", dict: "a{sv}"}


def pack(value: Any, signature: str, variant: Callable[[str, Any], Any]) -> Any:
    """Turn plain data into a library's form of `signature`. A field that is None is left out."""
    if signature == "s":
        return _sendable(value)
    if signature == "v":
        inner = _signature_of(value)
        return variant(inner, pack(value, inner, variant))
    if signature.startswith("a{s"):
        fields = value.items()
        return {_sendable(k): pack(v, signature[3:-1], variant) for k, v in fields if v is not None}
    if signature.startswith("a") and signature != "ay":
        return [pack(item, signature[1:], variant) for item in value]
    return value


def _signature_of(value: Any) -> str:
    if not isinstance(value, list | tuple):
        return _BASIC[type(value)]
    kinds = {_signature_of(item) for item in value} or {"s"}
    return "a" + (kinds.pop() if len(kinds) == 1 else "v")


def _sendable(text: str) -> str:
    """The bus disconnects whoever sends a NUL, or a string that is not UTF-8."""
    try:
        return text if b"\0" not in text.encode() else harmless(text, lines=True)
    except UnicodeEncodeError:
        return harmless(text, lines=True)
