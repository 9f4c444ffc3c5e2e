"""Messages between bees. Each is a signed mission, which flies with no more rights than its sender had.

A message leaves when its sender's mission is done. It waits in the inbox if that work was held or
failed, or if it would carry tainted text to a private bee.
"""

from contextlib import suppress
from typing import TYPE_CHECKING

from msgspec.structs import replace

from ocomb.errors import BadInput, Refusal
from ocomb.hive.badges import EVERY_BEE, is_public
from ocomb.hive.layout import KEEPER
from ocomb.queen.flight import Flight
from ocomb.queen.inbox import Answer, Item, settles
from ocomb.queen.order import Mission, Source
from ocomb.queen.queue import Ticket
from ocomb.queen.settings import SealedSettings

if TYPE_CHECKING:
    from ocomb.queen.queen import Queen

KIND = "message"
LONGEST_MESSAGE = 256 << 10
MISSIONS_A_CHAIN = 100
# So that no bee can fill the queue, and the daemon's memory, while the keeper is away.
MOST_WAITING = 200
TAINTED = "it is tainted, for it comes from a public bee, and {} is private"


def recipients(queen: "Queen", flight: Flight) -> list[str]:
    talk = flight.contract.badges.talk
    others = (bee for bee in queen.settings.bee_names() if bee not in (KEEPER, flight.contract.bee))
    return [bee for bee in others if bee in talk or EVERY_BEE in talk] if talk else []


def send(queen: "Queen", flight: Flight, bee: str, text: str, source: Source, evidence: str = "") -> None:
    """The caller has checked the `talk` badge, or has the keeper's standing word.

    A mission that is taken up again may repeat itself, so the same message twice is one.
    """
    parent, contract = flight.order.mission, flight.contract
    origin = parent.id if parent else flight.id
    chain, hops = (parent.chain or origin, parent.hops + 1) if parent else (origin, 1)
    waiting = [ticket.mission for ticket in queen.missions.queue.tickets("unsent", "held")]
    if any(
        (each.origin, each.bee, each.source, each.prompt) == (origin, bee, source, text) for each in waiting
    ):
        return
    if sum(each.instigators[-1] == contract.bee for each in waiting) >= MOST_WAITING:
        raise Refusal(f"{MOST_WAITING} messages of {contract.bee} wait for the keeper already")
    if hops > flight.settings.waggle.hops:
        raise Refusal(f"this chain of messages has had its {flight.settings.waggle.hops} hops")
    if queen.missions.queue.chain_use(chain)[0] >= MISSIONS_A_CHAIN:
        raise Refusal(f"this chain has had its {MISSIONS_A_CHAIN} messages")
    if len(text) > LONGEST_MESSAGE:
        raise BadInput(f"a message may have {LONGEST_MESSAGE:,} characters at most")
    queen.missions.accept(
        bee,
        text,
        state="unsent",
        source=source,
        instigators=(*contract.instigators, contract.bee),
        priority=parent.priority if parent else 0,
        path=flight.order.path,
        auth=flight.order.auth,
        without=flight.order.without,
        ceiling=contract.badges,
        tainted=contract.public,
        origin=origin,
        chain=chain,
        hops=hops,
        evidence=evidence,
    )


def answer(queen: "Queen", flight: Flight, text: str) -> None:
    """Pass a bee's last words to whoever delegated to it, and to the bee that it reports to."""
    mission = flight.order.mission
    if not mission or not flight.receipt.contract or not text.strip():
        return
    with suppress(Refusal):
        if mission.source == "delegation" and mission.instigators[-1] != KEEPER:
            send(queen, flight, mission.instigators[-1], text[:LONGEST_MESSAGE], "answer")
    if superior := flight.clearance.bee.reports_to:
        half = LONGEST_MESSAGE // 2
        try:
            send(
                queen,
                flight,
                superior,
                text[:half],
                "message",
                mission.text[:half] if mission.tainted else "",
            )
        except Refusal as refusal:
            queen.alert("report", f"{mission.bee} could not report to {superior}", refusal.message)


def as_told(mission: Mission) -> str:
    """A mission as its bee reads it, under a line that says which bee sent it, if one did."""
    if not mission.origin:
        return mission.text
    is_promoted = mission.ceiling is None
    sender = mission.instigators[-2 if is_promoted else -1]
    what = {"delegation": "A task delegated by", "answer": "The answer to your delegation, from"}
    return f"{what.get(mission.source, 'A message from')} {sender}:\n\n{mission.text}"


def tokens_left(queen: "Queen", mission: Mission) -> int | None:
    if mission.chain:
        with suppress(Refusal):
            return queen.settings.hive().waggle.tokens - queen.missions.queue.chain_use(mission.chain)[1]
    return None


def dispose(queen: "Queen", origin: str, problem: str) -> None:
    """The sender's work has ended: well, or with a `problem`."""
    for ticket in queen.missions.queue.tickets("unsent"):
        if ticket.mission.origin == origin:
            _release(queen, ticket, problem)


async def follow_harvest(queen: "Queen", harvest: Item, approved: bool) -> None:
    """What a held cycle sent goes the way of its harvest, except that taint needs a word of its own."""
    for item in queen.inbox.items(KIND):
        if item.details["origin"] in harvest.details["origins"] and not (
            approved and item.details["tainted"]
        ):
            await _settle(queen, item, Answer(approved=approved))


def _release(queen: "Queen", ticket: Ticket, problem: str) -> None:
    mission = ticket.mission
    is_tainting = mission.tainted and not is_public_bee(queen.settings, mission.bee)
    if not problem and not is_tainting:
        queen.missions.move(ticket, "queued")
        return
    item = Item(
        id=mission.id,
        kind=KIND,
        bee=mission.instigators[-1],
        cycle=mission.origin,
        title=f"to {mission.bee}: {mission.prompt[:200]}",
        reasons=tuple(filter(None, (problem, TAINTED.format(mission.bee) if is_tainting else ""))),
        details={"tainted": mission.tainted, "origin": mission.origin},
    )
    queen.inbox.add(item)
    queen.missions.move(ticket, "held")
    queen.alert(
        "hold",
        f"A message from {item.bee} to {mission.bee} waits",
        "\n".join((mission.text, *item.reasons)),
        item.id,
    )


@settles(KIND)
async def _settle(queen: "Queen", item: Item, answer: Answer) -> str:
    if answer.paths or answer.always:
        raise BadInput("a message is sent whole, and once", f"ocomb approve {item.id}")
    ticket = queen.missions.queue.open.get(item.id)
    if not ticket or ticket.state != "held":
        queen.inbox.close(item.id)
        return f"found {item.id} settled already"
    mission = ticket.mission
    promoted = answer.approved and mission.tainted and not is_public_bee(queen.settings, mission.bee)
    kind = "promotion" if promoted else "approval" if answer.approved else "rejection"
    queen.audit.append(
        kind, item.id, origin=mission.origin, instigators=mission.instigators, reason=answer.reason
    )
    if promoted:
        # The keeper now stands behind it. Where it came from stays on every receipt that follows.
        ticket.mission = replace(mission, ceiling=None, instigators=(*mission.instigators, KEEPER), hops=0)
    queen.missions.move(ticket, "queued" if answer.approved else "cancelled")
    queen.inbox.close(item.id)
    queen.missions.dispatch()
    return f"sent {item.id} to {mission.bee}" if answer.approved else f"rejected {item.id}"


def is_public_bee(sealed: SealedSettings, bee: str) -> bool:
    try:
        return is_public(sealed.bee(bee))
    except Refusal:
        return False
