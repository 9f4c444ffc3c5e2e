"""`ocomb log` and `why`."""

import os
import re

import click

from ocomb.cli import completion, outcome
from ocomb.cli.client import Hive, on_hive
from ocomb.cli.options import in_honey
from ocomb.cli.output import Record, brief, fields, json_option, say, show_json, table, when
from ocomb.text import size


@click.command()
@click.argument("id", required=False, shell_complete=completion.cycles)
@click.option(
    "-n", "--most", default=20, type=click.IntRange(1, 1000), metavar="N", help="How many cycles to list."
)
@click.option(
    "--bee", default="", metavar="NAME", shell_complete=completion.bees, help="List only this bee's cycles."
)
@json_option
@on_hive
def log(hive: Hive, id: str | None, most: int, bee: str, as_json: bool) -> None:
    """List the cycles, or show the signed receipt of one.

    An ID is any unique beginning of one, or `last`.

    \b
      ocomb log --bee mia -n 5
      ocomb log last
    """
    found = hive.call("Cycle", id) if id else hive.call("Cycles", most, "", bee)
    if as_json:
        show_json(found)
    elif id:
        _show_receipt(found)
    else:
        table(
            found,
            {
                "CYCLE": "id",
                "STARTED": lambda cycle: when(cycle["started"]),
                "BEE": "bee",
                "STATUS": "status",
                "CHANGES": lambda cycle: "" if cycle["harvest"] == "none" else cycle["harvest"],
                "ASKED": lambda cycle: brief(cycle["summary"]),
            },
            "No cycle has flown yet. `ocomb run -- ls` flies one.",
        )


@click.command()
@click.argument("subject", metavar="[ID|PATH]", default="last", shell_complete=completion.cycles_or_files)
@json_option
@on_hive
def why(hive: Hive, subject: str, as_json: bool) -> None:
    """Say which cycle last wrote a file, or why a cycle ended so.

    \b
      ocomb why src/app.py
      ocomb why last
    """
    is_cycle = re.fullmatch(r"last|[0-9a-f]{1,8}", subject) and not os.path.lexists(subject)
    found = hive.call("Cycle", subject) if is_cycle else hive.call("Why", in_honey(hive, subject))
    if as_json:
        show_json(found)
    elif is_cycle:
        receipt = found["receipt"]
        fields([*_origin(found), *_verdict(found)])
        outcome.report_refusals(receipt)
    else:
        since = "it has changed" if found["changed_since"] else "it has not changed"
        fields([("path", subject), *_origin(found["cycle"]), ("since then", since)])


def _origin(cycle: Record) -> list[tuple[str, object]]:
    receipt = cycle["receipt"]
    return [
        ("cycle", receipt["id"]),
        ("bee", receipt["bee"]),
        ("asked by", " > ".join(receipt["instigators"])),
        ("asked", cycle["summary"]),
        ("started", when(receipt["started"])),
        ("tainted", "yes: it comes from a public bee" if receipt.get("contract", {}).get("public") else ""),
    ]


def _verdict(cycle: Record) -> list[tuple[str, object]]:
    receipt = cycle["receipt"]
    return [
        ("status", receipt["status"]),
        ("because", "its check found no work, so no model was called" if receipt["status"] == "idle" else ""),
        ("exit code", receipt.get("exit_code")),
        ("error", receipt["error"].splitlines()),
        ("hint", receipt["hint"]),
        ("changes", cycle["harvest"]),
        ("held for", [line for reason in receipt["holds"] for line in reason.splitlines()]),
        ("afterwards", [f"{sequel['kind']} at {sequel['time']}" for sequel in cycle["sequels"]]),
    ]


def _show_receipt(cycle: Record) -> None:
    receipt = cycle["receipt"]
    contract, usage = receipt.get("contract", {}), receipt["usage"]
    fields(
        [
            *_origin(cycle),
            ("took", f"{receipt['ended'] - receipt['started']:.2f} s" if receipt["ended"] else ""),
            *_verdict(cycle),
            ("files", outcome.file_lines(receipt)),
            ("never landed", receipt["dropped"]),
            ("bright", " ".join(filter(None, (contract.get("bright"), contract.get("model"))))),
            ("badges", outcome.badges_in_brief(contract["badges"]) if contract else ""),
            ("enclosure", contract.get("enclosure")),
            ("suspended by", receipt["suspended"]),
            ("reached", receipt["reached"]),
            ("refused", [f"{target}: {reason}" for target, reason in receipt["refused"].items()]),
            ("hosts", "it tried more than are listed" if receipt["more_hosts"] else ""),
            ("approvals", receipt["approvals"]),
            ("tokens", f"{usage['tokens']:,}"),
            ("cost", f"{usage['cost']:.4f}" if usage["cost"] else ""),
            ("peak memory", size(receipt["peak_memory"]) if receipt["peak_memory"] else ""),
            ("prompt hash", receipt["prompt_hash"]),
            ("signature", "verified" if receipt["ended"] else ""),
        ]
    )
    if cycle["answer"]:
        say(f"\n{cycle['answer']}")
