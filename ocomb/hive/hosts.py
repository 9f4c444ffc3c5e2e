"""The one host parser, and the patterns of a `net` badge.

Every spelling of a host becomes one normal form before it is compared, looked up or shown: lower
case, no final dot, IDNA as ASCII, an address as its shortest text, and `localhost` for 127.0.0.1 and ::1.

    example.org             any port, at a public address
    *.example.org[:443]     the names below it, at a public address
    example.org:5432        that port, at any address: the only way to a private one
    example.org:443/public  that port, at a public address: what `*` leaves of the line above
    *                       the open web
"""

import re
import socket
from collections.abc import Iterable
from functools import lru_cache
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address
from typing import NamedTuple

from ocomb.errors import BadInput

OPEN_WEB = "*"
LOCALHOST = "localhost"
PROXY_PORT = 18802
GATEWAY_PORT = 18803

_PUBLIC_ONLY = "/public"
_SPELLINGS = "write it as example.org, example.org:443, *.example.org, localhost:5432, or * for the open web"

# `ipaddress.is_global` changes between Python versions, and passes multicast and wrapped addresses.
# fmt: off
_SPECIAL_V4 = tuple(map(IPv4Network, (
    "0.0.0.0/8", "10.0.0.0/8", "100.64.0.0/10", "127.0.0.0/8", "168.63.129.16/32", "169.254.0.0/16",
    "172.16.0.0/12", "192.0.0.0/24", "192.0.2.0/24", "192.88.99.0/24", "192.168.0.0/16", "198.18.0.0/15",
    "198.51.100.0/24", "203.0.113.0/24", "224.0.0.0/3",
)))
# fmt: on
_SPECIAL_V6 = tuple(map(IPv6Network, ("2001::/23", "2001:db8::/32", "2002::/16", "3fff::/20")))
_UNICAST_V6 = IPv6Network("2000::/3")
_NAT64 = IPv6Network("64:ff9b::/96")


def address_of(host: str) -> IPv4Address | IPv6Address | None:
    """The address that a normal host spells, or None for a name."""
    return ip_address(host) if ":" in host or host.rpartition(".")[2].isdigit() else None


@lru_cache(maxsize=256)
def is_public(address: str) -> bool:
    parsed = ip_address(address)
    if isinstance(parsed, IPv6Address):
        if not (parsed.ipv4_mapped or parsed in _NAT64):
            return parsed in _UNICAST_V6 and not any(parsed in network for network in _SPECIAL_V6)
        parsed = IPv4Address(parsed.packed[-4:])
    return not any(parsed in network for network in _SPECIAL_V4)


def is_inward(host: str) -> bool:
    """Whether the spelling alone shows that a normal host is not public."""
    return host == LOCALHOST or (address_of(host) is not None and not is_public(host))


def check_host(untrusted: str) -> str:
    """The normal form of a name or an address. An IPv6 address comes in brackets and leaves without."""
    try:
        host = _normal_host(untrusted)
    except (ValueError, OSError):
        raise BadInput(f"{untrusted[:300]!r} is not a host name or address", _SPELLINGS) from None
    return LOCALHOST if host in ("127.0.0.1", "::1") else host


def _normal_host(text: str) -> str:
    if re.fullmatch(r"\[[0-9A-Fa-f:.]+\]", text):
        address = IPv6Address(text[1:-1])
        return str(address.ipv4_mapped or address)
    if not text.isascii():
        import idna

        text = idna.encode(text, uts46=True).decode()
    name = text.lower().removesuffix(".")
    if len(name) > 253 or not re.fullmatch(r"(?:[a-z0-9_-]{1,63}\.)*[a-z0-9_-]{1,63}", name):
        raise ValueError
    # The resolver reads 0x7f.1, 017700000001 and 2130706433 as addresses, so we must too.
    if re.fullmatch(r"[0-9]+|0x[0-9a-f]*", name.rpartition(".")[2]):
        return socket.inet_ntoa(socket.inet_aton(name))
    return name


def split_authority(untrusted: str) -> tuple[str, int | None]:
    """`host[:port]` as a normal host, and the port if there is one."""
    host, colon, port = untrusted.rpartition(":")
    if not colon or untrusted.endswith("]"):
        return check_host(untrusted), None
    if not re.fullmatch(r"[0-9]{1,5}", port) or not 0 < int(port) < 65536:
        raise BadInput(f"{untrusted[:300]!r} has no port from 1 to 65535", _SPELLINGS)
    return check_host(host), int(port)


def authority(host: str, port: int | None) -> str:
    return (f"[{host}]" if ":" in host else host) + (f":{port}" if port else "")


class _Pattern(NamedTuple):
    host: str
    port: int | None
    private: bool

    def __str__(self) -> str:
        exact = self.port and not self.host.startswith("*")
        return authority(self.host, self.port) + (_PUBLIC_ONLY if exact and not self.private else "")

    def names(self, host: str) -> bool:
        """`host` may be a wildcard itself."""
        if not self.host.startswith("*"):
            return host == self.host
        return host.endswith(self.host[1:]) and not is_inward(host)


@lru_cache(maxsize=1024)
def _parse(text: str) -> _Pattern:
    if text == OPEN_WEB:
        return _Pattern(OPEN_WEB, None, False)
    if url := re.match(r"[A-Za-z+]+://(?:[^/@]*@)?([^/?#]+)", text):
        raise BadInput("a net badge names a host, not a URL", f"write {check_pattern(url[1])}")
    host, port = split_authority(text.removeprefix("*.").removesuffix(_PUBLIC_ONLY))
    if text.startswith("*."):
        if "." not in host or address_of(host):
            raise BadInput(f"{text!r} is not a domain's subdomains", _SPELLINGS)
        return _Pattern(f"*.{host}", port, False)
    private = port is not None and not text.endswith(_PUBLIC_ONLY)
    if is_inward(host) and not private:
        raise BadInput(f"{text!r} is private, so it needs a port", f"write {authority(host, port or 8080)}")
    if host == LOCALHOST and port in (PROXY_PORT, GATEWAY_PORT):
        raise BadInput(f"port {port} is ocomb's own", "move that server to another port")
    return _Pattern(host, port, private)


def check_pattern(text: str) -> str:
    return str(_parse(text))


def allows(patterns: Iterable[str], host: str, port: int, *, private: bool = False) -> bool:
    """Whether a normal `host` may be reached. With `private`: even at an address that is not public."""
    return any(
        pattern.names(host) and pattern.port in (None, port) and (pattern.private or not private)
        for pattern in map(_parse, patterns)
    )


def intersect(ours: Iterable[str], theirs: Iterable[str]) -> tuple[str, ...]:
    """Patterns that allow exactly what both lists allow."""
    others = tuple(map(_parse, theirs))
    shared = (_overlap(one, other) for one in map(_parse, ours) for other in others)
    return tuple(dict.fromkeys(str(pattern) for pattern in shared if pattern))


def _overlap(one: _Pattern, other: _Pattern) -> _Pattern | None:
    if not one.names(other.host):
        one, other = other, one
    if not one.names(other.host) or (one.port and other.port and one.port != other.port):
        return None
    return _Pattern(other.host, one.port or other.port, one.private and other.private)


def local_ports(patterns: Iterable[str]) -> tuple[int, ...]:
    """The ports of the host's loopback that answer at the same address in the cell."""
    return tuple(sorted({port for host, port, _ in map(_parse, patterns) if host == LOCALHOST and port}))
