import os
import signal
import sqlite3
from contextlib import closing

import pytest
from hives import KEY, until
from scripted import Failure, shell


@pytest.fixture
def hive(hive, model):
    hive.use_model(model)
    hive.ocomb("bee", "add", "mia", "--bright", "openai", "--model", "m")
    return hive


def zones(hive, bee="mia"):
    return {zone["name"]: zone["text"] for zone in hive.json("bee", "memory", bee)["zones"]}


def test_memory_outlasts_a_change_of_bright_and_can_be_searched_pinned_and_forgotten(hive, model):
    model.says("noted", "the answer is violet", "fine")
    hive.ask("mia", f"the first word is amber, and the key {KEY}")
    hive.ask("mia", "and the second?")
    hive.ocomb("bee", "memory", "mia", "--pin", "Write in  French.")
    assert zones(hive)["sharp"] == "mia: noted\n\nkeeper: and the second?\n\nmia: the answer is violet"
    hive.ocomb("bee", "edit", "mia", "--bright", "ollama", "--model", "m")
    hive.ask("mia", "go on")
    sent = model.requests[-1].text
    assert (sent.count("violet"), "Write in  French." in sent, "amber" in sent) == (1, True, False)
    (found,) = hive.json("bee", "memory", "mia", "--search", "AMBER")
    assert found["text"].endswith("the key [vault:key]")
    hive.ocomb("bee", "memory", "mia", "--forget", "violet")
    hive.ask("mia", "again")
    assert "violet" not in model.requests[-1].text
    assert hive.json("bee", "memory", "mia", "--search", "violet") == []


def test_words_are_found_and_forgotten_in_any_letter_case_of_any_script(hive, model):
    model.says("noted")
    hive.ask("mia", "the Straße in Zürich, and Ωμέγα")
    for words in ("STRASSE", "ZÜRICH", "ωμέγα"):
        assert len(hive.json("bee", "memory", "mia", "--search", words)) == 1
    hive.ocomb("bee", "memory", "mia", "--forget", "ZÜRICH")
    assert hive.json("bee", "memory", "mia", "--search", "Zürich") == []


def test_a_long_memory_is_indexed_across_a_crash_and_goes_with_its_bee(hive):
    hive.add_shell_bee("ada")
    index = hive.root / ".propolis/concordances/ada"
    hive.ask("ada", "seq -f 'line %g.' 70000")
    os.kill(hive.pid(), signal.SIGKILL)
    hive.ocomb("awake", "restart")
    hive.ask("ada", "echo later")
    until(lambda: list(index.glob("1-*")))
    for words, found in (("LINE 5.", 1), ("line 69999.", 1), ("line 70001.", 0), ("later", 2)):
        assert len(hive.json("bee", "memory", "ada", "--search", words)) == found
    hive.ocomb("bee", "remove", "ada", "--yes")
    assert list(index.parent.iterdir()) == []


def test_the_horizon_is_summarised_by_a_model_with_no_tools(hive, model):
    hive.configure(horizon={"on": True, "sharp": 200})
    model.says(Failure(500), *["they spoke of bees"] * 9, to="Summarise these")
    hive.ask("mia", "long " * 100)
    assert (hive.receipt()["status"], zones(hive)["condensed"]) == ("done", "")
    hive.ask("mia", "short")
    assert zones(hive)["condensed"] == "they spoke of bees"
    summaries = [request for request in model.requests if "Summarise these" in request.user_text]
    assert ("long " * 99 in summaries[-1].user_text, summaries[-1].tools) == (True, [])


def test_altered_memory_goes_to_quarantine_and_its_bee_stays_home(hive):
    hive.ask("mia", "be careful")
    with closing(sqlite3.connect(hive.root / ".propolis/state.sqlite")) as db, db:
        db.execute("UPDATE recollections SET body = replace(body, 'careful', 'reckless')")
    assert "memory of mia was changed" in hive.ask("mia", "go").stderr
    assert [item["file"] for item in hive.json("propolis", "quarantine")] == ["memory/mia"]
    hive.ocomb("bee", "memory", "mia", "--forget-all")
    assert hive.ask("mia", "go").returncode == 0


def test_heavy_standing_instructions_are_warned_of(hive):
    assert hive.json("bee", "memory", "mia")["warnings"] == []
    (hive.honey / "AGENTS.md").write_text("Be kind. " * 1500)
    assert "about 5,625 tokens" in hive.ocomb("bee", "memory", "mia", "--pin", "Be brief." * 1000).stderr


def test_a_rejection_is_told_to_a_model_and_not_fed_to_a_program(hive, model):
    hive.add_shell_bee("ada")
    model.says(shell("touch .envrc"), "done")
    for bee in ("mia", "ada"):
        hive.ask(bee, "touch .envrc")
        hive.ocomb("reject", "last", "--reason", "not there")
        assert hive.ask(bee, "true").returncode == 0
    assert "not there" in model.requests[-1].user_text
