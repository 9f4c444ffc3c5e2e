"""Git stores no object that it finds, and prunes what no ref of the moment leads to."""

import pytest
from hives import git

DANGLING = "git gc -q; echo wip >wip; git add wip; git reset -q"
PRUNE = "git gc -q --prune=now"
OLD = "find .git/objects -type f -exec touch -d 2001-01-01 {} +"


@pytest.mark.parametrize(
    ("start", "work", "meanwhile"),
    [
        (DANGLING, "git add wip; git commit -qm Work", PRUNE),
        (DANGLING, "git add wip", PRUNE),
        (f"{DANGLING}; {OLD}", "git gc -q", "git add wip"),
    ],
)
def test_an_approval_leaves_git_lacking_nothing(apiary, start, work, meanwhile):
    apiary.keeper_does(start)
    assert apiary.holds(f"{work}; touch .envrc")
    apiary.keeper_does(meanwhile)
    assert "would lack objects" in apiary.hive.ocomb("approve", "last", check=False).stderr
    apiary.hive.ocomb("approve", "last", ".")
    apiary.hive.ocomb("reject", "last")
    assert ((apiary.honey / ".envrc").exists(), git(apiary.honey, "fsck", "--no-dangling")) == (True, "")


def test_an_approval_lands_if_what_was_pruned_is_not_needed(apiary):
    apiary.keeper_does(DANGLING)
    assert apiary.holds("echo more >>README.md; git commit -qam Work; touch .envrc")
    apiary.keeper_does(PRUNE)
    apiary.hive.ocomb("approve", "last")
    assert git(apiary.honey, "log", "-1", "--format=%s") == "Work"


def test_a_cycle_is_held_if_its_objects_were_pruned_while_it_flew(apiary):
    apiary.keeper_does(DANGLING)
    running = apiary.hive.start("git add wip; git commit -qm Work")
    apiary.keeper_does(PRUNE)
    running.finish()
    assert "would lack objects" in "".join(apiary.hive.receipt()["holds"])
    apiary.hive.ocomb("reject", "last")


def test_a_commit_that_was_undone_and_pruned_is_not_brought_back(apiary):
    apiary.keeper_does("git gc -q")
    assert not apiary.holds("echo new >new; save")
    apiary.hive.ocomb("undo", "last")
    apiary.keeper_does(PRUNE)
    assert "would lack objects" in apiary.hive.ocomb("undo", "last", check=False).stderr
    assert git(apiary.honey, "fsck", "--no-dangling") == ""


def test_a_partial_clone_may_lack_what_it_was_promised(apiary):
    serve = "--upload-pack='git -c uploadpack.allowFilter=true upload-pack'"
    fetch = f"git remote add up $OUTSIDE; git fetch -q --no-tags --filter=blob:none {serve} up agents"
    assert "would lack objects" not in "".join(apiary.holds(f"{fetch}; touch .envrc"))
    apiary.hive.ocomb("approve", "last")
    assert git(apiary.honey, "log", "-1", "--format=%s", "up/agents") == "Work"


def test_objects_may_be_borrowed(apiary):
    tip = git(apiary.outside, "rev-parse", "agents")
    assert apiary.holds(
        f"echo {apiary.outside}/.git/objects >.git/objects/info/alternates; git tag far {tip}"
    )
    apiary.hive.ocomb("approve", "last")
    assert git(apiary.honey, "show", "far:AGENTS.md") == "obey"
