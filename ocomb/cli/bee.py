"""`ocomb bee`: the agents of a hive."""

import shlex
import sys
from collections.abc import Callable
from typing import Any

import click

from ocomb.cli import completion, outcome
from ocomb.cli.client import Hive, on_hive
from ocomb.cli.memory import memory
from ocomb.cli.options import auth_option, badge_options, confirm, search_path, yes_option
from ocomb.cli.output import Record, fields, json_option, note, say, show_json, table
from ocomb.errors import BadInput, NotFound

BRIGHTS = ("claude-code", "gemini", "codex", "opencode", "ollama", "openai", "command")


@click.group(commands=[memory])
def bee() -> None:
    """Add bees (agents), and give them work.

    \b
      ocomb bee add mia --bright claude-code --write src --write tests
      ocomb bee ask mia "fix the failing test"
    """


def _bee_options(command: Callable[..., Any]) -> Callable[..., Any]:
    for option in (
        click.option("--check", metavar="COMMAND", help="Before a scheduled run: exit code 1 means no work."),
        click.option("--mission", metavar="TEXT", help="What to do on each scheduled run."),
        click.option(
            "--schedule", metavar="WHEN", help='A cron line, or such as "every 30m". "" removes it.'
        ),
        badge_options,
        click.option("--public/--private", default=None, help="A public bee's work always waits for you."),
        click.option(
            "--command", metavar="COMMAND", help="The program of the command bright, as in a shell."
        ),
        click.option(
            "--provider", metavar="NAME", help="A model API of hive.toml, if not the bright's usual one."
        ),
        click.option("--model", metavar="NAME", help="The model, as the bright names it."),
        click.option("--bright", type=click.Choice(BRIGHTS), help="The bee's brain."),
    ):
        command = option(command)
    return command


@bee.command()
@click.argument("name")
@_bee_options
@on_hive
def add(hive: Hive, name: str, **changes: Any) -> None:
    """Add a bee. By default it reads and writes the project, has a shell, and reaches only its model."""
    needs = hive.call("BeeAdd", name, _as_sent(changes))
    say(f"Added bee {name}. Its beacons (standing instructions) go in {hive.layout.beacons(name)}.")
    for need in needs:
        note(need, fg="yellow")


@bee.command()
@click.argument("name", shell_complete=completion.bees)
@_bee_options
@click.option("--beacons", is_flag=True, help="Edit its standing instructions rather than its settings.")
@on_hive
def edit(hive: Hive, name: str, beacons: bool, **changes: Any) -> None:
    """Change a bee and seal the change: by options, whose badges are added, or else in your editor."""
    if any(value not in (None, {}) for value in changes.values()):
        for need in hive.call("BeeEdit", name, _as_sent(changes)):
            note(need, fg="yellow")
        say(f"Changed and sealed bee {name}.")
        return
    from ocomb.cli.seal import review

    if not hive.layout.bee_settings(name).exists():
        raise NotFound(f"there is no bee {name}", "ocomb bee list")
    path = hive.layout.beacons(name) if beacons else hive.layout.bee_settings(name)
    click.edit(filename=str(path))
    review(hive.layout, [path], yes=True)


@bee.command("list")
@json_option
@on_hive
def list_(hive: Hive, as_json: bool) -> None:
    """List the bees."""
    bees = hive.call("Bees")
    if as_json:
        show_json(bees)
        return
    table(
        bees,
        {
            "BEE": "name",
            "STATE": "state",
            "BRIGHT": "bright",
            "MODEL": "model",
            "TOKENS TODAY": lambda each: f"{each['tokens_today']:,}",
            "BADGES": lambda each: each["fault"] or outcome.badges_in_brief(each["badges"]),
        },
        "There are no bees. `ocomb bee add NAME --bright BRIGHT` adds one.",
    )


@bee.command()
@click.argument("name", shell_complete=completion.bees)
@json_option
@on_hive
def show(hive: Hive, name: str, as_json: bool) -> None:
    """Show a bee's bright, badges and limits."""
    found = hive.call("Bee", name)
    if as_json:
        show_json(found)
        return
    login = "the vendor's own: the bee can read it, and its budget rests on the bright's reports"
    fields(
        [
            *(
                (key, found[key])
                for key in ("name", "state", "fault", "bright", "model", "schedule", "mission")
            ),
            ("public", "yes: its work is tainted" if found["public"] else ""),
            ("login", login if found["login"] else ""),
            *found["badges"].items(),
            *(
                (key.replace("_", " "), f"{most:,}" if isinstance(most, int) else most)
                for key, most in found["limits"].items()
            ),
            ("beacons", found["beacons"].splitlines()),
        ]
    )


@bee.command()
@click.argument("name", shell_complete=completion.bees)
@yes_option
@on_hive
def remove(hive: Hive, name: str, yes: bool) -> None:
    """Remove a bee, with its HOME, memory and waiting missions."""
    confirm(f"Remove bee {name}, with its HOME, memory and waiting missions?", yes)
    hive.call("BeeRemove", name)
    say(f"Removed bee {name}.")


@bee.command()
@click.argument("name", shell_complete=completion.bees)
@click.argument("message")
@click.option("--negotiate", is_flag=True, help="First choose which capabilities it has this time.")
@auth_option
@on_hive
def ask(hive: Hive, name: str, message: str, negotiate: bool, auth: str | None) -> None:
    """Give a bee work, show its progress, and say what landed.

    A MESSAGE of "-" is read from standard input. The exit code is 4 if the work is held for you.
    """
    options: Record = {"auth": auth, "path": search_path()}
    if message == "-":
        message = sys.stdin.buffer.read(2 << 20).decode("utf-8-sig", errors="replace")
    if negotiate:
        from ocomb.cli import capabilities

        options |= {"without": capabilities.negotiate(hive, name)}
    outcome.follow(hive, hive.call("Ask", name, message, options))


@bee.command()
@click.argument("name", shell_complete=completion.bees)
@on_hive
def login(hive: Hive, name: str) -> None:
    """Run the vendor's own sign-in in the bee's cell. The bee can then read that login."""
    from ocomb.cli.run import NOT_RUN, attend

    receipt = attend(hive, "BeeLogin", name)
    outcome.report(receipt, quiet=True)
    sys.exit(receipt.get("exit_code", NOT_RUN))


def _as_sent(changes: Record) -> Record:
    try:
        command = shlex.split(changes["command"]) if changes["command"] else None
    except ValueError as error:
        raise BadInput(f"--command cannot be split into words: {error}", "check its quotes") from None
    return changes | {"command": command, "path": search_path()}
