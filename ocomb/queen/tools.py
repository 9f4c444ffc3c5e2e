"""The daemon as a cell's bright sees it: the gate, its progress, and the tools that ocomb itself serves."""

import asyncio
from typing import TYPE_CHECKING, Any

from ocomb.brights.bright import Progress, Tool
from ocomb.errors import BadInput, NotFound, Refusal
from ocomb.hive.calls import ToolCall, Verdict
from ocomb.hive.contract import covers
from ocomb.propolis.honey import Harvest, patch
from ocomb.queen import harvests, waggle
from ocomb.queen.flight import Flight
from ocomb.queen.gate import Gate
from ocomb.text import harmless

if TYPE_CHECKING:
    from ocomb.queen.queen import Queen

LONGEST_READING = 100_000


def _tool(name: str, description: str, *, optional: bool = False, **arguments: str) -> Tool:
    properties = {key: {"type": "string", "description": text} for key, text in arguments.items()}
    return Tool(
        name,
        description,
        {"type": "object", "properties": properties, "required": [] if optional else list(arguments)},
    )


class CycleHost:
    def __init__(self, queen: "Queen", flight: Flight, gate: Gate) -> None:
        self._queen = queen
        self._flight = flight
        self._gate = gate

    async def gate(self, call: ToolCall) -> Verdict:
        self._flight.progress("tool", " ".join((call.tool, *call.subjects)))
        verdict = await self._gate.before(call)
        if verdict.decision != "allow":
            self._flight.progress("note", f"refused: {verdict.reason or verdict.rule}")
        return verdict

    async def after(self, call: ToolCall, result: str) -> Verdict:
        return await self._gate.after(call, result)

    def progress(self, kind: Progress, text: str) -> None:
        self._flight.progress(kind, text)

    def tools(self) -> tuple[Tool, ...]:
        contract, offered = self._flight.contract, []
        if bees := ", ".join(waggle.recipients(self._queen, self._flight)):
            later = "It leaves when your own work is done."
            offered += [
                _tool(
                    "send",
                    f"Send a message to another bee. {later}",
                    bee=f"One of: {bees}",
                    text="The message",
                ),
                _tool("broadcast", f"Send a message to all of: {bees}. {later}", text="The message"),
                _tool(
                    "delegate",
                    f"Give another bee a task. {later} Its answer comes to you as a new message.",
                    bee=f"One of: {bees}",
                    text="The task",
                ),
            ]
        if contract.public and (contract.badges.shell or contract.badges.net or contract.badges.read):
            text = "Read what public bees have made that still waits for the keeper."
            offered.append(_tool("tainted", text, optional=True, id="One item. Leave it out to list them"))
        return tuple(offered)

    async def call_tool(self, name: str, arguments: dict[str, Any]) -> str:
        queen, flight = self._queen, self._flight
        if name not in (tool.name for tool in self.tools()):
            raise Refusal(f"{flight.contract.bee} has no tool {harmless(name[:100])}")
        if name == "tainted":
            return await self._read_tainted(str(arguments.get("id") or ""))
        allowed, text = waggle.recipients(queen, flight), arguments.get("text")
        bees = allowed if name == "broadcast" else [str(arguments.get("bee"))]
        if not isinstance(text, str):
            raise BadInput(f"{name} needs a text")
        if bees[0] not in allowed:
            raise Refusal(f"the talk badge allows only {', '.join(allowed)}")
        for bee in bees:
            waggle.send(queen, flight, bee, text, "delegation" if name == "delegate" else "message")
        return f"It will go to {', '.join(bees)} when your work is done."

    async def _read_tainted(self, key: str) -> str:
        items = {item.id: item for item in self._queen.inbox.items() if item.details.get("tainted")}
        if not key:
            return "\n".join(f"{item.id} {item.kind} of {item.bee}" for item in items.values()) or "Nothing."
        if key not in items:
            raise NotFound("there is no such item")
        if items[key].kind == waggle.KIND:
            return self._queen.missions.queue.open[key].mission.text
        held, _ = await harvests.stored(self._queen.honey(), key)
        return await asyncio.to_thread(_readable_part, held, self._flight.contract.badges.read)


def _readable_part(held: Harvest, read: tuple[str, ...]) -> str:
    """A change to an existing file shows some of the honey, which takes a read badge."""
    shown = held.having(
        change
        for change in held.changes
        if not change.before or any(covers(folder, change.path.decode(errors="replace")) for folder in read)
    )
    text = b""
    for piece in patch(shown):
        if len(text := text + piece) > LONGEST_READING:
            break
    return text[:LONGEST_READING].decode(errors="replace")
