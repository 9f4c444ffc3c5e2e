"""All or nothing, through SIGKILL and full disks."""

import itertools
import os
import shutil
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
from yard import REPOSITORY, Yard, sh, snapshot

from ocomb.errors import BadSettings, NotFound, Unavailable
from ocomb.files import remove_tree
from ocomb.propolis.honey import Honey, landing

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")

START = "echo 1 >edit; echo 2 >gone; echo 3 >f; mkdir d r; echo 4 >d/x; echo 5 >r/x; chmod 555 r"
WORK = "echo new >edit; rm -r gone f d; mkdir f; echo in >f/x; ln -s f d; chmod 750 r; echo 6 >r/x"
EFFECTS = {os.mkdir, os.rename, os.replace, os.unlink, os.rmdir, os.chmod, os.write, os.symlink}


def killed_at(step, work):
    """Run `work` in a child that is killed just before its nth change to the disk. True if it was."""
    if pid := os.fork():
        code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        assert code in (0, -signal.SIGKILL)
        return code != 0
    steps = itertools.count()

    def watch(frame, event, function):
        renames = event == "call" and frame.f_code is landing._renameat2.__code__
        if (renames or (event == "c_call" and function in EFFECTS)) and next(steps) == step:
            os.kill(os.getpid(), signal.SIGKILL)

    try:
        sys.setprofile(watch)
        work()
        os._exit(0)
    finally:
        os._exit(1)


def restart(honey):
    Honey(honey.folder, honey.store).recover()


@pytest.fixture
def held(request, tmp_path):
    """Makes afresh a honey with held work."""
    start, work = getattr(request, "param", (START, WORK))
    model = Yard(tmp_path / "model/honey", tmp_path / "model/store")
    model.keeper(start)
    harvest = model.cycle(work)

    def fresh():
        remove_tree(tmp_path / "run")
        folder = shutil.copytree(tmp_path / "model", tmp_path / "run", symlinks=True)
        honey = Honey(folder / "honey", folder / "store")
        return honey, lambda: honey.land(honey.load(harvest.id))

    return fresh


@pytest.mark.parametrize("flags", ["renameat2", pytest.param("plain renames", marks=pytest.mark.slow)])
def test_killed_at_every_step_of_landing_and_of_recovery(held, monkeypatch, flags):
    if flags == "plain renames":
        monkeypatch.setattr(landing, "RENAME_EXCHANGE", 1 << 20)
        monkeypatch.setattr(landing, "RENAME_NOREPLACE", 1 << 20)
    honey, land = held()
    before = snapshot(honey.folder)
    land()
    after, outcomes = snapshot(honey.folder), []
    for step in itertools.count():
        honey, land = held()
        if not killed_at(step, land):
            break
        torn = snapshot(honey.folder).get("edit") == after["edit"] and "gone" in snapshot(honey.folder)
        for again in itertools.count() if torn else ():
            if not killed_at(again, partial(restart, honey)):
                break
        restart(honey)
        outcomes.append("landed" if honey.landed("c0").changes else "torn" if torn else "held")
        assert snapshot(honey.folder) == (after if outcomes[-1] == "landed" else before), step
        land()
        assert snapshot(honey.folder) == after
    assert all(outcomes.count(outcome) > 3 for outcome in ("held", "torn", "landed"))


@pytest.mark.slow
def test_an_edit_between_the_crash_and_the_next_start_is_kept(held):
    for step in itertools.count():
        honey, land = held()
        if not killed_at(step, land):
            break
        edited = [honey.folder / "edit", honey.folder / ("f/mine" if (honey.folder / "f").is_dir() else "f")]
        for path in edited:
            path.write_text("keeper")
        restart(honey)
        assert [path.read_text() for path in edited] == ["keeper", "keeper"], step
        assert not list(honey.folder.glob("**/.ocomb-*"))


@pytest.mark.slow
@pytest.mark.parametrize("held", [(REPOSITORY, "echo bee >a; git commit -qam bee")], indirect=True)
def test_a_commit_between_the_crash_and_the_next_start_keeps_its_objects(held):
    """Git stores no object that it finds there already, whoever put it there."""
    for step in itertools.count():
        honey, land = held()
        if not killed_at(step, land):
            break
        sh(honey.folder, "echo bee >mine; git add mine; git commit -qm mine")
        restart(honey)
        assert sh(honey.folder, "git fsck --no-dangling 2>&1; git show HEAD:mine") == "bee\n", step


@pytest.mark.parametrize("held", [("echo 1 >a", "git init -q --template=; git add a")], indirect=True)
def test_a_new_repository_that_is_reverted_leaves_nothing(held):
    for step in itertools.count():
        honey, land = held()
        assert killed_at(step, land)
        if (honey.folder / ".git/index").exists():
            break
    restart(honey)
    assert list(snapshot(honey.folder)) == ["a"]


def cut_before_its_commit(yard, monkeypatch, harvest):
    """Leave a landing as a crash does after its last rename."""

    def crash(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(landing, "_displaced_as_expected", crash)
        patch.setattr(landing, "finish", crash)
        yard.honey.land(harvest)


@pytest.mark.parametrize(
    ("start", "work"),
    [(REPOSITORY, "echo bee >a; git commit -qam bee"), (REPOSITORY, "git gc -q"), ("", REPOSITORY)],
    ids=["commit", "gc", "init"],
)
@pytest.mark.parametrize("then", ["true", "git gc -q"])
def test_a_commit_after_a_crash_stays_on_its_branch(yard, monkeypatch, start, work, then):
    yard.keeper(start)
    cut_before_its_commit(yard, monkeypatch, yard.cycle(work))
    yard.keeper(f"echo mine >mine; git add mine; git commit -qm mine; {then}")
    restart(yard.honey)
    assert yard.keeper("git fsck --no-dangling 2>&1; git log -1 --format=%s") == "mine\n"


@pytest.mark.parametrize("work", ["git gc -q", "rm -rf .git", "rm .git/refs/heads/work"])
def test_a_branch_that_is_newer_than_its_packed_copy_comes_back(repository, monkeypatch, work):
    repository.keeper("git gc -q; git commit -q --allow-empty -m second")
    cut_before_its_commit(repository, monkeypatch, repository.cycle(work))
    restart(repository.honey)
    assert repository.keeper("git fsck --no-dangling 2>&1; git log -1 --format=%s") == "second\n"


@pytest.mark.parametrize("clean", ["git clean -qfdx", "rm .ocomb-*/* .ocomb-*/.gitignore -r"])
def test_uncommitted_work_comes_back_though_the_scratch_folders_were_cleaned_away(
    repository, monkeypatch, clean
):
    repository.keeper("echo uncommitted | tee a b src/c; ln -s a link; git add link")
    before = repository.snapshot()
    harvest = repository.cycle("echo bee >a; rm -r b src; mkdir b; touch b/x; ln -sfn b link; echo bee >new")
    cut_before_its_commit(repository, monkeypatch, harvest)
    repository.keeper(clean)
    restart(repository.honey)
    assert repository.snapshot() == before


@pytest.mark.parametrize("work", ["rm -r src", "rm -r src; mkdir src"])
def test_a_folder_that_came_in_after_a_crash_is_not_taken_for_one_that_the_cycle_removed(repository, work):
    repository.keeper("mkdir photos; echo mine >photos/one")
    stage = repository.stage()
    repository.cell(stage, work)
    stage.release()
    repository.keeper("mv photos src/")
    honey = Honey(repository.folder, repository.store)
    honey.land(honey.landable(honey.reopen(stage.id).harvest()))
    assert repository.keeper("cat src/photos/one") == "mine\n"


def test_a_stage_that_was_half_cleared_up_is_not_taken_for_work(tmp_path):
    for step in range(1, 6):
        yard = Yard(tmp_path / f"{step}/honey", tmp_path / f"{step}/store")
        stage = yard.stage()
        yard.cell(stage, "touch a b c d e")
        yard.honey.land(stage.harvest())
        assert killed_at(step, stage.close)
        with pytest.raises(NotFound):
            yard.honey.reopen(stage.id)


def on_small_disk(tmp_path, mount_point, scenario):
    """Run a function of this file with a tmpfs of 1 MiB at `mount_point`."""
    (tmp_path / mount_point).mkdir(parents=True)
    call = f"import sys, pathlib, test_failures; test_failures.{scenario.__name__}(pathlib.Path(sys.argv[1]))"
    here = Path(__file__).parent
    mount = ["bwrap", "--dev-bind", "/", "/", "--size", str(1 << 20), "--tmpfs", tmp_path / mount_point]
    environment = os.environ | {"PYTHONPATH": f"{here}:{here.parent}"}
    subprocess.run([*mount, sys.executable, "-c", call, tmp_path], env=environment, check=True)


def fill_and_land(folder, filler):
    yard = Yard(folder / "honey", folder / "store")
    yard.keeper(START)
    harvest = yard.cycle(WORK + "; head -c 100000 /dev/zero >zeros")
    before, failures = yard.snapshot(), 0
    sh(folder, f"cat /dev/zero >{filler} || true")
    while yard.honey.load(harvest.id).changes:
        try:
            yard.honey.land(harvest)
        except Exception as error:
            assert "No space left" in error.message
            assert {path: it for path, it in yard.snapshot().items() if path != "filler"} == before
            failures += 1
            sh(folder, f"truncate -s -4K {filler}")
    assert failures > 1
    sh(folder, f"rm {filler}; test -s honey/zeros")
    yard.undo(harvest)
    assert yard.snapshot() == before


def full_honey(folder):
    fill_and_land(folder, "honey/filler")


def full_store(folder):
    fill_and_land(folder, "store/.filler")


def mount_beneath(folder):
    yard = Yard(folder / "honey", folder / "store")
    yard.keeper("echo 1 >f; echo 2 >volume/f; touch volume/.env")
    assert yard.stage().copied
    yard.land("test ! -e volume/.env; mv f volume/g; mv volume/f g")
    assert yard.keeper("cat g volume/g") == "2\n1\n"


@pytest.mark.parametrize(
    ("mount_point", "scenario"),
    [("honey", full_honey), ("store", full_store), ("honey/volume", mount_beneath)],
)
def test_on_two_file_systems(tmp_path, mount_point, scenario):
    on_small_disk(tmp_path, mount_point, scenario)


def test_a_record_of_another_version_is_refused(held):
    honey, land = held()
    record = honey.store / "c0/record"
    record.write_bytes(record.read_bytes().replace(b"version\x01", b"version\x02"))
    with pytest.raises(BadSettings):
        land()


def test_recovery_waits_for_a_honey_that_is_not_mounted_yet(held):
    for step in itertools.count():
        honey, land = held()
        before = snapshot(honey.folder)
        assert killed_at(step, land)
        if (honey.folder / "edit").read_text() == "new\n":
            break
    away = honey.folder.rename(honey.folder.with_name("away"))
    honey.folder.mkdir()
    honey = Honey(honey.folder, honey.store)
    with pytest.raises(Unavailable, match="missing or empty"):
        honey.recover()
    away.rename(honey.folder)
    honey.recover()
    assert snapshot(honey.folder) == before
