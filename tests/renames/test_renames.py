"""Folder renames in a real bwrap overlay, each beside the same run without the listener."""

import asyncio
import os
import shutil
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from ocomb.propolis import renames, traps

SYSTEM = ["--ro-bind", "/usr", "/usr", "--ro-bind", "/etc", "/etc", "--dev", "/dev", "--tmpfs", "/tmp"]
SYSTEM += [word for name in ("bin", "lib", "lib64") for word in ("--symlink", f"usr/{name}", f"/{name}")]
LISTING = "find . -mindepth 1 -printf '%p %y %m %l\\n' | sort"


def rename(old, new):
    return f'/usr/bin/python3 -c \'import os; os.rename("{old}", "{new}")\''


def start_watched(argv, **options):
    """The filter stays on the thread that installs it, and that thread must outlive bwrap."""
    thread = ThreadPoolExecutor(1)
    renames.serve(thread.submit(traps.install).result())
    process = thread.submit(subprocess.Popen, argv, **options).result()
    process.thread = thread
    return process


class Cell:
    def __init__(self, folder):
        self.lower, self.upper, self.work = folder / "lower", folder / "upper", folder / "work"
        for path in (self.lower / "src/deep/er", self.lower / "src/empty", self.upper, self.work):
            path.mkdir(parents=True)
        (self.lower / "src/a.txt").write_text("a")
        (self.lower / "src/deep/er/b.txt").write_text("b")
        (self.lower / "src/link").symlink_to("a.txt")

    def start(self, script, *extra, watched=True, **options):
        argv = ["bwrap", "--unshare-all", "--die-with-parent", *SYSTEM, "--overlay-src", self.lower]
        argv += ["--overlay", self.upper, self.work, "/honey", "--chdir", "/honey", *extra]
        argv += ["sh", "-c", script]
        options |= {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return (start_watched if watched else subprocess.Popen)(argv, **options)

    def run(self, *arguments, **options):
        with self.start(*arguments, **options) as process:
            return process.stdout.read()

    def fill(self, count):
        for number in range(count):
            (self.lower / f"src/deep/{number}").write_text("x")


@pytest.fixture
def cell(tmp_path):
    return Cell(tmp_path)


@pytest.mark.parametrize(
    "command",
    [
        rename("src", "lib"),
        rename("/honey/src/", "/honey/lib"),
        f"(cd /tmp && {rename('../honey/src', '../honey/lib')})",
        "git init -q && git add -A && git mv src lib",
        'node -e \'fs.renameSync("src", "lib")\'',
        '/usr/bin/python3 -c \'import os; d = os.open(".", 0); os.chdir("/");'
        ' os.rename("src", "lib", src_dir_fd=d, dst_dir_fd=d)\'',
    ],
)
def test_a_folder_that_existed_before_can_be_renamed(cell, command):
    node = ["--ro-bind", os.path.realpath(shutil.which("node")), "/node/node"]
    node += ["--setenv", "PATH", "/usr/bin:/node"]
    assert "cross-device" in cell.run(command + "; rm -rf .git", *node, watched=False)
    before = cell.run(f"cd src; {LISTING}")
    assert cell.run(f"{command} && ls && cd /honey/lib && {LISTING}", *node) == "lib\n" + before
    assert (cell.upper / "lib/deep/er/b.txt").read_text() == "b"
    assert (cell.lower / "src/a.txt").read_text() == "a"


def test_modes_times_and_the_cells_own_changes_are_kept(cell):
    (cell.lower / "src/deep").chmod(0o555)
    (cell.lower / "src").chmod(0o750)
    listing = "find . -printf '%p %m %T@\\n' | sort"
    before = cell.run(f"cd src; rm a.txt; mkdir new; echo c > new/c; {listing}")
    assert cell.run(f"{rename('src', 'lib')} && cd lib && {listing}") == before


def test_two_folders_can_be_exchanged(cell):
    (cell.lower / "other").mkdir()
    (cell.lower / "other/o").touch()
    exchange = "import ctypes; print(ctypes.CDLL(None).renameat2(-100, b'src', -100, b'other', 2))"
    assert cell.run(f'/usr/bin/python3 -c "{exchange}"; ls src; cat other/a.txt') == "0\no\na"


def test_a_new_folder_and_a_move_to_another_mount_are_left_alone(cell):
    script = (
        f"mkdir new; i=$(stat -c %i new); {rename('new', 'newer')}; test $i = $(stat -c %i newer) && ls -A"
    )
    assert cell.run(script) == "newer\nsrc\n"
    assert "cross-device" in cell.run(rename("src", "/tmp/src"))
    assert os.listdir(cell.upper) == ["newer"]


@pytest.mark.parametrize("obstacle", ["closed folder", "depth", "mount point"])
def test_a_rebuild_that_fails_is_undone(cell, tmp_path, obstacle):
    cell.fill(20)
    extra = []
    if obstacle == "closed folder":
        (cell.lower / "src/deep/er").chmod(0)
    elif obstacle == "depth":
        (cell.lower / "src/deep" / ("d/" * (renames.MAX_DEPTH + 5))).mkdir(parents=True)
    else:
        (tmp_path / "mask").write_text("masked")
        extra = ["--ro-bind", tmp_path / "mask", "/honey/src/deep/er/b.txt"]
    look = f"({LISTING}; cat src/deep/er/b.txt) 2>&1"
    before = cell.run(look, *extra)
    assert cell.run(f"{rename('src', 'lib')} 2>&1 | grep -c cross-device; {look}", *extra) == "1\n" + before


def test_links_lead_nowhere_outside_the_cell(cell, tmp_path):
    """The bait is a second overlay, since we touch no other kind of file system."""
    other = Cell(tmp_path / "other")
    with other.start("echo; read end", stdin=subprocess.PIPE, watched=False) as neighbour:
        neighbour.stdout.readline()
        child = open(f"/proc/{neighbour.pid}/task/{neighbour.pid}/children").read().strip()  # noqa: SIM115
        bait = f"/proc/{child}/root/honey"
        assert os.listdir(bait) == ["src"]
        (cell.lower / "out").symlink_to(bait)
        (cell.lower / "src/out").symlink_to(f"{bait}/src")
        for path in ("out", bait, f"../../..{bait}"):
            assert "No such file" in cell.run(rename(f"{path}/src", f"{path}/lib"))
        assert cell.run(rename("src", "lib") + "; readlink lib/out") == f"{bait}/src\n"
    assert os.listdir(other.upper) == []


def test_bad_arguments_get_the_kernels_own_answer(cell):
    calls = (
        "[(None, b'x'), (b'', b'x'), (b'src', None), (b'src/..', b'x'), (c.c_long(-1), b'x'), (b'/', b'x')]"
    )
    program = f"import ctypes as c; l = c.CDLL(None, use_errno=True)\nfor a in {calls}: l.rename(*a); print(c.get_errno())"  # noqa: E501
    script = f'/usr/bin/python3 -c "{program}"'
    assert cell.run(script) == cell.run(script, watched=False) != ""


def test_a_long_rebuild_delays_no_other_cell_and_ends_with_its_own(cell, tmp_path, monkeypatch):
    cell.fill(50)
    before = cell.run(LISTING)
    ours, theirs = socket.socketpair()
    move_content = renames._move_content

    def pause_halfway(old, new, is_wanted, depth=0):
        if "49" in os.listdir(old):
            theirs.send(b".")
            theirs.recv(1)
        move_content(old, new, is_wanted, depth)

    monkeypatch.setattr(renames, "_move_content", pause_halfway)
    with ours, theirs, cell.start(rename("src", "lib")) as slow, ThreadPoolExecutor() as pool:
        ours.recv(1)
        assert Cell(tmp_path / "other").run(rename("src", "lib") + "; ls") == "lib\n"
        slow.kill()
        slow.communicate()
        settled = pool.submit(asyncio.run, renames.settled())
        with pytest.raises(TimeoutError):
            settled.result(0.2)
        ours.send(b".")
        settled.result(60)
    assert cell.run(LISTING) == before


def test_git_mv_lands_as_a_rename(hive, project):
    hive.ocomb("run", "--", "sh", "-c", "git mv src lib && git commit -qm move", cwd=project)
    assert (project / "lib/app.py").exists() and not (project / "src").exists()
