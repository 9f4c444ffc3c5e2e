"""Negotiation: what a bright declares, crossed with the registry and the contract."""

from collections.abc import Collection
from itertools import takewhile

from msgspec import Struct

from ocomb.guard.registry import Snapshot
from ocomb.guard.rules import FILES, SHELL, WEB
from ocomb.hive.calls import Action, ToolCall
from ocomb.hive.contract import Badges, Contract
from ocomb.hive.layout import KEEPER
from ocomb.incell.sieve import is_named

NATIVE: dict[Action, str] = {"shell": SHELL, "read": FILES, "write": FILES, "net": WEB}


class Entry(Struct, frozen=True):
    """A line of the checklist. `why_not` is empty if the capability is active."""

    name: str
    active: bool
    proficiency: str
    constraints: str
    why_not: str


def badged(badges: Badges) -> frozenset[Action]:
    held: dict[Action, object] = {
        "shell": badges.shell,
        "read": badges.read or badges.write,
        "write": badges.write,
        "net": badges.net,
    }
    return frozenset(action for action, badge in held.items() if badge)


def why_inactive(name: str, registry: Snapshot, contract: Contract, switched_off: Collection[str]) -> str:
    """The registry only narrows badges, so a capability that has no row there is left to them."""
    if name in switched_off:
        return "switched off for this cycle"
    if not (row := registry.capabilities.get(name)):
        return ""
    if not row.active:
        return "switched off in the registry"
    # Rights only shrink, so it must also be active for each bee that passed the work on since the keeper.
    bees = {contract.bee, *takewhile(KEEPER.__ne__, reversed(contract.instigators[1:]))}
    if barred := bees & {*row.constraints.not_bees}:
        return f"switched off for {min(barred)}"
    for values, allowed in ((bees, row.constraints.bees), ({contract.bright}, row.constraints.brights)):
        if allowed is not None and not values.issubset(allowed):
            return f"the registry keeps it for {', '.join(allowed) or 'nobody'}"
    return ""


def needed(call: ToolCall, registry: Snapshot) -> list[str]:
    """The capabilities that a call uses: its action's, and those whose `tools` name it."""
    bound = [row.name for row in registry.capabilities.values() if is_named(call.tool, row.constraints.tools)]
    return [NATIVE[call.action], *bound] if call.action in NATIVE else bound


def checklist(
    registry: Snapshot,
    contract: Contract,
    provider: str,
    declared: Collection[str],
    switched_off: Collection[str] = (),
) -> list[Entry]:
    profile = registry.profile(provider, contract.model)
    entries = []
    for name in dict.fromkeys([*NATIVE.values(), *registry.capabilities]):
        actions = {action for action, capability in NATIVE.items() if capability == name}
        why_not = why_inactive(name, registry, contract, switched_off)
        if actions and not actions & badged(contract.badges):
            why_not = f"{contract.bee} has no {' or '.join(sorted(actions))} badge"
        elif actions and not why_not and name not in declared:
            why_not = f"{contract.model or contract.bright} does not declare it"
        row = registry.capabilities.get(name)
        proficiency = profile[name].proficiency if name in profile else row.proficiency if row else ""
        entries.append(
            Entry(
                name,
                not why_not,
                proficiency or ("native" if actions else ""),
                row.written if row else "",
                why_not,
            )
        )
    return entries
