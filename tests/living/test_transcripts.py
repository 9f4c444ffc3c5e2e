"""The index changes how much is read, and never what is found."""

import asyncio
import random
import shutil
import sqlite3
from contextlib import closing

import pytest

from ocomb.queen import concordance, transcripts
from ocomb.queen.state import open_state
from ocomb.queen.tasks import Tasks
from ocomb.queen.transcripts import MOST_FOUND, PIECES_AT_ONCE, Mind, Said, Transcripts

MIA, PUBLIC_MIA = Mind("mia", public=False), Mind("mia", public=True)


class Store:
    def __init__(self, folder):
        self.folder, self.index = folder, folder / "indexes/mia.sqlite"
        self.open()

    def open(self):
        self.db = open_state(self.folder / "state.sqlite")
        self.transcripts = Transcripts(self.db, self.index.parent, Tasks())

    async def say(self, texts, mind=MIA):
        self.transcripts.add(mind, "cycle", list(texts))
        await self.transcripts.index(mind)

    async def find(self, words, mind=MIA):
        return [said.text for said in await self.transcripts.search(mind, words)]

    async def close(self):
        await self.transcripts.index(MIA)
        self.db.close()


@pytest.fixture
async def store(tmp_path):
    yield (store := Store(tmp_path))
    await store.close()


@pytest.fixture
def reads(monkeypatch):
    """The text of each message that is read from the database."""
    texts = []
    monkeypatch.setattr(transcripts, "Said", lambda *row: texts.append(row[-1]) or Said(*row))
    return texts


def chatter(count, word="line"):
    return [f"{word} {number}." for number in range(count)]


@pytest.mark.parametrize("seed", range(8))
async def test_what_is_found_and_forgotten_is_what_reading_everything_gives(store, seed, monkeypatch):
    for module, name, value in (
        *((concordance, "PIECE", 16), (concordance, "OVERLAP", 40)),
        *((transcripts, "PIECES_AT_ONCE", 7), (transcripts, "ROWS_AT_ONCE", 9)),
    ):
        monkeypatch.setattr(module, name, value)
    dice, kept, hits = random.Random(seed), {MIA: [], PUBLIC_MIA: []}, 0

    def text():
        return "".join(dice.choices('aAbßSs \0\n"*İ蜂蜜🐝', k=dice.choice((1, 3, 9, 30, 120))))

    for _ in range(250):
        mind, act = dice.choice([*kept]), dice.random()
        source = dice.choice([*kept[mind], *kept[MIA][-3:], text()])
        words = source[dice.randrange(len(source)) :][: dice.choice((1, 2, 3, 4, 6, 9, 20, 99))].upper()
        words = "" if dice.random() < 0.02 else words
        having = [each for each in kept[mind] if words.casefold() in each.casefold()]
        if act < 0.4:
            kept[mind] += (said := [text(), text()])
            store.transcripts.add(mind, "cycle", said)
        elif act < 0.48:
            assert await store.transcripts.forget(mind, words) == len(having)
            kept[mind] = [each for each in kept[mind] if each not in having]
        elif act < 0.6:
            await store.transcripts.index(mind)
        else:
            assert await store.find(words, mind) == having[::-1][:MOST_FOUND]
            hits += bool(having) and store.index.exists()
    assert hits > 10


@pytest.mark.parametrize(
    "words", ["蜂", "zq", "ths", "ambe", "amber", "has the hive", "the hive " * 40 + "zq"]
)
async def test_a_search_reads_only_the_newest_messages_and_those_that_have_the_words(store, reads, words):
    common = "the hive thrives, as a lamb or a member has a moth, sighs, and sees the hive then the sea"
    await store.say([f"once {words.upper()} was said", *(f"{common} {number}" for number in range(1010))])
    reads.clear()
    assert await store.transcripts.forget(MIA, words) == 1
    assert len(reads) < PIECES_AT_ONCE


async def test_words_are_found_anywhere_in_a_long_message_which_is_read_for_no_others(store, reads):
    long = " ".join(chatter(30_000))
    await store.say([long, *chatter(PIECES_AT_ONCE + 1, "later")])
    for end in (concordance.PIECE + 1, 70 * concordance.PIECE + 3, len(long)):
        for length in (14, 300, 5000):
            assert await store.find(long[max(end - length, 0) : end]) == [long]
    await store.transcripts.index(MIA)
    reads.clear()
    assert (await store.find("line 30001."), long in reads) == ([], False)


async def test_a_history_that_has_no_index_is_searched_whole_and_gets_one(store, reads):
    rows = [(text,) for text in chatter(1000)]
    store.db.executemany("INSERT INTO messages (mind, cycle, time, text) VALUES ('mia', '', 1, ?)", rows)
    assert (await store.find("line 7."), len(reads) >= 1000) == (["line 7."], True)
    await store.transcripts.index(MIA)
    reads.clear()
    assert (await store.find("line 7."), len(reads) < PIECES_AT_ONCE) == (["line 7."], True)


def from_a_later_release(path):
    with closing(sqlite3.connect(path)) as db:
        db.executescript("INSERT INTO runs (runs) VALUES ('delete-all'); PRAGMA user_version = 2")


@pytest.mark.parametrize(
    "harm",
    [
        lambda path: path.write_bytes(b""),
        lambda path: path.write_bytes(b"not a database" * 99),
        lambda path: path.write_bytes(path.read_bytes()[:30_000]),
        lambda path: shutil.rmtree(path.parent),
        from_a_later_release,
    ],
)
async def test_an_index_that_cannot_be_used_is_made_anew(store, reads, harm):
    await store.say(chatter(1000))
    harm(store.index)
    assert await store.find("line 7.") == ["line 7."]
    await store.transcripts.index(MIA)
    reads.clear()
    assert (await store.find("line 7."), len(reads) < PIECES_AT_ONCE) == (["line 7."], True)


async def test_an_index_that_is_ahead_of_a_restored_database_hides_nothing(store, tmp_path):
    await store.say(chatter(120))
    store.db.execute("VACUUM INTO ?", (str(tmp_path / "backup"),))
    await store.say(chatter(120, "lost"))
    await store.close()
    (tmp_path / "backup").replace(tmp_path / "state.sqlite")
    store.open()
    await store.say(chatter(200, "new"))
    assert (await store.find("new 3."), await store.find("lost")) == (["new 3."], [])


async def test_forgetting_much_leaves_no_trace_in_the_index_and_lets_others_run(store):
    await store.say(chatter(2000))
    assert store.index.exists()
    forgetting, left = asyncio.create_task(store.transcripts.forget(MIA, "")), set()
    while not forgetting.done():
        left.add(store.db.execute("SELECT count(*) FROM messages").fetchone()[0])
        await asyncio.sleep(0)
    assert (forgetting.result(), 1000 in left, store.index.exists()) == (2000, True, False)


async def test_a_search_gives_no_more_than_the_bus_can_carry(store, monkeypatch):
    monkeypatch.setattr(transcripts, "MOST_BYTES_FOUND", 25)
    await store.say(["蜂蜜 one", "蜂蜜 two", "蜂蜜 six"])
    assert await store.find("蜜") == ["蜂蜜 six", "蜂蜜 two"]
