"""The keeper's own checks of a harvest: commands, each in a fresh cell on the tree as it would land.

They run code that the bee wrote, so they see and reach no more than the bee did. What they write is
thrown away.
"""

import asyncio
import os
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from ocomb.errors import Refusal
from ocomb.guard.harvest import Hold, fit_to_show
from ocomb.guard.harvest.redfirst import code_and_tests
from ocomb.hive.contract import Badges
from ocomb.propolis.honey import Harvest, Stage
from ocomb.queen.asides import errand
from ocomb.queen.flight import Flight
from ocomb.queen.launcher import Flown
from ocomb.text import harmless

if TYPE_CHECKING:
    from ocomb.queen.queen import Queen

LINES_SHOWN = 20
LONGEST_CHECK = "1h"


async def run_checks(
    queen: "Queen", flight: Flight, harvest: Harvest, open_stage: Callable[[str, Harvest], Awaitable[Stage]]
) -> list[Hold]:
    landing = flight.settings.landing
    checker = _Checker(queen, flight, open_stage)
    holds: list[Hold] = []
    try:
        for command in landing.checks:
            holds += await checker.failure("check", command, harvest)
        if landing.red_first and not holds:
            holds += await checker.red_first(landing.red_first, harvest)
    except (Refusal, OSError) as error:
        holds.append(Hold("check", f"its checks could not be run: {harmless(str(error))}"))
    return holds


class _Checker:
    def __init__(
        self, queen: "Queen", flight: Flight, open_stage: Callable[[str, Harvest], Awaitable[Stage]]
    ) -> None:
        self._queen, self._flight, self._open_stage = queen, flight, open_stage

    async def failure(self, check: str, command: str, harvest: Harvest) -> list[Hold]:
        flown = await self._run(command, harvest)
        if not flown.ending.exit_code and not flown.ending.cut_short:
            return []
        how = flown.ending.cut_short or f"exit code {flown.ending.exit_code}"
        output = self._queen.vault.mask(flown.errors).encode()
        shown = await asyncio.to_thread(fit_to_show, output, (), self._flight.clearance.gitleaks, lines=True)
        lines = [f"it fails the check `{harmless(command)}` ({how})", *shown.splitlines()[-LINES_SHOWN:]]
        return [Hold(check, "\n".join(lines))]

    async def red_first(self, command: str, harvest: Harvest) -> list[Hold]:
        """Changed code needs a changed test, which passes with that code and fails without it."""
        landing = self._flight.settings.landing
        code, tests = await asyncio.to_thread(code_and_tests, harvest, landing)
        if not any(change.after for change in code):
            return []
        paths = tuple(change.path for change in code)
        if not any(change.after for change in tests):
            return [Hold("red-first", "it changes code but no test (red first)", paths)]
        if command not in landing.checks and (holds := await self.failure("red-first", command, harvest)):
            return holds
        ending = (await self._run(command, harvest.without(paths))).ending
        if ending.cut_short:
            return [
                Hold("red-first", f"its tests did not finish without its code: {ending.cut_short}", paths)
            ]
        if not ending.exit_code:
            return [Hold("red-first", "its tests pass without its code as well (red first)", paths)]
        return []

    async def _run(self, command: str, harvest: Harvest) -> Flown:
        contract = self._flight.contract
        stage = await self._open_stage(f"{self._flight.id}-{os.urandom(2).hex()}", harvest)
        try:
            return await errand(
                self._queen,
                self._flight,
                # Of standard error the end is kept, and that is where a failure is told.
                ("sh", "-c", f"exec >&2\n{command}"),
                view=stage.mounts,
                badges=Badges(read=contract.badges.read, net=contract.badges.net, shell=True),
                time=contract.limits.time or LONGEST_CHECK,
            )
        finally:
            await asyncio.to_thread(stage.close)
