"""`ocomb cell`: the sandboxes in flight."""

from collections.abc import Callable

import click

from ocomb.cli import completion
from ocomb.cli.client import Asleep, Hive, on_hive
from ocomb.cli.output import Record, json_option, note, say, show_json, table
from ocomb.text import size


@click.group()
def cell() -> None:
    """Watch, freeze and stop the cells (sandboxes) in flight.

    \b
      ocomb cell list
      ocomb cell freeze last
    """


@cell.command("list")
@json_option
@on_hive
def list_cells(hive: Hive, as_json: bool) -> None:
    """Show what each cell uses, against the limits that the kernel reports."""
    try:
        cells = hive.call_if_awake("CellList")
    except Asleep:
        cells = []
    if as_json:
        show_json(cells)
        return
    columns: dict[str, str | Callable[[Record], object]] = {
        "CYCLE": "id",
        "BEE": "bee",
        "STATE": lambda row: "frozen" if row["usage"]["frozen"] else "flying",
        "WALLS": lambda row: row["enclosure"] if row["protected"] else "unprotected",
        "MEMORY": lambda row: size(row["usage"]["memory"]) + _limit(row, "memory", " of", size),
        "TASKS": lambda row: str(row["usage"]["tasks"]) + _limit(row, "tasks", " of", str),
        "CPU": lambda row: (
            f"{row['usage']['cpu_seconds']:.1f} s" + _limit(row, "cpu", ", up to", "{}%".format)
        ),
        "TIME": lambda row: _clock(row["usage"]["seconds"]),
    }
    table(cells, columns, "No cell is in flight.")
    lifted = [
        kind for kind in ("memory", "tasks", "cpu") if any(kind not in row["enforced"] for row in cells)
    ]
    if lifted:
        note(f"Limits not enforced here: {', '.join(lifted)}. `ocomb doctor` says why.")


@cell.command()
@click.argument("id", shell_complete=completion.cells)
@on_hive
def freeze(hive: Hive, id: str) -> None:
    """Suspend a cycle. Frozen time does not count towards its limit."""
    cycle = hive.call("CellFreeze", id)
    say(f"Froze cycle {cycle}. `ocomb cell thaw {cycle}` lets it go on.")


@cell.command()
@click.argument("id", shell_complete=completion.cells)
@on_hive
def thaw(hive: Hive, id: str) -> None:
    """Let a frozen cycle go on."""
    say(f"Thawed cycle {hive.call('CellThaw', id)}.")


@cell.command()
@click.argument("id", shell_complete=completion.cells)
@on_hive
def stop(hive: Hive, id: str) -> None:
    """End a cycle now. What it had changed is held in the inbox."""
    say(f"Stopped cycle {hive.call('CellStop', id)}.")


def _limit(row: Record, kind: str, words: str, show: Callable[[int], str]) -> str:
    return f"{words} {show(row['enforced'][kind])}" if kind in row["enforced"] else ""


def _clock(seconds: float) -> str:
    minutes = int(seconds // 60)
    return f"{minutes // 60}:{minutes % 60:02}:{int(seconds % 60):02}"
