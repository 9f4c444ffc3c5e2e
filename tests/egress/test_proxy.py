"""The real service and client, with a resolver and a dialler that lead only to our own servers."""

import asyncio
import base64
import errno
import gc
import http.client
import json
import os
import select
import socket
import socketserver
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import pytest
from farside import Echo, Web, client_hello, serving
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from ocomb.egress import permit, proxy, service, wire
from ocomb.egress.client import Egress, Traffic
from ocomb.egress.service import Service
from ocomb.errors import BadInput, BadSettings

PUBLIC, OWN = "11.0.0.1", "11.0.0.2"
ECHO, WEB, UPSTREAM = 443, 80, 3128


class Pretend(permit.Network):
    def __init__(self, ports):
        self.ports, self.looked_up, self.dialled = ports, [], []
        self.names = {
            "example.org": [PUBLIC],
            "other.example": [PUBLIC],
            "inside.example.org": ["10.0.0.1"],
            "mixed.example.org": ["127.0.0.1", PUBLIC],
            "self.example.org": [OWN],
            "proxy.example": ["10.0.0.9"],
        }

    def resolve(self, name):
        self.looked_up.append(name)
        if name not in self.names:
            raise socket.gaierror
        return self.names[name]

    def connect(self, address, port, timeout):
        self.dialled.append((address, port))
        if port not in self.ports:
            raise ConnectionRefusedError
        return super().connect("127.0.0.1", self.ports[port], timeout)

    def is_this_machine(self, address):
        return address == OWN


class Upstream(socketserver.StreamRequestHandler):
    def handle(self):
        head = b"".join(iter(self.rfile.readline, b"\r\n"))
        self.server.heard.append(head)
        self.wfile.write(
            b"HTTP/1.1 403 No\r\n\r\n" if b"barred" in head else b"HTTP/1.1 200 OK\r\n\r\nupstream"
        )


class World(Egress):
    """A daemon's side on an event loop of its own, wired to a service in this process."""

    def __init__(self, stack, folder):
        super().__init__(managed=False)
        self.stack, self.refusals, self.handovers = stack, [], 0
        self.echo = stack.enter_context(serving(Echo))
        self.upstream = stack.enter_context(serving(Upstream))
        web = stack.enter_context(serving(Web, folder=folder))
        self.network = Pretend({ECHO: self.echo.port, WEB: web.port, UPSTREAM: self.upstream.port})
        self.control = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self.control.bind("")
        self.control.listen()
        self.host_port = socket.create_server(("127.0.0.1", 0))
        self.service = Service(self.control, self.host_port, self.network)
        self.service._settled = 0
        threading.Thread(target=self.service.run, daemon=True).start()
        self.loop = asyncio.new_event_loop()
        threading.Thread(target=self.loop.run_forever, daemon=True).start()
        stack.callback(self.loop.call_soon_threadsafe, self.loop.stop)

    def connect(self):
        self.handovers += 1
        connection = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK)
        connection.connect(self.control.getsockname())
        return connection

    def wait(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self.loop).result(60)

    def cycle(self, *net, token="t", on_host=False, **options):
        with socket.create_server(("127.0.0.1", 0)) as listener:
            options |= {
                "proxy": None if on_host else listener,
                "on_refused": lambda *why: self.refusals.append(why),
            }
            grant = self.wait(self.grant(net=net, token=token, **options))
            cycle = Cycle(self, grant, grant.port if on_host else listener.getsockname()[1], token)
        self.stack.callback(cycle.end)
        return cycle


class Cycle:
    def __init__(self, world, grant, port, token):
        self.world, self.grant, self.port, self.token = world, grant, port, token

    def end(self):
        return self.world.wait(self.grant.close())

    def send(self, data):
        connection = self.world.stack.enter_context(socket.create_connection(("127.0.0.1", self.port), 60))
        connection.sendall(data)
        return connection

    def ask(self, line, *, token=..., extra=b""):
        token = self.token if token is ... else token
        login = (
            ""
            if token is None
            else f"Proxy-Authorization: Basic {base64.b64encode(f'x:{token}'.encode()).decode()}\r\n"
        )
        connection = self.send(f"{line} HTTP/1.1\r\nHost: x\r\n{login}\r\n".encode() + extra)
        head = b""
        while not head.endswith(b"\r\n\r\n") and (byte := connection.recv(1)):
            head += byte
        return int(head[9:12]), connection

    def status(self, target, **options):
        """Of a tunnel, which a plain request must equal."""
        tunnel = self.ask(f"CONNECT {target}:{WEB}", **options)[0]
        assert self.ask(f"GET http://{target}/", **options)[0] == tunnel
        return tunnel

    def tunnel(self, target=f"example.org:{ECHO}", **options):
        status, connection = self.ask(f"CONNECT {target}", **options)
        assert status == 200
        return connection


def rest(connection):
    data = b""
    with suppress(ConnectionResetError):
        while more := connection.recv(1 << 20):
            data += more
    return data


def echoes(connection, data=b"ping"):
    connection.sendall(data)
    return connection.recv(len(data), socket.MSG_WAITALL) == data


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.fixture
def world(tmp_path):
    with ExitStack() as stack:
        yield World(stack, tmp_path)


def test_a_cycle_that_uses_no_network_never_wakes_the_service(world):
    assert world.cycle("example.org").end() == Traffic()
    assert world.handovers == 0


def test_every_spelling_gets_one_verdict(world):
    cycle = world.cycle("example.org", PUBLIC)
    for host in ("example.org", "EXAMPLE.ORG.", "11.1", "0xb.0.0.1", "184549377", "[::ffff:11.0.0.1]"):
        assert cycle.status(host) == 200
    assert cycle.end() == Traffic(reached=("example.org:80", "11.0.0.1:80"))


@pytest.mark.parametrize("net", [(), ("example.org",), ("other.example:443",), ("*.other.example",)])
def test_a_refused_name_is_never_looked_up(world, net):
    cycle = world.cycle(*net)
    assert cycle.status("Other.Example.") == 403
    assert (
        rest(cycle.ask("GET http://other.example/")[1])
        == b"ocomb refused other.example:80: not in the net badge\n"
    )
    assert cycle.end() == Traffic(refused={"other.example:80": "not in the net badge"})
    assert world.refusals == [("other.example:80", "not in the net badge")]
    assert world.network.looked_up == world.network.dialled == []


@pytest.mark.parametrize(
    "host", ["inside.example.org", "self.example.org", "localhost", "127.1", "[::1]", "10.1"]
)
def test_a_private_address_needs_its_very_host_and_port(world, host):
    wide = ["*", "*.example.org:80", "inside.example.org", "self.example.org", f"{host}:81"]
    assert world.cycle(*wide).status(host) == 403
    assert world.network.dialled == []
    assert world.cycle(f"{host}:80").status(host) == 200


def test_a_name_is_resolved_once_and_only_its_public_addresses_are_dialled(world):
    assert echoes(world.cycle("*").tunnel("mixed.example.org:443"))
    assert world.network.looked_up == ["mixed.example.org"]
    assert world.network.dialled == [(PUBLIC, 443)]


def test_the_machine_knows_its_own_address():
    assert permit.Network().is_this_machine("127.0.0.1")
    assert not permit.Network().is_this_machine("127.0.0.2")


def test_failures_beyond_the_proxy_are_no_refusals(world):
    cycle = world.cycle("*")
    assert cycle.status("nowhere.example") == cycle.ask("CONNECT example.org:9")[0] == 502
    assert cycle.ask("GET http://example.org:443/")[0] == 502
    assert cycle.end().refused == {}


@pytest.mark.parametrize(
    "line",
    [
        "GET /",
        "CONNECT example.org",
        "GET https://example.org/",
        "GET http://example.org@other.example/",
        "?",
    ],
)
def test_a_malformed_request_is_answered(world, line):
    assert world.cycle("*").ask(line)[0] == 400
    assert world.network.looked_up == []


def test_mangled_requests_reach_nothing_else(world):
    cycle = world.cycle("example.org:80")
    words = [
        "GET ",
        "CONNECT ",
        "http://",
        "example.org",
        "other.example",
        ":80",
        "@",
        "/",
        "\\",
        "#",
        "\r\n",
        ".",
    ]

    @settings(derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
    @given(
        st.sampled_from(["GET http://", "CONNECT ", ""]),
        st.lists(st.sampled_from(words) | st.text(max_size=2)),
    )
    def attempt(start, pieces):
        with cycle.send(f"{start}{''.join(pieces)} HTTP/1.0\r\n\r\n".encode()) as connection:
            assert connection.recv(9, socket.MSG_WAITALL) == b"HTTP/1.1 "

    attempt()
    assert set(world.network.looked_up) <= {"example.org"}


def test_a_hello_for_another_name_closes_the_tunnel(world):
    cycle = world.cycle("example.org")
    stray = client_hello("other.example")
    piecemeal = cycle.tunnel(extra=stray[:3])
    piecemeal.sendall(stray[3:])
    assert rest(piecemeal) == rest(cycle.tunnel(extra=stray)) == b""
    assert rest(cycle.tunnel(extra=b"\x15\x03\x03\0\2\1\0" + stray)) == b""
    assert world.echo.heard == []
    assert echoes(cycle.tunnel(), client_hello("EXAMPLE.org"))
    assert list(cycle.end().refused) == ["other.example:443", "example.org:443"]


def test_a_tunnel_carries_bulk_both_ways_and_passes_on_the_end(world):
    tunnel, data = world.cycle("example.org").tunnel(), b"." + os.urandom(24 << 20)
    with ThreadPoolExecutor() as pool, tunnel.makefile("rb") as incoming:
        received = pool.submit(incoming.read)
        tunnel.sendall(data)
        tunnel.shutdown(socket.SHUT_WR)
        assert received.result() == data


@pytest.fixture
def far_end(world):
    """A server that the test plays itself."""
    with socket.create_server(("127.0.0.1", 0), backlog=0) as listener:
        listener.settimeout(60)
        world.network.ports[22] = listener.getsockname()[1]
        yield listener


def both_ends(cycle, far_end):
    near, far = cycle.tunnel("example.org:22"), cycle.world.stack.enter_context(far_end.accept()[0])
    far.settimeout(60)
    return near, far


def clog(connection):
    """Send until nothing more goes, and return how much did."""
    sent = 0
    while select.select([], [connection], [], 0.3)[1]:
        sent += connection.send(bytes(1 << 20))
        assert sent < 1 << 28
    return sent


def test_the_server_may_speak_first_and_either_side_may_go_on_alone(world, far_end):
    cycle = world.cycle("example.org")
    for order in (1, -1):
        first, last = both_ends(cycle, far_end)[::order]
        first.sendall(b"first")
        first.shutdown(socket.SHUT_WR)
        assert rest(last) == b"first"
        last.sendall(b"last")
        last.close()
        assert rest(first) == b"last"


def test_a_side_that_does_not_read_holds_back_the_other_and_nobody_else(world, far_end):
    cycle = world.cycle("example.org")
    near, far = both_ends(cycle, far_end)
    sent = {near: clog(near), far: clog(far)}
    assert echoes(cycle.tunnel())
    for sender, receiver in ((near, far), (far, near)):
        sender.shutdown(socket.SHUT_WR)
        assert len(rest(receiver)) == sent[sender]


def test_urgent_data_does_not_jam_a_burst(world, far_end):
    near, far = both_ends(world.cycle("example.org"), far_end)
    sent = clog(far)
    with ThreadPoolExecutor() as pool:
        received = pool.submit(rest, near)
        far.send(b"!", socket.MSG_OOB)
        far.sendall(b"after")
        far.close()
        assert received.result() == bytes(sent) + b"after"


def test_a_slow_name_or_server_holds_up_nobody_and_not_the_cycles_end(world, far_end, monkeypatch):
    cycle, answer = world.cycle("*"), threading.Event()
    world.stack.callback(answer.set)
    monkeypatch.setattr(world.network, "resolve", lambda name: answer.wait() and [PUBLIC])
    with socket.create_connection(far_end.getsockname()):  # Its queue is now full.
        stuck = [cycle.send(f"CONNECT {host}:22 HTTP/1.0\r\n\r\n".encode()) for host in ("a.example", PUBLIC)]
        eventually(lambda: world.network.dialled)
        assert echoes(cycle.tunnel(f"{PUBLIC}:{ECHO}"))
        assert cycle.end().reached == (f"{PUBLIC}:{ECHO}",)
    assert list(map(rest, stuck)) == [b"", b""]


def test_a_cycle_that_keeps_the_proxy_busy_stalls_no_other(world, monkeypatch):
    busy, done = threading.Event(), threading.Event()
    world.stack.callback(done.set)
    monkeypatch.setattr(world.network, "is_this_machine", lambda _: busy.set() or not done.wait())
    world.cycle("*").send(b"CONNECT example.org:443 HTTP/1.0\r\n\r\n")
    assert busy.wait(60)
    assert echoes(world.cycle("localhost:443").tunnel("localhost:443"))
    done.set()


def test_silence_ends_a_request_a_dial_or_a_plain_answer(world, far_end, monkeypatch):
    cycle = world.cycle("example.org")
    monkeypatch.setattr(proxy, "ANSWER_TIME", 0.1)
    assert cycle.ask("GET http://example.org:22/")[0] == 502
    monkeypatch.setattr(permit, "DIAL_TIME", 0.1)
    assert rest(cycle.ask("CONNECT example.org:22")[1]) == b"no answer from example.org:22\n"
    monkeypatch.setattr(proxy, "IDLE_TIME", 0.1)
    assert rest(cycle.send(b"")) == rest(cycle.send(b"CONNECT exam")) == b""


def test_a_tunnel_may_rest_for_longer_than_a_request(world, monkeypatch):
    cycle = world.cycle("example.org")
    assert echoes(cycle.tunnel())
    monkeypatch.setattr(proxy, "IDLE_TIME", 1)
    monkeypatch.setattr(permit, "DIAL_TIME", 1)
    tunnel = cycle.tunnel()
    assert rest(cycle.send(b"")) == rest(cycle.send(b"")) == b""
    assert echoes(tunnel)


def test_a_tunnel_may_follow_a_plain_request(world):
    client = http.client.HTTPConnection("127.0.0.1", world.cycle("example.org").port, timeout=60)
    client.request("GET", "http://example.org/")
    client.getresponse().read()
    client.sock.sendall(b"CONNECT example.org:443 HTTP/1.0\r\n\r\nearly")
    client.sock.shutdown(socket.SHUT_WR)
    assert rest(client.sock) == b"HTTP/1.1 200 Connection established\r\n\r\nearly"


def test_the_same_words_get_each_cycle_its_own_verdict(world):
    assert [world.cycle(*net).status("example.org") for net in (["*"], [], ["*"])] == [200, 403, 200]


def test_a_cycle_leaves_no_descriptor_behind(world, far_end):
    def descriptors():
        gc.collect()
        return len(os.listdir("/proc/self/fd"))

    before, cycle = descriptors(), world.cycle("example.org")
    near, far = both_ends(cycle, far_end)
    with near, far, cycle.send(b"GET"), cycle.ask("CONNECT other.example:1")[1]:
        clog(far)
        cycle.end()
    eventually(lambda: descriptors() <= before)


def test_what_a_cell_said_is_forgotten_with_its_grant(world):
    def remembered():
        gc.collect()
        return any(type(each) is proxy._Connect and each.token == "mortal" for each in gc.get_objects())

    cycle = world.cycle("example.org", token="mortal")
    assert echoes(cycle.tunnel()) and remembered()
    cycle.end()
    eventually(lambda: not remembered())


def test_with_no_descriptor_left_a_listener_rests_and_tunnels_go_on(world, monkeypatch):
    cycle, accept, tries = world.cycle("example.org"), socket.socket.accept, []
    tunnel = cycle.tunnel()

    def exhausted(listener):
        if listener.getsockname() != ("127.0.0.1", cycle.port):
            return accept(listener)
        tries.append(time.monotonic())
        raise OSError(errno.EMFILE, "Too many open files")

    monkeypatch.setattr(socket.socket, "accept", exhausted)
    waiting = cycle.send(b"CONNECT example.org:443 HTTP/1.0\r\n\r\n")
    eventually(lambda: len(tries) > 2)
    assert tries[2] - tries[0] > service.REST_TIME and echoes(tunnel)
    monkeypatch.undo()
    assert waiting.recv(12) == b"HTTP/1.1 200"


@pytest.mark.parametrize(("size", "status"), [(1 << 16, b"200"), ((1 << 16) + 1, b"400"), (100_000, b"400")])
def test_a_head_has_its_limit_however_it_arrives(world, size, status):
    cycle = world.cycle("example.org")
    head = b"CONNECT example.org:443 HTTP/1.0\r\nX: ".ljust(size - 4, b"x") + b"\r\n\r\n"
    for cut in (0, 20, 60_000):
        connection = cycle.send(head[:cut])
        assert echoes(cycle.tunnel())  # By now the proxy has read that much.
        connection.sendall(head[cut:])
        assert connection.recv(12) == b"HTTP/1.1 " + status


@pytest.mark.parametrize(("padding", "passes"), [(60_000, True), (65_500, False)])
def test_a_hello_has_its_limit_however_it_arrives(world, padding, passes):
    cycle = world.cycle("example.org")
    extension = b"\0\x15" + padding.to_bytes(2) + bytes(padding)
    body = bytes(38) + len(extension).to_bytes(2) + extension
    message = b"\1" + len(body).to_bytes(3) + body
    parts = (message[:40_000], message[40_000:])
    greeting = b"".join(b"\x16\3\1" + len(part).to_bytes(2) + part for part in parts)
    for cut in (0, 20, 60_000):
        tunnel = cycle.tunnel()
        tunnel.sendall(greeting[:cut])
        assert echoes(cycle.tunnel())
        tunnel.sendall(greeting[cut:])
        with suppress(OSError):
            tunnel.shutdown(socket.SHUT_WR)
        assert rest(tunnel) == (greeting if passes else b"")


def test_an_upstream_proxy_with_two_addresses_has_the_whole_time_to_answer(world, far_end, monkeypatch):
    cycle = world.cycle("example.org", upstream_proxy="http://localhost:22")
    monkeypatch.setattr(permit, "DIAL_TIME_WITH_ALTERNATIVES", 0.05)
    near = cycle.send(b"CONNECT example.org:443 HTTP/1.0\r\n\r\n")
    with far_end.accept()[0] as upstream:
        assert not select.select([near], [], [], 0.3)[0]
        upstream.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        assert near.recv(12) == b"HTTP/1.1 200"


def test_plain_requests_are_judged_one_by_one_and_rewritten(world):
    client = http.client.HTTPConnection("127.0.0.1", world.cycle("example.org").port, timeout=60)
    headers = {
        "Host": "other.example",
        "Proxy-Authorization": "Basic eDp0",
        "Connection": "x-hop",
        "X-Hop": "1",
    }
    client.request("POST", "http://Example.org?q", iter([b"a", b"b"]), headers | {"X-Kept": "1"})
    first = client.sock
    seen = json.load(client.getresponse())
    assert (seen["path"], seen["body"], seen["headers"]["Host"]) == ("/?q", "ab", "example.org")
    assert set(seen["headers"]) == {"Host", "X-Kept", "Accept-Encoding", "Transfer-Encoding", "Connection"}
    client.request("POST", "http://other.example/", b"x" * 5_000_000)
    assert client.sock is first
    assert client.getresponse().status == 403


def test_a_body_has_one_length_and_may_wait_for_continue(world):
    connection = world.cycle("example.org").send(
        b"POST http://example.org/ HTTP/1.1\r\nHost: x\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n"
        b"Expect: 100-continue\r\n\r\n"
    )
    assert connection.recv(100).startswith(b"HTTP/1.1 100")
    connection.sendall(b"2\r\nab\r\n0\r\n\r\n")
    response = http.client.HTTPResponse(connection)
    response.begin()
    seen = json.load(response)
    assert seen["body"] == "ab" and "Content-Length" not in seen["headers"]


def test_a_token_is_good_for_its_own_cycle_alone(world):
    walled, bare = (
        world.cycle("example.org", token="walled"),
        world.cycle("other.example", token="bare", on_host=True),
    )
    assert bare.port == world.host_port.getsockname()[1]
    assert walled.status("example.org") == walled.status("example.org", token=None) == 200
    assert walled.status("other.example", token="bare") == 407
    assert (bare.status("other.example"), bare.status("example.org")) == (200, 403)
    assert {bare.status("example.org", token=token) for token in ("walled", "", None, "é")} == {407}


@pytest.mark.parametrize("on_host", [False, True])
def test_a_token_dies_with_its_cycle_and_takes_its_connections(world, on_host):
    cycle, neighbour = (world.cycle("example.org", token=token, on_host=on_host) for token in "ab")
    tunnel, survivor = cycle.tunnel(), neighbour.tunnel()
    assert echoes(tunnel)
    cycle.end()
    assert rest(tunnel) == b""
    assert echoes(survivor)
    if on_host:
        assert cycle.status("example.org") == 407
    else:
        with pytest.raises(ConnectionRefusedError):
            cycle.tunnel()


def test_a_grant_can_be_widened_while_it_lives(world):
    cycle = world.cycle()
    assert cycle.status("example.org") == 403
    world.loop.call_soon_threadsafe(cycle.grant.allow, "example.org:80")
    eventually(lambda: cycle.ask("CONNECT example.org:80")[0] == 200)
    assert cycle.status("other.example") == 403


def test_a_local_port_leads_straight_to_the_hosts(world):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        cycle = world.cycle(f"localhost:{ECHO}", local={ECHO: listener})
        with socket.create_connection(listener.getsockname(), 60) as connection:
            assert echoes(connection)
    assert world.network.dialled == [("127.0.0.1", ECHO)]
    assert cycle.end().reached == (f"localhost:{ECHO}",)


def test_an_upstream_proxy_carries_what_is_public_and_allowed(world):
    url = f"http://me:p%40ss@proxy.example:{UPSTREAM}"
    cycle = world.cycle("*.example.org", "localhost:443", upstream_proxy=url)
    assert rest(cycle.tunnel("unknown.example.org:443")) == b"upstream"
    assert cycle.ask("GET http://unknown.example.org/x")[0] == 200
    assert cycle.ask("CONNECT barred.example.org:443")[0] == 502
    for host in ("other.example", "inside.example.org", "mixed.example.org"):
        assert cycle.status(host) == 403
    assert echoes(cycle.tunnel("localhost:443"))
    tunnel, plain, _ = world.upstream.heard
    assert tunnel.startswith(b"CONNECT unknown.example.org:443 ")
    assert plain.startswith(b"GET http://unknown.example.org/x ")
    assert base64.b64encode(b"me:p@ss") in tunnel and base64.b64encode(b"x:t") not in tunnel + plain


def test_a_flood_meets_limits_and_spares_other_cycles(world, monkeypatch):
    monkeypatch.setattr(service, "MAX_CONNECTIONS", 8)
    greedy = world.cycle("example.org")
    tunnels = [greedy.tunnel() for _ in range(8)]
    assert greedy.send(b"").recv(12) == b"HTTP/1.1 503"
    assert echoes(tunnels[0])
    tunnels[0].close()
    eventually(lambda: greedy.send(b"CONNECT example.org:443 HTTP/1.0\r\n\r\n").recv(12) == b"HTTP/1.1 200")

    monkeypatch.undo()
    noisy = world.cycle()
    for number in range(wire.MAX_RECORDED + 20):
        noisy.ask(f"CONNECT {number}.example.org:443")[1].close()
    traffic = noisy.end()
    assert len(traffic.refused) == len(world.refusals) == wire.MAX_RECORDED and traffic.partial


def test_terms_that_cannot_be_kept_are_refused(world):
    with pytest.raises(BadInput):
        world.cycle(*(f"{number}.example.org" for number in range(5000)))
    for url in ("https://proxy.example", "http://me:pass/word@proxy.example", "http://[", "http://a:0"):
        with pytest.raises(BadSettings, match=r"^upstream_proxy is malformed$"):
            world.cycle(upstream_proxy=url)


def test_the_service_ends_when_it_has_no_grant():
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as control, ThreadPoolExecutor() as pool:
        control.bind("")
        control.listen()
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as daemon:
            daemon.connect(control.getsockname())
            daemon.send(wire.encode(wire.Terms(net=(), token="t")))
            running = pool.submit(Service(control, None, Pretend({})).run, 0.01)
            with pytest.raises(TimeoutError):
                running.result(0.2)
        running.result(60)
