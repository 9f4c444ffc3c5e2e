"""What depends on who did the work, and on where the honey is."""

import pytest
from hives import git

SRC = ("--write", "src")


def test_work_outside_the_write_badge_is_held_whole(apiary):
    holds = apiary.holds("touch src/a srcs; mkdir docs; touch docs/a; rm README.md", *SRC)
    assert holds == ["it writes outside its write badge: README.md, docs/a, srcs"]
    assert not (apiary.honey / "src/a").exists()


def test_a_write_badge_includes_git_work_and_the_folders_above_it(apiary):
    assert apiary.holds("mkdir -p a/b; touch a/b/c; save", "--write", "a/b") == []
    assert git(apiary.honey, "ls-files", "a") == "a/b/c"


def test_a_write_badge_includes_no_other_repository(apiary):
    apiary.keeper_does("git init -q other")
    assert apiary.holds("git -C other config user.name a", *SRC) == [
        "it writes outside its write badge: other/.git/config"
    ]


def test_what_tools_leave_outside_the_badge_is_dropped(apiary):
    apiary.keeper_does("mkdir tests target; echo 1 >tests/a.py; echo old >target/app")
    work = "python3 -m compileall -q .; touch .coverage src/b; echo new >target/app; mkdir dist; touch dist/a"
    assert apiary.holds(work, *SRC) == []
    assert git(apiary.honey, "ls-files", "--others", "--exclude=src/__pycache__").split() == [
        "src/b",
        "target/app",
        "tests/a.py",
    ]
    assert (apiary.honey / "target/app").read_text() == "old\n"
    assert apiary.hive.receipt()["dropped"] == [".coverage", "dist", "target", "tests/__pycache__"]
    apiary.hive.sh("mkfifo src/pipe", *SRC)
    assert apiary.hive.receipt()["dropped"] == ["src/pipe"]


def test_tracked_files_in_a_folder_named_build_are_not_dropped(apiary):
    apiary.keeper_does("mkdir build; touch build/release.sh; save")
    assert apiary.holds("echo 1 >build/release.sh", *SRC) == [
        "it writes outside its write badge: build/release.sh"
    ]


def test_the_keepers_own_cycle_commits_on_main(apiary):
    assert apiary.holds("git switch -q main; touch a; save", "--write", ".") == []
    assert git(apiary.honey, "ls-tree", "--name-only", "main", "a") == "a"


def test_a_public_bees_work_is_tainted(apiary):
    assert apiary.holds("touch a", "--net", "*", "--write", ".") == [
        "it is tainted: it comes from a public bee"
    ]


def test_a_conflict_is_held(apiary):
    cycle = apiary.hive.start("echo bee >>README.md")
    apiary.keeper_does("echo keeper >>README.md")
    cycle.finish()
    assert apiary.hive.receipt()["holds"] == ["it conflicts with a newer edit: README.md"]


def test_caches_that_both_sides_wrote_are_no_conflict(apiary):
    apiary.keeper_does("mkdir target build; touch target/CACHEDIR.TAG")
    tools = "python3 -m compileall -q --invalidation-mode {}-hash src; echo $$ | tee target/app >target/{}"
    cycle = apiary.hive.start("touch new; " + tools.format("unchecked", "bees"))
    apiary.keeper_does(tools.format("checked", "keepers"))
    cycle.finish()
    assert apiary.hive.receipt()["harvest"] == "landed"
    assert git(apiary.honey, "ls-files", "--others", "new", "target/[bk]*").split() == [
        "new",
        "target/keepers",
    ]
    cycle = apiary.hive.start("echo bee >build/release.sh")
    apiary.keeper_does("echo keeper >build/release.sh")
    cycle.finish()
    assert apiary.hive.receipt()["holds"] == ["it conflicts with a newer edit: build/release.sh"]


def test_a_cycle_that_is_cut_short_is_held(apiary):
    cycle = apiary.hive.start("touch a")
    apiary.hive.ocomb("cell", "stop", "last")
    cycle.finish()
    (reason,) = apiary.hive.receipt()["holds"]
    assert reason.startswith("it comes from a cycle that was cut short")


def test_a_name_reaches_the_keeper_as_text(apiary):
    (reason,) = apiary.holds("mkdir $'\\e[2J\\xff'; touch $_/.envrc")
    assert reason.endswith(r": \x1b[2J\xff/.envrc")


def test_a_check_that_breaks_holds_the_harvest(apiary):
    reasons = apiary.holds("echo '[core' >>.git/config")
    assert "it could not be inspected (git-settings): git cannot read a repository's settings" in reasons


def test_gc_keeps_the_record_of_a_work_tree_that_it_cannot_see(apiary, tmp_path):
    apiary.keeper_does(f"git worktree add -q {tmp_path}/away; touch -d '1 year ago' .git/worktrees/away/*")
    assert apiary.holds("git gc -q; test ! -e .git/worktrees/away") == []
    assert git(tmp_path / "away", "branch", "--show-current") == "away"


@pytest.mark.parametrize("staging", ["overlay", pytest.param("copy", marks=pytest.mark.slow)])
def test_a_honey_that_is_a_linked_work_tree(new_hive, project, tmp_path, staging):
    git(project, "worktree", "add", "-q", tmp_path / "tree")
    hive = new_hive(tmp_path / "tree")
    hive.configure(staging=staging)
    hive.add_shell_bee("mia")

    def holds(script):
        hive.sh(script, "--bee", "mia", check=False)
        return hive.receipt()["holds"]

    assert holds("echo 1 >a; git add a; git commit -qm a; git gc -q") == []
    assert git(project, "ls-tree", "--name-only", "tree", "a") == "a"
    assert holds("git branch -f main") == ["it moves the protected branch main: .git"]
    assert holds("echo ref: refs/heads/main >$(git rev-parse --git-common-dir)/HEAD") == [
        "it changes the state of another work tree of the repository: .git/HEAD"
    ]
    assert holds("printf 'ghp_%036d' 7 >b; git add b; git commit -qm b; git rm -q b") == [
        "it adds a secret (github-pat) to git's history: b"
    ]


@pytest.mark.slow
def test_hooks_of_a_repository_that_the_honey_is_a_subfolder_of(new_hive, project):
    git(project, "config", "core.hooksPath", "src/hooks")
    (project / ".git/hooks/pre-push").symlink_to("../../src/lint")
    hive = new_hive(project / "src")
    hive.sh("mkdir hooks; touch hooks/pre-commit lint other", check=False)
    assert hive.receipt()["holds"][0].endswith("unasked: hooks/pre-commit, lint")


@pytest.mark.slow
def test_objects_that_inflate_past_the_disk_limit_hold(hive):
    hive.add_shell_bee("mia")
    hive.configure("mia", limits={"disk": "8M"})
    hive.ask("mia", "head -c 20M /dev/zero | git hash-object -w --stdin")
    assert "inflate to more than the cycle's disk limit" in hive.receipt()["holds"][0]


def test_inspecting_runs_nothing_that_the_harvest_names(apiary, tmp_path):
    keys = "core.fsmonitor core.pager diff.external core.alternateRefsCommand gpg.program"
    plant = f"""
        echo $TOKEN >a; save; git gc -q
        printf '#!/bin/sh\\ntouch {tmp_path}/ran' >run; chmod +x run
        for key in {keys}; do git config $key $PWD/run; done
    """
    assert len(apiary.holds(plant)) == 2
    assert not (tmp_path / "ran").exists()
    apiary.keeper_does(plant + "git status")
    assert (tmp_path / "ran").exists()
