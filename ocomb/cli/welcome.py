"""`ocomb run` on a terminal, in a folder that no hive looks after."""

import itertools
import re
import sys
from pathlib import Path

import click

from ocomb.cli.client import chosen_hive, honey_of
from ocomb.cli.hive import made, make
from ocomb.cli.output import note
from ocomb.cli.progress import in_foreground
from ocomb.errors import Locked, Refusal
from ocomb.hive.layout import Layout, all_hives, hives_folder, xdg_folder
from ocomb.queen import founding


def hive_for_here() -> Layout:
    """Offer to make one. Otherwise the usual choice stands, and we say where the command runs."""
    project = _project(Path.cwd())
    name = _free_name(project)
    if sys.stdin.isatty() and in_foreground(0) and _suits(name, project):
        note(f"No hive looks after {project} yet.")
        if len(hives := all_hives()) == 1:
            note(f"Without one, {_where(hives[0])}.")
        if click.confirm(f"Make hive {name} for it?", default=True, err=True):
            note(made(layout := _make(name, project)))
            return layout
    layout = chosen_hive(None)
    note(f"ocomb: {_where(layout)}", fg="yellow")
    return layout


def _where(layout: Layout) -> str:
    return f"this runs in {honey_of(layout)}, the honey (project) of hive {layout.name}"


def _project(here: Path) -> Path:
    """The top of the git repository, unless that is one of dot-files."""
    folders = (folder for folder in (here, *here.parents) if not Path.home().resolve().is_relative_to(folder))
    return next((folder for folder in folders if (folder / ".git").exists()), here)


def _free_name(project: Path) -> str:
    stem = re.sub(r"[^a-z0-9]+", "-", project.name.lower()).lstrip("0123456789-")[:28].rstrip("-") or "hive"
    names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    layouts = (Layout(hives_folder() / name) for name in names)
    return next(each.name for each in layouts if not each.root.exists() and not each.registration.exists())


def _suits(name: str, project: Path) -> bool:
    try:
        founding.check_site(Layout(hives_folder() / name), project)
    except Refusal:
        return False
    return True


def _make(name: str, project: Path) -> Layout:
    try:
        return make(name, project, None, None, key_file=None)
    except Locked as no_keyring:
        key_file = xdg_folder("CONFIG") / "ocomb" / f"{name}.key"
        note(f"The vault's key cannot go in a keyring: {no_keyring.message}")
        if not click.confirm(f"Keep it in {key_file}?", default=True, err=True):
            raise
        return make(name, project, None, None, key_file=str(key_file))
