"""Verify the record, and seal the keeper's edits."""

import asyncio
import hashlib

from msgspec import Struct

from ocomb.errors import Conflict, NotFound
from ocomb.propolis.seals import Pending
from ocomb.queen.api import operation, watched
from ocomb.queen.queen import Queen
from ocomb.queen.sealing import check_fit


class Verification(Struct, frozen=True):
    intact: bool
    key: str
    entries: int
    sealed_files: int
    faults: list[str]
    notes: list[str]


class Edit(Struct, frozen=True):
    name: str
    fault: str
    digest: str
    content: bytes | None
    sealed: bytes | None


@operation("Propolis1")
async def verify(queen: Queen) -> Verification:
    """Check the whole audit log, and every seal."""
    findings = await asyncio.to_thread(queen.audit.verify)
    faults = [*findings.faults, *(f"{edit.name} {edit.fault}" for edit in await unsealed(queen))]
    files = len(await asyncio.to_thread(queen.seals.paths))
    return Verification(
        not faults, str(queen.vault.public_key), findings.entries, files, faults, findings.notes
    )


@operation("Propolis1")
async def unsealed(queen: Queen) -> list[Edit]:
    """Each file that is not as it was sealed, with its `content` now and what was `sealed`."""
    changes = await asyncio.to_thread(queen.seals.pending)
    return [Edit(each.name, each.fault, _digest(each), each.content, each.sealed) for each in changes]


@operation("Propolis1")
async def seal(queen: Queen, name: str, digest: str) -> None:
    """Seal a file that Unsealed lists, if it still has that `digest`: its SHA-256, or "" for a removal."""
    await queen.unlocked(widening=True)
    changes = await asyncio.to_thread(queen.seals.pending)
    if not (change := next((each for each in changes if each.name == name), None)):
        raise NotFound(f"{name} has no change to seal", "ocomb propolis verify")
    if _digest(change) != digest:
        raise Conflict(f"{name} has changed since it was shown to you", "ocomb propolis seal")
    await asyncio.to_thread(check_fit, queen.layout, change)
    await asyncio.to_thread(queen.seals.seal, change.path, change.content)


@watched("Propolis1")
def locked(queen: Queen) -> bool:
    """Whether the vault's key is not to be had, so that nothing can be signed or sealed."""
    return queen.vault.locked


def _digest(change: Pending) -> str:
    return "" if change.content is None else hashlib.sha256(change.content).hexdigest()
