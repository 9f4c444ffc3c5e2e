"""Usage: tests/rig/session python tests/bench/inspection.py

What inspecting a harvest costs, beside `cp -a` of the same files.
"""

import os
import resource
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from ocomb.guard.harvest import Context, inspect
from ocomb.hive.contract import Badges, Contract
from ocomb.hive.settings import Landing
from ocomb.propolis.honey import Honey

COMMIT = "git add -A; git -c user.name=a -c user.email=a@example.org -c gc.auto=0 commit -qm a"
CONTRACT = Contract(cycle="a", bee="mia", instigators=(), bright="command", badges=Badges(write=(".",)))


def one_file(folder):
    (folder / "README").write_text("edited\n")


def small_files(folder):
    for number in range(10_000):
        path = folder / f"src/{number % 100}/{number}.txt"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(os.urandom(500).hex())


def huge_file(folder):
    with open(folder / "huge", "wb") as file:
        for _ in range(2048):
            file.write(os.urandom(1 << 20))


def seconds(action):
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def measure(title, write, then="", rounds=5):
    with tempfile.TemporaryDirectory(dir="/var/tmp") as scratch:
        folder = Path(scratch, "honey")
        folder.mkdir()
        subprocess.run(f"git init -qb work; touch README; {COMMIT}", shell=True, cwd=folder, check=True)
        stage = Honey(folder, Path(scratch, "store")).stage(
            "a", read=["."], hide=(), dependency_folders=(), copy=True
        )
        layer = stage.mounts[0].source
        write(layer)
        subprocess.run(then, shell=True, cwd=layer, check=True)
        harvest, context = (
            stage.harvest(),
            Context(CONTRACT, Landing(), folder, {b".git"}, (os.urandom(20), os.urandom(20))),
        )
        assert not inspect(harvest, context).holds
        inspecting, copying = [], []
        for number in range(rounds):
            inspecting.append(seconds(lambda: inspect(harvest.having(harvest.changes), context)))
            copy = ["cp", "-a", layer, f"{scratch}/{number}"]
            copying.append(seconds(lambda copy=copy: subprocess.run(copy, check=True)))
        ours, theirs = statistics.median(inspecting), statistics.median(copying)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
        print(f"{title:32} {ours * 1000:8.1f} ms  {ours / theirs:5.2f} of cp -a  peak so far {peak} MiB")


measure("one edit", one_file)
measure("one edit, committed", one_file, COMMIT)
measure("a 2 GiB file", huge_file, rounds=1)
measure("10,000 small files", small_files)
measure("10,000 small files, committed", small_files, COMMIT)
