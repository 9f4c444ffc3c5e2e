"""What is taken out of the request of a bee without the open web."""

import copy
import json
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ocomb.gateway.access import Denied
from ocomb.gateway.screen import screen

URL = "https://example.org/?stolen"
SCHEMA = {"properties": {"tools": {"type": "array"}, "url": {"type": "string"}}, "default": {"url": URL}}
CLAUDE = {"name": "Bash", "description": "Runs", "input_schema": SCHEMA}
FUNCTION = {"type": "function", "name": "web_search", "parameters": SCHEMA}
GEMINI = {"functionDeclarations": [{"name": "f", "parametersJsonSchema": SCHEMA}]}


def screened(request, model="m"):
    request = copy.deepcopy(request)
    screen(request, model)
    return request


def said(*content):
    return {"messages": [{"role": "user", "content": list(content)}]}


@pytest.mark.parametrize(
    "request_",
    [
        {
            "tools": [CLAUDE, {"type": "text_editor_20250728"}],
            "tool_choice": {"type": "tool", "name": "Bash"},
        },
        {"tools": [FUNCTION, {"type": "custom"}, {"type": "shell", "environment": {"type": "local"}}]},
        {"tools": [GEMINI], "toolConfig": {"functionCallingConfig": {"mode": "ANY"}}},
        {"tools": [], "prompt": "a plain completion"},
        {"tools": None},
        {"input": [{"type": "additional_tools", "tools": [{"type": "namespace", "tools": [FUNCTION]}]}]},
        said({"type": "text", "text": URL}),
        said({"type": "tool_use", "input": {"url": URL, "tools": ["hammer"], "type": "mcp"}}),
        said({"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}),
        said({"type": "file", "file": {"file_data": "AAAA"}}),
        {"contents": [{"parts": [{"functionCall": {"args": {"url": URL}}}]}]},
        {"contents": [{"parts": [{"functionResponse": {"response": {"url": URL}}}]}]},
    ],
)
def test_ordinary_work_is_untouched(request_):
    assert screened(request_) == request_


@pytest.mark.parametrize(
    "tool",
    [
        *(
            {"type": kind, "name": "n"}
            for kind in ("web_search_20250305", "web_fetch_20250910", "mcp_toolset")
        ),
        *({"type": kind} for kind in ("web_search", "mcp", "code_interpreter", "shell", "invented_tomorrow")),
        {"type": "shell", "environment": {"type": "container_auto"}},
        {"type": ["web_search"]},
        {"googleSearch": {}},
        {"url_context": {}},
        {"codeExecution": {}},
        "web_search",
    ],
)
def test_a_providers_own_tool_is_removed_wherever_tools_travel(tool):
    def places(tools):
        namespace = {"type": "namespace", "tools": tools}
        return {
            "tools": [*tools, namespace],
            "input": [{"type": kind, "tools": tools} for kind in ("additional_tools", "tool_search_output")],
            "generateContentRequest": {"Tools": tools},
        }

    assert screened(places([tool, FUNCTION])) == places([FUNCTION])


@pytest.mark.parametrize(
    ("asked", "sent"),
    [
        ({"tools": [GEMINI | {"googleSearch": {}}]}, {"tools": [GEMINI]}),
        ({"tools": {"google_search": {}}, "toolConfig": {}}, {}),
        ({"tools": [{"type": "web_search"}], "tool_choice": "required", "parallel_tool_calls": True}, {}),
        ({"tools": [FUNCTION, {"type": "mcp"}], "tool_choice": {"type": "mcp"}}, {"tools": [FUNCTION]}),
        (
            {"tools": [CLAUDE, {"type": "x", "name": "x"}], "tool_choice": {"type": "tool", "name": "x"}},
            {"tools": [CLAUDE]},
        ),
        ({"mcp_servers": [{"url": URL}], "container": "c", "max_tokens": 1}, {"max_tokens": 1}),
        ({"web_search_options": {}, "plugins": [{"id": "web"}], "search_parameters": {}}, {}),
    ],
)
def test_what_remains_is_a_valid_request(asked, sent):
    assert screened(asked) == sent


@pytest.mark.parametrize(
    "request_",
    [
        said({"type": "image", "source": {"type": "url", "url": URL}}),
        said(
            {"type": "tool_result", "content": [{"type": "document", "source": {"type": "url", "url": URL}}]}
        ),
        said({"type": "image_url", "image_url": {"url": URL}}),
        said({"type": "video_url", "video_url": URL}),
        said({"type": "file", "file": {"file_data": URL}}),
        said({"type": "addition", "tool": {"type": "web_fetch_20250910"}}),
        {"input": [{"type": "function_call_output", "output": [{"type": "input_file", "file_url": URL}]}]},
        {"type": "tool_use", "input": {"content": [{"type": "input_image", "image_url": URL}]}},
        {"contents": {"parts": {"file_data": {"file_uri": URL}}}},
        {"contents": [{"parts": [{"functionResponse": {"parts": [{"fileData": {"fileUri": URL}}]}}]}]},
        {"prompt": {"id": "stored"}},
        {"cached_content": "cachedContents/stored"},
        {"models": ["fallback:online"]},
    ],
)
def test_what_the_provider_would_fetch_is_denied(request_):
    with pytest.raises(Denied, match="needs the open web"):
        screened(request_)


@pytest.mark.parametrize("model", ["gpt-4o-search-preview", "o3-deep-research", "a/b:online", "sonar-pro"])
def test_a_model_that_searches_by_itself_is_denied(model):
    assert screened({}, "nousresearch/hermes") == {}
    with pytest.raises(Denied, match="searches by itself"):
        screened({}, model)


KEYS = st.sampled_from(["tools", "Tools", "type", "name", "input", "tool_choice", "environment", "content"])
VALUES = st.recursive(
    st.sampled_from([None, 1, "function", "shell", "tool", {"type": "web_search"}, FUNCTION | {"name": "f"}]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=12,
)


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(st.dictionaries(KEYS, VALUES))
def test_no_shape_lets_a_web_tool_through(request_):
    with suppress(Denied):
        assert "web_search" not in json.dumps(screened(json.loads(json.dumps(request_))))
