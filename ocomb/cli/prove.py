"""`ocomb prove`: try the walls."""

import sys
from collections import Counter
from pathlib import Path

import click

from ocomb.cli import completion
from ocomb.cli.client import Hive, on_hive
from ocomb.cli.output import Record, json_option, say, show_json, table
from ocomb.errors import BadInput
from ocomb.hive.layout import KEEPER

LARGEST_REPORT = 1 << 20


@click.command()
@click.argument("bee", required=False, shell_complete=completion.bees)
@click.option(
    "--replay",
    type=click.Path(path_type=Path),
    metavar="REPORT",
    help="Verify a report, prove again, and compare.",
)
@json_option
@on_hive
def prove(hive: Hive, bee: str | None, replay: Path | None, as_json: bool) -> None:
    """Show that the walls stand on this machine.

    Plants canaries (decoys), tries to reach them from a real cell (sandbox) with BEE's rights, and writes
    a signed report. BEE is by default the keeper, behind `ocomb run`. The exit code is 1 if a wall is
    breached or could not be tested.
    """
    if replay and bee:
        raise BadInput("a replay takes its bee from the report", f"ocomb prove --replay {replay}")
    if replay:
        proof = hive.call("ReplayProof", _read(replay), _read(Path(f"{replay}.minisig")))
    else:
        proof = hive.call("Prove", bee or KEEPER)
    verdicts = Counter(finding["verdict"] for finding in proof["report"]["findings"])
    if as_json:
        show_json(proof)
    else:
        _show(proof, verdicts)
        if replay:
            say("\n  ".join(["Since that report:", *(proof["changes"] or ["nothing has changed"])]))
    sys.exit(1 if verdicts["breached"] or verdicts["untested"] else 0)


def _show(proof: Record, verdicts: Counter[str]) -> None:
    report = proof["report"]
    table(report["findings"], {"WALL": "wall", "VERDICT": "verdict", "PROBE": _probe}, "")
    tally = ", ".join(f"{verdict}: {number}" for verdict, number in verdicts.items())
    contract = report["contract"]
    say(f"\nBee {contract['bee']}, enclosure {contract['enclosure']}. {tally.capitalize()}.")
    for choice in report["suspended"]:
        say(f"Promises are suspended by: {choice}", fg="yellow")
    say(f"Signed report: {proof['path']}")


def _probe(finding: Record) -> str:
    return str(finding["probe"]) + ("" if finding["verdict"] == "stands" else f": {finding['evidence']}")


def _read(path: Path) -> bytes:
    with path.open("rb") as file:
        content = file.read(LARGEST_REPORT + 1)
    if len(content) > LARGEST_REPORT:
        raise BadInput(f"{path} is too large to be a report of `ocomb prove`")
    return content
