"""`propolis seal` and `propolis verify`. They read the hive's files themselves, and need no daemon."""

import os
import sys
import unicodedata
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ocomb.cli.client import chosen_hive, hive_option
from ocomb.cli.keys import unlock_here
from ocomb.cli.options import yes_option
from ocomb.cli.output import json_option, note, say, show_json
from ocomb.cli.progress import progress
from ocomb.errors import BadInput, BrokenSeal, Refusal
from ocomb.hive.layout import Layout
from ocomb.text import count, size

if TYPE_CHECKING:
    from ocomb.propolis.entries import Findings
    from ocomb.propolis.seals import Pending
    from ocomb.propolis.signatures import PublicKey

_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


@click.command()
@click.argument("files", nargs=-1, type=click.Path(path_type=Path))
@yes_option
@hive_option
def seal(files: tuple[Path, ...], yes: bool, hive: str | None) -> None:
    """Show changed settings and instructions, and seal (sign) them.

    FILES, such as bees/mia.toml, limit it to those.
    """
    from ocomb.propolis.seals import Seals
    from ocomb.propolis.vault import Vault

    layout = chosen_hive(hive)
    sealable = {path.resolve(): path for path in Seals(layout, Vault(layout)).paths()}
    chosen = []
    for file in files:
        if not (path := sealable.get((layout.root / file).resolve()) or sealable.get(file.resolve())):
            raise BadInput(f"{file} is not a file that gets sealed", "`ocomb propolis verify` lists changes")
        chosen.append(path)
    review(layout, chosen, yes=yes)


def review(layout: Layout, paths: Collection[Path], *, yes: bool) -> None:
    """Show and seal the changes to `paths`, or with none to every file. What is sealed is what was shown."""
    from ocomb.propolis.seals import Seals
    from ocomb.propolis.vault import Vault
    from ocomb.queen import sealing

    seals = Seals(layout, vault := Vault(layout))
    changes = [change for change in seals.pending() if not paths or change.path in paths]
    if not changes:
        note("Nothing has changed since it was sealed.")
        return
    for change in changes:
        _show(change)
    for change in changes:
        sealing.check_fit(layout, change)
    if not yes and not sys.stdin.isatty():
        raise Refusal("nothing was sealed", "if these changes are yours, run `ocomb propolis seal --yes`")
    if not yes and not click.confirm(f"Seal {count(len(changes), 'file')}?", err=True):
        raise Refusal("nothing was sealed")
    unlock_here(vault)
    for change in changes:
        seals.seal(change.path, change.content)
        say(f"Sealed {'the removal of ' if change.content is None else ''}{change.name}.")


def _show(change: "Pending") -> None:
    import difflib

    say(f"{change.name} {change.fault}", bold=True)
    if change.content and b"\0" in change.content and change.path.suffix not in (".md", ".toml"):
        say(f"a binary file of {size(len(change.content))}")
        return
    before, after = _lines(change.sealed), _lines(change.content)
    if before == after and change.sealed and change.content and change.sealed != change.content:
        say("only its line ends or its byte-order mark differ")
    for line in list(difflib.unified_diff(before, after, lineterm=""))[2:]:
        say("".join(map(_visible, line)), fg=_COLOURS.get(line[0]))


def _lines(content: bytes | None) -> list[str]:
    text = (content or b"").decode("utf-8-sig", "surrogateescape").replace("\r\n", "\n")
    return text.removesuffix("\n").split("\n") if text else []


def _visible(character: str) -> str:
    """A model reads zero-width and tag characters, so the keeper must see them too."""
    return ascii(character)[1:-1] if unicodedata.category(character) == "Cf" else character


@click.command()
@click.argument("file", required=False, type=click.Path(dir_okay=False, path_type=Path))
@click.option("--key", metavar="PUBLIC_KEY", help="The public key to trust: its file, or its one line.")
@json_option
@hive_option
def verify(file: Path | None, key: str | None, as_json: bool, hive: str | None) -> None:
    """Check the audit log and every seal, or an exported FILE.

    With FILE and --key it needs no hive, and works on any machine.
    """
    from ocomb.propolis.entries import examine_export
    from ocomb.propolis.vault import Vault

    if file is None:
        verify_hive(chosen_hive(hive), _public_key(key) if key else None, as_json)
        return
    trusted = _public_key(key) if key else Vault(chosen_hive(hive)).public_key
    with progress("verifying"):
        findings = examine_export(file, trusted)
    _report(findings, str(trusted), as_json, sealed=None)


def verify_hive(layout: Layout, trusted: "PublicKey | None" = None, as_json: bool = False) -> None:
    from ocomb.propolis.audit import AuditLog
    from ocomb.propolis.seals import Seals
    from ocomb.propolis.vault import Vault

    vault = Vault(layout)
    with progress("verifying the audit log"):
        findings, seals = AuditLog(layout, vault).verify(), Seals(layout, vault)
    if trusted and trusted != vault.public_key:
        findings.faults.insert(0, "the hive's key is not the one that you gave")
    changes = [f"{change.name} {change.fault}" for change in seals.pending()]
    _report(findings, str(vault.public_key), as_json, sealed=len(seals.paths()), changes=changes)


def _public_key(given: str) -> "PublicKey":
    from ocomb.propolis.signatures import PublicKey

    if not os.path.exists(given):
        return PublicKey.parse(given)
    with open(given, encoding="utf-8-sig", errors="replace") as file:
        return PublicKey.parse(file.read(4096))


def _report(
    findings: "Findings", key: str, as_json: bool, sealed: int | None, changes: Collection[str] = ()
) -> None:
    from ocomb.propolis.seals import HINT

    faults, last = [*findings.faults, *changes], findings.last
    if as_json:
        summary = {"intact": not faults, "key": key, "entries": findings.entries, "sealed_files": sealed}
        show_json(summary | {"faults": faults, "notes": findings.notes})
    else:
        for mishap in findings.notes:
            say(f"note: {mishap}", fg="yellow")
        for fault in faults:
            say(f"broken: {fault}", fg="red")
        if last and not findings.faults:
            what = (
                f"entries 1 to {last.number:,}"
                if findings.entries > 1
                else f"entry {last.number:,} ({last.kind})"
            )
            say(f"intact: {what} of hive {last.hive}, up to {last.time}, signed by {key}")
        if sealed is not None and not changes:
            say(f"intact: {count(sealed, 'sealed file')}")
    if faults:
        raise BrokenSeal(faults[0], "" if findings.faults else HINT)
