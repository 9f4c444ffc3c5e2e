"""Text from a bee stays text."""

import re
from collections.abc import Sequence

# Controls, line separators, bidirectional overrides, and the surrogates that stand for bad bytes.
_HARMFUL = r"\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff"
# What a model reads and a person cannot. The joiners stay, as scripts and emoji need them.
_HARMFUL += r"\xad\u061c\u200b\u200e\u200f\u2060-\u2065\ufeff\U000e0000-\U000e007f"


def harmless(untrusted: str | bytes, *, lines: bool = False) -> str:
    """Spell out whatever a terminal would obey. With `lines`, newlines and tabs stay as they are."""
    if isinstance(untrusted, bytes):
        untrusted = untrusted.decode(errors="surrogateescape")
    if untrusted.isprintable():
        return untrusted
    return re.sub(f"[{_HARMFUL}]" if lines else f"[\t\n{_HARMFUL}]", _spell, untrusted)


def _spell(match: re.Match[str]) -> str:
    if "\udc80" <= match[0] <= "\udcff":
        return f"\\x{ord(match[0]) - 0xDC00:02x}"
    return match[0].encode("unicode_escape").decode()


def listed(untrusted: Sequence[str | bytes], most: int = 5) -> str:
    more = f", and {len(untrusted) - most:,} more" if len(untrusted) > most else ""
    return ", ".join(map(harmless, untrusted[:most])) + more


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def size(byte_count: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if byte_count < 1024:
            return f"{byte_count:.4g} {unit}"
        byte_count /= 1024
    return f"{byte_count:.4g} TiB"
