import json
import os
import signal
import subprocess
from pathlib import Path

import pytest
from hives import git, until


def systemctl(*arguments, check=True):
    return subprocess.run(["systemctl", "--user", *arguments], capture_output=True, text=True, check=check)


def unit(hive):
    return dict(line.split("=", 1) for line in systemctl("show", hive.unit).stdout.splitlines())


def test_the_unit_is_ready_watched_and_on_the_bus(hive):
    hive.ocomb("setup")
    assert hive.ocomb("awake", "status", check=False).returncode == 3
    systemctl("start", hive.unit)
    shown, status = unit(hive), hive.json("awake", "status")
    assert (shown["Type"], shown["ActiveState"], shown["WatchdogUSec"]) == ("notify", "active", "1min")
    assert int(shown["WatchdogTimestampMonotonic"]) > 0
    assert (status["state"], status["supervisor"], status["pid"]) == (
        "awake",
        "systemd",
        int(shown["MainPID"]),
    )
    hive.ocomb("awake", "restart")
    assert hive.pid() != status["pid"]
    hive.ocomb("awake", "stop")
    assert (unit(hive)["ActiveState"], unit(hive)["Result"]) == ("inactive", "success")


def test_the_journal_has_fields(hive):
    hive.sh("true")
    cycle = hive.receipt()["id"]
    argv = ["journalctl", "--user", "--output=json", f"OCOMB_CYCLE={cycle}"]
    entry = json.loads(until(lambda: subprocess.run(argv, capture_output=True).stdout))
    assert (entry["OCOMB_HIVE"], entry["OCOMB_BEE"], entry["OCOMB_STATUS"]) == (hive.name, "keeper", "done")


def test_bad_settings_exit_78_once_and_a_plain_start_works_when_they_are_mended(hive):
    path = hive.root / "hive.toml"
    good = path.read_text()
    path.write_text(good + 'enclosur = "bwrap"\n')
    for _ in range(6):
        refused = hive.ocomb("awake", "start", check=False)
    assert refused.returncode == 78
    assert f"{path}:{len(good.splitlines()) + 1}: unknown key 'enclosur'" in refused.stderr
    assert "'enclosure'" in refused.stderr
    shown = unit(hive)
    assert (shown["ExecMainStatus"], shown["ActiveState"], shown["NRestarts"]) == ("78", "failed", "0")
    path.write_text(good)
    systemctl("start", hive.unit)
    assert hive.sh("echo flying").stdout == "flying\n"


def test_stopping_the_hive_holds_the_work_in_flight(hive):
    running = hive.start("echo half > draft")
    systemctl("stop", hive.unit)
    running.wait()
    receipt = hive.receipt()
    assert (receipt["status"], receipt["harvest"]) == ("interrupted", "held")
    assert not (hive.honey / "draft").exists()


def test_after_a_crash_the_cycle_gets_one_receipt_and_its_work_is_held(hive):
    running = hive.start("echo half > draft")
    os.kill(hive.pid(), signal.SIGKILL)
    assert running.wait() != 0
    receipt = hive.receipt()
    assert (receipt["status"], [file["path"] for file in receipt["files"]]) == ("interrupted", ["draft"])
    hive.ocomb("awake", "restart")
    log = (hive.root / ".propolis/audit.jsonl").read_text()
    assert log.count('"kind":"receipt"') == 1
    hive.ocomb("approve", receipt["id"])
    assert (hive.honey / "draft").read_text() == "half\n"
    hive.ocomb("propolis", "verify")


def test_without_a_user_manager_the_daemon_runs_detached_behind_the_same_walls(new_hive, project, tmp_path):
    (tmp_path / "run").mkdir()
    (tmp_path / "private").write_text("mine")
    env = {"XDG_RUNTIME_DIR": str(tmp_path / "run"), "DBUS_SESSION_BUS_ADDRESS": "unix:path=/nowhere"}
    hive = new_hive(project, "--key-file", tmp_path / "key", env=env)
    hive.sh(f"test ! -e {tmp_path}/private; echo new > file; git add -A; git commit -qm Work")
    assert git(project, "log", "-1", "--format=%s") == "Work"
    status = hive.json("awake", "status")
    assert status["supervisor"] == "none"
    assert any("cgroup limits are not enforced" in warning for warning in status["warnings"])
    assert unit(hive)["ActiveState"] == "inactive"
    hive.ocomb("awake", "stop")
    assert hive.ocomb("awake", "status", check=False).returncode == 3


def test_a_hive_elsewhere_with_a_hyphen_is_started_by_a_call_to_its_name(new_hive, project, tmp_path):
    name = f"far-{os.urandom(3).hex()}"
    hive = new_hive(project, name=name, env={"OCOMB_HOME": str(tmp_path / 'odd $HOME "dir"')})
    hive.ocomb("setup")
    argv = ["busctl", "--user", "get-property", f"org.opencomb.Hive.{name.replace('-', '_')}"]
    answer = subprocess.check_output(
        [*argv, "/org/opencomb/Hive", "org.opencomb.Queen1", "Waiting"], text=True
    )
    assert answer == "x 0\n"
    del hive.env["OCOMB_HOME"]
    twin = hive.ocomb("hive", "init", name, check=False)
    hive.env["OCOMB_HOME"] = str(hive.root.parent)
    assert "already have a hive" in twin.stderr


def test_the_hive_is_the_one_whose_honey_holds_the_current_folder(new_hive, project, tmp_path):
    (tmp_path / "other").mkdir()
    env = {"OCOMB_HOME": str(tmp_path / "hives")}
    first, second = new_hive(project, env=env), new_hive(tmp_path / "other", env=env)
    del first.env["OCOMB_HIVE"]

    def chosen(folder, *options):
        return first.ocomb("awake", "status", *options, cwd=folder, check=False)

    assert first.name in chosen(project / "src").stdout
    assert second.name in chosen(tmp_path / "other").stdout
    assert second.name in chosen(project, "--hive", second.name).stdout
    assert "which hive?" in chosen(tmp_path).stderr


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["Bad_Name"], "not a valid hive name"),
        (["home", "--honey", Path.home()], "your whole home"),
        (["gone", "--honey", "/nowhere"], "does not exist"),
    ],
)
def test_a_hive_that_cannot_be_made_leaves_nothing(arguments, complaint, tmp_path):
    env = os.environ | {"OCOMB_HOME": str(tmp_path)}
    refused = subprocess.run(["ocomb", "hive", "init", *arguments], env=env, capture_output=True, text=True)
    assert (refused.returncode, complaint in refused.stderr, list(tmp_path.iterdir())) == (2, True, [])


def test_removing_a_hive_never_removes_the_project(hive):
    hive.sh("echo kept > file")
    assert "add --yes" in hive.ocomb("hive", "remove", hive.name, check=False).stderr
    hive.ocomb("hive", "remove", hive.name, "--yes")
    assert (hive.root.exists(), (hive.honey / "file").read_text()) == (False, "kept\n")


def test_init_offers_the_toolchains_of_the_home_and_takes_none_unasked(new_hive, project, tmp_path):
    cargo = tmp_path / "home/.cargo"
    (cargo / "bin").mkdir(parents=True)
    (cargo / "bin/cargo").write_text("#!/bin/sh\necho cargo runs\n")
    (cargo / "bin/cargo").chmod(0o755)
    (cargo / "credentials.toml").write_text("mine")
    env = {"HOME": cargo.parent, "OCOMB_HOME": tmp_path / "hives", "XDG_RUNTIME_DIR": tmp_path / "none"}
    unasked = new_hive(project, "--key-file", tmp_path / "key1", env=env)
    assert "toolchains = []" in (unasked.root / "hive.toml").read_text()
    asked = new_hive(project, "--key-file", tmp_path / "key2", "--toolchains", env=env)
    assert asked.sh(f"cargo; test ! -e {cargo}/credentials.toml").stdout == "cargo runs\n"
