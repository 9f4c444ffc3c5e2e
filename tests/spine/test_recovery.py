"""A crash or a full disk between two steps that belong together."""

import asyncio
import errno
import os
import signal

import pytest
from msgspec.structs import replace

from ocomb.hive.layout import Layout
from ocomb.propolis.anchor import Anchor, LogMark
from ocomb.propolis.honey import Honey
from ocomb.queen import harvests
from ocomb.queen.api import flights, review
from ocomb.queen.history import History
from ocomb.queen.queen import Queen

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


def crash(hive, owner, step, work):
    """Run `work` in a queen that is killed on reaching `step`."""
    hive.ocomb("awake", "stop")
    if pid := os.fork():
        assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == -signal.SIGKILL
        return

    async def reign():
        queen = Queen(Layout(hive.root), None)
        await queen.unlocked()
        setattr(owner, step, lambda *_, **__: os.kill(os.getpid(), signal.SIGKILL))
        await work(queen)

    try:
        asyncio.run(reign())
    finally:
        os._exit(1)


def mission(script):
    async def fly(queen):
        ticket = queen.missions.accept("mia", script, source="assign", instigators=("keeper",))
        queen.missions.dispatch()
        await queen.flights[ticket.cycle].ended.wait()

    return fly


@pytest.fixture
def held(hive):
    hive.add_shell_bee("mia")
    id = hive.assign("mia", "echo half > draft; touch .envrc")
    hive.settle()
    return id


def test_held_work_that_went_on_and_landed_does_not_land_again(hive, held):
    crash(hive, Honey, "discard", mission("rm .envrc; mv draft final"))
    hive.assign("mia", "rm -f .envrc")
    first, _, _ = hive.settle()
    assert [(hive.honey / name).exists() for name in ("draft", "final")] == [False, True]
    assert (first["harvest"], hive.json("inbox")) == ("superseded", [])


def test_held_work_that_went_on_and_crashed_is_not_taken_up_from_its_older_state(hive, held):
    crash(hive, harvests, "gather", mission("rm .envrc; echo whole > draft"))
    hive.assign("mia", "rm -f .envrc")
    _, crashed, _ = hive.settle()
    assert not (hive.honey / "draft").exists()
    assert [item["id"] for item in hive.json("inbox")] == [held, crashed["id"]]
    hive.ocomb("approve", crashed["id"])
    assert (hive.honey / "draft").read_text() == "whole\n"


def test_work_that_was_rejected_is_not_listed_as_held(hive, held):
    crash(hive, History, "update", lambda queen: review.reject(queen, held, ""))
    assert (hive.json("inbox"), hive.json("log", held)["harvest"]) == ([], "rejected")


@pytest.mark.parametrize(("owner", "step"), [(History, "note_writes"), (History, "update")])
def test_an_undo_that_landed_is_on_record(hive, owner, step):
    hive.sh("touch new")
    crash(hive, owner, step, lambda queen: review.undo(queen, "last"))
    undo, undone = hive.json("log")
    assert not (hive.honey / "new").exists()
    assert (undo["status"], undone["harvest"]) == ("done", "undone")
    assert [sequel["kind"] for sequel in hive.json("log", undone["id"])["sequels"]] == ["undo"]


async def test_a_mission_that_finds_the_disk_full_is_followed_through_its_wait(hive, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "full")

    hive.add_shell_bee("mia")
    hive.ocomb("awake", "stop")
    queen = Queen(Layout(hive.root), None)
    await queen.unlocked()
    with monkeypatch.context() as patch:
        patch.setattr(History, "begin", full)
        ticket = queen.missions.accept("mia", "true", source="ask")
        queen.missions.dispatch()
    waiting = asyncio.create_task(flights.wait(queen, ticket.mission.id))
    await asyncio.sleep(0)
    await queen.unlocked()
    await queen.heartbeat.beat()
    assert (await waiting).status == "done"
    await queen.close()


def test_a_cycle_that_landed_early_can_be_read_after_a_power_cut(hive):
    async def land_early(queen):
        ticket = queen.missions.accept("mia", "touch early; sleep 600", source="assign")
        queen.missions.dispatch()
        while not (hive.honey / "early").exists():
            await asyncio.sleep(0.05)
            if queen.flights[ticket.cycle].cell:
                await review.land(queen, "")
        await queen.close()

    hive.add_shell_bee("mia")
    crash(hive, Queen, "close", land_early)
    anchor = Anchor(Layout(hive.root))
    mark = anchor.read(LogMark)
    os.truncate(hive.root / ".propolis/audit.jsonl", mark.synced.end)
    anchor.write(replace(mark, boot="an earlier one"))
    assert hive.receipt()["harvest"] == "landed"
    hive.ocomb("propolis", "verify")
