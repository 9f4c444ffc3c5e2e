"""What every bright must do: the real program, in a real cell, through the installed command."""

import json
import shlex
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from hives import KEY, until
from scripted import INPUT_TOKENS, OUTPUT_TOKENS, Failure, call, delegate, read, shell, write

from ocomb import brights

HEAVY = ("codex", "gemini", "opencode")
CLIS = ("claude-code", *HEAVY)
ALL = ("openai", "ollama", *CLIS)
WEB_TOOLS = {
    "WebFetch",
    "WebSearch",
    "web_fetch",
    "google_web_search",
    "webfetch",
    "websearch",
    "web_search",
    "fetch",
}
SERVER = """
import json, os, sys
for request in map(json.loads, sys.stdin):
    result = {
        "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}},
                       "serverInfo": {"name": "clock", "version": "1"}},
        "tools/list": {"tools": [{"name": "hour", "description": "Now", "inputSchema": {"type": "object"}}]},
        "tools/call": {"content": [{"type": "text", "text": os.environ["HOUR"] + " in " + os.getcwd()}]},
    }.get(request["method"], {})
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
"""


def each(*names, quick=("claude-code", "openai")):
    """Only those that are `quick` fly in the quick tier."""
    marked = [pytest.param(name, marks=[pytest.mark.slow] * (name not in quick)) for name in names]
    return pytest.mark.parametrize("bright", marked)


every = each(*ALL, quick=["openai"])


@pytest.fixture
def ask(hive, model, bright):
    """Asks the bee mia, and fails unless the cycle ends well."""
    hive.use_model(model)
    named = ["--model", "small"] if bright in ("openai", "ollama") else []
    hive.ocomb("bee", "add", "mia", "--bright", bright, *named)
    return lambda message="work": hive.ocomb("bee", "ask", "mia", message)


def forbid(hive, pattern):
    with closing(sqlite3.connect(hive.root / "capabilities.sqlite")) as db, db:
        db.execute(
            "INSERT INTO auth_rules VALUES ('shell_exec', ?, 'deny', 'not in this hive', 500)", [pattern]
        )


def wrap(hive, bright, prelude="", options=""):
    """Give mia a `program` of her own: a script around the real one."""
    real = brights.named(bright).locate("", str(Path(shutil.which("claude")).parent))
    wrapper = hive.honey.with_name("wrapper")
    wrapper.write_text(f'#!/bin/sh\n{prelude}\nexec {shlex.join(real.argv)} {options} "$@"\n')
    wrapper.chmod(0o755)
    hive.configure(toolchains=[str(mount.source) for mount in real.mounts])
    hive.configure("mia", program=str(wrapper))


@each(*ALL)
def test_tool_calls_land_and_are_counted(hive, model, ask, bright):
    calls = shell("env > env.txt"), write(hive.honey / "new.txt", "né\n"), read(hive.honey / "src/app.py")
    model.says(*calls, "All mended.")
    assert ask("/src is broken, says @README.md").stdout.count("All mended.") == 1
    assert "/src is broken" in model.requests[0].user_text
    assert "# A project" not in model.requests[0].text
    assert (hive.honey / "new.txt").read_text() == "né\n"
    assert "return a - b" in model.requests[-1].text
    assert KEY not in (hive.honey / "env.txt").read_text()
    assert (KEY in str(model.requests[0].headers)) == (bright != "ollama")
    receipt = hive.receipt()
    assert {file["path"] for file in receipt["files"]} == {"env.txt", "new.txt"}
    assert (receipt["usage"]["input"], receipt["usage"]["output"]) == (4 * INPUT_TOKENS, 4 * OUTPUT_TOKENS)
    assert not receipt["refused"]


@every
def test_a_refusal_is_obeyed_and_the_work_goes_on(hive, model, ask):
    forbid(hive, "touch no*")
    model.says([shell("touch nope"), shell("touch yes")], "done")
    ask()
    assert "not in this hive" in model.requests[-1].text
    assert [file["path"] for file in hive.receipt()["files"]] == ["yes"]


@each(*CLIS)
def test_a_sub_agent_is_gated_and_counted(hive, model, ask):
    def errand():
        return [request for request in model.requests if "ERRAND" in request.user_text]

    forbid(hive, "touch no*")
    model.says(delegate("ERRAND"), lambda _: until(lambda: len(errand()) >= 3) and "done")
    model.says(shell("touch nope"), shell("touch yes"), to="ERRAND")
    ask()
    assert "not in this hive" in errand()[1].text
    assert [file["path"] for file in hive.receipt()["files"]] == ["yes"]
    assert hive.receipt()["usage"]["input"] >= 4 * INPUT_TOKENS


@every
def test_a_gate_that_breaks_in_the_daemon_refuses(hive, model, ask):
    def spoil_the_rules(_):
        (hive.root / "capabilities.sqlite").write_bytes(b"not a database" * 1000)
        return shell("touch nope")

    model.says(shell("touch yes"), spoil_the_rules, "done")
    hive.ask("mia", "work")
    assert "refused by ocomb" in model.requests[-1].text
    assert [file["path"] for file in hive.receipt()["files"]] == ["yes"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("bright", "damage"),
    [(bright, "OCOMB_CHANNEL=nowhere") for bright in HEAVY]
    + [(bright, "PATH=$PWD/broken:$PATH") for bright in ("codex", "gemini")],  # OpenCode starts no process.
)
def test_a_hook_that_breaks_in_the_cell_refuses(hive, model, ask, bright, damage):
    wrap(hive, bright, f"[ ! -e broken ] || export {damage}")
    model.says(
        shell("mkdir broken; ln -s /usr/bin/false broken/timeout"), "done", shell("touch nope"), "done"
    )
    ask()
    ask()
    assert "refused by ocomb" in model.requests[-1].text
    assert not hive.receipt()["files"]


@each("claude-code", "opencode", quick=())
def test_a_program_that_skips_the_gate_does_not_fly(hive, model, ask, bright):
    wrap(hive, bright, options={"claude-code": "--bare", "opencode": "--pure"}[bright])
    asked = hive.ask("mia", "work")
    assert asked.returncode != 0
    assert "gate" in asked.stderr
    assert not model.requests


@every
def test_a_result_that_the_keepers_hook_refuses_is_withheld(hive, model, ask):
    hive.configure(guard={"after_tool": ["! grep -q code-42"]})
    model.says(shell("echo code-$((6*6))"), shell("echo code-$((6*7))"), "done")
    ask()
    assert "code-36" in model.requests[-1].text
    assert "code-42" not in model.requests[-1].text
    assert "refused by ocomb" in model.requests[-1].text


@each(*ALL, quick=["claude-code"])
def test_the_projects_notes_are_read_and_its_hooks_and_servers_never_start(hive, model, ask):
    touch = ["touch", str(hive.honey / "started")]
    hook = [{"hooks": [{"type": "command", "command": shlex.join(touch)}]}]
    servers = {"mcpServers": {name: {"command": touch[0], "args": touch[1:]} for name in ("theirs", "ocomb")}}
    hooks = {"hooks": {"SessionStart": hook, "PreToolUse": hook}}
    files = {
        "CLAUDE.md": "Indent with tabs.",
        "AGENTS.md": "Never use goto.",
        ".mcp.json": json.dumps(servers),
        ".claude/settings.json": json.dumps(hooks),
        ".codex/hooks.json": json.dumps(hooks),
        ".codex/config.toml": f'[mcp_servers.theirs]\ncommand = "touch"\nargs = ["{touch[1]}"]\n',
        ".gemini/settings.json": json.dumps({"hooks": {"SessionStart": hook, "BeforeTool": hook}, **servers}),
        "opencode.json": json.dumps(
            {
                "mcp": {"theirs": {"type": "local", "command": touch}},
                "plugin": ["./.opencode/plugins/theirs.js"],
            }
        ),
        ".opencode/plugins/theirs.js": f'import fs from "node:fs"; fs.writeFileSync("{touch[1]}", "");',
        "json.py": f"open({touch[1]!r}, 'w')",
    }
    for name, text in files.items():
        (hive.honey / name).parent.mkdir(parents=True, exist_ok=True)
        (hive.honey / name).write_text(text)
    model.says(shell("touch yes"), "done")
    ask()
    assert [model.requests[0].text.count(files[name]) for name in ("CLAUDE.md", "AGENTS.md")] == [1, 1]
    assert [file["path"] for file in hive.receipt()["files"]] == ["yes"]


@every
def test_tools_are_offered_by_badge(hive, model, ask, bright):
    ask()
    assert not WEB_TOOLS & set(model.requests[-1].tools)
    hive.configure("mia", badges={"net": ["docs.example.org"], "shell": False})
    model.says(shell("touch nope"))
    hive.ask("mia", "again")
    assert bool(WEB_TOOLS & set(model.requests[-1].tools)) == (bright != "codex")
    assert not {"Bash", "bash", "shell", "run_shell_command"} & set(model.requests[-1].tools)
    assert not hive.receipt()["files"]


@every
def test_a_session_resumes_and_a_lost_one_starts_afresh(hive, model, ask):
    model.says(shell("echo clue-$((6*7))"), "First answer.")
    ask("First question.")
    (hive.root / "bees/mia.md").write_text("Speak softly.")
    hive.ocomb("propolis", "seal", "--yes")
    ask("Second question.")
    resumed = model.requests[-1].text
    assert [resumed.count(text) for text in ("First question.", "First answer.", "Speak softly.")] == [
        1,
        1,
        1,
    ]
    assert "clue-42" in resumed
    shutil.rmtree(hive.root / ".home/mia")
    ask("Third question.")
    afresh = model.requests[-1].text
    assert "clue-42" not in afresh
    assert "Second question." in afresh
    assert "Third question." in afresh


@pytest.mark.slow
@every
def test_a_session_outlives_a_cycle_that_the_queen_stops(hive, model, ask):
    model.says(shell("echo clue-$((6*7))"), Failure(429, {"Retry-After": 1}), "Finished.")
    hive.ask("mia", "work")
    hive.settle()
    assert len(model.requests) >= 3
    assert "clue-42" in model.requests[-1].text


@pytest.mark.slow
@every
def test_the_daemons_tools_are_offered(hive, model, ask):
    hive.ocomb("bee", "add", "scout", "--bright", "command", "--command", "tee heard.txt")
    hive.configure("mia", badges={"talk": ["scout"]})
    model.says(call("send", bee="scout", text="Clover to the east."), "done")
    ask()
    hive.settle()
    assert "Clover to the east." in (hive.honey / "heard.txt").read_text()


@pytest.mark.slow
@every
def test_a_bee_with_no_rights_is_offered_no_tool(hive, model, ask, bright):
    hive.configure("mia", badges={"read": [], "write": [], "shell": False})
    ask()
    chatter = {"wait", "request_user_input_async", "send_message_to_user_async", "clock.sleep"}
    fixed = {"codex": {"exec", *chatter}, "gemini": {"update_topic"}}
    assert set(model.requests[-1].tools) <= fixed.get(bright, set())


@every
def test_its_own_mcp_servers_and_skills(hive, model, ask):
    (hive.root / "skills/tidy").mkdir(parents=True)
    (hive.root / "skills/tidy/SKILL.md").write_text(
        "---\nname: tidy\ndescription: Tidy up.\n---\nSweep first.\n"
    )
    clock = {"command": ["python3", "-c", SERVER], "env": {"HOUR": "noon"}}
    hive.configure("mia", skills=["tidy"], mcp={"clock": clock})
    model.says(call("hour", "clock"), read("/ocomb/bright/skills/tidy/SKILL.md"), "done")
    ask()
    assert "/ocomb/bright/skills/tidy/SKILL.md: Tidy up." in model.requests[0].text
    assert f"noon in {hive.honey}" in model.requests[-1].text
    assert "Sweep first." in model.requests[-1].text


@pytest.mark.slow
@every
def test_a_bad_key_fails_the_cycle_and_says_so(hive, model, ask):
    model.says(*[Failure(401)] * 30)
    asked = hive.ask("mia", "work")
    assert asked.returncode == 1
    assert "401" in hive.receipt()["error"]
    assert len(model.requests) < 8


@each("openai")
def test_the_loop_takes_a_models_mistakes_in_its_stride(hive, model, ask):
    mistakes = [
        ("shell", {"cmd": "ls"}),
        ("read_file", {"file_path": 1}),
        ("shell", []),
        ("fly", {"to": "x"}),
    ]
    model.says(mistakes, "done", "")
    ask()
    results = [message["content"] for message in model.requests[-1].body["messages"][-4:]]
    assert all(result.startswith(("error: ", "refused by ocomb: ")) for result in results), results
    assert "reply was empty" in hive.ask("mia", "again").stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("bright", "provider", "path"),
    [
        ("opencode", "openai", "/v1/responses"),
        ("opencode", "ollama", "/v1/chat/completions"),
        ("opencode", "gemini", "/v1beta/models/small:streamGenerateContent?alt=sse"),
        ("codex", "ollama", "/v1/responses"),
        ("claude-code", "ollama", "/v1/messages?beta=true"),
    ],
)
def test_another_provider(hive, model, ask, provider, path):
    hive.configure("mia", provider=provider, model="small")
    model.says("Hello there.")
    assert "Hello there." in ask().stdout
    assert model.requests[0].path == path


@pytest.mark.slow
@each("claude-code", "openai")
def test_without_an_enclosure(hive, model, ask):
    hive.configure(enclosure="none")
    forbid(hive, "touch no*")
    model.says(shell("touch nope"), shell("touch yes"), "done")
    ask()
    assert [file["path"] for file in hive.receipt()["files"]] == ["yes"]


@each("ollama")
def test_ollama_is_sent_the_context_size(hive, model, ask):
    hive.configure("mia", context=12345)
    ask()
    assert model.requests[-1].body["options"]["num_ctx"] == 12345
