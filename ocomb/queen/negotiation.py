"""What a bright is found able to do before it flies, and whether its gate still holds."""

import asyncio
import json
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec.structs import replace

from ocomb import __version__, brights
from ocomb.brights.bright import Briefing, Host, Outcome, incell
from ocomb.errors import Refusal, Unavailable
from ocomb.guard.capabilities import Entry, checklist
from ocomb.incell.sieve import is_named
from ocomb.queen import asides
from ocomb.queen.flight import Flight
from ocomb.queen.flighthole import Clearance

if TYPE_CHECKING:
    from ocomb.queen.queen import Queen

_LARGEST_DESCRIPTION = 16 << 20


async def capabilities_of(queen: "Queen", clearance: Clearance, without: tuple[str, ...] = ()) -> list[Entry]:
    provider = clearance.provider[0] if clearance.provider else ""
    registry = await queen.warden.snapshot()
    return checklist(registry, clearance.contract, provider, await _declared(queen, clearance), without)


def withholding(briefing: Briefing, globs: list[str]) -> Briefing:
    """The briefing without the tools that match, be they the bright's, ocomb's or an MCP server's."""
    if not globs:
        return briefing
    servers = {
        name: replace(server, command=incell("sieve", name, json.dumps(globs), *server.command))
        for name, server in briefing.settings.mcp.items()
    }
    tools = tuple(tool for tool in briefing.tools if not is_named(f"mcp__ocomb__{tool.name}", globs))
    return replace(
        briefing, tools=tools, withheld=tuple(globs), settings=replace(briefing.settings, mcp=servers)
    )


async def _declared(queen: "Queen", clearance: Clearance) -> frozenset[str]:
    """Ollama can be asked what a model does. For any other, the bright's own word stands."""
    declared, model = brights.named(clearance.contract.bright).capabilities, clearance.contract.model
    if not (declared and model and clearance.provider and clearance.provider[1].api == "ollama"):
        return declared
    from ocomb.brights.loop import ollama_capabilities

    name, provider = clearance.provider
    try:
        shown, _ = await queen.warden.outside.exchange(
            provider.url.rstrip("/") + "/api/show",
            msgspec.json.encode({"model": model}),
            headers={"Authorization": f"Bearer {queen.vault.get(provider.secret)}"}
            if provider.secret
            else {},
            limit=_LARGEST_DESCRIPTION,
            proxy=clearance.settings.upstream_proxy,
        )
        return declared & ollama_capabilities(msgspec.json.decode(shown, type=dict[str, Any]))
    except (Unavailable, msgspec.DecodeError) as failure:
        raise Unavailable(
            f"{name} did not say what {model} can do: {failure}",
            f"check that `ollama serve` is running, and `ollama pull {model}`",
        ) from None


class Rehearsals:
    """Each version of a bright's gate is tested once. A failure is not remembered, so it is tried again."""

    def __init__(self, queen: "Queen") -> None:
        self._queen = queen
        self._turn = asyncio.Lock()
        queen.db.execute("CREATE TABLE IF NOT EXISTS rehearsals (bright TEXT, version TEXT)")

    async def fault(self, flight: Flight, briefing: Briefing) -> str:
        """What is wrong with the gate, or "" if it holds."""
        queen, bright = self._queen, flight.contract.bright
        key = (bright, f"{briefing.program.fingerprint} {__version__}")
        if not briefing.program.fingerprint or self._passed(key):
            return ""
        from ocomb.brights.selftest import self_test

        async def fly(rehearsal: Briefing, host: Host) -> Outcome:
            flown = await asides.rehearse(queen, flight, rehearsal, host)
            error = flown.ending.cut_short or flown.outcome.error or flown.errors[-500:]
            return replace(flown.outcome, error=error)

        async with self._turn:
            if self._passed(key):
                return ""
            flight.progress("note", f"testing the gate of this version of {bright}")
            fault = await self_test(briefing, fly)
            if flight.stopped.done():
                raise Refusal(flight.stopped.result())
            queen.audit.append("self-test", flight.id, bright=bright, version=key[1], fault=fault)
            if not fault:
                queen.db.execute("INSERT INTO rehearsals VALUES (?, ?)", key)
            return fault

    def _passed(self, key: tuple[str, str]) -> bool:
        query = "SELECT 1 FROM rehearsals WHERE bright = ? AND version = ?"
        return self._queen.db.execute(query, key).fetchone() is not None
