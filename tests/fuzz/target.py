"""A target is a function of bytes that raises if a parser mistreats them. This is what they share."""

import json
import re
import zlib
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from random import Random
from typing import NamedTuple

# Long enough that whatever takes quadratic time hangs, and whatever recurses overflows.
SWOLLEN_SIZE = 256 << 10

_WORD = re.compile(rb'"[^"\n]*"|\w+|.', re.DOTALL)
_AWKWARD = (
    *rb'0 -1 1e999 18446744073709551616 null true [] {} "" "\u0000" "\ud83d" .. / \ * %'.split(),
    *(b"\0", b"\n", b"\r", b" ", b"\xff", "\N{LINE SEPARATOR}".encode(), "\N{KELVIN SIGN}".encode()),
)


class Target(NamedTuple):
    check: Callable[[bytes], None]
    seeds: list[bytes]

    def trials(self, data):
        """`data`, and for one input in 200 also a copy in which a few words repeat very often."""
        yield data
        if data and zlib.crc32(data) % 200 == 0:
            before, span, after = _parted(data, Random(data))
            yield before + span * (SWOLLEN_SIZE // max(len(span), 1)) + after

    def mutant(self, data, random):
        """`data` with a few words dropped, repeated or replaced. Unlike a flipped bit, that often parses."""
        before, span, after = _parted(data, random)
        borrowed = _parted(random.choice(self.seeds), random)[1]
        forms = (b"", span * 2, borrowed, span + borrowed, random.choice(_AWKWARD), random.randbytes(1))
        return before + random.choice(forms) + after


def target(*seeds):
    """Marks a target. A seed is bytes, text, or a list to write as JSON lines."""
    return lambda check: Target(check, [_encoded(seed) for seed in seeds])


def targets(*wanted):
    """By name, `FILE.FUNCTION`: those that are named or in a named file, or else all."""
    files = {name.partition(".")[0] for name in wanted}
    return {
        f"{path.stem}.{name}": each
        for path in sorted(Path(__file__).with_name("targets").glob("*.py"))
        if not wanted or path.stem in files
        for name, each in vars(import_module(f"fuzz.targets.{path.stem}")).items()
        if isinstance(each, Target) and (not wanted or {path.stem, f"{path.stem}.{name}"} & set(wanted))
    }


def pieces(data):
    """`data` as a network might deliver it: in pieces, none empty, and the same ones each time."""
    random, inside = Random(data), range(1, len(data))
    cuts = sorted(random.sample(inside, min(len(inside), random.choice((1, 4, 64)))))
    return [data[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True) if data]


def _parted(data, random):
    words = _WORD.findall(data)
    start = random.randint(0, len(words))
    end = start + random.choice((1, 1, 1, 2, 3, 4, 8))
    return b"".join(words[:start]), b"".join(words[start:end]), b"".join(words[end:])


def _encoded(seed):
    if isinstance(seed, list):
        seed = "".join(f"{json.dumps(line)}\n" for line in seed)
    return seed.encode() if isinstance(seed, str) else seed
