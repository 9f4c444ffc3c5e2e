"""Start and stop a hive's daemon: through systemd, or detached where there is no user manager."""

import fcntl
import os
import select
import signal
import socket
import sys
import time
from contextlib import suppress
from subprocess import DEVNULL
from typing import Any

from ocomb import kernel, processes
from ocomb.cli.client import Asleep, Hive
from ocomb.cli.progress import progress
from ocomb.errors import Unavailable
from ocomb.hive.layout import Layout, has_user_manager, runtime_folder, session_folder

PATIENCE = 90
# A detached daemon outlives this shell, so it takes only what it needs to find its files and keyring.
_INHERITED = ("HOME", "PATH", "LANG", "TZ", "OCOMB_HOME", "DBUS_SESSION_BUS_ADDRESS", "XDG_", "SSL_CERT_")


def start(layout: Layout) -> None:
    with progress(f"waking hive {layout.name}"):
        started = _start_unit(layout) if has_user_manager() else _start_detached(layout)
    if not started:
        from ocomb.hive.parsing import parse_hive

        parse_hive(layout.settings.read_bytes(), layout.settings)
        log = f"journalctl --user -u {layout.unit}" if has_user_manager() else f"tail {layout.daemon_log}"
        raise Unavailable(f"hive {layout.name} did not start", f"`{log}` says why")


def stop(layout: Layout) -> None:
    with progress(f"stopping hive {layout.name}"):
        if not has_user_manager():
            _stop_detached(layout)
        elif (unit := _unit(layout)).LoadState == b"loaded":
            unit.Stop(b"replace")
            _settled(unit)


def user_bus() -> Any:
    from pystemd.dbuslib import DBus

    os.environ["DBUS_SESSION_BUS_ADDRESS"] = f"unix:path={session_folder()}/bus"
    bus = DBus(user_mode=True)
    try:
        bus.open()
    except Exception as error:
        raise Unavailable(f"the session bus does not answer: {error}", "install dbus-user-session") from None
    return bus


def manager() -> Any:
    from pystemd.systemd1 import Manager

    return Manager(bus=user_bus(), _autoload=True).Manager


def _unit(layout: Layout) -> Any:
    from pystemd.systemd1 import Unit

    return Unit(layout.unit.encode(), bus=user_bus(), _autoload=True).Unit


def _start_unit(layout: Layout) -> bool:
    from ocomb.cli.setup import install_units, register

    register(layout)
    if _unit(layout).LoadState == b"not-found":
        install_units()
    unit = _unit(layout)
    if unit.LoadState != b"loaded":
        raise Unavailable(f"{layout.unit} is {unit.LoadState.decode()}", "run `ocomb setup`")
    unit.Start(b"replace")
    return _settled(unit) == b"active"


def _settled(unit: Any) -> bytes:
    deadline = time.monotonic() + PATIENCE
    while unit.Job[0] and time.monotonic() < deadline:
        time.sleep(0.005)
    return bytes(unit.ActiveState)


def _start_detached(layout: Layout) -> bool:
    """Stand in for systemd: wait for the daemon's READY=1, or for its end."""
    address = runtime_folder() / f"{layout.name}.notify"
    with open(address.with_suffix(".starting"), "wb") as turn:
        fcntl.flock(turn, fcntl.LOCK_EX)
        with suppress(Asleep):
            return bool(Hive(layout).call_if_awake("Status"))
        address.unlink(missing_ok=True)
        env = {name: value for name, value in os.environ.items() if name.startswith(_INHERITED)}
        env |= {"NOTIFY_SOCKET": str(address), "OCOMB_HOME": str(layout.root.parent)}
        with (
            socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notices,
            open(layout.daemon_log, "wb") as log,
        ):
            notices.bind(str(address))
            argv = [sys.executable, "-P", "-m", "ocomb.daemon", layout.name]
            daemon = processes.start(argv, env=env, stdio=(DEVNULL, DEVNULL, log.fileno()), detach=True)
            ended = kernel.pidfd_open(daemon.pid)
            ready, _, _ = select.select([notices.fileno(), ended], [], [], PATIENCE)
            os.close(ended)
            return notices.fileno() in ready and notices.recv(64) == b"READY=1"


def _stop_detached(layout: Layout) -> None:
    with suppress(Asleep, ProcessLookupError):
        daemon = kernel.pidfd_open(Hive(layout).call_if_awake("Status")["pid"])
        kernel.pidfd_send_signal(daemon, signal.SIGTERM)
        if not select.select([daemon], [], [], PATIENCE)[0]:
            kernel.pidfd_send_signal(daemon, signal.SIGKILL)
        os.close(daemon)
