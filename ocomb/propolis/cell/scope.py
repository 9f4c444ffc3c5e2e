"""A cell's systemd scope: asked for over the bus, and believed only as far as its cgroup shows."""

import asyncio
import os
from contextlib import suppress
from pathlib import Path

from ocomb.dbusnext import Message, MessageBus, MessageType, Variant
from ocomb.errors import Unavailable
from ocomb.hive.contract import Limits, in_bytes
from ocomb.propolis.cell.plan import Enforced

_PATIENCE = 30


class Cgroup:
    """Each reading is empty or None where the controller, or the whole cgroup, is missing."""

    def __init__(self, folder: Path | None = None) -> None:
        self._folder = folder

    def read(self, name: str) -> list[str]:
        with suppress(OSError):
            return (self._folder / name).read_text().split() if self._folder else []
        return []

    def write(self, name: str, value: int) -> bool:
        with suppress(OSError):
            return bool(self._folder and (self._folder / name).write_text(str(value)))
        return False

    def number(self, name: str) -> int | None:
        words = self.read(name)
        return int(words[0]) if words and words[0].isdigit() else None

    def counter(self, name: str, key: str) -> int | None:
        words = self.read(name)
        return int(words[words.index(key) + 1]) if key in words else None

    def enforced(self) -> Enforced:
        quota, period = self.read("cpu.max") or ("max", "")
        return Enforced(
            memory=self.number("memory.max"),
            swap=self.number("memory.swap.max"),
            cpu=round(100 * int(quota) / int(period)) if quota.isdigit() else None,
            tasks=self.number("pids.max"),
        )

    def excess(self, limits: Limits) -> str:
        """Which limit the kernel has had to enforce, if any."""
        if self.counter("memory.events", "oom_kill"):
            return f"it reached its memory limit of {limits.memory}"
        if self.counter("pids.events", "max"):
            return f"it reached its limit of {limits.tasks} tasks (processes and threads)"
        return ""


def properties(limits: Limits) -> dict[str, Variant]:
    return {
        "MemoryMax": Variant("t", min(in_bytes(limits.memory), 2**63)),
        "MemorySwapMax": Variant("t", 0),
        "CPUQuotaPerSecUSec": Variant("t", int(limits.cpu[:-1]) * 10_000),
        "TasksMax": Variant("t", min(limits.tasks, 2**22)),
    }


async def enter(bus: MessageBus, hive: str, pid: int, limits: dict[str, Variant]) -> Cgroup:
    """Move `pid` to a new scope with `limits`, which are some `properties`."""
    unit, hive_unit = f"ocomb-{hive}-{os.urandom(6).hex()}.scope", f"ocomb@{hive}.service"
    wishes = limits | {
        "Description": Variant("s", f"A cell of hive {hive}"),
        "PIDs": Variant("au", [pid]),
        "CollectMode": Variant("s", "inactive-or-failed"),
        "TimeoutStopUSec": Variant("t", 3_000_000),
    }
    if is_in(os.getpid(), hive_unit):
        # Units stop in reverse order, so the daemon gets to end its cycles and write their receipts.
        wishes |= {"BindsTo": Variant("as", [hive_unit]), "Before": Variant("as", [hive_unit])}
    try:
        async with asyncio.timeout(_PATIENCE):
            # Before systemd 252.5, scopes know no OOMPolicy, and always continue.
            if await _start(bus, unit, wishes | {"OOMPolicy": Variant("s", "continue")}) and (
                complaint := await _start(bus, unit, wishes)
            ):
                raise _no_scope(complaint)
            pause = 0.001
            while not is_in(pid, unit):
                await asyncio.sleep(pause := pause * 1.2)
        return cgroup_of(pid)
    except (FileNotFoundError, ProcessLookupError):
        raise _no_scope("its first process died, perhaps of its memory limit") from None
    except (OSError, EOFError) as error:
        raise _no_scope(error.args[-1] if error.args else "no answer") from None


def is_in(pid: int, unit: str) -> bool:
    return f"/{unit}\n" in Path(f"/proc/{pid}/cgroup").read_text()


def cgroup_of(pid: int) -> Cgroup:
    _, unified, path = Path(f"/proc/{pid}/cgroup").read_text().rpartition("0::/")
    for root in ("/sys/fs/cgroup", "/sys/fs/cgroup/unified") if unified else ():
        if (folder := Path(root, path.strip())).is_dir():
            return Cgroup(folder)
    return Cgroup()


async def _start(bus: MessageBus, unit: str, wishes: dict[str, Variant]) -> str:
    """systemd's complaint, if it has one."""
    reply = await bus.call(
        Message(
            destination="org.freedesktop.systemd1",
            path="/org/freedesktop/systemd1",
            interface="org.freedesktop.systemd1.Manager",
            member="StartTransientUnit",
            signature="ssa(sv)a(sa(sv))",
            body=[unit, "fail", [list(wish) for wish in wishes.items()], []],
        )
    )
    assert reply
    return str(reply.body[0]) if reply.message_type is MessageType.ERROR else ""


def _no_scope(why: str) -> Unavailable:
    return Unavailable(f"systemd gave the cell no scope: {why}", "`ocomb doctor` checks the user manager")
