"""Send log records to the journal with their fields, or to standard error where there is none."""

import logging
import socket
import sys
from collections.abc import Callable
from contextlib import suppress

from ocomb.text import harmless

JOURNAL = "/run/systemd/journal/socket"
MAX_FIELD = 16 * 1024
_PRIORITIES = {logging.DEBUG: 7, logging.INFO: 6, logging.WARNING: 4, logging.ERROR: 3, logging.CRITICAL: 2}


class Journal(logging.Handler):
    """Each key of a record's `extra` that starts with OCOMB_ becomes a field."""

    def __init__(self, hive: str, *, native: bool) -> None:
        super().__init__()
        self.mask: Callable[[str], str] = str
        self._hive = hive
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) if native else None

    def emit(self, record: logging.LogRecord) -> None:
        fields = {
            "MESSAGE": self.format(record),
            "PRIORITY": _PRIORITIES[record.levelno],
            "SYSLOG_IDENTIFIER": "ocomb",
            "OCOMB_HIVE": self._hive,
            **{name: value for name, value in vars(record).items() if name.startswith("OCOMB_")},
        }
        shown = {name: harmless(self.mask(str(value)), lines=True) for name, value in fields.items()}
        if self._socket:
            with suppress(OSError):
                datagram = b"".join(_field(name, value[-MAX_FIELD:]) for name, value in shown.items())
                self._socket.sendto(datagram, socket.MSG_DONTWAIT, JOURNAL)
                return
        print(logging.Formatter().formatTime(record), shown["MESSAGE"], file=sys.stderr, flush=True)


def _field(name: str, value: str) -> bytes:
    """Always the form with a length, so that a newline in a value cannot start another field."""
    data = value.encode()
    return b"%b\n%b%b\n" % (name.encode(), len(data).to_bytes(8, "little"), data)
