"""The service as a process: under the shipped units, and as a daemon's own."""

import asyncio
import base64
import os
import select
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from farside import Echo, serving

import ocomb
from ocomb.egress import client, wire
from ocomb.egress.client import Egress
from ocomb.hive import layout


def systemctl(*arguments):
    return subprocess.check_output(["systemctl", "--user", *arguments], text=True).strip()


@pytest.fixture
def unit(monkeypatch):
    """The shipped units under another name and port, so that killing them troubles no other test."""
    name = f"egress-{os.urandom(4).hex()}"
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    changes = {"ocomb-egress": name, "egress.sock": name, "18802": str(port), "@PYTHON@": sys.executable}
    folder = layout.session_folder() / "systemd/user"
    folder.mkdir(exist_ok=True)
    for shipped in (Path(ocomb.__file__).parent / "units").glob("ocomb-egress*"):
        text = shipped.read_text()
        for old, new in changes.items():
            text = text.replace(old, new)
        (folder / shipped.name.replace("ocomb-egress", name)).write_text(text)
    monkeypatch.setattr(wire, "CONTROL_SOCKET", name)
    systemctl("start", f"{name}-control.socket")
    yield name, port
    systemctl("stop", f"{name}-control.socket", f"{name}.socket", f"{name}.service")


@pytest.fixture
def echo():
    with serving(Echo) as server:
        yield f"localhost:{server.port}"


def connect(target):
    login = base64.b64encode(b"x:t").decode()
    return f"CONNECT {target} HTTP/1.0\r\nProxy-Authorization: Basic {login}\r\n\r\nping".encode()


async def tunnel(port, target):
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    writer.write(connect(target))
    assert (await reader.readuntil(b"ping")).startswith(b"HTTP/1.1 200")
    return reader, writer


@pytest.mark.parametrize("managed", [True, False])
async def test_a_grant_outlives_the_service(unit, echo, managed):
    egress = Egress(managed)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        grant = await egress.grant(net=[], token="t", proxy=listener)
        port = listener.getsockname()[1]
    grant.allow(echo)
    pids = set()
    for _ in range(3):
        reader, _writer = await tunnel(port, echo)
        pid = int(systemctl("show", "-PMainPID", unit[0])) if managed else egress._process.pid
        pids.add(pid)
        os.kill(pid, signal.SIGKILL)
        assert await reader.read() == b""
    assert len(pids) == 3
    assert (await grant.close()).reached == (echo,)
    await egress.close()


async def test_a_grant_on_the_hosts_port_comes_back_after_a_restart(unit, echo):
    name, port = unit
    grant = await Egress(managed=True).grant(net=[echo], token="t", proxy=None)
    assert grant.port == port
    await tunnel(port, echo)
    # With the loop held, the client is back before the daemon has noticed.
    systemctl("restart", name)
    with socket.create_connection(("127.0.0.1", port)) as early:
        early.sendall(connect(echo))
        select.select([early], [], [], 1)
        assert (await asyncio.to_thread(early.recv, 12)) == b"HTTP/1.1 200"
    await grant.close()


@pytest.mark.parametrize("managed", [True, False])
async def test_no_token_goes_to_a_port_that_another_program_holds(unit, echo, managed):
    egress = Egress(managed)
    with socket.create_server(("127.0.0.1", unit[1])):
        grant = await egress.grant(net=[echo], token="t", proxy=None)
    assert grant.port != unit[1]
    await tunnel(grant.port, echo)
    reader, writer = await asyncio.open_connection("127.0.0.1", grant.port)
    writer.write(f"CONNECT {echo} HTTP/1.0\r\n\r\n".encode())
    assert (await reader.read()).startswith(b"HTTP/1.1 407")
    await grant.close()
    await egress.close()


async def test_without_a_service_a_program_fails_and_does_not_hang(monkeypatch, caplog):
    monkeypatch.setattr(wire, "CONTROL_SOCKET", "nobody-listens")
    monkeypatch.setattr(client, "RETRY_PAUSE", 0.01)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        grant = await Egress(managed=True).grant(net=["*"], token="t", proxy=listener)
        reader, _writer = await asyncio.open_connection(*listener.getsockname())
    assert await reader.read() == b""
    assert "does not start" in caplog.text
    await grant.close()


def test_the_service_gives_up_the_keepers_files(tmp_path):
    (tmp_path / "diary").write_text("private")

    def attempt(statement, wall):
        program = f"from ocomb.egress.confine import confine; {wall}; {statement}"
        return subprocess.run([sys.executable, "-Pc", program], cwd=tmp_path, capture_output=True).stderr

    for statement in ("open('diary')", "open('new', 'w')", "import os; os.execv('/bin/true', ['true'])"):
        assert b"PermissionError" in attempt(statement, "confine()")
        assert attempt(statement, "pass") == b""
    assert attempt("import idna, socket; socket.getaddrinfo(b'localhost', None)", "confine()") == b""
