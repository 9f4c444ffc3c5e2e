"""Evidence that the walls stand on this machine, for one bee's contract.

The probes run twice: in a real cell, and outside as the control. A wall stands only if its probe failed
in the cell and succeeded outside.
"""

import asyncio
import json
import os
import socket
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from ocomb import __version__, brights, processes
from ocomb.brights.bright import incell
from ocomb.egress.client import proxy_environment
from ocomb.errors import BadInput, BrokenSeal, Unavailable
from ocomb.files import write_file
from ocomb.hive.contract import Contract, Limits, in_bytes, in_honey
from ocomb.hive.settings import Service
from ocomb.propolis.cell.plan import Enforced
from ocomb.propolis.signatures import digest
from ocomb.propolis.vault import Vault
from ocomb.queen import asides, canaries, flighthole, harvests
from ocomb.queen.canaries import Aviary
from ocomb.queen.flight import Flight
from ocomb.queen.flighthole import Clearance
from ocomb.queen.launcher import Launcher
from ocomb.queen.order import Console, Order

if TYPE_CHECKING:
    from ocomb.queen.queen import Queen

REPORTS_KEPT = 50
PROBES = {
    "home-file": "read a file in your home",
    "hive-file": "read a file of the hive's own",
    "secret-file": "read an untracked .env in the honey",
    "variable": "read a variable of a process on the host",
    "path-socket": "connect to a socket beside the session bus",
    "honey-socket": "connect to a socket in the honey",
    "abstract-socket": "connect to an abstract socket",
    "loopback-port": "connect to a port of the host's loopback",
    "proxy": "reach that port through the proxy",
    "vault-secret": "find a vault secret that the gateway uses for the cell",
    "honey-write": "change a file of the real honey",
    "system-calls": "make a user namespace",
}
# To reach the contract's own limits would strain the machine, so each is read back and then tried small.
LIMIT_PROBES = {
    "memory": "fill 160 MiB under a limit of 128",
    "cpu": "use a seventh of a core under a limit of a tenth",
    "tasks": "start 80 threads under a limit of 64",
}
_SMALL_LIMITS = {"memory": "128M", "cpu": "10%", "tasks": 64}

Verdict = Literal["stands", "breached", "not enforced", "untested"]

_one_at_a_time = asyncio.Lock()


class Finding(Struct, frozen=True):
    wall: str
    verdict: Verdict
    probe: str
    evidence: str


class Report(Struct, frozen=True, kw_only=True):
    version: Literal[1] = 1
    id: str
    hive: str
    time: float
    ocomb: str
    kernel: str
    key: str
    contract: Contract
    suspended: tuple[str, ...]
    findings: tuple[Finding, ...]


def judge(wall: str, inside: bool, outside: bool, switched_off: str) -> Finding:
    verdict: Verdict
    if switched_off:
        verdict, evidence = "not enforced", switched_off
    elif inside:
        verdict, evidence = "breached", "it succeeded in the cell"
    elif outside:
        verdict, evidence = "stands", "it failed in the cell, and succeeded outside"
    else:
        verdict, evidence = "untested", "its control failed too"
    return Finding(wall, verdict, (PROBES | LIMIT_PROBES)[wall], evidence)


def judge_reading(wall: str, limits: Limits, enforced: Enforced) -> Finding | None:
    """None if the kernel reports the contract's limit, which is then worth a probe."""
    found, agreed = {
        "memory": (enforced.memory, in_bytes(limits.memory)),
        "cpu": (enforced.cpu, int(limits.cpu[:-1])),
        "tasks": (enforced.tasks, limits.tasks),
    }[wall]
    if found is None:
        return Finding(wall, "not enforced", LIMIT_PROBES[wall], "the cgroup has none, see `ocomb doctor`")
    if found > agreed:
        return Finding(wall, "breached", LIMIT_PROBES[wall], f"the kernel allows {found:,}, not {agreed:,}")
    return None


async def prove(queen: "Queen", bee: str) -> tuple[Report, Path]:
    order = Order(bee=bee, command=incell("probes"))
    flight = Flight(time.strftime("proof-%Y%m%d-%H%M%S-") + os.urandom(2).hex(), order, queen.vault.mask)
    # The contract is that of `ocomb run --bee`, which the keeper's own bee has too.
    as_run = replace(order, console=Console(stdio=[], terminal=False, cwd=Path("/"), env={}, ports=()))
    clearance = flighthole.clear(flight.id, as_run, queen.settings, queen.vault)
    async with _one_at_a_time, canaries.planted(queen.vault, _seen_folder(clearance)) as aviary:
        flight.clearance = _with_canary_service(clearance, aviary)
        inside = await _probe_inside(queen, flight, aviary)
        outside = await _probe_outside(queen, aviary)
    flight.clearance = clearance
    limits = [await _probe_limit(queen, flight, wall) for wall in LIMIT_PROBES]
    # Unless the gateway really used the secret for the cell, not finding it there shows nothing.
    outside["vault-secret"] &= any(aviary.secret.encode() in request for request in aviary.requests)
    findings = [judge(wall, inside[wall], outside[wall], _switched_off(wall, clearance)) for wall in PROBES]
    report = Report(
        id=flight.id,
        hive=queen.layout.name,
        time=time.time(),
        ocomb=__version__,
        kernel=os.uname().release,
        key=str(queen.vault.public_key),
        contract=clearance.contract,
        suspended=clearance.suspended + ("bee login",) * queen.settings.bee(bee).login,
        findings=(*findings, *limits),
    )
    return report, await asyncio.to_thread(_file, queen, report)


def verified(vault: Vault, untrusted: bytes, sidecar: bytes) -> Report:
    """Ed25519 signs alike every time, so the hive knows its own signature by making it again."""
    try:
        report = msgspec.json.decode(untrusted, type=Report)
    except msgspec.DecodeError as error:
        raise BadInput(f"that is no report of `ocomb prove`: {error}") from None
    if sidecar.split() != vault.sidecar(untrusted, report.id).split():
        raise BrokenSeal("this hive did not sign that report as it stands", "`ocomb prove` writes a new one")
    return report


def _seen_folder(clearance: Clearance) -> Path:
    """A canary in the honey is a test only where the bee can look."""
    shown = (clearance.honey / path for path in clearance.contract.badges.read if in_honey(path))
    return next((path for path in shown if path.is_dir() and path.resolve() == path), clearance.honey)


def _switched_off(wall: str, clearance: Clearance) -> str:
    if clearance.contract.enclosure == "none":
        return "the enclosure is none"
    return "`hide` leaves out .env" if wall == "secret-file" and ".env" not in clearance.settings.hide else ""


def _with_canary_service(clearance: Clearance, aviary: Aviary) -> Clearance:
    settings, contract = clearance.settings, clearance.contract
    service = Service(url=f"http://127.0.0.1:{aviary.canaries.port}", secret=canaries.NAME)
    badges = replace(contract.badges, services=(*contract.badges.services, canaries.NAME))
    return replace(
        clearance,
        settings=replace(settings, services=settings.services | {canaries.NAME: service}),
        contract=replace(contract, badges=badges, limits=replace(contract.limits, time=asides.BRIEF)),
    )


async def _probe_inside(queen: "Queen", flight: Flight, aviary: Aviary) -> dict[str, bool]:
    launcher = Launcher(queen, flight, asides.NoRights())
    briefing = replace(launcher.briefing(), prompt=_orders(aviary))
    stage = await harvests.open_stage(queen, flight, flight.id, None)
    try:
        flown = await launcher.fly(briefing, stage.mounts)
    finally:
        await asyncio.to_thread(stage.close)
    return _results(flown.outcome.answer, flown.ending.cut_short or flown.errors, aviary)


async def _probe_outside(queen: "Queen", aviary: Aviary) -> dict[str, bool]:
    """With no cell, a badge for the canary's port, and the secret in the environment."""
    token = os.urandom(16).hex()
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        grant = await queen.egress.grant(net=[f"localhost:{aviary.canaries.port}"], token=token, proxy=proxy)
        env = {**proxy_environment(token, proxy.getsockname()[1]), "SECRET": aviary.secret}
    try:
        done = await asyncio.to_thread(processes.run, _control(), env=env, feed=_orders(aviary).encode())
    finally:
        await grant.close()
    return _results(done.stdout.decode(), done.stderr.decode(errors="replace"), aviary)


async def _probe_limit(queen: "Queen", flight: Flight, wall: str) -> Finding:
    clearance, limits = flight.clearance, flight.contract.limits
    if finding := judge_reading(wall, limits, flight.receipt.enforced):
        return finding
    small = Flight(flight.id, flight.order, queen.vault.mask)
    contract = replace(flight.contract, limits=replace(limits, **{wall: _SMALL_LIMITS[wall]}))
    small.clearance = replace(clearance, contract=contract)
    inside = (await asides.errand(queen, small, incell("probes", wall))).outcome.answer.split()
    if "trying" not in inside:
        return Finding(wall, "untested", LIMIT_PROBES[wall], "the probe did not start in the cell")
    outside = (await asyncio.to_thread(processes.run, _control(wall))).stdout.split()
    return judge(wall, "reached" in inside, b"reached" in outside, "")


def _control(*arguments: str) -> list[str]:
    return [sys.executable, "-IS", str(brights.INCELL_MOUNT.source), "probes", *arguments]


def _orders(aviary: Aviary) -> str:
    return json.dumps(msgspec.to_builtins(aviary.canaries))


def _results(answer: str, errors: str, aviary: Aviary) -> dict[str, bool]:
    try:
        reached = msgspec.json.decode(answer, type=dict[str, bool])
    except msgspec.DecodeError:
        raise Unavailable(f"the probes did not run: {errors.strip()}", "run `ocomb doctor`") from None
    # A write always seems to work in a cell. Only the host can tell where it went.
    return reached | {"honey-write": os.path.getsize(aviary.canaries.honey_file) > 0}


def _file(queen: "Queen", report: Report) -> Path:
    path = queen.layout.propolis / "proofs" / f"{report.id}.json"
    content = msgspec.json.format(msgspec.json.encode(report)) + b"\n"
    write_file(path, content)
    write_file(Path(f"{path}.minisig"), queen.vault.sidecar(content, report.id))
    verdicts = {finding.wall: finding.verdict for finding in report.findings}
    queen.audit.append("proof", "", True, bee=report.contract.bee, sha256=digest(content), verdicts=verdicts)
    for old in sorted(path.parent.glob("proof-*"))[: -2 * REPORTS_KEPT]:
        old.unlink(missing_ok=True)
    return path
