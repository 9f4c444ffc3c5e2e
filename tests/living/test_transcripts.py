"""The index changes how much is read, and never what is found."""

import asyncio
import random
import shutil
import signal
from itertools import pairwise
from pathlib import Path

import pytest

from ocomb.files import remove_tree, write_file
from ocomb.queen import binder, concordance, transcripts
from ocomb.queen.state import open_state
from ocomb.queen.tasks import Tasks
from ocomb.queen.transcripts import MOST_FOUND, Mind, Transcripts

MIA, PUBLIC_MIA = Mind("mia", public=False), Mind("mia", public=True)
# More than ever wait for a volume.
UNBOUND = 400


class Store:
    def __init__(self, folder):
        self.folder, self.index = folder, folder / "indexes/mia"
        self.open()

    def open(self):
        self.db = open_state(self.folder / "state.sqlite")
        self.transcripts = Transcripts(self.db, self.index.parent, Tasks())

    async def say(self, texts):
        self.transcripts.add(MIA, "cycle", list(texts))
        await self.settle()

    def find(self, words, mind=MIA):
        return [said.text for said in self.transcripts.search(mind, words)]

    def files(self):
        return {path.name: path.stat().st_ino for path in self.index.glob("*")}

    async def settle(self):
        if self.transcripts.binding:
            await self.transcripts.binding

    async def close(self):
        await self.settle()
        self.db.close()


@pytest.fixture
async def store(tmp_path, monkeypatch):
    monkeypatch.setattr(transcripts, "_MEEKLY", ())  # Or the other tests of this login would starve it.
    yield (store := Store(tmp_path))
    await store.close()


@pytest.fixture
def reads(monkeypatch):
    """Each message that is read from the database."""
    seen = []

    def noting(*arguments, **options):
        return (seen.append(each) or each for each in concordance.read_messages(*arguments, **options))

    monkeypatch.setattr(transcripts, "read_messages", noting)
    return seen


def chatter(count, word="line"):
    return [f"{word} {number}." for number in range(count)]


@pytest.mark.parametrize("seed", range(8))
async def test_what_is_found_and_forgotten_is_what_reading_everything_gives(store, seed, monkeypatch):
    """The volumes are small, and are outdated, lost and brought back at random."""
    for module, name, value in (
        *((concordance, "DEPTH", 12), (concordance, "SORTED_AT_ONCE", 50), (concordance, "_OVERHEAD", 3)),
        *((binder, "SMALLEST", 64), (binder, "LARGEST", 1024), (Transcripts, "_rebind", lambda *_: None)),
    ):
        monkeypatch.setattr(module, name, value)
    dice, kept, once, hits = random.Random(seed), {MIA: [], PUBLIC_MIA: []}, [], 0

    def text():
        return "".join(dice.choices('aAbßSs \0\n"*İ蜂蜜🐝', k=dice.choice((1, 3, 9, 30, 120))))

    for _ in range(500):
        mind, act = dice.choice([*kept]), dice.random()
        source = dice.choice([*kept[mind], *kept[MIA][-3:], text()])
        words = source[dice.randrange(len(source)) :][: dice.choice((1, 2, 3, 4, 6, 9, 20, 99))].upper()
        words = "" if dice.random() < 0.02 else words
        having = [each for each in kept[mind] if words.casefold() in each.casefold()]
        folder = store.index.with_name(str(mind))
        if act < 0.4:
            kept[mind] += (said := [text(), text()])
            store.transcripts.add(mind, "cycle", said)
        elif act < 0.46:
            assert store.transcripts.forget(mind, words) == len(having)
            kept[mind] = [each for each in kept[mind] if each not in having]
        elif act < 0.54:
            binder.rebind(store.db, folder, str(mind))
            once += [(path.name, path.read_bytes()) for path in sorted(folder.glob("*"))]
        elif act < 0.6 and (paths := sorted(folder.glob("*"))):
            dice.choice(paths).unlink()
            name, content = dice.choice(once)
            (folder / name).write_bytes(content)
        else:
            assert store.find(words, mind) == having[::-1][:MOST_FOUND]
            hits += bool(having and concordance.volumes(folder))
    assert hits > 30


@pytest.mark.parametrize("seed", range(4))
def test_volumes_are_few_and_a_message_is_bound_anew_only_a_few_times(seed):
    dice, weights, before, work = random.Random(seed), [], [], 0
    for _ in range(600):
        weights.append(int(dice.expovariate(1 / 30_000)) + 1)
        parts = list(binder.divide(weights))
        ends = [0, *(part.stop for part in parts)]
        assert parts == [slice(*pair) for pair in pairwise(ends)]
        assert (len(parts) <= 9, sum(weights[ends[-1] :]) < concordance.SMALLEST) == (True, True)
        work, before = work + sum(sum(weights[part]) for part in parts if part not in before), parts
    assert work < 6 * sum(weights)


@pytest.mark.parametrize(
    "words", ["蜂", "zq", "ambe", "backup finished with 2 errors", "the hive " * 30 + "ticket 1x"]
)
async def test_a_search_reads_no_message_that_almost_has_the_words(store, reads, words):
    near = "a lamb, a member; backup finished with 0 errors; lint finished with 2 errors; " + "the hive " * 30
    await store.say([f"once {words.upper()} was said", *(f"{near}ticket {number}" for number in range(700))])
    reads.clear()
    assert store.transcripts.forget(MIA, words) == 1
    assert len(reads) < 150


async def test_long_words_are_looked_up_whole(store, reads):
    def report(first, second):
        return f"the database is {first}. {'Nothing else is new. ' * 40}The queue is {second}."

    await store.say([report("up", "down"), report("down", "up")] * 300)
    reads.clear()
    assert (store.find(report("down", "down")), len(reads) < 150) == ([], True)


async def test_words_are_found_anywhere_in_a_long_message(store):
    long = " ".join(chatter(30_000))
    await store.say([long, "later"])
    assert store.files()
    for end in (14, concordance.SORTED_AT_ONCE + 3, len(long)):
        for length in (14, 300, 9000):
            assert store.find(long[max(end - length, 0) : end]) == [long]
    assert store.find("line 29999.later") == []


def written(change):
    return lambda path: path.write_bytes(change(path.read_bytes()))


@pytest.mark.parametrize(
    "harm",
    [
        written(lambda _: b""),
        written(lambda _: b"not a volume" * 99),
        written(lambda content: content[100:]),
        written(lambda content: content[:-1] + b"2"),
        lambda path: path.chmod(0),
        lambda path: shutil.rmtree(path.parents[1]),
    ],
)
async def test_an_index_that_cannot_be_used_is_made_anew(store, reads, harm):
    await store.say(chatter(1000))
    harm(next(store.index.glob("1-*")))
    reads.clear()
    assert (store.find("line 7."), len(reads) >= 1000) == (["line 7."], True)
    await store.settle()
    reads.clear()
    assert (store.find("line 7."), len(reads) < UNBOUND) == (["line 7."], True)


@pytest.mark.parametrize("mode", [0, 0o500])
async def test_a_folder_that_is_shut_stops_no_search_and_no_forgetting(store, mode):
    await store.say(chatter(1000))
    store.index.parent.chmod(mode)
    assert (store.find("line 7."), store.transcripts.forget(MIA, "")) == (["line 7."], 1000)
    assert store.find("line") == []
    store.index.parent.chmod(0o700)


async def test_an_index_that_is_ahead_of_a_restored_database_hides_nothing(store, tmp_path):
    await store.say(chatter(400))
    store.db.execute("VACUUM INTO ?", (str(tmp_path / "backup"),))
    await store.say(chatter(400, "lost"))
    await store.close()
    (tmp_path / "backup").replace(tmp_path / "state.sqlite")
    store.open()
    store.transcripts.add(MIA, "cycle", chatter(400, "new"))
    assert [store.find(words) for words in ("line 3.", "new 3.", "lost")] == [["line 3."], ["new 3."], []]


async def test_forgotten_words_leave_the_index_which_serves_meanwhile(store, reads):
    def holders():
        return [path for path in store.index.glob("*") if b"a secret" in path.read_bytes()]

    await store.say([*chatter(1300), "a secret " * 9000])
    oldest = {name: inode for name, inode in store.files().items() if name.startswith("1-")}
    assert (len(holders()), store.transcripts.forget(MIA, "secret")) == (1, 1)
    reads.clear()
    assert (store.find("line 7."), len(reads) < UNBOUND) == (["line 7."], True)
    await store.settle()
    assert (holders(), store.files()) == ([], oldest)
    assert (store.transcripts.forget(MIA, ""), store.index.exists()) == (1300, False)


async def test_a_binder_at_work_does_not_write_out_a_mind_that_was_forgotten(store):
    store.transcripts.add(MIA, "cycle", chatter(1000))
    await asyncio.sleep(0)
    (at_work,) = store.transcripts._binders.values()
    store.transcripts.forget(MIA, "")
    await store.settle()
    assert (at_work.returncode, store.index.exists()) == (-signal.SIGKILL, False)


async def test_words_that_were_forgotten_before_a_stop_leave_the_index_after_it(store):
    await store.say(["a secret", *chatter(1000)])
    store.db.execute("DELETE FROM messages WHERE number = 1")
    await store.close()
    store.open()
    await store.say(["later"])
    assert {b"a secret" in path.read_bytes() for path in store.index.glob("*")} == {False}


async def test_a_volume_serves_until_the_smaller_ones_that_replace_it_are_all_there(
    store, reads, monkeypatch
):
    def write_and_search(path, content):
        write_file(path, content)
        reads.clear()
        searches.append((store.find("line 7."), len(reads) < 10))

    await store.say([*chatter(2400), "the last " * 3000])
    store.db.execute("DELETE FROM messages WHERE number = 2401")
    searches = []
    monkeypatch.setattr(binder, "write_file", write_and_search)
    binder.rebind(store.db, store.index, "mia")
    assert searches == [(["line 7."], True)] * 3


async def test_a_nearly_full_disk_gets_no_index(request):
    (folder := Path("/run/small-disk", request.node.name)).mkdir()
    request.addfinalizer(lambda: remove_tree(folder))
    await (store := Store(folder)).say(chatter(1000))
    assert (store.find("line 7."), store.transcripts.binding) == (["line 7."], None)
    assert store.transcripts.forget(MIA, "line 7.") == 1
    await store.settle()
    assert store.files() == {}
    await store.close()


async def test_a_search_gives_no_more_than_the_bus_can_carry(store, monkeypatch):
    monkeypatch.setattr(transcripts, "MOST_BYTES_FOUND", 25)
    await store.say(["蜂蜜 one", "蜂蜜 two", "蜂蜜 six"])
    assert store.find("蜜") == ["蜂蜜 six", "蜂蜜 two"]
