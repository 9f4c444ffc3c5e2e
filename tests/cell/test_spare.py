"""A cell whose walls were raised ahead shows the machine as it is when its cycle is due."""

import asyncio
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from msgspec.structs import replace

from ocomb.propolis import traps
from ocomb.propolis.cell import enclosures, gauges, system
from ocomb.propolis.mounts import Bind

pytestmark = pytest.mark.parametrize("enclosure", ["bwrap"])


async def spare_gate(lab):
    """The pid of the gate that waits for the next cycle."""
    await lab.run("true")

    def gates():
        below = gauges.descendants(lab.cells._spare.nurse.pid) if lab.cells._spare else []
        return [pid for pid in below if Path(f"/proc/{pid}/comm").read_text() == "sh\n"]

    await lab.until(gates)
    return gates()[0]


async def test_it_sees_what_changed_while_it_waited(lab, monkeypatch):
    folder, file = lab.folder / "programs", lab.folder / "settings"
    folder.mkdir()
    for each in (folder / "replaced", folder / "removed", file):
        each.write_text("old\n")
    host = system.survey()
    mounts = (*host.mounts, Bind(folder, Path("/opt/programs")), Bind(file, Path("/etc/settings")))
    monkeypatch.setattr(system, "survey", lambda: replace(host, mounts=mounts))
    gate = await spare_gate(lab)

    shutil.rmtree(folder)
    folder.mkdir()
    file.unlink()
    for each in (folder / "replaced", folder / "added", file, lab.honey / "work"):
        each.write_text("new\n")
    cell = await lab.start("grep . /opt/programs/* /etc/settings work")
    assert cell.pid == gate
    seen = ["/opt/programs/added", "/opt/programs/replaced", "/etc/settings", "work"]
    assert (await lab.finish(cell)).out.split() == [f"{path}:new" for path in seen]


@pytest.mark.parametrize("change", ["limits", "bwrap", "links", "death"])
async def test_it_serves_only_an_equal_wish(lab, monkeypatch, change):
    bwrap = shutil.copy(enclosures.find_program("bwrap"), lab.folder)
    monkeypatch.setattr(enclosures, "find_program", lambda _: bwrap)
    gate, host = await spare_gate(lab), system.survey()
    if change == "bwrap":
        os.unlink(bwrap)
        shutil.copy(shutil.which("bwrap"), bwrap)
    elif change == "links":
        monkeypatch.setattr(system, "survey", lambda: replace(host, links={**host.links, "/new": "/usr"}))
    elif change == "death":
        os.kill(gate, signal.SIGKILL)
    cell = await lab.start("echo flew", limits={"tasks": 99} if change == "limits" else {})
    assert (cell.pid != gate, (await lab.finish(cell)).out) == (True, "flew\n")
    await lab.until(lambda: not os.path.exists(f"/proc/{gate}"))


async def test_it_outlasts_a_suspend(lab):
    gate = await spare_gate(lab)
    cgroup = lab.cells._spare.cgroup
    for frozen in (1, 0):
        assert cgroup.write("cgroup.freeze", frozen)
        await lab.until(lambda frozen=frozen: cgroup.counter("cgroup.events", "frozen") == frozen)
    cell = await lab.start("echo flew")
    assert (cell.pid, (await lab.finish(cell)).out) == (gate, "flew\n")


async def test_one_that_was_promised_serves_no_other_cycle(lab):
    gate = await spare_gate(lab)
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
