import json
import os
import re
import resource
import subprocess
import sys
from base64 import b64decode
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from ocomb.errors import BadInput, BrokenSeal, Locked
from ocomb.propolis import entries
from ocomb.propolis.anchor import Anchor, LogMark
from ocomb.propolis.audit import AuditLog
from ocomb.propolis.signatures import HiveKey, PublicKey, digest
from ocomb.propolis.vault import Vault

seeded = settings(
    derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck), max_examples=300
)


@pytest.fixture
def lines(audit):
    return [audit.append("step", n=n, durable=n == 4).line for n in range(1, 9)]


def faults(audit, lines=None):
    if lines is not None:
        audit.path.write_bytes(b"".join(lines))
    return audit.verify().faults


def reboot(layout):
    anchor = Anchor(layout)
    anchor.write(replace(anchor.read(LogMark), boot="an earlier one"))


def test_entries_read_back_by_offset_and_by_page(audit):
    assert audit.tail(5) == [] and faults(audit) == []
    written = [audit.append("receipt", f"c{n}", text="x" * 10**n) for n in range(6)]
    assert [audit.at(entry.offset) for entry in written] == written
    assert audit.tail(2) == written[4:]
    assert audit.tail(3, before=written[4].offset) == written[1:4]
    assert audit.tail(99) == written
    for offset in (3, 10**9):
        with pytest.raises(BrokenSeal):
            audit.at(offset)


def test_the_documented_format_verifies_with_another_library(vault, lines):
    key = Ed25519PublicKey.from_public_bytes(b64decode(vault.public_key_file.read_text().split()[-1])[10:])
    for before, line in zip([None, *lines], lines, strict=False):
        parsed = json.loads(line)
        key.verify(b64decode(parsed["signature"]), b"ocomb signature 1\0audit\0" + line[9:-105])
        assert parsed["entry"]["previous"] == (digest(before) if before else "")


TAMPERING = {
    "entry 3 was edited": lambda ls: [*ls[:2], ls[2].replace(b'"n":3', b'"n":9'), *ls[3:]],
    "entry 8 was edited": lambda ls: [*ls[:7], ls[7].replace(b'"n":8', b'"n":9')],
    "entry 3 was removed": lambda ls: ls[:2] + ls[3:],
    "entry 1 was removed, and all up to entry 2": lambda ls: ls[2:],
    "entry 3 is out of order": lambda ls: [*ls[:2], ls[3], ls[2], *ls[4:]],
    "entry 2 is out of order": lambda ls: [ls[0], *ls[2:], ls[1]],
    "entry 5 is repeated": lambda ls: ls[:5] + ls[4:],
    "a line was inserted before entry 3": lambda ls: [*ls[:2], b"{}\n", *ls[2:]],
    "entry 7 was cut off": lambda ls: ls[:6],
    "entry 8 was cut off": lambda ls: [*ls[:7], ls[7][:-1]],
    "entry 1 was cut off": lambda ls: [],
}


@pytest.mark.parametrize("block", [1, 500, 800, entries.BLOCK])
@pytest.mark.parametrize("first", TAMPERING)
def test_verify_names_the_first_change_and_appending_does_not_hide_it(
    audit, lines, first, block, monkeypatch
):
    monkeypatch.setattr(entries, "BLOCK", block)
    assert faults(audit) == []
    assert faults(audit, TAMPERING[first](lines))[0].startswith(first)
    audit.append("later", durable=True)
    assert re.search(r"entry \d+", first)[0] in faults(audit)[0]


def test_a_fault_is_placed_by_the_signatures_near_it_alone(audit, monkeypatch):
    lines = [audit.append("note", n=n).line for n in range(1, 301)]
    lines[149] = lines[149].replace(b'"n":150', b'"n":151')
    checked, verify = [], PublicKey.verify
    monkeypatch.setattr(entries, "BLOCK", 10 * len(lines[-1]))
    monkeypatch.setattr(PublicKey, "verify", lambda *given: checked.append(given) or verify(*given))
    assert faults(audit, lines) == ["entry 150 was edited"]
    assert len(checked) < 60


@pytest.mark.parametrize("block", [1, 500, 800, entries.BLOCK])
def test_mending_the_hashes_after_an_edit_does_not_help(audit, layout, lines, block, monkeypatch):
    monkeypatch.setattr(entries, "BLOCK", block)
    lines[2] = lines[2].replace(b'"n":3', b'"n":9')
    for n in range(3, 8):
        lines[n] = lines[n].replace(
            entries.parse(lines[n], 0, None).previous.encode(), digest(lines[n - 1]).encode()
        )
    mark = Anchor(layout).read(LogMark)
    Anchor(layout).write(replace(mark, latest=replace(mark.latest, hash=digest(lines[-1]))))
    assert faults(audit, lines)[0].startswith("entry 3 was edited")


@seeded
@given(st.data())
def test_any_changed_byte_is_placed(audit, lines, data):
    number = data.draw(st.integers(1, 8))
    line = lines[number - 1]
    at = data.draw(st.integers(0, len(line) - 1))
    new = data.draw(st.binary(max_size=1).filter(lambda byte: byte != line[at : at + 1]))
    changed = [*lines[: number - 1], line[:at] + new + line[at + 1 :], *lines[number:]]
    assert f"entry {number} " in faults(audit, changed)[0] + " "


def test_a_replaced_key_shows(audit, layout, vault, lines):
    vault.public_key_file.write_bytes(HiveKey(bytes(32)).public.as_file())
    assert "key was replaced" in faults(AuditLog(layout, Vault(layout)))[0]


def test_a_lost_anchor_is_a_fault_and_then_stays_on_record(audit, layout, lines):
    Anchor(layout).remove()
    assert "anchor" in faults(audit)[0]
    audit.append("later")
    findings = audit.verify()
    assert findings.faults == [] and findings.notes[0].startswith("entry 9: the anchor was missing")


def test_a_torn_line_is_no_fault_and_is_put_on_record(audit, lines):
    assert faults(audit, [*lines, lines[0][:40]]) == []
    assert "unfinished (40 bytes)" in audit.verify().notes[0]
    assert audit.tail(1)[0].number == 8
    audit.append("later")
    findings = audit.verify()
    assert (findings.faults, findings.notes) == ([], ["entry 9: an unfinished line of 40 bytes was dropped"])


def test_a_crash_between_log_and_anchor_loses_nothing(audit, layout, lines):
    mark = Anchor(layout).read(LogMark)
    audit.append("unanchored")
    Anchor(layout).write(mark)
    assert audit.append("later").number == 10
    assert (faults(audit), audit.verify().notes) == ([], [])


def test_a_power_cut_excuses_only_what_was_never_synced(audit, layout, lines):
    reboot(layout)
    assert faults(audit, lines[:3])[0].startswith("entry 4 was cut off")
    assert faults(audit, lines[:6]) == []
    assert "2 entries" in audit.verify().notes[0]
    audit.append("later")
    assert faults(audit) == [] and "2 entries" in audit.verify().notes[0]


def test_a_reboot_alone_leaves_no_note(audit, layout, lines):
    reboot(layout)
    audit.append("later")
    assert (faults(audit), audit.verify().notes) == ([], [])


def test_a_full_disk_leaves_the_log_whole(audit, lines):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (audit.path.stat().st_size + 50, limits[1]))
    try:
        with pytest.raises(OSError):
            audit.append("too much")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert audit.append("later").number == 9
    assert (faults(audit), audit.verify().notes) == ([], [])


def test_processes_and_threads_make_one_chain(audit):
    script = """from concurrent.futures import ThreadPoolExecutor
from ocomb.hive.layout import named_hive
from ocomb.propolis.audit import AuditLog
from ocomb.propolis.vault import Vault
vault = Vault(named_hive("one"))
vault.unlock()
audit = AuditLog(vault.layout, vault)
list(ThreadPoolExecutor(3).map(lambda n: audit.append("step", durable=n % 50 == 0), range(300)))"""
    writers = [subprocess.Popen([sys.executable, "-c", script]) for _ in range(3)]
    for writer in writers:
        assert faults(audit) == []
        assert writer.wait() == 0
    assert (faults(audit), audit.verify().entries) == ([], 900)


def test_secrets_are_masked_at_any_depth_and_any_name_can_be_logged(audit, vault):
    secret = 'a "quoted" \\ s\xe9cret'
    vault.set("key", secret)
    nested = json.dumps({"token": secret})
    assert audit.append("tool", text=nested).fields == {"text": '{"token": "[vault:key]"}'}
    audit.append("tool", calls=[{secret: (Path(f"/{secret}"),)}], name=os.fsdecode(b"\xff\n"))
    assert audit.tail(1)[0].fields == {"calls": [{"[vault:key]": ["/[vault:key]"]}], "name": "\\xff\n"}
    assert b"quoted" not in audit.path.read_bytes()


def test_fields_nested_without_end_are_logged_and_still_verify(audit):
    deep = []
    for _ in range(5000):
        deep = [deep]
    audit.append("tool", arguments=deep, bee="mia")
    assert audit.tail(1)[0].fields["bee"] == "mia" and faults(audit) == []


def test_a_locked_vault_reads_and_verifies_but_cannot_append(layout, lines):
    audit = AuditLog(layout, Vault(layout))
    with pytest.raises(Locked):
        audit.append("step")
    assert faults(audit) == [] and audit.tail(1)[0].line == lines[-1]


def test_the_tail_and_a_new_entry_read_nothing_of_a_long_history(audit, lines):
    with open(audit.path, "r+b") as log:
        log.seek(1 << 40)
        log.write(b"\n" + b"".join(lines))
    audit.append("later")
    assert [entry.number for entry in audit.tail(3)] == [7, 8, 9]


def test_exports_verify_with_the_public_key_alone(audit, vault, lines, tmp_path):
    def examine(lines, key=vault.public_key):
        (tmp_path / "export").write_bytes(b"".join(lines))
        return entries.examine_export(tmp_path / "export", key).faults

    whole = [*lines, audit.append(entries.EXPORT).line]
    assert examine(whole) == examine([lines[4]]) == []
    assert examine([b"\xef\xbb\xbf", *(line[:-1] + b"\r\n\r\n" for line in whole)]) == []
    assert examine([lines[4][:-1]]) == []
    assert examine(whole[:5])[0].startswith("entry 6 was cut off")
    assert examine(whole[1:])[0].startswith("entry 1 was removed")
    assert examine([lines[4].replace(b'"n":5', b'"n":6')])
    assert examine(whole, HiveKey(bytes(32)).public)[0].startswith("entry 1 was edited, or is not signed")
    for other in ([], [b"hello"], [json.dumps(json.loads(lines[0]), indent=2).encode()]):
        with pytest.raises(BadInput):
            examine(other)
