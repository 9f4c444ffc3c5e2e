"""A cell's requests to a model, through a real door to a server on loopback."""

import asyncio
import gzip
import json
import socket
import sqlite3
import ssl
import subprocess
import sys

import aiohttp
import pytest
from aiohttp import web

from ocomb.gateway import Tokens, models, relay
from ocomb.hive.contract import Badges, Contract, Limits
from ocomb.hive.settings import Provider
from ocomb.queen.budgets import Budgets

ASK = {"model": "m", "stream": True}
GEMINI = "/v1beta/models/m:streamGenerateContent?alt=sse"
STARTED = {"type": "message_start", "message": {"usage": {"input_tokens": 70, "output_tokens": 1}}}


def event(content):
    return b"data: " + json.dumps(content).encode() + b"\r\n\r\n"


async def forever(request):
    await asyncio.Event().wait()


async def message_of(answer):
    return (await answer.json())["error"]["message"]


@pytest.mark.parametrize(
    ("api", "path", "header", "scheme"),
    [
        ("anthropic", "/v1/messages?beta=true", "x-api-key", ""),
        ("openai", "/responses", "authorization", "Bearer "),
        ("gemini", GEMINI, "x-goog-api-key", ""),
        ("ollama", "/api/chat", "authorization", "Bearer "),
    ],
)
async def test_the_vaults_key_replaces_all_of_the_cells(open_door, upstream, api, path, header, scheme):
    own = dict.fromkeys(["x-api-key", "Authorization", "x-goog-api-key", "Cookie", "api-key"], "mine")
    target = path + ("&" if "?" in path else "?") + "key=mine"
    cell = open_door(api, url=upstream.url + "/base/")
    answer = await cell.model(target, json=ASK, headers=own | {"anthropic-beta": "b"})
    [seen] = upstream.seen
    assert (answer.status, seen.target, json.loads(seen.body)) == (200, "/base" + path, ASK)
    assert seen.headers.getall(header) == [scheme + upstream.secret]
    assert seen.headers["anthropic-beta"] == "b"
    assert "mine" not in seen.headers.values()


async def test_a_provider_may_need_no_secret(open_door, upstream):
    cell = open_door(providers={"p": (Provider(url=upstream.url, api="ollama"), None)})
    assert (await cell.model("/api/tags", "GET", headers={"Authorization": "Bearer x"})).status == 200
    assert "Authorization" not in upstream.seen[0].headers


async def test_a_missing_secret_names_the_command(open_door, upstream):
    answer = await open_door(secret=None).model("/v1/messages", json=ASK)
    assert (answer.status, answer.headers["x-should-retry"], upstream.seen) == (403, "false", [])
    assert "`ocomb propolis vault set key`" in await message_of(answer)


@pytest.mark.parametrize(
    ("api", "method", "path"),
    [
        ("anthropic", "POST", "/v1/files"),
        ("anthropic", "POST", "/v1/messages/batches"),
        ("anthropic", "GET", "/v1/organizations/api_keys"),
        ("anthropic", "GET", "/v1/models/.."),
        ("anthropic", "GET", "/v1/models/%2e%2e%2ffiles"),
        ("anthropic", "POST", "/v1/messages/../files"),
        ("openai", "GET", "/responses/resp_1"),
        ("openai", "GET", "/chat/completions"),
        ("openai", "DELETE", "/models/m"),
        ("openai", "POST", "/fine_tuning/jobs"),
        ("gemini", "POST", "/v1beta/models/m:batchGenerateContent"),
        ("gemini", "POST", "/v1beta/cachedContents"),
        ("ollama", "POST", "/api/pull"),
        ("ollama", "POST", "/api/push"),
        ("ollama", "POST", "/api/experimental/web_fetch"),
        ("ollama", "DELETE", "/api/delete"),
    ],
)
async def test_only_inference_passes(open_door, upstream, api, method, path):
    answer = await open_door(api, open_web=True).model(path, method, json=ASK)
    assert (answer.status, upstream.seen) == (403, [])


async def test_only_the_contracts_providers_are_served(open_door, upstream):
    assert (await open_door().model("/v1/messages", name="other", json=ASK)).status == 403


async def test_on_the_host_a_request_must_show_the_placeholder(open_door, upstream):
    cell = open_door(on_host=True)
    for headers in ({}, {"x-api-key": "other"}, {"x-api-key": "é"}, {"Authorization": "Basic !é"}):
        assert (await cell.model("/v1/messages", json=ASK, headers=headers)).status == 401
        assert (await cell.service("/", headers=headers)).status == 401
    assert upstream.seen == []
    for name, scheme in (("x-api-key", ""), ("x-goog-api-key", ""), ("Authorization", "Bearer ")):
        answer = await cell.model("/v1/messages", json=ASK, headers={name: scheme + "placeholder"})
        assert answer.status == 200


@pytest.mark.parametrize("open_web", [False, True])
async def test_web_tools_need_the_open_web(open_door, upstream, open_web):
    ask = ASK | {"tools": [{"type": "web_search_20250305", "name": "web_search"}]}
    await open_door(open_web=open_web).model("/v1/messages", json=ask)
    assert json.loads(upstream.seen[0].body) == (ask if open_web else ASK)


async def test_the_provider_reads_what_the_gateway_read(open_door, upstream):
    twice = rb'{"tools": [{"type": "web_search"}], "t\u006fols": [{"type": "function"}], "input": "\ud83d"}'
    await open_door("openai").model("/responses", data=twice)
    assert upstream.seen[0].body == rb'{"tools":[{"type":"function"}],"input":"\ud83d"}'


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (b"", 422),
        (b"[]", 422),
        (b'{"a": NaN}', 422),
        (gzip.compress(b"{}"), 422),
        (b'{"a":' + b"[" * 400_000 + b"]" * 400_000 + b"}", 422),
        (b'{"a":[' + b"0," * models.MOST_VALUES + b"0]}", 413),
    ],
    ids=["empty", "list", "nan", "gzip", "deep", "wide"],
)
async def test_a_bad_body_is_refused_but_never_with_400(open_door, upstream, body, status):
    assert ((await open_door().model("/v1/messages", data=body)).status, upstream.seen) == (status, [])


async def test_a_body_past_the_limit_is_refused_before_it_is_sent(open_door):
    reader, writer = await asyncio.open_connection("127.0.0.1", open_door().port)
    writer.write(b"POST /models/p/v1/messages HTTP/1.1\r\nHost: h\r\nContent-Length: 33554433\r\n\r\n")
    assert b" 413 " in await reader.readline()
    writer.close()


async def test_a_chunked_body_has_the_same_limit(open_door, upstream, monkeypatch):
    async def chunks():
        yield b'{"a": "' + b"x" * 2000 + b'"}'

    assert (await open_door().model("/v1/messages", data=chunks(), expect100=True)).status == 200
    monkeypatch.setattr(models, "LARGEST_BODY", 1000)
    assert (await open_door().model("/v1/messages", data=chunks())).status == 413


async def test_each_chunk_arrives_before_the_next_is_sent(open_door, upstream):
    arrived = asyncio.Queue()
    chunks = [event(STARTED), b'data: {"half a li', b'ne": 1}\n\n', event({"usage": {"output_tokens": 9}})]
    upstream.streams(*(step for chunk in chunks for step in (chunk, lambda _: arrived.get())))
    cell = open_door()
    answer = await cell.model("/v1/messages", json=ASK)
    for chunk in chunks:
        assert await answer.content.readexactly(len(chunk)) == chunk
        arrived.put_nowait(None)
    assert await answer.content.read() == b""
    assert cell.meter.charges == [("p", "m", Tokens(70, 9))]


async def test_usage_is_asked_for_whatever_the_cell_says(open_door, upstream):
    cell = open_door("openai", open_web=True)
    await cell.model("/chat/completions", json=ASK)
    await cell.model("/chat/completions", json=ASK | {"stream_options": {"include_usage": False}})
    await cell.model("/responses", json=ASK | {"background": True})
    counted = ASK | {"stream_options": {"include_usage": True}}
    assert [json.loads(seen.body) for seen in upstream.seen] == [counted, counted, ASK]


@pytest.mark.parametrize("ending", ["the cell hangs up", "the door closes"])
async def test_an_answer_that_is_cut_short_is_charged_and_stopped(open_door, upstream, ending):
    stopped = asyncio.Event()

    async def until_stopped(request):
        try:
            await forever(request)
        finally:
            stopped.set()

    upstream.streams(event(STARTED) + event({"delta": {"text": "abc" * 50_000}}), until_stopped)
    cell = open_door()
    answer = await cell.model("/v1/messages", json=ASK)
    await answer.content.readexactly(150_000)
    await answer.content.readuntil(b"\r\n\r\n")
    if ending == "the cell hangs up":
        answer.close()
        await cell.meter.charged.wait()
    else:
        await cell.door.close()
    assert cell.meter.charges == [("p", "m", Tokens(70, 50_000))]
    await stopped.wait()


async def test_a_request_dropped_before_any_answer_is_charged(open_door, upstream):
    cell = open_door()

    async def reply(request):
        asking.cancel()
        await forever(request)

    upstream.reply = reply
    asking = asyncio.ensure_future(cell.model("/v1/messages", json={"system": "abc" * 1000}))
    await cell.meter.charged.wait()
    assert 1000 <= cell.meter.charges[0][2].input < 1010


async def test_an_upstream_that_breaks_off_is_not_passed_off_as_whole(open_door, upstream):
    async def break_off(request):
        request.transport.close()

    upstream.streams(event(STARTED), break_off)
    answer = await open_door().model("/v1/messages", json=ASK)
    with pytest.raises(aiohttp.ClientPayloadError):
        await answer.read()


async def test_counting_and_listing_are_free(open_door, upstream):
    upstream.answers(b'{"input_tokens": 5}')
    cell = open_door()
    assert (await cell.model("/v1/messages/count_tokens", json=ASK)).status == 200
    assert (await cell.model("/v1/models", "GET")).status == 200
    assert cell.meter.charges == []


async def test_a_budget_holds_to_within_the_requests_in_flight(open_door, upstream):
    contract = Contract(
        cycle="c",
        bee="mia",
        instigators=(),
        bright="openai",
        badges=Badges(),
        limits=Limits(tokens_per_cycle=50),
    )
    meter = Budgets(sqlite3.connect(":memory:")).meter(contract, None, lambda *_: None, lambda _: None)
    upstream.answers(b'{"usage": {"input_tokens": 100}}')
    cell = open_door(meter=meter)
    answers = await asyncio.gather(*(cell.model("/v1/messages", json=ASK) for _ in range(40)))
    refused = [answer for answer in answers if answer.status == 402]
    assert 1 <= len(upstream.seen) == 40 - len(refused) <= relay.MOST_IN_FLIGHT
    assert "mia's budget for one cycle is spent" in await message_of(refused[0])
    assert meter.usage.tokens == 100 * len(upstream.seen)


@pytest.mark.parametrize(
    ("status", "wait", "reports"),
    [
        (429, "7", [("p", 429, 7)]),
        (529, "soon", [("p", 529, None)]),
        (503, "Wed, 21 Oct 2015 07:28:00 GMT", [("p", 503, 0)]),
        (401, "inf", [("p", 401, None)]),
        (400, "7", []),
    ],
)
async def test_trouble_is_passed_on_reported_and_free(open_door, upstream, status, wait, reports):
    upstream.answers(b"no", status, Retry_After=wait)
    cell = open_door()
    answer = await cell.model("/v1/messages", json=ASK)
    assert (answer.status, answer.headers["Retry-After"], await answer.read()) == (status, wait, b"no")
    assert (cell.trouble, cell.meter.charges) == (reports, [])


async def test_an_upstream_that_is_down_is_named_and_free(open_door):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        cell = open_door(url=f"http://{address}")
        answer = await cell.model("/v1/messages", json=ASK)
    assert (answer.status, cell.meter.charges) == (502, [])
    assert (await message_of(answer)).endswith(f"{address} cannot be reached: connection refused")


async def test_the_key_is_not_sent_to_an_upstream_with_a_false_certificate(open_door, upstream, tmp_path):
    make = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=a -out c -keyout k"
    subprocess.run([*make.split(), "-addext", "subjectAltName=IP:127.0.0.1"], cwd=tmp_path, check=True)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(tmp_path / "c", tmp_path / "k")
    loop = asyncio.get_running_loop()
    async with await loop.create_server(web.Server(upstream.handle), "127.0.0.1", 0, ssl=tls) as server:
        cell = open_door(url=f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}")
        answer = await cell.model("/v1/messages", json=ASK)
    assert (answer.status, upstream.seen) == (502, [])
    assert "certificate" in await message_of(answer)


@pytest.mark.parametrize("compressed", [False, True])
async def test_an_echoed_key_never_reaches_the_cell(open_door, upstream, compressed):
    async def echo(request):
        key = request.headers["x-api-key"]
        response = web.Response(text=f"bad key {key}.", status=401, reason=key, headers={"X-Key": key})
        if compressed:
            response.enable_compression(web.ContentCoding.gzip)
        return response

    upstream.reply = echo
    answer = await open_door().model("/v1/messages", json=ASK)
    stars = "*" * len(upstream.secret)
    assert (await answer.text(), answer.headers["X-Key"]) == (f"bad key {stars}.", stars)
    assert answer.reason == "Unauthorized"


async def test_the_upstream_proxy_carries_what_is_public(open_door, upstream, new_upstream):
    proxy = await new_upstream()
    await open_door(url="http://model.example.org", upstream_proxy=proxy.url).model("/v1/messages", json=ASK)
    await open_door(upstream_proxy=proxy.url).model("/v1/messages", json=ASK)
    assert [seen.target for seen in proxy.seen] == ["http://model.example.org/v1/messages"]
    assert len(upstream.seen) == 1


async def test_refusals_are_reported_without_their_query_and_not_without_end(open_door):
    refused = {}
    cell = open_door(on_refused=refused.__setitem__)
    for number in range(relay.MOST_REPORTED + 5):
        await cell.model(f"/v1/files/{number}?private=1")
    assert len(refused) == relay.MOST_REPORTED
    assert refused["POST /models/p/v1/files/0"].startswith("only inference passes")


async def test_a_cell_cannot_use_up_the_daemons_descriptors(open_door, monkeypatch):
    monkeypatch.setattr(relay, "MOST_CONNECTIONS", 3)
    cell = open_door()
    connections = [await asyncio.open_connection("127.0.0.1", cell.port) for _ in range(4)]
    assert await connections[-1][0].read() == b""
    assert not connections[0][0].at_eof()
    await cell.door.close()
    for reader, writer in connections:
        assert await reader.read() == b""
        writer.close()
    with pytest.raises(ConnectionRefusedError):
        await asyncio.open_connection("127.0.0.1", cell.port)


async def test_a_cell_cannot_write_in_the_log(open_door, caplog):
    port = open_door().port
    post = b"POST /models/p/v1/messages HTTP/1.1\r\nHost: h\r\nConnection: close\r\n"
    for request in (
        b"\x1b[2J nonsense\r\n\r\n",
        b"GET /services/s/\xff HTTP/1.1\r\nHost: h\r\nConnection: close\r\n\r\n",
        post + b"User-Agent: \xff\r\nContent-Length: 2\r\n\r\n{}",
        post + b"Transfer-Encoding: chunked\r\n\r\nzz\r\n",
    ):
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        writer.write(request)
        assert b" 500 " not in await reader.readline()
        writer.close()
    assert caplog.records == []


def test_a_cycle_that_never_connects_does_not_load_aiohttp():
    script = """
import asyncio, socket, sys
from ocomb.gateway import Access, Gateway
async def cycle():
    access = Access(placeholder="", on_host=False, meter=None, on_trouble=None, on_refused=None)
    door = Gateway().open(socket.create_server(("127.0.0.1", 0)), access)
    await asyncio.sleep(0)
    await door.close()
asyncio.run(cycle())
sys.exit("aiohttp" in sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
