"""`ocomb swarmlet`: bees that are Python scripts."""

from pathlib import Path
from typing import BinaryIO

import click

from ocomb.cli import completion, outcome
from ocomb.cli.client import Hive, on_hive
from ocomb.cli.options import badge_options
from ocomb.cli.output import Record, json_option, note, say, show_json, table
from ocomb.errors import BadInput, NotFound
from ocomb.hive.layout import swarmlet_name

_MORE_THAN_ALLOWED = 2 << 20


@click.group()
def swarmlet() -> None:
    """Run Python scripts as bees.

    \b
      ocomb swarmlet spawn report.py --write reports
      ocomb swarmlet spawn watch.py --schedule "every 1h" --net status.example.org
    """


@swarmlet.command()
@click.argument("file", type=click.File("rb"))
@click.argument("mission", default="")
@badge_options
@click.option("--schedule", metavar="WHEN", help='Seal a copy, and run it on this cron line or "every 1h".')
@click.option("--detach", is_flag=True, help="Print the cycle's id, and do not wait.")
@on_hive
def spawn(
    hive: Hive, file: BinaryIO, mission: str, badges: Record, schedule: str | None, detach: bool
) -> None:
    """Run a Python script as one cycle, and say what landed."""
    stem, script = Path(file.name).stem, file.read(_MORE_THAN_ALLOWED)
    if schedule:
        settings = {"bright": "command", "script": script, "schedule": schedule, "mission": mission}
        for warning in hive.call("BeeAdd", swarmlet_name(stem), settings | {"badges": badges}):
            note(warning, fg="yellow")
        say(f"Scheduled {swarmlet_name(stem)}.")
    elif detach:
        say(hive.call("Spawn", stem, script, mission, badges))
    else:
        outcome.follow(hive, hive.call("Spawn", stem, script, mission, badges))


@swarmlet.command("list")
@json_option
@on_hive
def list_(hive: Hive, as_json: bool) -> None:
    """List the swarmlets that fly or have a schedule."""
    found = hive.call("Swarmlets")
    if as_json:
        show_json(found)
    else:
        table(
            found, {"SWARMLET": "name", "CYCLE": "cycle", "SCHEDULE": "schedule"}, "There are no swarmlets."
        )


@swarmlet.command()
@click.argument("id", shell_complete=completion.swarmlets)
@on_hive
def stop(hive: Hive, id: str) -> None:
    """Stop a swarmlet's cycle by its id; or by the swarmlet's name, its cycle and its schedule."""
    swarmlets = hive.call("Swarmlets")
    if not (found := [each for each in swarmlets if id == each["name"]]):
        flying = [each for each in swarmlets if each["cycle"]]
        found = (
            flying[-1:] if id == "last" else [each for each in flying if each["cycle"].startswith(id or "-")]
        )
        if len(found) > 1:
            raise BadInput(f"more than one swarmlet's cycle begins with {id}", "type more of the id")
    if not found:
        raise NotFound(f"there is no swarmlet {id}", "ocomb swarmlet list")
    for each in found:
        if each["schedule"] and id == each["name"]:
            hive.call("BeeEdit", id, {"schedule": ""})
        if each["cycle"]:
            hive.call("Stop", each["cycle"])
        say(f"Stopped {each['name']}.")
