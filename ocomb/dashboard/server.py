"""Serve the page, the queen's operations and her events on the loopback.

GET  /FILE         the page's files, which hold no data
POST /session      a ticket in, a session's secret out
POST /passphrase   the hive's passphrase, for this session
POST /api/NAME     an operation, with its arguments as a JSON array
GET  /events       a WebSocket whose first message is the session's secret
"""

import asyncio
import socket
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine
from contextlib import aclosing, suppress
from pathlib import Path
from typing import Any

import msgspec
from aiohttp import WSMsgType, web

from ocomb.dashboard.admission import Admission
from ocomb.errors import BadInput, NotFound
from ocomb.queen import api, passphrase
from ocomb.queen.events import Event
from ocomb.queen.queen import Queen

LARGEST_REQUEST = 2 << 20
EVENTS_KEPT = 256
GREETING_SECONDS = 30

_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_HEADERS = {
    # With no Trusted Types policy, the browser itself refuses to turn a string into markup.
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
    "Server": "ocomb",
}

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]


async def serve(queen: Queen, admission: Admission) -> str:
    """Listen on a free port for as long as the daemon lives, and return the origin."""
    files = await asyncio.to_thread(_read_files)
    listener = socket.create_server(("127.0.0.1", 0))
    site = _Site(queen, admission, "{}:{}".format(*listener.getsockname()), files)
    app = web.Application(middlewares=[site.screen], client_max_size=LARGEST_REQUEST)
    app.on_response_prepare.append(_add_headers)
    app.router.add_post("/session", site.session)
    app.router.add_post("/passphrase", site.passphrase)
    app.router.add_post("/api/{name}", site.operation)
    app.router.add_get("/events", site.events)
    app.router.add_get("/{name:.*}", site.file)
    runner = web.AppRunner(app, access_log=None, handler_cancellation=True)
    await runner.setup()
    await web.SockSite(runner, listener).start()
    return site.origin


class _Site:
    def __init__(self, queen: Queen, admission: Admission, host: str, files: dict[str, bytes]) -> None:
        self.origin = f"http://{host}"
        self._queen = queen
        self._admission = admission
        self._host = host
        self._files = files

    @web.middleware
    async def screen(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        """Host stops DNS rebinding. Origin stops other pages, those of other loopback ports too."""
        if request.headers.get("Host") != self._host:
            raise web.HTTPMisdirectedRequest(text=f"the dashboard is at {self.origin}")
        for_a_file = request.match_info.handler == self.file
        if request.headers.get("Origin", self.origin if for_a_file else "") != self.origin:
            raise web.HTTPForbidden(text="only the dashboard's own page may ask")
        return await handler(request)

    async def file(self, request: web.Request) -> web.Response:
        if (name := request.match_info["name"] or "index.html") not in self._files:
            raise web.HTTPNotFound
        return web.Response(body=self._files[name], content_type=_TYPES[Path(name).suffix], charset="utf-8")

    async def session(self, request: web.Request) -> web.Response:
        if not (secret := self._admission.redeem(_bearer(request))):
            raise web.HTTPUnauthorized(text="this link has been used, or is too old")
        return web.json_response(secret)

    async def passphrase(self, request: web.Request) -> web.StreamResponse:
        async def authorize(body: bytes) -> None:
            await self._queen.unlocked()
            await self._queen.trust.grant(_decoded(body, str))

        return await self._answer(request, authorize)

    async def operation(self, request: web.Request) -> web.StreamResponse:
        async def operate(body: bytes) -> Any:
            member = api.OPERATIONS.get(request.match_info["name"])
            # A number from a browser would name one of the daemon's own descriptors.
            if not member or api.Descriptor in member.parameters.values():
                raise NotFound("the dashboard has no such operation")
            return await member.function(self._queen, *member.check(_decoded(body, list)))

        return await self._answer(request, operate)

    async def _answer(
        self, request: web.Request, work: Callable[[bytes], Coroutine[Any, Any, Any]]
    ) -> web.StreamResponse:
        if not (session := self._admission.session(_bearer(request))):
            raise web.HTTPUnauthorized(text="run `ocomb dashboard` for a link")

        async def outcome(body: bytes) -> web.Response | api.Stream:
            passphrase.caller.set(f"dashboard {session}")
            try:
                result = await work(body)
                return (
                    result
                    if isinstance(result, AsyncGenerator)
                    else web.json_response(msgspec.to_builtins(result))
                )
            except Exception as error:
                refusal = self._queen.as_refusal(error)
                return web.json_response({"name": type(refusal).__name__, **vars(refusal)}, status=400)

        # Closing the tab ends a stream, but must not cut a landing in half.
        answer = await asyncio.shield(self._queen.tasks.start(outcome(await request.read())))
        return answer if isinstance(answer, web.Response) else await _pump(answer, request)

    async def events(self, request: web.Request) -> web.WebSocketResponse:
        """A WebSocket, because a browser allows all its tabs together only six HTTP connections."""
        client = web.WebSocketResponse(max_msg_size=1024, compress=False)
        await client.prepare(request)
        with suppress(TimeoutError):
            greeting = await client.receive(GREETING_SECONDS)
            if greeting.type == WSMsgType.TEXT and self._admission.session(greeting.data):
                await self._announce(client)
        await client.close()
        return client

    async def _announce(self, client: web.WebSocketResponse) -> None:
        """A page that falls behind misses the oldest events, and delays nobody."""
        waiting: deque[Event] = deque(maxlen=EVENTS_KEPT)
        news = asyncio.Event()

        def note(event: Event) -> None:
            waiting.append(event)
            news.set()

        async def send() -> None:
            with suppress(ConnectionError):
                await client.send_json({"event": "Listening"})
                while await news.wait():
                    news.clear()
                    while waiting:
                        event = waiting.popleft()
                        await client.send_json({"event": type(event).__name__, **msgspec.to_builtins(event)})

        unsubscribe, sending = self._queen.events.subscribe(note), self._queen.tasks.start(send())
        try:
            await client.receive()
        finally:
            unsubscribe()
            sending.cancel()


async def _pump(stream: api.Stream, request: web.Request) -> web.StreamResponse:
    """If the stream fails, the last chunk is never sent: a cut answer cannot pass for whole."""
    response = web.StreamResponse(headers={"Content-Type": "application/octet-stream"})
    with suppress(ConnectionError):
        async with aclosing(stream):
            await response.prepare(request)
            async for chunk in stream:
                await response.write(chunk)
    return response


async def _add_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)


def _read_files() -> dict[str, bytes]:
    folder = Path(__file__).with_name("static")
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.suffix in _TYPES}


def _bearer(request: web.Request) -> str:
    return request.headers.get("Authorization", "").removeprefix("Bearer ")


def _decoded(body: bytes, kind: type) -> Any:
    try:
        return msgspec.json.decode(body, type=kind)
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise BadInput(f"wrong argument: {error}") from None
