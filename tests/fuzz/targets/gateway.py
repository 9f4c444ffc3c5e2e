"""What a cell asks of the gateway, and what upstreams answer."""

import json
import posixpath
from contextlib import suppress
from urllib.parse import parse_qsl, unquote

from fuzz.target import pieces, target
from msgspec.structs import astuple

from ocomb.gateway import models, services
from ocomb.gateway.access import Denied
from ocomb.gateway.masking import Mask
from ocomb.gateway.tally import Tally
from ocomb.hive.secrecy import spellings
from ocomb.hive.settings import Provider, Service

CLAUDE = {"input_tokens": 60, "cache_read_input_tokens": 40, "cache_creation_input_tokens": 7}
CHAT = {"prompt_tokens": 100, "completion_tokens": 25, "prompt_tokens_details": {"cached_tokens": 40}}
RESPONSES = {"input_tokens": 100, "total_tokens": 125, "input_tokens_details": {"cached_tokens": 40}}
GEMINI = {"promptTokenCount": 100, "cachedContentTokenCount": 40, "candidatesTokenCount": 5}


def sse(*events):
    return "".join(f"event: e\ndata: {json.dumps(event)}\n\n" for event in events)


def tallied(chunks, content_type="text/event-stream"):
    counter = Tally(request_size=9000)
    for chunk in chunks:
        counter.feed(chunk, content_type)
    return counter.total()


@target(
    sse({"message": {"usage": CLAUDE}}, {"delta": {"text": 'a "b"'}}, {"usage": {"output_tokens": 25}}),
    sse({"choices": [{"delta": {"content": "abcdef"}}]}, {"usage": CHAT}) + "data: [DONE]\n\n",
    sse({"response": {"usage": RESPONSES}}),
    json.dumps({"usage": {"iterations": [CLAUDE, CHAT]}}, indent=1),
    json.dumps([{"candidates": [{"finishReason": "STOP"}], "usageMetadata": GEMINI}]),
    [{"response": "a"}, {"prompt_eval_count": 60, "eval_count": 25}],
)
def tally(stream):
    for content_type in ("text/event-stream", "application/json"):
        total = tallied([stream], content_type)
        assert total == tallied(pieces(stream), content_type)
        assert min(astuple(total)) >= 0, "a budget would grow"
        assert 0 < sum(astuple(total)) < 2**62, "it would be free, or too much for the database"
    ended = tallied([stream, b"\n", sse({"usage": CHAT}).encode()])
    assert astuple(ended)[:3] == (60, 25, 40), "the last count was lost"


@target(
    'abab/c"d\nabab/c"d aabab\\/c\\"d ababab%2Fc%22d abab/',
    "é +\n\\u00e9 + é + %C3%A9+%2B %C3%A9%20%2B",
    "aa%\naaa%25aa%aa",
)
def masking(data):
    """The first line is the secret."""
    line, _, stream = data.partition(b"\n")
    secret = line[:100].decode(errors="ignore").replace("*", "") or "a"
    forms, mask = [form.encode() for form in spellings(secret)], Mask([secret])
    for passed in (mask.whole(stream), b"".join(map(mask.feed, pieces(stream))) + mask.rest()):
        assert not any(form in passed for form in forms)
        assert all(new in (old, ord("*")) for old, new in zip(stream, passed, strict=True))
        assert passed == stream or any(form in stream for form in forms)


def asks(path, **body):
    return f"POST {path}\n{json.dumps(body)}"


IMAGE = {"type": "image", "source": {"url": "data:,x"}}
CALL = {"type": "tool_use", "input": {"url": "http://example.org"}}
SHELL = {"type": "shell", "environment": {"type": "local"}}


@target(
    asks("/v1/messages", model="m", tools=[{"type": "web_search_1"}, {"name": "f"}], messages=[IMAGE, CALL]),
    asks("/v1/messages", mcp_servers=[], tools=[{"type": "bash_1"}, 1], tool_choice={"type": "tool"}),
    asks("/chat/completions", stream=True, tools=[{"type": "mcp"}], tool_choice={"type": "function"}),
    asks(
        "/responses", background=True, prompt="p", tools=[{"type": "shell", "environment": {"type": "local"}}]
    ),
    asks("/v1beta/models/m:generateContent", cachedContent="", tools={"googleSearch": {}}, file_data="x"),
    asks("/api/chat", model="m:online"),
    asks("/completions", tools={"type": "function"}),
    "GET /v1/models/m\n",
)
def model_request(data):
    """The first line is the method and the path."""
    line, _, body = data.partition(b"\n")
    method, _, path = line.decode("latin-1").partition(" ")
    for api in ("anthropic", "openai", "gemini", "ollama"):
        try:
            route = models.route(Provider(api=api, url="http://127.0.0.1"), method, path)
            assert posixpath.normpath(unquote(path)) == path
            sent, model = models.prepare(route, body, open_web=False)
        except Denied:
            continue
        assert models.prepare(route, sent, open_web=False) == (sent, model), "it left something to remove"
        request = json.loads(sent)
        assert not {"mcp_servers", "web_search_options", "background"} & request.keys()
        tools = request.get("tools") or []
        for tool in tools if isinstance(tools, list) else [tools]:
            assert "googleSearch" not in tool or "type" in tool
            assert not str(tool.get("type")).startswith(("web_", "mcp", "code_"))


FORGE = Service(url="http://127.0.0.1", secret="forge", paths=("/ours/*",), methods=("GET", "POST"))


@target(
    "GET /ours/a.git/info/refs service=git-upload-pack&access_token=x;sudo=y text/plain",
    "POST /ours/a.git/git-upload-pack  application/x-git-upload-pack-request",
    "POST /ours/a.git/git-receive-pack  application/x-git-receive-pack-request",
    "DELETE /ours/a/%2e%2e/../theirs _method=PUT&api%5fkey=1 application/json",
)
def service_request(data):
    """The method, path, query and content type, with spaces between."""
    method, path, query, content_type, *_ = *data.decode("ascii", errors="ignore").split(" "), "", "", ""
    names = {name.lower() for name, _ in parse_qsl(services.without_credentials(query))}
    assert not names & {"access_token", "token", "api_key", "sudo"}
    for read_only in (False, True):
        with suppress(Denied):
            services.check(FORGE, method, path, query, content_type, read_only=read_only)
            reached = posixpath.normpath(unquote(unquote(path)).replace("\\", "/"))
            assert f"{reached}/".startswith("/ours/")
            assert method == "GET" or (method == "POST" and not reached.endswith("/git-receive-pack"))
            assert method == "GET" or not read_only or reached.endswith("/git-upload-pack")
