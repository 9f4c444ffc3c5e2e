"""What the file systems under the honey and the hive can do."""

import os
import re
from pathlib import Path

# Every change to these passes through this kernel, so inotify hears of it, and an overlay can lie on them.
LOCAL = frozenset({"ext2", "ext3", "ext4", "xfs", "btrfs", "f2fs", "bcachefs", "tmpfs", "zfs", "overlay"})
UPPER = LOCAL - {"zfs", "overlay"}


class Volumes:
    """The mounts of this moment."""

    def __init__(self) -> None:
        self._types: dict[bytes, str] = {}
        for line in Path("/proc/self/mountinfo").read_bytes().splitlines():
            point = line.split(b" ", 5)[4]
            if b"\\" in point:
                point = re.sub(rb"\\([0-7]{3})", lambda octal: bytes([int(octal[1], 8)]), point)
            self._types[point.rstrip(b"/") + b"/"] = line.partition(b" - ")[2].split()[0].decode()

    def is_plain(self, folder: Path, types: frozenset[str] = LOCAL) -> bool:
        """Whether all of `folder` is on one mount, of one of these types."""
        path = os.fsencode(folder).rstrip(b"/") + b"/"
        if any(point.startswith(path) and point != path for point in self._types):
            return False
        return self._types.get(max(filter(path.startswith, self._types), key=len, default=b"")) in types

    def takes_overlay(self, lower: Path, upper: Path) -> bool:
        """An overlay marks its upper folders with user attributes, which tmpfs has only since Linux 6.6."""
        try:
            os.setxattr(upper, "user.ocomb", b"")
        except OSError:
            return False
        return self.is_plain(upper, UPPER) and self.is_plain(lower)
