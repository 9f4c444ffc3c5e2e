"""`ocomb run`: any command, as one cycle."""

import os
import signal
import socket
import sys
from contextlib import suppress
from typing import Any

import click

from ocomb.cli import completion, outcome
from ocomb.cli.client import Hive, chosen_hive, hive_option, hives_here
from ocomb.cli.options import auth_option, badge_options, search_path
from ocomb.cli.output import complain
from ocomb.cli.progress import progress
from ocomb.cli.streams import Streams
from ocomb.errors import Refusal
from ocomb.hive.layout import Layout, all_hives

# As with env(1) and timeout(1): every lower code could be the command's own.
NOT_RUN = 125
_SHARED_VARIABLES = ("TERM", "COLORTERM", "NO_COLOR", "LANG", "LANGUAGE", "TZ")
_FORWARDED_SIGNALS = (signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)


@click.command(context_settings={"allow_interspersed_args": False})
@hive_option
@click.option("--bee", metavar="NAME", shell_complete=completion.bees, help="Use this bee's badges and HOME.")
@badge_options
@click.option(
    "--port",
    "ports",
    multiple=True,
    type=click.IntRange(1, 65535),
    metavar="N",
    help="Show this port of the cell on your own loopback.",
)
@auth_option
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
def run(hive: str | None, command: tuple[str, ...], **options: Any) -> None:
    """Run a command in a cell (sandbox), then land or hold its changes.

    The command sees the project and the system's programs, but not your home, keys or network. Its exit
    code is passed on; 125 means that ocomb could not run it.

    \b
      ocomb run -- make test
      ocomb run -- claude
      ocomb run --net docs.example.org --port 8000 -- make serve
    """
    try:
        receipt = attend(Hive(_hive_for(hive)), "Run", [os.fsencode(word) for word in command], **options)
    except (Refusal, OSError) as error:
        complain(error)
        sys.exit(NOT_RUN)
    outcome.report(receipt, quiet=True)
    sys.exit(receipt.get("exit_code", NOT_RUN))


def _hive_for(name: str | None) -> Layout:
    """Someone at a terminal expects the command to run where they are."""
    if name or os.environ.get("OCOMB_HIVE") or not os.isatty(2) or hives_here(all_hives()):
        return chosen_hive(name)
    from ocomb.cli.welcome import hive_for_here

    return hive_for_here()


def attend(hive: Hive, method: str, subject: object, **options: Any) -> dict[str, Any]:
    """Start a cycle on our terminal or streams, stay with it to its end, and return its receipt."""
    streams = Streams()
    options |= {
        "terminal": streams.terminal,
        "tell_ready": os.isatty(2),
        "cwd": os.fsencode(os.getcwd()),
        "path": search_path(),
        "env": {k: v for k, v in os.environ.items() if k in _SHARED_VARIABLES or k.startswith("LC_")},
    }
    # The daemon learns of our end, even by SIGKILL, when this pair closes.
    ours, theirs = socket.socketpair()
    with theirs:
        cycle = hive.call(method, subject, options, *streams.theirs, theirs)

    def forward(number: int, _: object) -> None:
        try:
            ours.send(bytes([number]), socket.MSG_NOSIGNAL)
        except OSError:  # The cycle is over, so the signal is ours.
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)

    for number in _FORWARDED_SIGNALS:
        signal.signal(number, forward)
    with ours, outcome.outliving(hive, cycle):
        answer = hive.send("Wait", cycle)  # A hive that is stopping answers only what it was already asked.
        if options["tell_ready"]:
            with progress("staging the honey (project)"), suppress(ConnectionError):
                ours.recv(1)
        streams.flow()
        receipt: dict[str, Any] = answer()
    streams.settle()
    return receipt
