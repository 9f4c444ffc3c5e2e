"""Usage: python -m ocomb.queen.binder STATE FOLDER MIND

Makes a mind's concordance fit its messages. That takes much time and memory, so it is a process of its own.
"""

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from ocomb.files import remove_tree, write_file
from ocomb.queen.concordance import SMALLEST, bind, read_messages, volumes
from ocomb.queen.state import Database, read_state

# Binding takes ten times as much memory.
LARGEST = 32 << 20


def divide(weights: Sequence[int]) -> Iterator[slice]:
    """Into the powers of two that make up their sum, so that new messages seldom disturb an old volume."""
    left, end = sum(weights), 0
    while left >= SMALLEST:
        start, rest = end, left - min(LARGEST, 1 << left.bit_length() - 1)
        while left > rest:
            left, end = left - weights[end], end + 1
        yield slice(start, end)


def rebind(db: Database, folder: Path, mind: str) -> None:
    """Old volumes stay in use until the last new one is there."""
    listed = [(each.number, each.time, each.weight) for each in read_messages(db, mind)][::-1]
    stamps, weights, wanted = [each[:2] for each in listed], [each[2] for each in listed], set()
    bound = {each.path: list(zip(each.numbers, each.times, strict=True)) for each in volumes(folder)}
    for part in divide(weights):
        first, last = stamps[part.start][0], stamps[part.stop - 1][0]
        if bound.get(path := folder / f"{first}-{last}") != stamps[part]:
            if not (db.has_room() and (contents := list(read_messages(db, mind, first, last))[::-1])):
                continue
            db.flush()  # Or a power cut could bring back forgotten messages that the volume leaves out.
            write_file(path, bind(contents))
        wanted.add(path)
    for path in set(folder.glob("*")) - wanted if wanted else [folder]:
        remove_tree(path)


if __name__ == "__main__":
    try:
        Path("/proc/self/oom_score_adj").write_text("1000")
        rebind(read_state(Path(sys.argv[1])), Path(sys.argv[2]), sys.argv[3])
    except OSError as error:
        sys.exit(f"the messages of {sys.argv[3]} are not indexed: {error}")
