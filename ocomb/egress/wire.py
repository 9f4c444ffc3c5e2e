"""What a daemon and the service say to each other.

Each grant has a SOCK_SEQPACKET connection of its own and lives as long as that does, so a daemon that
dies leaves no token behind. The daemon sends `Terms` with the listeners, then any number of `Allow`.
"""

import os
import socket
import struct
from contextlib import suppress
from typing import Literal
from urllib.parse import unquote_to_bytes, urlsplit

from msgspec import Struct, json

from ocomb.errors import BadInput, BadSettings
from ocomb.hive.hosts import split_authority

CONTROL_SOCKET = "egress.sock"
MAX_MESSAGE = 1 << 16
MAX_LOCAL_PORTS = 64
MAX_RECORDED = 100


class Terms(Struct, frozen=True, kw_only=True, tag=True):
    """The descriptors are a listener for each local port, then the proxy's unless it is the host's port."""

    version: Literal[1] = 1
    net: tuple[str, ...]
    token: str
    on_host: bool = False
    local_ports: tuple[int, ...] = ()
    upstream_proxy: str | None = None


class Allow(Struct, frozen=True, tag=True):
    pattern: str


class Accepted(Struct, frozen=True, tag=True):
    """`port` is the host's port that now knows the token, if that was asked for and the service has one."""

    port: int | None


class Reached(Struct, frozen=True, tag=True):
    target: str


class Refused(Struct, frozen=True, tag=True):
    target: str
    reason: str


Report = Accepted | Reached | Refused

encode = json.encode
decode_terms = json.Decoder(Terms).decode
decode_allow = json.Decoder(Allow).decode
decode_report = json.Decoder(Report).decode


def is_ours(connection: socket.socket) -> bool:
    _, uid, _ = struct.unpack("iII", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    return bool(uid == os.getuid())


def split_upstream(url: str) -> tuple[str, int, bytes]:
    """A proxy's host, port and `user:password`. An error quotes nothing, because of the password."""
    with suppress(ValueError, BadInput):
        parts = urlsplit(url)
        login, _, authority = parts.netloc.rpartition("@")
        host, port = split_authority(authority)
        if parts.scheme == "http" and parts.path in ("", "/"):
            return host, port or 80, unquote_to_bytes(login)
    raise BadSettings("upstream_proxy is malformed", "in hive.toml, write http://[USER:PASSWORD@]HOST:PORT")
