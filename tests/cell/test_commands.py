"""In a cell, a command behaves as it would outside."""

import asyncio
import fcntl
import os
import signal
import socket
import struct
import termios
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ocomb import processes
from ocomb.errors import BadInput, Conflict
from ocomb.hive.contract import Limits
from ocomb.propolis.cell import gate
from ocomb.propolis.cell.plan import Doors, Plan
from ocomb.propolis.mounts import Bind, Data, Overlay

everywhere = pytest.mark.parametrize(
    "enclosure", ["bwrap", pytest.param("podman", marks=pytest.mark.slow), "none"]
)


@everywhere
async def test_exit_codes_are_passed_on(lab):
    for command, code in (
        ("exit 7", 7),
        ("kill -TERM $$", 143),
        ("kill -KILL 0", 137),
        (["/etc/passwd"], 126),
    ):
        ending = (await lab.run(command)).ending
        assert (ending.exit_code, ending.cut_short) == (code, "")
    missing = await lab.run(["no-such-command"])
    assert (missing.code, missing.out) == (127, "ocomb: no-such-command: command not found in the cell\n")


@everywhere
async def test_the_environment_is_the_plan_s(lab):
    odd = {"word": "it's $(x) `y` \\ \n é \udcff", "TERM": "dumb"}
    said = dict(pair.split("=", 1) for pair in (await lab.run(["env", "-0"], env=odd)).out.split("\0")[:-1])
    assert said.keys() - {"PWD"} == {"PATH", "HOME", *odd} and odd.items() <= said.items()


words = st.text(st.sampled_from("ab '\"\\$`{}()#;&|<>*?~=!\n\t-é\udcff"), max_size=12)


@settings(derandomize=True, database=None, max_examples=60, deadline=None)
@given(st.lists(words, max_size=4), words)
def test_the_gate_passes_every_word_as_it_is(arguments, value):
    argv = ["/bin/sh", "-c", 'printf "%s\\0" "$V" "$@"', "sh", *arguments]
    ours, theirs = socket.socketpair()
    with ours, theirs:
        stdio = (ours.fileno(),) * 3
        script = gate.script(Plan("c", "none", Doors(), argv, Path("/"), {"V": value}, (), Limits(), stdio))
        ours.send(b"go\n")
        wiring = f'exec 3<&{theirs.fileno()} 4<&0 5>&1 6>&2 sh -c "$0"'
        said = processes.run(["bash", "-c", wiring, script], pass_fds=[theirs.fileno()]).stdout
    assert os.fsdecode(said).split("\0")[:-1] == [value, *arguments]


@pytest.mark.parametrize("enclosure", ["bwrap"])
async def test_what_no_command_can_be_given_is_refused(lab):
    for command, env in (([], {}), (["a\0b"], {}), ("true", {"A;B": ""}), ("true", {"A": "\0"})):
        with pytest.raises(BadInput):
            await lab.build(command, env=env)


@everywhere
async def test_pipes_stream(lab):
    (theirs_in, ours_in), (ours_out, theirs_out) = os.pipe(), os.pipe()
    cell = await lab.start(["cat"], stdio=(theirs_in, theirs_out, theirs_out))
    os.close(theirs_in)
    os.close(theirs_out)
    os.write(ours_in, b"early")
    assert await asyncio.to_thread(os.read, ours_out, 99) == b"early"
    os.close(ours_in)
    assert (await cell.wait()).exit_code == 0
    assert os.read(ours_out, 99) == b""
    os.close(ours_out)


@everywhere
async def test_a_signal_reaches_the_command(lab):
    cell = await lab.start("trap 'echo caught; exit 3' INT; echo ready; while :; do sleep 0.05; done")
    await lab.until_said("ready")
    cell.signal(signal.SIGINT)
    result = await lab.finish(cell)
    assert (result.code, result.out) == (3, "ready\ncaught\n")


@everywhere
async def test_a_terminal_has_job_control(lab):
    master, slave = os.openpty()
    os.set_blocking(master, False)
    screen = bytearray()
    loop = asyncio.get_running_loop()
    loop.add_reader(master, lambda: screen.extend(os.read(master, 4096)))

    async def answer(keys, expected):
        screen.clear()
        os.write(master, keys.encode())
        await lab.until(lambda: expected.encode() in screen)

    cell = await lab.start(["bash", "--norc"], stdio=(slave,) * 3, terminal=True, env={"PS1": "ready> "})
    await lab.until(lambda: b"ready> " in screen)
    await answer("echo $((6*7)) >/dev/tty\n", "42")
    await answer("echo $((6*8)) >$(tty)\n", "48")
    await answer("sh -c 'echo $((6*9)); exec sleep 600'\n", "54")
    await answer("\x1a", "Stopped")
    await answer("bg\n", "&")
    await answer("sh -c 'trap \"stty size\" WINCH; echo $((7*7)); while :; do sleep 0.05; done'\n", "49")
    fcntl.ioctl(master, termios.TIOCSWINSZ, struct.pack("4H", 33, 99, 0, 0))
    await lab.until(lambda: b"33 99" in screen)
    await answer("\x03", "ready> ")
    await answer("jobs\n", "Running")
    os.write(master, b"exit 5\n")
    assert (await cell.wait()).exit_code == 5
    loop.remove_reader(master)
    os.close(master)
    os.close(slave)


EVERYDAY = """
set -e
git init -q . && echo a >a && git add -A && git -c user.name=k -c user.email=k@example.org commit -qm a
git mv old new
python3 -m venv --without-pip "$(mktemp -d)/venv"
python3 -c '
import getpass, multiprocessing, socket, ssl
with multiprocessing.Manager() as manager: manager.dict(a=1)
multiprocessing.Lock()
getpass.getuser(), socket.gethostbyname(socket.gethostname())
assert ssl.create_default_context().get_ca_certs()
with socket.create_server(("localhost", 0)) as server: socket.create_connection(server.getsockname())
'
echo 'int main(void) { return 0; }' | cc -x c -o /tmp/made - && /tmp/made
script -qec tty /dev/null | awk '/pts/ { print "done" }'
"""


async def test_everyday_work(lab):
    (lab.honey / "old").mkdir()
    (lab.honey / "old/file").write_text("kept")
    result = await lab.run(EVERYDAY)
    assert (result.code, result.out) == (0, "done\n")
    assert (lab.upper / "new/file").read_text() == "kept"


async def test_every_kind_of_mount(lab):
    low, high = (lab.folder / name for name in ("low, or: \\", "high"))
    for layer in (low, high):
        layer.mkdir()
        (layer / "both").write_text(f"{layer.name[0]}\n")
    (low / "one").write_text("one\n")
    mounts = [
        Data(b"over\n", Path("/a/folder/one")),
        Bind(low, Path("/a/folder")),
        Bind(low / "one", Path("/a/file")),
        Overlay((low, high), Path("/a/stack")),
        Data(b"#!/bin/sh\necho ran\n", Path("/etc/new/program"), executable=True),
    ]
    command = "cd /a; cat folder/* file stack/*; echo >stack/dropped; /etc/new/program"
    result = await lab.run(command, mounts=mounts)
    assert (result.code, result.out.split()) == (0, ["l", "over", "one", "h", "one", "ran"])
    assert not list(lab.folder.rglob("dropped"))


@pytest.mark.parametrize("enclosure", ["none"])
async def test_without_walls_paths_lead_to_the_host_s(lab):
    script = Data(
        b"#!/bin/sh\necho /ocomb/homely >/ocomb/home/made\n", Path("/ocomb/bright/go"), executable=True
    )
    cell = await lab.build(["/ocomb/bright/go"], mounts=[script])
    assert cell.proxy is None
    socket.create_connection(("127.0.0.1", cell.plan.doors.gateway_port)).close()
    cell.go()
    assert (await cell.wait()).exit_code == 0
    assert (lab.home / "made").read_text() == "/ocomb/homely\n"


ECHO = """
import socket, sys
family = socket.AF_INET6 if ":" in sys.argv[1] else socket.AF_INET
server = socket.create_server((sys.argv[1], int(sys.argv[2])), family=family)
print("ready", flush=True)
visitor = server.accept()[0]
visitor.sendall(visitor.makefile("rb").read().upper())
"""


@pytest.mark.parametrize("address", ["127.0.0.1", "::1"])
async def test_a_published_port_lives_as_long_as_its_cell(lab, address):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        cell = await lab.build(["python3", "-ISc", ECHO, address, str(port)])
        with pytest.raises(Conflict, match="already in use"):
            await cell.publish(port)
    await cell.publish(port)
    with pytest.raises(OSError):
        await cell.connect(port)
    cell.go()
    await lab.until_said("ready")
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    writer.write(b"abc" * 1_000_000)
    writer.write_eof()
    assert await reader.read() == b"ABC" * 1_000_000
    writer.close()
    await cell.wait()
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", port))
