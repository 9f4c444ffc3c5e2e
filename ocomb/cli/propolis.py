"""`ocomb propolis`: what makes the badges physical."""

import io
import json
import sys
from collections.abc import Callable
from contextlib import nullcontext
from datetime import datetime
from typing import BinaryIO

import click

from ocomb.cli import completion
from ocomb.cli.client import Hive, on_hive
from ocomb.cli.output import Record, brief, fields, json_option, say, show_json, table, when
from ocomb.cli.progress import progress
from ocomb.cli.seal import seal, verify
from ocomb.cli.taint import promote, taint
from ocomb.cli.vault import vault
from ocomb.text import count, size

BADGES = ("read", "write", "net", "shell", "services", "talk")
LONGEST_DETAILS = 100


@click.group(commands=[promote, seal, taint, vault, verify])
def propolis() -> None:
    """Keep the vault (secrets), seals (signatures) and audit log.

    \b
      ocomb propolis vault set anthropic
      ocomb propolis verify
    """


@propolis.command()
@json_option
@on_hive
def status(hive: Hive, as_json: bool) -> None:
    """Say what protects the hive, and what does not."""
    found = hive.call("Protection")
    if as_json:
        show_json(found)
        return
    keys, entries = found["vault"], f"{found['audit_entries']:,} entries"
    unsuspended = "none is suspended" if found["enclosure"] else "unknown until hive.toml is sealed"
    fields(
        [
            ("hive", found["hive"]),
            ("public key", found["public_key"]),
            ("vault", keys["obstacle"] if keys["locked"] else f"open, with its key from {keys['source']}"),
            ("seals", found["unsealed"] or "intact"),
            ("quarantine", count(found["quarantined"], "file")),
            ("audit log", found["audit_fault"] or f"{entries}, and its end is as anchored"),
            ("enclosure", "none: unprotected" if found["enclosure"] == "none" else found["enclosure"]),
            ("limits", [_limits(cell) for cell in found["limits"]] or "unknown until a cell has flown"),
            ("promises", [f"suspended by {choice}" for choice in found["suspended"]] or unsuspended),
        ]
    )
    say("")
    rows = [{badge: _ring(bee, badge) for badge in BADGES} | bee for bee in found["bees"]]
    columns = {name.upper(): name for name in ("bee", *BADGES)}
    table(rows, {**columns, "NOTE": _remark}, "There are no bees.")
    say(
        "\nRing 3 (cell, egress, landing) is out of a bee's reach. Ring 2 (the gate before each tool) is not."
    )


def _limits(cell: Record) -> str:
    enforced = cell["enforced"]
    shapes: dict[str, Callable[[int], str]] = {
        "memory": size,
        "swap": size,
        "cpu": "{}%".format,
        "tasks": str,
    }
    parts = [f"{name} {shape(enforced[name])}" for name, shape in shapes.items() if name in enforced]
    if missing := [name for name in shapes if name not in enforced]:
        parts.append(f"not enforced: {', '.join(missing)}")
    return f"{'; '.join(parts)} (read back from cycle {cell['cycle']})"


def _ring(bee: Record, badge: str) -> str:
    if bee["obstacle"]:
        return ""
    return f"ring {bee['rings'][badge]}" if bee["rings"][badge] else "no ring"


def _remark(bee: Record) -> str:
    return f"stays home: {bee['obstacle']}" if bee["obstacle"] else ", ".join(bee["suspended"])


@propolis.command()
@click.option(
    "-n",
    "--most",
    "--lines",
    type=click.IntRange(1, 10_000),
    default=20,
    metavar="N",
    help="How many entries to list.",
)
@json_option
@on_hive
def audit(hive: Hive, most: int, as_json: bool) -> None:
    """Show the last entries of the audit log."""
    with hive.stream("AuditTail", most) as log:
        entries = [json.loads(line)["entry"] for line in log]
    if as_json:
        show_json(entries)
        return
    table(
        entries,
        {"ENTRY": "number", "TIME": _time, "KIND": "kind", "CYCLE": "cycle", "DETAILS": _details},
        "The audit log is empty.",
    )


def _time(record: Record) -> str:
    return when(datetime.fromisoformat(record["time"]).timestamp())


def _details(entry: Record) -> str:
    shown = entry["fields"].get("contract", {}) if entry["kind"] == "contract" else entry["fields"]
    if entry["kind"] in ("contract", "receipt"):
        shown = {
            name: shown.get(name) for name in ("bee", "bright", "enclosure", "status", "harvest", "error")
        }
    text = " ".join(f"{name}={value}" for name, value in shown.items() if value not in (None, "", [], {}))
    return brief(text, LONGEST_DETAILS)


@propolis.command()
@click.argument("cycle", metavar="[ID]", required=False, shell_complete=completion.cycles)
@on_hive
def export(hive: Hive, cycle: str | None) -> None:
    """Print a cycle's signed receipt, or the whole audit log.

    \b
    Either one verifies on any machine, with the public key that `status` shows:
      ocomb propolis export last > receipt.json
      ocomb propolis verify receipt.json --key PUBLIC_KEY
    """
    if cycle is not None:
        _emit(io.BytesIO(hive.call("ExportReceipt", cycle)))
        return
    with hive.stream("ExportLog") as log:
        _emit(log)


def _emit(lines: BinaryIO) -> None:
    """The signed bytes as they are, except on a terminal: they hold text that bees wrote."""
    if sys.stdout.isatty():
        for line in lines:
            say(line.decode(errors="replace").rstrip("\n"))
        return
    # At the other end of a pipe there may be a pager, which has the screen.
    with progress("exporting") if sys.stdout.seekable() else nullcontext():
        sys.stdout.buffer.writelines(iter(lambda: lines.read(1 << 20), b""))
        sys.stdout.buffer.flush()


@propolis.command()
@json_option
@on_hive
def quarantine(hive: Hive, as_json: bool) -> None:
    """List the copies of files that were found with a broken seal."""
    items = hive.call("Quarantine")
    if as_json:
        show_json(items)
        return
    table(
        items, {"TIME": _time, "FILE": "file", "FAULT": "fault", "COPY": "copy"}, "The quarantine is empty."
    )
