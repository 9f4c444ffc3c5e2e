"""A line that says what is taking more than a second. It shows on a terminal alone, and leaves no trace."""

import itertools
import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

QUIET_SECONDS = 1
_line = threading.Lock()


@contextmanager
def progress(doing: str) -> Iterator[None]:
    """Nothing else may print or prompt meanwhile. Inside another, it shows nothing."""
    on_screen = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
    ours = threading.current_thread() is threading.main_thread()
    if not (on_screen and ours and _line.acquire(blocking=False)):
        yield
        return
    over = threading.Event()
    spinner = threading.Thread(target=_spin, args=(doing, over), daemon=True)
    spinner.start()
    try:
        yield
    finally:
        over.set()
        spinner.join()
        _line.release()


def in_foreground(descriptor: int) -> bool:
    try:
        return os.tcgetpgrp(descriptor) == os.getpgrp()
    except OSError:
        return True  # Not our controlling terminal, so job control does not apply.


def _spin(doing: str, over: threading.Event) -> None:
    began = time.monotonic()
    if over.wait(QUIET_SECONDS) or not in_foreground(2):
        return
    with suppress(OSError):
        for frame in itertools.cycle("|/-\\"):
            _draw(f"{frame} {doing} ({time.monotonic() - began:.0f} s)")
            if over.wait(0.2):
                break
        _draw("")


def _draw(line: str) -> None:
    """After the cursor, which stays where it is, and unwrapped: so a line that is not ended is kept."""
    print(f"\x1b7\x1b[K\x1b[?7l{line}\x1b[?7h\x1b8", end="", file=sys.stderr, flush=True)
