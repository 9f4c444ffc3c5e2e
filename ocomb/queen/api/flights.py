"""Start cycles, follow them and stop them."""

import asyncio
import os
import socket
import stat
from collections.abc import AsyncIterator
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from ocomb.errors import BadInput, Conflict, NotFound, Refusal
from ocomb.hive.badges import MoreBadges
from ocomb.hive.contract import Auth, Table
from ocomb.hive.layout import KEEPER, swarmlet_name
from ocomb.queen.api import Descriptor, Stream, history, operation
from ocomb.queen.flight import Flight, Step
from ocomb.queen.order import Console, Order
from ocomb.queen.queen import Queen
from ocomb.queen.receipts import Receipt

LARGEST_ORDER = 1 << 20


class Swarmlet(Struct, frozen=True):
    name: str
    cycle: str
    schedule: str


class Message(Struct, frozen=True):
    text: str
    evidence: str


class RunOptions(Table, frozen=True, kw_only=True):
    bee: str = KEEPER
    badges: MoreBadges = MoreBadges()
    auth: Auth | None = None
    terminal: bool = False
    tell_ready: bool = False
    cwd: bytes = b"/"
    env: dict[str, str] = {}
    path: str = ""
    ports: tuple[Annotated[int, Meta(ge=1, le=65535)], ...] = ()


@operation("Queen1")
async def run(
    queen: Queen,
    argv: list[bytes],
    options: RunOptions,
    stdin: Descriptor,
    stdout: Descriptor,
    stderr: Descriptor,
    lifeline: Descriptor,
) -> str:
    """Run a command as one cycle, and return its id at once.

    The cell holds the three streams themselves, so pass fresh pipes, or with `terminal` a fresh pty.
    `lifeline` is one end of a socket pair. It is closed when the cycle has its receipt; closing the
    other end stops the cycle, and a byte written there is a signal's number for the command.
    With `tell_ready`, one byte comes from it when the honey is staged and the cell is built.
    """
    if not argv or any(b"\0" in word for word in argv):
        raise BadInput("the command is empty, or holds a NUL", "ocomb run -- COMMAND")
    _check_size("command", sum(map(len, argv)))
    order = Order(bee=options.bee, command=tuple(map(os.fsdecode, argv)))
    return await _attend(queen, order, options, (stdin, stdout, stderr), lifeline)


@operation("Queen1")
async def bee_login(
    queen: Queen,
    bee: str,
    options: RunOptions,
    stdin: Descriptor,
    stdout: Descriptor,
    stderr: Descriptor,
    lifeline: Descriptor,
) -> str:
    """As Run, for the vendor's own sign-in. The bee uses that login from then on, and can read it."""
    cycle = await _attend(queen, Order(bee=bee, login=True), options, (stdin, stdout, stderr), lifeline)

    async def keep_login(flight: Flight) -> None:
        await flight.ended.wait()
        if flight.receipt.exit_code == 0:
            queen.settings.change({"login": True}, bee)

    queen.tasks.start(keep_login(queen.flights[cycle]))
    return cycle


@operation("Queen1")
async def spawn(queen: Queen, name: str, script: bytes, mission: str, badges: MoreBadges) -> str:
    """Run a Python script as a swarmlet, and return the id of its cycle at once.

    It flies as the bee `swarmlet-NAME`, whose HOME lasts from one run to the next.
    """
    await queen.unlocked(widening=badges != MoreBadges())
    _check_size("script", len(script) + len(mission.encode()))
    if queen.layout.bee_settings(bee := swarmlet_name(name)).exists():
        raise Conflict(f"there is already a bee {bee}", f"rename the script, or `ocomb bee remove {bee}`")
    return queen.begin(Order(bee=bee, prompt=mission, script=script, badges=badges)).id


@operation("Queen1")
async def swarmlets(queen: Queen) -> list[Swarmlet]:
    """Each flying cycle of a swarmlet, and each swarmlet that has a schedule."""
    schedules = {}
    for bee in queen.settings.bee_names():
        with suppress(Refusal):
            if (settings := queen.settings.bee(bee)).script:
                schedules[bee] = settings.schedule
    orders = ((flight.order, flight.id) for flight in queen.flights.values())
    flying = [
        (order.bee, cycle) for order, cycle in orders if order.script is not None or order.bee in schedules
    ]
    waiting = [(bee, "") for bee, schedule in schedules.items() if schedule and bee not in dict(flying)]
    return [Swarmlet(bee, cycle, schedules.get(bee, "")) for bee, cycle in flying + waiting]


@operation("Queen1")
async def follow(queen: Queen, id: str) -> Stream:
    """A cycle's progress until it has its receipt: lines of JSON, each with a `kind` and a `text`.

    The kinds are "text" from the model, a command's "output", a "tool" call and ocomb's own "note".
    A mission that has not flown yet is followed through its wait.
    """
    queue = queen.missions.queue
    cycle = _whole_id(queen, id)

    async def steps() -> AsyncIterator[Step]:
        told = ""
        while (ticket := queue.open.get(cycle)) and not ticket.cycle:
            changed = queue.changed
            if told != ticket.waiting_for:
                yield Step("note", f"waiting: {(told := ticket.waiting_for)}")
            await changed.wait()
        if flight := queen.flights.get(cycle):
            async for step in flight.follow():
                yield step
        elif answer := queen.history.find(cycle).answer:
            yield Step("text", answer)

    return (msgspec.json.encode(step) + b"\n" async for step in steps())


@operation("Queen1")
async def stop(queen: Queen, id: str) -> None:
    """Cut a cycle short, or drop a mission that waits, and wait for its receipt. Its work is held."""
    cycle = _whole_id(queen, id)
    if ticket := queen.missions.queue.open.get(cycle):
        await queen.missions.cancel(ticket)
    elif flight := queen.flights.get(cycle):
        await flight.stop("the keeper stopped it")
        await flight.ended.wait()


@operation("Queen1")
async def wait(queen: Queen, id: str) -> Receipt:
    """Wait for a cycle's receipt, or for that of a queued mission's first cycle.

    A hive that is stopped meanwhile still answers, if the cycle had begun.
    """
    cycle, queue = _whole_id(queen, id), queen.missions.queue
    while (ticket := queue.open.get(cycle)) and not ticket.cycle:
        await queue.changed.wait()
    if flight := queen.flights.get(cycle):
        await flight.ended.wait()
        return flight.receipt
    return (await history.cycle(queen, cycle)).receipt


@operation("Queen1")
async def held_message(queen: Queen, id: str) -> Message:
    """All of a message that waits in the inbox, with the tainted `evidence` behind it if there is any."""
    await queen.unlocked()
    if (ticket := queen.missions.queue.find(id)).state != "held":
        raise NotFound(f"no message {id} waits for you", "ocomb inbox")
    return Message(ticket.mission.prompt, ticket.mission.evidence)


def _whole_id(queen: Queen, prefix: str) -> str:
    """Of a cycle, or else of a mission that has none yet."""
    try:
        return queen.history.find(prefix).id
    except NotFound:
        with suppress(NotFound):
            return queen.missions.queue.find(prefix).mission.id
        raise


async def _attend(
    queen: Queen, order: Order, options: RunOptions, stdio: tuple[int, ...], lifeline: int
) -> str:
    opens_more = options.badges != MoreBadges() or bool(options.ports)
    await queen.unlocked(widening=order.login or opens_more or options.auth in ("policy", "hub"))
    queen.settings.require_bee(order.bee)
    if not stat.S_ISSOCK(os.fstat(lifeline).st_mode):
        raise BadInput("the lifeline is not a socket")
    if not all(stat.S_ISFIFO(mode := os.fstat(each).st_mode) or stat.S_ISCHR(mode) for each in stdio):
        raise BadInput("a cell's streams must be pipes, a pty or /dev/null")
    console = Console([], options.terminal, Path(os.fsdecode(options.cwd)), options.env, options.ports)
    flight = queen.begin(
        msgspec.structs.replace(
            order, console=console, badges=options.badges, auth=options.auth, path=options.path
        )
    )
    console.stdio.extend(map(os.dup, stdio))
    ours = socket.socket(fileno=os.dup(lifeline))
    queen.tasks.start(_hold_lifeline(queen, flight, ours, options.tell_ready))
    return flight.id


async def _hold_lifeline(queen: Queen, flight: Flight, lifeline: socket.socket, tell_ready: bool) -> None:
    async def tell() -> None:
        await flight.housed.wait()
        with suppress(OSError):
            lifeline.send(b"\0")

    async def listen() -> None:
        with suppress(OSError):
            while signal := await asyncio.get_running_loop().sock_recv(lifeline, 1):
                if not flight.signal(signal[0]):
                    await flight.stop("the keeper interrupted it")
        await flight.stop("the command that started it went away")

    with lifeline:
        lifeline.setblocking(False)
        tasks = [queen.tasks.start(work()) for work in ((listen, tell) if tell_ready else (listen,))]
        await flight.ended.wait()
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)


def _check_size(what: str, size: int) -> None:
    if size > LARGEST_ORDER:
        raise BadInput(
            f"the {what} is larger than {LARGEST_ORDER >> 20} MiB", "put long text in a file of the project"
        )
