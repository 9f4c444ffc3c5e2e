"""A cell whose walls were raised ahead shows the machine as it is when its cycle is due."""

import asyncio
import errno
import os
import shutil
import signal
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import pytest
from msgspec.structs import replace

from ocomb.propolis import traps
from ocomb.propolis.cell import enclosures, scope, system
from ocomb.propolis.cell.nurse import children
from ocomb.propolis.mounts import Bind

pytestmark = pytest.mark.parametrize("enclosure", ["bwrap"])


async def test_it_sees_what_changed_while_it_waited(lab, monkeypatch):
    folder, file = lab.folder / "programs", lab.folder / "settings"
    folder.mkdir()
    for each in (folder / "replaced", folder / "removed", file):
        each.write_text("old\n")
    host = system.survey()
    mounts = (*host.mounts, Bind(folder, Path("/opt/programs")), Bind(file, Path("/etc/settings")))
    monkeypatch.setattr(system, "survey", lambda: replace(host, mounts=mounts))
    gate = await lab.spare_gate()

    shutil.rmtree(folder)
    folder.mkdir()
    file.unlink()
    for each in (folder / "replaced", folder / "added", file, lab.honey / "work"):
        each.write_text("new\n")
    cell = await lab.start("grep . /opt/programs/* /etc/settings work")
    assert cell.pid == gate
    seen = ["/opt/programs/added", "/opt/programs/replaced", "/etc/settings", "work"]
    assert (await lab.finish(cell)).out.split() == [f"{path}:new" for path in seen]


@pytest.mark.parametrize("change", ["limits", "bwrap", "links"])
async def test_it_serves_only_an_equal_wish(lab, monkeypatch, change):
    bwrap = shutil.copy(enclosures.find_program("bwrap"), lab.folder)
    monkeypatch.setattr(enclosures, "find_program", lambda _: bwrap)
    gate, host = await lab.spare_gate(), system.survey()
    if change == "bwrap":
        os.unlink(bwrap)
        shutil.copy(shutil.which("bwrap"), bwrap)
    elif change == "links":
        monkeypatch.setattr(system, "survey", lambda: replace(host, links={**host.links, "/new": "/usr"}))
    cell = await lab.start("echo flew", limits={"tasks": 99} if change == "limits" else {})
    assert (cell.pid != gate, (await lab.finish(cell)).out) == (True, "flew\n")
    await lab.until(lambda: not os.path.exists(f"/proc/{gate}"))


async def test_it_outlasts_a_suspend(lab):
    gate = await lab.spare_gate()
    cgroup = lab.cells._spare.cgroup
    for frozen in (1, 0):
        assert cgroup.write("cgroup.freeze", frozen)
        await lab.until(lambda frozen=frozen: cgroup.counter("cgroup.events", "frozen") == frozen)
    cell = await lab.start("echo flew")
    assert (cell.pid, (await lab.finish(cell)).out) == (gate, "flew\n")


@pytest.mark.parametrize("promised", [False, True])
@pytest.mark.parametrize("loss", ["gate", "bwrap", "nurse", "usher", "scope"])
async def test_the_cycle_flies_whatever_the_spare_has_lost(lab, loss, promised):
    gate = await lab.spare_gate()
    nurse = lab.cells._spare.nurse.pid
    pids = {"gate": gate, "nurse": nurse, "usher": lab.cells._usher._running[1].pid}
    pids["bwrap"] = children(nurse)[0]
    with lab.cells.expecting("due") if promised else nullcontext():
        if loss == "scope":
            subprocess.run(["systemctl", "--user", "stop", scope.cgroup_of(nurse)._folder.name], check=True)
        else:
            os.kill(pids[loss], signal.SIGKILL)
        if loss == "bwrap":
            await lab.until(lambda: not os.path.exists(f"/proc/{gate}/ns/net"))
        assert (await lab.run("echo flew", name="due")).out == "flew\n"
    await lab.until(lambda: not os.path.exists(f"/proc/{gate}"))


async def test_a_failure_ahead_is_no_failure_of_the_cycle(lab, monkeypatch):
    file, host = lab.folder / "settings", system.survey()
    mounts = (*host.mounts, Bind(file, Path("/etc/settings")))
    monkeypatch.setattr(system, "survey", lambda: replace(host, mounts=mounts))
    file.touch()
    gate = await lab.spare_gate()
    file.unlink()
    with lab.cells.expecting("due"):
        await lab.until(lambda: not os.path.exists(f"/proc/{gate}"))
        file.write_text("back\n")
        assert (await lab.run("cat /etc/settings", name="due")).out == "back\n"


@pytest.mark.parametrize("shell", ["dash", "bash", "busybox"])
async def test_any_shell_as_its_gate_takes_the_terminal_and_leaves_nothing_open(lab, monkeypatch, shell):
    host, (setsid, _, *rest) = system.survey(), enclosures.gate.COMMAND
    links = {**host.links, "/sh": shutil.which(shell)}
    monkeypatch.setattr(system, "survey", lambda: replace(host, links=links))
    monkeypatch.setattr(enclosures.gate, "COMMAND", (setsid, "/sh", *rest))
    gate, (master, slave) = await lab.spare_gate(), os.openpty()
    with open(master, "rb", 0) as screen, open(slave, "rb", 0):
        command = "exec >/dev/tty; tty; ls /proc/$$/fd; echo ready; exec sleep 600"
        cell = await lab.start(command, stdio=(slave,) * 3, terminal=True)
        shown = await asyncio.to_thread(lambda: b"".join(iter(screen.readline, b"ready\r\n")))
        assert (cell.pid, shown.split()) == (gate, [b"/dev/console", b"0", b"1", b"2"])
        os.write(master, b"\x03")
        assert (await cell.wait()).exit_code == 128 + signal.SIGINT


async def test_one_that_could_not_be_made_does_not_keep_the_hive_from_stopping(lab, monkeypatch):
    async def exhausted():
        raise OSError(errno.EMFILE, "Too many open files")

    cell = await lab.build("true")
    monkeypatch.setattr(lab.cells._usher, "call_nurse", exhausted)
    await asyncio.wait([lab.cells._preparing])
    await lab.cells.close()
    assert (await cell.wait()).cut_short == "the hive was stopped"


async def test_one_that_was_promised_serves_no_other_cycle(lab):
    gate = await lab.spare_gate()
    with lab.cells.expecting("a cycle that fails before it has a plan"):
        cell = await lab.start("true")
        assert cell.pid != gate and os.path.exists(f"/proc/{gate}")
    await lab.until(lambda: not os.path.exists(f"/proc/{gate}"))


async def test_a_command_that_knocks_is_given_nothing(lab):
    result = await lab.run(f"ls /proc/$$/fd; kill -0 {traps.KNOCK} 2>/dev/null || ls /proc/$$/fd")
    assert result.out.split() == ["0", "1", "2"] * 2


UNDER_A_LISTENER = """
import asyncio
from pathlib import Path
from ocomb.hive.contract import Limits
from ocomb.propolis import renames, traps
from ocomb.propolis.cell.builder import Cells
from ocomb.propolis.cell.plan import Doors, Plan

async def main():
    cells = Cells("lab", None)
    for word in ("first", "second"):
        plan = Plan("c", "bwrap", Doors(), ["/bin/echo", word], Path("/"), {}, (), Limits(), (0, 1, 2))
        cell = await cells.build(plan)
        cell.go()
        await cell.wait()
        await cells._preparing
    await cells.close()

renames.serve(traps.install())
assert traps.install() is None
asyncio.run(main())
"""


async def test_cells_fly_where_no_gate_can_knock(enclosure):
    said = await asyncio.to_thread(subprocess.check_output, [sys.executable, "-c", UNDER_A_LISTENER])
    assert said.split() == [b"first", b"second"]


MOUNTED_MEANWHILE = """
import asyncio, subprocess
from pathlib import Path
from ocomb.hive.contract import Limits
from ocomb.propolis.cell import gauges
from ocomb.propolis.cell.builder import Cells
from ocomb.propolis.cell.plan import Doors, Plan

async def main():
    cells, waiting = Cells("lab", None), []
    for change in ("mount -t tmpfs new /usr/src; echo new >/usr/src/f", "umount /usr/src", "true"):
        script = "cat /usr/src/f 2>&- || echo none; touch /usr/src/g 2>&- && echo writable"
        argv = ["/bin/sh", "-c", script]
        cell = await cells.build(Plan("c", "bwrap", Doors(), argv, Path("/"), {}, (), Limits(), (0, 1, 2)))
        assert not waiting or cell.pid in waiting
        cell.go()
        await cell.wait()
        await cells._preparing
        while len(waiting := gauges.descendants(cells._spare.nurse.pid)) < 3:
            await asyncio.sleep(0.01)
        subprocess.run(["sh", "-ec", change], check=True)
    await cells.close()

asyncio.run(main())
"""


@pytest.mark.parametrize("propagation", ["private", "shared"])
async def test_root_s_spare_sees_what_was_mounted_and_unmounted_while_it_waited(enclosure, propagation):
    argv = ["unshare", "-rm", f"--propagation={propagation}", sys.executable, "-c", MOUNTED_MEANWHILE]
    assert (await asyncio.to_thread(subprocess.check_output, argv)).split() == [b"none", b"new", b"none"]
