"""The keeper's checks, and red first."""

import pytest
from hives import until

TESTS = (
    "cd src; for each in ../tests/test_*.py; do test ! -e $each || PYTHONPATH=. python3 $each || exit; done"
)
FIX = "sed -i 's/a - b/a + b/' src/app.py; "


def with_test(assertion):
    return f"mkdir -p tests; echo 'from app import add; assert {assertion}' >tests/test_app.py; "


@pytest.fixture
def hive(apiary):
    yield apiary.hive
    apiary.hive.configure(landing={"checks": [], "red_first": ""})


def holds(hive, script):
    hive.sh(script, check=False)
    return hive.receipt()["holds"]


def test_checks_see_the_staged_tree_without_its_hidden_files_and_leave_no_trace(hive):
    (hive.honey / ".env").write_text("KEY=1\n")
    hive.configure(
        landing={"checks": ["test -e new && touch litter", "test -e new -a ! -e litter -a ! -e .env"]}
    )
    assert holds(hive, "touch new") == []
    assert (hive.honey / "new").exists()
    assert not (hive.honey / "litter").exists()


def test_a_failed_check_holds_with_the_end_of_its_output(hive):
    hive.configure(landing={"checks": ["sh lint", "true"]})
    (reason,) = holds(hive, r"""printf %s "seq 99; printf 'ghp_%036d \033[2J' 7 >&2; exit 3" >lint""")
    assert reason.splitlines() == [
        "it fails the check `sh lint` (exit code 3)",
        *map(str, range(81, 100)),
        r"[secret] \x1b[2J",
    ]
    assert not (hive.honey / "lint").exists()


def test_work_that_waits_for_a_go_is_checked_too(apiary, hive):
    hive.configure(landing={"checks": ["test ! -e broken"]})
    assert apiary.holds("git switch -q main; touch broken; save") == [
        "it moves the protected branch main: .git",
        "it fails the check `test ! -e broken` (exit code 1)",
    ]


def test_a_harvest_is_judged_again_if_another_lands_first(hive, tmp_path):
    (go := tmp_path / "go").touch()
    hive.configure(landing={"checks": [f"while test -L a && ! grep -q . {go}; do sleep 0.1; done"]})
    first = hive.start("ln -s here/.. a", "--read", tmp_path)
    id = hive.receipt()["id"]
    print(file=first.stdin, flush=True)
    until(lambda: list(hive.root.glob(f".propolis/harvests/{id}-*")))
    hive.sh("ln -s . here")
    go.write_text("go")
    first.communicate()
    assert hive.receipt(id)["holds"] == ["it adds a link that leaves the honey and the system's folders: a"]


@pytest.mark.slow
def test_a_check_that_never_ends_holds(new_hive, project):
    hive = new_hive(project)
    hive.configure(landing={"checks": ["sleep 600"]})
    hive.add_shell_bee("mia")
    hive.configure("mia", limits={"time": "5s"})
    hive.ask("mia", "touch new")
    assert hive.receipt()["holds"][0].startswith("it fails the check `sleep 600`")


def test_red_first(hive):
    hive.configure(landing={"red_first": TESTS})
    assert holds(hive, "echo more >>README.md") == []
    assert holds(hive, FIX) == ["it changes code but no test (red first)"]
    assert holds(hive, FIX + with_test("add(1, 0) == 1")) == [
        "its tests pass without its code as well (red first)"
    ]
    assert "AssertionError" in holds(hive, FIX + with_test("add(1, 1) == 3"))[0]
    assert holds(hive, FIX + with_test("add(1, 1) == 2")) == []
    assert "a + b" in (hive.honey / "src/app.py").read_text()
