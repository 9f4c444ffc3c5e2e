"""The queue of missions, messages between bees, the pause and the passphrase."""

import asyncio
from typing import Annotated

from msgspec import Meta, Struct

from ocomb.errors import BadInput, Conflict, NotFound
from ocomb.hive.contract import Auth, Table
from ocomb.hive.layout import KEEPER
from ocomb.queen import passphrase, waggle
from ocomb.queen.api import Descriptor, operation, watched
from ocomb.queen.api.vault import read_secret
from ocomb.queen.inbox import Item
from ocomb.queen.queen import Queen
from ocomb.queen.queue import Ticket
from ocomb.queen.routing import route

Priority = Annotated[int, Meta(ge=-1000, le=1000)]
LONGEST_SHOWN = 2000
MOST_LISTED = 1000
_LOOSER = ("policy", "hub")


class AskOptions(Table, frozen=True, kw_only=True):
    auth: Auth | None = None
    without: tuple[str, ...] = ()
    path: str = ""


class AssignOptions(Table, frozen=True, kw_only=True):
    bee: str = ""
    needs: tuple[str, ...] = ()
    priority: Priority = 0
    auth: Auth | None = None


class Amendment(Table, frozen=True, kw_only=True):
    prompt: str = ""
    priority: Priority | None = None


class MissionReport(Struct, frozen=True):
    id: str
    bee: str
    state: str
    waiting_for: str
    cycle: str
    source: str
    instigators: tuple[str, ...]
    priority: int
    created: float
    hops: int
    tainted: bool
    tokens: int
    prompt: str


class Plans(Struct, frozen=True):
    paused: bool
    passphrase: bool
    concurrency: int
    missions: dict[str, int]
    next_runs: dict[str, float]
    obstacles: dict[str, str]


class Tainted(Struct, frozen=True):
    item: Item
    text: str
    evidence: str


@operation("Queen1")
async def ask(queen: Queen, bee: str, message: str, options: AskOptions) -> str:
    """Give a bee a mission that goes before all others, and return its id at once. CycleEnded follows.

    `without` names capabilities to switch off this once, and `path` is a PATH in which to find the bright.
    """
    await queen.unlocked(widening=options.auth in _LOOSER)
    if queen.missions.paused:
        raise Conflict("the hive is paused", "ocomb queen resume")
    details = {"auth": options.auth, "without": options.without, "path": options.path}
    ticket = queen.missions.accept(bee, message, state="queued", source="ask", **details)
    queen.missions.dispatch()
    return ticket.mission.id


@operation("Queen1")
async def assign(queen: Queen, mission: str, options: AssignOptions) -> MissionReport:
    """Queue a mission. With no `bee`, the queen picks one that has the capabilities in `needs`."""
    await queen.unlocked(widening=options.auth in _LOOSER)
    bee = options.bee or await route(queen, options.needs)
    ticket = queen.missions.accept(
        bee, mission, source="assign", priority=options.priority, auth=options.auth
    )
    queen.missions.dispatch()
    return _report(ticket)


@operation("Queen1")
async def missions(queen: Queen, ended: bool) -> list[MissionReport]:
    """Up to 1,000 open missions in the order of their flight, or with `ended` the latest of any state."""
    await queen.unlocked()
    queue = queen.missions.queue
    tickets = (
        queue.recent(100) if ended else queue.tickets("flying") + queue.tickets("queued", "held", "unsent")
    )
    return list(map(_report, tickets[:MOST_LISTED]))


@operation("Queen1")
async def amend(queen: Queen, id: str, amendment: Amendment) -> MissionReport:
    """Change a mission's words or priority. A working bee takes new words in at the next heartbeat."""
    await queen.unlocked()
    ticket = queen.missions.queue.find(id)
    await queen.unlocked(widening=ticket.mission.auth in _LOOSER)
    queen.missions.amend(ticket, amendment.prompt, amendment.priority)
    return _report(ticket)


@operation("Queen1")
async def cancel(queen: Queen, id: str) -> str:
    """Drop a mission, stopping its bee at once if it is at work. Returns the mission's whole id."""
    await queen.unlocked()
    await queen.missions.cancel(ticket := queen.missions.queue.find(id))
    return ticket.mission.id


@operation("Queen1")
async def pause(queen: Queen, paused: bool) -> None:
    """Pause or resume all missions. To resume also tries again the keys that a provider refused."""
    await queen.unlocked()
    queen.missions.pause(paused)


@watched("Queen1")
def paused(queen: Queen) -> bool:
    """Whether missions are kept from flying."""
    return queen.missions.paused


@operation("Queen1")
async def plans(queen: Queen) -> Plans:
    """How many missions are in each state, when each schedule is next due, and what keeps bees waiting."""
    await queen.unlocked()
    queen.heartbeat.read_schedules()
    states = [ticket.state for ticket in queen.missions.queue.open.values()]
    sealed = queen.settings.snapshot()
    return Plans(
        paused=queen.missions.paused,
        passphrase=passphrase.is_set(queen.vault),
        concurrency=sealed.hive().concurrency,
        missions={state: states.count(state) for state in dict.fromkeys(states)},
        next_runs=queen.heartbeat.due_times(),
        obstacles={bee: why for bee in sealed.bee_names() if (why := queen.missions.obstacle(bee, sealed))},
    )


@operation("Queen1")
async def send(queen: Queen, bees: list[str], message: str) -> list[MissionReport]:
    """Send the keeper's message to these bees, or with none named to every private bee that has a model."""
    await queen.unlocked()
    sealed = queen.settings.snapshot()
    for bee in bees:
        sealed.bee(bee)
    everyone = (bee for bee in sealed.bee_names() if bee != KEEPER and not waggle.is_public_bee(sealed, bee))
    if not (bees := bees or [bee for bee in everyone if sealed.bee(bee).bright != "command"]):
        raise NotFound("there is no private bee with a model", "ocomb bee list")
    try:
        tickets = [queen.missions.accept(bee, message, source="message") for bee in bees]
    finally:
        queen.missions.dispatch()  # One that is refused must not keep those before it waiting.
    return list(map(_report, tickets))


@operation("Queen1")
async def messages(queen: Queen, most: int) -> list[MissionReport]:
    """The latest messages, the newest first."""
    if not 0 < most <= MOST_LISTED:
        raise BadInput(f"ask for 1 to {MOST_LISTED:,} messages at a time")
    await queen.unlocked()
    return list(map(_report, queen.missions.queue.recent(most, messages=True)))


@operation("Propolis1")
async def taint(queen: Queen) -> list[Tainted]:
    """The tainted goods in the inbox. A message comes with its `text`, and the `evidence` behind it."""
    await queen.unlocked()
    found = []
    for item in (item for item in queen.inbox.items() if item.details.get("tainted")):
        ticket = queen.missions.queue.open.get(item.id) if item.kind == waggle.KIND else None
        found.append(
            Tainted(item, ticket.mission.prompt, ticket.mission.evidence) if ticket else Tainted(item, "", "")
        )
    return found


@operation("Queen1")
async def authorize(queen: Queen, passphrase: Descriptor) -> None:
    """Give the hive's passphrase. For five minutes, this connection may do what needs it."""
    await queen.unlocked()
    await queen.trust.grant(await read_secret(passphrase))


@operation("Queen1")
async def passphrase_set(queen: Queen, new: Descriptor) -> None:
    """Set the passphrase needed for all that widens rights or lands held work. An empty one removes it."""
    await queen.unlocked(widening=True)
    await asyncio.to_thread(passphrase.change, queen.vault, await read_secret(new))
    queen.audit.append("passphrase", is_set=passphrase.is_set(queen.vault))


def _report(ticket: Ticket) -> MissionReport:
    mission = ticket.mission
    return MissionReport(
        id=mission.id,
        bee=mission.bee,
        state="sleeping" if ticket.state == "queued" and ticket.cycle else ticket.state,
        waiting_for=ticket.waiting_for if ticket.state == "queued" else "",
        cycle=ticket.cycle,
        source=mission.source,
        instigators=mission.instigators,
        priority=mission.priority,
        created=mission.created,
        hops=mission.hops,
        tainted=mission.tainted,
        tokens=ticket.tokens,
        prompt=mission.prompt[:LONGEST_SHOWN],
    )
