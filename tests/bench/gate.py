"""The gate's round trip from a real cell, audit entry included, against a bare echo over a socket.

Run it with: tests/rig/session python tests/bench/gate.py
"""

import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
from hives import Hive, make_project

IN_CELL = """
import json, os, socket, statistics, subprocess, sys, time
sys.path.insert(0, "/ocomb")
from incell import daemon

def median(work, times):
    def once(number):
        start = time.perf_counter()
        work(number)
        return time.perf_counter() - start
    return statistics.median(map(once, range(times))) * 1000

def hook(number):
    event = {"hook_event_name": "PreToolUse", "tool_name": "Bash", "tool_input": {"command": f"cat {number}"}}
    argv = ["/usr/bin/python3", "-IS", "/ocomb/incell/hook.py", "codex"]
    subprocess.run(argv, input=json.dumps(event).encode(), check=True)

ours, theirs = socket.socketpair()
with subprocess.Popen(["cat"], stdin=theirs, stdout=theirs), ours:
    echo = median(lambda _: (ours.send(b"x" * 150), ours.recv(150)), 500)
gate = median(lambda number: daemon.gate("openai", "shell", {"command": f"git log -{number} | head"}), 500)
start = median(lambda _: subprocess.run(["/usr/bin/python3", "-ISc", ""]), 30)
hooked = median(hook, 30)
print(f"gate: {gate:.2f} ms, {gate / echo:.0f} x an echo ({echo:.3f} ms)")
print(f"gate through a hook process: {hooked:.1f} ms, {hooked / start:.1f} x Python's start ({start:.1f} ms)")
"""

with tempfile.TemporaryDirectory() as folder:
    hive = Hive(make_project(Path(folder, "project")))
    hive.ocomb("hive", "init", hive.name, "--honey", hive.honey)
    print(hive.ocomb("run", "--", "python3", "-c", IN_CELL).stdout, end="")
