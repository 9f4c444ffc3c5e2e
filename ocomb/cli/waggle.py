"""`ocomb waggle`: messages to and between bees."""

import click

from ocomb.cli import completion
from ocomb.cli.client import Hive, on_hive
from ocomb.cli.output import brief, json_option, show_json, table, when
from ocomb.cli.queen import say_queued


@click.group()
def waggle() -> None:
    """Send messages to bees, and see those between them.

    \b
      ocomb waggle send mia "the API is frozen until Monday"
      ocomb waggle status
    """


@waggle.command()
@click.argument("bee", shell_complete=completion.bees)
@click.argument("message")
@on_hive
def send(hive: Hive, bee: str, message: str) -> None:
    """Send a bee a signed message, which wakes it."""
    say_queued(hive.call("Send", [bee], message)[0])


@waggle.command()
@click.argument("message")
@on_hive
def broadcast(hive: Hive, message: str) -> None:
    """Send a message to every private bee that has a model."""
    for mission in hive.call("Send", [], message):
        say_queued(mission)


@waggle.command()
@click.option(
    "-n", "--most", default=20, type=click.IntRange(1, 1000), metavar="N", help="How many messages to list."
)
@json_option
@on_hive
def status(hive: Hive, most: int, as_json: bool) -> None:
    """List the latest messages, each with its chain of senders."""
    messages = hive.call("Messages", most)
    if as_json:
        show_json(messages)
        return
    table(
        messages,
        {
            "MESSAGE": "id",
            "SENT": lambda message: when(message["created"]),
            "CHAIN": lambda message: " > ".join([*message["instigators"], message["bee"]]),
            "STATE": "state",
            "TAINT": lambda message: "tainted" if message["tainted"] else "",
            "TEXT": lambda message: brief(message["prompt"]),
        },
        "No message has been sent.",
    )
