import ast
import copy
import json
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scripted import Failure, ScriptedModel

from ocomb import incell
from ocomb.incell import loop, prompts, tools
from ocomb.incell import model as client


@pytest.mark.parametrize(
    "path", sorted(Path(incell.__file__).parent.glob("*.py")), ids=lambda path: path.name
)
def test_code_for_cells_needs_only_python_3_10(path):
    for node in ast.walk(ast.parse(path.read_text(), feature_version=(3, 10))):
        if isinstance(node, ast.Import):
            assert {alias.name.partition(".")[0] for alias in node.names} <= sys.stdlib_module_names
        elif isinstance(node, ast.ImportFrom) and not node.level:
            assert node.module.partition(".")[0] in sys.stdlib_module_names


def test_a_long_output_keeps_both_ends_and_the_exit_code():
    result = tools.shell("echo first; seq 100000; echo last >&2; exit 3")
    assert result.startswith("first\n")
    assert result.endswith("last\n\n[exit code 3]")
    assert len(result) < tools.LONGEST_OUTPUT + 100


def test_a_command_that_hangs_is_stopped(monkeypatch):
    monkeypatch.setattr(tools, "LONGEST_COMMAND_SECONDS", 0.1)
    assert "stopped after" in tools.shell("sleep 600")


def test_a_long_file_is_read_whole_in_parts(tmp_path):
    text = "".join(f"line {number}\n" for number in range(5000))
    (tmp_path / "f").write_text(text)
    seen, more = "", "1]"
    while more:
        part, _, more = tools.read_file(tmp_path / "f", int(more[:-1])).partition(
            "\n[more follows, from first_line="
        )
        seen += part
    assert seen == text


def test_an_edit_keeps_line_ends_and_every_other_byte(tmp_path):
    path = tmp_path / "f"
    path.write_bytes(b"\xef\xbb\xbfone\r\ntwo\r\n\xff two\r\n")
    tools.edit_file(path, "one\ntwo", "1\n2")
    assert path.read_bytes() == b"\xef\xbb\xbf1\r\n2\r\n\xff two\r\n"
    for ambiguous in ("\n", "absent", ""):
        with pytest.raises(ValueError, match="must occur once"):
            tools.edit_file(path, ambiguous, "x")


def test_fetch_is_no_way_to_read_a_file():
    with pytest.raises(ValueError, match="must start with http"):
        tools.fetch(Path(__file__).as_uri())


def test_linked_notes_are_given_once(tmp_path):
    (tmp_path / "AGENTS.md").write_bytes(b"\xef\xbb\xbfUse tabs.\r\n")
    (tmp_path / "CLAUDE.md").symlink_to("AGENTS.md")
    told = prompts.instructions({"honey": tmp_path, "instructions": "Be brief."})
    assert told == "Be brief.\n\n# The project's AGENTS.md\n\nUse tabs."


_STEP = st.lists(st.integers(0, 900), min_size=1, max_size=3)


@settings(derandomize=True, database=None, max_examples=150, deadline=None)
@given(st.lists(st.lists(_STEP, max_size=3), min_size=1, max_size=3), st.integers(0, 5000))
def test_a_shortened_conversation_keeps_its_mission_and_stays_well_formed(cycles, room):
    messages = []
    for number, steps in enumerate(cycles):
        messages.append({"role": "user", "content": f"mission {number}"})
        for sizes in steps:
            messages.append({"role": "assistant", "tool_calls": len(sizes)})
            messages += [{"role": "tool", "content": "x" * size} for size in sizes]
    before = copy.deepcopy(messages)
    assert loop.fit(messages, room) == (len(json.dumps(messages)) <= room)
    assert messages == before or len(json.dumps(before)) > room
    assert room < 600 or len(json.dumps(messages)) <= room
    assert messages[0]["role"] == "user"
    assert {"role": "user", "content": f"mission {len(cycles) - 1}"} in messages
    results = sum(message["role"] == "tool" for message in messages)
    assert results == sum(message.get("tool_calls", 0) for message in messages)


@pytest.mark.parametrize(
    ("failures", "error"),
    [
        ([Failure(429), Failure(503)], ""),
        ([Failure(429)] * 3, "429: scripted 429"),
        ([Failure(429, {"Retry-After": 3600})], "429"),
        ([Failure(502, {"x-should-retry": "false"})], "502"),
        ([Failure(401)], "401"),
        ([Failure(200)], "not a chat message"),
    ],
)
def test_only_a_passing_failure_is_tried_again(failures, error, monkeypatch):
    monkeypatch.setattr(client, "PAUSES", (0, 0))
    with ScriptedModel() as far:
        far.says(*failures, "hello")
        model = client.Model(far.url, "openai", "key", "m", 100)
        if error:
            with pytest.raises(client.ModelError, match=error):
                model.reply([])
        else:
            assert model.reply([])["content"] == "hello"
        assert len(far.requests) == len(failures) + (not error)
