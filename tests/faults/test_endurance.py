"""Many cycles, and cells that flood. The hive goes on."""

import os
import re
import subprocess
import time
from pathlib import Path

import pytest
from hives import until

from ocomb.cli.client import Hive
from ocomb.hive.layout import Layout

pytestmark = [pytest.mark.alone, pytest.mark.timeout(1800)]
IN_A_ROW = int(os.environ.get("IN_A_ROW", 1000))
MIB = 1 << 20


def memory(pid):
    return int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) << 10


def descriptors(pid):
    """The daemon's /proc/PID/fd cannot be listed, but from Linux 6.2 its size is their number."""
    return os.stat(f"/proc/{pid}/fd").st_size


def assert_flat(use):
    print(use)
    assert use[-1][0] - use[0][0] < 8 * MIB and 0 < use[-1][1] < use[0][1] + 8


def scopes(hive):
    argv = ["systemctl", "--user", "list-units", "--all", "--plain", "--no-legend", f"ocomb-{hive.name}-*"]
    return subprocess.check_output(argv, text=True).splitlines()


def fly(client, bee, message):
    with client.stream("Follow", cycle := client.call("Ask", bee, message, {})) as progress:
        progress.read()
    return client.call("Cycle", cycle)["receipt"]


def test_fifty_cycles_at_once(hive):
    hive.sh("true")
    pid, use = hive.pid(), []
    for wave in range(4):
        running = [hive.start(f"echo {number} > file-{wave}-{number}") for number in range(50)]
        assert len(hive.json("cell", "list")) == 50
        for each in running:
            each.stdin.write("\n")
            each.stdin.close()
        assert [each.wait() for each in running] == [0] * 50
        assert (len(list(hive.honey.glob(f"file-{wave}-*"))), hive.json("inbox")) == (50, [])
        until(lambda: len(scopes(hive)) <= 1)
        use.append((memory(pid), descriptors(pid)))
    assert_flat(use)


def test_cycles_in_a_row_leave_nothing_behind(hive):
    hive.configure(landing={"keep_size": "1M"})
    hive.add_shell_bee("mia")
    client, pid, use = Hive(Layout(hive.root)), hive.pid(), []
    for number in range(1, IN_A_ROW + 1):
        message = "true" if number % 10 else f"yes {number} | head -c 20000 > file"
        assert fly(client, "mia", message)["status"] == "done"
        if number % (IN_A_ROW // 5) == 0:
            use.append((memory(pid), descriptors(pid)))
    assert_flat(use)
    until(lambda: len(scopes(hive)) <= 1)
    harvests = hive.root / ".propolis/harvests"
    until(lambda: size_of(harvests) < 2 * MIB, 120)
    hive.ocomb("propolis", "verify")


def size_of(folder):
    """find goes on past what retention removes meanwhile."""
    found = subprocess.run(["find", folder, "-type", "f", "-printf", "%s "], capture_output=True)
    return sum(map(int, found.stdout.split()))


def test_other_bees_fly_and_the_daemon_answers_during_a_large_landing(hive):
    hive.add_shell_bee("big", "--write", "big")
    hive.add_shell_bee("small", "--write", "small")
    client, waits = Hive(Layout(hive.root)), []
    large = hive.assign("big", "mkdir big; cd big; seq 150000 | xargs touch")
    beside = 0

    def is_landing():
        return any((hive.root / ".propolis/harvests").glob(f".*ing-{large}"))

    while client.call("Cycle", large)["receipt"]["status"] == "flying":
        began, was_landing = time.monotonic(), is_landing()
        assert fly(client, "small", "date +%N > small")["status"] == "done"
        waits.append(time.monotonic() - began)
        beside += was_landing and is_landing()
    print(f"{len(waits)} small cycles, {beside} within the landing, the slowest in {max(waits):.1f} s")
    assert (hive.receipt(large)["file_count"], beside > 5) == (150_000, True)
    shown = subprocess.check_output(["systemctl", "--user", "show", "-pNRestarts", hive.unit], text=True)
    assert shown == "NRestarts=0\n"


CHANNEL = """
import os, socket
line = socket.socket(socket.AF_UNIX)
line.connect("\\0" + os.environ["OCOMB_CHANNEL"])
answers = line.makefile()
"""
NEST = "python3 -c \"import os\nfor _ in range({}): os.mkdir('deeper'); os.chdir('deeper')\""
FLOODS = {
    "output": ("head -c 2G /dev/zero", "cut at 1 MiB"),
    "errors": ("head -c 2G /dev/zero | tr '\\0' e >&2; exit 1", "exit code 1"),
    "socket": (
        f"python3 - <<'E'{CHANNEL}line.sendall(b'x' * (500 << 20) + b'\\n'); exit(answers.readline())\nE",
        "4 MiB at most",
    ),
    "paths in one call": (
        f"""python3 - <<'E'{CHANNEL}
call = b'{{"ask": "gate", "bright": "codex", "tool": "apply_patch", "arguments": {{"command": "%b"}}}}\\n'
line.sendall(call % (rb"*** Add File: a\\n" * 200_000))
exit(answers.readline())
E""",
        "1,000 paths",
    ),
    "log": (
        f"""python3 - <<'E'{CHANNEL}
while True:
    line.sendall(b'{{"ask": "gate", "bright": "command", "tool": "%b"}}\\n' % os.urandom(9).hex().encode())
    answers.readline()
E""",
        "20,000",
    ),
    "proxy": (
        """python3 - <<'E'
import socket
held = [socket.create_connection(("127.0.0.1", 18802)) for _ in range(600)]
exit(held[-1].recv(500).decode())
E""",
        "503",
    ),
    "a million files": ("mkdir many; cd many; seq 1000000 | xargs touch", "more than 500,000 paths"),
    "a tree past the limit": (NEST.format(2001), "folders more than 2,000 deep"),
}


@pytest.mark.parametrize("depth", [1000, 2000])
def test_a_deep_tree_within_the_limit_lands_is_edited_and_is_undone(hive, depth):
    hive.sh(NEST.format(depth))
    nested = hive.receipt()["id"]
    hive.sh("find deeper -empty -execdir touch file ';'")
    assert hive.receipt()["holds"] == []
    assert hive.sh("find deeper -type f -printf %d").stdout == str(depth - 1)
    hive.ocomb("undo", "last")
    hive.ocomb("undo", nested)
    assert not (hive.honey / "deeper").exists()


@pytest.mark.parametrize("flood", FLOODS)
def test_a_flood_meets_a_limit_and_the_hive_goes_on(hive, flood):
    script, refusal = FLOODS[flood]
    hive.add_shell_bee("mia")
    client, pid = Hive(Layout(hive.root)), hive.pid()
    receipt = fly(client, "mia", script)
    print(receipt["status"], receipt["error"][:300], receipt["holds"], memory(pid) // MIB)
    assert refusal in receipt["error"] + "".join(receipt["holds"])
    assert (hive.root / ".propolis/audit.jsonl").stat().st_size < 50 * MIB
    hive.sh("touch afterwards")
    assert (hive.pid(), memory(pid) < 500 * MIB, (hive.honey / "afterwards").exists()) == (pid, True, True)
