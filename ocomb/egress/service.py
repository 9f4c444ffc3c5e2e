"""The service's main thread: it takes grants, and gives each its own loop, so that none stalls another."""

import hmac
import selectors
import socket
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial

from msgspec import DecodeError

from ocomb.egress import loop, proxy, wire
from ocomb.egress.loop import FOREVER, READ, WRITE, Loop, Stream
from ocomb.egress.permit import Denied, Network, Permit
from ocomb.egress.proxy import Serve
from ocomb.egress.relay import relay
from ocomb.hive import hosts

MAX_CONNECTIONS = 512
IDLE_TIME = 60
# After a restart, a client on the host's port may be back before its daemon is.
REJOIN_TIME = 5
REST_TIME = 0.1

_STRANGER = "this token belongs to no cycle that flies here"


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
            Loop(_Room().attend(port, proxy.serving(self._admit)))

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

    def _accept_daemon(self, control: socket.socket) -> None:
        try:
            daemon = control.accept()[0]
        except OSError:
            time.sleep(REST_TIME)  # With no descriptor to spare, it stays readable.
            return
        with suppress(OSError):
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
            servers: list[Serve] = [partial(_serve_local, permit, port) for port in permit.terms.local_ports]
            servers.append(proxy.serving(partial(_admit_own, permit)))
            undo.callback(Loop(*map(_Room().attend, listeners, servers)).stop)
            undo.callback(permit.revoke)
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

    async def _admit(self, token: str | None) -> Permit:
        def find() -> Permit | None:
            return next((permit for permit in self._on_host if _is_token_of(permit, token)), None)

        def await_daemon() -> Permit | None:
            with self._joined:
                return self._joined.wait_for(find, self._settled - time.monotonic())

        may_rejoin = token and time.monotonic() < self._settled
        if permit := find() or (may_rejoin and await loop.current().in_thread(await_daemon)):
            return permit
        raise Denied(407, _STRANGER)


async def _admit_own(permit: Permit, token: str | None) -> Permit:
    # A listener in a cell is proof enough, which spares programs that cannot send a password.
    if (token is None and not permit.terms.on_host) or _is_token_of(permit, token):
        return permit
    raise Denied(407, _STRANGER)


def _is_token_of(permit: Permit, token: str | None) -> bool:
    return bool(token and hmac.compare_digest(token.encode(), permit.terms.token.encode()))


class _Room:
    """Listeners that share one limit."""

    def __init__(self) -> None:
        self._free = MAX_CONNECTIONS

    async def attend(self, listener: socket.socket, serve: Serve) -> None:
        with Stream(listener) as door:
            while True:
                await door.ready(READ, FOREVER)
                try:
                    client = Stream(listener.accept()[0])
                except (BlockingIOError, ConnectionError):
                    pass
                except OSError:
                    # With no descriptor to spare the listener stays readable. It is never writable.
                    with suppress(TimeoutError):
                        await door.ready(WRITE, REST_TIME)
                else:
                    door.loop.spawn(self._host(client, serve))

    async def _host(self, client: Stream, serve: Serve) -> None:
        self._free -= 1
        try:
            if self._free >= 0:
                client.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                await serve(client)
            else:
                full = Denied(503, f"ocomb allows a cycle {MAX_CONNECTIONS} connections at once")
                client.socket.send(proxy.denial(full))
        except (OSError, Denied):
            pass
        finally:
            self._free += 1
            client.close()


async def _serve_local(permit: Permit, port: int, client: Stream) -> None:
    addresses = await permit.route(hosts.LOCALHOST, port) or []
    server = await permit.dial(addresses, port, hosts.authority(hosts.LOCALHOST, port))
    with server, permit.holding(client), permit.holding(server):
        await relay(client, server)
