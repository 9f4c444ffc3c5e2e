"""`ocomb swarmlet`: bees that are Python scripts."""

from pathlib import Path
from typing import BinaryIO

import click

from ocomb.cli import outcome
from ocomb.cli.client import Hive, on_hive
from ocomb.cli.options import badge_options
from ocomb.cli.output import Record, say


@click.group()
def swarmlet() -> None:
    """Run Python scripts as bees."""


@swarmlet.command()
@click.argument("file", type=click.File("rb"))
@click.argument("mission", default="")
@badge_options
@click.option("--detach", is_flag=True, help="Print the cycle's id, and do not wait.")
@on_hive
def spawn(hive: Hive, file: BinaryIO, mission: str, badges: Record, detach: bool) -> None:
    """Run a Python script as one cycle, and say what landed."""
    cycle = hive.call("Spawn", Path(file.name).stem, file.read(2 << 20), mission, badges)
    if detach:
        say(cycle)
    else:
        outcome.follow(hive, cycle)
