"""One writer at a time, among threads and processes alike."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ocomb.errors import Refusal


@contextmanager
def holding(path: Path, *, shared: bool = False, busy: Refusal | None = None) -> Iterator[None]:
    """Wait for the lock or, given `busy`, raise that instead.

    Each use opens the file anew, because flock(2) locks belong to the open file, not the thread.
    """
    lock = os.open(path, os.O_RDONLY | os.O_CREAT, 0o600)
    try:
        try:
            fcntl.flock(lock, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (fcntl.LOCK_NB if busy else 0))
        except BlockingIOError as error:
            raise busy or error from None
        yield
    finally:
        # A child between fork and exec shares the open file, so closing alone might not release it.
        fcntl.flock(lock, fcntl.LOCK_UN)
        os.close(lock)
