"""Turns a plan into a nurse's order, for each enclosure."""

import os
import re
import shutil
from collections.abc import Iterable
from pathlib import Path

from msgspec.structs import replace

from ocomb import processes
from ocomb.errors import Unavailable
from ocomb.hive.contract import in_bytes
from ocomb.propolis.cell import gate, seccomp, system
from ocomb.propolis.cell.nurse import FILE_FDS, Address, Order
from ocomb.propolis.cell.plan import Plan
from ocomb.propolis.mounts import Bind, Data, Mount


def bwrap(plan: Plan) -> Order:
    host = system.survey()
    uid, gid = system.identity()
    options = [
        *("--unshare-all", "--unshare-user", "--die-with-parent", "--new-session", "--cap-drop", "ALL"),
        *("--uid", str(uid), "--gid", str(gid), "--hostname", system.HOSTNAME),
        *("--seccomp", str(FILE_FDS[2]), "--proc", "/proc", "--dev", "/dev", "--chdir", "/"),
        *(word for path in host.programs for word in ("--ro-bind", path, path)),
        *(word for path, real in host.links.items() for word in ("--symlink", real, path)),
    ]
    return Order(
        argv=[find_program("bwrap"), "--args", str(FILE_FDS[1]), *gate.COMMAND],
        env={},
        files=[gate.script(plan), os.fsencode("".join(f"{word}\0" for word in options)), seccomp.program()],
        listen=ways_out(plan),
        mounts=[*host.mounts, *system.own_files(), *plan.mounts],
        scratch_size=scratch_size(plan),
        console=plan.terminal,
    )


def none(plan: Plan, scratch: Path) -> Order:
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
    return Order(gate.COMMAND, {}, [gate.script(on_host)], _addresses(plan, [plan.doors.gateway_port]))


def _place(mount: Mount, scratch: Path) -> Path:
    if isinstance(mount, Bind):
        return mount.source
    if isinstance(mount, Data):
        return scratch / mount.target.relative_to("/")
    raise Unavailable("the `none` enclosure has no overlay", 'set `staging = "copy"` in hive.toml')


def ways_out(plan: Plan) -> list[Address]:
    ports = [plan.doors.gateway_port, plan.doors.proxy_port, *plan.local_ports]
    return _addresses(plan, dict.fromkeys(ports))


def _addresses(plan: Plan, ports: Iterable[int]) -> list[Address]:
    return [f"\0{plan.doors.channel}", *(("127.0.0.1", port) for port in ports)]


def scratch_size(plan: Plan) -> int:
    """Temporary files live in memory, so its limit holds for them even where there is no cgroup."""
    return min(in_bytes(plan.limits.memory), 2**60)


def find_program(name: str) -> str:
    if found := shutil.which(name, path=processes.SYSTEM_PATH):
        return found
    raise Unavailable(f"{name} was not found", "`ocomb doctor` says what to install")
