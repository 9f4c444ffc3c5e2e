"""Cells through the installed command."""

import os
import signal
import socket
import subprocess
from pathlib import Path

import pytest
from hives import until


def daemonise(hive):
    return f"setsid -f sh -c 'while :; do sleep 9; done' {hive.name}-daemon >/dev/null 2>&1"


def left_over(hive):
    return subprocess.run(["pgrep", "-f", f"{hive.name}-daemon$"], capture_output=True).stdout


def test_list_freeze_thaw_and_stop(hive):
    assert hive.json("cell", "list") == []
    run = hive.start(f"echo draft >draft; {daemonise(hive)}")
    (cell,) = hive.json("cell", "list")
    assert (cell["bee"], cell["enclosure"], cell["usage"]["frozen"]) == ("keeper", "bwrap", False)
    assert cell["usage"]["memory"] > 0 and cell["usage"]["tasks"] >= 3
    listed = hive.ocomb("cell", "list")
    assert ("not enforced" in listed.stderr) == ("cpu" not in cell["enforced"])

    hive.ocomb("cell", "freeze", cell["id"])
    until(lambda: "frozen" in hive.ocomb("cell", "list").stdout)
    hive.ocomb("cell", "thaw", "last")
    assert "flying" in hive.ocomb("cell", "list").stdout

    until(lambda: left_over(hive))
    hive.ocomb("cell", "freeze", "last")
    hive.ocomb("cell", "stop", cell["id"])
    assert not left_over(hive) and hive.json("cell", "list") == []
    assert "the keeper stopped it" in run.communicate()[1]
    assert not (hive.honey / "draft").exists()
    for action in ("freeze", "thaw", "stop"):
        refused = hive.ocomb("cell", action, cell["id"], check=False)
        assert refused.returncode == 66 and "has no cell in flight" in refused.stderr


@pytest.mark.parametrize("how", ["stopped", "killed"])
def test_a_frozen_cell_does_not_outlive_its_hive(hive, how):
    def scopes():
        return subprocess.check_output(
            ["systemctl", "--user", "--no-legend", "list-units", f"ocomb-{hive.name}-*"]
        )

    run = hive.start(daemonise(hive))
    until(lambda: left_over(hive))
    hive.ocomb("cell", "freeze", "last")
    assert scopes()
    if how == "stopped":
        subprocess.run(["systemctl", "--user", "stop", hive.unit], check=True)
        assert not left_over(hive)
    else:
        os.kill(hive.pid(), signal.SIGKILL)
    until(lambda: not left_over(hive) and not scopes())
    run.communicate()
    assert run.returncode != 0
    if how == "stopped":
        assert "the hive was stopped" in hive.ocomb("log", "last").stdout


@pytest.mark.parametrize(
    ("enclosure", "walls"),
    [pytest.param("podman", "podman", marks=pytest.mark.slow), ("none", "unprotected")],
)
def test_work_lands_from_the_other_enclosures(hive, enclosure, walls):
    hive.configure(enclosure=enclosure)
    run = hive.start("git mv src lib; git commit -qm Move; echo kept >~/note")
    assert walls in hive.ocomb("cell", "list").stdout
    assert (hive.honey / "src").exists()
    said = run.finish()
    assert run.returncode == 0, said
    assert (hive.honey / "lib/app.py").exists(), said
    assert Path(hive.root, ".home/keeper/note").read_text() == "kept\n"


@pytest.mark.parametrize("enclosure", ["podman", pytest.param("none", marks=pytest.mark.slow)])
def test_what_a_killed_daemon_leaves_is_cleared_and_what_lives_is_not(new_hive, project, tmp_path, enclosure):
    def left():
        folders = [path for path in (tmp_path / "ocomb/cells").iterdir() if path.is_dir()]
        return {folder.name for folder in folders}

    def containers():
        return subprocess.check_output(["podman", "ps", "--all", "--format={{.Names}}"], text=True)

    # podman keeps the first runtime folder that it sees, and with a long one each run ends 20 s late.
    containers()
    # Without a user manager, no new daemon comes before we have looked.
    apart = {"XDG_STATE_HOME": str(tmp_path), "XDG_RUNTIME_DIR": str(tmp_path / "run")}
    (tmp_path / "run").mkdir(mode=0o700)
    killed, living = (new_hive(project, "--key-file", tmp_path / "key", env=apart) for _ in range(2))
    for hive in (killed, living):
        hive.configure(enclosure=enclosure)
    doomed = killed.start("true")
    [name] = left()
    run = living.start("true")
    os.kill(killed.pid(), signal.SIGKILL)
    doomed.communicate()
    assert name in left() and (name in containers()) == (enclosure == "podman")
    killed.ocomb("awake", "start")
    until(lambda: name not in left())
    assert name not in containers() and len(left()) == 1
    assert run.finish("echo alive")[0] == "alive\n" and not left()


def test_a_dev_server_shows_on_the_hosts_loopback_until_its_cycle_ends(hive):
    def page():
        return subprocess.run(["curl", "-s", f"127.0.0.1:{port}/README.md"], capture_output=True).stdout

    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        assert "cannot be opened" in hive.sh("touch ran", "--port", port, check=False).stderr
    run = hive.start(f"python3 -m http.server -b 127.0.0.1 {port} >/dev/null 2>&1 &", "--port", port)
    assert until(page) == b"# A project\n"
    run.finish()
    assert not page() and not (hive.honey / "ran").exists()


@pytest.mark.slow
@pytest.mark.parametrize(("limit", "value"), [("time", "2s"), ("disk", "1M")])
def test_the_daemons_own_limits_end_a_cycle_in_plain_words(hive, limit, value):
    hive.add_shell_bee("mia")
    hive.configure("mia", limits={limit: value})
    said = hive.ask("mia", "head -c 3M /dev/zero >big; sleep 600").stderr
    assert f"it reached its {limit} limit of {value}" in said and not (hive.honey / "big").exists()


def test_neither_a_toolchain_nor_the_honey_may_show_the_keyring(new_hive, project, tmp_path):
    (keyrings := tmp_path / "local/share/keyrings").mkdir(parents=True)
    (tmp_path / "local/bin").mkdir()
    (tmp_path / "run").mkdir(mode=0o700)
    apart = {"XDG_DATA_HOME": str(keyrings.parent), "XDG_RUNTIME_DIR": str(tmp_path / "run")}
    hive = new_hive(project, "--key-file", tmp_path / "key", env=apart)
    for shown in ({"toolchains": [f"{tmp_path}/local"]}, {"toolchains": [], "honey": f"{tmp_path}/local"}):
        hive.configure(**shown)
        assert f"would show {keyrings}" in hive.sh("true", check=False).stderr
    hive.configure(toolchains=[f"{tmp_path}/local/bin"], honey=str(project))
    hive.sh("true")


@pytest.mark.vm
def test_the_daemon_outlives_a_cycle_that_reaches_a_limit(hive):
    hive.add_shell_bee("mia")
    hive.configure("mia", limits={"memory": "128M", "tasks": 50})
    run = hive.start("true", "--bee", "mia")
    daemon = hive.pid()
    assert hive.json("cell", "list")[0]["enforced"] == {
        "memory": 128 << 20,
        "swap": 0,
        "cpu": 200,
        "tasks": 50,
    }
    assert "it reached its memory limit of 128M" in run.finish("python3 -c 'bytes([1]) * (1 << 28)'")[1]
    crowd = hive.sh("for each in $(seq 80); do sleep 600 & done", "--bee", "mia", check=False)
    assert "it reached its limit of 50 tasks" in crowd.stderr
    assert hive.pid() == daemon
