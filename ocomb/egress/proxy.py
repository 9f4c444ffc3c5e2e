"""One client's conversation with the proxy: CONNECT tunnels, and plain HTTP requests."""

import base64
import re
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

import h11

from ocomb.egress import hello, wire
from ocomb.egress.permit import Denied, Permit
from ocomb.egress.relay import CHUNK, relay
from ocomb.errors import BadInput
from ocomb.hive import hosts

IDLE_TIME = 60
ANSWER_TIME = 3600
LINGER_TIME = 2
MAX_HELLO_PIECES = 100

Headers = list[tuple[bytes, bytes]]
Admit = Callable[[str | None], Permit | None]

# RFC 9110 section 7.6.1. h11 frames each side by itself, and we answer Expect.
_HOP_BY_HOP = frozenset(
    b"connection keep-alive proxy-connection proxy-authorization proxy-authenticate te trailer upgrade "
    b"expect host".split()
)


class _Peer:
    """One side of an HTTP/1.1 connection."""

    def __init__(self, connection: socket.socket, role: type[h11.CLIENT] | type[h11.SERVER]) -> None:
        self.socket = connection
        self.http = h11.Connection(role, max_incomplete_event_size=CHUNK)

    def receive(self) -> h11.Event | type[h11.NEED_DATA] | type[h11.PAUSED]:
        while (event := self.http.next_event()) is h11.NEED_DATA:
            self.http.receive_data(self.socket.recv(CHUNK))
        return event

    def send(self, event: h11.Event) -> None:
        if data := self.http.send(event):
            self.socket.sendall(data)

    def response(self) -> h11.Response:
        with suppress(OSError, h11.RemoteProtocolError):
            while isinstance(event := self.receive(), h11.InformationalResponse):
                pass
            if isinstance(event, h11.Response):
                return event
        raise Denied(502, "the server gave no HTTP answer")

    def pass_body(self, other: "_Peer") -> None:
        while isinstance(event := self.receive(), h11.Data):
            other.send(event)
        other.send(h11.EndOfMessage())


class _Way(NamedTuple):
    """A connection towards the target. If it leads to the upstream proxy, `upstream` is what to tell it."""

    server: _Peer
    upstream: Headers | None


def converse(connection: socket.socket, admit: Admit) -> None:
    """Serve a client to its end. `admit` finds the permit for a token, or for none."""
    client = _Peer(connection, h11.SERVER)
    try:
        connection.settimeout(IDLE_TIME)
        while isinstance(request := client.receive(), h11.Request):
            if not (permit := admit(_token(request))):
                raise Denied(407, "this token belongs to no cycle that flies here")
            with permit.holding(connection):
                if request.method == b"CONNECT":
                    _tunnel(client, request, permit)
                    return
                _forward(client, request, permit)
            if not client.http.our_state is client.http.their_state is h11.DONE:
                break
            client.http.start_next_cycle()
        _linger(connection)
    except (Denied, BadInput, h11.ProtocolError) as error:
        if client.http.our_state in (h11.IDLE, h11.SEND_RESPONSE):
            deny(
                connection,
                error if isinstance(error, Denied) else Denied(400, "ocomb cannot read this request"),
            )
            _linger(connection)


def deny(connection: socket.socket, denied: Denied) -> None:
    # The reason is in the status line too, which is all that most programs show of a failed tunnel.
    challenge = 'Proxy-Authenticate: Basic realm="ocomb"\r\n' if denied.status == 407 else ""
    connection.sendall(
        f"HTTP/1.1 {denied.status} {denied.why}\r\n{challenge}Content-Type: text/plain\r\n"
        f"Content-Length: {len(denied.why) + 1}\r\nConnection: close\r\n\r\n{denied.why}\n".encode()
    )


def _linger(connection: socket.socket) -> None:
    """To close with a request unread would reset the connection, and lose our answer (RFC 9112, 9.6)."""
    connection.shutdown(socket.SHUT_WR)
    connection.settimeout(LINGER_TIME)
    end = time.monotonic() + LINGER_TIME
    while connection.recv(CHUNK) and time.monotonic() < end:
        pass


def _token(request: h11.Request) -> str | None:
    for name, value in request.headers:
        if name == b"proxy-authorization":
            with suppress(ValueError):
                return base64.b64decode(value.partition(b" ")[2]).decode("ascii").partition(":")[2]
            return ""
    return None


@contextmanager
def _reach(permit: Permit, host: str, port: int) -> Iterator[_Way]:
    target = hosts.authority(host, port)
    upstream: Headers | None = None
    if (addresses := permit.route(host, port)) is None:
        proxy_host, port, login = wire.split_upstream(permit.terms.upstream_proxy or "")
        addresses = permit.look_up(proxy_host)
        upstream = [(b"Proxy-Authorization", b"Basic " + base64.b64encode(login))] if login else []
    with permit.dial(addresses, port, target) as connection:
        yield _Way(_Peer(connection, h11.CLIENT), upstream)


def _tunnel(client: _Peer, request: h11.Request, permit: Permit) -> None:
    host, port = hosts.split_authority(request.target.decode())
    if port is None:
        raise Denied(400, "CONNECT needs a port")
    with _reach(permit, host, port) as (server, upstream):
        if upstream is not None:
            target = hosts.authority(host, port).encode()
            server.send(h11.Request(method="CONNECT", target=target, headers=[(b"Host", target), *upstream]))
            server.send(h11.EndOfMessage())
            if (status := server.response().status_code) // 100 != 2:
                raise Denied(502, f"the upstream proxy answered {status}")
        client.socket.sendall(b"HTTP/1.1 200 Connection established\r\n\r\n" + server.http.trailing_data[0])
        early = client.http.trailing_data[0]
        relay(client.socket, server.socket, lambda: _opening(client.socket, early, permit, host, port))


def _opening(client: socket.socket, untrusted: bytes, permit: Permit, host: str, port: int) -> bytes:
    """The client's first bytes, once it is clear that they greet no other name."""
    try:
        for _ in range(MAX_HELLO_PIECES):
            with suppress(hello.Incomplete):
                names = [hosts.check_host(name.decode("ascii")) for name in hello.server_names(untrusted)]
                break
            if not (more := client.recv(CHUNK)):
                return b""
            untrusted += more
        else:
            raise ValueError
    except (ValueError, BadInput):
        permit.refuse(host, port, "its TLS hello is malformed")
        raise ConnectionAbortedError from None
    for name in names:
        if name != host and not hosts.allows(permit.net, name, port):
            permit.refuse(name, port, f"not in the net badge, but greeted in a tunnel to {host}")
            raise ConnectionAbortedError
    return untrusted


def _forward(client: _Peer, request: h11.Request, permit: Permit) -> None:
    if not (url := re.fullmatch(rb"(?i:http)://([^/?#]*)/?([^#]*)", request.target)):
        raise Denied(400, "this is a proxy: ask for an http:// address, or use CONNECT")
    host, port = hosts.split_authority(url[1].decode())
    # The server must hear the name that was judged, whatever the client's own Host says.
    name = hosts.authority(host, port).encode()
    with _reach(permit, host, port or 80) as (server, upstream):
        server.socket.settimeout(ANSWER_TIME)
        client.socket.settimeout(ANSWER_TIME)
        target = (b"/" if upstream is None else b"http://" + name + b"/") + url[2]
        headers = [(b"Host", name), *_end_to_end(request), *(upstream or ()), (b"Connection", b"close")]
        server.send(h11.Request(method=request.method, target=target, headers=headers))
        if client.http.they_are_waiting_for_100_continue:
            client.send(h11.InformationalResponse(status_code=100, headers=[]))
        # A server may answer and hang up before it has read the whole request.
        with suppress(BrokenPipeError, ConnectionResetError):
            client.pass_body(server)
        answer = server.response()
        client.send(
            h11.Response(status_code=answer.status_code, reason=answer.reason, headers=_end_to_end(answer))
        )
        server.pass_body(client)
    client.socket.settimeout(IDLE_TIME)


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
