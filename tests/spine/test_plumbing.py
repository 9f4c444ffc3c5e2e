import os
import sqlite3
import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ocomb.files import remove_tree
from ocomb.queen.state import is_disk_failure, open_state
from ocomb.text import harmless


@settings(derandomize=True, database=None, deadline=None)
@given(st.binary() | st.text())
def test_harmless_text_has_no_control_character(untrusted):
    assert not {unicodedata.category(character) for character in harmless(untrusted)} & {
        "Cc",
        "Cs",
        "Zl",
        "Zp",
    }


def test_harmless_text_spells_out_what_it_removes():
    assert harmless(b"caf\xc3\xa9 \xff\x1b[2J\n") == "café \\xff\\x1b[2J\\n"
    assert harmless("a\tb\n\u202ec\r", lines=True) == "a\tb\n\\u202ec\\r"


def test_invisible_text_is_spelt_out():
    assert harmless("a\u200b\U000e0041b", lines=True) == r"a\u200b\U000e0041b"


def test_a_deep_closed_tree_is_removed_and_its_links_are_not_followed(tmp_path):
    (tmp_path / "kept").mkdir()
    (tmp_path / "kept/file").touch()
    folder = os.open(tmp_path, os.O_RDONLY)
    for _ in range(1500):
        os.mkdir("deep", dir_fd=folder)
        above, folder = folder, os.open("deep", os.O_RDONLY, dir_fd=folder)
        os.close(above)
    os.symlink(tmp_path / "kept", "link", dir_fd=folder)
    os.fchmod(folder, 0)
    os.close(folder)
    remove_tree(tmp_path / "deep")
    assert [str(path.relative_to(tmp_path)) for path in sorted(tmp_path.rglob("*"))] == ["kept", "kept/file"]


def test_only_a_failure_of_the_disk_is_blamed_on_it(tmp_path):
    db = open_state(tmp_path / "state")
    db.execute("PRAGMA max_page_count = 1")
    for statement, is_full in (("CREATE TABLE more (x)", True), ("SELECT * FROM nowhere", False)):
        with pytest.raises(sqlite3.OperationalError) as failure:
            db.execute(statement)
        assert is_disk_failure(failure.value) == is_full
    db.close()
