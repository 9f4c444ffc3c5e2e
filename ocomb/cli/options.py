"""Options that several commands share."""

import functools
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from ocomb.cli import completion
from ocomb.cli.client import Hive
from ocomb.errors import BadInput

_BADGES = {
    "read": ("--read", "PATH", "May read this. Paths in the honey narrow the default; others add to it."),
    "write": ("--write", "PATH", "May change this path of the honey, and no other."),
    "net": ("--net", "HOST", "May reach this host. '*' is the open web, which makes the bee public."),
    "services": ("--service", "NAME", "May use this service of hive.toml."),
    "talk": ("--talk", "BEE", "May send messages to this bee."),
}

auth_option = click.option(
    "--auth", type=click.Choice(["policy", "manual", "hub"]), help="Who decides on tool calls this time."
)
yes_option = click.option("--yes", "-y", is_flag=True, help="Do not ask.")


def badge_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Gather the badge (right) options that were given into one argument, `badges`."""

    @functools.wraps(command)
    def with_badges(*arguments: Any, shell: bool | None, **options: Any) -> Any:
        given = {badge: values for badge in _BADGES if (values := options.pop(badge))}
        return command(*arguments, badges=given if shell is None else given | {"shell": shell}, **options)

    decorated = click.option("--shell/--no-shell", default=None, help="May run commands.")(with_badges)
    for badge, (flag, metavar, text) in reversed(_BADGES.items()):
        offers = {"PATH": click.Path().shell_complete, "BEE": completion.bees}.get(metavar)
        option = click.option(flag, badge, multiple=True, metavar=metavar, shell_complete=offers, help=text)
        decorated = option(decorated)
    return decorated


def search_path() -> str:
    """The keeper's PATH, in which the daemon looks for a bright."""
    return os.environ.get("PATH", "")


def confirm(question: str, yes: bool) -> None:
    if not yes and not sys.stdin.isatty():
        raise BadInput("this cannot be undone, and there is no terminal to ask on", "add --yes")
    if not yes:
        click.confirm(question, abort=True, err=True)


def in_honey(hive: Hive, path: str) -> bytes:
    """A path as typed, relative to the honey. From outside the honey, a relative one is taken as it is."""
    honey, typed = Path(hive.call("Status")["honey"]), Path(path)
    if not typed.is_absolute() and not Path.cwd().is_relative_to(honey):
        typed = honey / typed
    typed = Path(os.path.abspath(typed))
    if not (found := typed.parent.resolve() / typed.name).is_relative_to(honey):
        raise BadInput(f"{path} is outside the honey, {honey}", "name a path of the project")
    return os.fsencode(found.relative_to(honey))
