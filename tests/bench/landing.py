"""Landing, through the command. Run with `tests/rig/session python tests/bench/landing.py [PART...]`."""

import re
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))
from hives import Hive
from yard import sh

from ocomb.files import remove_tree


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


@contextmanager
def flown(folder, script):
    """A hive that has had its first cycle, on a repository that `script` has filled."""
    hive = Hive(folder)
    folder.mkdir()
    sh(folder, f"git init -q; touch .env; {script}\nsync -f .")
    hive.ocomb("hive", "init", hive.name, "--honey", folder)
    try:
        hive.sh("true")
        yield hive
    finally:
        hive.ocomb("hive", "remove", hive.name, "--yes", check=False)


def empty(folder):
    index = "find tree -type f | git update-index --add --info-only --stdin"
    with flown(folder / "small", "") as small, flown(folder / "large", files(100_000) + index) as large:
        rounds = [[timed(hive.sh, "true")[0] for hive in (small, large)] for _ in range(40)]
    few, many = (statistics.median(column) * 1000 for column in zip(*rounds, strict=True))
    print(f"ocomb run: {few:.0f} ms when empty, {many:.0f} ms with 100,000 files ({many / few:.2f}x)")


def small(folder):
    """From the command's end to that of `ocomb run`: harvest, inspection, landing and receipt."""
    sh(folder, files(10_000) + "sync -f .")
    rounds = []
    for number in range(3):
        with flown(folder / f"honey{number}", "") as hive:
            cycle = hive.start(files(10_000) + "sync -f .")
            copy, _ = timed(sh, folder, f"cp -a tree copy{number}; sync -f .")
            rounds.append((copy, timed(cycle.finish)[0]))
            assert hive.receipt()["status"] == "done"
    copy, landing = map(statistics.median, zip(*rounds, strict=True))
    print(f"10,000 new files: cp -a and sync {copy:.2f} s, landing {landing:.2f} s ({landing / copy:.1f}x)")


def large(folder):
    with flown(folder / "honey", "") as hive:
        for size in ("2M", "2G"):
            hive.sh(f"yes | head -c {size} >large")
            hive.ocomb("diff", "last", capture_output=False, stdout=subprocess.DEVNULL)
            hive.ocomb("undo", "last")
            peak = int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{hive.pid()}/status").read_text())[1])
            print(f"the daemon's peak memory after landing, diff and undo of {size}: {peak / 1024:.1f} MiB")


PARTS = {part.__name__: part for part in (small, empty, large)}
for name in sys.argv[1:] or PARTS:
    scratch = Path(tempfile.mkdtemp())
    try:
        PARTS[name](scratch)
    finally:
        remove_tree(scratch)
