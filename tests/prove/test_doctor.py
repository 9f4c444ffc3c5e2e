import json
import os
import subprocess

import pytest
from hives import git

from ocomb.queen import remedies


def doctor(*wrapper, **env):
    env = {**os.environ, "PATH": os.environ["PATH"].partition(":")[0] + ":/usr/bin", **env}
    done = subprocess.run([*wrapper, "ocomb", "doctor", "--json"], env=env, capture_output=True, text=True)
    assert done.stdout, done.stderr
    return done.returncode, {check["name"]: check for check in json.loads(done.stdout)}


def test_a_sound_machine_passes_and_tracked_secrets_are_named(new_hive, project, tmp_path):
    (project / ".env").write_text("A=1\n")
    git(project, "add", "-f", ".env")
    homes = {"OCOMB_HOME": str(tmp_path / "hives")}
    hive = new_hive(project, env=homes)
    hive.ocomb("awake", "start")
    exit_code, checks = doctor(**homes)
    assert exit_code == 0
    sound = ("user namespaces", "bwrap", "overlay", "folder renames", "user manager", "keyring", "egress")
    assert {checks[name]["grade"] for name in (*sound, "port 18802", "python")} == {"ok"}
    assert checks["linger"]["fix"].startswith("loginctl enable-linger")
    assert checks[f"hive {hive.name}"]["detail"].endswith("cells see them: .env")
    assert os.listdir(tmp_path / "hives") == [hive.name]


def test_without_a_user_manager_cycles_can_still_fly(tmp_path):
    nothing = {"XDG_RUNTIME_DIR": str(tmp_path), "DBUS_SESSION_BUS_ADDRESS": f"unix:path={tmp_path}/bus"}
    exit_code, checks = doctor(OCOMB_HOME=str(tmp_path), **nothing)
    assert exit_code == 0
    assert checks["user manager"]["grade"] == checks["keyring"]["grade"] == "limited"
    assert "--key-file" in checks["keyring"]["fix"]
    assert checks["bwrap"]["grade"] == checks["egress"]["grade"] == "ok"


def test_a_machine_without_user_namespaces_fails(tmp_path):
    forbid = 'echo 0 > /proc/sys/user/max_user_namespaces && exec "$@"'
    wrapper = ["unshare", "--map-current-user", "--keep-caps", "sh", "-c", forbid, "sh"]
    wrapper += ["setpriv", "--ambient-caps=-all", "--inh-caps=-all"]
    exit_code, checks = doctor(*wrapper, OCOMB_HOME=str(tmp_path), XDG_RUNTIME_DIR=str(tmp_path))
    assert (exit_code, checks["user namespaces"]["grade"]) == (1, "failed")
    assert "user.max_user_namespaces=" in checks["user namespaces"]["fix"]


@pytest.mark.slow
def test_installed_brights_run_in_a_cell(tmp_path):
    _, checks = doctor(PATH=os.environ["PATH"], OCOMB_HOME=str(tmp_path))
    assert {checks[name]["grade"] for name in ("claude-code", "codex", "gemini", "opencode")} == {"ok"}


def test_fixes_suit_the_distribution():
    assert remedies.install("libseccomp", ["ubuntu", "debian"]) == "sudo apt install libseccomp2"
    assert remedies.install("bwrap", ["rocky", "rhel", "fedora"]) == "sudo dnf install bubblewrap"
    assert remedies.install("bwrap", ["linux"]) == "install bubblewrap"
    assert "apparmor_parser" in remedies.user_namespaces(lambda name: "1")
