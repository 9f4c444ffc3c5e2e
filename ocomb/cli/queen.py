"""`ocomb queen`: missions, the pause and the passphrase."""

from typing import Any

import click

from ocomb.cli import completion
from ocomb.cli.capabilities import capabilities
from ocomb.cli.client import Hive, on_hive
from ocomb.cli.keys import ask_line, by_descriptor
from ocomb.cli.options import auth_option
from ocomb.cli.output import Record, brief, fields, json_option, note, say, show_json, table, when
from ocomb.errors import BadInput

_priority = click.IntRange(-1000, 1000)


@click.group(commands=[capabilities])
def queen() -> None:
    """Queue missions, and direct the hive's work.

    \b
      ocomb queen assign "update the changelog" --priority 5
      ocomb queen missions
    """


@queen.command()
@click.argument("words", metavar="[BEE] MISSION", nargs=-1, required=True, shell_complete=completion.bees)
@click.option("--bee", metavar="NAME", shell_complete=completion.bees, help="The same as BEE.")
@click.option("--needs", multiple=True, metavar="CAPABILITY", help="What the chosen bee must be able to do.")
@click.option("--priority", type=_priority, metavar="N", help="Higher goes first. The default is 0.")
@auth_option
@json_option
@on_hive
def assign(hive: Hive, words: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Queue a mission. With no BEE, the queen picks one by capability, proficiency and cost."""
    if len(words) > (1 if options["bee"] else 2):
        raise BadInput("the mission is more than one argument", "put it in quotes")
    mission = hive.call("Assign", words[-1], options | ({"bee": words[0]} if len(words) > 1 else {}))
    if as_json:
        show_json(mission)
    else:
        say_queued(mission)


@queen.command()
@click.option("--all", "ended", is_flag=True, help="List the latest 100, ended ones too.")
@json_option
@on_hive
def missions(hive: Hive, ended: bool, as_json: bool) -> None:
    """List the missions that fly or wait, and what each waits for."""
    found = hive.call("Missions", ended)
    if as_json:
        show_json(found)
        return
    columns = {"MISSION": "id", "BEE": "bee", "STATE": "state", "PRIORITY": "priority", "FROM": "source"}
    table(found, {**columns, "WAITING FOR": "waiting_for", "ASKED": _brief}, "No mission flies or waits.")


@queen.command()
@click.argument("id", shell_complete=completion.missions)
@click.argument("prompt", metavar="[MISSION]", required=False)
@click.option("--priority", type=_priority, metavar="N", help="Higher goes first.")
@on_hive
def amend(hive: Hive, id: str, **amendment: Any) -> None:
    """Change a mission. A working bee takes it in at the next heartbeat, and keeps its work."""
    if all(value is None for value in amendment.values()):
        raise BadInput("there is nothing to change", f'ocomb queen amend {id} "the new mission"')
    say(f"Amended mission {hive.call('Amend', id, amendment)['id']}.")


@queen.command()
@click.argument("id", shell_complete=completion.missions)
@on_hive
def cancel(hive: Hive, id: str) -> None:
    """Drop a mission. If its bee is at work it stops at once, and the work is held."""
    say(f"Cancelled mission {hive.call('Cancel', id)}.")


@queen.command()
@on_hive
def pause(hive: Hive) -> None:
    """Keep missions from flying. Working bees go to sleep at the next heartbeat."""
    hive.call("Pause", True)
    say("Paused. `ocomb run` still works, and `ocomb queen resume` wakes the bees.")


@queen.command()
@on_hive
def resume(hive: Hive) -> None:
    """Let missions fly again, and try refused keys once more."""
    hive.call("Pause", False)
    say("Resumed.")


@queen.command()
@json_option
@on_hive
def status(hive: Hive, as_json: bool) -> None:
    """Say what flies, what waits and what is due."""
    plans = hive.call("Plans") | {"warnings": hive.call("Status")["warnings"]}
    if as_json:
        show_json(plans)
        return
    counts = ", ".join(f"{number} {state}" for state, number in plans["missions"].items())
    fields(
        [
            ("state", "paused" if plans["paused"] else "awake"),
            ("missions", f"{counts or 'none'}; at most {plans['concurrency']} fly at once"),
            ("next runs", [f"{bee} at {when(due)}" for bee, due in plans["next_runs"].items()]),
            ("kept waiting", [f"{bee}: {why}" for bee, why in plans["obstacles"].items()]),
            ("passphrase", "needed to widen rights or land held work" if plans["passphrase"] else "none"),
            ("warnings", plans["warnings"]),
        ]
    )


@queen.command()
@click.option("--remove", is_flag=True, help="Need no passphrase any more.")
@on_hive
def passphrase(hive: Hive, remove: bool) -> None:
    """Set a passphrase, needed for all that widens rights or lands held work."""
    if hive.call("Plans")["passphrase"]:
        hive.authorize()
    with by_descriptor("" if remove else ask_line("New passphrase", twice=True) or " ") as new:
        hive.call("PassphraseSet", new)
    say("Removed the passphrase." if remove else "Set the passphrase.")


def say_queued(mission: Record) -> None:
    say(f"Mission {mission['id']} goes to {mission['bee']}.")
    if mission["waiting_for"]:
        note(f"It waits: {mission['waiting_for']}.")


def _brief(mission: Record) -> str:
    return brief(mission["prompt"])
