"""`ocomb awake`: the hive's daemon."""

import sys

import click

from ocomb.cli.client import Asleep, Hive, on_hive
from ocomb.cli.output import fields, json_option, say, show_json, when

NOT_RUNNING = 3


@click.group()
def awake() -> None:
    """Start, stop and check the hive's daemon.

    \b
      ocomb awake status
      ocomb awake start --no-engine
    """


@awake.command()
@click.option("--no-engine", is_flag=True, help="Fly no mission until `ocomb queen resume`.")
@on_hive
def start(hive: Hive, no_engine: bool) -> None:
    """Start the daemon, and wait until it is ready."""
    if no_engine:
        from ocomb.cli import lifecycle

        lifecycle.stop(hive.layout)
        hive.layout.no_engine().touch()
    status = hive.call("Status")
    say(f"Hive {hive.layout.name} is {status['state']}.")
    for warning in status["warnings"]:
        say(warning, fg="yellow")


@awake.command()
@on_hive
def stop(hive: Hive) -> None:
    """Stop the daemon. The work of a cycle in flight is held in the inbox."""
    from ocomb.cli import lifecycle

    lifecycle.stop(hive.layout)
    say(f"Hive {hive.layout.name} is asleep.")


@awake.command()
@on_hive
@click.pass_context
def restart(context: click.Context, hive: Hive) -> None:
    """Stop the daemon, then start it."""
    from ocomb.cli import lifecycle

    lifecycle.stop(hive.layout)
    context.invoke(start, hive=hive.layout.name)


@awake.command()
@json_option
@on_hive
def status(hive: Hive, as_json: bool) -> None:
    """Say how the hive is, without starting it. The exit code is 3 if it is asleep."""
    try:
        found = hive.call_if_awake("Status")
    except Asleep:
        found = {"hive": hive.layout.name, "state": "asleep"}
    if as_json:
        show_json(found)
    else:
        shown = found | {"since": when(found["since"])} if "since" in found else found
        fields(shown.items())
    sys.exit(NOT_RUNNING if found["state"] == "asleep" else 0)
