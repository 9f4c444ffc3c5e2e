"""The daemon's side of the egress service.

A grant keeps its listeners and hands them to the service only when somebody knocks, so a cycle that
uses no network never wakes it. If the service goes away, the next knock hands them over again.
"""

import asyncio
import logging
import socket
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from msgspec import Struct, structs

from ocomb import processes
from ocomb.egress import wire
from ocomb.errors import BadInput, Unavailable
from ocomb.hive import hosts, layout

PATIENCE = 20
RETRY_PAUSE = 0.25

log = logging.getLogger(__name__)


class Traffic(Struct, frozen=True):
    """Each `host:port` once, in order, with the reason for a refusal. `partial` if there were more."""

    reached: tuple[str, ...] = ()
    refused: dict[str, str] = {}
    partial: bool = False


def proxy_environment(token: str, port: int = hosts.PROXY_PORT) -> dict[str, str]:
    url = f"http://ocomb:{token}@127.0.0.1:{port}"
    # curl reads only the lower-case http_proxy, and some programs only the upper-case names.
    lower = {"http_proxy": url, "https_proxy": url, "no_proxy": "localhost,127.0.0.1,::1,[::1],0.0.0.0"}
    return lower | {name.upper(): value for name, value in lower.items()} | {"NODE_USE_ENV_PROXY": "1"}


class Egress:
    """With `managed`, systemd starts the service. Otherwise this daemon runs one of its own."""

    def __init__(self, managed: bool) -> None:
        self._managed = managed
        self._process: subprocess.Popen[bytes] | None = None
        self._private_address = b""

    async def grant(
        self,
        *,
        net: Sequence[str],
        token: str,
        proxy: socket.socket | None,
        local: Mapping[int, socket.socket] | None = None,
        upstream_proxy: str | None = None,
        on_refused: Callable[[str, str], None] = lambda target, reason: None,
    ) -> "Grant":
        """The listeners are duplicated. With no `proxy`, the way out is `Grant.port` on the host."""
        local = local or {}
        terms = wire.Terms(
            net=tuple(map(hosts.check_pattern, net)),
            token=token,
            on_host=proxy is None,
            local_ports=tuple(local),
            upstream_proxy=upstream_proxy,
        )
        _check(terms)
        grant = Grant(self, terms, [listener.dup() for listener in local.values()], on_refused)
        await grant.open(proxy)
        return grant

    def connect(self) -> socket.socket:
        if self._managed:
            return _connect(bytes(layout.runtime_folder() / wire.CONTROL_SOCKET))
        if self._process:
            with suppress(OSError):
                return _connect(self._private_address)
        self._stop_private()
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as control:
            control.bind("")
            control.listen()
            self._private_address = control.getsockname()
            argv = [sys.executable, "-P", "-m", "ocomb.egress", str(control.fileno())]
            self._process = processes.start(argv, pass_fds=[control.fileno()])
            return _connect(self._private_address)

    async def close(self) -> None:
        await asyncio.to_thread(self._stop_private)

    def _stop_private(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()
            self._process = None


def _check(terms: wire.Terms) -> None:
    if len(terms.local_ports) > wire.MAX_LOCAL_PORTS or len(wire.encode(terms)) > wire.MAX_MESSAGE:
        raise BadInput(
            f"a net badge holds up to {wire.MAX_LOCAL_PORTS} local ports and 64 KiB of names",
            "name fewer, or use *.example.org",
        )
    if terms.upstream_proxy:
        wire.split_upstream(terms.upstream_proxy)


def _connect(address: bytes) -> socket.socket:
    connection = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK)
    try:
        connection.connect(address)
        if not wire.is_ours(connection):
            raise PermissionError("another user holds its socket")
    except OSError:
        connection.close()
        raise
    return connection


class Grant:
    """One cycle's way out."""

    port = hosts.PROXY_PORT

    def __init__(
        self,
        egress: Egress,
        terms: wire.Terms,
        listeners: list[socket.socket],
        on_refused: Callable[[str, str], None],
    ) -> None:
        self._egress = egress
        self._terms = terms
        self._listeners = listeners
        self._on_refused = on_refused
        self._reached: dict[str, None] = {}
        self._refused: dict[str, str] = {}
        self._partial = False
        self._service: socket.socket | None = None
        self._closing = False

    async def open(self, proxy: socket.socket | None) -> None:
        if proxy:
            self._listeners.append(proxy.dup())
        elif not await self._claim_host_port():
            self._listeners.append(socket.create_server(("127.0.0.1", 0)))
            self.port = self._listeners[-1].getsockname()[1]
        for listener in self._listeners:
            listener.setblocking(False)
        self._task = asyncio.create_task(self._attend())

    def allow(self, pattern: str) -> None:
        """Widen the grant, from the next connection on."""
        terms = structs.replace(self._terms, net=(*self._terms.net, hosts.check_pattern(pattern)))
        _check(terms)
        self._terms = terms
        if self._service:
            with suppress(OSError):
                self._service.send(wire.encode(wire.Allow(terms.net[-1])))

    async def close(self) -> Traffic:
        """When this returns, the token and all its connections are dead."""
        self._closing = True
        try:
            if self._service:
                with suppress(OSError):
                    self._service.shutdown(socket.SHUT_WR)
                await asyncio.wait([self._task], timeout=PATIENCE)
            self._task.cancel()
            await asyncio.wait([self._task])
        finally:
            self._task.cancel()
            for listener in self._listeners:
                listener.close()
        return Traffic(tuple(self._reached), self._refused, self._partial)

    async def _claim_host_port(self) -> bool:
        """A token goes to the host's port only on the service's word that the port is its own."""
        with suppress(OSError, ValueError):
            self._service = self._hand_over()
            async with asyncio.timeout(PATIENCE):
                answer = await asyncio.get_running_loop().sock_recv(self._service, wire.MAX_MESSAGE)
            if answer and isinstance(report := wire.decode_report(answer), wire.Accepted) and report.port:
                self.port = report.port
                return True
        self._hang_up()
        return False

    def _hand_over(self) -> socket.socket:
        service = self._egress.connect()
        try:
            socket.send_fds(service, [wire.encode(self._terms)], [each.fileno() for each in self._listeners])
        except OSError:
            service.close()
            raise
        return service

    def _hang_up(self) -> None:
        if self._service:
            self._service.close()
            self._service = None

    async def _attend(self) -> None:
        loop = asyncio.get_running_loop()
        has_own_proxy = len(self._listeners) > len(self._terms.local_ports)
        failures = 0
        while self._service or not self._closing:
            try:
                if has_own_proxy:
                    await _knock(self._listeners)
                self._service = self._service or self._hand_over()
                while message := await loop.sock_recv(self._service, wire.MAX_MESSAGE):
                    failures = 0
                    self._record(wire.decode_report(message))
            except (OSError, Unavailable) as error:
                log.debug("lost the egress service: %s", error)
            finally:
                self._hang_up()
            if self._closing:
                return
            failures += 1
            if failures > 1:
                await asyncio.sleep(RETRY_PAUSE)
            if failures % 8 == 0:
                log.error("the egress service does not start; `ocomb doctor` says why")
                _turn_away(self._listeners)

    def _record(self, report: wire.Report) -> None:
        if isinstance(report, wire.Accepted):
            return
        known = self._reached if isinstance(report, wire.Reached) else self._refused
        if report.target in known:
            return
        if len(known) == wire.MAX_RECORDED:
            self._partial = True
        elif isinstance(report, wire.Reached):
            self._reached[report.target] = None
        else:
            self._refused[report.target] = report.reason
            asyncio.get_running_loop().call_soon(self._on_refused, report.target, report.reason)


async def _knock(listeners: Sequence[socket.socket]) -> None:
    loop = asyncio.get_running_loop()
    knocked = asyncio.Event()
    descriptors = [listener.fileno() for listener in listeners]
    for descriptor in descriptors:
        loop.add_reader(descriptor, knocked.set)
    try:
        await knocked.wait()
    finally:
        for descriptor in descriptors:
            loop.remove_reader(descriptor)


def _turn_away(listeners: Sequence[socket.socket]) -> None:
    """A program that nobody will serve should fail, and not hang."""
    for listener in listeners:
        with suppress(OSError):
            for _ in range(socket.SOMAXCONN):
                listener.accept()[0].close()
