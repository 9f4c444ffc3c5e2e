import os
import subprocess
import time
from contextlib import suppress

import pytest
import secretstorage
from jeepney.io.blocking import open_dbus_connection

from ocomb.hive.layout import Layout
from ocomb.propolis.audit import AuditLog
from ocomb.propolis.keysources import KeyFile
from ocomb.propolis.seals import Seals
from ocomb.propolis.vault import Vault


@pytest.fixture
def layout(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setenv("OCOMB_HOME", str(tmp_path / "hives"))
    return Layout(tmp_path / "hives/one")


@pytest.fixture
def vault(layout, tmp_path):
    return Vault.create(layout, KeyFile(str(tmp_path / "key")))


@pytest.fixture
def audit(layout, vault):
    return AuditLog(layout, vault)


@pytest.fixture
def seals(layout, vault):
    return Seals(layout, vault)


@pytest.fixture
def secret():
    return "value-" + os.urandom(12).hex()


@pytest.fixture
def own_bus(tmp_path_factory):
    """A session bus on which nothing can be activated, so it has no keyring."""
    folder = tmp_path_factory.mktemp("bus")
    (folder / "conf").write_text(
        f"<busconfig><type>session</type><listen>unix:path={folder}/bus</listen><policy context='default'>"
        "<allow send_destination='*'/><allow receive_sender='*'/><allow own='*'/></policy></busconfig>"
    )
    argv = ["dbus-daemon", f"--config-file={folder}/conf", "--print-address"]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True) as server:
        yield server.stdout.readline().strip()
        server.terminate()


class OwnKeyring:
    """A gnome-keyring apart from the login's, which other tests are using."""

    def __init__(self, bus, home):
        self.bus, self.daemon = bus, None
        self.env = {"DBUS_SESSION_BUS_ADDRESS": bus, "HOME": str(home), "XDG_RUNTIME_DIR": str(home)}

    def unlock(self):
        self.stop()
        argv = ["/usr/bin/gnome-keyring-daemon", "--foreground", "--unlock", "--components=secrets"]
        self.daemon = subprocess.Popen(argv, env=self.env, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL)
        self.daemon.stdin.write(b"tests")
        self.daemon.stdin.close()
        with open_dbus_connection(self.bus) as connection:
            for _ in range(1200):
                with suppress(secretstorage.SecretStorageException):
                    if not secretstorage.Collection(connection).is_locked():
                        return
                time.sleep(0.05)
        pytest.fail("the keyring did not start")

    def lock(self):
        with open_dbus_connection(self.bus) as connection:
            secretstorage.Collection(connection).lock()

    def stop(self):
        if self.daemon:
            self.daemon.terminate()
            self.daemon.wait()


@pytest.fixture
def own_keyring(own_bus, tmp_path_factory):
    keyring = OwnKeyring(own_bus, tmp_path_factory.mktemp("keyring"))
    keyring.unlock()
    yield keyring
    keyring.stop()
