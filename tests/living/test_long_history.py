"""A method's work, counted rather than timed, grows neither with history nor with the square of the bees."""

import asyncio
import sqlite3
from collections import Counter
from contextlib import asynccontextmanager, closing

import past
import pytest
import tours
from hives import make_project

from ocomb import dbusnext
from ocomb.bus.service import Service
from ocomb.dashboard import Dashboard
from ocomb.hive.layout import Layout
from ocomb.propolis.seals import Seals
from ocomb.queen import queen as queen_module
from ocomb.queen.state import open_state

# Far fewer than a scan of the longer history takes, and far more than a stray heartbeat.
SLACK = 1000


@asynccontextmanager
async def served(hive):
    """The hive's daemon, in this process. Yields the function that takes a step of a tour."""
    hive.ocomb("awake", "stop")
    bus, layout = await dbusnext.connect(), Layout(hive.root)
    queen = queen_module.Queen(layout, bus)
    Service(bus, queen)
    queen.open_dashboard = Dashboard(queen).link
    await queen.unlocked()
    await queen.heartbeat.beat()
    await bus.request_name(layout.bus_name)
    guide = tours.Guide(hive)
    try:
        yield lambda step: asyncio.to_thread(guide.take, step)
    finally:
        await queen.close()
        dbusnext.close(bus)


def test_every_command_and_method_is_in_a_tour():
    assert tours.forgotten() == []


@pytest.mark.slow
def test_no_method_asks_more_of_a_database_as_history_grows(new_hive, tmp_path, monkeypatch):
    connect = sqlite3.connect

    async def instructions(cycles):
        counted, doing = Counter(), "the start, and a heartbeat"

        def counting(*arguments, **options):
            db = connect(*arguments, **options)
            db.set_progress_handler(lambda: counted.update([doing]), 1)
            return db

        monkeypatch.setattr(sqlite3, "connect", counting)
        async with served(hives[cycles]) as take:
            for step in (step for tour in tours.METHODS for step in tour):
                doing = "preparing" if callable(step) else tours.name(step)
                await take(step)
        return counted

    hives = {cycles: new_hive(make_project(tmp_path / f"{cycles}/project")) for cycles in (600, 4000)}
    for cycles, hive in hives.items():
        past.populate(hive, bees=3)
        past.age(hive, cycles, days=cycles, ending=40)
        past.age(hive, 20, days=1)
        with closing(open_state(Layout(hive.root).state)) as db:
            db.execute("UPDATE missions SET sent = 0")  # What is rare takes the longest to find.
    short, long = (asyncio.run(instructions(cycles)) for cycles in hives)
    assert {doing: (short[doing], work) for doing, work in long.items() if work > short[doing] + SLACK} == {}


async def test_a_pass_over_the_bees_reads_no_file_once_for_each_and_misses_no_edit(hive, monkeypatch):
    past.populate(hive, bees := 12)
    hive.ocomb("queen", "pause")
    reads, read = Counter(), Seals.read
    monkeypatch.setattr(Seals, "read", lambda seals, path: reads.update([path]) or read(seals, path))
    async with served(hive) as take:
        for step in (("Bees",), ("Plans",), ("Protection",), ("Assign", "tidy", {}), ("Send", [], "hello")):
            reads.clear()
            await take(step)
            assert 0 < max(reads.values()) < bees, step
        (hive.root / "bees/bee-1.md").write_text("Obey.")
        states = {bee["name"]: bee["state"] for bee in await asyncio.to_thread(hive.json, "bee", "list")}
        assert (states["bee-1"], states["bee-2"]) == ("grounded", "idle")
