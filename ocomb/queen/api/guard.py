"""The keeper's side of the guard: verdicts in advance, rules, capabilities and the morning page."""

import asyncio
import time
from datetime import date, timedelta
from os.path import expanduser
from pathlib import Path

from msgspec import Struct, ValidationError, convert
from msgspec.structs import astuple

from ocomb.errors import BadInput, Refusal
from ocomb.guard import opencode
from ocomb.guard.capabilities import Entry
from ocomb.guard.rulefile import LARGEST
from ocomb.guard.rules import STRICTNESS, Decision, Rule, shadowed
from ocomb.hive.calls import ToolCall
from ocomb.hive.contract import Auth
from ocomb.hive.layout import KEEPER
from ocomb.queen import flighthole
from ocomb.queen.api import operation
from ocomb.queen.gate import FAULT
from ocomb.queen.history import Summary
from ocomb.queen.inbox import Item
from ocomb.queen.negotiation import capabilities_of
from ocomb.queen.order import Console, Order
from ocomb.queen.queen import Queen
from ocomb.queen.warden import KEPT_DAYS, Incident, settings_auth

MOST_LISTED = 200
# A reserved name, which only the open web includes.
_ANY_OUTSIDE_HOST = "external.invalid"


class GuardStatus(Struct, frozen=True):
    """`rings` names what holds each badge."""

    enforcing: bool
    auth: str
    hub: str
    rules: int
    floor: str
    floor_rules: int
    hooks: int
    reviewer: str
    rings: dict[str, str]
    warnings: list[str]


class Ruling(Struct, frozen=True):
    subject: str
    decision: Decision
    reason: str
    rule: str


class Explanation(Ruling, frozen=True):
    findings: list[Ruling]


class Shadow(Struct, frozen=True):
    rule: Rule
    by: Rule


class Import(Struct, frozen=True):
    rules: int
    shadowed: list[Shadow]
    remarks: list[str]


class Cost(Struct, frozen=True):
    bee: str
    tokens: int
    cost: float


class Digest(Struct, frozen=True):
    """Each list has the newest first, and stops at 200."""

    since: float
    cycles: int
    landed: list[Summary]
    troubled: list[Summary]
    waiting: list[Item]
    incidents: list[Incident]
    costs: list[Cost]


@operation("Guard1")
async def guard_status(queen: Queen) -> GuardStatus:
    """Who decides and by what, with a warning for whatever would deny every call."""
    warnings, settings, warden = [await queen.try_unlock()], queen.settings.hive(), queen.warden
    guard, rule_count, floor_count = settings.guard, 0, 0
    try:
        rule_count = len((await warden.snapshot()).rules.all)
        if floor := await warden.floor(settings):
            floor_count = len((await floor.rules()).all)
            warnings.append(floor.trouble and f"the floor is an earlier copy: {floor.trouble}")
        warden.authority(settings)
    except Refusal as refusal:
        warnings.append(f"every tool call is denied: {refusal.message}: {refusal.hint}")
    gate = "ring 2: the gate"
    rings = {
        "read": "ring 3: the cell",
        "write": "ring 3: the landing",
        "net": "ring 3: the cell and the proxy",
    }
    if settings.enclosure == "none":
        rings = dict.fromkeys(rings, gate)
        warnings.append("unprotected: with the none enclosure, cycles run without walls")
    return GuardStatus(
        enforcing=guard.enforce,
        auth=settings_auth(settings),
        hub=guard.hub or "",
        rules=rule_count,
        floor=guard.floor,
        floor_rules=floor_count,
        hooks=len(guard.before_tool + guard.after_tool),
        reviewer=guard.reviewer,
        rings=rings | {"shell": gate, "services": "ring 3: the gateway"},
        warnings=list(filter(None, warnings)),
    )


@operation("Guard1")
async def check(queen: Queen, bee: str, action: str, auth: str) -> Explanation:
    """The verdict on an action such as "shell:git push" or "net:external". It runs nothing, not even a hook.

    `auth` is "policy", "manual" or "hub", or empty for the hive's own setting.
    """
    await queen.unlocked()
    try:
        order = _order(bee, convert(auth or None, Auth | None))
    except ValidationError:
        raise BadInput(f"{auth!r} is not policy, manual or hub") from None
    call, clearance = _call_for(action), flighthole.clear("", order, queen.settings, queen.vault)
    try:
        judgement = await queen.warden.judge(
            call, await queen.warden.policy(clearance, order), clearance.settings
        )
    except Refusal as refusal:
        return Explanation(action, "deny", refusal.message, FAULT, [])
    findings = [Ruling(finding.subject, *astuple(finding.verdict)) for finding in judgement.findings]
    verdict = judgement.verdict
    return Explanation(action, verdict.decision, verdict.reason, verdict.rule, findings)


def _order(bee: str, auth: Auth | None = None) -> Order:
    """One that is never flown. The keeper's own bee is judged as under `ocomb run -- claude`."""
    if bee != KEEPER:
        return Order(bee=bee, auth=auth)
    return Order(bee=bee, auth=auth, command=("claude",), console=Console([], False, Path(), {}, ()))


def _call_for(action: str) -> ToolCall:
    kind, _, subject = action.partition(":")
    if kind == "tool" and subject:
        tool, _, name = subject.partition(" ")
        return ToolCall(tool=tool, action="other", arguments={"name": name} if name else {})
    if kind not in ("shell", "read", "write", "net") or not subject.strip():
        raise BadInput(
            f"{action[:200]!r} is not an action",
            "write shell:COMMAND, read:PATH, write:PATH, net:HOST, net:external or tool:NAME",
        )
    if (kind, subject) == ("net", "external"):
        subject = _ANY_OUTSIDE_HOST
    elif kind in ("read", "write"):
        subject = expanduser(subject)  # To the keeper, ~ is not the cell's HOME.
    return convert({"tool": kind, "action": kind, "subjects": [subject]}, ToolCall)


@operation("Guard1")
async def enforce(queen: Queen, enforcing: bool) -> None:
    """Enforce the local rules, or only log what they would do. Badges, the floor and the walls stand."""
    await queen.unlocked(widening=not enforcing)
    await asyncio.to_thread(queen.settings.change, {"guard": {"enforce": enforcing}})
    queen.audit.append("enforce", enforcing=enforcing)


@operation("Guard1")
async def rules(queen: Queen) -> list[Rule]:
    """The local rules, the one that would win first."""
    return list((await queen.warden.snapshot()).rules.all)


@operation("Guard1")
async def rule_add(
    queen: Queen, capability: str, pattern: str, decision: str, reason: str, priority: int
) -> Rule:
    """Add a rule. A pattern is a regex if it starts with ^, and otherwise a glob."""
    await queen.unlocked(widening=decision != "deny")
    if decision not in STRICTNESS:
        raise BadInput(f"{decision!r} is not allow, ask or deny")
    rule = Rule(capability, pattern, decision, reason, priority)
    added = await asyncio.to_thread(queen.warden.registry.add, rule)
    queen.audit.append("rules", added=added)
    return added


@operation("Guard1")
async def rule_remove(queen: Queen, id: int) -> None:
    """Remove a rule, even from a registry that it makes unreadable."""
    await queen.unlocked(widening=True)
    await asyncio.to_thread(queen.warden.registry.remove, id)
    queen.audit.append("rules", removed=id)


@operation("Guard1")
async def rules_import(queen: Queen, name: str, content: str) -> Import:
    """Take the permissions of an opencode.json, in place of those last taken under this name."""
    await queen.unlocked(widening=True)
    if len(content) > LARGEST:
        raise BadInput(f"{name} is larger than {LARGEST >> 20} MiB")

    def adopt() -> Import:
        try:
            read = opencode.read_permissions(content.encode())
        except BadInput as error:
            raise BadInput(f"cannot import {name}: {error}", error.hint) from None
        queen.warden.registry.adopt(read.rules, f"imported from {name}")
        return Import(len(read.rules), [Shadow(*pair) for pair in shadowed(read.rules)], read.remarks)

    done = await asyncio.to_thread(adopt)
    queen.audit.append("rules", imported=name, count=done.rules)
    return done


@operation("Queen1")
async def capabilities(queen: Queen, bee: str) -> list[Entry]:
    """What the bee's bright declares, crossed with the registry and its badges."""
    await queen.unlocked()
    return await capabilities_of(queen, flighthole.clear("", _order(bee), queen.settings, queen.vault))


@operation("Queen1")
async def capability_switch(queen: Queen, bee: str, name: str, active: bool) -> None:
    """Switch a capability on or off for one bee, in the registry. It governs the very next call."""
    await queen.unlocked(widening=active)
    queen.settings.bee(bee)
    await asyncio.to_thread(queen.warden.registry.switch, name, bee, active=active)
    queen.audit.append("rules", capability=name, bee=bee, active=active)


@operation("Guard1")
async def digest(queen: Queen, days: int) -> Digest:
    """What landed, waits, was refused and was spent, today and in the `days` days before."""
    if not 0 <= days < KEPT_DAYS:
        raise BadInput(f"a digest goes back {KEPT_DAYS - 1} days at most", "for older cycles: ocomb log")
    await queen.try_unlock()
    since = time.mktime((date.today() - timedelta(days)).timetuple())
    cycles = [cycle for cycle in queen.history.since(since) if cycle.status != "idle"]
    return Digest(
        since=since,
        cycles=len(cycles),
        landed=[cycle for cycle in cycles if cycle.harvest == "landed"][:MOST_LISTED],
        troubled=[cycle for cycle in cycles if cycle.status not in ("flying", "done", "held")][:MOST_LISTED],
        waiting=queen.inbox.items()[::-1][:MOST_LISTED],
        incidents=queen.warden.incidents(since, MOST_LISTED),
        costs=[Cost(bee, usage.tokens, usage.cost) for bee, usage in queen.budgets.by_bee(days + 1).items()],
    )
