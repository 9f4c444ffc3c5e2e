"""While one landing is held up, who goes on and who waits."""

import asyncio
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import pytest
from hives import until
from yard import paths

from ocomb.errors import Conflict, Unavailable
from ocomb.hive.layout import Layout
from ocomb.hive.settings import DEPENDENCY_FOLDERS, SECRET_FILES
from ocomb.propolis.honey import Honey, gather, landing, survey
from ocomb.propolis.honey.turns import Claim, Turns
from ocomb.queen import harvests
from ocomb.queen.api import missions, review, status
from ocomb.queen.queen import Queen

STEPS = {"drafted": "_await_git", "swapped": "_displaced_as_expected"}
LIST = "find . -name .git -prune -o -name '.ocomb-*' -prune -o ! -type d -printf '%P\\n' | sort"
# Bees whose badges overlap never fly together.
WRITES = {
    "large": "many README.md src/up src/HEAD",
    "small": "src/app.py out src/objects src/refs src/config",
}
overlay_only = pytest.mark.parametrize("yard", ["overlay"], indirect=True)


class Pause:
    """The first call of a function waits until it is let go. With `fails`, it then raises."""

    def __init__(self, monkeypatch, module, name, fails=False):
        self.reached, self.go = threading.Event(), threading.Event()
        function = getattr(module, name)

        def paused(*arguments):
            result = function(*arguments)
            if not self.reached.is_set():
                self.reached.set()
                assert self.go.wait(120)
                if fails:
                    raise Conflict("as planned")
            return result

        monkeypatch.setattr(module, name, paused)


@pytest.fixture
def held_up(monkeypatch):
    """Runs a landing as far as a step, and gives a pool of threads. Leaving lets it end."""

    @contextmanager
    def held_up(work, *arguments, step="swapped", fails=False):
        pause = Pause(monkeypatch, landing, STEPS[step], fails)
        with ThreadPoolExecutor() as pool:
            first = pool.submit(work, *arguments)
            try:
                assert pause.reached.wait(60)
                yield pool
            finally:
                pause.go.set()
        assert isinstance(first.exception(), Conflict) if fails else first.result()

    return held_up


def is_waiting(honey):
    return bool(honey._turns._changed._waiters)


@overlay_only
@pytest.mark.parametrize("fails", [False, True])
@pytest.mark.parametrize("step", STEPS)
def test_a_cycle_on_other_paths_lands_meanwhile(repository, held_up, step, fails):
    large = repository.cycle("mkdir many; touch many/{1,2}; echo large >a; rm src/c")
    with held_up(repository.honey.land, large, step=step, fails=fails):
        assert paths(repository.land("echo small >b; touch src/d")) == ["b", "src/d"]
        repository.land("git add b; git commit -qm small")
    expected = "?? src/d\n" if fails else " M a\n D src/c\n?? many/\n?? src/d\n"
    assert repository.keeper("git status -s; git show HEAD:b") == expected + "small\n"


@overlay_only
@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("mkdir new; touch new/1", "mkdir new; touch new/2"),
        ("chmod 700 src; touch f", "touch src/new"),
        ("git tag one", "git branch two"),
        ("chmod u+w shut; touch shut/1; chmod u-w shut", "chmod u+w shut; touch shut/2; chmod u-w shut"),
    ],
)
def test_landings_that_overlap_take_turns(repository, held_up, first, second):
    repository.keeper("mkdir -m 555 shut")
    one, two = repository.cycle(first), repository.cycle(second)
    with held_up(repository.honey.land, one) as pool:
        waiting = pool.submit(repository.honey.land, two)
        until(lambda: is_waiting(repository.honey))
        repository.land("echo third >a")
        assert not waiting.done()
    assert paths(waiting.result()) == paths(two)
    assert repository.snapshot()["shut"][0] == "dr-xr-xr-x"


@pytest.mark.parametrize("yard", ["copy"], indirect=True)
def test_a_copy_never_has_half_a_landing(repository, held_up):
    with held_up(repository.honey.land, repository.cycle("rm a; touch new"), fails=True) as pool:
        whole = pool.submit(repository.look, "ls")
        until(lambda: is_waiting(repository.honey))
        assert repository.look(LIST, read=["src"]) == "src/c\n"
    assert whole.result().split() == ["a", "b", "src"]


@overlay_only
@pytest.mark.parametrize("script", ["sed -i s/^/x/ .ocomb-*/0", "rm -r .ocomb-*", "chmod 777 .ocomb-*"])
def test_drafts_are_never_harvested(yard, held_up, script):
    with held_up(yard.honey.land, yard.cycle("echo large >f"), step="drafted"):
        assert paths(yard.land(f"{script}; touch own")) == ["own"]
    assert yard.keeper("ls -A; cat f") == "f\nown\nlarge\n"


@overlay_only
@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize("undoing", [False, True])
def test_a_secret_on_the_move_stays_hidden(yard, held_up, step, undoing):
    yard.keeper("mkdir old")
    harvest = yard.cycle("mkdir -p new/in; echo sesame | tee .env old/.env new/in/.env; echo sesame >plain")
    if undoing:
        yard.honey.land(harvest)
    with held_up(yard.undo if undoing else yard.honey.land, harvest, step=step, fails=undoing):
        stage = yard.stage()
        assert yard.cell(stage, "grep -rl sesame . || true") in ("", "./plain\n")
    assert yard.cell(stage, "grep -rl sesame .") == "./plain\n"
    assert stage.harvest().changes == ()


@overlay_only
@pytest.mark.parametrize("secret", [".env", "old/.env", "new/in/.env"])
def test_and_from_a_cycle_that_began_before(yard, held_up, secret):
    yard.keeper("mkdir old")
    harvest = yard.land(f"mkdir -p new/in; echo sesame >{secret}")
    stage = yard.stage()
    with held_up(yard.undo, harvest):
        assert yard.keeper("grep -rh sesame .") == "sesame\n"
        assert yard.cell(stage, "grep -r sesame . || true") == ""
    harvest = stage.harvest()
    assert (harvest.changes, harvest.dropped) == ((), ())


def test_what_only_looks_like_a_scratch_folder_is_a_folder(yard):
    name = ".ocomb-0123456789ab"
    yard.keeper(f"mkdir {name}; echo sesame >{name}/.env; echo keeper >{name}/f")
    yard.land(f"test ! -e {name}/.env; echo bee >>{name}/f")
    assert yard.keeper(f"cat {name}/f") == "keeper\nbee\n"


@overlay_only
@pytest.mark.parametrize("fails", [False, True])
@pytest.mark.parametrize("script", ["echo same >f", "rm a", "mkdir new"])
def test_the_same_change_as_a_landing_that_is_reverted(repository, held_up, monkeypatch, script, fails):
    first, stage = repository.cycle(script), repository.stage()
    repository.cell(stage, script)
    gathered = Pause(monkeypatch, gather.Gatherer, "changes")
    gathered.go.set()
    with held_up(repository.honey.land, first, fails=fails) as pool:
        second = pool.submit(stage.harvest)
        assert gathered.reached.wait(60)
    assert paths(second.result()) == (paths(first) if fails else [])


@overlay_only
@pytest.mark.parametrize("script", ["echo z >a", "echo longer >a", "ln -sf b link"])
def test_a_file_that_leaves_the_honey_as_it_is_read_is_a_conflict(repository, monkeypatch, script):
    repository.keeper("ln -s a link")
    stage, status = repository.stage(), gather._status
    repository.cell(stage, script)

    def seen_and_gone(honey, path):
        found = status(honey, path)
        repository.keeper("rm a link")
        return found

    monkeypatch.setattr(gather, "_status", seen_and_gone)
    assert repository.honey.conflicts(stage.harvest()) == [script.split()[-1].lstrip(">").encode()]


@overlay_only
def test_a_cycle_that_begins_in_mid_landing_commits_no_half_of_it(repository, monkeypatch):
    large = repository.cycle("echo new >a; echo new >z; rm b; git add -A; git commit -qm large")
    swap, halves = landing._swap, []

    def swap_and_commit(*arguments):
        stage = repository.stage()
        repository.cell(stage, "git add -A; git commit -qm small --allow-empty")
        halves.append((stage, repository.cell(stage, "git ls-files; git show HEAD:a").split()))
        swap(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(landing, "_swap", swap_and_commit)
        repository.honey.land(large)
    landable = [files for stage, files in halves if not repository.honey.conflicts(stage.harvest())]
    assert len(halves) > 8 and all(files == ["a", "src/c", "z", "new"] for files in landable)


def test_a_wide_claim_is_not_passed_for_ever():
    turns, order = Turns(), []

    def claim(path):
        with turns.holding(Claim([path])):
            order.append(path)

    def pass_by():
        with turns.holding(Claim([b"b"])):
            passed.set()
            assert leave.wait(60)

    passed, leave = threading.Event(), threading.Event()
    with ThreadPoolExecutor() as pool:
        with turns.holding(Claim([b"a"])):
            pool.submit(claim, b"")
            until(lambda: turns._changed._waiters)
            pool.submit(pass_by)
            assert passed.wait(60)
        until(lambda: len(turns._claims) == 2)
        late = pool.submit(claim, b"a")
        until(lambda: late.done() or len(turns._changed._waiters) == 2)
        leave.set()
    assert order == [b"", b"a"]


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(1, 6))])
def test_no_line_is_lost_or_made_up_by_many_at_once(yard, monkeypatch, seed):
    """Each cycle adds a line of its own to some files. Some landings are reverted, and some undone."""
    files = [f"{folder}/{name}" for folder in ("old", "new", "new/in", "other") for name in "fgh"]
    doomed, check = threading.local(), landing._displaced_as_expected
    monkeypatch.setattr(landing, "_displaced_as_expected", lambda *it: not doomed.now and check(*it))
    monkeypatch.setattr(landing, "STRIDE", 2)
    monkeypatch.setattr(survey, "_LONG", 0)
    yard.keeper("mkdir old")
    yard.ids = map("c{}".format, range(1000))

    def bee(number):
        chance, lines = random.Random(f"{seed} {number}"), []
        for turn in range(15):
            chosen, line = chance.sample(files, chance.randint(1, 3)), f"{number}.{turn}"
            doomed.now, undoing = chance.random() < 0.25, chance.random() < 0.3
            stage = yard.stage()
            # A folder may go from under a cell, and then its command fails.
            script = "".join(f"mkdir -p {file[:-2]} && echo {line} >>{file} && " for file in chosen)
            whole = yard.cell(stage, f"{script}echo whole || true")
            harvest = stage.harvest()
            stage.close()
            with suppress(Conflict):
                if whole:
                    yard.honey.land(harvest)
                    # A file that came and went in mid-flight may have lent its lines to a new one.
                    new = {c.path.decode(): c.after for c in harvest.changes if not c.before}
                    made = {file: b"".join(harvest.contents.chunks(new[file])).decode() for file in new}
                    lines.append({f"{f}:{it}" for f in chosen for it in (line, *made.get(f, "").split())})
                if whole and undoing:
                    doomed.now = chance.random() < 0.25
                    yard.undo(harvest)
                    lines.pop()
        return [line for landed in lines for line in landed]

    with ThreadPoolExecutor(4) as pool:
        expected = sorted(line for lines in pool.map(bee, range(4)) for line in lines)
    assert sorted(yard.keeper("grep -r .").split()) == expected
    assert "ocomb" not in yard.keeper("find") and not landing.journals(yard.store)
    kept = yard.stage()._folders
    yard.honey = Honey(yard.folder, yard.store)
    assert {path: set(it.split()) for path, it in kept.items()} == {
        path: set(it.split()) for path, it in yard.stage()._folders.items()
    }


@overlay_only
def test_an_undo_that_cannot_be_reverted_yet_is_not_swept_into_a_commit(repository, monkeypatch):
    harvest = repository.land("echo new >a")
    with monkeypatch.context() as crash, pytest.raises(Conflict):
        crash.setattr(landing, "_displaced_as_expected", lambda *_: False)
        crash.setattr(landing, "finish", lambda *_: None)
        repository.honey.undo(harvest.id, "undoing")
    away = repository.folder.rename(repository.folder.with_name("away"))
    honey = Honey(repository.folder, repository.store)
    with suppress(Unavailable):
        honey.sweep("undoing")
    away.rename(repository.folder)
    honey.recover()
    assert repository.keeper("cat a") == "new\n"


@overlay_only
def test_looking_from_another_process_leaves_a_landing_alone(yard, held_up):
    with held_up(yard.honey.land, yard.cycle("touch f")):
        Honey(yard.folder, yard.store).tracked_secrets(SECRET_FILES)
        assert (yard.folder / "f").exists()


@overlay_only
def test_two_interrupted_landings_are_both_reverted(repository, monkeypatch):
    before, pair = repository.snapshot(), [repository.cycle(f"echo new >{name}") for name in "ab"]
    both = threading.Barrier(2)
    monkeypatch.setattr(landing, "_displaced_as_expected", lambda *_: both.wait(60) < 0)
    with monkeypatch.context() as crash, ThreadPoolExecutor() as pool:
        crash.setattr(landing, "finish", lambda *_: None)
        for harvest in pair:
            pool.submit(repository.honey.land, harvest)
    assert repository.keeper("cat a b") == "new\nnew\n"
    Honey(repository.folder, repository.store).recover()
    assert repository.snapshot() == before


@overlay_only
def test_a_revert_that_fails_is_tried_again_before_anything_else(repository, monkeypatch):
    harvest = repository.cycle("echo new >a")
    with monkeypatch.context() as trouble, pytest.raises(ZeroDivisionError):
        trouble.setattr(landing, "_displaced_as_expected", lambda *_: False)
        trouble.setattr(landing, "_swap_back", lambda *_: 1 / 0)
        repository.honey.land(harvest)
    assert repository.keeper("cat a") + repository.look("cat a") == "new\na\n"


@overlay_only
def test_a_verdict_that_is_outrun_again_and_again_makes_the_others_wait(yard):
    others, verdicts = [yard.cycle(f"ln -s nowhere {number}") for number in range(3)], []
    with ThreadPoolExecutor() as pool:

        def judge(harvest):
            harvest = yard.honey.watched(harvest)
            verdicts.append(pool.submit(yard.honey.land, others.pop()))
            if others:
                verdicts[-1].result()
            return harvest

        assert paths(yard.honey.land(judge(yard.cycle("touch f")), judge)) == ["f"]
    assert sorted(yard.snapshot()) == ["0", "1", "2", "f"] and len(verdicts) == 3


@overlay_only
def test_but_not_for_the_landing_that_outran_it(yard, held_up):
    own, large, third = (yard.cycle(f"touch {name}") for name in ("own", "large", "third"))
    with ThreadPoolExecutor() as pool:
        verdicts = [yard.honey.watched(own) for _ in range(2)]
        yard.land("ln -s nowhere link")
        verdicts[1].after.kind(b"large")

        def judge(harvest):
            return verdicts.pop() if verdicts else yard.honey.watched(harvest)

        with held_up(yard.honey.land, large):
            outrun = pool.submit(yard.honey.land, verdicts.pop(0), judge)
            until(lambda: any(each.ended._cond._waiters for each in list(yard.honey._turns._under_way)))
            assert paths(pool.submit(yard.honey.land, third).result(60)) == ["third"]
    assert paths(outrun.result()) == ["own"]


@overlay_only
def test_the_survey_keeps_up_with_a_landing_name_by_name(yard, monkeypatch):
    monkeypatch.setattr(landing, "STRIDE", 2)
    monkeypatch.setattr(survey, "_LONG", 0)
    yard.keeper("mkdir d gone; touch d/{old.key,f} gone/f; ln -s f d/link")
    yard.land("rm -r gone d/f; mkdir -p d/e/f; touch d/{1,2,new.key} d/e/f/{g,.env}; ln -s 1 d/e/link")
    yard.keeper("mv d/2 d/2.key; mkdir d/shut; touch d/shut/f; chmod 0 d/shut")
    assert yard.look(LIST).split() == ["d/1", "d/e/f/g", "d/e/link", "d/link"]
    yard.keeper("chmod 700 d/shut; rm d/link")
    assert yard.look(LIST).split() == ["d/1", "d/e/f/g", "d/e/link", "d/shut/f"]
    assert yard.honey.landmarks(SECRET_FILES, DEPENDENCY_FOLDERS) == {b"d/e/link"}


@pytest.fixture
async def queen(hive):
    """In this process, so that a test can hold up its landings."""
    for bee, badges in WRITES.items():
        hive.add_shell_bee(bee, *(f"--write={path}" for path in badges.split()))
    hive.ocomb("awake", "stop")
    queen = Queen(Layout(hive.root), None)
    await queen.wake()
    yield queen
    await queen.close()


async def fly(queen, bee, script):
    cycle = await missions.ask(queen, bee, script, missions.AskOptions())
    async with asyncio.timeout(60):
        while not any(row.id == cycle and row.ended for row in queen.history.recent(9)):
            await asyncio.sleep(0.02)
    return queen.history.find(cycle)


@pytest.mark.parametrize("what", ["landing", "approval", "undo"])
async def test_another_bee_gets_its_receipt_meanwhile(hive, queen, monkeypatch, what):
    script = "mkdir many; touch many/1; ln -s 1 many/link; echo large >README.md"
    if what == "landing":
        work = fly(queen, "large", f"{script}; git init -q many/clone")
    elif what == "approval":
        work = review.approve(queen, (await fly(queen, "large", f"{script}; touch .envrc")).id, [], False)
    else:
        work = review.undo(queen, (await fly(queen, "large", script)).id)
    pause = Pause(monkeypatch, landing, STEPS["swapped"])
    large = asyncio.create_task(work)
    try:
        assert await asyncio.to_thread(pause.reached.wait, 60)
        small = await fly(queen, "small", "echo small >src/app.py; git commit -qm small src")
        assert (small.status, small.harvest, (await status.status(queen)).state) == (
            "done",
            "landed",
            "awake",
        )
        assert not large.done()
    finally:
        pause.go.set()
    await large
    assert ((hive.honey / "many/1").exists(), queen.inbox.items()) == (what != "undo", [])


async def test_moving_the_honey_leaves_a_landing_alone(hive, queen, monkeypatch, tmp_path):
    pause = Pause(monkeypatch, landing, STEPS["swapped"])
    large = asyncio.create_task(fly(queen, "large", "echo large >README.md"))
    try:
        assert await asyncio.to_thread(pause.reached.wait, 60)
        (tmp_path / "f").touch()
        monkeypatch.setattr(Layout, "honey", lambda *_: tmp_path)
        assert queen.honey().folder == tmp_path
        await asyncio.to_thread(queen.honey().recover)
    finally:
        pause.go.set()
    assert ((await large).harvest, (hive.honey / "README.md").read_text()) == ("landed", "large\n")


async def test_nor_does_a_switch_of_branches_hold_it_up(queen, monkeypatch):
    pause = Pause(monkeypatch, landing, STEPS["swapped"])
    large = asyncio.create_task(fly(queen, "large", "git switch -qc other"))
    try:
        assert await asyncio.to_thread(pause.reached.wait, 60)
        assert (await fly(queen, "small", "echo small >src/app.py")).harvest == "landed"
    finally:
        pause.go.set()
    assert (await large).harvest == "landed"


HARMFUL_TOGETHER = {
    "links": ("ln -s .. src/up", "ln -s src/up/.. out", "link that leaves"),
    "a git folder": (
        "echo 'ref: refs/heads/x' >src/HEAD",
        "mkdir src/objects src/refs; printf '[core]\\nfsmonitor = x\\n' >src/config",
        "git",
    ),
}


@pytest.mark.parametrize("pair", HARMFUL_TOGETHER)
@pytest.mark.parametrize("when", ["judged", "drafted", "swapped"])
async def test_two_harvests_that_are_harmful_only_together(hive, queen, monkeypatch, pair, when):
    *scripts, reason = HARMFUL_TOGETHER[pair]
    place = (harvests, "_judge") if when == "judged" else (landing, STEPS[when])
    # Both cells have flown before either lands.
    second = asyncio.create_task(fly(queen, "small", f"{scripts[1]}; until [ -e ~/go ]; do sleep 0.05; done"))
    await asyncio.to_thread(until, lambda: any(each.cell for each in list(queen.flights.values())))
    pause, verdicts = Pause(monkeypatch, *place), []
    first = asyncio.create_task(fly(queen, "large", scripts[0]))
    try:
        assert await asyncio.to_thread(pause.reached.wait, 60)
        judge = harvests._judge
        monkeypatch.setattr(harvests, "_judge", lambda *it: verdicts.append(judge(*it)) or verdicts[-1])
        (hive.root / ".home/small/go").touch()
        await (second if when == "judged" else asyncio.to_thread(until, lambda: verdicts))
    finally:
        pause.go.set()
    outcomes = [(await each).harvest for each in (first, second)]
    assert outcomes == (["held", "landed"] if when == "judged" else ["landed", "held"])
    assert reason in " ".join(queen.inbox.items()[0].reasons)


@overlay_only
async def test_the_later_of_two_landings_is_the_last_writer(queen, yard):
    earlier, later = yard.land("touch {100..999}"), yard.land("echo 1 >999")
    await asyncio.gather(*map(queen.history.note_writes, (earlier, later)))
    assert [queen.history.last_write(name)[0] for name in (b"998", b"999")] == [earlier.id, later.id]
