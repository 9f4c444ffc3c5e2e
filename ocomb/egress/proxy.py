"""One client's conversation with the proxy: CONNECT tunnels, and plain HTTP requests."""

import base64
import re
import socket
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import lru_cache, partial
from typing import NamedTuple

import h11

from ocomb.egress import hello, wire
from ocomb.egress.loop import CHUNK, Stream
from ocomb.egress.permit import Denied, Permit
from ocomb.egress.relay import relay
from ocomb.errors import BadInput
from ocomb.hive import hosts

IDLE_TIME = 60
ANSWER_TIME = 3600
LINGER_TIME = 2
MAX_HELLO_PIECES = 100
MAX_REMEMBERED_HEAD = 1024

Headers = list[tuple[bytes, bytes]]
Admit = Callable[[str | None], Awaitable[Permit]]
Serve = Callable[[Stream], Awaitable[None]]

# RFC 9110 section 7.6.1. h11 frames each side by itself, and we answer Expect.
_HOP_BY_HOP = frozenset(
    b"connection keep-alive proxy-connection proxy-authorization proxy-authenticate te trailer upgrade "
    b"expect host".split()
)


class _Peer:
    """One side of an HTTP/1.1 connection."""

    def __init__(self, stream: Stream, role: type[h11.CLIENT] | type[h11.SERVER]) -> None:
        self.stream = stream
        self.http = h11.Connection(role, max_incomplete_event_size=CHUNK - 1)

    async def receive(self) -> h11.Event | type[h11.NEED_DATA] | type[h11.PAUSED]:
        while (event := self.http.next_event()) is h11.NEED_DATA:
            # h11 takes a head of any size, if its last piece completes it.
            room = CHUNK - len(self.http.trailing_data[0])
            self.http.receive_data(await self.stream.receive(room))
        return event

    async def send(self, event: h11.Event) -> None:
        await self.stream.send(self.http.send(event) or b"")

    async def response(self) -> h11.Response:
        with suppress(OSError, h11.RemoteProtocolError):
            while isinstance(event := await self.receive(), h11.InformationalResponse):
                pass
            if isinstance(event, h11.Response):
                return event
        raise Denied(502, "the server gave no HTTP answer")

    async def pass_body(self, other: "_Peer") -> None:
        while isinstance(event := await self.receive(), h11.Data):
            await other.send(event)
        await other.send(h11.EndOfMessage())


class _Connect(NamedTuple):
    """A request for a tunnel, and the bytes that came behind it."""

    token: str | None
    target: bytes
    early: bytes


def serving(admit: Admit) -> Serve:
    """What serves each client of one listener to its end. `admit` finds the permit for a token, or for none.

    A program asks for a host in the same words each time, and h11 is slow. Those words hold a token, so
    they are remembered for this listener alone.
    """
    return partial(_converse, admit, lru_cache(256)(_read_connect))


async def _converse(admit: Admit, read_connect: Callable[[bytes], _Connect | None], client: Stream) -> None:
    peer = None
    try:
        client.timeout = IDLE_TIME
        received = await client.receive(expected=True)
        is_short_connect = received.startswith(b"CONNECT ") and len(received) <= MAX_REMEMBERED_HEAD
        if not (connect := is_short_connect and read_connect(received)):
            peer = _Peer(client, h11.SERVER)
            peer.http.receive_data(received)
            connect = await _forward_until_connect(peer, admit)
        if connect:
            permit = await admit(connect.token)
            with permit.holding(client):
                await _tunnel(client, connect, permit)
            return
    except (Denied, BadInput, h11.ProtocolError) as error:
        if peer and peer.http.our_state not in (h11.IDLE, h11.SEND_RESPONSE):
            return
        await client.send(
            denial(error if isinstance(error, Denied) else Denied(400, "ocomb cannot read this request"))
        )
    await _linger(client)


def _read_connect(untrusted: bytes) -> _Connect | None:
    """None if it is not whole."""
    http = h11.Connection(h11.SERVER)
    http.receive_data(untrusted)
    request = http.next_event()
    return _connect(request, http) if isinstance(request, h11.Request) else None


def _connect(request: h11.Request, http: h11.Connection) -> _Connect:
    return _Connect(_token(request), request.target, http.trailing_data[0])


async def _forward_until_connect(client: _Peer, admit: Admit) -> _Connect | None:
    while isinstance(request := await client.receive(), h11.Request):
        if request.method == b"CONNECT":
            return _connect(request, client.http)
        permit = await admit(_token(request))
        with permit.holding(client.stream):
            await _forward(client, request, permit)
        if not client.http.our_state is client.http.their_state is h11.DONE:
            break
        client.http.start_next_cycle()
    return None


def denial(denied: Denied) -> bytes:
    # The reason is in the status line too, which is all that most programs show of a failed tunnel.
    challenge = 'Proxy-Authenticate: Basic realm="ocomb"\r\n' if denied.status == 407 else ""
    return (
        f"HTTP/1.1 {denied.status} {denied.why}\r\n{challenge}Content-Type: text/plain\r\n"
        f"Content-Length: {len(denied.why) + 1}\r\nConnection: close\r\n\r\n{denied.why}\n".encode()
    )


async def _linger(client: Stream) -> None:
    """To close with a request unread would reset the connection, and lose our answer (RFC 9112, 9.6)."""
    client.socket.shutdown(socket.SHUT_WR)
    client.timeout = LINGER_TIME
    end = time.monotonic() + LINGER_TIME
    while await client.receive() and time.monotonic() < end:
        pass


def _token(request: h11.Request) -> str | None:
    for name, value in request.headers:
        if name == b"proxy-authorization":
            with suppress(ValueError):
                return base64.b64decode(value.partition(b" ")[2]).decode("ascii").partition(":")[2]
            return ""
    return None


async def _reach(permit: Permit, host: str, port: int) -> tuple[Stream, Headers | None]:
    """A connection towards the target and, if it leads to the upstream proxy, what to tell that."""
    target = hosts.authority(host, port)
    upstream: Headers | None = None
    if (addresses := await permit.route(host, port)) is None:
        proxy_host, port, login = wire.split_upstream(permit.terms.upstream_proxy or "")
        addresses = await permit.look_up(proxy_host)
        upstream = [(b"Proxy-Authorization", b"Basic " + base64.b64encode(login))] if login else []
    return await permit.dial(addresses, port, target), upstream


@lru_cache(maxsize=256)
def _split_target(untrusted: bytes) -> tuple[str, int]:
    host, port = hosts.split_authority(untrusted.decode())
    if port is None:
        raise Denied(400, "CONNECT needs a port")
    return host, port


async def _tunnel(client: Stream, connect: _Connect, permit: Permit) -> None:
    host, port = _split_target(connect.target)
    server, upstream = await _reach(permit, host, port)
    with server, permit.holding(server):
        greeting = b"" if upstream is None else await _tunnel_upstream(server, host, port, upstream)
        await client.send(b"HTTP/1.1 200 Connection established\r\n\r\n" + greeting)
        await relay(client, server, lambda: _opening(client, connect.early, permit, host, port))


async def _tunnel_upstream(stream: Stream, host: str, port: int, headers: Headers) -> bytes:
    """What the server has said already."""
    proxy, target = _Peer(stream, h11.CLIENT), hosts.authority(host, port).encode()
    await proxy.send(h11.Request(method="CONNECT", target=target, headers=[(b"Host", target), *headers]))
    await proxy.send(h11.EndOfMessage())
    if (status := (await proxy.response()).status_code) // 100 != 2:
        raise Denied(502, f"the upstream proxy answered {status}")
    return proxy.http.trailing_data[0]


async def _opening(client: Stream, untrusted: bytes, permit: Permit, host: str, port: int) -> bytes:
    """The client's first bytes, once it is clear that they greet no other name."""
    try:
        for _ in range(MAX_HELLO_PIECES):
            try:
                names = [hosts.check_host(name.decode("ascii")) for name in hello.server_names(untrusted)]
                break
            except hello.Incomplete:
                pass
            if not (more := await client.receive(hello.MAX_HELLO - len(untrusted))):
                return b""
            untrusted += more
        else:
            raise ValueError
    except (ValueError, BadInput):
        permit.refuse(host, port, "its TLS hello is malformed")
        raise ConnectionAbortedError from None
    for name in names:
        if name != host and not permit.allows(name, port):
            permit.refuse(name, port, f"not in the net badge, but greeted in a tunnel to {host}")
            raise ConnectionAbortedError
    return untrusted


async def _forward(client: _Peer, request: h11.Request, permit: Permit) -> None:
    if not (url := re.fullmatch(rb"(?i:http)://([^/?#]*)/?([^#]*)", request.target)):
        raise Denied(400, "this is a proxy: ask for an http:// address, or use CONNECT")
    host, port = hosts.split_authority(url[1].decode())
    # The server must hear the name that was judged, whatever the client's own Host says.
    name = hosts.authority(host, port).encode()
    stream, upstream = await _reach(permit, host, port or 80)
    with stream, permit.holding(stream):
        server = _Peer(stream, h11.CLIENT)
        server.stream.timeout = client.stream.timeout = ANSWER_TIME
        target = (b"/" if upstream is None else b"http://" + name + b"/") + url[2]
        headers = [(b"Host", name), *_end_to_end(request), *(upstream or ()), (b"Connection", b"close")]
        await server.send(h11.Request(method=request.method, target=target, headers=headers))
        if client.http.they_are_waiting_for_100_continue:
            await client.send(h11.InformationalResponse(status_code=100, headers=[]))
        # A server may answer and hang up before it has read the whole request.
        with suppress(BrokenPipeError, ConnectionResetError):
            await client.pass_body(server)
        answer = await server.response()
        await client.send(
            h11.Response(status_code=answer.status_code, reason=answer.reason, headers=_end_to_end(answer))
        )
        await server.pass_body(client)
    client.stream.timeout = IDLE_TIME


def _end_to_end(message: h11.Request | h11.Response) -> Headers:
    dropped = set(_HOP_BY_HOP)
    for name, value in message.headers:
        if name == b"connection":
            dropped |= {word.strip() for word in value.lower().split(b",")}
    dropped -= {b"content-length", b"transfer-encoding"}
    # With both, two readers could disagree on where the message ends.
    if any(name == b"transfer-encoding" for name, _ in message.headers):
        dropped.add(b"content-length")
    return [(name, value) for name, value in message.headers.raw_items() if name.lower() not in dropped]
