"""The checklist of what a bee can do: `ocomb queen capabilities` and `ocomb bee ask --negotiate`."""

import sys
from collections.abc import Callable, Iterator

import click

from ocomb.cli import completion
from ocomb.cli.client import Hive, on_hive
from ocomb.cli.output import Record, json_option, note, say, show_json
from ocomb.errors import BadInput
from ocomb.text import harmless


@click.command()
@click.argument("bee", shell_complete=completion.bees)
@click.option("--on", multiple=True, metavar="NAME", help="Switch this capability on for the bee.")
@click.option("--off", multiple=True, metavar="NAME", help="Switch it off.")
@json_option
@on_hive
def capabilities(hive: Hive, bee: str, on: tuple[str, ...], off: tuple[str, ...], as_json: bool) -> None:
    """Show what a bee can do, and switch entries on or off.

    An entry is active if its bright (model) declares it, its badges include it and the registry allows it.
    """
    for name in (*on, *off):
        hive.call("CapabilitySwitch", bee, name, name not in off)
    entries = hive.call("Capabilities", bee)
    if as_json:
        show_json(entries)
        return
    _show(entries, say)
    if sys.stdin.isatty() and sys.stdout.isatty() and not on + off:
        for entry in _chosen(entries):
            hive.call("CapabilitySwitch", bee, entry["name"], not entry["active"])
            entries[:] = hive.call("Capabilities", bee)
            _show(entries, say)


def negotiate(hive: Hive, bee: str) -> list[str]:
    """Let the keeper choose for one cycle. Returns the capabilities to switch off."""
    entries = hive.call("Capabilities", bee)
    available = [entry["name"] for entry in entries if entry["active"]]
    _show(entries, note)
    for entry in _chosen(entries):
        if entry["name"] not in available:
            note(f"{entry['name']} stays off: {entry['why_not']}")
            continue
        entry.update(active=not entry["active"], why_not="switched off for this cycle" * entry["active"])
        _show(entries, note)
    return [entry["name"] for entry in entries if entry["name"] in available and not entry["active"]]


def _show(entries: list[Record], write: Callable[[str], None]) -> None:
    widths = [max(len(entry[key]) for entry in entries) for key in ("name", "proficiency")]
    for entry in entries:
        name, proficiency = entry["name"].ljust(widths[0]), entry["proficiency"].ljust(widths[1])
        remark = entry["why_not"] or entry["constraints"]
        write(harmless(f"  [{'x' if entry['active'] else ' '}] {name}  {proficiency}  {remark}".rstrip()))


def _chosen(entries: list[Record]) -> Iterator[Record]:
    while True:
        note("Type a name to switch it, or Enter to go on.")
        if not (names := sys.stdin.readline().replace(",", " ").split()):
            return
        for name in names:
            if entry := next((entry for entry in entries if entry["name"] == name), None):
                yield entry
            elif sys.stdin.isatty():
                note(f"There is no capability {name}.")
            else:
                raise BadInput(f"there is no capability {name}", "give the names as they are listed")
