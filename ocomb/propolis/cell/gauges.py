"""What a cell uses, where its cgroup cannot say: its processes, and the disk."""

import os
import signal
import stat
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from ocomb.files import NEARLY_FULL
from ocomb.hive.contract import in_bytes
from ocomb.propolis.cell.nurse import children
from ocomb.propolis.mounts import Bind, Mount, Overlay


def descendants(pid: int) -> list[int]:
    """Parents come before their children."""
    found = children(pid)
    for each in found:
        found += children(each)
    return found


def signal_all(pid: int, number: int) -> None:
    """Stop parents first and wake them last, so that none sees a child stopped."""
    done: set[int] = set()
    while fresh := [each for each in descendants(pid) if each not in done]:
        for each in fresh if number == signal.SIGSTOP else reversed(fresh):
            with suppress(ProcessLookupError, PermissionError):
                os.kill(each, number)
        if number != signal.SIGSTOP:
            return
        done.update(fresh)


def tally(pids: Sequence[int]) -> tuple[int, float, int]:
    """The resident bytes, CPU seconds and threads of `pids` together. proc(5) has the fields."""
    pages = ticks = threads = 0
    for pid in pids:
        with suppress(OSError):
            fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
            pages += int(fields[21])
            ticks += sum(map(int, fields[11:15]))
            threads += int(fields[17])
    return pages * os.sysconf("SC_PAGE_SIZE"), ticks / os.sysconf("SC_CLK_TCK"), threads


class Disk:
    """Whether a cell has written more than its limit, or more than a nearly full disk has left.

    Users get no quotas, and walking the files is dear. But a cell cannot have written more than
    its file systems have filled, unless others deleted meanwhile. So it walks when they have
    filled enough to matter, and otherwise for a hundredth of the time at most.
    """

    def __init__(self, mounts: Sequence[Mount], limit: str, nurse: int) -> None:
        self._folders = [mount.source for mount in mounts if isinstance(mount, Bind) and mount.writable]
        self._folders += [mount.upper for mount in mounts if isinstance(mount, Overlay) and mount.upper]
        self._limit = limit
        self._nurse = nurse
        self._since = time.time() - 0.02  # A file's times lag the clock by a tick.
        self._free_at_start = self._free_at_walk = self._free()
        self._written = 0
        self._next_walk = time.monotonic() + 2

    def needs_walk(self, *, routine: bool) -> bool:
        free = self._free()
        if self._verdict(self._written + self._free_at_walk - free, free):
            return True
        return routine and time.monotonic() > self._next_walk

    def walk(self) -> str:
        """Why the cell must end, if it must. This blocks."""
        started, self._free_at_walk = time.monotonic(), self._free()
        sizes = {}
        try:
            for found in self._files():
                if found.st_ctime >= self._since:
                    sizes[found.st_dev, found.st_ino] = found.st_blocks * 512
            self._written = sum(sizes.values())
        except OSError:
            # A cell that hides a folder from the walk answers for all that the disk has lost.
            self._written = max(sum(sizes.values()), self._free_at_start - self._free_at_walk)
        self._next_walk = time.monotonic() + max(2, 100 * (time.monotonic() - started))
        return self._verdict(self._written, self._free_at_walk)

    def _verdict(self, written: int, free: int) -> str:
        if written > in_bytes(self._limit):
            return f"it reached its disk limit of {self._limit}"
        return "it was about to fill the disk" if self._folders and free < min(written, NEARLY_FULL) else ""

    def _free(self) -> int:
        free = {}
        for folder in self._folders:
            with suppress(OSError):
                found = os.statvfs(folder)
                free[found.f_fsid] = found.f_bavail * found.f_frsize
        return sum(free.values())

    def _files(self) -> Iterator[os.stat_result]:
        folders = list(map(str, self._folders))
        while folders:
            with suppress(FileNotFoundError, NotADirectoryError), os.scandir(folders.pop()) as entries:
                for entry in entries:
                    with suppress(FileNotFoundError):
                        yield (found := entry.stat(follow_symlinks=False))
                        if stat.S_ISDIR(found.st_mode):
                            folders.append(entry.path)
        yield from self._deleted_but_open()

    def _deleted_but_open(self) -> Iterator[os.stat_result]:
        for pid in descendants(self._nurse):
            if not tally([pid])[0]:
                continue  # A zombie has no memory and no files, and refuses to list them.
            with suppress(FileNotFoundError, ProcessLookupError), os.scandir(f"/proc/{pid}/fd") as entries:
                for entry in entries:
                    with suppress(FileNotFoundError, ProcessLookupError):
                        if (found := entry.stat()).st_nlink == 0:
                            yield found
