"""Each wall, in bwrap and in podman. The control is the same probe in the `none` enclosure."""

import asyncio
import errno
import os
import shutil
import socket
import subprocess
import sys
import uuid
from pathlib import Path

import pytest

from ocomb.errors import BadInput, Unavailable
from ocomb.propolis.mounts import HOME, Bind, Data

CONNECT = """
import socket, sys
for address in sys.argv[1:]:
    if address.isdigit():
        print(socket.socket().connect_ex(("127.0.0.1", int(address))) == 0)
    else:
        print(socket.socket(socket.AF_UNIX).connect_ex(address.replace("@", "\\0")) == 0)
"""


def listen(address):
    server = socket.socket(socket.AF_UNIX)
    server.bind(str(address))
    server.listen()
    return server


async def test_the_command_waits_for_its_go(lab):
    cell = await lab.build("touch ~/ran")
    assert not (lab.home / "ran").exists()
    await cell.stop("enough")
    cell.go()
    assert not (lab.home / "ran").exists()
    await lab.run("touch ~/ran")
    assert (lab.home / "ran").exists()


async def test_a_cell_sees_only_what_it_was_given(lab):
    (canary := lab.folder / "canary").write_text("yellow")
    hidden = [
        canary,
        Path.home(),
        os.environ["XDG_RUNTIME_DIR"],
        "/etc/shadow",
        "/etc/machine-id",
        "/sys/kernel",
    ]
    probe = "import os, sys; print(*(os.path.exists(path) for path in sys.argv[1:]))"
    assert set((await lab.python(probe, *hidden)).out.split()) == {"False"}
    assert set((await lab.python(probe, *hidden, enclosure="none")).out.split()) == {"True"}


async def test_nothing_of_the_host_shows_in_proc(lab, monkeypatch):
    monkeypatch.setenv("CANARY", "yellow")
    token = uuid.uuid4().hex
    probe = (
        "cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline; echo; echo first: $(cat /proc/1/environ); sleep 600"
    )
    cell = await lab.start(probe, env={"TOKEN": token})
    await lab.until_said("\nfirst:")
    assert not lab.processes_with(token)
    await cell.stop("enough")
    everyone, _, first = lab.output.read_text().partition("\nfirst:")
    assert token in everyone and token not in first
    assert "yellow" not in everyone and "pytest" not in everyone and os.environ["HOME"] not in everyone


async def test_only_the_honey_home_and_temporary_folders_take_writes(lab):
    (shown := lab.folder / "shown").mkdir()
    places = ["/", "/dev", "/etc", "/ocomb", "/usr", shown, lab.honey, HOME, "/tmp", "/var/tmp", "/dev/shm"]
    probe = "".join(f"touch {place}/new 2>/dev/null && echo {place};" for place in places)
    result = await lab.run(probe + "echo >/given", mounts=[Bind(shown, shown), Data(b"", Path("/given"))])
    assert result.out.splitlines()[:-1] == list(map(str, places[6:]))
    assert result.code != 0
    assert os.listdir(lab.upper) == os.listdir(lab.home) == ["new"]
    assert not os.listdir(lab.honey) and not os.listdir(shown)


async def test_no_socket_of_the_host_connects(lab):
    (shown := lab.folder / "shown").mkdir()
    abstract = uuid.uuid4().hex
    paths = [lab.honey / "s", shown / "s", shown / "later", lab.folder / "single"]
    mounts = [Bind(shown, shown), Bind(paths[3], paths[3])]
    with socket.create_server(("127.0.0.1", 0)) as tcp, listen(f"\0{abstract}"):
        addresses = [*map(str, paths), f"@{abstract}", str(tcp.getsockname()[1])]
        with listen(paths[0]), listen(paths[1]), listen(paths[3]):
            cell = await lab.build(["python3", "-ISc", CONNECT, *addresses], mounts=mounts)
            with listen(paths[2]):
                cell.go()
                assert (await lab.finish(cell)).out.split() == ["False"] * 6
                assert (await lab.python(CONNECT, *addresses, enclosure="none")).out.split() == ["True"] * 6


MOUNT_BENEATH = """
import asyncio, os, socket, sys
from pathlib import Path
from ocomb.hive.contract import Limits
from ocomb.propolis.cell.builder import Cells
from ocomb.propolis.cell.plan import Doors, Plan
from ocomb.propolis.mounts import Bind

async def main(shown, *argv):
    os.chdir(shown)
    servers = [socket.create_server(path, family=socket.AF_UNIX) for path in ("s", "plain/s", "mounted/s")]
    Path("mounted/file").write_text("beneath\\n")
    cells = Cells("lab", None)
    for enclosure in ("bwrap", "none"):
        doors, mounts = cells.doors(enclosure), [Bind(Path(shown), Path(shown))]
        env = {"PATH": "/usr/bin:/bin"}
        plan = Plan("c", enclosure, doors, argv, Path(shown), env, mounts, Limits(), (0, 1, 2))
        cell = await cells.build(plan)
        cell.go()
        await cell.wait()
    await cells.close()

asyncio.run(main(*sys.argv[1:]))
"""


def test_a_folder_with_a_mount_beneath_shows_its_files_and_no_socket(tmp_path):
    """This runs as root of a user namespace, so it covers a keeper who is root as well."""
    for name in ("plain", "mounted"):
        (tmp_path / name).mkdir()
    (tmp_path / "file").write_text("beside\n")
    (tmp_path / "link").symlink_to("mounted/file")
    probe = 'cat file link; id -u; python3 -ISc "$0" s plain/s mounted/s'
    mount = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs beneath "$0" && exec "$@"', tmp_path / "mounted"]
    said = subprocess.check_output(
        [*mount, sys.executable, "-c", MOUNT_BENEATH, tmp_path, "sh", "-c", probe, CONNECT]
    )
    assert said.split() == b"beside beneath 1000 False False False  beside beneath 0 True True True".split()


AS_ROOT = """
import asyncio, os, sys
from pathlib import Path
from ocomb.hive.contract import Limits
from ocomb.propolis.cell.builder import Cells
from ocomb.propolis.cell.plan import Plan

async def main(*argv):
    cells, stdio = Cells("lab", None), (os.open(os.devnull, os.O_RDONLY), 1, 2)
    for enclosure in ("bwrap", "none"):
        plan = Plan("c", enclosure, cells.doors(enclosure), argv, Path("/"), {}, (), Limits(), stdio)
        cell = await cells.build(plan)
        cell.go()
        await cell.wait()
    await cells.close()

asyncio.run(main(*sys.argv[1:]))
"""
WITHIN_REACH = """
import os
parent = f"/proc/{os.getppid()}"
paths = ("/dev/null", "/dev/stdin", "/proc/cpuinfo", f"{parent}/exe", f"{parent}/fd/0")
print(sum(not os.statvfs(path).f_flag & os.ST_RDONLY and os.stat(path).st_nlink > 0 for path in paths))
"""


def test_root_s_cell_reaches_no_file_of_the_host_on_a_writable_mount():
    """The owner of a file needs no capability to change its mode."""
    argv = ["unshare", "-r", sys.executable, "-c", AS_ROOT, "/usr/bin/python3", "-ISc", WITHIN_REACH]
    assert subprocess.check_output(argv).split() == [b"0", b"4"]


async def test_the_only_network_is_a_loopback_with_the_doors(lab):
    probe = "import socket; print(socket.if_nameindex())" + CONNECT
    cell = await lab.build(["python3", "-ISc", probe, "18802", "18803", "5432", "@ocomb"], local_ports=[5432])
    doors = [door.dup() for door in (cell.proxy, cell.gateway, cell.local[5432], cell.channel)]
    cell.go()
    assert (await lab.finish(cell)).out.splitlines() == ["[(1, 'lo')]", *["True"] * 4]
    for door in doors:
        with door:
            door.accept()[0].close()


async def test_two_cells_share_no_door(lab):
    other = await lab.build("true", local_ports=[5432])
    assert (await lab.python(CONNECT, 18802, 5432)).out.split() == ["True", "False"]
    with pytest.raises(BlockingIOError):
        other.proxy.accept()


async def test_a_cell_has_no_privilege_and_no_stray_descriptor(lab):
    with open(os.devnull) as stray:
        os.set_inheritable(stray.fileno(), True)
        result = await lab.run("ls /proc/$$/fd; grep -E '^(Cap|NoNewPrivs|Sig(Ign|Blk))' /proc/self/status")
    lines = result.out.splitlines()
    assert lines[:3] == ["0", "1", "2"]
    status = dict(line.split(":\t") for line in lines[3:])
    assert status.pop("NoNewPrivs") == "1"
    # Signals above 31 are the C library's own.
    assert int(status.pop("SigIgn"), 16) & 0x7FFFFFFF == 0
    assert len(status) == 6 and {int(value, 16) for value in status.values()} == {0}


FILTERED = """
import ctypes, os, socket, sys, termios
libc = ctypes.CDLL(None, use_errno=True)
keyctl, io_uring_setup = map(int, sys.argv[1:])
for call in (
    lambda: libc.syscall(keyctl, 0x7FFF),
    lambda: libc.syscall(io_uring_setup, 0, None),
    lambda: libc.ioctl(0, ctypes.c_ulong(termios.TIOCSTI), b"x"),
    lambda: libc.ioctl(0, ctypes.c_ulong(termios.TIOCSTI | 1 << 32), b"x"),
    lambda: libc.socket(socket.AF_PACKET, socket.SOCK_RAW, 0),
    lambda: libc.unshare(0x10000000),
):
    print(ctypes.get_errno() if call() < 0 else 0)
"""


async def test_seccomp_refuses_what_namespaces_do_not_contain(lab):
    import pyseccomp

    numbers = [
        pyseccomp.resolve_syscall(pyseccomp.Arch.NATIVE, name) for name in ("keyctl", "io_uring_setup")
    ]
    refusals = [errno.EPERM, errno.ENOSYS, errno.EPERM, errno.EPERM, errno.EAFNOSUPPORT, errno.EPERM]
    assert list(map(int, (await lab.python(FILTERED, *numbers)).out.split())) == refusals
    control = (await lab.python(FILTERED, *numbers, enclosure="none")).out.split()
    assert all(int(answer) != refusal for answer, refusal in zip(control, refusals, strict=True))


async def test_no_mount_point_is_made_where_the_cell_can_write(lab):
    (shown := lab.folder / "shown").mkdir()
    (shown / "link").symlink_to(HOME)
    for target in (HOME / "folder/file", lab.honey / "file", shown / "link/file"):
        with pytest.raises(BadInput, match="which the cell can write"):
            await lab.build("true", mounts=[Bind(shown, shown), Data(b"", target)])
    assert not os.listdir(lab.home) and not os.listdir(lab.upper) and not lab.cells.live


async def test_a_cell_that_cannot_be_built_runs_nothing(lab):
    with pytest.raises(Unavailable, match="missing: No such file"):
        await lab.build("touch ~/ran", mounts=[Bind(lab.folder / "missing", Path("/given"))])
    for folder in ("/", "/proc", "/sys/kernel", "/dev"):
        with pytest.raises(BadInput, match="cannot be given to a cell"):
            await lab.build("touch ~/ran", mounts=[Bind(Path(folder), Path("/given"))])
    assert not os.listdir(lab.home)


@pytest.mark.parametrize("enclosure", ["podman"])
async def test_a_rootfs_needs_no_image_and_is_left_as_it_was(lab):
    (programs := lab.folder / "rootfs/bin").mkdir(parents=True)
    shutil.copy("/bin/busybox", programs)
    for name in ("sh", "setsid", "ls"):
        (programs / name).symlink_to("busybox")
    result = await lab.run("ls /bin; echo hi >made; ls /usr 2>&-; echo >/bin/x", rootfs=str(programs.parent))
    assert result.out.split()[:4] == ["busybox", "ls", "setsid", "sh"] and "Read-only" in result.out
    assert (lab.upper / "made").read_text() == "hi\n"
    assert os.listdir(programs.parent) == ["bin"]

    image = f"localhost/{uuid.uuid4().hex}"
    with pytest.raises(Unavailable, match="image not known"):
        await lab.build("true", image=image)
    command = f"tar -C {programs.parent} -c . | podman import --quiet - {image}"
    await asyncio.to_thread(subprocess.run, command, shell=True, check=True)
    assert (await lab.run("ls /bin", image=image)).out.split() == ["busybox", "ls", "setsid", "sh"]
