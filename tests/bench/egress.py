"""Usage: tests/rig/session python tests/bench/egress.py

Tunnels through the egress service, interleaved with direct connections and with squid,
which `tests/rig/install quick squid` installs.
"""

import asyncio
import os
import socket
import statistics
import subprocess
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from ocomb.egress.client import Egress

GIB = 1 << 30
TUNNELS = 3000
ROUNDS = 5
SQUID = "/var/cache/ocomb-tests/squid/usr"
SQUID_SETTINGS = f"""
http_access allow all
cache deny all
access_log none
cache_log /dev/null
pid_filename none
pinger_enable off
mime_table /dev/null
unlinkd_program {SQUID}/lib/squid/unlinkd
icon_directory {SQUID}/share/squid/icons
error_directory {SQUID}/share/squid-langpack/templates
"""


def serve(listener):
    """Each client says how many bytes it wants."""
    block = memoryview(bytes(1 << 20))
    while True:
        with listener.accept()[0] as client, suppress(OSError, ValueError):
            wanted = int(client.recv(20))
            while wanted:
                wanted -= client.send(block[:wanted])


def fetch(proxy, server, count, buffer=bytearray(1 << 20)):  # noqa: B008
    with socket.socket() as connection:
        connection.connect(("127.0.0.1", proxy or server))
        if proxy:
            connection.sendall(b"CONNECT 127.0.0.1:%d HTTP/1.1\r\nHost: x\r\n\r\n" % server)
            assert b" 200 " in connection.recv(200)
        connection.sendall(b"%d" % count)
        while received := connection.recv_into(buffer):
            count -= received
    assert count == 0


def cpu_seconds(pid):
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def measure(proxy, pid, server):
    cpu, start = cpu_seconds(pid), time.perf_counter()
    fetch(proxy, server, 2 * GIB)
    cpu, middle = cpu_seconds(pid) - cpu, time.perf_counter()
    for _ in range(TUNNELS):
        fetch(proxy, server, 1)
    return 2048 / (middle - start), cpu / 2 if proxy else 0, TUNNELS / (time.perf_counter() - middle)


def start_squid(stack):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    settings = Path(stack.enter_context(tempfile.TemporaryDirectory()), "squid.conf")
    settings.write_text(f"http_port 127.0.0.1:{port}{SQUID_SETTINGS}")
    squid = subprocess.Popen([f"{SQUID}/sbin/squid", "-N", "-f", settings], env={}, stderr=subprocess.DEVNULL)
    stack.callback(squid.kill)
    while squid.poll() is None:
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            break
        time.sleep(0.1)
    return port, squid.pid


async def main(stack, server):
    egress = Egress(managed=False)
    listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
    terms = {"net": [f"localhost:{server}"], "token": "t", "proxy": listener}
    start = time.perf_counter()
    for _ in range(1000):
        await (await egress.grant(**terms)).close()
    print(f"a grant that is never used: {time.perf_counter() - start:.2f} ms")

    grant, port = await egress.grant(**terms), listener.getsockname()[1]
    start = time.perf_counter()
    await asyncio.to_thread(fetch, port, server, 1)
    print(f"the first tunnel, which starts the service: {(time.perf_counter() - start) * 1000:.0f} ms")

    ways = {"direct": (None, os.getpid()), "ocomb": (port, egress._process.pid)}
    ways["squid"] = start_squid(stack)
    rounds = [{name: measure(*way, server) for name, way in ways.items()} for _ in range(ROUNDS)]
    medians = {
        name: list(map(statistics.median, zip(*(r[name] for r in rounds), strict=True))) for name in ways
    }
    print(f"{'':16}{'MiB/s':>10}{'CPU s/GiB':>10}{'tunnels/s':>10}")
    for name, (speed, cpu, rate) in medians.items():
        print(f"{name:16}{speed:10.0f}{cpu:10.2f}{rate:10.0f}")
    ratios = (ours / theirs for ours, theirs in zip(medians["ocomb"], medians["squid"], strict=True))
    print(f"{'ocomb / squid':16}" + "".join(f"{ratio:10.2f}" for ratio in ratios))
    await grant.close()
    await egress.close()


if __name__ == "__main__":
    with ExitStack() as stack:
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        if not (child := os.fork()):
            serve(listener)
        stack.callback(os.kill, child, 9)
        asyncio.run(main(stack, listener.getsockname()[1]))
