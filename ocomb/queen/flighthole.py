"""The check of every seal before a cycle starts, and the contract that comes of it."""

from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from ocomb import brights
from ocomb.brights.command import swarmlet
from ocomb.errors import BadInput, NotFound, Refusal
from ocomb.files import is_within
from ocomb.hive import badges
from ocomb.hive.contract import Badges, Contract, in_honey
from ocomb.hive.layout import hives_folder, runtime_folder, session_folder, xdg_folder
from ocomb.hive.settings import PROVIDERS, BeeSettings, HiveSettings, Provider
from ocomb.propolis import toolchains
from ocomb.propolis.keysources import KeyFile
from ocomb.propolis.mounts import Bind
from ocomb.propolis.vault import Vault
from ocomb.queen.order import Order
from ocomb.queen.settings import SealedSettings

SCRIPT = Path("/ocomb/swarmlet.py")


class Clearance(Struct, frozen=True, kw_only=True):
    """The very bytes that were verified are the ones that fly."""

    contract: Contract
    settings: HiveSettings
    bee: BeeSettings
    honey: Path
    beacons: str = ""
    skills: dict[str, bytes] = {}
    gitleaks: bytes | None = None
    script: bytes | None = None

    @property
    def provider(self) -> tuple[str, Provider] | None:
        return provider_of(self.bee, self.settings)

    @property
    def suspended(self) -> tuple[str, ...]:
        return suspensions(self.settings, self.bee)


def suspensions(settings: HiveSettings, bee: BeeSettings) -> tuple[str, ...]:
    """The explicit choices that suspend promises."""
    choices = {
        "the none enclosure": settings.enclosure == "none",
        "bee login": bee.login,
        "seals switched off": not settings.seals,
    }
    return tuple(choice for choice, made in choices.items() if made)


def clear(cycle: str, order: Order, sealed: SealedSettings, vault: Vault) -> Clearance:
    settings = sealed.hive()
    honey = sealed.once(vault.layout.honey, settings.honey)
    bee = _as_ordered(order, sealed, honey)
    limits = bee.limits
    if order.console and order.console.terminal:
        limits = replace(limits, time=None, tokens_per_cycle=None, tokens_per_day=None)
    if order.tokens is not None:
        if order.tokens <= 0:
            raise Refusal("its chain of messages has spent its budget", "raise waggle.tokens in hive.toml")
        limits = replace(limits, tokens_per_cycle=min(order.tokens, limits.tokens_per_cycle or order.tokens))
    rights, mission = rights_of(bee, settings, sealed, vault), order.mission
    if mission and mission.ceiling is not None:
        rights = badges.intersect(rights, mission.ceiling)
        if mission.tainted and not badges.is_public(bee):
            raise Refusal(f"the message is tainted, and {order.bee} has turned private since it was sent")
    script = order.script
    if bee.script and not order.command and (script := sealed.read(vault.layout.root / bee.script)) is None:
        raise NotFound(f"there is no {vault.layout.root / bee.script}", "add it, then `ocomb propolis seal`")
    contract = Contract(
        cycle=cycle,
        bee=order.bee,
        instigators=order.instigators,
        bright=bee.bright,
        model=bee.model,
        badges=rights,
        limits=limits,
        public=badges.is_public(bee),
        enclosure=settings.enclosure,
    )
    return Clearance(
        contract=contract,
        settings=settings,
        bee=bee,
        honey=honey,
        beacons=sealed.beacons(order.bee),
        skills=sealed.skills(bee.skills),
        gitleaks=sealed.read(vault.layout.root / "gitleaks.toml"),
        script=script,
    )


def rights_of(bee: BeeSettings, settings: HiveSettings, sealed: SealedSettings, vault: Vault) -> Badges:
    """The bee's badges in full, if this hive can honour them."""
    honey = sealed.once(vault.layout.honey, settings.honey)
    rights = badges.in_full(bee, honey)
    provider_of(bee, settings)
    for service in rights.services:
        if service not in settings.services:
            raise NotFound(f"there is no service {service}", f"add [services.{service}] to hive.toml")
    outside = tuple(Path(path) for path in rights.read if not in_honey(path))
    for path in outside:
        if not path.exists():
            raise NotFound(f"{path} does not exist, so it cannot be read", "mend the read badge")
    sealed.once(_check_view, honey, outside, settings.toolchains, vault)
    return rights


def _check_view(honey: Path, outside: tuple[Path, ...], tools: tuple[str, ...], vault: Vault) -> None:
    mounts = toolchains.provide(tools)[0]
    shown = [*outside, *(each.source.resolve() for each in mounts if isinstance(each, Bind))]
    hives, *others = _never_shown(vault)
    for private in (hives, *others):
        # The honey alone may lie inside a hive, or hold the hives, which staging hides.
        for path in shown if private is hives else (*shown, honey):
            if is_within(private, path) or (path is not honey and is_within(path, private)):
                raise BadInput(f"reading {path} would show {private}", "name a narrower path")


def provider_of(bee: BeeSettings, settings: HiveSettings) -> tuple[str, Provider] | None:
    if not (name := bee.provider or brights.named(bee.bright).provider):
        return None
    if not (provider := settings.providers.get(name) or PROVIDERS.get(name)):
        raise NotFound(f"there is no provider {name}", f"add [providers.{name}] to hive.toml")
    return name, provider


def _as_ordered(order: Order, sealed: SealedSettings, honey: Path) -> BeeSettings:
    if order.script is not None:
        bee = BeeSettings(bright="command", command=swarmlet(SCRIPT))
    else:
        bee = sealed.bee(order.bee)
    if bee.script and bee.bright == "command":
        bee = replace(bee, command=swarmlet(SCRIPT))
    if order.command:
        bright, typed = brights.recognise(order.command), Path(order.command[0])
        # A bee may have made what lies in the honey, and a link there must not bring a file of the host.
        if not bright or (typed.is_absolute() and any(up.resolve() == honey for up in typed.parents)):
            bee = replace(bee, bright="command", command=order.command, login=False, model="")
        else:
            if bright.name != bee.bright:
                bee = replace(bee, bright=bright.name, model="", program="", provider="")
            bee = replace(bee, program=str(typed)) if typed.is_absolute() else bee
    return replace(bee, badges=badges.extended(bee.badges, order.badges), login=bee.login or order.login)


def _never_shown(vault: Vault) -> list[Path]:
    """What every hive keeps, then the bus and the keys."""
    paths = [hives_folder(), session_folder(), runtime_folder(), *map(Path, ("/proc", "/sys", "/dev"))]
    paths += [xdg_folder("STATE") / "ocomb", xdg_folder("DATA") / "keyrings", xdg_folder("DATA") / "kwalletd"]
    if isinstance(source := vault.source, KeyFile):
        paths.append(Path(source.path))
    return [path.resolve() for path in paths]
