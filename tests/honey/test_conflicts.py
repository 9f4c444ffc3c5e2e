"""The keeper works while a cycle flies, or while its harvest is held."""

import subprocess

import pytest
from yard import ENVIRONMENT, bwrap, paths

from ocomb.errors import Conflict
from ocomb.propolis.honey import Honey, landing

START = "echo one >f; echo two >g; mkdir d other empty; echo x >d/x; echo old >other/x; touch -d 2001-01-01 f"
CLASHES = {
    "edit": ("echo bee >f", "echo keeper >f", "f"),
    "edit with its time put back": ("echo bee >f", "echo own >f; touch -d 2001-01-01 f", "f"),
    "mode": ("echo bee >f", "chmod +x f", "f"),
    "edit of a deleted file": ("rm f", "echo keeper >f", "f"),
    "deletion, edit in place": ("echo bee >>f", "rm f", "f"),
    "deletion, write and rename": ("sed -i s/one/bee/ f", "rm f", "f"),
    "creation": ("echo bee >n", "echo keeper >n", "n"),
    "creation in a deleted folder": ("rmdir empty", "echo keeper >empty/n", "empty/n"),
    "edit in a replaced folder": ("rm -r d; echo bee >d", "echo keeper >d/x", "d/x"),
    "folder deleted": ("echo bee >d/n", "rm -r d", "d"),
    "folder swapped": ("echo bee >d/x", "mv d old; mv other d", "d/x"),
    "folder now a link": ("echo bee >d/n", "rm -r d; ln -s other d", "d"),
    "file where a folder comes": ("mkdir n; echo bee >n/1", "echo keeper >n", "n"),
}


@pytest.mark.parametrize(
    ("yard", "when"), [("overlay", "flying"), ("copy", "flying"), ("overlay", "held")], indirect=["yard"]
)
@pytest.mark.parametrize(("bee", "keeper", "path"), CLASHES.values(), ids=CLASHES)
def test_the_keepers_work_is_never_overwritten(yard, when, bee, keeper, path):
    yard.keeper(START)
    harvest = yard.cycle(f"echo bee >g; {bee}", keeper if when == "flying" else "")
    if when == "held":
        yard.keeper(keeper)
    kept = yard.snapshot()
    assert yard.honey.conflicts(harvest) == [path.encode()]
    with pytest.raises(Conflict):
        yard.honey.land(harvest)
    assert yard.snapshot() == kept
    yard.honey.land(harvest.without([path.encode()]))
    assert yard.snapshot() == kept | {"g": ("-rw-r--r--", b"bee\n")}


@pytest.mark.parametrize("yard", ["overlay"], indirect=True)
@pytest.mark.parametrize(("bee", "keeper", "path"), CLASHES.values(), ids=CLASHES)
def test_nor_in_the_instant_before_the_renames(yard, monkeypatch, bee, keeper, path):
    yard.keeper(START)
    harvest = yard.cycle(f"echo bee >a; echo bee >g; {bee}")
    expected = {}

    def edit(*_):
        yard.keeper(keeper.replace("rm -r d", "mv d gone"))
        expected.update((name, it) for name, it in yard.snapshot().items() if ".ocomb-" not in name)

    monkeypatch.setattr(landing, "_await_git", edit)
    with pytest.raises(Conflict):
        yard.honey.land(harvest)
    assert {name: it for name, it in yard.snapshot().items() if "/.ocomb-" not in name} == expected


@pytest.mark.parametrize(
    ("bee", "keeper", "result"),
    [
        ("echo bee >f", "echo keeper >g; rm -r d", "bee keeper old"),
        ("echo same >f; rm g", "echo same >f; rm g", "same x old"),
        ("mkdir n; echo bee >n/1", "mkdir n; echo keeper >n/2", "one two x bee keeper old"),
        ("echo bee >d/n", "chmod 700 d; sed -i s/x/keeper/ d/x", "one two bee keeper old"),
        ("rm -r d; mkdir d; echo bee >d/x", "echo keeper >d/n", "one two keeper bee old"),
    ],
)
def test_work_side_by_side_lands(yard, bee, keeper, result):
    yard.keeper(START)
    yard.land(bee, keeper)
    assert yard.keeper("set +e; cat ? */* 2>/dev/null; true").split() == result.split()


def test_an_edit_just_before_the_cycle_is_no_conflict(yard):
    for number in range(10):
        (yard.folder / "f").write_text(f"{number}\n")
        yard.land("echo bee >>f")
    assert yard.keeper("cat f") == "9\nbee\n"


def test_a_flying_cycle_lands_again_and_again(yard):
    yard.keeper(START)
    original = yard.snapshot()
    stage = yard.stage()
    argv = [*bwrap(stage, yard.folder), "bash", "-e"]
    with subprocess.Popen(argv, stdin=-1, stdout=-1, env=ENVIRONMENT, text=True, bufsize=1) as cell:

        def land(script):
            print(f"{script}; echo", file=cell.stdin)
            assert cell.stdout.readline() == "\n"
            yard.honey.land(harvest := stage.harvest())
            return paths(harvest)

        assert land("echo 1 >f; mkdir n; echo 1 >n/1; echo 2 >n/2; rm g") == ["f", "g", "n", "n/1", "n/2"]
        assert land("true") == []
        assert land("echo 2 >>f; rm n/1; echo back >g") == ["f", "g", "n/1"]
        yard.keeper("echo keeper >f")
        assert land("rm -r n") == ["n", "n/2"]
        with pytest.raises(Conflict):
            land("echo 3 >>f")
    yard.keeper("printf '1\\n2\\n' >f")
    yard.undo(stage)
    assert yard.snapshot() == original


def test_a_night_of_cycles_adds_up(yard):
    yard.keeper(START)
    first = yard.cycle("echo 1 >>f; rm -r d; echo 1 >draft")
    second = yard.cycle("test ! -e d; echo 2 >>f; mv draft final", base=first.id)
    yard.honey.discard(first.id)
    assert paths(second) == ["d", "d/x", "f", "final"]
    yard.honey.land(second)
    assert yard.keeper("cat f final") == "one\n1\n2\n1\n"
    yard.undo(second)
    assert yard.keeper("cat f d/x") == "one\nx\n"


def test_continuing_does_not_launder_a_conflict(yard):
    yard.keeper(START)
    first = yard.cycle("echo bee >f; echo bee >g", meanwhile="echo keeper >f")
    yard.keeper("echo keeper >g")
    assert yard.honey.conflicts(yard.cycle("echo more >>f", base=first.id)) == [b"f", b"g"]


def test_held_work_is_approved_while_its_successor_flies(yard):
    first = yard.cycle("echo 1 >f; echo 1 >g")
    stage = yard.stage(base=first.id)
    yard.honey.land(first)
    yard.cell(stage, "echo 2 >>f")
    yard.honey.land(second := stage.harvest())
    assert paths(second) == ["f"]
    yard.undo(second)
    assert yard.keeper("cat f g") == "1\n1\n"


def test_a_check_sees_part_of_a_harvest_and_changes_nothing(yard):
    yard.keeper(START)
    harvest = yard.cycle("echo code >f; echo test >d/test")
    assert yard.look("cat f d/test; rm -r d", base=harvest.only([b"d"])) == "one\ntest\n"
    assert yard.honey.load(harvest.id).digest == harvest.digest


def test_work_outlives_a_crash_of_the_daemon(yard):
    yard.keeper(START)
    stage = yard.stage()
    yard.cell(stage, "echo bee >f; echo bee >g; rm -r d")
    yard.keeper("echo keeper >g")
    restarted = Honey(yard.folder, yard.store)
    harvest = restarted.reopen(stage.id).harvest()
    assert paths(harvest) == ["d", "d/x", "f", "g"]
    assert restarted.conflicts(harvest) == [b"g"]


def test_a_rename_by_case_cannot_become_a_deletion(yard):
    """The second name stands in for a file system that ignores letter case."""
    yard.keeper("echo 1 >Readme; echo 2 >Other")
    assert paths(yard.land("mv Other OTHER")) == ["OTHER", "Other"]
    assert b"Readme" in yard.honey.conflicts(yard.cycle("mv Readme README", meanwhile="cp Readme README"))


def test_what_is_too_large_to_keep_for_undo_is_not_displaced(yard):
    yard.keeper("seq 1000 >large; echo 1 >small")
    stage = yard.stage()
    yard.cell(stage, "rm large small")
    assert yard.honey.conflicts(stage.harvest(limit=1000)) == [b"large"]
