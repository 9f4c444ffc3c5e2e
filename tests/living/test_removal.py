"""A bee that takes a removed one's name inherits nothing. The control is a bee that was never removed."""

import os
import signal
import sqlite3
import subprocess
from contextlib import closing, contextmanager, suppress

import pytest
from farside import Web, serving
from hives import until

from ocomb.cli.client import Hive as Client
from ocomb.errors import Refusal
from ocomb.hive.layout import Layout


@pytest.fixture
def hive(hive):
    hive.add_shell_bee("ada")
    return hive


@pytest.fixture(params=[False, True], ids=["replaced", "kept"])
def kept(request):
    return request.param


@pytest.fixture
def succession(hive, kept):
    def replace_ada():
        if not kept:
            hive.ocomb("bee", "remove", "ada", "--yes")
            hive.add_shell_bee("ada")

    return replace_ada


@contextmanager
def removal_under_way(hive):
    (home := hive.root / ".home/ada.public").mkdir(parents=True)
    subprocess.run("seq 20000 | xargs touch", shell=True, cwd=home, check=True)
    untouched = home.stat().st_mtime_ns

    def has_begun():
        with suppress(FileNotFoundError):
            return home.stat().st_mtime_ns != untouched
        return True

    with subprocess.Popen(["ocomb", "bee", "remove", "ada", "--yes"], env=hive.env):
        until(has_begun)
        yield home


@pytest.mark.parametrize("blow", [signal.SIGTERM, signal.SIGKILL])
def test_a_removal_that_is_cut_short_leaves_no_home_or_memory(hive, blow):
    assert hive.ask("ada", "echo private").stdout == "private\n"
    daemon = hive.pid()
    with removal_under_way(hive) as home:
        os.kill(daemon, blow)
    hive.ocomb("awake", "restart")
    hive.ocomb("bee", "remove", "ada", "--yes", check=False)
    hive.add_shell_bee("ada")
    assert (hive.json("bee", "memory", "ada", "--search", "private"), home.exists()) == ([], False)


@pytest.mark.parametrize(
    ("call", "engine"),
    [
        (("Ask", "ada", "touch flown", {}), "resume"),
        (("Assign", "touch flown", {"bee": "ada"}), "pause"),
        (("MemoryPin", "ada", "old"), "resume"),
    ],
)
def test_a_bee_that_is_being_removed_does_not_fly_or_learn(hive, call, engine):
    hive.ocomb("queen", engine)
    with removal_under_way(hive), suppress(Refusal):
        Client(Layout(hive.root)).call(*call)
    hive.add_shell_bee("ada")
    hive.ocomb("queen", "resume")
    hive.settle()
    pins = [zone["text"] for zone in hive.json("bee", "memory", "ada")["zones"] if zone["name"] == "pins"]
    assert ((hive.honey / "flown").exists(), pins) == (False, [""])


def test_hosts_that_were_allowed_once_or_refused_or_asked_for(hive, succession, kept, tmp_path):
    with serving(Web, address="127.0.0.2", folder=tmp_path) as site:
        allowed, refused, asked = (f"127.0.0.{last}:{site.port}" for last in (2, 3, 4))
        hive.ask("ada", f"for host in {allowed} {refused} {asked}; do curl -s $host; done")
        items = {item["title"]: item["id"] for item in hive.json("inbox")}
        hive.ocomb("approve", items[f"reach {allowed}"])
        hive.ocomb("reject", items[f"reach {refused}"])
        succession()
        assert len(hive.json("inbox")) == kept
        assert (hive.ask("ada", f"curl -s {refused}; curl -fs {allowed}").returncode == 0) == kept
    assert (f"reach {refused}" not in [item["title"] for item in hive.json("inbox")]) == kept


def test_held_work_waits_for_the_keeper_and_is_not_gone_on_from(hive, succession, kept):
    hive.ask("ada", "echo private > .envrc")
    hive.sh("touch .mcp.json", check=False)
    waiting = [item["id"] for item in hive.json("inbox")]
    succession()
    hive.ocomb("awake", "restart")
    assert [item["id"] for item in hive.json("inbox")] == waiting
    assert ("private" in hive.ask("ada", "cat .envrc").stdout) == kept
    hive.ocomb("approve", "last" if kept else waiting[0])
    assert (len(waiting), (hive.honey / ".envrc").read_text()) == (2, "private\n")


def test_the_reason_for_rejecting_held_work(hive, succession, kept, model):
    hive.use_model(model)
    hive.ask("ada", "touch .envrc")
    succession()
    Client(Layout(hive.root)).call("Reject", "last", "too private")
    hive.ocomb("bee", "edit", "ada", "--bright", "openai", "--model", "m")
    model.says("noted")
    hive.ask("ada", "hello")
    assert ("too private" in model.requests[-1].text) == kept


@pytest.mark.parametrize(("ending", "state"), [("exit(1)", "held"), ("time.sleep(600)", "unsent")])
def test_messages_that_wait(hive, succession, kept, ending, state):
    (hive.root / "bees/mia.py").write_text(
        f"import swarmlet, time\nswarmlet.call('send', bee='ada', text='true')\n{ending}\n"
    )
    (hive.root / "bees/mia.toml").write_text('bright = "command"\nscript = "bees/mia.py"\n')
    hive.configure("mia", badges={"talk": ["ada"]})
    hive.assign("mia", "go")

    def states():
        return [message["state"] for message in hive.json("waggle", "status")]

    until(lambda: states() == [state])
    succession()
    assert states() == [state if kept else "cancelled"]
    assert len(hive.json("inbox")) == (kept and state == "held")


def test_a_capability_that_was_switched_on_for_it(hive, succession, kept, model):
    hive.use_model(model)
    hive.ocomb("bee", "add", "mia", "--bright", "openai", "--model", "m")
    with closing(sqlite3.connect(Layout(hive.root).capabilities)) as db, db:
        db.execute("UPDATE capabilities SET active = 0 WHERE name = 'file_io'")

    def has_it(bee):
        return {each["name"]: each["active"] for each in hive.json("queen", "capabilities", bee)}["file_io"]

    for bee in ("ada", "mia"):
        hive.ocomb("queen", "capabilities", bee, "--on", "file_io")
    succession()
    hive.ocomb("bee", "edit", "ada", "--bright", "openai", "--model", "m")
    assert (has_it("ada"), has_it("mia")) == (kept, True)


def test_a_broken_registry_stops_no_removal(hive):
    with closing(sqlite3.connect(Layout(hive.root).capabilities)) as db, db:
        db.execute("INSERT INTO auth_rules VALUES ('typo', 'x', 'deny', '', 0)")
        db.execute("UPDATE capabilities SET constraints = '{'")
    assert hive.ocomb("bee", "remove", "ada", "--yes").stdout == "Removed bee ada.\n"


def test_a_login_that_was_refused(hive, succession, kept):
    hive.ocomb("awake", "start")
    with closing(sqlite3.connect(Layout(hive.root).state)) as db, db:
        db.execute("INSERT INTO veils VALUES ('login of ada', 401, 0, ?)", [float("inf")])
    succession()
    hive.configure("ada", bright="claude-code", login=True)
    assert ("ada" in hive.json("queen", "status")["obstacles"]) == kept
