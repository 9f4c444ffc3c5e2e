import io
import os
import stat
from contextlib import suppress

import msgspec
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from ocomb.errors import BadInput, BrokenSeal, Conflict, Locked
from ocomb.files import remove_tree
from ocomb.propolis import envelope
from ocomb.propolis.archive import Arrival, export_hive
from ocomb.propolis.audit import AuditLog
from ocomb.propolis.keysources import KeyFile
from ocomb.propolis.packing import Data, File, Folder, Leave, Link, Whiteout, pack, unpack
from ocomb.propolis.seals import Seals

PASSPHRASE = "correct horse"


def exported(vault):
    export_hive(vault, file := io.BytesIO(), PASSPHRASE)
    return file.getvalue()


@pytest.fixture
def imported(tmp_path):
    def imported(archive, name="two", passphrase=PASSPHRASE):
        return Arrival(io.BytesIO(archive), passphrase, name).settle(KeyFile(f"{tmp_path}/new.key"), None)

    return imported


def test_a_hive_arrives_whole_and_verifies_under_a_new_key(layout, vault, seals, secret, imported, tmp_path):
    vault.set("forge", secret)
    seals.write(layout.settings, b"# settings of one\n")
    layout.settings.symlink_to(layout.settings.rename(tmp_path / "dotfile"))
    archive = exported(vault)
    assert secret.encode() not in archive and b"settings of one" not in archive
    (tmp_path / "key").unlink()
    new = imported(archive)
    assert (new.get("forge"), new.public_key) == (secret, vault.public_key)
    assert Seals(new.layout, new).read(new.layout.settings) == b"# settings of one\n"
    findings = AuditLog(new.layout, new).verify()
    assert (findings.faults, findings.notes, findings.last.kind) == ([], [], "hive-import")
    assert AuditLog(layout, vault).verify().faults == []


def test_what_cells_leave_is_carried_as_it_is(layout, vault, imported, tmp_path):
    upper = layout.harvests / "c1/upper"
    (upper / "shut").mkdir(parents=True)
    (upper / "shut/file").write_text("inside")
    (upper / os.fsdecode(b"-\xff\n")).write_bytes(noise := os.urandom(2_500_000))
    (upper / "out").symlink_to(tmp_path)
    (upper / "setuid").touch()
    with open(upper / "sparse", "wb") as sparse:
        sparse.seek(1 << 38)
        sparse.write(b"far")
        sparse.truncate(1 << 39)
    os.mknod(upper / "deleted", stat.S_IFCHR, 0)
    os.mkfifo(upper / "pipe")
    os.setxattr(upper / "shut", "user.overlay.opaque", b"y")
    os.utime(upper / "setuid", ns=(5, 5))
    for name, mode in {"setuid": 0o4755, "shut/file": 0, "shut": 0}.items():
        (upper / name).chmod(mode)

    arrived = imported(exported(vault)).layout.harvests / "c1/upper"
    for tree in (upper, arrived):
        assert stat.S_IMODE((tree / "shut").stat().st_mode) == 0
        (tree / "shut").chmod(0o700)
        assert stat.S_IMODE((tree / "shut/file").stat().st_mode) == 0
    assert os.getxattr(arrived / "shut", "user.overlay.opaque") == b"y"
    assert (arrived / os.fsdecode(b"-\xff\n")).read_bytes() == noise
    assert (arrived / "out").readlink() == tmp_path
    assert (arrived / "deleted").is_char_device() and not (arrived / "pipe").exists()
    found = (arrived / "setuid").stat()
    assert (stat.S_IMODE(found.st_mode), found.st_mtime_ns) == (0o755, 5)
    with open(arrived / "sparse", "rb") as sparse:
        assert (os.pread(sparse.fileno(), 4, 1 << 38), sparse.seek(0, 2)) == (b"far\0", 1 << 39)


@pytest.mark.slow
def test_any_depth_goes_there_and_back(tmp_path):
    records = [*[Folder(b"honey", 0o700, 0, {})] * 3000, *[Leave()] * 3000]
    (root := tmp_path / "deep").mkdir()
    unpack(records, root)
    assert list(pack(root, [])) == records
    remove_tree(root)


def test_a_bad_archive_leaves_nothing(layout, vault, imported):
    archive = exported(vault)
    flipped = archive[:-40] + bytes([archive[-40] ^ 1]) + archive[-39:]
    for bad in (archive[:-21], archive[:-1], archive[:30], flipped, archive + b"x"):
        with pytest.raises(BrokenSeal):
            imported(bad)
    with pytest.raises(BadInput):
        imported(b"something else")
    with pytest.raises(Locked):
        imported(archive, passphrase="wrong horse")
    with pytest.raises(Conflict):
        imported(archive, name=None)
    assert os.listdir(layout.root.parent) == ["one"]


@pytest.mark.parametrize("change", ["name", "vault", "nonsense"])
def test_a_forged_manifest_is_refused(layout, vault, imported, change):
    first, *rest = envelope.read(io.BytesIO(exported(vault)), PASSPHRASE)
    changes = {
        "name": {"hive": "../up"},
        "vault": {"vault": vault.path.read_bytes()},
        "nonsense": {"head": 1},
    }
    forged = msgspec.msgpack.encode(msgspec.msgpack.decode(first) | {"hive": "two"} | changes[change])
    envelope.write(file := io.BytesIO(), PASSPHRASE, [forged, *rest])
    with pytest.raises(BadInput):
        imported(file.getvalue(), name=None)
    assert os.listdir(layout.root.parent) == ["one"]


def test_moving_a_hive_does_not_hide_a_rollback(audit, vault, imported):
    first = audit.append("kept").line
    audit.append("unwelcome")
    audit.path.write_bytes(first)
    new = imported(exported(vault))
    assert AuditLog(new.layout, new).verify().faults == ["entry 2 was removed"]


def test_importing_an_older_archive_in_place_is_put_on_record(layout, audit, vault, imported):
    archive = exported(vault)
    audit.append("later")
    remove_tree(layout.root)
    findings = AuditLog(layout, imported(archive, name=None)).verify()
    assert findings.faults == [] and "over a history of 2 entries" in findings.notes[0]


NAMES = st.sampled_from([b"honey", b"a", b".propolis", b"bees", b"..", b"", b"a/b", b"../canary", b"\0"])
RECORDS = st.one_of(
    st.builds(Folder, NAMES, st.sampled_from([0, 0o7777]), st.just(0), st.just({})).map(lambda r: [r]),
    st.builds(File, NAMES, st.just(0o6777), st.just(0), st.just({}), st.just(1)).map(
        lambda r: [r, Data(0, b"x"), Leave()]
    ),
    st.builds(Link, NAMES, st.sampled_from([b"../..", b"../../canary"])).map(lambda r: [r]),
    st.sampled_from([[Leave()], [Data(0, b"x")], [Whiteout(b"a")]]),
)


@settings(
    derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck), max_examples=400
)
@given(st.booleans(), st.lists(RECORDS, max_size=6))
def test_no_run_of_records_writes_outside_or_links_the_hives_own_files(tmp_path, in_honey, runs):
    remove_tree(root := tmp_path / "root")
    root.mkdir()
    (tmp_path / "canary").write_text("alive")
    before = tmp_path.stat().st_mode, (tmp_path / "canary").stat().st_mode
    with suppress(BadInput):
        unpack(
            [*[Folder(b"honey", 0o700, 0, {})] * in_honey, *(record for run in runs for record in run)], root
        )
    assert sorted(os.listdir(tmp_path)) == ["canary", "root"] and (tmp_path / "canary").read_text() == "alive"
    assert before == (tmp_path.stat().st_mode, (tmp_path / "canary").stat().st_mode)
    assert not any(
        os.path.islink(root / top / name) for top in ("", ".propolis", "bees") for name in ("a", "bees")
    )
