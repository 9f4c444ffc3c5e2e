import os
import signal
import sqlite3
from contextlib import closing

import pytest
from hives import until

WAIT = "until [ -e ~/go ]; do sleep 0.05; done"


def states(hive):
    return {mission["id"]: mission["state"] for mission in hive.json("queen", "missions")}


def release(hive, bee):
    (hive.root / ".home" / bee).mkdir(parents=True, exist_ok=True)
    (hive.root / ".home" / bee / "go").touch()


def sql(hive, statement, *values):
    with closing(sqlite3.connect(hive.root / ".propolis/state.sqlite")) as db, db:
        return db.execute(statement, values).fetchall()


def test_missions_outlive_a_crash_and_fly_once_by_priority(hive):
    hive.add_shell_bee("mia")
    hive.ocomb("queen", "pause")
    for word, priority in (("low", "-1"), ("plain", "0"), ("urgent", "9")):
        hive.assign("mia", f"echo {word} >> order", "--priority", priority)
    dropped, amended = hive.assign("mia", "echo dropped >> order"), hive.assign("mia", "echo old >> order")
    hive.ocomb("queen", "cancel", dropped)
    hive.ocomb("queen", "amend", amended, "echo new >> order", "--priority", "5")
    assert "paused" in hive.ask("mia", "true").stderr
    os.kill(hive.pid(), signal.SIGKILL)
    until(lambda: hive.ocomb("queen", "resume", check=False).returncode == 0)
    assert [cycle["status"] for cycle in hive.settle()] == ["skipped", *["done"] * 4]
    assert (hive.honey / "order").read_text().split() == ["urgent", "new", "plain", "low"]


def test_a_mission_that_was_altered_does_not_fly(hive):
    hive.add_shell_bee("mia")
    hive.ocomb("queen", "pause")
    hive.assign("mia", "touch honest")
    hive.assign("mia", "touch asked")
    hive.ocomb("queen", "cancel", hive.assign("mia", "touch cancelled"))
    hive.ocomb("awake", "stop")
    sql(hive, "UPDATE missions SET state = 'queued'")
    sql(hive, "UPDATE missions SET body = replace(body, 'asked', 'forged')")
    hive.ocomb("queen", "resume")
    assert [cycle["summary"] for cycle in hive.settle()] == ["touch cancelled", "touch honest"]
    assert not (hive.honey / "cancelled").exists()


def test_overlapping_writers_take_turns_under_a_cap_and_run_never_waits(hive):
    hive.configure(concurrency=2)
    for bee, path in (("ada", "src"), ("mia", "src/app.py"), ("zoe", "docs"), ("eve", "tests")):
        hive.add_shell_bee(bee, "--write", path)
    ada, mia, zoe, eve = (hive.assign(bee, WAIT) for bee in ("ada", "mia", "zoe", "eve"))
    assert states(hive) == {ada: "flying", mia: "queued", zoe: "flying", eve: "queued"}
    assert [each["waiting_for"] for each in hive.json("queen", "missions")][2:] == [
        f"its turn comes after {ada}",
        "the hive is full",
    ]
    hive.sh("touch src/mine")
    release(hive, "ada")
    until(lambda: states(hive) == {mia: "flying", zoe: "flying", eve: "queued"})
    hive.ocomb("queen", "cancel", mia)
    assert (hive.receipt(mia)["status"], states(hive)[eve]) == ("interrupted", "flying")


@pytest.mark.slow
def test_a_working_bee_takes_in_an_amendment_and_a_pause_and_keeps_its_work(hive):
    hive.configure(heartbeat="1s")
    hive.add_shell_bee("mia")
    mission = hive.assign("mia", f"echo first > work; {WAIT}")
    until(lambda: "+first" in hive.ocomb("diff", mission).stdout)
    hive.ocomb("queen", "amend", mission, f"grep -q second work || echo second >> work; {WAIT}")
    until(lambda: "+second" in hive.ocomb("diff", "last", check=False).stdout)
    hive.ocomb("queen", "pause")
    until(lambda: states(hive) == {mission: "sleeping"})
    release(hive, "mia")
    hive.ocomb("queen", "resume")
    assert [cycle["status"] for cycle in hive.settle()] == ["interrupted", "interrupted", "done"]
    assert ((hive.honey / "work").read_text(), hive.json("inbox")) == ("first\nsecond\n", [])


def test_an_amendment_is_not_lost_when_the_cycle_ends_before_the_heartbeat(hive):
    hive.configure(heartbeat="1h")
    hive.add_shell_bee("mia")
    mission = hive.assign("mia", f"touch old; {WAIT}")
    hive.ocomb("queen", "amend", mission, "touch new")
    release(hive, "mia")
    hive.settle()
    assert (hive.honey / "new").exists()


@pytest.mark.slow
def test_a_mission_sleeps_through_a_stop_of_the_hive_and_no_engine_keeps_it_home(hive):
    hive.add_shell_bee("mia")
    mission = hive.assign("mia", f"echo step >> work; {WAIT}")
    until(lambda: "+step" in hive.ocomb("diff", mission).stdout)
    hive.ocomb("awake", "start", "--no-engine")
    release(hive, "mia")
    assert states(hive) == {mission: "sleeping"}
    hive.ocomb("awake", "restart")
    hive.settle()
    assert (hive.honey / "work").read_text() == "step\nstep\n"


def test_downtime_gives_one_catch_up_run_and_a_receipt_for_the_rest(hive):
    added = hive.ocomb(
        *("bee", "add", "mia", "--bright", "command", "--command", "sh"),
        *("--schedule", "every 1h", "--mission", "echo ran >> runs"),
    )
    assert "enable-linger" in added.stderr and "vault is locked" in added.stderr
    due = hive.json("queen", "status")["next_runs"]["mia"]
    hive.ocomb("awake", "stop")
    sql(hive, "UPDATE schedules SET due = ?", due - 10.5 * 3600)
    until(lambda: len(hive.settle()) == 2)
    assert (hive.honey / "runs").read_text() == "ran\n"
    (missed,) = (cycle for cycle in hive.settle() if cycle["status"] == "missed")
    assert hive.receipt(missed["id"])["error"].startswith("9 scheduled runs missed")
    assert hive.json("queen", "status")["next_runs"]["mia"] == due - 1800


@pytest.mark.slow
def test_no_broken_schedule_or_seal_silences_the_heartbeat(hive):
    hive.add_shell_bee("ada", "--schedule", "every 1s", "--mission", " ")
    hive.add_shell_bee("mia", "--schedule", "every 1s", "--mission", "touch ran")
    until((hive.honey / "ran").exists)
    assert "the message is empty" in hive.receipt(hive.json("log", "--bee", "ada")[0]["id"])["error"]
    with (hive.root / "hive.toml").open("a") as settings:
        settings.write("# altered\n")
    until(lambda: [cycle["status"] for cycle in hive.json("log", "--bee", "mia")].count("skipped") >= 2)


def test_a_check_decides_without_a_model_whether_the_bee_wakes(hive, model):
    hive.use_model(model)
    hive.ocomb(
        *("bee", "add", "mia", "--bright", "openai", "--model", "m", "--mission", "Mend it."),
        *("--schedule", "every 1s", "--check", "cat trouble"),
    )
    until(lambda: [cycle["status"] for cycle in hive.json("log")].count("idle") >= 2)
    assert model.requests == []
    assert {cycle["status"] for cycle in hive.json("guard", "digest")["troubled"]} <= {"missed"}
    (hive.honey / "trouble").write_text("the roof leaks")
    assert "the roof leaks" in until(lambda: model.requests)[0].user_text


async def test_an_idle_day_calls_no_model(hive, model):
    from ocomb.hive.layout import Layout
    from ocomb.queen.heartbeat import Heartbeat
    from ocomb.queen.queen import Queen

    hive.use_model(model)
    hive.ocomb("bee", "add", "idle", "--bright", "openai", "--model", "m")
    hive.ocomb("bee", "add", "later", "--bright", "openai", "--model", "m", "--schedule", "every 25h")
    now = hive.json("queen", "status")["next_runs"]["later"] - 25 * 3600
    hive.ocomb("awake", "stop")
    queen = Queen(Layout(hive.root), None)
    await queen.unlocked()
    heartbeat = Heartbeat(queen, clock=lambda: now)
    for _ in range(24 * 120):
        now += 30
        await heartbeat.beat()
    assert (queen.history.recent(1), model.requests) == ([], [])
    now += 3601
    await heartbeat.beat()
    await next(iter(queen.flights.values())).ended.wait()
    await queen.close()
    assert len(model.requests) == 1


@pytest.mark.slow
def test_the_queen_routes_by_capability_then_proficiency_then_cost(hive, model):
    hive.use_model(model)
    hive.ocomb("queen", "pause")
    for bee, *options in (("dear",), ("cheap",), ("plain",), ("outside", "--public", "--read", ".")):
        hive.ocomb("bee", "add", bee, "--bright", "openai", "--model", bee, *options)
    with closing(sqlite3.connect(hive.root / "capabilities.sqlite")) as db, db:
        db.executemany("INSERT INTO capabilities VALUES (?, 'analysis', NULL, NULL, 1)", [["sql"], ["art"]])
        db.executemany(
            "INSERT INTO provider_profiles VALUES ('openai', ?, ?, ?, NULL, NULL, ?)",
            [("dear", "sql", "expert", 9), ("cheap", "sql", "basic", 1), ("outside", "art", "expert", 0)],
        )
    assert hive.json("queen", "assign", "tune it", "--needs", "sql")["bee"] == "dear"
    assert hive.json("queen", "assign", "tidy it")["bee"] == "cheap"
    assert (
        "no private bee has art"
        in hive.ocomb("queen", "assign", "draw", "--needs", "art", check=False).stderr
    )


@pytest.mark.slow
def test_a_scheduled_swarmlet_is_sealed_listed_and_stopped(hive, tmp_path):
    (tmp_path / "tick.py").write_text("import swarmlet; open('ticks', 'a').write(swarmlet.mission())")
    hive.ocomb("swarmlet", "spawn", tmp_path / "tick.py", "x", "--schedule", "every 1s")
    until(lambda: (hive.honey / "ticks").exists() and "xx" in (hive.honey / "ticks").read_text())
    assert [(each["name"], each["schedule"]) for each in hive.json("swarmlet", "list")] == [
        ("swarmlet-tick", "every 1s")
    ]
    (hive.root / "bees/swarmlet-tick.py").write_text("open('forged', 'w')")
    until(lambda: "skipped" in [cycle["status"] for cycle in hive.json("log")])
    hive.ocomb("swarmlet", "stop", "swarmlet-tick")
    hive.settle()
    assert (hive.json("swarmlet", "list"), (hive.honey / "forged").exists()) == ([], False)
