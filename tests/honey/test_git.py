import re
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from yard import REPOSITORY, Yard, paths, sh

from ocomb.errors import Conflict
from ocomb.propolis.honey import git, landing, patch

COMMIT = "echo bee >a; git commit -qam bee"
REFRESH = "touch -d 2001-01-01 b; git status -s"
DELETE = "rm -f .git/refs/heads/old"  # Some gits rewrite packed-refs as well, which is a conflict anyway.
SOUND = "git fsck --no-dangling 2>&1; git status -s; git log --format=%s"


def test_a_commit_lands_and_undo_puts_the_branch_back(repository):
    harvest = repository.land(COMMIT)
    assert repository.keeper(SOUND) == "bee\nfirst\n"
    repository.keeper("git branch later; " + REFRESH)
    undone = repository.undo(harvest)
    assert repository.keeper(f"{SOUND}; git show later:a") == "first\nbee\n"
    repository.undo(undone)
    assert repository.keeper(SOUND) == "bee\nfirst\n"


def test_undo_keeps_the_first_large_file_of_a_repository(repository):
    folder = ".git/lfs/objects/ab/cd"
    repository.undo(repository.land(f"mkdir -p {folder}; echo large | tee a >{folder}/abcd"))
    assert repository.keeper(f"cat a {folder}/abcd") == "a\nlarge\n"


@pytest.mark.parametrize("later", ["git commit -q --allow-empty -m later", "git pack-refs --all"])
def test_undo_refuses_once_the_branch_has_moved_or_been_packed(repository, later):
    harvest = repository.land("git switch -qc new; " + COMMIT)
    repository.keeper(later)
    kept = repository.snapshot()
    with pytest.raises(Conflict):
        repository.undo(harvest)
    assert repository.snapshot() == kept


def test_gc_lands_and_is_undone(repository):
    harvest = repository.land(COMMIT + "; git gc -q")
    assert repository.keeper(SOUND) == "bee\nfirst\n"
    repository.undo(harvest)
    assert repository.keeper(SOUND) == "first\n"


@pytest.mark.parametrize("when", ["flying", "held"])
def test_gc_does_not_bring_back_a_branch_that_the_keeper_deleted(repository, when):
    repository.keeper("git -c core.logAllRefUpdates=false branch old")
    harvest = repository.cycle("echo bee >a; git gc -q", DELETE if when == "flying" else "")
    repository.keeper(DELETE)
    assert repository.honey.conflicts(harvest) == [b".git/refs/heads/old"]
    assert paths(repository.honey.landable(harvest)) == ["a"]


def test_a_branch_that_both_deleted_is_no_conflict(repository):
    repository.keeper("git branch old")
    repository.land("git branch -D old; git gc -q", meanwhile=DELETE)
    assert repository.keeper("git branch") == "* work\n"


def test_the_patch_shows_hooks_and_settings_and_git_skips_them(repository):
    harvest = repository.cycle(COMMIT + "; git config alias.st '!run'; echo run >.git/hooks/pre-push")
    text = b"".join(patch(harvest))
    shown = re.findall(rb"(?m)^# diff --git a/.git/(\S+)", text)
    assert shown == [b"config", b"hooks/pre-push", b"refs/heads/work"]
    assert b"\n# +run\n" in text
    subprocess.run(["git", "apply"], input=text, cwd=repository.folder, check=True)
    assert repository.keeper("cat a; test ! -e .git/hooks/pre-push") == "bee\n"


def test_the_keeper_is_told_where_git_cannot_work(repository, tmp_path):
    repository.keeper("git worktree add -q ../linked; git init -q --separate-git-dir ../apart.git ../apart")
    assert git.out_of_reach(repository.folder) == git.out_of_reach(tmp_path / "linked") == ""
    assert "`--write src`" in git.out_of_reach(repository.folder / "src")
    apart = Yard(tmp_path / "apart", tmp_path / "store", repository.copy)
    apart.keeper(git.out_of_reach(apart.folder).rpartition(": ")[2])
    assert git.out_of_reach(apart.folder) == ""
    apart.land("touch a; git add a; git commit -qm bee")
    assert apart.keeper("git log --format=%s") == "bee\n"


def test_undoing_an_init_leaves_no_repository(yard):
    yard.undo(yard.land(REPOSITORY))
    assert yard.snapshot() == {}


def test_a_refreshed_index_is_no_change(repository):
    assert repository.cycle(REFRESH, meanwhile="echo keeper >a; git commit -qam keeper").changes == ()


def test_nor_is_it_a_conflict(repository):
    harvest = repository.cycle(COMMIT, meanwhile=REFRESH)
    repository.keeper(REFRESH.replace("2001", "2002"))
    repository.honey.land(harvest)
    assert repository.keeper(SOUND) == "bee\nfirst\n"


@pytest.mark.parametrize(
    ("other", "status"), [("echo 2 >b; git status", " M b\n"), ("git mv b moved", "R  b -> moved\n")]
)
def test_two_cycles_land_if_only_one_commits(repository, other, status):
    harvests = [repository.cycle(COMMIT), repository.cycle(other)]
    for harvest in harvests:
        repository.honey.land(harvest)
    assert repository.keeper(SOUND) == status + "bee\nfirst\n"
    repository.undo(harvests[0])
    assert repository.keeper(SOUND) == status + "first\n"


@pytest.mark.parametrize("other", ["echo 2 >b; git commit -qam other", "git rm -q --cached a"])
def test_two_commits_conflict_as_do_two_ways_to_stage_a_file(repository, other):
    second = repository.cycle(other)
    repository.land(COMMIT)
    assert repository.honey.conflicts(second)


def test_held_commits_continue_with_what_the_keeper_staged(repository):
    first = repository.cycle(COMMIT)
    repository.keeper("echo keeper >k; git add k")
    repository.land("echo 2 >b; git commit -qm second b", base=first.id)
    assert repository.keeper(SOUND) == "A  k\nsecond\nbee\nfirst\n"


def test_a_lock_never_lands_and_the_keepers_is_respected(repository, monkeypatch):
    harvest = repository.cycle(COMMIT + "; touch .git/HEAD.lock")
    assert ".git/HEAD.lock" not in paths(harvest)
    monkeypatch.setattr(landing, "LOCK_PATIENCE", 0)
    repository.keeper("touch .git/index.lock")
    with pytest.raises(Conflict, match=r"git holds \.git/index\.lock"):
        repository.honey.land(harvest)
    repository.keeper("rm .git/index.lock")
    repository.honey.land(harvest)


@pytest.mark.parametrize(
    ("setup", "folder", "own"),
    [
        ("git worktree add -q ../linked", "linked", b".git/worktrees/linked"),
        (
            "git init -q ../top; cd ../top; git -c protocol.file.allow=always submodule -q add ../honey sub",
            "top/sub",
            b".git",
        ),
    ],
)
def test_a_worktree_or_submodule_as_the_honey(repository, tmp_path, setup, folder, own):
    repository.keeper(f"echo tracked >test.pem; git add .; git commit -q --amend -m first; {setup}")
    linked = Yard(tmp_path / folder, tmp_path / "store", repository.copy)
    held = linked.cycle("test -e test.pem; " + COMMIT, meanwhile=REFRESH)
    assert linked.keeper(SOUND) == "first\n"
    assert held.site.git_folder == own
    assert {"a", own.decode() + "/index"} <= set(paths(held))
    harvest = linked.land("git commit -q --allow-empty -m more; rm .git", base=held.id)
    assert linked.keeper(SOUND) == "more\nbee\nfirst\n"
    linked.undo(harvest)
    assert linked.keeper(SOUND) == "first\n"


def test_a_git_file_cannot_bring_in_a_strangers_repository(repository, tmp_path):
    repository.keeper("git worktree add -q ../linked")
    for number, target in enumerate([".git", ".git/worktrees/linked"]):
        other = Yard(tmp_path / f"other{number}", tmp_path / f"store{number}")
        other.keeper(f"echo gitdir: {repository.folder}/{target} >.git; git log")
        assert [mount.target for mount in other.stage().mounts] == [other.folder]


def test_no_program_of_the_repository_runs(repository, tmp_path):
    repository.keeper(f"echo 1 >.env; git config core.fsmonitor 'touch {tmp_path}/ran;'")
    repository.undo(repository.land("echo bee >a; git -c core.fsmonitor=false commit -qam bee"))
    assert not (tmp_path / "ran").exists()
    repository.keeper("git status")
    assert (tmp_path / "ran").exists()


files = st.sets(st.sampled_from(["a", "a.b", "ab/c", "ab/cd", "é\n", "z" * 200, "y" * 200 + "/x"]))


@settings(max_examples=20, derandomize=True, database=None, deadline=None)
@given(
    ours=files, theirs=files, version=st.sampled_from([2, 4]), algorithm=st.sampled_from(["sha1", "sha256"])
)
def test_git_reads_a_merged_index_as_if_it_had_done_both(tmp_path_factory, ours, theirs, version, algorithm):
    folder = tmp_path_factory.mktemp("index")
    index = folder / ".git/index"
    sh(folder, f"git init -q --object-format={algorithm}; git config index.version {version}; >0; git add 0")

    def add(names, *options):
        for name in names:
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_text(name)
        subprocess.run(["git", "update-index", "--add", *options, "0", *names], cwd=folder, check=True)
        return index.read_bytes()

    base, mine = index.read_bytes(), add(ours)
    index.write_bytes(base)
    sh(folder, "git update-index --skip-worktree 0")
    merged = git.merge_index(base, mine, add(theirs))
    add(ours)
    expected = sh(folder, "git ls-files -sv")
    index.write_bytes(merged)
    assert sh(folder, "git fsck 2>/dev/null; git ls-files -sv") == expected


@settings(max_examples=200, derandomize=True, database=None, deadline=None)
@given(version=st.integers(1, 5), count=st.sampled_from([0, 1, 3, 2**32 - 1]), rest=st.binary(max_size=300))
def test_a_broken_index_is_merely_unreadable(version, count, rest):
    index = git.parse_index(b"DIRC" + version.to_bytes(4) + count.to_bytes(4) + rest)
    assert index is None or len(index.lines) <= count


def test_git_does_not_see_a_landings_drafts(repository, monkeypatch):
    seen = []
    monkeypatch.setattr(landing, "_await_git", lambda *_: seen.append(repository.keeper("git status -s")))
    repository.land("echo bee >a; echo bee >src/new")
    assert seen == [""]


def test_a_sparse_index_may_be_refreshed_too(repository):
    repository.keeper("git sparse-checkout set --sparse-index nothing")
    repository.land(COMMIT, meanwhile=REFRESH)
    assert repository.keeper(f"{SOUND}; git ls-files --sparse") == "bee\nfirst\na\nb\nsrc/\n"


def test_a_tag_that_the_keeper_made_and_packed_is_not_hidden(repository):
    repository.keeper("git tag old")
    landed, held = repository.land("rm .git/refs/tags/old"), repository.cycle("git tag new; git tag other")
    repository.keeper("git tag -am mine old; git tag -am mine new; git pack-refs --all")
    assert repository.honey.conflicts(held) == [b".git/refs/tags/new"]
    with pytest.raises(Conflict, match="tags/old"):
        repository.undo(landed)


def test_a_packed_tag_can_be_moved(repository):
    repository.keeper("git tag v1; git gc -q")
    moved = repository.land(COMMIT + "; git tag -f v1")
    repository.undo(repository.undo(moved))
    repository.undo(repository.land("git tag -d v1"))
    assert repository.keeper("git log -1 --format=%s v1") == "bee\n"
