"""The hive's one timer: schedules, and the moment at which a working bee takes in what has changed.

Due times are wall-clock times kept in the database, and each beat compares them with the wall clock.
So a suspend, a stopped daemon and a clock that is set all come to the same thing: one catch-up run.
"""

import asyncio
import os
import pwd
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import tzinfo
from pathlib import Path
from typing import TYPE_CHECKING, Final

from ocomb.errors import Refusal
from ocomb.hive.contract import in_seconds
from ocomb.hive.layout import has_user_manager, xdg_folder
from ocomb.hive.schedule import local_zone, next_due
from ocomb.hive.settings import BeeSettings, HiveSettings
from ocomb.propolis.vault import Vault
from ocomb.queen.order import Mission
from ocomb.text import count

if TYPE_CHECKING:
    from ocomb.queen.queen import Queen

SCHEDULE: Final = "schedule"
MOST_COUNTED = 1000
# As for cron, a clock that goes back by less is being corrected, and what has run does not run again.
CORRECTION = 3 * 3600


def unattended_warnings(vault: Vault) -> list[str]:
    """What would keep a schedule from running after a logout or a reboot."""
    if not has_user_manager():
        return ["with no systemd user manager, nothing starts the hive after a reboot"]
    warnings, layout = [], vault.layout
    if not Path("/var/lib/systemd/linger", pwd.getpwuid(os.getuid()).pw_name).exists():
        warnings.append("linger is off, so the schedule stops when you log out: loginctl enable-linger")
    if not os.path.lexists(xdg_folder("CONFIG") / "systemd/user/default.target.wants" / layout.unit):
        warnings.append(f"the hive does not start by itself: systemctl --user enable {layout.unit}")
    if vault.source.kind in ("keyring", "passphrase"):
        warnings.append(
            "after a reboot the vault is locked until you open it: see `ocomb propolis vault rotate`"
        )
    return warnings


class Heartbeat:
    def __init__(self, queen: "Queen", clock: Callable[[], float] = time.time) -> None:
        self._queen = queen
        self._clock = clock
        self._sealed_as: object = None
        self._scheduled: dict[str, BeeSettings] = {}
        self._prod = asyncio.Event()
        queen.db.execute(
            "CREATE TABLE IF NOT EXISTS schedules (bee TEXT PRIMARY KEY, schedule TEXT, due REAL)"
        )

    async def run(self) -> None:
        while True:
            self._prod.clear()
            pause: float = in_seconds(HiveSettings().heartbeat)
            try:
                with suppress(Refusal):  # The flight hole says what is wrong, on each receipt.
                    pause = in_seconds(self._queen.settings.hive().heartbeat)
                if not await self._queen.try_unlock():
                    await self.beat()
                    pause = min([pause, *(due - self._clock() for due in self.due_times().values())])
            except Exception as error:
                self._queen.as_refusal(error)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._prod.wait(), max(pause, 0.05))

    def prod(self) -> None:
        """Beat now, because a schedule may have changed."""
        self._prod.set()

    def due_times(self) -> dict[str, float]:
        return dict(self._queen.db.execute("SELECT bee, due FROM schedules"))

    async def beat(self) -> None:
        self.read_schedules()
        now, zone = self._clock(), local_zone() if self._scheduled else None
        for bee, due in self.due_times().items():
            if zone and (settings := self._scheduled.get(bee)):
                if due <= now:
                    await self._wake(bee, settings, due, now, zone)
                elif due > now + CORRECTION and due > next_due(settings.schedule, now + CORRECTION, zone):
                    self._set(bee, settings.schedule, next_due(settings.schedule, now, zone))
        self._queen.missions.interrupt_as_needed()
        self._queen.missions.dispatch()

    async def _wake(self, bee: str, settings: BeeSettings, due: float, now: float, zone: tzinfo) -> None:
        missions, runs = self._queen.missions, 0
        while due <= now:
            runs += 1
            due = next_due(settings.schedule, due if runs < MOST_COUNTED else now, zone)
        prompt = settings.mission or "Do your scheduled work."
        earlier = (ticket.mission for ticket in missions.queue.open.values())
        if any((mission.bee, mission.source) == (bee, SCHEDULE) for mission in earlier):
            missed, why = runs, "the one before had not ended"
        else:
            missed, why = runs - 1, "the hive was not running"
            try:
                missions.accept(bee, prompt, source=SCHEDULE, instigators=(SCHEDULE,))
            except Refusal as refusal:
                missed, why = runs, refusal.message
                self._queen.alert("report", f"{bee}'s schedule cannot run", why)
        self._set(bee, settings.schedule, due)
        if missed:
            id = self._queen.history.new_id()
            mission = Mission(id=id, bee=bee, prompt=prompt, source=SCHEDULE, instigators=(SCHEDULE,))
            runs_missed = ("at least " if runs >= MOST_COUNTED else "") + count(missed, "scheduled run")
            await missions.pass_over(mission, "missed", f"{runs_missed} missed, for {why}")

    def read_schedules(self) -> None:
        """Only when a bee was changed, so that an idle beat checks no seal but the hive's.

        A bee whose seal is broken keeps its schedule, and each run that it loses has a receipt.
        """
        queen, sealed_as = self._queen, object()
        with suppress(Refusal):
            sealed_as = queen.settings.stamp()
        if sealed_as == self._sealed_as:
            return
        self._sealed_as, known = sealed_as, dict(queen.db.execute("SELECT bee, schedule FROM schedules"))
        self._scheduled, sealed = {}, queen.settings.snapshot()
        for bee in sealed.bee_names():
            try:
                settings = sealed.bee(bee)
            except Refusal:
                settings, self._sealed_as = BeeSettings(bright="command", schedule=known.get(bee, "")), None
            if settings.schedule:
                self._scheduled[bee] = settings
                if known.get(bee) != settings.schedule:
                    self._set(
                        bee, settings.schedule, next_due(settings.schedule, self._clock(), local_zone())
                    )
        for bee in known.keys() - self._scheduled.keys():
            queen.db.execute("DELETE FROM schedules WHERE bee = ?", (bee,))

    def _set(self, bee: str, schedule: str, due: float) -> None:
        self._queen.db.execute("INSERT OR REPLACE INTO schedules VALUES (?, ?, ?)", (bee, schedule, due))
