"""However a cell ends, no process of it is left, and the reason is given."""

import asyncio
import os
import signal
import subprocess
import sys
import uuid
from pathlib import Path

import pytest

from ocomb.propolis.cell import gauges, running
from ocomb.propolis.cell.plan import Enforced

everywhere = pytest.mark.parametrize(
    "enclosure", ["bwrap", pytest.param("podman", marks=pytest.mark.slow), "none"]
)
either_way = pytest.mark.parametrize("manager", [True, False], ids=["scope", "no-manager"])
in_bwrap = pytest.mark.parametrize("enclosure", ["bwrap"])


@pytest.fixture
def mark():
    return uuid.uuid4().hex


def daemonise(mark):
    return f"setsid -f sh -c 'trap \"\" TERM HUP; echo ready; while :; do sleep 9; done' {mark} | head -1;"


def scope_of(cell):
    return Path(f"/proc/{cell.pid}/cgroup").read_text().split("/")[-1].strip()


@everywhere
@either_way
async def test_a_daemonised_process_ends_with_the_command(lab, mark):
    result = await lab.run(daemonise(mark))
    assert (result.code, result.out) == (0, "ready\n")
    assert not lab.processes_with(mark) and not lab.cells.live


@everywhere
async def test_a_stop_lets_the_command_tidy_up(lab, mark):
    cell = await lab.start("trap 'echo tidied; exit 1' TERM;" + daemonise(mark) + "sleep 600 & wait")
    await lab.until_said("ready")
    assert lab.processes_with(mark)
    assert (await cell.stop("the keeper said so")).cut_short == "the keeper said so"
    assert "tidied" in lab.output.read_text() and not lab.processes_with(mark)
    assert await cell.stop("again") == await cell.wait()


@everywhere
@either_way
async def test_a_frozen_and_deaf_cell_stops_too(lab, mark, monkeypatch):
    monkeypatch.setattr(running, "GRACE", 0.05)
    cell = await lab.start("trap '' TERM;" + daemonise(mark) + "sleep 600")
    await lab.until_said("ready")
    cell.freeze()
    await lab.until(lambda: cell.usage().frozen)
    assert (await cell.stop("enough")).exit_code == 137
    assert not lab.processes_with(mark)


@either_way
async def test_a_frozen_cell_does_nothing_and_its_clock_stands(lab):
    cell = await lab.start("while :; do echo tick; sleep 0.01; done")
    await lab.until_said("tick")
    cell.freeze()
    await lab.until(lambda: cell.usage().frozen)
    await asyncio.sleep(0.05)
    said, usage = lab.output.read_text(), cell.usage()
    await asyncio.sleep(0.2)
    assert (lab.output.read_text(), cell.usage().seconds) == (said, usage.seconds)
    assert usage.memory > 0 and usage.tasks >= 3
    cell.thaw()
    await lab.until(lambda: lab.output.read_text() != said)
    assert not cell.usage().frozen and cell.usage().seconds > usage.seconds


@in_bwrap
async def test_the_time_limit(lab):
    ending = (await lab.run("sleep 600", limits={"time": "1s"})).ending
    assert (ending.exit_code, ending.cut_short) == (143, "it reached its time limit of 1s")


@in_bwrap
@pytest.mark.parametrize(
    "command",
    [
        "head -c 3M /dev/zero >big",
        "head -c 3M /dev/zero >~/big",
        "exec >big; rm big; head -c 3M /dev/zero",
    ],
    ids=["honey", "home", "deleted"],
)
async def test_the_disk_limit(lab, command):
    # Other tests free space meanwhile, so only a walk that comes by the clock is certain.
    ending = (await lab.run(command + "; sleep 600", limits={"disk": "1M"})).ending
    assert ending.cut_short == "it reached its disk limit of 1M"


@in_bwrap
async def test_the_disk_limit_counts_only_what_this_cell_wrote(lab):
    (lab.home / "old").write_bytes(bytes(3 << 20))
    await asyncio.sleep(0.05)
    cell = await lab.build("truncate -s 1G sparse; head -c 600K /dev/zero >a; ln a b", limits={"disk": "1M"})
    (lab.folder / "another's").write_bytes(bytes(3 << 20))
    cell.go()
    assert (await cell.wait()).cut_short == ""


FILL = """
import sys
from pathlib import Path
from ocomb.propolis.cell.gauges import Disk
from ocomb.propolis.mounts import Bind
small = Path(sys.argv[1])
disk = Disk([Bind(small, small, writable=True)], "20G", nurse=0)
for name in "ab":
    (small / name).write_bytes(bytes(4 << 20))
    print(disk.needs_walk(routine=False), disk.walk())
"""


def test_a_cell_is_ended_before_it_fills_a_small_disk(tmp_path):
    mount = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=10M small "$0" && exec "$@"', tmp_path]
    said = subprocess.check_output([*mount, sys.executable, "-c", FILL, tmp_path], text=True)
    assert said.splitlines() == ["False ", "True it was about to fill the disk"]


@either_way
async def test_temporary_files_are_bounded_without_a_cgroup_too(lab):
    result = await lab.run("df --output=size /tmp /var/tmp /dev/shm -h", limits={"memory": "1G"})
    assert result.out.split()[1:] == ["1.0G"] * 3


async def test_a_cell_has_a_scope_of_its_own_and_reports_what_the_kernel_holds(lab):
    cells = [await lab.build("true", limits={"tasks": tasks}) for tasks in (100, 200)]
    for cell in cells:
        shown = subprocess.check_output(["systemctl", "--user", "show", "-P", "TasksMax", scope_of(cell)])
        assert int(shown) == cell.plan.limits.tasks
        folder = Path("/sys/fs/cgroup" + Path(f"/proc/{cell.pid}/cgroup").read_text().split("::")[-1].strip())
        assert cell.enforced.tasks == (int(shown) if (folder / "pids.max").exists() else None)


@pytest.mark.parametrize("manager", [False])
async def test_without_a_manager_no_limit_is_claimed(lab):
    assert (await lab.build("true")).enforced == Enforced()


@everywhere
async def test_stopping_the_scope_or_killing_the_nurse_is_reported(lab, mark):
    for end in (["stop"], ["kill", "--signal=KILL"]):
        cell = await lab.start(daemonise(mark) + "sleep 600")
        await lab.until_said("ready")
        await asyncio.to_thread(subprocess.run, ["systemctl", "--user", *end, scope_of(cell)], check=True)
        assert (await cell.wait()).cut_short == "it was killed from outside"
        assert not lab.processes_with(mark)


@in_bwrap
async def test_cells_go_on_after_the_usher_or_the_spare_nurse_dies(lab):
    for kill in (os.kill, gauges.signal_all):
        await lab.spare_gate()
        kill(lab.cells._usher._running[1].pid, signal.SIGKILL)
        assert (await lab.run("echo again")).out == "again\n"


@in_bwrap
async def test_many_cells_at_once_leave_no_descriptor(lab):
    async def one(number):
        return (await (await lab.start(f"exit {number}")).wait()).exit_code

    def descriptors():
        return len(os.listdir("/proc/self/fd"))

    await one(0)
    before = descriptors()
    assert await asyncio.gather(*map(one, range(12))) == list(range(12))
    await lab.until(lambda: descriptors() <= before + 2)


DAEMON = """
import asyncio, sys
from pathlib import Path
from ocomb.hive.contract import Limits
from ocomb.propolis.cell.builder import Cells
from ocomb.propolis.cell.plan import Plan

async def main(enclosure):
    cells = Cells("lab", None)
    for command in ("echo ran without a go", input()):
        argv, env, doors = ["sh", "-c", command], {"PATH": "/usr/bin:/bin"}, cells.doors(enclosure)
        cell = await cells.build(Plan("c", enclosure, doors, argv, Path("/"), env, (), Limits(), (0, 1, 2)))
    cell.go()
    await cell.wait()

asyncio.run(main(sys.argv[1]))
"""


@everywhere
async def test_no_cell_starts_or_stays_once_its_daemon_is_killed(lab, mark):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", DAEMON, lab.enclosure], **pipes) as daemon:
        print(daemonise(mark) + "sleep 600", file=daemon.stdin, flush=True)
        assert daemon.stdout.readline() == "ready\n"
        daemon.kill()
        assert daemon.stdout.read() == ""
    await lab.until(lambda: not lab.processes_with(mark))
