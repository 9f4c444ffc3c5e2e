import asyncio
import json
from pathlib import Path
from typing import get_args
from unittest.mock import AsyncMock, Mock

import pytest

from ocomb import brights
from ocomb.brights.bright import ORDERS, Briefing, Program, Usage
from ocomb.brights.loop import ollama_capabilities
from ocomb.hive.contract import BrightName
from ocomb.hive.settings import BeeSettings

NAMES = get_args(BrightName)
CLIS = ("claude-code", "codex", "gemini", "opencode")
PATCH = "*** Update File: a b\r\n*** Move to: ../c\r\n+*** Add File: no\r\n  *** Delete File: d\r\n"


def briefing(name, login=False, **fields):
    bee = BeeSettings(bright=name, command=("true",), login=login)
    return Briefing(settings=bee, honey=Path("/p"), program=Program(("/bin/agent",)), **fields)


def orders(launch):
    return next(json.loads(mount.content) for mount in launch.mounts if mount.target == ORDERS)


@pytest.mark.parametrize(
    ("name", "tool", "arguments", "action", "subjects"),
    [
        ("claude-code", "NotebookEdit", {"notebook_path": "/p/n"}, "write", ("/p/n",)),
        ("claude-code", "Grep", {"pattern": "x"}, "read", ()),
        ("claude-code", "Monitor", {"command": "tail -f x"}, "shell", ("tail -f x",)),
        ("claude-code", "mcp__forge__Bash", {"command": "ls"}, "other", ()),
        ("codex", "apply_patch", {"command": PATCH}, "write", ("a b", "../c", "d")),
        ("opencode", "apply_patch", {"patchText": PATCH}, "write", ("a b", "../c", "d")),
        ("gemini", "read_many_files", {"include": ["a", "b/*"]}, "read", ("a", "b/*")),
        (
            "gemini",
            "web_fetch",
            {"prompt": "http://a.example and HTTPS://b.example/c"},
            "net",
            ("http://a.example", "HTTPS://b.example/c"),
        ),
        ("ollama", "fetch", {"url": "https://example.org"}, "net", ("https://example.org",)),
    ],
)
def test_tool_calls_in_the_guards_terms(name, tool, arguments, action, subjects):
    call = brights.named(name).tool_call(tool, arguments)
    assert (call.action, call.subjects, call.arguments) == (action, subjects, arguments)


@pytest.mark.parametrize(
    ("name", "tool", "field"), [("gemini", "run_shell_command", "dir_path"), ("opencode", "bash", "workdir")]
)
def test_a_commands_own_folder_is_its_cwd(name, tool, field):
    assert brights.named(name).tool_call(tool, {"command": "ls", field: "src"}, "/p").cwd == "/p/src"


@pytest.mark.parametrize("name", NAMES)
def test_words_stay_out_of_arguments_and_environment(name):
    launch = brights.named(name).launch(briefing(name, prompt="WORD", instructions="WORD", history="WORD"))
    assert "WORD" not in str((launch.argv, launch.env))
    assert orders(launch)["prompt"] == "WORD"


@pytest.mark.parametrize("name", CLIS)
def test_a_bee_with_its_own_login_is_not_pointed_at_the_gateway(name):
    def mentions(launch):
        files = [mount.content for mount in launch.mounts if mount.target != ORDERS]
        return "gateway.example" in str((launch.env, files, orders(launch)["course"]))

    bright, url = brights.named(name), "http://gateway.example"
    assert mentions(bright.launch(briefing(name, model_url=url)))
    assert not mentions(bright.launch(briefing(name, login=True, model_url=url)))
    assert not mentions(bright.login(briefing(name, model_url=url)))


def test_skills_are_listed_by_their_descriptions():
    skill = (
        "\ufeff---\r\nname: review\r\ndescription: >-\r\n  Review a\r\n  change.\r\n---\r\nBODY\r\n".encode()
    )
    launch = brights.named("openai").launch(
        briefing("openai", skills={"r/SKILL.md": skill, "r/go": b"#!/bin/sh"})
    )
    assert orders(launch)["instructions"].endswith("\n- /ocomb/bright/skills/r/SKILL.md: Review a change.")
    assert [mount.target.name for mount in launch.mounts if mount.executable] == ["go"]


def test_commands_are_recognised_by_name():
    assert brights.recognise(["claude", "-c"]).name == "claude-code"
    assert brights.recognise(["/opt/bin/codex"]).name == "codex"
    assert brights.recognise(["./claude"]) is None
    assert brights.recognise(["make", "claude"]) is None
    assert brights.recognise([]) is None


def test_an_ollama_model_without_tools_declares_nothing():
    assert ollama_capabilities({"capabilities": ["completion"]}) == set()
    assert "shell_exec" in ollama_capabilities({"capabilities": ["completion", "tools"]})


def converse(name, *events, session=""):
    async def run():
        stdout = asyncio.StreamReader()
        stdout.feed_data(b"".join(json.dumps(event).encode() + b"\n" for event in events))
        stdout.feed_eof()
        host = AsyncMock(progress=Mock())
        return await brights.named(name).converse(
            briefing(name, session=session), Mock(drain=AsyncMock()), stdout, host
        )

    return asyncio.run(run())


@pytest.mark.parametrize(
    ("name", "event"),
    [
        ("claude-code", lambda id: {"type": "system", "session_id": id}),
        ("codex", lambda id: {"type": "thread.started", "thread_id": id}),
        ("gemini", lambda id: {"type": "init", "session_id": id}),
        ("opencode", lambda id: {"type": "step_start", "sessionID": id}),
        ("openai", lambda id: {"outcome": {"session": id}}),
    ],
)
def test_a_session_cannot_be_an_option(name, event):
    assert converse(name, event("abc-1")).session.startswith("abc-1")
    assert converse(name, event("--bare")).session == ""


def test_codex_reports_only_this_cycles_share_of_a_thread():
    def cycle(thread, total, session=""):
        used = {"input_tokens": total, "cached_input_tokens": total // 2, "output_tokens": total // 10}
        started, ended = (
            {"type": "thread.started", "thread_id": thread},
            {"type": "turn.completed", "usage": used},
        )
        return converse("codex", started, ended, session=session)

    first = cycle("t-1", 100)
    assert orders(brights.named("codex").launch(briefing("codex", session=first.session)))["session"] == "t-1"
    assert cycle("t-1", 300, first.session).usage == Usage(100, 20, 100)
    assert cycle("t-2", 100, first.session).usage == first.usage == Usage(50, 10, 50)
