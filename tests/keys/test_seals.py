import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from ocomb.errors import BrokenSeal, Conflict, Locked
from ocomb.hive.layout import Layout
from ocomb.propolis.keysources import KeyFile
from ocomb.propolis.seals import Seals
from ocomb.propolis.vault import Vault


@pytest.fixture
def mia(layout, seals):
    seals.write(layout.settings, b"")
    seals.write(layout.beacons("leo"), b"Be bold.\n")
    seals.write(layout.beacons("mia"), b"Be careful.\n")
    return layout.beacons("mia")


def sidecar(path):
    return Path(f"{path}.minisig")


def copy_with_sidecar(source, target):
    shutil.copy(source, target)
    shutil.copy(sidecar(source), sidecar(target))


def minisign(vault, path):
    return subprocess.run(["minisign", "-Vm", path, "-p", vault.public_key_file], capture_output=True)


def test_stock_minisign_accepts_a_seal_and_refuses_an_edit(vault, seals, mia):
    assert seals.read(mia) == b"Be careful.\n" and seals.pending() == []
    assert b"hive:one\tfile:bees/mia.md" in minisign(vault, mia).stdout
    mia.write_text("Be rash.\n")
    assert minisign(vault, mia).returncode == 1


def put_back_older(seals, mia):
    copy_with_sidecar(mia, mia.with_name("old"))
    seals.write(mia, b"Be very careful.\n")
    copy_with_sidecar(mia.with_name("old"), mia)


def from_another_hive(seals, mia):
    other = Layout(mia.parents[3] / "elsewhere/one")
    Seals(other, Vault.create(other, KeyFile(f"{other.root}.key"))).write(
        other.beacons("mia"), mia.read_bytes()
    )
    copy_with_sidecar(other.beacons("mia"), mia)


TAMPERING = {
    "altered": lambda seals, mia: mia.write_text("Be rash.\n"),
    "swapped": lambda seals, mia: copy_with_sidecar(mia.with_name("leo.md"), mia),
    "removed": lambda seals, mia: (mia.unlink(), sidecar(mia).unlink()),
    "stripped": lambda seals, mia: sidecar(mia).unlink(),
    "older": put_back_older,
    "foreign": from_another_hive,
}


@pytest.mark.parametrize("how", TAMPERING)
def test_a_changed_file_is_refused_quarantined_once_and_left_alone(layout, vault, audit, seals, mia, how):
    TAMPERING[how](seals, mia)
    found = mia.read_bytes() if mia.exists() else None
    for _ in range(2):
        with pytest.raises(BrokenSeal, match=r"bees/mia\.md") as refusal:
            seals.read(mia)
    assert "ocomb propolis seal" in refusal.value.hint
    assert seals.read(layout.beacons("leo")) == b"Be bold.\n"

    [item] = seals.quarantine.items()
    copy = Path(item.copy)
    assert copy.read_bytes() == (found or b"") and minisign(vault, copy).returncode == 0
    assert [entry.kind for entry in audit.tail(2)] == ["seal", "quarantine"]

    [change] = seals.pending()
    assert (change.path, change.content) == (mia, found) and change.sealed.endswith(b"careful.\n")
    seals.seal(mia, found)
    assert seals.read(mia) == found and seals.pending() == []


def test_added_files_are_caught_under_any_name(layout, vault, seals, mia):
    assert seals.read(layout.root / "gitleaks.toml") is None
    names = ["bees/eve.toml", "gitleaks.toml", "skills/a/.hidden", os.fsdecode(b"skills/a/-\xff\n%41")]
    added = [layout.root / name for name in names]
    for path in [*added, layout.bees / ".#mia.md", layout.bees / "mia.md~"]:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("new")
    assert [change.path for change in seals.pending()] == sorted(added)
    for path in added:
        with pytest.raises(BrokenSeal, match="not sealed"):
            seals.read(path)
        seals.seal(path, b"new")
        assert minisign(vault, path).returncode == 0
    assert seals.pending() == []
    shutil.rmtree(layout.root / "skills")
    assert seals.paths(layout.root / "skills") == sorted(added[2:])


def test_putting_back_the_whole_hive_breaks_every_seal(layout, seals, mia, tmp_path):
    shutil.copytree(layout.root, tmp_path / "backup")
    seals.write(mia, b"Be very careful.\n")
    shutil.rmtree(layout.root)
    shutil.copytree(tmp_path / "backup", layout.root)
    with pytest.raises(BrokenSeal, match="out of date"):
        seals.read(mia)
    for change in seals.pending():
        seals.seal(change.path, change.content)
    assert seals.read(mia) == b"Be careful.\n"


def test_a_doctored_index_or_sealed_text_vouches_for_nothing(layout, seals, mia):
    mia.write_text("Be rash.\n")
    for text in (layout.propolis / "sealed").iterdir():
        text.write_text("Be rash.\n")
    assert seals.pending()[0].sealed is None
    index = layout.propolis / "seals.json"
    index.write_bytes(index.read_bytes().replace(b"bees/leo", b"bees/lea"))
    with pytest.raises(BrokenSeal):
        seals.read(layout.settings)


def test_the_keepers_edit_is_never_lost(seals, mia):
    mia.write_text("Mine.\n")
    with pytest.raises(BrokenSeal):
        seals.write(mia, b"Theirs.\n")
    with pytest.raises(Conflict):
        seals.seal(mia, b"What was shown.\n")
    assert mia.read_text() == "Mine.\n"
    seals.remove(mia)
    assert seals.read(mia) is None and not sidecar(mia).exists()
    assert Path(seals.quarantine.items()[0].copy).read_text() == "Mine.\n"


@pytest.mark.parametrize(
    "make",
    [os.mkfifo, os.mkdir, lambda p: p.symlink_to("/dev/zero"), lambda p: p.write_bytes(bytes(9 << 20))],
)
def test_what_is_no_plain_file_is_refused_at_once_and_kept(seals, mia, make):
    mia.unlink()
    make(mia)
    for use in (seals.read, seals.remove, lambda path: seals.write(path, b"x")):
        with pytest.raises(BrokenSeal, match="not a readable file"):
            use(mia)
    assert mia.exists() and len(seals.pending()) == 1


def test_a_file_linked_from_the_keepers_dotfiles_stays_a_link(seals, mia, tmp_path):
    mia.symlink_to(mia.rename(tmp_path / "mia.md"))
    seals.write(mia, b"New.\n")
    assert mia.is_symlink() and seals.read(mia) == b"New.\n"


def test_seals_are_checked_while_the_vault_is_locked(layout, vault, seals, mia):
    locked = Seals(layout, Vault(layout))
    assert locked.read(mia) == b"Be careful.\n"
    mia.write_text("Be rash.\n")
    with pytest.raises(Locked):
        locked.seal(mia, b"Be rash.\n")
    for each in (locked, seals):
        with pytest.raises(BrokenSeal):
            each.read(mia)
    [item] = seals.quarantine.items()
    assert minisign(vault, Path(item.copy)).returncode == 0


def test_a_reader_never_sees_a_write_half_done(layout, vault, seals, mia):
    with ThreadPoolExecutor(4) as pool:
        writes = [pool.submit(Seals(layout, vault).write, mia, b"Be %d.\n" % n) for n in range(12)]
        while not all(write.done() for write in writes):
            assert seals.read(mia).startswith(b"Be ")
    assert [write.result() for write in writes] and seals.pending() == []
