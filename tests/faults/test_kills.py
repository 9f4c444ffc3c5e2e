"""SIGKILL at random moments under load. Each victim is a process of this login's own hive."""

import os
import random
import signal
import subprocess
import threading
import time
from collections import Counter
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from hives import git, until

from ocomb.cli.client import Hive
from ocomb.errors import Refusal
from ocomb.hive.layout import Layout

pytestmark = [pytest.mark.alone, pytest.mark.timeout(1800)]

BEES = ("ada", "mia", "zoe")
FILES = 30
NAMES = " ".join(map(str, range(1, FILES + 1)))  # Not by `seq`, whose death the shell would ignore.
KILLS = int(os.environ.get("KILLS", 100))
# The folder appears whole in the cell, so only a landing could leave a part of it. HOME records each run.
MISSION = """
echo {key} >> ~/began
mkdir -p {bee}/draft-{key}
for n in {files}; do echo {key} > {bee}/draft-{key}/$n; done
curl -s --max-time 2 http://localhost:{port}/ || true
mv {bee}/draft-{key} {bee}/{key}
echo {key} >> {bee}/ledger
{more}
echo {key} >> ~/finished
"""
MORE = {"eve": "touch eve/.envrc", "mia": "git add mia/{key}; git commit -qm {key}"}


class Site(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(204)
        self.end_headers()

    def log_message(self, *_):
        pass


def systemctl(*arguments):
    return subprocess.run(["systemctl", "--user", *arguments], capture_output=True, text=True).stdout


def main_pid(unit):
    return [pid] if (pid := int(systemctl("show", "--value", "-pMainPID", unit))) else []


def cell_pids(hive):
    pids = []
    for scope in Path("/sys/fs/cgroup").glob(f"user.slice/*/*/*/ocomb-{hive.name}-*.scope"):
        with suppress(OSError):
            pids += map(int, (scope / "cgroup.procs").read_text().split())
    return pids


def processes():
    """The login has a namespace of its own, so these are all its."""
    return {int(path.name) for path in Path("/proc").glob("[0-9]*")}


def lines(path):
    return path.read_text().split() if path.exists() else []


def test_nothing_is_lost_doubled_or_left_half_done(hive):
    site, chance = ThreadingHTTPServer(("127.0.0.1", 0), Site), random.Random(9)
    threading.Thread(target=site.serve_forever, daemon=True).start()
    earlier = processes()
    for bee in BEES:
        hive.add_shell_bee(bee, "--write", bee, "--net", f"localhost:{site.server_port}")
    hive.add_shell_bee("eve", "--write", "eve")
    client, accepted, kills, asked = Hive(Layout(hive.root)), {}, Counter(), 0
    victims = {
        "daemon": lambda: main_pid(hive.unit),
        "egress": lambda: main_pid("ocomb-egress.service"),
        "cell": lambda: cell_pids(hive),
    }

    while kills.total() < KILLS:
        with suppress(Refusal):
            for _ in range(10 - len(client.call("Missions", False))):
                asked, bee = asked + 1, chance.choice([*BEES, *BEES, "eve"])
                more = MORE.get(bee, "").format(key=asked)
                mission = MISSION.format(key=asked, bee=bee, files=NAMES, port=site.server_port, more=more)
                accepted[client.call("Assign", mission, {"bee": bee})["id"]] = (bee, str(asked))
        time.sleep(chance.uniform(0, 0.4))
        kind = chance.choice(list(victims))
        if pids := victims[kind]():
            with suppress(ProcessLookupError):
                os.kill(chance.choice(pids), signal.SIGKILL)
                kills[kind] += 1

    until(lambda: hive.ocomb("awake", "start", check=False).returncode == 0)
    until(lambda: not client.call("Missions", False), 300)
    site.shutdown()
    assert min(kills.values()) > KILLS / 10
    assert (hive.honey / "eve").exists() is False
    statuses = Counter(client.call("Cycle", mission)["receipt"]["status"] for mission in accepted)
    print(kills, statuses)
    assert statuses["flying"] == 0 and statuses["done"] > 0

    held = "".join(
        hive.ocomb("diff", item["id"]).stdout for item in hive.json("inbox") if item["kind"] == "harvest"
    )
    for bee in (*BEES, "eve"):
        began, finished = (lines(hive.root / ".home" / bee / name) for name in ("began", "finished"))
        ledger = lines(hive.honey / bee / "ledger")
        assert (len(began), len(ledger)) == (len(set(began)), len(set(ledger)))
        landed = {folder.name: len(list(folder.iterdir())) for folder in (hive.honey / bee).glob("[0-9]*")}
        assert set(landed.values()) <= {FILES} and set(ledger) <= set(landed)
        assert [key for key in finished if key not in landed and f"b/{bee}/{key}/{FILES}\n" not in held] == []
    for mission, (bee, key) in accepted.items():
        if key not in lines(hive.root / ".home" / bee / "began"):
            assert client.call("Cycle", mission)["receipt"]["error"], f"{mission} vanished without a word"

    git(hive.honey, "fsck", "--strict")
    committed = git(hive.honey, "log", "--format=%s", "main..").split()
    assert committed and len(committed) == len(set(committed))
    assert all((hive.honey / "mia" / key).is_dir() for key in committed)

    log = (hive.root / ".propolis/audit.jsonl").read_text()
    receipts = Counter(part[:8] for part in log.split('"kind":"receipt","cycle":"')[1:])
    assert set(receipts.values()) == {1} and set(accepted) <= set(receipts)
    hive.ocomb("propolis", "verify")
    assert {path.name for path in hive.honey.iterdir()} <= {".git", "README.md", "src", *BEES}
    assert list((hive.root / ".propolis/harvests").glob("*/stage")) == []
    hive.ocomb("awake", "stop")
    until(lambda: hive.name not in systemctl("list-units", "--all", "--type=scope"))
    until(lambda: processes() <= {*earlier, *main_pid("ocomb-egress.service")})
