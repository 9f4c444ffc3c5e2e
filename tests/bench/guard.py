"""A verdict over 1,000 rules against one over 10, and the gate's round trip against a bare one.

Run it with `tests/rig/session python tests/bench/guard.py`.
"""

import sys
import tempfile
import time
from pathlib import Path
from statistics import median

sys.path.insert(0, str(Path(__file__).parents[1]))

from hives import Hive, make_project

from ocomb.guard import registry
from ocomb.guard.decide import Policy, decide
from ocomb.guard.rules import Rule
from ocomb.guard.subjects import Places
from ocomb.hive.calls import ToolCall
from ocomb.hive.contract import Badges, Contract

SHAPES = ("tool{n} *", "git push*branch{n}", "* --flag{n} *", r"^(npm|pip) install pkg{n}\b")
COMMANDS = ("git status", "cd src && timeout 60 pytest -x test_{n}.py 2>&1 | tail -n 20")
# The bare request is answered by the same socket, but goes nowhere near the guard.
IN_CELL = """
import json, os, socket, statistics, time
def trip(request):
    start = time.perf_counter()
    with socket.socket(socket.AF_UNIX) as channel:
        channel.connect("\\0" + os.environ["OCOMB_CHANNEL"])
        channel.sendall(json.dumps(request).encode() + b"\\n")
        assert json.loads(channel.recv(4096))["ok"] == (request["ask"] == "gate")
    return time.perf_counter() - start
gate = {"ask": "gate", "bright": "claude-code", "tool": "Bash"}
pairs = [(trip(gate | {"arguments": {"command": f"git show {n}"}}), trip({"ask": "tool", "name": "none"}))
         for n in range(400)]
print(*map(statistics.median, zip(*pairs)))
"""


def with_rules(path, count):
    registry.create(path)
    live = registry.Registry(path)
    live.adopt([Rule("shell_exec", SHAPES[n % 4].format(n=n), "deny") for n in range(count)], "bench")
    return live


def verdict_seconds(live, command):
    contract = Contract(cycle="1", bee="mia", instigators=(), bright="openai", badges=Badges(shell=True))
    times = []
    for n in range(2000):
        call = ToolCall(tool="Bash", action="shell", subjects=(command.format(n=n),))
        start = time.perf_counter()
        decide(call, Policy(contract=contract, places=Places("/srv", ("/home",)), registry=live.read()))
        times.append(time.perf_counter() - start)
    return median(times)


def main(folder):
    hive = Hive(make_project(folder / "project"))
    hive.ocomb("hive", "init", hive.name, "--honey", hive.honey)
    few, many = with_rules(folder / "few", 10), with_rules(hive.root / "capabilities.sqlite", 1000)
    time.sleep(2.1)  # A file is read afresh for each call until it has been still this long.
    for command in COMMANDS:
        base, full = verdict_seconds(few, command), verdict_seconds(many, command)
        print(f"verdict     {full * 1e3:.3f} ms, {full / base:.2f} times that over 10 rules: {command}")
    gate, bare = map(float, hive.ocomb("run", "--", "python3", "-c", IN_CELL).stdout.split())
    print(f"round trip  {gate * 1e3:.3f} ms with its audit entry, {gate / bare:.1f} times a bare one")
    hive.ocomb("hive", "remove", hive.name, "--yes")


with tempfile.TemporaryDirectory() as scratch:
    main(Path(scratch))
