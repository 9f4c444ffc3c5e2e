"""The durable queue of missions. Each is signed as it enters, and checked as it is read back."""

import asyncio
import logging
from collections.abc import Sequence
from typing import Literal

import msgspec
from msgspec import Struct

from ocomb.errors import BadInput, NotFound
from ocomb.propolis.vault import Vault
from ocomb.queen.history import LAST
from ocomb.queen.order import Mission
from ocomb.queen.state import Database

# A bee's message is "unsent" until its sender's work is done, and "held" while it waits for the keeper.
State = Literal["unsent", "held", "queued", "flying", "ended", "cancelled"]

MOST_OPEN = 10_000
_PURPOSE = "mission"
_CLOSED = ("ended", "cancelled")
_OPEN = f"state NOT IN {_CLOSED}"
_TABLES = f"""
CREATE TABLE IF NOT EXISTS missions (
    id TEXT UNIQUE, chain TEXT, sent INTEGER, body BLOB, signature BLOB,
    state TEXT, cycle TEXT, resumption TEXT, tokens INTEGER
);
CREATE INDEX IF NOT EXISTS missions_open ON missions (state) WHERE {_OPEN};
CREATE INDEX IF NOT EXISTS missions_by_chain ON missions (chain);
CREATE INDEX IF NOT EXISTS missions_sent ON missions (sent) WHERE sent;
"""


class Ticket(Struct):
    """A mission and how far it has come. `resumption` is what its bee is told on taking it up again."""

    mission: Mission
    state: State
    cycle: str = ""
    resumption: str = ""
    tokens: int = 0
    waiting_for: str = ""


class Queue:
    def __init__(self, db: Database, vault: Vault) -> None:
        self.open: dict[str, Ticket] = {}
        self.changed = asyncio.Event()
        self._db = db
        self._vault = vault
        db.executescript(_TABLES)

    def load(self) -> None:
        """Call this once the vault is open, for its key is the one to trust."""
        tickets = self._select(f"INDEXED BY missions_open WHERE {_OPEN} ORDER BY rowid")
        self.open = {ticket.mission.id: ticket for ticket in tickets}

    def require_room(self) -> None:
        if len(self.open) >= MOST_OPEN:
            raise BadInput(f"{MOST_OPEN:,} missions are waiting already", "ocomb queen missions")

    def save(self, ticket: Ticket) -> None:
        """On disk when this returns: an accepted mission is not lost, nor a begun one begun again."""
        if ticket.state in _CLOSED:
            self.open.pop(ticket.mission.id, None)
        mission, body = ticket.mission, msgspec.json.encode(ticket.mission)
        is_sent = mission.source in ("message", "delegation", "answer")
        progress = (ticket.state, ticket.cycle, ticket.resumption, ticket.tokens)
        signature = self._vault.sign(_PURPOSE, _signed(body, progress))
        self._db.execute(
            "INSERT INTO missions VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE"
            " SET (body, signature, state, cycle, resumption, tokens) = (?4, ?5, ?6, ?7, ?8, ?9)",
            (mission.id, mission.chain or mission.id, is_sent, body, signature, *progress),
        )
        if ticket.state != "flying":  # Its cycle flushes that, just before the go.
            self._db.flush()
        if ticket.state not in _CLOSED:
            self.open[mission.id] = ticket
        self.announce()

    def announce(self) -> None:
        self.changed.set()
        self.changed = asyncio.Event()

    def tickets(self, *states: State) -> list[Ticket]:
        """The open ones in these states, in the order in which they would fly: the keeper's asks first."""
        chosen = (ticket for ticket in self.open.values() if ticket.state in states)
        return sorted(chosen, key=lambda ticket: (ticket.mission.source != "ask", -ticket.mission.priority))

    def find(self, prefix: str) -> Ticket:
        """An open mission, by its own id or its latest cycle's."""
        tickets = list(self.open.values())
        if prefix == LAST:
            found = tickets[-1:]
        else:
            found = [
                t for t in tickets if prefix and any(id.startswith(prefix) for id in (t.mission.id, t.cycle))
            ]
        if len(found) > 1:
            raise BadInput(f"more than one mission begins with {prefix}", "type more of the id")
        if not found:
            raise NotFound(f"no mission {prefix} is waiting or flying", "ocomb queen missions")
        return found[0]

    def recent(self, most: int, *, messages: bool = False) -> list[Ticket]:
        """Ended ones too, the newest first."""
        among = "INDEXED BY missions_sent WHERE sent ORDER BY sent DESC," if messages else "ORDER BY"
        found = self._select(f"{among} rowid DESC LIMIT {int(most)}")
        return [self.open.get(ticket.mission.id, ticket) for ticket in found]

    def is_flown_by(self, cycle: str) -> bool:
        """Whether an open mission has this cycle. It answers before `load`."""
        query = f"SELECT 1 FROM missions INDEXED BY missions_open WHERE {_OPEN} AND cycle = ?"
        return self._db.execute(query, (cycle,)).fetchone() is not None

    def chain_use(self, chain: str) -> tuple[int, int]:
        """How many missions a chain has had, and the tokens that they spent."""
        query = "SELECT count(*), total(tokens) FROM missions WHERE chain = ?"
        missions, tokens = self._db.execute(query, (chain,)).fetchone()
        return missions, int(tokens)

    def _select(self, clauses: str) -> list[Ticket]:
        """Name the index: for an order by rowid, SQLite would rather read the whole table."""
        tickets = []
        columns = "id, CAST(body AS BLOB), CAST(signature AS BLOB), state, cycle, resumption, tokens"
        for key, body, signature, *progress in self._db.execute(f"SELECT {columns} FROM missions {clauses}"):
            signed = self._vault.public_key.verify(_PURPOSE, _signed(body, progress), signature)
            if signed and (mission := msgspec.json.decode(body, type=Mission)).id == key:
                tickets.append(Ticket(mission, *progress))
            else:
                logging.error("mission %s is not as it was signed, and will not fly", key)
        return tickets


def _signed(body: bytes, progress: Sequence[object]) -> bytes:
    return body + msgspec.json.encode(progress)
