import os
import shutil
import subprocess

import pytest
from hives import until
from hypothesis import given, settings
from hypothesis import strategies as st
from yard import Yard, paths, sh, snapshot

from ocomb.errors import Conflict, NotFound, Refusal
from ocomb.files import remove_tree
from ocomb.propolis.honey import gather, patch

START = "echo one >f; echo two >g; mkdir -p d/e empty; echo x >d/x; echo y >d/e/y; ln -s f l; ln -s d dl"
SCRIPTS = {
    "files": "echo new >n; echo more >>f; rm g; sed -i s/x/z/ d/x; : >nothing; printf 'no end' >d/e/y",
    "modes": "chmod 755 f; chmod 400 g; chmod 700 d; mkdir -m 750 m",
    "links": "ln -sfn g l; rm dl; ln -s /etc/passwd out; ln -s nowhere dangling; rm f; ln -s g f",
    "folder to file": "rm -r d; echo file >d",
    "file to folder": "rm f; mkdir -p f/sub; echo in >f/sub/x",
    "link to folder": "rm dl; mkdir dl; echo other >dl/x",
    "folder to link": "rm -r d; ln -s empty d",
    "folder made again": "rm -r d; mkdir -p d/e; echo x >d/x; echo new >d/e/z",
    "moves": "mv d moved; mv f g; rmdir empty",
    "swapped folders": "mv d t; mv empty d; mv t empty",
    "names": r"""for n in $'a\nb' $'\xff\xfe' -rf ' s p ' '"q\' é $(printf %0255d 0); do id >"$n"; done""",
    "read-only folders": "mkdir -p r/s; echo 1 >r/s/t; chmod 555 r/s r d/e",
    "binary": "head -c 700000 /dev/zero | tr '\\0' a >big; printf '\\0\\1' >>big; printf '\\0' >f",
}


@pytest.mark.parametrize("script", SCRIPTS.values(), ids=SCRIPTS)
def test_landing_equals_running_and_undo_goes_both_ways(yard, tmp_path, script):
    yard.keeper(START)
    original = yard.snapshot()
    direct = shutil.copytree(yard.folder, tmp_path / "direct", symlinks=True)
    sh(direct, script)
    harvest = yard.cycle(script)
    assert yard.snapshot() == original
    yard.honey.land(harvest)
    assert yard.snapshot() == snapshot(direct)
    undone = yard.undo(harvest)
    assert yard.snapshot() == original
    yard.undo(undone)
    assert yard.snapshot() == snapshot(direct)


def as_git_sees(tree):
    return {path: (mode[0], mode[3], content) for path, (mode, content) in tree.items() if mode[0] != "d"}


@pytest.mark.parametrize("yard", ["overlay"], indirect=True)
@pytest.mark.parametrize("script", SCRIPTS.values(), ids=SCRIPTS)
def test_git_applies_the_patch(yard, tmp_path, script):
    yard.keeper(START)
    patched = shutil.copytree(yard.folder, tmp_path / "patched", symlinks=True)
    harvest = yard.land(script)
    subprocess.run(["git", "apply"], input=b"".join(patch(harvest)), cwd=patched, check=True)
    assert as_git_sees(snapshot(patched)) == as_git_sees(yard.snapshot())


names = st.lists(st.sampled_from(["d", "e", "f", "x"]), min_size=1, max_size=3).map("/".join)
commands = st.builds(
    str.format,
    st.sampled_from(
        [
            *("echo {2} >{0}", "echo {2} >>{0}", "touch {0}", "mkdir -p {0}", "rm -r {0}", "mv -T {0} {1}"),
            *("rm -rf {0}; mkdir {0}", "rm -rf {0}; echo {2} >{0}", "chmod 7{2}0 {0}", "cp -PT {0} {1}"),
            "ln -sT /nowhere/{2} {0}",
        ]
    ),
    names,
    names,
    st.integers(0, 7),
)
scripts = st.lists(commands, min_size=1, max_size=10).map(lambda lines: "\n".join(["set +e", *lines, "true"]))


@pytest.mark.parametrize("copy", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("how", ["at once", "continued", "in flight"])
@settings(max_examples=12, derandomize=True, database=None, deadline=None)
@given(first=scripts, second=scripts)
def test_random_edits(tmp_path_factory, copy, how, first, second):
    folder = tmp_path_factory.mktemp("random")
    yard = Yard(folder / "honey", folder / "store", copy)
    yard.keeper(START)
    original = yard.snapshot()
    direct = shutil.copytree(yard.folder, folder / "direct", symlinks=True)
    sh(direct, f"{first}\n{second}")
    stage = yard.stage()
    yard.cell(stage, first)
    if how == "continued":
        stage = yard.stage(base=stage.harvest())
    elif how == "in flight":
        yard.honey.land(stage.harvest())
    yard.cell(stage, second)
    yard.honey.land(stage.harvest())
    assert yard.snapshot() == snapshot(direct)
    if yard.snapshot() != original:
        yard.undo(stage)
    assert yard.snapshot() == original


texts = st.lists(
    st.sampled_from([b"\n", b"a\n", b"b\r\n", b"c", *(b"%d\n" % n for n in range(30))]), max_size=70
)


@settings(max_examples=40, derandomize=True, database=None, deadline=None)
@given(old=texts, middle=texts, start=st.integers(0, 40), end=st.integers(0, 40))
def test_random_text_patches(tmp_path_factory, old, middle, start, end):
    folder = tmp_path_factory.mktemp("text")
    yard = Yard(folder / "honey", folder / "store", copy=True)
    new = b"".join(old[:start] + middle[:5] + old[start + 2 : end] + middle[5:] + old[end:])
    (yard.folder / "f").write_bytes(b"".join(old))
    stage = yard.stage()
    (stage.mounts[0].source / "f").write_bytes(new)
    text = b"".join(patch(stage.harvest()))
    subprocess.run(["git", "apply", "--allow-empty"], input=text, cwd=yard.folder, check=True)
    assert (yard.folder / "f").read_bytes() == new


def test_the_patch_is_gits_own_for_a_plain_edit(repository):
    repository.keeper("seq 5000 >long; git add long")
    harvest = repository.land("sed -i '2d; 4000s/$/!/' long; chmod +x a; rm b; git status")
    expected = repository.keeper("git -c diff.default.xfuncname=^never diff --full-index")
    assert b"".join(patch(harvest)).decode() == expected


def test_what_only_looks_written_is_no_change_and_leaves_nothing(yard):
    yard.keeper(START)
    harvest = yard.cycle(": >>f; touch g d/x; cp f t; mv t f; mkdir t; rmdir t; chmod u+s g")
    assert harvest.changes == ()
    assert os.listdir(yard.store) == []


def test_a_large_layer_is_removed_too(yard):
    harvest = yard.cycle("touch {0..1000}")
    until(lambda: os.listdir(yard.store) == [harvest.id])
    assert sorted(os.listdir(yard.store / harvest.id)) == ["pack", "record"]


def test_fifos_sockets_and_setuid_bits_never_land(yard):
    bind = "python3 -c \"import socket; socket.socket(socket.AF_UNIX).bind('socket')\""
    harvest = yard.land(f"mkfifo fifo; {bind}; echo 1 >tool; chmod 6755 tool; mkdir -m 3755 shared")
    assert harvest.dropped == (b"fifo", b"socket")
    assert yard.snapshot() == {"tool": ("-rwxr-xr-x", b"1\n"), "shared": ("drwxr-xr-x", False)}


def test_the_owner_can_read_whatever_lands(yard):
    yard.land("mkdir d; echo 1 >d/f; chmod 0 d/f d .")
    assert yard.snapshot() == {"d": ("dr-x------", False), "d/f": ("-r--------", b"1\n")}


def test_a_read_only_folder_takes_a_landing_and_stays_read_only(yard):
    yard.keeper("mkdir -p d/gone; echo 1 >d/gone/f; chmod 555 d/gone d")
    yard.land("chmod -R u+w d; rm -r d/gone; echo 2 >d/new; chmod 555 d")
    assert yard.snapshot() == {"d": ("dr-xr-xr-x", False), "d/new": ("-rw-r--r--", b"2\n")}


def descend(depth):
    steps = f"[os.mkdir('deep') or os.chdir('deep') for _ in range({depth})]"
    return f"python3 -c \"import os; {steps}; open('end', 'w')\""


@pytest.mark.slow
def test_a_tree_deeper_than_any_path(yard):
    try:
        harvest = yard.land(descend(1000))
        assert yard.look("find . -name end -printf %d") == "1001"
        yard.undo(harvest)
        assert yard.snapshot() == {}
    finally:
        remove_tree(yard.folder)


@pytest.mark.parametrize(
    ("script", "reason"),
    [("truncate -s 1T sparse", "more than 20 GiB"), ("touch {1..30}", "20 paths"), (descend(12), "10 deep")],
)
def test_past_a_limit_the_harvest_is_refused_and_the_work_stays(yard, monkeypatch, script, reason):
    monkeypatch.setattr(gather, "MAX_CHANGES", 20)
    monkeypatch.setattr(gather, "MAX_DEPTH", 10)
    stage = yard.stage()
    yard.cell(stage, f"echo kept >work; {script}")
    with pytest.raises(Refusal, match=reason):
        stage.harvest()
    stage.close()
    assert (yard.store / stage.id / "stage/honey/work").read_text() == "kept\n"


def test_what_was_harvested_is_what_lands(yard):
    stage = yard.stage()
    yard.cell(stage, "echo inspected >f")
    harvest = stage.harvest()
    yard.cell(stage, "echo sneaked in >f")
    assert stage.harvest().digest != harvest.digest
    yard.honey.land(harvest)
    assert yard.keeper("cat f") == "inspected\n"
    yard.honey.land(yard.honey.load(stage.id))
    assert yard.keeper("cat f") == "sneaked in\n"


def test_landed_files_are_new_to_make_and_keep_their_order(yard):
    yard.keeper("touch -d '1 minute ago' built")
    yard.land("echo 1 >z; touch -d 2001-01-01 z; echo 2 >a; touch -d 2002-01-01 a")
    assert yard.keeper("ls -t").split() == ["a", "z", "built"]


def test_views_show_the_whole_tree_on_each_side(yard):
    yard.keeper(START)
    harvest = yard.cycle("rm -r d/e; echo new >d/n; echo changed >f")
    assert (harvest.before.names(b"d"), harvest.after.names(b"d")) == ([b"e", b"x"], [b"n", b"x"])
    for view, path, content in [
        ("before", b"f", b"one\n"),
        ("after", b"f", b"changed\n"),
        ("after", b"g", b"two\n"),
    ]:
        with getattr(harvest, view).open(path) as file:
            assert file.read() == content
    assert (
        harvest.after.open(b"dl/x") is harvest.after.open(b"d/e/y") is harvest.after.open(b"d/../g") is None
    )


def test_part_lands_and_the_rest_stays_held(yard):
    yard.keeper(START)
    original = yard.snapshot()
    harvest = yard.cycle("mkdir -p n/m; echo 1 >n/m/1; echo 2 >n/2; rm -r d")
    yard.honey.land(harvest.only([b"n/m/1", b"d/x"]))
    assert yard.keeper("find n d | sort").split() == ["d", "d/e", "d/e/y", "n", "n/m", "n/m/1"]
    rest = yard.honey.load(harvest.id)
    assert paths(rest) == ["d", "d/e", "d/e/y", "n/2"]
    assert paths(rest.without([b"d/e/y"])) == ["n/2"]
    yard.honey.land(rest)
    assert yard.honey.landed(harvest.id).digest == harvest.digest
    yard.undo(harvest)
    assert yard.snapshot() == original


def test_undo_refuses_where_later_edits_overlap_and_keeps_the_others(yard):
    yard.keeper(START)
    harvest = yard.land("echo bee >f; echo bee >g; mkdir new; echo bee >new/1")
    yard.keeper("echo keeper >f; echo keeper >new/2")
    edited = yard.snapshot()
    with pytest.raises(Conflict, match=r": f$"):
        yard.undo(harvest)
    assert yard.snapshot() == edited
    yard.keeper("echo bee >f")
    yard.undo(harvest)
    assert yard.keeper("cat f g new/*") == "one\ntwo\nkeeper\n"
    with pytest.raises(Conflict, match="left to undo"):
        yard.undo(harvest)
    assert len(os.listdir(yard.store)) == 2


def test_retention_is_bounded_and_spares_what_is_held(yard):
    held = yard.cycle("echo held >h")
    old, big, small = (yard.land(f"head -c {size} /dev/urandom >{size}") for size in (1, 90000, 2))
    flying = yard.stage()
    for id in (held.id, old.id, flying.id):
        os.utime(yard.store / id, (0, 0))
    assert yard.honey.prune(3600, 1 << 30) == [old.id]
    assert yard.honey.prune(3600, 50000) == [big.id]
    assert sorted(os.listdir(yard.store)) == [held.id, small.id, flying.id]
    with pytest.raises(NotFound):
        yard.undo(old)
    yard.honey.discard(held.id)
    yard.honey.discard(small.id)
    assert sorted(os.listdir(yard.store)) == [small.id, flying.id]
