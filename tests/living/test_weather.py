import subprocess
import time

import pytest
from hives import until
from scripted import Failure, shell


@pytest.fixture
def hive(hive, model):
    hive.use_model(model)
    for bee in ("mia", "ada"):
        hive.ocomb("bee", "add", bee, "--bright", "openai", "--model", "m", "--write", bee)
    return hive


def test_a_bee_sleeps_under_a_veiled_sun_and_resumes_with_its_work(hive, model):
    model.says(
        shell("echo one > mia"), Failure(429, {"Retry-After": "7"}), shell("echo two >> mia"), to="LONG"
    )
    began, asked = time.time(), hive.ask("mia", "LONG job")
    assert "status 429, and its bees sleep until" in asked.stderr
    waiting = hive.assign("ada", "another job")
    assert all("status 429" in mission["waiting_for"] for mission in hive.json("queen", "missions"))
    assert [cycle["status"] for cycle in hive.settle()] == ["interrupted", "done", "done"]
    assert hive.receipt(waiting)["started"] > began + 7
    assert ((hive.honey / "mia").read_text(), hive.json("inbox")) == ("one\ntwo\n", [])
    assert any("The sun was veiled" in request.user_text for request in model.requests)


@pytest.mark.slow
def test_a_bad_key_pauses_its_bees_and_is_reported_once(hive, model):
    model.says(Failure(401), Failure(401))
    hive.assign("mia", "a job")
    until(lambda: "refused its key" in hive.json("queen", "missions")[0]["waiting_for"])
    hive.assign("ada", "another job")
    assert "status 401" in hive.ask("mia", "are you there?").stderr
    assert len(model.requests) == 2
    hive.ocomb("propolis", "vault", "set", "key", input="a-better-key")
    assert [cycle["status"] for cycle in hive.settle()][-2:] == ["done", "done"]
    journal = subprocess.check_output(["journalctl", "--user", f"OCOMB_HIVE={hive.name}"], text=True)
    assert journal.count("Its bees are paused") == 1


def test_a_mission_sleeps_when_the_days_budget_is_spent(hive, model):
    hive.configure("mia", limits={"tokens_per_day": 100})
    model.says(shell("echo one > mia"), shell("echo two >> mia"))
    hive.assign("mia", "a job")
    until(lambda: "budget for today is spent" in hive.json("queen", "missions")[0]["waiting_for"])
    hive.configure("mia", limits={"tokens_per_day": 100_000})
    hive.ocomb("queen", "resume")
    hive.settle()
    assert (hive.honey / "mia").read_text() == "one\ntwo\n"


@pytest.mark.slow
def test_a_mission_that_is_always_turned_away_does_not_starve_the_others(hive, model):
    hive.configure(concurrency=1)
    model.says(*[Failure(429)] * 50, to="HUGE")
    huge, small = hive.assign("mia", "a HUGE job"), hive.assign("ada", "a small job")
    until(lambda: [mission["id"] for mission in hive.json("queen", "missions")] == [huge], 120)
    assert hive.receipt(small)["status"] == "done"
