"""Turns a plan into a nurse's walls and order, for each enclosure."""

import os
import re
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from ocomb import processes
from ocomb.errors import Unavailable
from ocomb.hive.contract import in_bytes
from ocomb.propolis.cell import gate, seccomp, system
from ocomb.propolis.cell.nurse import FILE_FDS, Address, Order, Walls
from ocomb.propolis.cell.plan import Plan
from ocomb.propolis.mounts import Bind, Data, Device, Mount


def bwrap(plan: Plan) -> tuple[Walls, Order]:
    host = system.survey()
    uid, gid = system.identity()
    options = [
        *("--unshare-all", "--unshare-user", "--die-with-parent", "--new-session", "--cap-drop", "ALL"),
        *("--uid", str(uid), "--gid", str(gid), "--hostname", system.HOSTNAME),
        *("--seccomp", str(FILE_FDS[1]), "--proc", "/proc", "--dev", "/dev", "--chdir", "/"),
        *(word for path in host.programs for word in ("--ro-bind", path, path)),
        *(word for path, real in host.links.items() for word in ("--symlink", real, path)),
    ]
    program = find_program("bwrap")
    walls = Walls(
        argv=(program, "--args", str(FILE_FDS[0]), *gate.COMMAND),
        files=(os.fsencode("".join(f"{word}\0" for word in options)), seccomp.program()),
        edition=os.stat(program).st_ctime_ns,
    )
    return walled(walls, plan, host.mounts)


def walled(walls: Walls, plan: Plan, shown: Iterable[Mount]) -> tuple[Walls, Order]:
    mounts = list(plan.mounts)
    if plan.terminal:
        # ttyname(3) finds it there.
        with suppress(OSError):
            mounts.append(Device(Path(os.ttyname(plan.stdio[0])), Path("/dev/console")))
    ports = dict.fromkeys([plan.doors.gateway_port, plan.doors.proxy_port, *plan.local_ports])
    # Temporary files live in memory, so its limit holds for them even where there is no cgroup.
    scratch_size = min(in_bytes(plan.limits.memory), 2**60)
    return (
        walls._replace(system=(*shown, *system.own_files()), scratch_size=scratch_size),
        Order(gate.script(plan), _addresses(plan, ports), mounts),
    )


def none(plan: Plan, scratch: Path) -> tuple[Walls, Order]:
    """Nothing can be mounted, so the plan is made to name the host's paths instead."""
    places = {str(mount.target): str(_place(mount, scratch)) for mount in plan.mounts}
    longest_first = "|".join(map(re.escape, sorted(places, key=len, reverse=True))) or "(?!)"

    def moved(text: str) -> str:
        return re.sub(rf"(?<![\w.-])(?:{longest_first})(?![\w.-])", lambda found: places[found[0]], text)

    for mount in plan.mounts:
        if isinstance(mount, Data):
            file = _place(mount, scratch)
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(os.fsencode(moved(os.fsdecode(mount.content))))
            file.chmod(0o500 if mount.executable else 0o400)
    on_host = replace(
        plan,
        argv=[moved(word) for word in plan.argv],
        cwd=Path(moved(str(plan.cwd))),
        env={name: moved(value) for name, value in plan.env.items()},
    )
    return Walls(gate.COMMAND), Order(gate.script(on_host), _addresses(plan, [plan.doors.gateway_port]))


def _place(mount: Mount, scratch: Path) -> Path:
    if isinstance(mount, Bind):
        return mount.source
    if isinstance(mount, Data):
        return scratch / mount.target.relative_to("/")
    raise Unavailable("the `none` enclosure has no overlay", 'set `staging = "copy"` in hive.toml')


def _addresses(plan: Plan, ports: Iterable[int]) -> list[Address]:
    return [f"\0{plan.doors.channel}", *(("127.0.0.1", port) for port in ports)]


def find_program(name: str) -> str:
    if found := shutil.which(name, path=processes.SYSTEM_PATH):
        return found
    raise Unavailable(f"{name} was not found", "`ocomb doctor` says what to install")
