"""The guard's standing state in one hive, and the verdicts that need more than one call's data."""

import asyncio
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec import Struct
from msgspec.structs import replace

from ocomb.errors import BadSettings, Refusal
from ocomb.guard import hub
from ocomb.guard.capabilities import needed
from ocomb.guard.decide import Finding, Judgement, Policy, decide
from ocomb.guard.registry import Registry, Snapshot
from ocomb.guard.subjects import Places
from ocomb.guard.watch import Alarm
from ocomb.hive.calls import ToolCall
from ocomb.hive.contract import Auth, Contract
from ocomb.hive.settings import HiveSettings
from ocomb.propolis.mounts import HOME
from ocomb.queen.flighthole import Clearance
from ocomb.queen.floor import Floor
from ocomb.queen.negotiation import Rehearsals
from ocomb.queen.order import Order
from ocomb.queen.outside import Outside
from ocomb.queen.questions import Questions

if TYPE_CHECKING:
    from ocomb.queen.queen import Queen

KEPT_DAYS = 31
_LONGEST_ON_THE_LOOP = 500
_TABLES = """
CREATE TABLE IF NOT EXISTS incidents (time REAL, cycle TEXT, bee TEXT, kind TEXT, what TEXT, why TEXT);
CREATE INDEX IF NOT EXISTS incidents_by_time ON incidents (time);
"""


class Incident(Struct, frozen=True):
    """`kind` is "refused", "observed" or a grade. `cycle` is the last in which it happened."""

    cycle: str
    bee: str
    kind: str
    what: str
    why: str
    times: int


def settings_auth(settings: HiveSettings) -> Auth:
    return settings.auth or ("hub" if settings.guard.hub else "policy")


class Warden:
    def __init__(self, queen: "Queen") -> None:
        self._queen = queen
        self._floor: Floor | None = None
        self.registry = Registry(queen.layout.capabilities)
        self.outside = Outside()
        self.questions = Questions(queen)
        self.rehearsals = Rehearsals(queen)
        queen.db.executescript(_TABLES)

    async def close(self) -> None:
        await self.outside.close()

    async def snapshot(self) -> Snapshot:
        return self.registry.unchanged() or await asyncio.to_thread(self.registry.read)

    async def floor(self, settings: HiveSettings) -> Floor | None:
        source, layout = settings.guard.floor, self._queen.layout
        if not source:
            return None
        if not self._floor or self._floor.source != source:
            self._floor = Floor(source, layout, settings.honey_folder(layout))
        floor = self._floor
        await floor.refresh(self.outside, settings.upstream_proxy)
        return floor

    async def policy(self, clearance: Clearance, order: Order) -> Policy:
        """What governs a call at this moment. A Refusal says what cannot be read."""
        settings, contract = clearance.settings, clearance.contract
        floor = await self.floor(settings)
        walled = contract.enclosure != "none"
        home = HOME if walled else self._queen.layout.home(contract.bee, public=contract.public)
        return Policy(
            contract=contract,
            places=Places(
                str(clearance.honey),
                (str(home), str(Path.home())),
                tuple(map(os.path.expanduser, settings.toolchains)),
            ),
            registry=await self.snapshot(),
            floor=await floor.rules() if floor else None,
            switched_off=order.without,
            auth=self.authority(settings, order.auth),
            enforce=settings.guard.enforce or self._enforcing_now(),
        )

    def authority(self, settings: HiveSettings, ordered: Auth | None = None) -> Auth:
        """Who decides, if they can be asked."""
        auth = ordered or settings_auth(settings)
        if auth == "hub":
            if not settings.guard.hub:
                raise BadSettings(
                    "a hub is to decide, and none is set", "set `hub` under [guard] in hive.toml"
                )
            self._queen.vault.get(settings.guard.hub_secret)
        return auth

    def _enforcing_now(self) -> bool:
        """A return to enforcing reaches the cycles that are flying."""
        with suppress(Refusal):
            return self._queen.settings.hive().guard.enforce
        return True

    async def judge(self, call: ToolCall, policy: Policy, settings: HiveSettings) -> Judgement:
        if sum(map(len, call.subjects)) > _LONGEST_ON_THE_LOOP:
            judgement = await asyncio.to_thread(decide, call, policy)
        else:
            judgement = decide(call, policy)
        if policy.auth != "hub" or not settings.guard.hub or judgement.verdict.decision == "deny":
            return judgement
        contract = policy.contract
        request = hub.Request(
            version=1,
            id=os.urandom(16).hex(),
            hive=self._queen.layout.name,
            bee=contract.bee,
            cycle=contract.cycle,
            bright=contract.bright,
            model=contract.model,
            honey=policy.places.honey,
            home=policy.places.homes[0],
            capabilities=needed(call, policy.registry),
            subjects=self.masked(judgement.subjects),
            call=self.masked(call),
        )
        secret = self._queen.vault.get(settings.guard.hub_secret)
        verdict = await self.outside.ask_hub(settings.guard.hub, secret, request, settings.upstream_proxy)
        return replace(judgement, findings=(*judgement.findings, Finding(call.tool, verdict)))

    def masked(self, value: Any) -> Any:
        """A call, or a part of one, with no vault value in it."""
        if isinstance(value, ToolCall):
            return ToolCall(**{name: self.masked(getattr(value, name)) for name in value.__struct_fields__})
        if isinstance(value, dict):
            return {self.masked(key): self.masked(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return tuple(map(self.masked, value))
        return (
            self._queen.vault.mask(value).encode(errors="replace").decode()
            if isinstance(value, str)
            else value
        )

    def record(self, contract: Contract, kind: str, what: str, why: str) -> None:
        """For the digest. The audit log holds what is signed."""
        row = (
            time.time(),
            contract.cycle,
            contract.bee,
            kind,
            self.masked(what)[:200],
            self.masked(why)[:500],
        )
        self._queen.db.execute("INSERT INTO incidents VALUES (?, ?, ?, ?, ?, ?)", row)
        self._queen.db.execute("DELETE FROM incidents WHERE time < ?", [time.time() - KEPT_DAYS * 86400])

    def sound(self, contract: Contract, alarm: Alarm) -> None:
        """Log an alarm, and from "report" up tell the keeper."""
        self._queen.audit.append(
            "alarm", contract.cycle, grade=alarm.grade, watcher=alarm.watcher, text=alarm.text
        )
        self.record(contract, alarm.grade, alarm.watcher, alarm.text)
        done = {"hold": "'s work will be held", "stop": " is stopped"}.get(alarm.grade, " needs a look")
        self._queen.alert(alarm.grade, contract.bee + done, f"{alarm.text}\nocomb log {contract.cycle}")

    def incidents(self, since: float, most: int) -> list[Incident]:
        """The newest first, with repeats counted."""
        rows = self._queen.db.execute(
            "SELECT cycle, bee, kind, what, why, count(*), max(time) FROM incidents"
            " WHERE time >= ? AND kind != 'note' GROUP BY bee, kind, what, why"
            " ORDER BY max(time) DESC LIMIT ?",
            (since, most),
        )
        return [Incident(*row[:-1]) for row in rows]
