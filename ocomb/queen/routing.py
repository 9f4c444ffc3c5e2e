"""Choose a bee for a mission that names none: the able, then the most proficient, then the cheapest."""

from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from ocomb import brights
from ocomb.errors import NotFound, Refusal
from ocomb.guard.capabilities import NATIVE, checklist
from ocomb.queen import flighthole
from ocomb.queen.order import Order

if TYPE_CHECKING:
    from ocomb.queen.queen import Queen

USUAL_NEEDS = ("file_io",)
_PROFICIENCY = {"expert": 3, "advanced": 2, "basic": 1}


async def route(queen: "Queen", needs: Sequence[str]) -> str:
    """A public bee is never chosen, since a mission may hold what the open web must not see."""
    registry, needs = await queen.warden.snapshot(), needs or USUAL_NEEDS
    busy = [ticket.mission.bee for ticket in queen.missions.queue.tickets("queued", "flying")]
    ranks: dict[str, tuple[float, ...]] = {}
    sealed = queen.settings.snapshot()
    for bee in sealed.bee_names():
        with suppress(Refusal):
            clearance = flighthole.clear("", Order(bee=bee), sealed, queen.vault)
            contract = clearance.contract
            if contract.public or contract.bright == "command" or not clearance.provider:
                continue
            provider, declared = clearance.provider[0], brights.named(contract.bright).capabilities
            claimed = {*NATIVE.values(), *registry.profile(provider, contract.model)}
            able = {
                e.name: e
                for e in checklist(registry, contract, provider, declared)
                if e.active and e.name in claimed
            }
            if able.keys() >= set(needs):
                price = registry.price(provider, contract.model)
                ranks[bee] = (
                    bool(queen.missions.obstacle(bee, sealed)),
                    -sum(_PROFICIENCY.get(able[need].proficiency, 0) for need in needs),
                    float("inf") if price is None else price,
                    busy.count(bee),
                )
    if not ranks:
        raise NotFound(
            f"no private bee has {' and '.join(needs)}", "name a bee, or see `ocomb queen capabilities BEE`"
        )
    return min(ranks, key=ranks.__getitem__)
