"""A grant as the service holds it: what it may reach, what it has reached, and its open connections.

A name is judged before it is looked up, looked up once, and then only the judged addresses are dialled.
"""

import errno
import os
import socket
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache

from ocomb.egress import loop, wire
from ocomb.egress.loop import WRITE, Stream
from ocomb.hive import hosts

DIAL_TIME = 30
DIAL_TIME_WITH_ALTERNATIVES = 4

_allows = lru_cache(maxsize=256)(hosts.allows)


class Denied(Exception):
    """Becomes the proxy's answer. `why` is printable ASCII."""

    def __init__(self, status: int, why: str) -> None:
        super().__init__(why)
        self.status = status
        self.why = why


class Network:
    """The only code that touches the outside."""

    def resolve(self, name: str) -> list[str]:
        found = socket.getaddrinfo(name.encode(), None, type=socket.SOCK_STREAM)
        return [str(address[0]) for *_, address in found]

    async def connect(self, address: str, port: int, timeout: float) -> Stream:
        connection = Stream(socket.socket(_family(address)))
        connection.timeout = DIAL_TIME
        try:
            connection.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            # Asking again tells how it went, and a server on this machine has answered by then.
            while error := connection.socket.connect_ex((address, port)):
                if error == errno.EALREADY:
                    await connection.ready(WRITE, timeout)
                elif error != errno.EINPROGRESS:
                    raise OSError(error, os.strerror(error))
        except BaseException:
            connection.close()
            raise
        return connection

    def is_this_machine(self, address: str) -> bool:
        """Its own public address leads to its servers from behind the firewall. This sends nothing."""
        with suppress(OSError), socket.socket(_family(address), socket.SOCK_DGRAM) as route:
            route.connect((address, 9))
            return bool(route.getsockname()[0] == route.getpeername()[0])
        return False


def _family(address: str) -> int:
    return socket.AF_INET6 if ":" in address else socket.AF_INET


class Permit:
    def __init__(self, terms: wire.Terms, network: Network, report: Callable[[wire.Report], None]) -> None:
        self.terms = terms
        self.net = terms.net
        self._network = network
        self._report = report
        self._lock = threading.Lock()
        self._open: list[Stream] = []
        self._revoked = False
        self._reported: dict[type, set[str]] = {wire.Reached: set(), wire.Refused: set()}

    def revoke(self) -> None:
        with self._lock:
            self._revoked = True
            for connection in self._open:
                connection.cut()

    @contextmanager
    def holding(self, connection: Stream) -> Iterator[None]:
        """`connection` ends when the permit does."""
        with self._lock:
            self._check_alive()
            self._open.append(connection)
        try:
            yield
        finally:
            with self._lock:
                self._open.remove(connection)

    def allows(self, host: str, port: int, *, private: bool = False) -> bool:
        return _allows(self.net, host, port, private=private)

    async def route(self, host: str, port: int) -> list[str] | None:
        """The addresses to dial, or None for the upstream proxy."""
        if not self.allows(host, port):
            raise self.refuse(host, port, "not in the net badge")
        try:
            found = await self.look_up(host)
        except Denied:
            # Behind a proxy, often nobody else can resolve public names.
            if self.terms.upstream_proxy:
                return None
            raise
        public = [each for each in found if hosts.is_public(each) and not self._network.is_this_machine(each)]
        if public != found and self.allows(host, port, private=True):
            return found
        if not public or (self.terms.upstream_proxy and public != found):
            raise self.refuse(
                host, port, "a private address, and the net badge does not name it with its port"
            )
        return None if self.terms.upstream_proxy else public

    async def look_up(self, host: str) -> list[str]:
        if host == hosts.LOCALHOST:
            return ["127.0.0.1", "::1"]
        if hosts.address_of(host):
            return [host]
        try:
            return await loop.current().in_thread(lambda: self._network.resolve(host))
        except OSError:
            raise Denied(502, f"{host} has no address") from None

    async def dial(self, addresses: Sequence[str], port: int, target: str) -> Stream:
        """A connection to the first address that answers, recorded as one to `target`."""
        for remaining, address in zip(reversed(range(len(addresses))), addresses, strict=True):
            self._check_alive()
            try:
                patience = DIAL_TIME_WITH_ALTERNATIVES if remaining else DIAL_TIME
                connection = await self._network.connect(address, port, patience)
            except OSError:
                continue
            try:
                self._record(wire.Reached(target))
            except OSError:
                connection.close()
                raise
            return connection
        raise Denied(502, f"no answer from {target}")

    def refuse(self, host: str, port: int, reason: str) -> Denied:
        target = hosts.authority(host, port)
        self._record(wire.Refused(target, reason))
        return Denied(403, f"ocomb refused {target}: {reason}")

    def _record(self, event: wire.Reached | wire.Refused) -> None:
        with self._lock:
            self._check_alive()
            known = self._reported[type(event)]
            # One more than the daemon keeps, so that it knows its list is partial.
            if event.target not in known and len(known) <= wire.MAX_RECORDED:
                self._report(event)
                known.add(event.target)

    def _check_alive(self) -> None:
        if self._revoked:
            raise ConnectionAbortedError
