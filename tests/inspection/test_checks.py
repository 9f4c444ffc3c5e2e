"""The keeper's checks, and red first."""

import pytest

TESTS = (
    "cd src; for each in ../tests/test_*.py; do test ! -e $each || PYTHONPATH=. python3 $each || exit; done"
)
FIX = "sed -i 's/a - b/a + b/' src/app.py; "


def with_test(assertion):
    return f"mkdir -p tests; echo 'from app import add; assert {assertion}' >tests/test_app.py; "


def holds(hive, script):
    hive.sh(script, check=False)
    return hive.receipt()["holds"]


def test_checks_see_the_staged_tree_and_leave_no_trace(hive):
    hive.configure(landing={"checks": ["test -e new && touch litter", "test -e new -a ! -e litter"]})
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


def test_a_check_sees_no_hidden_file(hive):
    (hive.honey / ".env").write_text("KEY=1\n")
    hive.configure(landing={"checks": ["test -e README.md -a ! -e .env"]})
    assert holds(hive, "touch new") == []


@pytest.mark.slow
def test_a_check_that_never_ends_holds(hive):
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
