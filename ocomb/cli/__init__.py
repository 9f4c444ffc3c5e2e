"""The `ocomb` command. Each subcommand is imported only when it is the one asked for."""

import os
import sys
from importlib import import_module

import click

from ocomb import __version__
from ocomb.errors import Refusal

# Each command is `module:attribute` in this package.
SECTIONS = {
    "Work": {
        "run": "run:run",
        "bee": "bee:bee",
        "swarmlet": "swarmlet:swarmlet",
        "queen": "queen:queen",
        "waggle": "waggle:waggle",
    },
    "Review": {
        "inbox": "inbox:inbox",
        "approve": "inbox:approve",
        "reject": "inbox:reject",
        "diff": "harvest:diff",
        "land": "harvest:land",
        "undo": "harvest:undo",
        "log": "history:log",
        "why": "history:why",
    },
    "Safety": {
        "guard": "guard:guard",
        "propolis": "propolis:propolis",
        "cell": "cell:cell",
        "prove": "prove:prove",
    },
    "Set-up": {
        "hive": "hive:hive",
        "awake": "awake:awake",
        "setup": "setup:setup",
        "doctor": "doctor:doctor",
    },
}
COMMANDS = {name: place for section in SECTIONS.values() for name, place in section.items()}


class Ocomb(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return _load(cmd_name) if cmd_name in COMMANDS else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, names in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(9), _load(name).get_short_help_str(66)) for name in names])


def _load(name: str) -> click.Command:
    module, attribute = COMMANDS[name].split(":")
    command: click.Command = getattr(import_module(f"{__name__}.{module}"), attribute)
    return command


@click.group(cls=Ocomb, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.option("--hive", metavar="NAME", help="The hive (project) to act on.")
@click.version_option(__version__, prog_name="ocomb")
def ocomb(hive: str | None) -> None:
    """Leave AI agents working unattended.

    Each piece of work runs in a cell (a sandbox) without your keys. Its changes are inspected, then
    landed with a signed receipt or held in your inbox.

    \b
      ocomb hive init myhive --honey ~/project
      ocomb run -- claude
    """
    if hive:
        os.environ["OCOMB_HIVE"] = hive


def main() -> None:
    try:
        ocomb(prog_name="ocomb")
    except (Refusal, OSError) as error:
        from ocomb.cli.output import complain

        sys.exit(complain(error))
