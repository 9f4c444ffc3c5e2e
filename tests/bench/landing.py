"""Landing, through the command. Run with `tests/rig/session python tests/bench/landing.py [PART...]`."""

import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))
from hives import Hive
from yard import sh

from ocomb.cli.client import Hive as Client
from ocomb.files import remove_tree
from ocomb.hive.layout import Layout

MANY = int(os.environ.get("FILES", 150_000))
IN_A_FOLDER = int(os.environ.get("IN_A_FOLDER", 100))


def files(count, word=""):
    return f"""python3 -c "
import os
for n in range({count}):
    os.makedirs(f'tree/{{n // {IN_A_FOLDER}}}', exist_ok=True)
    open(f'tree/{{n // {IN_A_FOLDER}}}/{{n}}.txt', 'w').write(f'{word}{{n}} ' * 200)"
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


def beside(hive, name, work, *arguments):
    """While `work` lasts, another bee lands one file after another, and the keeper asks for the status."""
    client, cycles, statuses = Client(Layout(hive.root)), [], []

    def fly():
        with client.stream("Follow", cycle := client.call("Ask", "other", "date +%N >other", {})) as progress:
            progress.read()
        assert client.call("Cycle", cycle)["receipt"]["harvest"] == "landed"

    def ask():
        while not job.done():
            statuses.append(timed(hive.ocomb, "awake", "status")[0])
            time.sleep(0.2)

    fly()
    with ThreadPoolExecutor() as pool:
        job = pool.submit(timed, work, *arguments)
        asking = pool.submit(ask)
        while not job.done():
            cycles.append(timed(fly)[0])
            time.sleep(0.2)
    asking.result()
    cycles.append(timed(fly)[0])
    print(
        f"{name}, {MANY:,} files: {job.result()[0]:.1f} s. Another bee's cycle: worst {max(cycles):.2f} s,"
        f" median {statistics.median(cycles):.2f} s. Status: worst {max(statuses):.2f} s",
        flush=True,
    )


def crowded(folder, before, script, name):
    with flown(folder / "honey", before) as hive:
        hive.add_shell_bee("other")
        cycle = hive.start(f"{script}\nsync -f .")
        id = hive.receipt()["id"]
        beside(hive, name, cycle.finish)
        if hive.json("inbox"):
            beside(hive, "their approval", hive.ocomb, "approve", id)
        beside(hive, "their undo", hive.ocomb, "undo", id)


def additions(folder):
    crowded(folder, "", files(MANY), "additions")


def edits(folder):
    crowded(folder, files(MANY), files(MANY, "v"), "edits")


def deletions(folder):
    crowded(folder, files(MANY), "rm -r tree", "deletions, which are held")


PARTS = {part.__name__: part for part in (small, empty, large, additions, edits, deletions)}
for name in sys.argv[1:] or PARTS:
    scratch = Path(tempfile.mkdtemp())
    try:
        PARTS[name](scratch)
    finally:
        remove_tree(scratch)
