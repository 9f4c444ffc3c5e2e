import asyncio
import json
import os
import socket
import subprocess
import sys
from contextlib import asynccontextmanager

import pytest
from msgspec import Struct

from ocomb.brights import INCELL_MOUNT, channel
from ocomb.brights.lines import MOST_BRACKETS, events
from ocomb.errors import Refusal
from ocomb.hive.calls import Verdict
from ocomb.incell import daemon, mcp

LS = {"ask": "gate", "bright": "claude-code", "tool": "Bash", "arguments": {"command": "ls"}}
EVENT = {"hook_event_name": "PreToolUse", "tool_name": "Bash", "tool_input": {"command": "ls"}}


class Host:
    def __init__(self):
        self.calls = []
        self.verdict = Verdict("allow")
        self.open = asyncio.Event()
        self.open.set()

    async def gate(self, call):
        self.calls.append(call)
        await self.open.wait()
        if isinstance(self.verdict, Exception):
            raise self.verdict
        return self.verdict

    async def after(self, call, result):
        return Verdict("deny", f"saw {len(result)} characters")

    async def call_tool(self, name, arguments):
        if name != "add":
            raise Refusal(f"there is no tool {name}")
        return str(sum(arguments["terms"]))


@pytest.fixture
async def host(monkeypatch):
    host = Host()
    monkeypatch.setenv("OCOMB_CHANNEL", f"ocomb-test-{os.urandom(8).hex()}")
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("\0" + os.environ["OCOMB_CHANNEL"])
        host.serving = asyncio.create_task(channel.serve(listener, host))
        await asyncio.sleep(0)
        yield host
        host.serving.cancel()
        await asyncio.wait([host.serving])


@asynccontextmanager
async def connection():
    reader, writer = await asyncio.open_unix_connection("\0" + os.environ["OCOMB_CHANNEL"])

    async def ask(line):
        writer.write((line if isinstance(line, bytes) else json.dumps(line).encode()) + b"\n")
        return json.loads(await reader.readline())

    try:
        yield ask
    finally:
        writer.close()


async def gate(**more):
    await asyncio.to_thread(daemon.gate, "claude-code", "Bash", {"command": "ls \ud83d"}, **more)


async def hook(event, indent=None):
    """The real script's exit code, and what it tells the model."""
    argv = (sys.executable, "-IS", INCELL_MOUNT.source / "hook.py", "codex")
    given = event if isinstance(event, str) else json.dumps(event, indent=indent)
    done = await asyncio.to_thread(subprocess.run, argv, input=given, capture_output=True, text=True)
    return done.returncode, done.stderr.strip()


@pytest.mark.parametrize(
    ("typed", "seen", "indent"), [("é", "é", None), ("é", "é", 2), ("\ud83d", "?", None)]
)
async def test_a_call_reaches_the_host_in_the_guards_terms(host, typed, seen, indent):
    event = {**EVENT, "tool_input": {"command": f"ls {typed}"}, "cwd": "/p", "agent_id": "helper"}
    assert await hook(event, indent) == (0, "")
    [call] = host.calls
    assert (call.action, call.subjects, call.cwd, call.agent) == ("shell", (f"ls {seen}",), "/p", "helper")


async def test_the_hook_refuses_whatever_is_not_allowed(host):
    for malformed in ("", "{", "[]", json.dumps({"tool_name": "Bash"})):
        assert (await hook(malformed))[0] == 2
    long = {**EVENT, "hook_event_name": "PostToolUse", "tool_response": {"stdout": "x" * (5 << 20)}}
    assert await hook(long) == (2, f"refused by ocomb: saw {daemon.LONGEST_RESULT} characters")
    host.verdict = Verdict("deny", 'not "today"')
    assert await hook(EVENT) == (2, 'refused by ocomb: not "today"')


@pytest.mark.parametrize(
    ("verdict", "reason"),
    [
        (Verdict("deny", "not today"), "not today"),
        (Verdict("ask", rule="rule 7"), "rule 7"),
        (Refusal("the vault is locked"), "the vault is locked"),
        (KeyError("private"), "the gate failed"),
    ],
)
async def test_all_but_an_allow_refuses(host, verdict, reason):
    host.verdict = verdict
    with pytest.raises(daemon.Refused, match=f"^refused by ocomb: {reason}$"):
        await gate()


async def test_a_long_result_is_cut_rather_than_lost(host):
    with pytest.raises(daemon.Refused, match=f"saw {daemon.LONGEST_RESULT} characters"):
        await gate(result="\0" * (5 << 20))


async def test_the_daemons_tools_are_served(host):
    assert await asyncio.to_thread(daemon.call_tool, "add", {"terms": [1, 2]}) == "3"
    with pytest.raises(daemon.Refused, match="there is no tool sub"):
        await asyncio.to_thread(daemon.call_tool, "sub", {})


async def test_a_daemon_that_goes_away_refuses_what_was_waiting(host):
    host.open.clear()
    waiting = asyncio.create_task(gate())
    while not host.calls:
        await asyncio.sleep(0.01)
    host.serving.cancel()
    with pytest.raises(daemon.Refused, match="did not answer"):
        await waiting


@pytest.mark.parametrize(
    "line",
    [
        b"",
        b"\xff",
        b"[]",
        b'{"ask":"gate","bright":"openai","tool":"x","arguments":{"a":' + b"[" * 100_000,
        {**LS, "bright": "../x"},
        {**LS, "arguments": "ls"},
        {**LS, "arguments": {"command": "x" * channel.LONGEST_REQUEST}},
        {**LS, "arguments": {"a": [0] * channel.MOST_VALUES}},
        {**LS, "arguments": {"a": json.loads("[" * channel.DEEPEST + "]" * channel.DEEPEST)}},
        {**LS, "bright": "gemini", "tool": "web_fetch", "arguments": {"prompt": "http://a " * 1001}},
    ],
    ids=["empty", "bytes", "list", "deep", "bright", "arguments", "long", "wide", "nested", "addresses"],
)
async def test_a_bad_request_is_refused_and_the_next_is_served(host, line):
    async with connection() as ask:
        assert not (await ask(line))["ok"]
        assert not host.calls
        assert (await ask(LS))["ok"]


async def test_callers_past_the_limit_wait_their_turn(host):
    async def ask_once():
        async with connection() as ask:
            return (await ask(LS))["ok"]

    host.open.clear()
    callers = asyncio.gather(*(ask_once() for _ in range(channel.MOST_AT_ONCE + 5)))
    while len(host.calls) < channel.MOST_AT_ONCE:
        await asyncio.sleep(0.01)
    await asyncio.sleep(0.1)
    assert len(host.calls) == channel.MOST_AT_ONCE
    host.open.set()
    assert all(await callers)


async def test_a_flood_is_slowed(host, monkeypatch):
    monkeypatch.setattr(channel, "BURST", 5)
    monkeypatch.setattr(channel, "REQUESTS_PER_SECOND", 0.001)
    async with connection() as ask:
        for _ in range(3):
            await ask(LS)
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0.3):
                for _ in range(3):
                    await ask(LS)


async def test_another_user_gets_no_answer(host, monkeypatch):
    await gate()
    monkeypatch.setattr(os, "getuid", lambda: os.geteuid() + 1)
    with pytest.raises(daemon.Refused, match="did not answer"):
        await gate()
    assert len(host.calls) == 1


class Chunks:
    def __init__(self, *chunks):
        self._chunks = iter(chunks)

    async def read(self, _):
        return next(self._chunks, b"")


async def test_events_pass_over_noise_and_mend_half_a_surrogate_pair():
    class Said(Struct):
        text: str

    stream = Chunks(b'warning\n{"text": 1}\n{"text":\n{"text": "cut \\ud83d"}\n{"text": "last"}')
    assert [event.text async for event in events(stream, Said)] == ["cut ?", "last"]


async def test_a_line_of_too_many_brackets_is_not_decoded():
    stream = Chunks(b'{"a": [%b0]}\n{}' % (b"[]," * MOST_BRACKETS))
    assert [event async for event in events(stream, dict)] == [None, {}]


async def test_the_daemons_tools_are_an_mcp_server(host, tmp_path):
    def use():
        (tmp_path / "orders").write_text('{"tools": [{"name": "add", "description": "Add", "schema": {}}]}')
        command = [sys.executable, "-IS", str(INCELL_MOUNT.source), "mcp"]
        client = mcp.Client(command, {"OCOMB_ORDERS": str(tmp_path / "orders")})
        return client.tools(), client.call("add", terms=[1, 2]), client.call("sub")

    tools = [{"name": "add", "description": "Add", "inputSchema": {}}]
    assert await asyncio.to_thread(use) == (tools, "3", "refused by ocomb: there is no tool sub")
