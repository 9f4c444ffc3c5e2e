"""Who may use the dashboard: a one-time ticket buys a session.

A session's secret is never a cookie. Cookies ignore ports, so every other server on 127.0.0.1 would be
sent it, a cell's own dev server among them. Only hashes are kept, so a look-up's timing tells nothing.
"""

import hashlib
import secrets
import time
from collections import deque
from collections.abc import Callable

TICKET_SECONDS = 600
MOST_SESSIONS = 32


class Admission:
    def __init__(self, clock: Callable[[], float] = lambda: time.clock_gettime(time.CLOCK_BOOTTIME)) -> None:
        self._clock = clock
        self._expiries: dict[str, float] = {}
        self._sessions: deque[str] = deque(maxlen=MOST_SESSIONS)

    def ticket(self) -> str:
        now, ticket = self._clock(), secrets.token_urlsafe(32)
        self._expiries = {name: expiry for name, expiry in self._expiries.items() if expiry > now}
        self._expiries[_name(ticket)] = now + TICKET_SECONDS
        return ticket

    def redeem(self, untrusted_ticket: str) -> str | None:
        """The secret of a new session."""
        if self._expiries.pop(_name(untrusted_ticket), 0) <= self._clock():
            return None
        secret = secrets.token_urlsafe(32)
        self._sessions.append(_name(secret))
        return secret

    def session(self, untrusted_secret: str) -> str | None:
        """The name of the session that has this secret."""
        return name if (name := _name(untrusted_secret)) in self._sessions else None


def _name(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
