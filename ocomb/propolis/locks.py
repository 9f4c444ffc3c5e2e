"""One writer at a time, among threads and processes alike."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def holding(path: Path, *, shared: bool = False) -> Iterator[None]:
    """Each use opens the file anew, because flock(2) locks belong to the open file, not the thread."""
    lock = os.open(path, os.O_RDONLY | os.O_CREAT, 0o600)
    try:
        fcntl.flock(lock, fcntl.LOCK_SH if shared else fcntl.LOCK_EX)
        yield
    finally:
        # A child between fork and exec shares the open file, so closing alone might not release it.
        fcntl.flock(lock, fcntl.LOCK_UN)
        os.close(lock)
