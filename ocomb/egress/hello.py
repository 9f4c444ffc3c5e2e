"""The server name in a TLS ClientHello (RFC 8446 section 4.1.2, RFC 6066 section 3).

One address often serves many sites, so a tunnel to an allowed name could greet another. What looks
like TLS and is not a well-formed hello is refused, since a server might read it differently.
"""

MAX_HELLO = 1 << 16

_HANDSHAKE = 22
_OTHER_RECORDS = (20, 21, 23, 24)
_MAJOR_VERSION = 3
_CLIENT_HELLO = 1
_SERVER_NAME = 0


class Incomplete(Exception):
    """More bytes are needed."""


class _Reader:
    def __init__(self, data: bytes, when_short: type[Exception] = ValueError) -> None:
        self._data = data
        self._at = 0
        self._when_short = when_short

    def __bool__(self) -> bool:
        return self._at < len(self._data)

    def take(self, count: int) -> bytes:
        self._at += count
        if self._at > len(self._data):
            raise self._when_short
        return self._data[self._at - count : self._at]

    def number(self, width: int) -> int:
        return int.from_bytes(self.take(width))

    def vector(self, width: int) -> bytes:
        return self.take(self.number(width))


def server_names(untrusted: bytes) -> list[bytes]:
    """Every name that a tunnel's first bytes greet: none if they are not TLS. May raise ValueError."""
    start = _Reader(untrusted, Incomplete)
    if (record := start.number(1)) != _HANDSHAKE:
        if record in _OTHER_RECORDS and start.number(1) == _MAJOR_VERSION:
            raise ValueError
        return []
    hello = _Reader(_first_message(untrusted))
    hello.take(2 + 32)
    for width in (1, 2, 1):  # session, cipher suites, compression methods
        hello.vector(width)
    extensions = _Reader(hello.vector(2) if hello else b"")
    if hello:
        raise ValueError
    names = []
    while extensions:
        kind, body = extensions.number(2), _Reader(extensions.vector(2))
        while kind == _SERVER_NAME and body:
            entries = _Reader(body.vector(2))
            while entries:
                entries.take(1)
                names.append(entries.vector(2))
    return names


def _first_message(untrusted: bytes) -> bytes:
    """A hello may be cut into records anywhere."""
    records = _Reader(untrusted, Incomplete if len(untrusted) < MAX_HELLO else ValueError)
    message = bytearray()
    while len(message) < 4 + int.from_bytes(message[1:4]):
        if records.take(3)[0] != _HANDSHAKE:
            raise ValueError
        message += records.vector(2)
    if message[0] != _CLIENT_HELLO:
        raise ValueError
    return bytes(message[4 : 4 + int.from_bytes(message[1:4])])
