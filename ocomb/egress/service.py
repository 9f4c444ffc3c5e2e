"""The service's main thread: it takes grants, accepts connections, and gives each a thread."""

import hmac
import selectors
import socket
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial

from msgspec import DecodeError

from ocomb.egress import proxy, wire
from ocomb.egress.permit import MAX_CONNECTIONS, Denied, Network, Permit
from ocomb.egress.relay import in_thread, relay
from ocomb.hive import hosts

IDLE_TIME = 60
# After a restart, a client on the host's port may be back before its daemon is.
REJOIN_TIME = 5

Serve = Callable[[socket.socket], None]


class Service:
    """`port` listens on the host's loopback, where only a token says whose a connection is."""

    def __init__(self, control: socket.socket, port: socket.socket | None, network: Network) -> None:
        self._network = network
        self._selector = selectors.DefaultSelector()
        self._grants: dict[socket.socket, ExitStack] = {}
        self._on_host: tuple[Permit, ...] = ()
        self._joined = threading.Condition()
        self._settled = time.monotonic() + REJOIN_TIME
        self._port = port.getsockname()[1] if port else None
        self._watch(control, partial(self._accept_daemon, control))
        if port:
            self._listen(
                port, threading.Semaphore(MAX_CONNECTIONS), partial(proxy.converse, admit=self._admit)
            )

    def run(self, idle_time: float = IDLE_TIME) -> None:
        """Return once there has been no grant for `idle_time`."""
        while ready := self._selector.select(None if self._grants else idle_time):
            for key, _ in ready:
                # An earlier event of this round may have closed it.
                if self._selector.get_map().get(key.fd) is key:
                    key.data()

    def _watch(self, watched: socket.socket, on_readable: Callable[[], None]) -> None:
        watched.setblocking(False)
        self._selector.register(watched, selectors.EVENT_READ, on_readable)

    def _listen(self, listener: socket.socket, room: threading.Semaphore, serve: Serve) -> None:
        self._watch(listener, partial(_accept_client, listener, room, serve))

    def _accept_daemon(self, control: socket.socket) -> None:
        with suppress(OSError):
            daemon = control.accept()[0]
            if not wire.is_ours(daemon):
                daemon.close()
                return
            # Room for every report that a grant can make, so that a busy daemon blocks nobody.
            daemon.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 20)
            self._grants[daemon] = undo = ExitStack()
            undo.enter_context(daemon)
            undo.callback(self._selector.unregister, daemon)
            self._watch(daemon, partial(self._begin, daemon))

    def _begin(self, daemon: socket.socket) -> None:
        undo = self._grants[daemon]

        def report(event: wire.Report) -> None:
            daemon.send(wire.encode(event))

        try:
            message, descriptors, _, _ = socket.recv_fds(daemon, wire.MAX_MESSAGE, wire.MAX_LOCAL_PORTS + 1)
            listeners = [undo.enter_context(socket.socket(fileno=each)) for each in descriptors]
            permit = Permit(wire.decode_terms(message), self._network, report)
            undo.callback(permit.revoke)
            servers = [partial(_serve_local, permit, port) for port in permit.terms.local_ports]
            servers.append(partial(_serve_proxy, permit))
            for listener, serve in zip(listeners, servers, strict=False):
                self._listen(listener, permit.room, serve)
                undo.callback(self._selector.unregister, listener)
            wants_port = permit.terms.on_host and len(listeners) < len(servers)
            if wants_port:
                with self._joined:
                    self._on_host += (permit,)
                    self._joined.notify_all()
                undo.callback(self._forget, permit)
            report(wire.Accepted(self._port if wants_port else None))
        except (OSError, DecodeError):
            self._end(daemon)
        else:
            self._selector.modify(daemon, selectors.EVENT_READ, partial(self._hear, daemon, permit))

    def _hear(self, daemon: socket.socket, permit: Permit) -> None:
        try:
            permit.net += (wire.decode_allow(daemon.recv(wire.MAX_MESSAGE)).pattern,)
        except (OSError, DecodeError):
            self._end(daemon)

    def _end(self, daemon: socket.socket) -> None:
        self._grants.pop(daemon).close()

    def _forget(self, permit: Permit) -> None:
        self._on_host = tuple(other for other in self._on_host if other is not permit)

    def _admit(self, token: str | None) -> Permit | None:
        def find() -> Permit | None:
            return next((permit for permit in self._on_host if _is_token_of(permit, token)), None)

        with self._joined:
            return self._joined.wait_for(find, self._settled - time.monotonic() if token else 0)


def _is_token_of(permit: Permit, token: str | None) -> bool:
    return bool(token and hmac.compare_digest(token.encode(), permit.terms.token.encode()))


def _accept_client(listener: socket.socket, room: threading.Semaphore, serve: Serve) -> None:
    try:
        client = listener.accept()[0]
    except OSError:
        return

    def job() -> None:
        with client:
            try:
                with suppress(OSError, Denied):
                    client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    serve(client)
            finally:
                room.release()

    if room.acquire(blocking=False):
        try:
            in_thread(job)
            return
        except BlockingIOError:
            room.release()
    with client, suppress(OSError):
        client.setblocking(False)
        proxy.deny(client, Denied(503, f"ocomb allows a cycle {MAX_CONNECTIONS} connections at once"))


def _serve_proxy(permit: Permit, client: socket.socket) -> None:
    def admit(token: str | None) -> Permit | None:
        # A listener in a cell is proof enough, which spares programs that cannot send a password.
        trusted = token is None and not permit.terms.on_host
        return permit if trusted or _is_token_of(permit, token) else None

    with permit.holding(client):
        proxy.converse(client, admit)


def _serve_local(permit: Permit, port: int, client: socket.socket) -> None:
    addresses = permit.route(hosts.LOCALHOST, port) or []
    with (
        permit.holding(client),
        permit.dial(addresses, port, hosts.authority(hosts.LOCALHOST, port)) as server,
    ):
        relay(client, server)
