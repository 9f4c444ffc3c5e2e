"""`ocomb bee memory`."""

import click

from ocomb.cli import completion
from ocomb.cli.client import Hive, on_hive
from ocomb.cli.output import Record, json_option, note, say, show_json, when
from ocomb.errors import BadInput
from ocomb.text import count


@click.command()
@click.argument("name", shell_complete=completion.bees)
@click.option("--search", metavar="WORDS", help="Search its whole history.")
@click.option("--pin", metavar="WORDS", help="Always give it these words, byte for byte.")
@click.option("--forget", metavar="WORDS", help="Forget each pin, message and summary that has these words.")
@click.option("--forget-all", is_flag=True, help="Forget everything but its beacons.")
@json_option
@on_hive
def memory(
    hive: Hive,
    name: str,
    search: str | None,
    pin: str | None,
    forget: str | None,
    forget_all: bool,
    as_json: bool,
) -> None:
    """Show a bee's next context by zone and size; or search, pin or forget."""
    if forget == "":
        raise BadInput("--forget needs some words", "to forget everything, use --forget-all")
    if forget or forget_all:
        say(f"{name} forgot {count(hive.call('MemoryForget', name, forget or ''), 'message')}.")
    elif pin is not None:
        for warning in hive.call("MemoryPin", name, pin):
            note(warning, fg="yellow")
        say("Pinned.")
    elif search is not None:
        (show_json if as_json else _show_found)(hive.call("MemorySearch", name, search))
    else:
        (show_json if as_json else _show_context)(hive.call("Memory", name))


def _show_found(messages: list[Record]) -> None:
    for message in messages:
        say(f"{when(message['time'])}  cycle {message['cycle']}", bold=True)
        say(message["text"])
    if not messages:
        note("No message has those words.")


def _show_context(context: Record) -> None:
    for zone in context["zones"]:
        budget = f" of {zone['budget']:,}" if "budget" in zone else ""
        say(f"{zone['name']}: {zone['characters']:,}{budget} characters", bold=True)
        if zone["text"]:
            say("  " + zone["text"].rstrip().replace("\n", "\n  "))
    if not context["horizon"]:
        note("The horizon is off, so the sharp zone is the last three messages.", dim=True)
    if context["session"]:
        note("The bright will resume its own session, so only the beacons and pins are sent.", dim=True)
    for warning in context["warnings"]:
        note(warning, fg="yellow")
