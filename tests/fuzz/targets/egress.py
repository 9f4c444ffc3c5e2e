"""What a cell says to the proxy."""

import re
import ssl
from contextlib import suppress
from types import SimpleNamespace

from fuzz.target import pieces, target

from ocomb.egress import hello, proxy, wire
from ocomb.egress.permit import Denied, Network, Permit


def vector(width, data):
    return len(data).to_bytes(width) + data


def greeting(*names):
    """Short, and the same each time, unlike a library's."""
    entries = vector(2, b"".join(b"\0" + vector(2, name) for name in names))
    extensions = b"\0\0" + vector(2, entries) + b"\0\x0a" + vector(2, vector(2, b"\0\x17"))
    body = b"\3\3" + bytes(32) + vector(1, b"") + vector(2, b"\xc0\x2f") + vector(1, b"\0")
    return b"\1" + vector(3, body + vector(2, extensions))


def records(*parts):
    return b"".join(b"\x16\3\1" + vector(2, part) for part in parts)


def heard_by_openssl(data):
    heard, incoming, context = [], ssl.MemoryBIO(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.sni_callback = lambda _, name, __: heard.append(name)
    incoming.write(data)
    with suppress(ssl.SSLError):
        context.wrap_bio(incoming, ssl.MemoryBIO(), server_side=True).do_handshake()
    return [name.encode() for name in heard if name]


GREETING = greeting(b"example.org")
assert heard_by_openssl(records(GREETING)) == [b"example.org"]


@target(
    records(GREETING),
    records(GREETING[:2], GREETING[2:60], GREETING[60:]),
    records(greeting(b"example.org", b"other.example")),
    b"\x15\3\3\0\2\1\0" + records(GREETING),
    "SSH-2.0-x\r\n",
)
def tls_hello(data):
    """The proxy passes on whatever follows the first bytes that have a verdict."""
    seen = b""
    for piece in pieces(data):
        seen += piece
        try:
            names = hello.server_names(seen)
        except hello.Incomplete:
            assert len(seen) < hello.MAX_HELLO
        except ValueError:
            return
        else:
            if all(name.isascii() for name in names):
                assert set(heard_by_openssl(data)) <= set(names), "a server would hear another name"
            return


class Script:
    """A stream that never has to wait, on a loop that runs each task to its end."""

    def __init__(self, chunks):
        self.chunks, self.unread, self.heard = iter(chunks), b"", b""
        self.socket = SimpleNamespace(shutdown=lambda how: None)
        self.loop = self

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass

    async def receive(self, most=proxy.CHUNK, expected=False):
        assert most > 0
        unread = self.unread or next(self.chunks, b"")
        self.unread = unread[most:]
        return unread[:most]

    async def send(self, data):
        self.heard += data

    def cut(self):
        pass

    def spawn(self, task):
        with suppress(StopIteration):
            task.send(None)
            raise AssertionError("it waits")

    async def join(self, task):
        pass


class Outside(Network):
    def __init__(self):
        self.servers = []

    async def connect(self, address, port, timeout):
        assert (address, port) in (("11.0.0.1", 80), ("11.0.0.1", 443))
        self.servers.append(Script([b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n"]))
        return self.servers[-1]

    def is_this_machine(self, address):
        return False


class OneSite(Permit):
    async def look_up(self, host):
        assert host == "example.org", "a refused name was looked up"
        return ["11.0.0.1"]


def conversation(chunks):
    """The status of each answer, and what each server heard."""
    client, outside = Script(chunks), Outside()
    terms = wire.Terms(net=("example.org:80", "example.org:443"), token="t")
    permit = OneSite(terms, outside, lambda report: None)

    async def admit(token):
        if token not in (None, "t"):
            raise Denied(407, "a stranger")
        return permit

    with suppress(ConnectionAbortedError):
        client.spawn(proxy.serving(admit)(client))
    assert re.fullmatch(rb"(HTTP/1\.1 \d{3} [ -~]*\r\n([ -~]+\r\n)*\r\n([ -~]+\n)?)*", client.heard)
    return re.findall(rb"^HTTP/1.1 (\d+)", client.heard, re.M), [server.heard for server in outside.servers]


LOGIN = "Host: other.example\r\nProxy-Authorization: Basic eDp0\r\n"


@target(
    f"CONNECT example.org:443 HTTP/1.1\r\n{LOGIN}\r\n",
    b"CONNECT EXAMPLE.org.:443 HTTP/1.0\n\n" + records(greeting(b"other.example")),
    "CONNECT [::ffff:127.0.0.1]:443 HTTP/1.0\r\n\r\nCONNECT 0x7f.1:80 HTTP/1.0\r\n\r\n",
    f"GET http://example.org/?q HTTP/1.1\r\n{LOGIN}Connection: x\r\nX: 1\r\n\r\n"
    f"CONNECT example.org:80 HTTP/1.1\r\n{LOGIN}\r\nearly",
    f"POST http://example.org:80 HTTP/1.1\r\n{LOGIN}Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n"
    f"2\r\nab\r\n0\r\n\r\nGET http://other.example/ HTTP/1.1\r\n{LOGIN}\r\n",
)
def proxy_request(data):
    # From 64 KiB a burst is spliced, which takes real sockets.
    data = data[: proxy.CHUNK - 1]
    statuses, heard = conversation([data])
    assert bool(statuses) == bool(data), "it got no answer"
    assert conversation(pieces(data))[0] == statuses
    if b"CONNECT " not in data:
        for request in heard:
            head = request.partition(b"\r\n\r\n")[0].lower()
            assert re.findall(rb"\nhost: ([^:\r]*)", head) == [b"example.org"] or not request
            assert b"\nproxy-authorization:" not in head
            assert b"\ncontent-length:" not in head or b"\ntransfer-encoding:" not in head
