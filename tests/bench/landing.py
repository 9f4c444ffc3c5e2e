"""Staging and landing, as ratios. Run with `tests/rig/session python tests/bench/landing.py [PART...]`."""

import re
import statistics
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))
from hives import Hive
from yard import Yard, sh

from ocomb.files import remove_tree
from ocomb.propolis.honey import patch


def files(count):
    return f"""python3 -c "
import os
for n in range({count}):
    os.makedirs(f'tree/{{n // 100}}', exist_ok=True)
    open(f'tree/{{n // 100}}/{{n}}.txt', 'w').write(f'{{n}} ' * 200)"
"""


def timed(work, *arguments):
    start = time.perf_counter()
    result = work(*arguments)
    return time.perf_counter() - start, result


def empty(folder):
    def cycle(yard):
        stage = yard.stage()
        assert not stage.copied and not stage.harvest().changes
        stage.close()

    small, large = (Yard(folder / name, folder / f"{name}-store") for name in ("small", "large"))
    small.keeper("git init -q; touch .env")
    index = "find tree -type f | git update-index --add --info-only --stdin"
    large.keeper(f"git init -q; touch .env; {files(100_000)}{index}; sync")
    first, _ = timed(cycle, large)
    rounds = [[timed(cycle, yard)[0] for yard in (small, large)] for _ in range(200)]
    few, many = (statistics.median(column) * 1000 for column in zip(*rounds, strict=True))
    print(
        f"stage, empty harvest, clear up: {few:.2f} ms when empty, {many:.2f} ms with 100,000 files", end=""
    )
    print(f" ({many / few:.2f}x); the first took {first * 1000:.0f} ms")


def command(folder):
    hives = [Hive(folder / name) for name in ("small", "large")]
    try:
        for hive, count in zip(hives, (0, 100_000), strict=True):
            hive.honey.mkdir()
            sh(hive.honey, f"git init -q; touch .env; {files(count)}sync")
            hive.ocomb("hive", "init", hive.name, "--honey", hive.honey)
            hive.sh("true")
        rounds = [[timed(hive.sh, "true")[0] for hive in hives] for _ in range(30)]
    finally:
        for hive in hives:
            hive.ocomb("hive", "remove", hive.name, "--yes", check=False)
    few, many = (statistics.median(column) * 1000 for column in zip(*rounds, strict=True))
    print(f"ocomb run: {few:.0f} ms when empty, {many:.0f} ms with 100,000 files ({many / few:.2f}x)")


def small(folder):
    rounds = []
    for number in range(5):
        yard = Yard(folder / f"honey{number}", folder / "store")
        stage = yard.honey.stage(f"n{number}", read=["."], hide=(), dependency_folders=())
        yard.cell(stage, files(10_000) + "sync")
        copy, _ = timed(sh, folder, f"cp -a {stage.mounts[0].upper}/tree copy{number}; sync -f .")
        gathering, harvest = timed(stage.harvest)
        rounds.append((copy, gathering, timed(yard.honey.land, harvest)[0]))
    copy, gathering, landing = map(statistics.median, zip(*rounds, strict=True))
    print(
        f"10,000 new files: cp -a and sync {copy:.2f} s, landing {landing:.2f} s ({landing / copy:.1f}x),",
        end="",
    )
    print(f" with the harvest {gathering + landing:.2f} s ({(gathering + landing) / copy:.1f}x)")


def large(folder):
    yard = Yard(folder / "honey", folder / "store")
    for size in ("2M", "2G"):
        harvest = yard.land(f"yes | head -c {size} >large")
        sum(map(len, patch(harvest)))
        yard.undo(harvest)
        peak = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024
        print(f"peak memory to harvest, land, diff and undo {size}: {peak:.1f} MiB")


PARTS = {part.__name__: part for part in (large, empty, command, small)}
for name in sys.argv[1:] or PARTS:
    scratch = Path(tempfile.mkdtemp())
    try:
        PARTS[name](scratch)
    finally:
        remove_tree(scratch)
