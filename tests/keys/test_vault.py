import json
import os
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from urllib.parse import quote, quote_plus

import pytest
from jeepney import HeaderFields
from jeepney.bus_messages import Monitoring, message_bus
from jeepney.io.blocking import open_dbus_connection

from ocomb.errors import BadInput, BadSettings, Conflict, Locked, NotFound
from ocomb.hive.layout import Layout
from ocomb.propolis import keysources
from ocomb.propolis.anchor import Anchor
from ocomb.propolis.keysources import KeyFile, Keyring, Passphrase, SystemdCreds
from ocomb.propolis.vault import Vault


def reopened(layout, passphrase=None):
    vault = Vault(layout)
    assert vault.locked
    vault.unlock(passphrase)
    return vault


def test_secrets_come_back_and_are_nowhere_in_the_clear(layout, vault, secret, tmp_path):
    vault.set("forge", secret)
    vault.set("other", secret[::-1])
    vault.remove("other")
    again = reopened(layout)
    assert (again.names(), again.values(), again.get("forge")) == (["forge"], [secret], secret)
    for path in filter(os.path.isfile, tmp_path.rglob("*")):
        assert secret.encode() not in path.read_bytes()
        assert path.stat().st_mode & 0o077 == 0
    for absent in (again.get, again.remove):
        with pytest.raises(NotFound):
            absent("other")


@pytest.mark.parametrize("value", ["", "short", "two\nlines here", "nul\0in the value", "x" * 16385])
def test_a_value_that_cannot_be_masked_or_sent_is_refused(vault, value):
    with pytest.raises(BadInput):
        vault.set("name", value)
    assert vault.names() == []


def test_a_locked_vault_gives_nothing_and_signs_nothing(layout, vault, secret):
    locked = Vault(layout)
    for use, *arguments in [(locked.names,), (locked.set, "a", secret), (locked.sign, "p", b"")]:
        with pytest.raises(Locked):
            use(*arguments)
    with pytest.raises(Locked):
        locked.rotate(Keyring())
    assert locked.public_key == vault.public_key


def test_no_new_key_is_made_over_a_vault(layout, vault, tmp_path):
    before = vault.path.read_bytes()
    (tmp_path / "key").rename(tmp_path / "away")
    with pytest.raises(Conflict):
        Vault.create(layout, KeyFile(str(tmp_path / "key")))
    waiting = Vault(layout)
    with pytest.raises(Locked, match="cannot read the key file"):
        waiting.unlock()
    assert not (tmp_path / "key").exists() and vault.path.read_bytes() == before
    (tmp_path / "away").rename(tmp_path / "key")
    waiting.unlock()
    assert not waiting.locked


def test_a_key_file_survives_an_editor_but_not_another_key(layout, vault, tmp_path):
    key = tmp_path / "key"
    key.write_bytes(b"\xef\xbb\xbf" + key.read_bytes().strip() + b"\r\n\r\n")
    reopened(layout)
    key.write_text(os.urandom(32).hex())
    with pytest.raises(Locked, match="does not open it"):
        reopened(layout)


@pytest.mark.parametrize("content", [b"", b"hunter2\n", b" " * 64, b"x" * 70_000], ids=len)
def test_a_weak_or_huge_key_file_makes_no_vault(layout, tmp_path, content):
    (tmp_path / "key").write_bytes(content)
    with pytest.raises(BadInput, match="16 bytes"):
        Vault.create(layout, KeyFile(str(tmp_path / "key")))
    assert not Vault(layout).path.exists()


def test_no_changed_byte_of_the_file_yields_other_secrets(layout, vault, secret):
    vault.set("a", secret)
    stored, opened = vault.path.read_bytes(), 0
    for at in range(len(stored)):
        vault.path.write_bytes(stored[:at] + bytes([stored[at] ^ 1]) + stored[at + 1 :])
        try:
            assert reopened(layout).values() == [secret]
            opened += 1
        except (Locked, BadSettings):
            pass
    assert opened <= 2  # The spare bits that end a base64 field.


def test_writers_with_their_own_handles_lose_nothing(layout, vault, secret):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: reopened(layout).set(f"s{n}", secret), range(12)))
    assert len(reopened(layout).names()) == 12


def test_rotation_through_every_source_keeps_secrets_and_signing_key(layout, vault, secret, tmp_path):
    vault.set("a", secret)
    steps = [
        (Passphrase(), "caf\xe9 au lait"),
        (Keyring(), None),
        (Keyring(), None),
        (KeyFile(f"{tmp_path}/2"), None),
    ]
    for source, passphrase in steps:
        before = vault.source
        vault.rotate(source, passphrase)
        again = reopened(layout, passphrase and "cafe\u0301 au lait")
        assert (again.get("a"), again.public_key) == (secret, vault.public_key)
        assert again.source != before
        if isinstance(before, Keyring):
            with pytest.raises(Locked, match="has no key"):
                before.key(None)


def test_a_rotation_that_fails_changes_nothing(layout, vault, tmp_path):
    before = vault.path.read_bytes()
    (same := tmp_path / "link").symlink_to(vault.source.path)
    for source in (Passphrase(), vault.source, KeyFile(str(same)), KeyFile("/proc/key")):
        with pytest.raises(BadInput):
            vault.rotate(source, "short")
    assert vault.path.read_bytes() == before


def test_hives_made_at_once_can_share_a_new_key_file(layout, tmp_path):
    layouts = [Layout(layout.root.with_name(f"h{number}")) for number in range(8)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda each: Vault.create(each, KeyFile(f"{tmp_path}/shared")), layouts))
    assert not any(reopened(each).locked for each in layouts)


def test_a_passphrase_must_be_given_and_right(layout):
    Vault.create(layout, Passphrase(), "correct horse")
    for passphrase, cause in [(None, "needs its passphrase"), ("wrong horse", "is wrong")]:
        with pytest.raises(Locked, match=cause):
            reopened(layout, passphrase)


def test_destroy_removes_the_keyring_item_and_the_anchor(layout):
    source = Vault.create(layout).source
    assert source.key(None) and Anchor(layout).folder.exists()
    Vault(layout).destroy()
    assert not Anchor(layout).folder.exists()
    with pytest.raises(Locked, match="has no key"):
        source.key(None)


def test_rotating_or_removing_a_copy_leaves_the_originals_key(layout, tmp_path):
    Vault.create(layout)
    first, second = (Layout(shutil.copytree(layout.root, tmp_path / name / "one")) for name in "ab")
    reopened(first).rotate(Keyring())
    Vault(second).destroy()
    assert not reopened(layout).locked and Anchor(layout).folder.exists()


def test_the_caller_never_imports_keyring(layout):
    Vault.create(layout)
    script = """import sys
from ocomb.hive.layout import named_hive
from ocomb.propolis.vault import Vault
Vault(named_hive("one")).unlock()
sys.exit("keyring" in sys.modules or "secretstorage" in sys.modules)"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_missing_keyring_names_the_way_out(layout, own_bus, monkeypatch):
    for address in (own_bus, "unix:path=/nonexistent"):
        monkeypatch.setenv("DBUS_SESSION_BUS_ADDRESS", address)
        with pytest.raises(Locked, match="no keyring") as refusal:
            Vault.create(layout)
        assert "--key-file" in refusal.value.hint and not Vault(layout).path.exists()


@pytest.mark.slow
def test_a_mute_keyring_is_given_up_on(layout, own_bus, monkeypatch):
    Vault.create(layout)
    monkeypatch.setenv("DBUS_SESSION_BUS_ADDRESS", own_bus)
    with open_dbus_connection(own_bus) as mute:
        mute.send_and_get_reply(message_bus.RequestName("org.freedesktop.secrets"))
        vault = Vault(layout)
        with ThreadPoolExecutor(4) as pool:
            attempts = [pool.submit(vault.unlock) for _ in range(4)]
        assert all("does not answer" in attempt.exception().message for attempt in attempts)
        callers = set()
        with suppress(TimeoutError):
            while message := mute.receive(timeout=0.2):
                callers.add(message.header.fields[HeaderFields.sender])
        assert len(callers - {"org.freedesktop.DBus"}) == 1


@pytest.mark.slow
def test_a_slow_keyring_still_takes_a_new_key(layout, own_bus, own_keyring, monkeypatch):
    monkeypatch.setenv("DBUS_SESSION_BUS_ADDRESS", own_bus)
    own_keyring.daemon.send_signal(signal.SIGSTOP)
    threading.Timer(5, own_keyring.daemon.send_signal, [signal.SIGCONT]).start()
    Vault.create(layout)
    assert not reopened(layout).locked


def test_a_locked_keyring_is_never_asked_to_prompt(layout, own_bus, own_keyring, monkeypatch):
    monkeypatch.setenv("DBUS_SESSION_BUS_ADDRESS", own_bus)
    Vault.create(layout)
    own_keyring.lock()
    vault, asked = Vault(layout), set()
    with open_dbus_connection(own_bus) as monitor:
        monitor.send_and_get_reply(Monitoring().BecomeMonitor([]))
        with pytest.raises(Locked, match="the keyring is locked"):
            vault.unlock()
        with suppress(TimeoutError):
            while message := monitor.receive(timeout=0.2):
                asked.add(message.header.fields.get(HeaderFields.member))
    assert "Get" in asked and not asked & {"Unlock", "Prompt", "CreateCollection"}
    own_keyring.unlock()
    vault.unlock()


def test_systemd_creds_works_or_says_what_it_needs(layout):
    try:
        Vault.create(layout, SystemdCreds())
    except Locked as refusal:
        assert "systemd 256" in refusal.hint and not Vault(layout).path.exists()
    else:
        assert not reopened(layout).locked


def test_systemd_creds_round_trip_under_a_host_key_of_the_tests_own(layout, tmp_path, monkeypatch, secret):
    """The real tool, less `--user`, which needs systemd 256 and its system service."""
    host_key = tmp_path / "credential.secret"
    tool = ("env", f"SYSTEMD_CREDENTIAL_SECRET={host_key}", "systemd-creds", "--with-key=host", "--name=test")
    monkeypatch.setattr(keysources, "SYSTEMD_CREDS", tool)
    Vault.create(layout, SystemdCreds()).set("a", secret)
    assert reopened(layout).get("a") == secret
    host_key.unlink()
    with pytest.raises(Locked, match="could not decrypt"):
        reopened(layout)


def test_mask_covers_spellings_overlaps_and_former_values(vault, secret):
    odd = 'p"ss/w\xf6rd & more'
    for name, value in {"short": secret, "long": secret + "-more", "odd": odd}.items():
        vault.set(name, value)
    vault.remove("short")
    assert vault.mask(f"{secret}-more, {secret}.") == "[vault:long], [vault:short]."
    in_json = json.dumps(odd)[1:-1]
    for spelling in (odd, in_json, in_json.replace("/", "\\/"), quote(odd, safe=""), quote_plus(odd)):
        assert vault.mask(f"<{spelling}>") == "<[vault:odd]>"


def test_a_signature_is_good_for_one_purpose(vault):
    signature, key = vault.sign("report", b"text"), vault.public_key
    assert key.verify("report", b"text", signature)
    assert not key.verify("audit", b"text", signature)
    assert not key.verify("report", b"test", signature)
    assert not key.verify("report", b"text", signature[:10])
