"""What an empty cell costs, against the same command in a bare bwrap under `systemd-run --scope`.

Run it with `tests/rig/session python tests/bench/cell.py`. Each cell has an overlay, a HOME and a scope.
"""

import asyncio
import subprocess
import tempfile
from pathlib import Path
from statistics import median
from time import perf_counter

from ocomb import dbusnext
from ocomb.files import remove_tree
from ocomb.hive.contract import Limits
from ocomb.propolis.cell.builder import Cells
from ocomb.propolis.cell.plan import Doors, Plan
from ocomb.propolis.mounts import HOME, Bind, Overlay

BARE = (
    "systemd-run --user --scope --quiet bwrap --unshare-all --ro-bind / / --proc /proc --dev /dev /bin/true"
)


async def milliseconds(action, pause):
    times = []
    for _ in range(31):
        await asyncio.sleep(pause)
        started = perf_counter()
        await action()
        times.append(1000 * (perf_counter() - started))
    return median(times)


async def main(folder):
    cells = Cells("bench", await dbusnext.connect())

    async def cell(enclosure):
        honey, upper, work, home = (Path(tempfile.mkdtemp(dir=folder)) for _ in range(4))
        mounts = [Overlay((honey,), honey, upper, work), Bind(home, HOME, writable=True)]
        built = await cells.build(
            Plan("c", enclosure, Doors(), ["/bin/true"], honey, {}, mounts, Limits(), (0, 1, 2))
        )
        built.go()
        assert (await built.wait()).exit_code == 0

    bare = await milliseconds(lambda: asyncio.to_thread(subprocess.run, BARE.split(), check=True), 0.1)
    print(f"systemd-run and a bare bwrap: {bare:.1f} ms")
    for enclosure, pause, how in (
        ("bwrap", 0.1, "apart"),
        ("bwrap", 0, "back to back"),
        ("podman", 0.1, "apart"),
    ):
        took = await milliseconds(lambda enclosure=enclosure: cell(enclosure), pause)
        print(f"{enclosure} cells, {how}: {took:.1f} ms, {took / bare:.2f} times that")
    await cells.close()
    remove_tree(folder)


asyncio.run(main(Path(tempfile.mkdtemp())))
