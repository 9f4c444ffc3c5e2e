"""The vault, seals and log, through the installed command."""

import json
import os
import pty
import shutil
import subprocess
from pathlib import Path

import pytest
from hives import KEY, Hive
from jeepney.bus_messages import message_bus
from jeepney.io.blocking import open_dbus_connection

PASSPHRASE = "correct horse"


def typed(hive, arguments, *dialogue):
    """Run a command on a terminal, answering each prompt in turn. Returns its exit code and its screen."""
    ours, theirs = pty.openpty()
    argv = ["setsid", "--ctty", "--wait", "ocomb", *arguments]
    process = subprocess.Popen(argv, env=hive.env, cwd=hive.honey, stdin=theirs, stdout=theirs, stderr=theirs)
    os.close(theirs)
    screen = b""
    for prompt, answer in dialogue:
        while prompt.encode() not in screen:
            screen += os.read(ours, 4096)
        os.write(ours, answer.encode() + b"\n")
    try:
        while True:
            screen += os.read(ours, 4096)
    except OSError:
        os.close(ours)
    return process.wait(), screen.decode()


def refused(hive, *arguments, code, **options):
    done = hive.ocomb(*arguments, check=False, **options)
    assert done.returncode == code and "Traceback" not in done.stderr, done.stderr
    return done.stderr


@pytest.fixture
def elsewhere(tmp_path, own_bus, own_keyring, project):
    """Another machine: its own home, state, bus and keyring, and no user manager."""
    (home := tmp_path / "elsewhere").mkdir()
    places = dict.fromkeys(("HOME", "XDG_RUNTIME_DIR"), str(home))
    hive = Hive(project, env=places | {"OCOMB_HOME": f"{home}/hives", "DBUS_SESSION_BUS_ADDRESS": own_bus})
    yield hive
    hive.ocomb("awake", "stop", check=False)


def test_secrets_go_in_and_never_come_out(hive):
    hive.ocomb("propolis", "vault", "set", "piped", input=f"\ufeff{KEY}\r\n\r\n")
    code, screen = typed(hive, ["propolis", "coffre", "set", "typed"], ("Secret for typed", KEY[::-1]))
    assert code == 0 and KEY[::-1] not in screen
    hive.ocomb("propolis", "vault", "rotate")
    hive.ocomb("awake", "restart")
    assert hive.json("propolis", "vault", "list") == ["piped", "typed"]

    hive.sh(f"echo {KEY} {KEY[::-1]} >/dev/null")
    assert "[vault:piped] [vault:typed]" in hive.ocomb("log").stdout
    hive.ocomb("propolis", "vault", "remove", "typed")
    kinds = [entry["kind"] for entry in hive.json("propolis", "audit")]
    assert [kind for kind in kinds if "vault" in kind] == [
        "vault-set",
        "vault-set",
        "vault-rotate",
        "vault-remove",
    ]
    journal = subprocess.run(
        ["journalctl", "--user", "-o", "export", "-u", hive.unit], capture_output=True
    ).stdout
    assert b"is awake" in journal
    for content in (journal, *(path.read_bytes() for path in hive.root.rglob("*") if os.path.isfile(path))):
        assert KEY.encode() not in content and KEY[::-1].encode() not in content


def test_slips_with_a_secret_are_refused_without_repeating_it(hive):
    for arguments, given in [
        (["a", KEY], ""),
        ([f"a={KEY}"], ""),
        (["a"], ""),
        (["a"], f"{KEY}\nand more\n"),
        (["a"], "x" * 100_000),
        (["../a"], KEY),
    ]:
        assert KEY not in refused(hive, "propolis", "vault", "set", *arguments, input=given, code=2)
    refused(hive, "propolis", "vault", "remove", "a", code=66)
    refused(hive, "propolis", "vault", "rotate", "--key-file", "in-the-honey", code=2)
    assert hive.json("propolis", "vault", "list") == [] and not (hive.honey / "in-the-honey").exists()


def test_the_daemon_cannot_be_dumped(hive):
    hive.ocomb("awake", "start")
    daemon = Path(f"/proc/{hive.pid()}")
    [limit] = [line.split() for line in (daemon / "limits").read_text().splitlines() if "core file" in line]
    assert limit[4:6] == ["0", "0"]
    # The kernel gives a process's files to root once it is not dumpable.
    assert (daemon / "environ").stat().st_uid == 0 != Path("/proc/self/environ").stat().st_uid


def test_a_passphrase_vault_waits_locked_and_opens_without_a_restart(hive, tmp_path):
    hive.ocomb("propolis", "vault", "rotate", "--passphrase", input=PASSPHRASE)
    assert "locked" in hive.ocomb("awake", "restart").stdout
    daemon = hive.pid()
    assert "ocomb propolis vault unlock" in hive.sh("touch flown", check=False).stderr
    assert not (hive.honey / "flown").exists()
    hive.ocomb("propolis", "verify")
    assert "is wrong" in refused(hive, "propolis", "vault", "unlock", input="wrong horse", code=77)
    assert typed(hive, ["propolis", "vault", "unlock"], ("passphrase", PASSPHRASE))[0] == 0
    hive.sh("touch flown")
    assert hive.pid() == daemon
    hive.ocomb("hive", "export", tmp_path / "archive", input=f"{PASSPHRASE}\r\nanother horse\r\n")


def test_a_key_file_is_rotated_to_a_new_one_beside_it(new_hive, project, tmp_path):
    hive = new_hive(project, "--key-file", tmp_path / "key")
    hive.ocomb("propolis", "vault", "set", "kept", input=KEY)
    for old, new in [("key", "key.2"), ("key.2", "key.3")]:
        before = (tmp_path / old).read_text()
        assert str(tmp_path / new) in hive.ocomb("propolis", "vault", "rotate").stdout
        assert (tmp_path / old).read_text() == before != (tmp_path / new).read_text()
        (tmp_path / old).unlink()
    hive.ocomb("awake", "restart")
    assert hive.json("propolis", "vault", "list") == ["kept"]


def test_a_locked_missing_or_mute_keyring_leaves_the_daemon_ready_and_locked(elsewhere, own_keyring, own_bus):
    def obstacle():
        status = elsewhere.json("awake", "status")
        assert status["state"] == "locked" and "gnome-keyring-daemon --unlock" in status["warnings"][0]
        return status["warnings"][0]

    elsewhere.ocomb("hive", "init", elsewhere.name, "--honey", elsewhere.honey)
    stored = (elsewhere.root / ".propolis/vault.json").read_bytes()
    own_keyring.lock()
    elsewhere.ocomb("awake", "start")
    daemon = elsewhere.pid()
    assert "the keyring is locked" in obstacle()
    own_keyring.stop()
    assert "no keyring" in obstacle()
    with open_dbus_connection(own_bus) as mute:
        mute.send_and_get_reply(message_bus.RequestName("org.freedesktop.secrets"))
        assert "does not answer" in obstacle()
    own_keyring.unlock()
    elsewhere.sh("true")
    assert elsewhere.pid() == daemon and (elsewhere.root / ".propolis/vault.json").read_bytes() == stored


def test_an_altered_file_keeps_only_its_bee_home_until_it_is_sealed(hive):
    for bee in ("mia", "leo"):
        hive.add_shell_bee(bee)
    beacons = hive.root / "bees/mia.md"
    beacons.write_text("Be \x1b[2Jrash.\U000e0041\n")
    assert "ocomb propolis seal" in hive.ask("mia", "touch mia").stderr
    assert hive.ask("leo", "touch leo").returncode == 0 and not (hive.honey / "mia").exists()
    [item] = hive.json("propolis", "quarantaine")
    assert item["file"] == "bees/mia.md" and Path(item["copy"]).read_text() == beacons.read_text()
    assert "stays home: bees/mia.md" in hive.ocomb("propolis", "status").stdout
    assert "bees/mia.md" in refused(hive, "propolis", "verifier", code=65)

    assert "--yes" in refused(hive, "propolis", "seal", code=1)
    assert typed(hive, ["propolis", "seal"], ("Seal 1 file?", "n"))[0] == 1
    code, screen = typed(hive, ["propolis", "seal"], ("Seal 1 file?", "y"))
    assert code == 0 and "+Be \\x1b[2Jrash.\\U000e0041" in screen
    assert hive.ask("mia", "touch mia").returncode == 0
    hive.ocomb("propolis", "verify")


def test_seal_refuses_bad_settings_and_can_take_one_file(hive):
    settings, keeper = hive.root / "hive.toml", hive.root / "bees/keeper.toml"
    settings.write_text(settings.read_text() + 'enclosur = "none"\n')
    keeper.write_bytes(keeper.read_bytes().replace(b"\n", b"\r\n"))
    assert "'enclosure'" in refused(hive, "propolis", "seal", "--yes", code=78)
    assert "only its line ends" in hive.ocomb("propolis", "seal", "--yes", "bees/keeper.toml").stdout
    report = json.loads(hive.ocomb("propolis", "verify", "--json", check=False).stdout)
    assert report["faults"] == ["hive.toml was changed since it was sealed"]
    assert "enclosur" in settings.read_text()
    (hive.root / "gitleaks.toml").write_text("[[rules]]\nid = 'x'\nregex = '('\n")
    refused(hive, "propolis", "seal", "--yes", "gitleaks.toml", code=78)
    assert hive.ocomb("awake", "status", check=False).returncode == 3


def test_a_hive_put_back_from_a_copy_shows_it_for_good(hive, tmp_path):
    shutil.copytree(hive.root, tmp_path / "backup")
    hive.sh("true")
    hive.ocomb("awake", "stop")
    shutil.rmtree(hive.root)
    shutil.copytree(tmp_path / "backup", hive.root)
    assert "entry 3 was cut off" in refused(hive, "propolis", "verify", code=65)
    hive.sh("true")
    assert "entry 3 was removed" in refused(hive, "propolis", "verify", code=65)


def test_status_names_rings_limits_and_what_suspends_promises(hive):
    hive.ocomb("bee", "add", "mia", "--bright", "ollama", "--model", "m")
    hive.sh("true")
    status = hive.json("propolis", "status")
    keeper, mia = status["bees"]
    assert (keeper["rings"]["net"], keeper["rings"]["shell"], mia["rings"]["shell"]) == (3, 0, 2)
    assert status["limits"] == [{"cycle": hive.receipt()["id"], "enforced": hive.receipt()["enforced"]}]
    assert (status["suspended"], status["unsealed"], status["audit_fault"]) == ([], [], "")

    hive.configure(enclosure="none", seals=False)
    shown = hive.ocomb("propolis", "status").stdout
    assert {each["name"]: each["state"] for each in hive.json("hive", "list")}[hive.name] == "unprotected"
    assert "unprotected" in shown and "by seals switched off" in shown and "ring 3" not in shown


@pytest.mark.slow
def test_exports_verify_on_another_machine_with_the_public_key_alone(hive, elsewhere, tmp_path):
    hive.sh("echo hello > new")
    key, file = hive.json("propolis", "status")["public_key"], tmp_path / "export"
    for what in (["last"], []):
        file.write_text(exported := hive.ocomb("propolis", "export", *what).stdout)
        for given in (key, hive.root / ".propolis/hive.pub"):
            assert "intact" in elsewhere.ocomb("propolis", "verify", file, "--key", given).stdout
        file.write_text(exported.replace('"path":"new"', '"path":"old"'))
        assert "was edited" in refused(elsewhere, "propolis", "verify", file, "--key", key, code=65)
    refused(elsewhere, "propolis", "verify", file, "--key", "nonsense", code=2)


@pytest.mark.slow
def test_a_hive_moves_with_its_secrets_history_homes_and_held_work(hive, elsewhere, tmp_path):
    hive.ocomb("propolis", "vault", "set", "key", input=KEY)
    hive.sh("echo remembered > ~/note; ln -s note ~/link; echo landed > new")
    landed = hive.receipt()["id"]
    hive.sh("rm README.md; echo held > .envrc", check=False)
    (hive.root / ".propolis/concordances/mia").mkdir(parents=True)
    archive = tmp_path / "hive.archive"
    refused(hive, "hive", "export", archive, input="short", code=2)
    hive.ocomb("hive", "export", archive, input=PASSPHRASE)
    refused(hive, "hive", "export", archive, input=PASSPHRASE, code=73)
    assert hive.json("awake", "status")["state"] == "awake"

    elsewhere.honey = shutil.copytree(hive.honey, tmp_path / "moved")
    arguments = ["hive", "import", archive, "--name", elsewhere.name, "--honey", elsewhere.honey]
    refused(elsewhere, *arguments, input="wrong horse", code=77)
    assert "intact" in elsewhere.ocomb(*arguments, input=PASSPHRASE).stdout
    assert elsewhere.json("propolis", "vault", "list") == ["key"]
    assert not (elsewhere.root / ".propolis/concordances").exists()
    assert elsewhere.receipt(landed)["files"][0]["path"] == "new"
    assert elsewhere.sh("cat ~/link").stdout == "remembered\n"
    [held] = elsewhere.json("inbox")
    assert "+held" in elsewhere.ocomb("diff", held["id"]).stdout
    elsewhere.ocomb("approve", held["id"])
    assert (elsewhere.honey / ".envrc").exists() and not (elsewhere.honey / "README.md").exists()
    assert not (hive.honey / ".envrc").exists()
    elsewhere.ocomb("propolis", "verify")


@pytest.mark.slow
def test_a_hive_with_a_cycle_in_flight_is_not_exported(hive, tmp_path):
    cycle = hive.start("true")
    assert "in flight" in refused(hive, "hive", "export", tmp_path / "archive", input=PASSPHRASE, code=73)
    cycle.finish()
    assert cycle.returncode == 0 and not (tmp_path / "archive").exists()
