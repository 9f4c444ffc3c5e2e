"""Threads for the calls that can only block."""

import queue
import threading
from collections.abc import Callable

SPARE_THREADS = 32


def start_thread(job: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=job, daemon=True)
    try:
        thread.start()
    except RuntimeError as error:
        raise BlockingIOError(str(error)) from None
    return thread


class _Crew:
    """Runs every job at once, and keeps a few threads because waking one is cheaper than starting one."""

    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._spare = 0

    def run(self, job: Callable[[], None]) -> None:
        with self._lock:
            if self._spare:
                self._spare -= 1
                self._jobs.put(job)
                return
        start_thread(lambda: self._work(job))

    def _work(self, job: Callable[[], None]) -> None:
        while True:
            job()
            with self._lock:
                if self._spare == SPARE_THREADS:
                    return
                self._spare += 1
            job = self._jobs.get()


run = _Crew().run
