"""The same promises, through the installed command."""

import os
import shutil
import signal
import subprocess

import pytest
from hives import git, until
from yard import sh, snapshot

WORK = r"""
rm -r src README.md; echo file >src; mkdir -p README.md/in empty; ln -s ../src README.md/link
for name in "$(printf 'a\nb')" "$(printf '\377')" -rf 's p'; do echo 1 >"./README.md/in/$name"; done
printf '\0\1' >tool; chmod 755 tool
"""


@pytest.mark.parametrize("staging", ["overlay", pytest.param("copy", marks=pytest.mark.slow)])
def test_any_edit_lands_is_a_patch_and_is_undone(hive, tmp_path, staging):
    hive.configure(staging=staging)
    original = snapshot(hive.honey)
    direct, patched = (shutil.copytree(hive.honey, tmp_path / name) for name in ("direct", "patched"))
    subprocess.run(["sh", "-ec", WORK], cwd=direct, check=True)
    hive.sh(WORK)
    assert snapshot(hive.honey) == snapshot(direct)
    subprocess.run(
        ["git", "apply"], input=hive.ocomb("diff", "last", text=False).stdout, cwd=patched, check=True
    )
    (patched / "empty").mkdir()
    assert snapshot(patched) == snapshot(direct)
    hive.ocomb("undo", "last")
    assert snapshot(hive.honey) == original


def test_a_cell_sees_no_secret_and_only_what_it_may_read(hive):
    sh(hive.honey, "echo sesame >src/.env; echo sesame >notes")
    assert hive.sh("grep -rl sesame .").stdout == "./notes\n"
    assert hive.sh("find . -type f; echo more >>src/app.py", "--read", "src").stdout == "./src/app.py\n"
    assert git(hive.honey, "diff", "--name-only") == "src/app.py"
    hive.sh("rm -r src", check=False)
    assert hive.receipt()["harvest"] == "held"
    assert hive.ocomb("approve", "last", check=False).returncode == 73
    hive.ocomb("approve", "last", "src/app.py")
    assert os.listdir(hive.honey / "src") == [".env"]


def test_two_cycles_at_once_and_an_editor(hive):
    commit = hive.start("echo 1 >>README.md; git commit -qam one")
    move = hive.start("git mv src lib; git status")
    sh(
        hive.honey,
        "touch -d 2001-01-01 .git/HEAD; cp .git/index i; mv i .git/index; git status; echo mine >notes",
    )
    commit.finish()
    move.finish()
    assert git(hive.honey, "status", "-s") == "R  src/app.py -> lib/app.py\n?? notes"
    assert git(hive.honey, "log", "-1", "--format=%s") == "one"


@pytest.mark.slow
def test_a_worktree(new_hive, project, tmp_path):
    git(project, "worktree", "add", "-q", tmp_path / "side")
    hive = new_hive(tmp_path / "side")
    hive.sh("echo 1 >new; git add new; git commit -qm new")
    assert git(project, "log", "--format=%s", "side") == "new\nBegin"
    hive.ocomb("undo", "last")
    assert git(project, "log", "--format=%s", "side") == "Begin"
    assert git(hive.honey, "status", "-s") == ""


def test_the_daemon_killed_in_mid_landing(hive):
    original = snapshot(hive.honey)
    cycle = hive.start("echo bee >README.md; git commit -qam bee")
    pid, lock = hive.pid(), hive.honey / ".git/index.lock"
    lock.touch()  # The landing waits for it, with its drafts made.
    cycle.stdin.write("\n")
    cycle.stdin.flush()
    until(lambda: list(hive.honey.glob(".ocomb-*")) or cycle.poll() is not None)
    os.kill(pid, signal.SIGKILL)
    cycle.communicate()
    lock.unlink()
    until(lambda: hive.ocomb("inbox", check=False).returncode == 0)
    assert snapshot(hive.honey) == original
    hive.ocomb("approve", "last")
    assert git(hive.honey, "log", "--format=%s") == "bee\nBegin"
