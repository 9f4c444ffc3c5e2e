"""How the model APIs have been answering. All the bees on one key share its back-off."""

import hashlib
import time
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import astuple

from ocomb.queen.flight import Flight
from ocomb.queen.flighthole import Clearance

if TYPE_CHECKING:
    from ocomb.queen.queen import Queen

FIRST_DELAY = 5
LONGEST_DELAY = 15 * 60
LONGEST_RETRY_AFTER = 24 * 3600
BAD_KEY = (401, 403)
_LOGIN = "login of {}"

VEILED = (
    "The sun was veiled, and you slept until it cleared. Your work is as you left it."
    " Take up the same mission where you stopped."
)


class Veil(Struct, frozen=True):
    status: int
    failures: int
    until: float

    @property
    def is_bad_key(self) -> bool:
        return self.status in BAD_KEY

    def __str__(self) -> str:
        if self.is_bad_key:
            return f"refused its key with status {self.status}"
        moment = time.strftime("%H:%M:%S", time.localtime(self.until))
        return f"answered with status {self.status}, and its bees sleep until {moment}"


def after_trouble(last: Veil | None, status: int, retry_after: float | None, now: float) -> Veil:
    """Requests that were already in flight when the veil fell are one failure with it."""
    if status in BAD_KEY:
        return Veil(status, 0, float("inf"))
    asked = now + min(retry_after or 0, LONGEST_RETRY_AFTER)
    if last and now < last.until < float("inf"):
        return Veil(status, last.failures, max(last.until, asked))
    failures = (last.failures if last else 0) + 1
    delay = min(FIRST_DELAY << min(failures - 1, 16), LONGEST_DELAY)
    return Veil(status, failures, max(now + delay, asked))


class Weather:
    def __init__(self, queen: "Queen") -> None:
        self._queen = queen
        self._db = queen.db
        self._db.execute("CREATE TABLE IF NOT EXISTS veils (sky TEXT PRIMARY KEY, status, failures, until)")

    def veil(self, clearance: Clearance) -> Veil | None:
        """The last trouble on this bee's key, whether or not its time is up."""
        query = "SELECT status, failures, until FROM veils WHERE sky = ?"
        row = self._db.execute(query, (self._sky(clearance),)).fetchone()
        return Veil(*row) if row else None

    def darken(self, flight: Flight, provider: str, status: int, retry_after: float | None) -> str:
        """A provider turned a cycle away, so its mission sleeps. Returns what to tell the keeper."""
        last = self.veil(flight.clearance)
        veil = after_trouble(last, status, retry_after, time.time())
        row = (self._sky(flight.clearance), *astuple(veil))
        self._db.execute("INSERT OR REPLACE INTO veils VALUES (?, ?, ?, ?)", row)
        words = f"{provider} {veil}"
        if veil.is_bad_key and not (last and last.is_bad_key):
            mend = "Its bees are paused until `ocomb propolis vault set` changes it, or `ocomb queen resume`."
            self._queen.alert("report", words, mend)
        if mission := flight.order.mission:
            gives_up = veil.is_bad_key and mission.source == "ask"
            self._queen.tasks.start(flight.stop(words) if gives_up else flight.sleep(words, VEILED))
        return words

    def brighten(self, clearance: Clearance) -> None:
        """A cycle went well. A veil that fell on another meanwhile stays."""
        query = "DELETE FROM veils WHERE sky = ? AND (until <= ? OR failures = 0)"
        self._db.execute(query, (self._sky(clearance), time.time()))

    def forgive_keys(self) -> None:
        self._db.execute("DELETE FROM veils WHERE failures = 0")

    def forget(self, bee: str) -> None:
        self._db.execute("DELETE FROM veils WHERE sky = ?", [_LOGIN.format(bee)])

    def _sky(self, clearance: Clearance) -> str:
        """A name for the key in use, which changes with it and tells nothing of it."""
        vault, (name, provider) = self._queen.vault, clearance.provider or ("", None)
        if clearance.bee.login:
            return _LOGIN.format(clearance.contract.bee)
        if provider and provider.secret in vault.names():
            return hashlib.sha256(vault.sign("veil", vault.get(provider.secret).encode())).hexdigest()
        return name
