"""`ocomb tui`."""

import os
import sys

import click

from ocomb.cli.client import Hive, on_hive
from ocomb.errors import BadInput


@click.command()
@on_hive
def tui(hive: Hive) -> None:
    """Watch and steer the hive on one screen: inbox, diffs, bees, chat and cells.

    The last line names the keys that work at the moment, and ? lists them all.
    """
    if not (os.isatty(0) and os.isatty(1) and os.isatty(2)) or os.environ.get("TERM") == "dumb":
        raise BadInput("the TUI needs a terminal", "in a script, use `ocomb inbox --json`")
    hive.call("Status")
    if not os.environ.get("NO_COLOR"):
        os.environ.pop("NO_COLOR", None)  # An empty one means nothing, but textual would obey it.
    from ocomb.tui.app import Tui

    app = Tui(hive.layout)
    app.run(mouse=False)  # So the terminal's own selection works.
    sys.exit(app.return_code)
