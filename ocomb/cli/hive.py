"""`ocomb hive`: make, list, move and remove hives. None of these needs the daemon."""

import sys
from pathlib import Path
from typing import Any

import click

from ocomb.cli import completion, lifecycle
from ocomb.cli.archive import export, import_
from ocomb.cli.client import Asleep, Hive, Lost, honey_of
from ocomb.cli.keys import chosen_source, key_options
from ocomb.cli.options import confirm, yes_option
from ocomb.cli.output import json_option, note, say, show_json, table
from ocomb.cli.progress import progress
from ocomb.cli.setup import register, unregister
from ocomb.errors import Conflict
from ocomb.hive.layout import Layout, all_hives, check_name, hives_folder, named_hive


@click.group(commands=[export, import_])
def hive() -> None:
    """Make and manage hives: one for each project.

    \b
      ocomb hive init myhive --honey ~/project
      ocomb hive export myhive.ocomb
    """


@hive.command()
@click.argument("name")
@click.option(
    "--honey",
    type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
    help="The project's folder. Without it, the hive gets an empty one.",
)
@click.option("--toolchains/--no-toolchains", default=None, help="Show cells the toolchains in your home.")
@click.option(
    "--template", type=click.Choice(["triage"]), help="Start with bees that collect, analyse and act."
)
@key_options
def init(
    name: str, honey: Path | None, toolchains: bool | None, template: str | None, **key_choice: Any
) -> None:
    """Make a hive for a project. Nothing is written in the project itself.

    \b
      ocomb hive init myhive --honey ~/project
      ocomb hive init server --honey /srv/app --key-file ~/.config/ocomb/server.key
    """
    say(made(make(name, honey, toolchains, template, **key_choice)))
    note("hint: ocomb run -- COMMAND, or ocomb bee add NAME --bright claude-code", dim=True)


def make(
    name: str, honey: Path | None, toolchains: bool | None, template: str | None, **key_choice: Any
) -> Layout:
    from ocomb.propolis.honey import git
    from ocomb.queen import founding

    layout = Layout(hives_folder() / check_name(name, "hive"))
    founding.check_site(layout, honey)
    register(layout)
    try:
        source, passphrase = chosen_source(honey or layout.root / "honey", **key_choice)
        shown = _chosen_toolchains(toolchains)
        with progress(f"making hive {name}"):
            founding.found(layout, honey, shown, source, passphrase, template)
    except BaseException:
        unregister(layout)
        raise
    if honey and (why := git.out_of_reach(honey)):
        note(why, fg="yellow")
    return layout


def made(layout: Layout) -> str:
    return f"Made hive {layout.name} in {layout.root}, for the honey (project) {honey_of(layout)}."


def _chosen_toolchains(wanted: bool | None) -> list[Path]:
    from ocomb.propolis import toolchains

    if wanted is False or not (found := toolchains.find(Path.home())):
        return []
    offer = f"Cells can use these, read-only and without their credentials: {', '.join(map(str, found))}"
    if wanted is None and not sys.stdin.isatty():
        note(f"{offer}\nTo allow it, list them as `toolchains` in hive.toml, or pass --toolchains.")
        return []
    return list(found) if wanted or click.confirm(f"{offer}. Allow?", default=True, err=True) else []


@hive.command("list")
@json_option
def list_(as_json: bool) -> None:
    """List your hives."""
    hives = [
        {"name": layout.name, "state": _state(layout), "honey": str(honey_of(layout) or "")}
        for layout in all_hives()
    ]
    if as_json:
        show_json(hives)
    else:
        table(
            hives,
            {"HIVE": "name", "STATE": "state", "HONEY": "honey"},
            "There are no hives. `ocomb hive init NAME --honey .` makes one.",
        )


def _state(layout: Layout) -> str:
    try:
        status = Hive(layout).call_if_awake("Status")
    except (Asleep, Lost):
        return "asleep"
    return "unprotected" if status["enclosure"] == "none" else str(status["state"])


@hive.command()
@click.argument("name", shell_complete=completion.hives)
@yes_option
def remove(name: str, yes: bool) -> None:
    """Remove a hive with its vault, history and held work. The project stays as it is."""
    from ocomb.queen import founding

    layout = named_hive(name)
    honey = honey_of(layout)
    for inner in (layout.root / "honey", honey):
        if inner and inner.resolve().is_relative_to(layout.root.resolve()) and any(inner.glob("*")):
            raise Conflict(
                f"the project's files are inside the hive, in {inner}", "move or delete them first"
            )
    confirm(f"Remove hive {name}, with its vault, history and held work?", yes)
    lifecycle.stop(layout)
    with progress(f"removing hive {name}"):
        founding.remove(layout)
    unregister(layout)
    say(f"Removed hive {name}.")
