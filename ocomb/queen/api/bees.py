"""Add, read, change and remove bees."""

import asyncio
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict, replace

from ocomb import brights
from ocomb.errors import BadInput, BadSettings, Conflict, NotFound, Refusal
from ocomb.files import remove_tree
from ocomb.hive.badges import MoreBadges, extended, is_public
from ocomb.hive.contract import Badges, BrightName, Limits, Table
from ocomb.hive.layout import KEEPER
from ocomb.hive.parsing import parse_bee
from ocomb.hive.settings import AskedBadges, BeeSettings
from ocomb.queen import harvests
from ocomb.queen.api import operation
from ocomb.queen.api.memory import weight_warnings
from ocomb.queen.events import BeeChanged
from ocomb.queen.flighthole import provider_of, rights_of
from ocomb.queen.heartbeat import unattended_warnings
from ocomb.queen.queen import Queen
from ocomb.queen.settings import SealedSettings, edited
from ocomb.queen.transcripts import Mind

_NEW_BEE = "# See ocomb(5). To change it: `ocomb bee edit {}`.\nversion = 1\n"


class BeeChanges(Table, frozen=True, kw_only=True):
    """`badges` are added to the bee's. `path` is a PATH in which to look for the bright.

    A `script` is sealed as bees/NAME.py, and makes the bee a swarmlet.
    """

    bright: BrightName | None = None
    model: str | None = None
    provider: str | None = None
    command: tuple[str, ...] | None = None
    public: bool | None = None
    schedule: str | None = None
    mission: str | None = None
    check: str | None = None
    script: bytes | None = None
    badges: MoreBadges = MoreBadges()
    path: str = ""


class BeeReport(Struct, frozen=True, kw_only=True):
    name: str
    state: str
    fault: str = ""
    bright: str = ""
    model: str = ""
    public: bool = False
    login: bool = False
    badges: Badges = Badges()
    limits: Limits = Limits()
    beacons: str = ""
    tokens_today: int = 0
    schedule: str = ""
    mission: str = ""


@operation("Queen1")
async def bees(queen: Queen) -> list[BeeReport]:
    """Every bee. Its state is "idle", "flying", or "grounded" with the reason in `fault`."""
    sealed = queen.settings.snapshot()
    return [_report(queen, sealed, name) for name in sealed.bee_names()]


@operation("Queen1")
async def bee(queen: Queen, name: str) -> BeeReport:
    """One bee, with its badges in full."""
    queen.settings.bee(name)
    return _report(queen, queen.settings, name)


@operation("Queen1")
async def bee_add(queen: Queen, name: str, changes: BeeChanges) -> list[str]:
    """Write and seal a new bee. The result lists what it still needs before it can fly."""
    await queen.unlocked(widening=True)
    path, defaults = queen.layout.bee_settings(name), queen.settings.hive()
    if path.exists():
        raise Conflict(f"there is already a bee {name}", f"ocomb bee edit {name}")
    if not changes.bright and defaults.bright:
        changes = replace(changes, bright=defaults.bright, model=changes.model or defaults.model)
    if not changes.bright:
        raise BadInput("a bee needs a bright", f"ocomb bee add {name} --bright claude-code")
    content = edited(_NEW_BEE.format(name), _keys(queen, name, BeeSettings(bright=changes.bright), changes))
    parse_bee(content, path)
    await _seal_script(queen, name, changes)
    await asyncio.to_thread(queen.seals.write, path, content)
    if not queen.layout.beacons(name).exists():
        await asyncio.to_thread(queen.seals.write, queen.layout.beacons(name), b"")
    _announce(queen, name)
    return _needs(queen, name)


@operation("Queen1")
async def bee_edit(queen: Queen, name: str, changes: BeeChanges) -> list[str]:
    """Change a bee's settings and seal them. The result is as for BeeAdd."""
    await queen.unlocked(widening=True)
    await asyncio.to_thread(
        queen.settings.change, _keys(queen, name, queen.settings.bee(name), changes), name
    )
    await _seal_script(queen, name, changes)
    _announce(queen, name)
    return _needs(queen, name)


@operation("Queen1")
async def bee_remove(queen: Queen, name: str) -> None:
    """Remove a bee with its HOME, memory, missions and grants. Its receipts and its held work stay."""
    await queen.unlocked()
    layout = queen.layout
    if name == KEEPER:
        raise BadInput("keeper is the bee behind `ocomb run`, and stays", "ocomb bee edit keeper")
    if layout.bee_settings(name) not in queen.seals.paths(under=layout.bees):
        raise NotFound(f"there is no bee {name}", "ocomb bee list")
    if cycle := next((each.id for each in queen.flights.values() if each.order.bee == name), None):
        raise Conflict(f"{name} is flying", f"ocomb cell stop {cycle}")
    async with queen.settling(name):
        # The name is freed last, so that a crash leaves nothing for the next bee that takes it.
        await asyncio.to_thread(queen.warden.registry.revoke, name)
        await queen.missions.withdraw(name)
        queen.warden.questions.forget(name)
        queen.weather.forget(name)
        harvests.orphan(queen, name)
        for public in (False, True):
            await asyncio.to_thread(remove_tree, layout.home(name, public=public))
            queen.memory.forget(Mind(name, public))
        await asyncio.to_thread(queen.db.flush)
        for path in (layout.beacons(name), layout.bees / f"{name}.py", layout.bee_settings(name)):
            await asyncio.to_thread(queen.seals.remove, path)
        await queen.missions.withdraw(name)  # Those that came meanwhile.
    _announce(queen, name)


def _announce(queen: Queen, name: str) -> None:
    queen.heartbeat.prod()
    queen.events.emit(BeeChanged(name))


async def _seal_script(queen: Queen, name: str, changes: BeeChanges) -> None:
    if changes.script is not None:
        await asyncio.to_thread(queen.seals.write, queen.layout.bees / f"{name}.py", changes.script)


def _keys(queen: Queen, name: str, before: BeeSettings, changes: BeeChanges) -> dict[str, Any]:
    """The keys to write, once the bee that they make is known to be sound."""
    given = asdict(changes)
    keys = {key: value for key, value in given.items() if value is not None and key not in ("badges", "path")}
    if "script" in keys:
        keys["script"] = f"bees/{name}.py"
    if keys.get("bright", before.bright) != before.bright:
        keys = {"model": "", "provider": "", "program": ""} | keys
    after = replace(before, **keys, badges=extended(before.badges, changes.badges))
    rights_of(after, queen.settings.hive(), queen.settings, queen.vault)
    if after.bright == "command" and changes.bright and not (after.command or after.script):
        raise BadSettings("a bee of the command bright needs a command", "add --command 'PROGRAM ARGUMENT…'")
    if not after.program and changes.path and not _finds(after, "") and _finds(after, changes.path):
        keys["program"] = brights.named(after.bright).locate("", changes.path).argv[-1]
    badges = {key: getattr(after.badges, key) for key in AskedBadges.__struct_fields__}
    if changed := {key: value for key, value in badges.items() if value != getattr(before.badges, key)}:
        keys["badges"] = changed
    return {key: None if value == "" else value for key, value in keys.items()}


def _finds(settings: BeeSettings, path: str) -> bool:
    try:
        brights.named(settings.bright).locate(settings.program, path)
    except NotFound:
        return False
    return True


def _needs(queen: Queen, name: str) -> list[str]:
    settings, needs = queen.settings.bee(name), weight_warnings(queen, name)
    if settings.schedule:
        needs += unattended_warnings(queen.vault)
    try:
        brights.named(settings.bright).locate(settings.program, "")
    except NotFound as missing:
        needs.append(f"{missing.message}: {missing.hint}")
    found = provider_of(settings, queen.settings.hive())
    if found and (secret := found[1].secret) and not settings.login and secret not in queen.vault.names():
        needs.append(f"it needs a key: ocomb propolis vault set {secret}")
    return needs


def _report(queen: Queen, sealed: SealedSettings, name: str) -> BeeReport:
    try:
        settings = sealed.bee(name)
        return BeeReport(
            name=name,
            state="flying" if any(each.order.bee == name for each in queen.flights.values()) else "idle",
            bright=settings.bright,
            model=settings.model,
            public=is_public(settings),
            login=settings.login,
            badges=rights_of(settings, sealed.hive(), sealed, queen.vault),
            limits=settings.limits,
            beacons=sealed.beacons(name),
            tokens_today=queen.budgets.today(name).tokens,
            schedule=settings.schedule,
            mission=settings.mission,
        )
    except Refusal as refusal:
        return BeeReport(name=name, state="grounded", fault=f"{refusal.message}: {refusal.hint}")
