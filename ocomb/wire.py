"""What the daemon and its clients agree on: names on the bus, and records as `a{sv}`."""

import re
from collections.abc import Callable
from typing import Any

from ocomb.text import harmless

OBJECT = "/org/opencomb/Hive"
INTERFACES = ("Queen1", "Guard1", "Propolis1")
PREFIX = "org.opencomb."
ERROR_PREFIX = "org.opencomb.Error."
HINT_MARK = "\nhint: "

_BASIC = {bool: "b", int: "x", float: "d", str: "s", bytes: "ay", dict: "a{sv}"}
# A message may nest 64 containers, and each level of a record takes up to four.
DEEPEST = 12
_ENDS_OF_PLANES = "".join(chr(plane << 16 | end) for plane in range(17) for end in (0xFFFE, 0xFFFF))
_UNSENDABLE = f"[\0\ud800-\udfff\ufdd0-\ufdef{_ENDS_OF_PLANES}]"


def pack(value: Any, signature: str, variant: Callable[[str, Any], Any], depth: int = 0) -> Any:
    """Turn plain data into a library's form of `signature`. Whatever is None is left out.

    The bus disconnects whoever sends an invalid message, and records hold what bees wrote. So what
    D-Bus cannot carry becomes text.
    """
    if signature == "s":
        return _sendable(value)
    if signature == "v":
        if depth > DEEPEST:
            value = "(nested too deeply)"
        elif isinstance(value, int) and value.bit_length() > 63:
            value = str(value)
        inner = _signature_of(value)
        return variant(inner, pack(value, inner, variant, depth + 1))
    if signature.startswith("a{s"):
        fields = value.items()
        return {_sendable(k): pack(v, signature[3:-1], variant, depth) for k, v in fields if v is not None}
    if signature.startswith("a") and signature != "ay":
        return [pack(item, signature[1:], variant, depth) for item in value if item is not None]
    return value


def _signature_of(value: Any) -> str:
    if not isinstance(value, list | tuple):
        return _BASIC[type(value)]
    kinds = {type(item) for item in value} or {str}
    return "a" + _BASIC[kinds.pop()] if kinds in ({str}, {bytes}, {dict}) else "av"


def _sendable(text: str) -> str:
    """No NUL and nothing but UTF-8. sd-bus also refuses a whole message for one noncharacter."""
    if text.isprintable() or (text.isascii() and "\0" not in text):
        return text
    return re.sub(_UNSENDABLE, _spelt, text)


def _spelt(match: re.Match[str]) -> str:
    return harmless(match[0]).encode("ascii", "backslashreplace").decode()
