"""The hive's everyday settings, what it spent and was refused, and the dashboard that shows them."""

import asyncio
import os
import time
from contextlib import suppress
from functools import lru_cache
from typing import Annotated, Any, Literal, get_args

from msgspec import Meta, Struct
from msgspec.structs import asdict

from ocomb.errors import BadInput, Conflict, Refusal, Unavailable
from ocomb.hive.contract import BrightName, Enclosure, Table
from ocomb.hive.settings import Characters
from ocomb.queen import budgets
from ocomb.queen.api import operation, watched
from ocomb.queen.events import Event
from ocomb.queen.queen import Queen
from ocomb.queen.warden import KEPT_DAYS

MOST_DAYS = 366
MOST_HOSTS = 200

_LOSSES: dict[tuple[str, object], str] = {
    ("enclosure", "none"): (
        "Cycles will run without walls. A bee could read and change all your files, keys among them,"
        " and reach any host, and nothing would be there to stop it."
    ),
    ("seals", False): (
        "Altered instructions will fly. A change to a bee's settings, beacons or skills would be obeyed,"
        " whoever made it."
    ),
    ("enforce", False): (
        "Your rules will only be logged. A tool call that they deny, or would ask you about, goes ahead."
        " Badges, the floor and the walls still hold."
    ),
}
_TABLES = {
    "enforce": ("guard", "enforce"),
    "horizon": ("horizon", "on"),
    **{zone: ("horizon", zone) for zone in ("sharp", "condensed", "narrative")},
}


class SettingsChanged(Event, frozen=True):
    """SettingsChange has changed these settings."""

    names: list[str]


class SettingsReport(Struct, frozen=True, kw_only=True):
    bright: str
    model: str
    enclosure: str
    seals: bool
    enforce: bool
    horizon: bool
    sharp: int
    condensed: int
    narrative: int
    brights: tuple[str, ...] = get_args(BrightName)
    enclosures: tuple[str, ...] = get_args(Enclosure)


class SettingsChanges(Table, frozen=True, kw_only=True):
    bright: Literal[BrightName, ""] | None = None
    model: Annotated[str, Meta(pattern=r"^[!-~]{0,200}\Z")] | None = None
    enclosure: Enclosure | None = None
    seals: bool | None = None
    enforce: bool | None = None
    horizon: bool | None = None
    sharp: Characters | None = None
    condensed: Characters | None = None
    narrative: Characters | None = None


class RefusedHost(Struct, frozen=True):
    """`last` is when it was last tried, in `cycle`."""

    host: str
    bee: str
    why: str
    times: int
    last: float
    cycle: str


@operation("Queen1")
async def settings(queen: Queen) -> SettingsReport:
    """What SettingsChange can change, and the choices for `bright` and `enclosure`.

    `bright` and `model` are a new bee's. `sharp`, `condensed` and `narrative` are the horizon's budgets.
    """
    hive = queen.settings.hive()
    return SettingsReport(
        bright=hive.bright or "",
        model=hive.model,
        enclosure=hive.enclosure,
        seals=hive.seals,
        **{name: getattr(getattr(hive, table), key) for name, (table, key) in _TABLES.items()},
    )


@operation("Queen1")
async def settings_losses(queen: Queen, changes: SettingsChanges) -> list[str]:
    """The protection that these changes would take away, in words for the keeper. It changes nothing."""
    return _losses(await _news(queen, changes))


@operation("Queen1")
async def settings_change(queen: Queen, changes: SettingsChanges, confirmed: bool) -> SettingsReport:
    """Change, seal and log settings. They govern each cycle that starts from then on.

    What lowers protection is refused unless `confirmed`, and needs the hive's passphrase if it has one.
    """
    news = await _news(queen, changes)
    if (losses := _losses(news)) and not confirmed:
        raise Conflict(f"this lowers protection: {' '.join(losses)}", "confirm it to go on")
    await queen.unlocked(widening=bool(losses))
    if news:
        await asyncio.to_thread(queen.settings.change, _as_tables(news))
        await asyncio.to_thread(queen.audit.append, "settings", "", True, **news)
        queen.heartbeat.prod()
        queen.events.emit(SettingsChanged(list(news)))
    return await settings(queen)


@watched("Guard1")
def enforcing(queen: Queen) -> bool:
    """False while the sealed settings say that the local rules are only logged."""
    with suppress(OSError):
        saved = (os.stat(f"{queen.layout.settings}{ending}") for ending in ("", ".minisig"))
        return _enforcing(queen, *((file.st_ino, file.st_ctime_ns) for file in saved))
    return True


@lru_cache(1)
def _enforcing(queen: Queen, *stamps: object) -> bool:
    """The seal is checked once for each saving or sealing, not after every event."""
    with suppress(Refusal):
        return queen.settings.hive().guard.enforce
    return True


@operation("Queen1")
async def dashboard(queen: Queen) -> str:
    """A link that opens the dashboard once, within ten minutes. Whoever has it can act as the keeper."""
    if not queen.open_dashboard:
        raise Unavailable("this daemon has no dashboard")
    return await queen.open_dashboard()


@operation("Queen1")
async def spending(queen: Queen, days: int) -> list[budgets.Spending]:
    """What each bee spent on each of the last `days` days (366 at most), today included."""
    _check_days(days, MOST_DAYS)
    return queen.budgets.spending(days)


@operation("Guard1")
async def refused_hosts(queen: Queen, days: int) -> list[RefusedHost]:
    """Up to 200 hosts that cells were turned away from in the last `days` days (31 at most), newest first."""
    _check_days(days, KEPT_DAYS)
    # A refused tool call is recorded as the tool, a space and its subject.
    rows = queen.db.execute(
        "SELECT what, bee, why, count(*), max(time), cycle FROM incidents"
        " WHERE time >= ? AND kind = 'refused' AND what GLOB '*:[0-9]*' AND what NOT GLOB '* *'"
        " GROUP BY what, bee ORDER BY max(time) DESC LIMIT ?",
        (time.time() - days * 86400, MOST_HOSTS),
    )
    return [RefusedHost(*row) for row in rows]


async def _news(queen: Queen, changes: SettingsChanges) -> dict[str, Any]:
    """Those of the changes that change something."""
    now, asked = asdict(await settings(queen)), asdict(changes)
    if changes.bright not in (None, now["bright"]):
        asked["model"] = changes.model or ""  # One bright's model means nothing to another.
    return {name: value for name, value in asked.items() if value not in (None, now[name])}


def _losses(news: dict[str, Any]) -> list[str]:
    return [_LOSSES[change] for change in news.items() if change in _LOSSES]


def _as_tables(news: dict[str, Any]) -> dict[str, Any]:
    document: dict[str, Any] = {}
    for name, value in news.items():
        if name in _TABLES:
            table, key = _TABLES[name]
            document.setdefault(table, {})[key] = value
        else:
            document[name] = None if value == "" else value
    return document


def _check_days(days: int, most: int) -> None:
    if not 0 < days <= most:
        raise BadInput(f"ask for 1 to {most} days")
