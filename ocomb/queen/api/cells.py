"""Watch, freeze and thaw the cells in flight."""

from msgspec import Struct

from ocomb.errors import NotFound
from ocomb.propolis.cell.plan import Enforced, Usage
from ocomb.propolis.cell.running import Cell
from ocomb.queen.api import operation
from ocomb.queen.flight import Flight
from ocomb.queen.queen import Queen


class LiveCell(Struct, frozen=True):
    id: str
    bee: str
    enclosure: str
    protected: bool
    usage: Usage
    enforced: Enforced


@operation("Propolis1")
async def cell_list(queen: Queen) -> list[LiveCell]:
    """Each cell in flight, with what it uses and the limits that the kernel holds it to.

    Sizes are in bytes and `cpu` in per cent of a core. A limit that is left out is not enforced.
    """
    return [
        LiveCell(
            id=flight.id,
            bee=flight.order.bee,
            enclosure=cell.plan.enclosure,
            protected=cell.plan.enclosure != "none",
            usage=cell.usage(),
            enforced=cell.enforced,
        )
        for flight in queen.flights.values()
        for cell in _cells(queen, flight)
    ]


@operation("Propolis1")
async def cell_freeze(queen: Queen, id: str) -> str:
    """Suspend every process of a cycle, and its clock. Returns the cycle's id."""
    flight = _in_flight(queen, id)
    for cell in _cells(queen, flight):
        cell.freeze()
    queen.audit.append("frozen", cycle=flight.id)
    return flight.id


@operation("Propolis1")
async def cell_thaw(queen: Queen, id: str) -> str:
    """Let a frozen cycle go on. Returns the cycle's id."""
    flight = _in_flight(queen, id)
    for cell in _cells(queen, flight):
        cell.thaw()
    queen.audit.append("thawed", cycle=flight.id)
    return flight.id


@operation("Propolis1")
async def cell_stop(queen: Queen, id: str) -> str:
    """As Stop, but it refuses a cycle that has no cell. Returns the cycle's id."""
    flight = _in_flight(queen, id)
    await flight.stop("the keeper stopped it")
    await flight.ended.wait()
    return flight.id


def _in_flight(queen: Queen, id: str) -> Flight:
    cycle = queen.history.find(id).id
    if not (flight := queen.flights.get(cycle)) or not _cells(queen, flight):
        raise NotFound(f"cycle {cycle} has no cell in flight", "ocomb cell list")
    return flight


def _cells(queen: Queen, flight: Flight) -> list[Cell]:
    """Its own, and those of its checks."""
    own = [queen.cells.live[flight.id]] if flight.id in queen.cells.live else []
    return own + [cell for aside in flight.asides for cell in _cells(queen, aside)]
