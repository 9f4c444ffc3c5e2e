"""The podman enclosure: rootless, with no network and no cgroup of its own, so the cell's scope holds it."""

import asyncio
import os
from pathlib import Path

from ocomb import processes
from ocomb.errors import NotFound, Unavailable
from ocomb.propolis.cell import enclosures, gate, seccomp, system
from ocomb.propolis.cell.nurse import GATE_FD, SCRIPT_FD, Order, Walls
from ocomb.propolis.cell.plan import Plan
from ocomb.propolis.mounts import Bind
from ocomb.text import harmless

_PROFILE = "seccomp.json"
_INHERITED = ("HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS")

# fmt: off
_WALLS = (
    "--network=none", "--pid=private", "--ipc=private", "--uts=private",
    "--cgroupns=private", "--cgroups=disabled", "--cap-drop=all", "--security-opt=no-new-privileges",
    "--security-opt=label=disable",
)
_NO_EXTRAS = (
    "--entrypoint=", "--http-proxy=false", "--image-volume=ignore", "--log-driver=none", "--no-healthcheck",
    "--no-hosts", "--passwd=false", "--pull=never", "--sdnotify=ignore", "--systemd=false", "--unsetenv-all",
)
# fmt: on


async def order(plan: Plan, scratch: Path) -> tuple[Walls, Order]:
    if os.getuid() == 0:
        raise Unavailable("the podman enclosure is rootless", 'as root, set `enclosure = "bwrap"`')
    # podman keeps its user namespace alive with a process that all the user's containers share.
    # That one must be born outside the cell's scope, and where newuidmap can still gain privilege.
    await _ask("unshare", "true")
    name = f"ocomb-{scratch.name}"
    (profile := scratch / _PROFILE).write_bytes(seccomp.profile())
    (nothing := scratch / "nothing").mkdir()
    host = None if plan.rootfs or plan.image else system.survey()
    uid, gid = system.identity()
    argv = [
        *(*_podman(), "run", "--init", *_WALLS, *_NO_EXTRAS, f"--name={name}", f"--user={uid}:{gid}"),
        # The keeper alone is mapped. `--userns=keep-id` would open the folders above the root to others.
        *(f"--uidmap={uid}:0:1", f"--gidmap={gid}:0:1"),
        *(f"--hostname={system.HOSTNAME}", "--workdir=/", f"--env=PATH={processes.SYSTEM_PATH}"),
        *(f"--security-opt=seccomp={profile}", f"--preserve-fds={SCRIPT_FD - GATE_FD + 1}"),
        *(_root_like(host, scratch / "root") if host else _given_root(plan)),
        # The init makes its child the leader of a group, and a leader cannot start a session.
        *("/bin/sh", "-c", '"$@"; exit', "ocomb", *gate.COMMAND),
    ]
    mounts = [*(host.mounts if host else ()), Bind(nothing, Path("/sys"))]
    return enclosures.walled(Walls(argv, _environment()), plan, mounts)


async def forget(scratch: Path) -> None:
    """Remove podman's record of the container that was ordered with `scratch`, if one was."""
    if (scratch / _PROFILE).exists():
        await _ask("rm", "--force", "--time=0", "--ignore", f"ocomb-{scratch.name}")


def _root_like(host: system.System, root: Path) -> list[str]:
    root.mkdir()
    for path, real in host.links.items():
        link = root / path.lstrip("/")
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(real)
    return [*(f"--volume={path}:{path}:ro" for path in host.programs), "--rootfs", str(root)]


def _given_root(plan: Plan) -> list[str]:
    if not plan.rootfs:
        return ["--", plan.image]
    if not (root := Path(plan.rootfs).expanduser()).is_dir():
        raise NotFound(f"the rootfs {root} is not a folder", "mend `rootfs` in hive.toml")
    return ["--rootfs", "--", f"{root.resolve()}:O"]


def _podman() -> list[str]:
    program = enclosures.find_program("podman")
    return [program, "--cgroup-manager=cgroupfs", "--events-backend=none", "--default-mounts-file=/dev/null"]


def _environment() -> dict[str, str]:
    """containers.conf could add volumes, devices and variables to every container."""
    inherited = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    return {**processes.PLAIN_ENVIRONMENT, **inherited, "CONTAINERS_CONF": os.devnull}


async def _ask(*arguments: str) -> None:
    answer = await asyncio.to_thread(processes.run, [*_podman(), *arguments], env=_environment())
    if answer.returncode:
        raise Unavailable(f"podman failed: {harmless(answer.stderr.strip())}", "`podman info` may say more")
