"""What a cell writes on its standard output, and on its socket."""

import asyncio
import json
import re
from pathlib import Path
from typing import get_args

import msgspec
from fuzz.target import pieces, target

from ocomb.brights import channel, named
from ocomb.brights.bright import Briefing
from ocomb.brights.claude import _Event
from ocomb.brights.lines import events, lines
from ocomb.errors import Refusal
from ocomb.guard.decide import Policy, decide
from ocomb.guard.registry import DEFAULT_RULES, Snapshot
from ocomb.guard.rules import Rules
from ocomb.guard.subjects import Places
from ocomb.guard.watch import Watch
from ocomb.hive.calls import Verdict
from ocomb.hive.contract import Badges, BrightName, Contract
from ocomb.hive.settings import BeeSettings
from ocomb.queen.questions import describe

BADGES = Badges(read=(".",), write=("src",), net=("*.example.org",), shell=True)
POLICY = Policy(
    contract=Contract(cycle="1", bee="mia", instigators=(), bright="openai", model="m", badges=BADGES),
    places=Places("/p", ("/home/cell", "/home/keeper")),
    registry=Snapshot({}, (), Rules(DEFAULT_RULES)),
)
# Loaded now, so that a first run takes the same branches as a later one.
BRIGHTS = {name: named(name) for name in get_args(BrightName)}


class Cell:
    """Both of its pipes."""

    def __init__(self, chunks):
        self._chunks = iter(chunks)
        self.told = []
        self.write = self.told.append

    async def read(self, _size):
        await asyncio.sleep(0)
        return next(self._chunks, b"")

    async def drain(self): ...

    def close(self): ...

    def is_closing(self):
        return False


class Host:
    """Judges with the real guard, and writes down what it is given as the daemon would."""

    def __init__(self):
        self.said = ""
        self.allowed = 0

    async def gate(self, call):
        judgement = decide(call, POLICY)
        Watch().see(call, judgement.subjects, refused=False)
        msgspec.json.encode([call, describe(call), judgement.verdict])
        self.allowed += judgement.verdict.decision == "allow"
        return judgement.verdict

    async def after(self, call, result):
        msgspec.json.encode([call, result])
        return Verdict("deny", "a hook objects")

    def progress(self, _kind, text):
        self.said += text

    async def call_tool(self, name, arguments):
        msgspec.json.encode([name, arguments])
        raise Refusal("there is no such tool")


@target(b"one\n\ntwo, which is too long\nthree\r\n12345678\n123456789")
def line_ends(stream):
    async def read():
        return [line async for line in lines(Cell(pieces(stream)), limit=8)]

    expected = stream.removesuffix(b"\n").split(b"\n") if stream else []
    assert asyncio.run(read()) == [line if len(line) <= 8 else None for line in expected]


def converse(name, stream):
    async def heard(chunks):
        briefing = Briefing(settings=BeeSettings(bright=name, command=("true",)), honey=Path("/p"))
        cell, host = Cell(chunks), Host()
        outcome = await BRIGHTS[name].converse(briefing, cell, cell, host)
        assert not any(b"the gate failed" in line for line in cell.told)
        return outcome, host.said, sorted(cell.told)

    outcome, said, told = asyncio.run(heard(pieces(stream)))
    assert (outcome, said, told) == asyncio.run(heard([stream]))
    assert re.fullmatch(r"(\w[\w-]*)?", outcome.session, re.ASCII), "it could pass for an option"
    assert all(0 <= count <= 2**40 for count in msgspec.structs.astuple(outcome.usage))
    msgspec.json.encode(outcome)
    return told


def control(**request):
    return {"type": "control_request", "request_id": "1", "request": request}


def hook(name, tool, **more):
    return {"hook_event_name": name, "tool_name": tool, "cwd": "/p", **more}


SPENT = {"m": {"inputTokens": 5, "outputTokens": 3, "cacheCreationInputTokens": 2}}
READ = {"type": "text", "file": {"content": "x", "lines": [1]}}


@target(
    [
        {"type": "system", "session_id": "s-1", "error_status": 429},
        {"type": "assistant", "message": {"content": [{"text": "cut \ud83d"}]}, "parent_tool_use_id": None},
        {"type": "result", "result": "done", "is_error": False, "model_usage_since_last_result": SPENT},
    ],
    [{"type": "system", "error_status": 401}, {"type": "result", "is_error": True, "errors": ["no"]}],
    [control(subtype="can_use_tool", tool_name="Edit", input={"file_path": "src/a"})],
    [control(input=hook("PreToolUse", "Bash", tool_input={"command": "ls"}))],
    [control(input=hook("PostToolUse", "Read", tool_input={"file_path": "a"}, tool_response=READ))],
    [control(input=hook("PostToolUse", "Read", tool_response=json.loads('{"a":' * 600 + "0" + "}" * 600)))],
)
def claude(stream):
    async def questions():
        return [each async for each in events(Cell([stream]), _Event) if each.type == "control_request"]

    # A last line with no end comes as the cell's output closes, when nobody is left to answer.
    stream += b"\n"
    answers = [line for line in converse("claude-code", stream) if b'"control_response"' in line[:30]]
    assert len(answers) == len(asyncio.run(questions())), "it would wait for ever"


@target(
    [
        {"type": "thread.started", "thread_id": "t-1"},
        {"type": "item.completed", "item": {"type": "agent_message", "text": "done"}},
        {"type": "turn.completed", "usage": {"input_tokens": 9, "cached_input_tokens": 4}},
        {"type": "turn.failed", "error": {"message": "no"}},
    ]
)
def codex(stream):
    converse("codex", stream)


@target(
    [
        {"type": "init", "session_id": "s-1"},
        {"type": "message", "role": "assistant", "content": "so"},
        {"type": "tool_use"},
        {"type": "result", "status": "success", "stats": {"input_tokens": 9, "cached": 4}, "error": {}},
    ]
)
def gemini(stream):
    converse("gemini", stream)


@target(
    [
        {"type": "step_start", "sessionID": "s-1"},
        {"type": "text", "part": {"text": "done"}},
        {"type": "step_finish", "part": {"tokens": {"input": 9, "reasoning": 2, "cache": {"write": 4}}}},
        {"type": "error", "error": {"name": "Failure", "data": {"message": "no"}}},
    ],
    [{"type": "step_finish", "part": {"tokens": {"input": 2**40 - 1}}}] * 2,
)
def opencode(stream):
    converse("opencode", stream)


@target([{"text": "so"}, {"outcome": {"answer": "done", "session": "s-1", "usage": {"input": 9}}}])
def loop(stream):
    converse("openai", stream)


def gate(bright, tool, **arguments):
    return json.dumps({"ask": "gate", "bright": bright, "tool": tool, "arguments": arguments, "cwd": "/p"})


@target(
    gate("claude-code", "Bash", command="cd src && rm -r ../b > ~/.ssh/c"),
    gate("claude-code", "WebFetch", url="https://me@docs.example.org:443/a/../b?c"),
    gate("claude-code", "Agent", subagent_type="scout"),
    gate("codex", "apply_patch", command="*** Add File: src/a\n*** Move to: b"),
    gate("gemini", "read_many_files", include=["a", "$HOME/b"]),
    gate("gemini", "web_fetch", prompt="read http://[::1]:80/ and HTTP://0x7f.1"),
    gate("opencode", "bash", command="ls", workdir="src"),
    json.dumps({"ask": "hook", "bright": "gemini", "event": hook("AfterTool", "glob", tool_response=READ)}),
    json.dumps({"ask": "hook", "bright": "codex", "event": hook("PreToolUse", "Bash", tool_input="ls")}),
    json.dumps({"ask": "tool", "name": "send", "arguments": {"bee": "scout", "text": "hello"}}),
)
def socket(line):
    host = Host()
    answer = asyncio.run(channel._answer_line(line, host))
    assert answer.ok == bool(host.allowed), "only the host allows"
    assert answer.ok or answer.text.startswith("refused by ocomb: ")
    assert "the gate failed" not in answer.text
    msgspec.json.encode(answer)
