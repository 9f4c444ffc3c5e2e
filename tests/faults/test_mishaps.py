"""A full disk, a bus that restarts, and a clock that jumps."""

import os
import shutil
import sqlite3
import subprocess
import time
from contextlib import closing, suppress
from pathlib import Path

import pytest
from hives import make_project, until

from ocomb.hive.layout import Layout
from ocomb.queen.heartbeat import Heartbeat
from ocomb.queen.queen import Queen

pytestmark = pytest.mark.alone
SMALL_DISK = Path("/run/small-disk")


def fill(leaving):
    with open(SMALL_DISK / "ballast", "wb", buffering=0) as ballast:
        with suppress(OSError):
            while True:
                ballast.write(bytes(4096))
        ballast.truncate(ballast.tell() - leaving)


@pytest.fixture
def small_disk():
    yield SMALL_DISK
    for path in SMALL_DISK.iterdir():
        shutil.rmtree(path) if path.is_dir() else path.unlink()


@pytest.mark.parametrize("room", [0, 8 << 10, 32 << 10, 128 << 10, 400 << 10])
def test_a_disk_that_fills_during_a_cycle_loses_nothing(small_disk, new_hive, room):
    hive = new_hive(make_project(small_disk / "project"), env={"OCOMB_HOME": str(small_disk / "hives")})
    hive.add_shell_bee("mia")
    work = "mkdir new; for n in $(seq 40); do head -c 4000 /dev/urandom > new/$n; done; echo made"
    running = hive.start(work)
    fill(room)
    _, complaint = running.finish()
    meanwhile = hive.ocomb("queen", "assign", "mia", "echo once >> told", check=False)
    assert "Traceback" not in complaint + meanwhile.stderr and "a fault" not in complaint + meanwhile.stderr
    assert len(list(hive.honey.glob("new/*"))) in (0, 40)

    (small_disk / "ballast").unlink()
    hive.sh("true")
    hive.ocomb("queen", "resume")
    assert "flying" not in [cycle["status"] for cycle in hive.settle()]
    for item in hive.json("inbox"):
        hive.ocomb("approve", item["id"], check=False)
    assert len(list(hive.honey.glob("new/*"))) == 40
    hive.ocomb("propolis", "verify")


@pytest.mark.parametrize("full", ["log", "database"])
def test_a_mission_that_a_full_disk_refused_never_flies(small_disk, new_hive, full):
    hive = new_hive(make_project(small_disk / "project"), env={"OCOMB_HOME": str(small_disk / "hives")})
    hive.add_shell_bee("mia")
    if full == "log":
        for _ in range(10):
            hive.sh("true")
        # After a checkpoint, SQLite writes over the room that it already has.
        with closing(sqlite3.connect(Layout(hive.root).state)) as db:
            db.execute("PRAGMA wal_checkpoint(RESTART)")
    hive.ocomb("queen", "pause" if full == "log" else "resume")
    fill(0)
    accepted, ballast = [], small_disk / "ballast"
    for number in map(str, range(15)):
        if not hive.ocomb("queen", "assign", "mia", f"echo {number} >> ~/told", check=False).returncode:
            accepted.append(number)
        if full == "database":
            os.truncate(ballast, ballast.stat().st_size - 4096)
    assert len(accepted) < 15

    ballast.unlink()
    hive.ocomb("queen", "resume")
    hive.assign("mia", "echo last >> ~/told")
    hive.settle()
    assert (hive.root / ".home/mia/told").read_text().split() == [*accepted, "last"]
    hive.ocomb("propolis", "verify")


def test_work_that_itself_fills_the_disk_can_be_given_up(small_disk, new_hive):
    hive = new_hive(make_project(small_disk / "project"), env={"OCOMB_HOME": str(small_disk / "hives")})
    most = shutil.disk_usage(small_disk).free * 2 // 3
    hive.sh(f"head -c {most} /dev/urandom > large", check=False)
    refused = hive.sh("true", check=False)
    (stage,) = (hive.root / ".propolis/harvests").glob("*/stage")
    assert f"remove {stage}" in refused.stderr
    subprocess.run(["rm", "-rf", stage])
    hive.sh("touch afterwards")
    assert [cycle["status"] for cycle in hive.json("log")] == ["done", "interrupted"]


async def test_a_clock_that_jumps_gives_neither_a_burst_nor_silence(hive):
    hive.ocomb("bee", "add", "mia", "--bright", "command", "--command", "true", "--schedule", "0 * * * *")
    hive.ocomb("awake", "stop")
    queen, now = Queen(Layout(hive.root), None), time.time()
    await queen.unlocked()
    heartbeat = Heartbeat(queen, clock=lambda: now)

    async def runs_after(jump):
        nonlocal now
        now, before = now + jump, len(queen.history.recent(1000))
        for _ in range(3):
            await heartbeat.beat()
            for flight in list(queen.flights.values()):
                await flight.ended.wait()
        cycles = queen.history.recent(1000)
        return sorted(cycle.status for cycle in cycles[: len(cycles) - before])

    year, hour = 365 * 86400, 3600
    assert await runs_after(year) == ["done", "missed"]
    assert await runs_after(-hour) == []
    assert await runs_after(hour) == []
    assert await runs_after(-year) == []
    assert await runs_after(hour) == ["done"]
    await queen.close()


def test_a_restart_of_the_bus_loses_no_mission(new_hive, project, tmp_path):
    """Last of all, since the login's keyring does not outlive its bus."""
    hive = new_hive(project, "--key-file", tmp_path / "key")
    hive.ocomb("bee", "add", "mia", "--bright", "command", "--command", "sh -c 'tail -n 1 | sh'")
    first = hive.assign("mia", "touch begun; until [ -e ~/go ]; do sleep 0.1; done")
    hive.assign("mia", "echo once >> second")
    until(lambda: "begun" in hive.ocomb("diff", first).stdout)
    pid = hive.pid()
    subprocess.run(["systemctl", "--user", "restart", "dbus.service"], check=True)
    until(lambda: not Path(f"/proc/{pid}").exists())
    (hive.root / ".home/mia/go").touch()
    until(lambda: (hive.honey / "second").exists())
    assert [cycle["status"] for cycle in hive.settle()] == ["interrupted", "done", "done"]
    assert ((hive.honey / "begun").exists(), (hive.honey / "second").read_text()) == (True, "once\n")
