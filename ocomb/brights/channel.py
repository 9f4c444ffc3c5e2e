"""The cell's own socket: gate hooks, the tool server and swarmlets ask, and the daemon answers.

One JSON object a line, each way, in turn. docs/brights.md gives the format. Whatever goes wrong, the
answer is a refusal or a closed connection, and every client takes the second for the first.
"""

import asyncio
import logging
import os
import socket
import struct
import time
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any, Self

import msgspec
from msgspec import Struct

from ocomb.brights import named
from ocomb.brights.bright import Host
from ocomb.brights.lines import lines
from ocomb.errors import BadInput, Refusal
from ocomb.hive.contract import BrightName
from ocomb.incell.hook import LONGEST_RESULT

LONGEST_REQUEST = 4 << 20
# The gate's work, much of it on the daemon's loop, grows by the value rather than by the byte.
MOST_VALUES = 10_000
MOST_SUBJECTS = 1000
DEEPEST = 64
MOST_AT_ONCE = 16
BURST = 2000
REQUESTS_PER_SECOND = 200


class Gate(Struct, frozen=True, kw_only=True, tag="gate", tag_field="ask"):
    """A tool call in one bright's own terms: before it runs, or with its `result` after."""

    bright: BrightName
    tool: str
    arguments: dict[str, Any] = {}
    cwd: str = ""
    agent: str = ""
    result: str | None = None


class HookEvent(Struct, frozen=True):
    """What Claude Code, Codex and Gemini CLI tell a hook, and what OpenCode's plugin says in their manner."""

    hook_event_name: str
    tool_name: str
    tool_input: Any = None
    tool_response: Any = None
    error: Any = None
    cwd: str | None = None
    agent_id: str | None = None

    @property
    def is_before(self) -> bool:
        return self.hook_event_name in ("PreToolUse", "BeforeTool")

    def as_gate(self, bright: BrightName) -> Gate:
        arguments, result = self.tool_input or {}, self.error or self.tool_response
        text = result if isinstance(result, str) else msgspec.json.encode(result).decode()
        return Gate(
            bright=bright,
            tool=self.tool_name,
            arguments=arguments if isinstance(arguments, dict) else {"input": arguments},
            cwd=self.cwd or "",
            agent=self.agent_id or "",
            result=None if self.is_before else text[:LONGEST_RESULT],
        )


class Hook(Struct, frozen=True, kw_only=True, tag="hook", tag_field="ask"):
    bright: BrightName
    event: HookEvent


class CallTool(Struct, frozen=True, kw_only=True, tag="tool", tag_field="ask"):
    name: str
    arguments: dict[str, Any] = {}


class Answer(Struct, frozen=True):
    """`text` is the tool's result, or the reason for a refusal."""

    ok: bool
    text: str = ""


_requests = msgspec.json.Decoder(Gate | Hook | CallTool)


async def serve(listener: socket.socket, host: Host) -> None:
    """Answer on a bound socket until cancelled. The caller closes it."""
    loop = asyncio.get_running_loop()
    listener.setblocking(False)
    listener.listen(128)
    async with Desk() as desk:
        while True:
            await desk.room()
            peer, _ = await loop.sock_accept(listener)
            desk.start(_talk(peer, host, desk))


async def answer(request: Gate | CallTool, host: Host) -> Answer:
    try:
        _check_shape(request.arguments)
        if isinstance(request, CallTool):
            return Answer(True, await host.call_tool(request.name, request.arguments))
        call = named(request.bright).tool_call(request.tool, request.arguments, request.cwd, request.agent)
        if len(call.subjects) > MOST_SUBJECTS:
            raise BadInput(f"a call may name {MOST_SUBJECTS:,} paths or addresses at most")
        verdict = await (host.gate(call) if request.result is None else host.after(call, request.result))
    except Refusal as refusal:
        return Answer(False, f"refused by ocomb: {refusal.message}")
    except Exception:
        logging.getLogger(__name__).exception("a cell's request could not be answered")
        return Answer(False, "refused by ocomb: the gate failed")
    if verdict.decision == "allow":
        return Answer(True)
    return Answer(False, f"refused by ocomb: {verdict.reason or verdict.rule}")


def _check_shape(untrusted: dict[str, Any]) -> None:
    level: list[Any] = [untrusted]
    room = MOST_VALUES
    for _ in range(DEEPEST):
        holders = [each for each in level if isinstance(each, dict | list)]
        if not holders:
            return
        if (room := room - sum(map(len, holders))) < 0:
            break
        level = [item for each in holders for item in (each.values() if isinstance(each, dict) else each)]
    raise BadInput(f"a call's arguments may hold {MOST_VALUES:,} values at most, nested {DEEPEST} deep")


class Desk:
    """Bounds how many of a cell's requests are open at once, and how fast they come, by delaying them."""

    def __init__(self) -> None:
        self._open: set[asyncio.Task[None]] = set()
        self._rested_at = 0.0

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        for task in self._open:
            task.cancel()
        await asyncio.gather(*self._open, return_exceptions=True)

    async def room(self) -> None:
        while len(self._open) >= MOST_AT_ONCE:
            await asyncio.wait(self._open, return_when=asyncio.FIRST_COMPLETED)
        await self.pace()

    async def pace(self) -> None:
        now = time.monotonic()
        self._rested_at = max(self._rested_at, now) + 1 / REQUESTS_PER_SECOND
        if (delay := self._rested_at - now - BURST / REQUESTS_PER_SECOND) > 0:
            await asyncio.sleep(delay)

    def start(self, work: Coroutine[None, None, None]) -> None:
        task = asyncio.create_task(work)
        self._open.add(task)
        task.add_done_callback(self._open.discard)


async def _talk(peer: socket.socket, host: Host, desk: Desk) -> None:
    with peer, suppress(ConnectionError):
        # An abstract socket has no mode, and without a network namespace any user can reach it.
        _, uid, _ = struct.unpack("iII", peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
        if uid != os.getuid():
            return
        reader, writer = await asyncio.open_unix_connection(sock=peer)
        try:
            async for line in lines(reader, LONGEST_REQUEST):
                await desk.pace()
                writer.write(msgspec.json.encode(await _answer_line(line, host)) + b"\n")
                await writer.drain()
        finally:
            writer.transport.abort()


async def _answer_line(line: bytes | None, host: Host) -> Answer:
    if line is None:
        return Answer(False, f"refused by ocomb: a request may have {LONGEST_REQUEST >> 20} MiB at most")
    try:
        request = _requests.decode(line)
        if isinstance(request, Hook):
            request = request.event.as_gate(request.bright)
    except (ValueError, RecursionError) as error:
        return Answer(False, f"refused by ocomb: malformed request: {str(error)[:200]}")
    return await answer(request, host)
