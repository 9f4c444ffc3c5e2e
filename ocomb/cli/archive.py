"""`hive export` and `hive import`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import click

from ocomb.cli import lifecycle
from ocomb.cli.client import Asleep, Hive, chosen_hive, hive_option, honey_of
from ocomb.cli.keys import ask_line, by_descriptor, chosen_source, key_options, unlock_here
from ocomb.cli.output import note, say
from ocomb.cli.progress import progress
from ocomb.errors import BadInput, Conflict, NotFound
from ocomb.hive.layout import Layout
from ocomb.text import size

if TYPE_CHECKING:
    from ocomb.propolis.vault import Vault


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@hive_option
def export(file: Path, hive: str | None) -> None:
    """Write a whole hive, secrets included, to FILE under a passphrase.

    The passphrase is asked for, or read from standard input. A honey (project) that lies outside the
    hive's folder is not included.
    """
    from ocomb.propolis.archive import export_hive
    from ocomb.propolis.keysources import check_passphrase
    from ocomb.propolis.vault import Vault

    layout = chosen_hive(hive)
    if file.resolve().is_relative_to(layout.root.resolve()):
        raise BadInput("an archive cannot lie inside the hive that it holds", "name a file outside it")
    with _new_file(file) as archive:
        vault_passphrase = unlock_here(vault := Vault(layout))
        passphrase = check_passphrase(ask_line("New passphrase for the archive", twice=True))
        with _paused(layout, vault_passphrase), progress(f"exporting hive {layout.name}"):
            export_hive(vault, archive, passphrase)
    say(f"Exported hive {layout.name} to {file} ({size(file.stat().st_size)}).")
    if (honey := honey_of(layout)) and not honey.is_relative_to(layout.root.resolve()):
        note(f"Its honey, {honey}, is not included.")


@contextmanager
def _new_file(path: Path) -> Iterator[BinaryIO]:
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    except FileExistsError:
        raise Conflict(f"{path} exists", "name a new file") from None
    try:
        with open(descriptor, "wb") as file:
            yield file
            file.flush()
            os.fsync(descriptor)
    except BaseException:
        path.unlink()
        raise


@contextmanager
def _paused(layout: Layout, passphrase: str | None) -> Iterator[None]:
    """An idle daemon is stopped for the while, so that the archive is of one moment."""
    try:
        status = Hive(layout).call_if_awake("Status")
    except Asleep:
        yield
        return
    if status["flying"]:
        raise Conflict(f"hive {layout.name} has cycles in flight", "wait, or run `ocomb awake stop`")
    lifecycle.stop(layout)
    try:
        yield
    finally:
        lifecycle.start(layout)
        if passphrase and status["state"] != "locked":
            with by_descriptor(passphrase) as descriptor:
                Hive(layout).call("VaultUnlock", descriptor)


@click.command("import")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--name", metavar="NAME", help="Give the hive another name.")
@click.option(
    "--honey", type=click.Path(path_type=Path), help="Where the honey (project) is on this machine."
)
@key_options
def import_(file: Path, name: str | None, honey: Path | None, **key: Any) -> None:
    """Make a hive from an exported FILE. Its vault gets a new key, by default in the keyring.

    Import only what you would run: the archive's settings say what its bees may do.
    """
    from ocomb.cli.seal import verify_hive
    from ocomb.cli.setup import register
    from ocomb.propolis.archive import Arrival

    if honey and not (honey := honey.expanduser().resolve()).is_dir():
        raise NotFound(f"{honey} is not a folder", "copy or clone the project there first")
    with open(file, "rb") as archive:
        arrival = Arrival(archive, ask_line("The archive's passphrase"), name)
        source = chosen_source(honey or arrival.layout.root, **key)
        with progress(f"importing hive {arrival.layout.name}"):
            vault = arrival.settle(*source)
    layout = arrival.layout
    register(layout)
    say(f"Imported hive {layout.name} into {layout.root}, with its key from {vault.source}.")
    if honey:
        _move_honey(vault, honey)
    elif (expected := honey_of(layout)) and not expected.is_dir():
        note(f"Its honey is expected at {expected}: put the project there, or edit hive.toml and seal it.")
    verify_hive(layout)


def _move_honey(vault: "Vault", honey: Path) -> None:
    import tomlkit

    from ocomb.hive.parsing import as_text
    from ocomb.propolis.seals import Seals

    path, seals = vault.layout.settings, Seals(vault.layout, vault)
    settings = tomlkit.parse(as_text(seals.read(path) or b"", path))
    settings["honey"] = str(honey)
    seals.write(path, tomlkit.dumps(settings).encode())
