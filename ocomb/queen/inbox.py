"""The one place where things wait for the keeper."""

import time
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec import Struct, field

from ocomb.errors import BadInput, NotFound
from ocomb.queen.events import Events, InboxChanged
from ocomb.queen.history import LAST
from ocomb.queen.state import Database

if TYPE_CHECKING:
    from ocomb.queen.queen import Queen


class Item(Struct, frozen=True, kw_only=True):
    """`details` belong to the module that settles this `kind`. A harvest's id is its cycle's."""

    id: str
    kind: str
    bee: str
    cycle: str
    title: str
    reasons: tuple[str, ...] = ()
    details: dict[str, Any] = {}
    since: float = field(default_factory=time.time)


class Answer(Struct, frozen=True, kw_only=True):
    approved: bool
    always: bool = False
    paths: tuple[bytes, ...] = ()
    reason: str = ""


Settler = Callable[["Queen", Item, Answer], Awaitable[str]]
SETTLERS: dict[str, Settler] = {}


def settles(kind: str) -> Callable[[Settler], Settler]:
    """Mark the function that acts on the keeper's answer, closes the item, and says what it did."""
    return lambda settler: SETTLERS.setdefault(kind, settler)


class Inbox:
    def __init__(self, db: Database, events: Events) -> None:
        self._db = db
        self._events = events
        db.execute("CREATE TABLE IF NOT EXISTS inbox (id TEXT PRIMARY KEY, item BLOB)")
        rows = db.execute("SELECT id, item FROM inbox ORDER BY rowid")
        self._items = {key: msgspec.json.decode(item, type=Item) for key, item in rows}

    def __len__(self) -> int:
        return len(self._items)

    def __contains__(self, key: str) -> bool:
        return key in self._items

    def items(self, kind: str = "") -> list[Item]:
        """The oldest first."""
        return [item for item in self._items.values() if kind in ("", item.kind)]

    def add(self, item: Item) -> None:
        """An item with the same id is replaced, and keeps its place."""
        query = "INSERT INTO inbox VALUES (?, ?) ON CONFLICT (id) DO UPDATE SET item = excluded.item"
        self._db.execute(query, (item.id, msgspec.json.encode(item)))
        self._db.flush()
        self._items[item.id] = item
        self._events.emit(InboxChanged(item.id, True))

    def close(self, key: str) -> None:
        if key in self._items:
            self._db.execute("DELETE FROM inbox WHERE id = ?", (key,))
            del self._items[key]
            self._events.emit(InboxChanged(key, False))

    def find(self, prefix: str) -> Item:
        items = self.items()
        found = (
            items[-1:]
            if prefix == LAST
            else [each for each in items if prefix and each.id.startswith(prefix)]
        )
        if not found:
            missing = (
                "the inbox is empty" if prefix == LAST else f"nothing called {prefix} waits in the inbox"
            )
            raise NotFound(missing, "ocomb inbox")
        if len(found) > 1:
            raise BadInput(f"more than one item begins with {prefix}", "type more of the id")
        return found[0]
