"""Usage: python -m ocomb.daemon HIVE"""

import asyncio
import ctypes
import gc
import logging
import os
import resource
import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from subprocess import DEVNULL, PIPE

import sdnotify

from ocomb import dbusnext, processes
from ocomb.daemon.journal import Journal
from ocomb.daemon.pin import pinned
from ocomb.errors import BadSettings, Conflict, Refusal, Unavailable
from ocomb.hive.layout import Layout, has_user_manager, hives_folder
from ocomb.propolis.locks import holding

PR_SET_DUMPABLE = 4
MAX_DESCRIPTORS = 65_536


def main() -> int:
    _guard_memory()
    layout = Layout(hives_folder() / sys.argv[1])
    journal = Journal(layout.name, native=has_user_manager())
    logging.basicConfig(level=logging.INFO, format="%(message)s", handlers=[journal])
    manager = sdnotify.SystemdNotifier()
    try:
        with ExitStack() as stack:
            stack.enter_context(_sole_daemon(layout))
            stack.enter_context(pinned(layout))
            address = None if has_user_manager() else stack.enter_context(_private_bus(layout))
            asyncio.run(_serve(layout, address, manager, journal))
    except Refusal as refusal:
        logging.error("%s", refusal.message, extra={"OCOMB_HINT": refusal.hint})
        manager.notify("STATUS=" + refusal.message.encode("unicode_escape").decode())
        return refusal.exit_code
    return 0


async def _serve(
    layout: Layout, address: str | None, manager: sdnotify.SystemdNotifier, journal: Journal
) -> None:
    # Only now, so that they come from the pinned copy.
    from ocomb.bus import notifications
    from ocomb.bus.service import Service
    from ocomb.daemon.insomnia import Insomnia
    from ocomb.dashboard import Dashboard
    from ocomb.queen.queen import Queen

    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    bus = await dbusnext.connect(address)
    queen = Queen(layout, None if address else bus)
    journal.mask = queen.vault.mask
    Service(bus, queen)
    queen.open_dashboard = Dashboard(queen).link
    notifications.attach(bus, queen)
    Insomnia(queen)
    queen.missions.engine = not layout.no_engine().exists()
    layout.no_engine().unlink(missing_ok=True)
    await queen.wake()
    owned = await bus.request_name(layout.bus_name, dbusnext.NameFlag.DO_NOT_QUEUE)
    if owned != dbusnext.RequestNameReply.PRIMARY_OWNER:
        raise Conflict(f"another program has the bus name {layout.bus_name}")
    gc.freeze()
    manager.notify("READY=1")
    logging.info("hive %s is awake", layout.name)

    # Without its bus the daemon is of no use, and systemd will start a new one.
    disconnected = queen.tasks.start(bus.wait_for_disconnect())  # type: ignore[no-untyped-call]
    disconnected.add_done_callback(lambda _: stop.set())
    if interval := int(os.environ.get("WATCHDOG_USEC", 0)):
        queen.tasks.start(_pulse(manager, interval / 2e6))
    await stop.wait()
    manager.notify("STOPPING=1")
    await queen.close()
    if not bus.connected:
        raise Unavailable("the session bus went away")


async def _pulse(manager: sdnotify.SystemdNotifier, seconds: float) -> None:
    while True:
        manager.notify("WATCHDOG=1")
        await asyncio.sleep(seconds)


def _guard_memory() -> None:
    """The vault is open in here: no core dump, and no ptrace by the user's other processes."""
    ctypes.CDLL(None).prctl(PR_SET_DUMPABLE, 0, 0, 0, 0)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, MAX_DESCRIPTORS), most))


@contextmanager
def _sole_daemon(layout: Layout) -> Iterator[None]:
    if not layout.propolis.is_dir():
        raise BadSettings(f"there is no hive at {layout.root}", f"ocomb hive init {layout.name}")
    with holding(layout.daemon_lock, busy=Conflict(f"hive {layout.name} is already awake")):
        yield


@contextmanager
def _private_bus(layout: Layout) -> Iterator[str]:
    address = layout.bus_address()
    argv = [
        "setpriv",
        "--pdeathsig=KILL",
        "dbus-daemon",
        "--session",
        "--print-address",
        "--address",
        address,
    ]
    with processes.start(argv, stdio=(DEVNULL, PIPE, None)) as server:
        try:
            if not (server.stdout and server.stdout.readline()):
                raise Unavailable("dbus-daemon did not start", "install the package dbus")
            yield address
        finally:
            server.terminate()


if __name__ == "__main__":
    sys.exit(main())
