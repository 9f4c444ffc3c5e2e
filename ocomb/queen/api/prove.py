"""Trying the walls."""

from msgspec import Struct
from msgspec.structs import asdict

from ocomb.queen import proof
from ocomb.queen.api import operation
from ocomb.queen.queen import Queen


class Proof(Struct, frozen=True):
    """`path` is the signed report. After a replay, `changes` says what is not as it was."""

    report: proof.Report
    path: str
    changes: list[str] = []


@operation("Propolis1")
async def prove(queen: Queen, bee: str) -> Proof:
    """Plant canaries, try to reach them from a cell with this bee's contract, and sign the findings."""
    await queen.unlocked()
    report, path = await proof.prove(queen, bee)
    return Proof(report, str(path))


@operation("Propolis1")
async def replay_proof(queen: Queen, report: bytes, signature: bytes) -> Proof:
    """Verify an earlier report and its .minisig, then prove the same bee again and compare."""
    await queen.unlocked()
    then = proof.verified(queen.vault, report, signature)
    now, path = await proof.prove(queen, then.contract.bee)
    before, after = _comparable(then), _comparable(now)
    changes = [f"{key}: {before[key]} -> {after.get(key)}" for key in before if before[key] != after.get(key)]
    return Proof(now, str(path), changes)


def _comparable(report: proof.Report) -> dict[str, object]:
    contract = report.contract
    return {
        "ocomb": report.ocomb,
        "kernel": report.kernel,
        "enclosure": contract.enclosure,
        **{f"{name} badge": _plain(value) for name, value in asdict(contract.badges).items()},
        **{finding.wall: finding.verdict for finding in report.findings},
    }


def _plain(value: object) -> object:
    return (", ".join(value) or "none") if isinstance(value, tuple) else value
