"""What the gateway adds to a streamed chunk and to a request, against going straight to the upstream.

Run it with `tests/rig/session python tests/bench/gateway.py`. The upstream sends each chunk only when
the last has arrived, so a chunk's time is its latency and not its share of a batch.
"""

import asyncio
import json
import socket
import sqlite3
from statistics import median
from time import perf_counter

import aiohttp
from aiohttp import web

from ocomb.gateway import Access, Gateway, model_url
from ocomb.hive.contract import Badges, Contract
from ocomb.hive.settings import Budget, Provider
from ocomb.queen.budgets import Budgets

CHUNK = b'event: content_block_delta\ndata: {"index":0,"delta":{"type":"text_delta","text":"Some words"}}\n\n'
TURN = {"role": "user", "content": [{"type": "text", "text": "A line of a conversation. " * 40}]}
arrived = asyncio.Queue()


async def upstream(request):
    await request.read()
    if request.headers["Accept"] != "text/event-stream":
        return web.json_response({"usage": {"input_tokens": 1}})
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    for _ in range(2000):
        await response.write(CHUNK)
        await arrived.get()
    return response


async def chunks(client, url):
    answer = await client.post(f"{url}/v1/messages", json={}, headers={"Accept": "text/event-stream"})
    began = perf_counter()
    async for _ in answer.content.iter_any():
        yield perf_counter() - began
        began = perf_counter()
        arrived.put_nowait(None)


async def requests(client, url):
    body = json.dumps({"messages": [TURN] * 100}).encode()
    for _ in range(200):
        began = perf_counter()
        await (await client.post(f"{url}/v1/messages", data=body)).read()
        yield perf_counter() - began


async def main():
    server = await asyncio.get_running_loop().create_server(web.Server(upstream), "127.0.0.1", 0)
    direct = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    contract = Contract(cycle="c", bee="b", instigators=(), bright="claude-code", badges=Badges())
    access = Access(
        placeholder="",
        on_host=False,
        providers={"p": (Provider(url=direct, api="anthropic", secret="p"), "s" + "x" * 100)},
        meter=Budgets(sqlite3.connect(":memory:")).meter(contract, Budget(), lambda *_: None, print),
        on_trouble=print,
        on_refused=print,
    )
    gateway, listener = Gateway(), socket.create_server(("127.0.0.1", 0))

    began = perf_counter()
    for _ in range(1000):
        await gateway.open(listener, access).close()
    print(f"a door that nobody uses: {perf_counter() - began:.3f} ms")

    door, through = gateway.open(listener, access), model_url("p", listener.getsockname()[1])
    async with aiohttp.ClientSession() as client:
        for name, times in (("a chunk", chunks), ("a request of 110 kB", requests)):
            bare, gated = [1000 * median([t async for t in times(client, url)]) for url in (direct, through)]
            print(f"{name}: {bare:.3f} ms direct, {gated:.3f} ms through, {gated / bare:.1f} times")
    await door.close()
    await gateway.close()


asyncio.run(main())
