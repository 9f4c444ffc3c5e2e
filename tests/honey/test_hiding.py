"""What a cell sees of the honey."""

import os
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from yard import Yard, paths, sh

from ocomb.errors import Conflict
from ocomb.hive.settings import SECRET_FILES
from ocomb.propolis.honey import patch, survey

LIST = "find . -name .git -prune -o ! -type d -printf '%P\\n' | sort"


def test_untracked_secrets_are_hidden(repository):
    repository.keeper(
        "mkdir -p node_modules/p keys; touch .env .env.example keys/{id_rsa,test.pem} node_modules/p/ca.pem;"
        "git add keys/test.pem; git branch fix.key; git init -q nested;"
        "cd nested; touch {in,out}.key; git add in.key"
    )
    shown = [".env.example", "a", "b", "keys/test.pem", "nested/in.key", "node_modules/p/ca.pem", "src/c"]
    assert repository.look(f"git rev-parse fix.key >/dev/null; {LIST}").split() == shown
    assert ".env" in repository.look(LIST, hide=()).split()
    assert repository.honey.tracked_secrets(SECRET_FILES) == [b"keys/test.pem", b"nested/in.key"]
    repository.keeper("git rm -q --cached keys/test.pem")
    assert "keys/test.pem" not in repository.look(LIST).split()


@pytest.mark.parametrize("trouble", ["none", "overflow", "no watches"])
def test_a_secret_of_a_moment_ago_is_hidden(yard, tmp_path, monkeypatch, trouble):
    if trouble == "no watches":
        monkeypatch.setattr(survey.libc, "inotify_add_watch", lambda *_: -1)
    yard.keeper("mkdir -p old/sub again; touch old/sub/f old/sub/.env")
    assert yard.look(LIST) == "old/sub/f\n"
    if trouble == "overflow":
        with open("/proc/sys/fs/inotify/max_queued_events") as limit:
            for _ in range(int(limit.read()) // 4 + 1):
                os.rename(yard.folder / "old/sub/f", yard.folder / "g")
                os.rename(yard.folder / "g", yard.folder / "old/sub/f")
    sh(tmp_path, "mkdir -p outside/x; touch outside/x/id_rsa")
    yard.keeper("touch .env; mv old new; mv ../outside .; rmdir again; mkdir again; touch again/a.key")
    assert yard.look(LIST) == "new/sub/f\n"
    yard.keeper("touch new/sub/b.key outside/x/c.key again/d.key; mv .env plain")
    assert yard.look(LIST) == "new/sub/f\nplain\n"


def test_a_folder_that_cannot_be_listed_is_hidden(yard):
    yard.keeper("mkdir closed; touch closed/.env closed/f; chmod 0 closed")
    assert yard.look("ls") == ""
    yard.keeper("chmod 700 closed")
    assert yard.look(LIST) == "closed/f\n"


@pytest.mark.parametrize("script", ["rm -r conf", "mv conf moved", "echo bee >conf/.env", "mkdir conf/.env"])
def test_a_hidden_file_is_never_deleted_replaced_or_stored(yard, script):
    yard.keeper("mkdir conf; echo sesame >conf/.env; echo 1 >conf/f")
    harvest = yard.cycle(script)
    assert yard.honey.conflicts(harvest) == [b"conf/.env"]
    with pytest.raises(Conflict):
        yard.honey.land(harvest)
    assert b"sesame" not in b"".join(patch(harvest)) + harvest.contents.pack.read_bytes()
    assert "sesame" not in yard.look("grep -r . . || true", base=harvest.id)
    yard.honey.land(harvest.without([b"conf/.env"]))
    assert yard.keeper("cat conf/.env") == "sesame\n"


@pytest.mark.parametrize("script", ["echo 1 >conf/.env; rm conf/.env", "rm -r conf; mkdir conf"])
def test_it_stays_hidden_whatever_the_cell_does(yard, script):
    yard.keeper("mkdir conf; echo sesame >conf/.env")
    assert yard.cycle(f"{script}; test ! -e conf/.env").changes == ()


@pytest.mark.parametrize(("start", "name"), [("true", "src/.env"), ("cd src; git init -q", ".env")])
def test_a_cycle_cannot_unhide_a_file_by_tracking_its_name(repository, start, name):
    repository.keeper("echo sesame >src/.env")
    add = f"git update-index --add --cacheinfo 100644,$(git hash-object -w /dev/null),{name}"
    assert [path[-10:] for path in repository.honey.conflicts(repository.cycle(f"{start}; {add}"))] == [
        b".git/index"
    ]


def test_only_what_the_badge_names_is_there(repository):
    repository.keeper("mkdir -p docs/{in,out}; touch docs/{in,out}/f src/.env; ln -s docs link")
    read = ["src", "a", "docs/in", "link/out", "absent", "/usr"]
    stage = repository.stage(read=read)
    repository.keeper("touch later")
    assert repository.cell(stage, f"test ! -e .git; {LIST}").split() == ["a", "docs/in/f", "src/c"]
    assert repository.look("ls -A", read=[]) == ""
    assert paths(repository.land("echo bee >a; rm src/c; echo 1 >absent", read=read)) == [
        "a",
        "absent",
        "src/c",
    ]
    harvest = repository.cycle("echo bee >b; rm -r docs", read=read)
    assert repository.honey.conflicts(harvest) == [b"b", b"docs/out"]


@pytest.mark.parametrize("copy", [False, True])
def test_a_hive_in_the_honey_never_shows(tmp_path, copy):
    yard = Yard(tmp_path, tmp_path / "hives/one/.propolis/harvests", copy)
    yard.keeper("mkdir -p hives/one; touch hives/one/hive.toml f")
    assert yard.look(LIST, hide=()) == "f\n"
    assert yard.look(LIST, read=["hives/one/hive.toml"]) == ""
    harvest = yard.cycle("mkdir hives/one; echo 1 >hives/one/planted")
    assert yard.honey.conflicts(harvest) == [b"hives/one/planted"]


def test_a_work_tree_kept_in_the_common_git_folder_does_not_show(repository, tmp_path):
    sh(
        tmp_path,
        "git clone -q --bare honey bare; cd bare; for w in ../one two; do git worktree add -q $w; done",
    )
    yard = Yard(tmp_path / "one", tmp_path / "store", repository.copy)
    yard.keeper("touch ../bare/two/.env")
    assert yard.look("git status -s; find ../bare -name .env") == ""


pieces = st.lists(st.sampled_from(["a", "b", ".", "*", "?", "[ab]", "[!a]"]), min_size=1, max_size=3).map(
    "".join
)
patterns = st.builds(
    "{}{}{}{}".format,
    st.sampled_from(["", "", "!"]),
    st.sampled_from(["", "", "/", "a/", "**/", "a/**/"]),
    pieces.filter(lambda piece: "**" not in piece),
    st.sampled_from(["", "", "/"]),
)


@settings(max_examples=40, derandomize=True, database=None, deadline=None)
@given(hide=st.lists(patterns, max_size=3))
def test_patterns_mean_what_they_mean_to_git(tmp_path_factory, hide):
    folder = tmp_path_factory.mktemp("patterns")
    yard = Yard(folder / "honey", folder / "store", copy=True)
    yard.keeper("git init -q --template=; mkdir -p a/b ab; touch b a.b a/a a/b/a a/b/bb ab/b .a")
    (folder / "rules").write_text("\n".join(hide))
    expected = subprocess.check_output(
        ["git", "ls-files", "-oX", folder / "rules"], cwd=yard.folder, text=True
    )
    assert sorted(sh(yard.stage(hide=hide).mounts[0].source, LIST).split()) == sorted(expected.split())


def test_landmarks_follow_the_honey(repository):
    terms = (SECRET_FILES, ["node_modules"])
    assert repository.honey.landmarks(*terms) == {b".git"}
    repository.keeper(
        "mkdir node_modules; ln -s a node_modules/l; ln -s a .git/l; ln -s c src/.env; git init -q n"
    )
    assert repository.honey.landmarks(*terms) == {b".git", b"n/.git", b"src/.env"}


@pytest.mark.parametrize("yard", ["overlay"], indirect=True)
def test_files_of_another_group_are_staged_as_a_copy(yard, monkeypatch):
    assert not yard.stage().copied
    monkeypatch.setattr(survey, "_KEEPER", (os.getuid(), os.getgid() + 1))
    yard.keeper("touch f")
    assert yard.stage().copied
