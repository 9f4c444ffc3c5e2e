"""Short flights in the service of a cycle: checks, hooks, rehearsals, and models with no rights.

Each has a fresh cell and no HOME to keep. What it spends and reaches goes on the cycle's receipt.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from ocomb.brights.bright import Briefing, Host, Progress
from ocomb.errors import Refusal
from ocomb.hive.calls import ToolCall, Verdict
from ocomb.hive.contract import Badges, Duration
from ocomb.hive.settings import BeeSettings
from ocomb.propolis.mounts import Mount
from ocomb.queen.flight import Flight
from ocomb.queen.launcher import Flown, Launcher
from ocomb.queen.order import Order

if TYPE_CHECKING:
    from ocomb.queen.queen import Queen

BRIEF: Duration = "5m"


async def errand(
    queen: "Queen",
    flight: Flight,
    argv: Sequence[str],
    *,
    feed: str = "",
    view: Sequence[Mount] = (),
    badges: Badges | None = None,
    time: Duration = BRIEF,
) -> Flown:
    """Run a command, which sees `view` as the honey. Its standard output is `outcome.answer`."""
    bee = BeeSettings(bright="command", command=tuple(argv))
    with _aside(queen, flight, bee, badges or Badges(), time) as aside:
        launcher = Launcher(queen, aside, NoRights())
        return await launcher.fly(replace(launcher.briefing(), prompt=feed), view)


async def consult(queen: "Queen", flight: Flight, bee: str, prompt: str) -> str:
    """Ask a bee's model, which gets no tool, file, memory or network."""
    settings = replace(queen.settings.bee(bee), mcp={}, login=False, script=None)
    with _aside(queen, flight, settings, Badges(), BRIEF) as aside:
        launcher = Launcher(queen, aside, NoRights())
        flown = await launcher.fly(replace(launcher.briefing(), prompt=prompt, actions=frozenset()), ())
    if failure := flown.ending.cut_short or flown.outcome.error or (flown.ending.exit_code and flown.errors):
        raise Refusal(f"{bee} gave no answer: {failure}")
    return flown.outcome.answer


async def rehearse(queen: "Queen", flight: Flight, briefing: Briefing, host: Host) -> Flown:
    """Fly the cycle's own bright on another briefing, with no rights."""
    with _aside(queen, flight, briefing.settings, Badges(), BRIEF) as aside:
        return await Launcher(queen, aside, host).fly(briefing, ())


@contextmanager
def _aside(
    queen: "Queen", flight: Flight, bee: BeeSettings, badges: Badges, time: Duration
) -> Iterator[Flight]:
    order = Order(bee=flight.order.bee, path=flight.order.path)
    aside = Flight(f"{flight.id}-{os.urandom(2).hex()}", order, queen.vault.mask)
    contract = replace(
        flight.contract,
        bright=bee.bright,
        model=bee.model,
        badges=badges,
        limits=replace(flight.contract.limits, time=time),
    )
    aside.clearance = replace(
        flight.clearance, contract=contract, bee=bee, beacons="", skills={}, script=None
    )
    if flight.stopped.done():
        aside.stopped = flight.stopped
    flight.asides.add(aside)
    try:
        yield aside
    finally:
        flight.asides.remove(aside)
        flight.receipt.usage += aside.receipt.usage
        flight.receipt.add_traffic(aside.receipt.reached, aside.receipt.refused, aside.receipt.more_hosts)


class NoRights:
    async def gate(self, call: ToolCall) -> Verdict:
        return Verdict("deny", "there are no tools here")

    async def after(self, call: ToolCall, result: str) -> Verdict:
        return await self.gate(call)

    def progress(self, kind: Progress, text: str) -> None:
        """Nobody follows an aside."""

    async def call_tool(self, name: str, arguments: dict[str, Any]) -> str:
        raise Refusal("there are no tools here")
