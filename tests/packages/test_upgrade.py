"""An installed ocomb is replaced under a running hive."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from scripted import shell

import ocomb


@pytest.fixture
def installed(tmp_path):
    return Path(shutil.copytree(Path(ocomb.__file__).parent, tmp_path / "site/ocomb"))


def test_a_daemon_needs_nothing_of_the_version_that_it_started_from(hive, installed, model):
    hive.use_model(model)
    hive.ocomb("bee", "add", "mia", "--bright", "openai", "--model", "small")
    hive.ocomb("awake", "stop")
    with open(Path.home() / f".config/ocomb/{hive.name}.env", "a") as environment:
        environment.write(f"PYTHONPATH={installed.parent}\n")
    subprocess.run(["systemctl", "--user", "start", hive.unit], check=True)
    pid = hive.pid()

    for module in installed.rglob("*.py"):
        module.write_text("raise SystemExit('this is the next version')\n")
    # The keyring's helper is a program of its own, and has already run.
    model.says(shell("echo old > version"), "done")
    asked = hive.ask("mia", "write")

    assert asked.returncode == 0, asked.stderr
    assert (hive.honey / "version").read_text() == "old\n"
    assert hive.pid() == pid


def test_the_copy_goes_with_the_daemon(hive):
    copy = Path(os.environ["XDG_RUNTIME_DIR"], f"ocomb/{hive.name}.code")
    hive.ocomb("awake", "start")
    assert (copy / "ocomb/incell/pilot.py").exists()
    hive.ocomb("awake", "stop")
    assert not copy.exists()
