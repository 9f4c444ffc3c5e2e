"""Limits that only cgroup controllers can enforce."""

import pytest

from ocomb.errors import Unavailable
from ocomb.propolis.cell.plan import Enforced

pytestmark = pytest.mark.vm


@pytest.mark.parametrize("enclosure", ["bwrap", "podman", "none"])
async def test_limits_are_read_back(lab):
    cell = await lab.build("true", limits={"memory": "300M", "cpu": "150%", "tasks": 99})
    assert cell.enforced == Enforced(memory=300 << 20, swap=0, cpu=150, tasks=99)


async def test_the_memory_limit(lab):
    hog = "python3 -ISc 'bytes([1]) * (200 << 20)'"
    for command in (hog, f"{hog}; sleep 600"):
        ending = (await lab.run(command, limits={"memory": "128M"})).ending
        assert ending.cut_short == "it reached its memory limit of 128M"
        assert 64 << 20 < ending.peak_memory <= 129 << 20
    control = (await lab.run(hog, limits={"memory": "400M"})).ending
    assert (control.exit_code, control.cut_short) == (0, "")


async def test_the_task_limit(lab):
    crowd = "for each in $(seq 80); do sleep 600 & done"
    ending = (await lab.run(crowd, limits={"tasks": 60})).ending
    assert ending.cut_short == "it reached its limit of 60 tasks (processes and threads)"
    assert (await lab.run(crowd, limits={"tasks": 200})).ending.cut_short == ""


async def test_the_cpu_limit(lab):
    cell = await lab.start("echo ready; while :; do :; done", limits={"cpu": "30%"})
    await lab.until_said("ready")
    first = cell.usage()
    await lab.until(lambda: cell.usage().seconds > first.seconds + 3)
    last = cell.usage()
    assert 0 < (last.cpu_seconds - first.cpu_seconds) / (last.seconds - first.seconds) < 0.4


async def test_limits_too_low_for_any_cell_are_refused(lab):
    for limits in ({"tasks": 1}, {"memory": "4K"}):
        with pytest.raises(Unavailable, match="limit"):
            await lab.build("true", limits=limits)
    assert (await lab.run("true")).code == 0
