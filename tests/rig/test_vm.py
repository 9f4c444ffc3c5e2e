"""The virtual machine gives what the tests marked `vm` rely on."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.vm


def output(*argv):
    return subprocess.run(argv, check=True, stdout=subprocess.PIPE, text=True).stdout


def test_an_unprivileged_user_has_the_controllers():
    uid = os.getuid()
    manager = Path(f"/sys/fs/cgroup/user.slice/user-{uid}.slice/user@{uid}.service")
    assert uid != 0
    assert Path("/proc/1/comm").read_text() == "systemd\n"
    assert {"cpu", "memory", "pids"} <= set((manager / "cgroup.controllers").read_text().split())


@pytest.mark.parametrize(("limit", "status"), [("32M", -signal.SIGKILL), ("512M", 0)])
def test_a_memory_limit_is_enforced(limit, status):
    scope = ["systemd-run", "--user", "--scope", "--quiet", f"--property=MemoryMax={limit}"]
    assert subprocess.run([*scope, sys.executable, "-c", "b'x' * (64 << 20)"]).returncode == status


def test_the_keyring_is_unlocked():
    from keyring.backends.SecretService import Keyring

    Keyring().set_password("rig", "rig", "kept")
    assert Keyring().get_password("rig", "rig") == "kept"


def test_podman_has_a_range_of_users():
    assert "65536" in output("podman", "unshare", "cat", "/proc/self/uid_map")
