"""What the queen announces. Each kind of event is also a D-Bus signal, with its fields as arguments."""

import logging
from collections.abc import Callable
from typing import ClassVar, Literal

from msgspec import Struct

Grade = Literal["note", "report", "hold", "stop"]


class Event(Struct, frozen=True):
    interface: ClassVar[str] = "Queen1"


class BeeChanged(Event, frozen=True):
    """A bee was added, edited or removed through the API."""

    name: str


class CycleStarted(Event, frozen=True):
    """A cycle is due."""

    id: str
    bee: str


class CycleEnded(Event, frozen=True):
    """A cycle has its receipt."""

    id: str
    bee: str
    status: str


class MissionChanged(Event, frozen=True):
    """A mission is now "unsent", "held", "queued", "flying", "ended" or "cancelled"."""

    id: str
    bee: str
    state: str


class InboxChanged(Event, frozen=True):
    """An item has begun to wait for the keeper, or has been settled."""

    id: str
    waiting: bool


class Alert(Event, frozen=True):
    """Something for the keeper's attention. `item` names what waits in the inbox, or is empty."""

    interface: ClassVar[str] = "Guard1"
    grade: Grade
    summary: str
    body: str
    item: str


class Events:
    def __init__(self) -> None:
        self._listeners: list[Callable[[Event], None]] = []

    def subscribe(self, listener: Callable[[Event], None]) -> Callable[[], None]:
        """Returns the function that ends the subscription."""
        self._listeners.append(listener)
        return lambda: self._listeners.remove(listener)

    def emit(self, event: Event) -> None:
        for listener in list(self._listeners):
            try:
                listener(event)
            except Exception:
                logging.exception("a listener failed on %s", type(event).__name__)
