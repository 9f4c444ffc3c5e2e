"""Gives a waiting cell its mounts. This runs in the nurse, as owner of the cell's namespaces.

Each mount is first assembled in a workshop, a private copy of the host's mount namespace, and then
carried into the cell as a detached tree. Three rules:

- A read-only mount does not stop `connect`, but an overlay does: the kernel finds a socket by its
  inode, and an overlay has inodes of its own. So every read-only folder is an overlay.
- Mount points are made from inside the cell's root, where no link leads to the host, and never
  under a folder whose content outlives the cell (CVE-2026-87766).
- While the root is the cell's, nothing is imported or run: the files there are not to be trusted.
"""

import errno
import fcntl
import os
import stat
from collections.abc import Iterable, Sequence
from pathlib import Path

from ocomb import kernel
from ocomb.errors import BadInput, Unavailable
from ocomb.files import is_within
from ocomb.propolis.mounts import Bind, Data, Device, Mount, Overlay

MOST_PIECES = 10_000

# The workshop's scratch space covers a folder that always exists and is never a source.
_BENCH = "/sys"
_EMPTY = f"{_BENCH}/empty"
_KERNEL_FOLDERS = ("/proc", "/sys", "/dev")


class Workshop:
    """To open it is to join the user and network namespaces of the process `gate`, for good."""

    def __init__(self, gate: int, scratch_size: int) -> None:
        self._as_root = os.getuid() == 0
        network, self._cell = (os.open(f"/proc/{gate}/ns/{kind}", os.O_RDONLY) for kind in ("net", "mnt"))
        kernel.setns(fcntl.ioctl(network, kernel.NS_GET_USERNS))
        kernel.setns(network)
        kernel.unshare(kernel.CLONE_NEWNS)
        kernel.mount("/", "/", flags=kernel.MS_REC | kernel.MS_SLAVE)
        kernel.mount("scratch", _BENCH, "tmpfs", options=f"size={scratch_size}")
        os.mkdir(_EMPTY)
        self._own = os.open("/proc/self/ns/mnt", os.O_RDONLY)
        self._trees: list[tuple[Mount, int]] = []
        self._places = 0

    def assemble(self, mounts: Iterable[Mount]) -> None:
        self._trees += ((mount, self._detached(mount)) for mount in mounts)

    def furnish(self) -> None:
        """Attach all that is assembled, and make the rest of the cell's root read-only."""
        kernel.setns(self._cell)
        try:
            _attach(self._trees)
            for path in ("/", "/dev", *(_owned_by_root() if self._as_root else ())):
                kernel.mount_setattr(path, kernel.MOUNT_ATTR_RDONLY)
        finally:
            kernel.setns(self._own)

    def _detached(self, mount: Mount) -> int:
        place = self._new_place()
        attributes = kernel.MOUNT_ATTR_NOSUID | kernel.MOUNT_ATTR_NODEV
        match mount:
            case Data():
                Path(place).write_bytes(mount.content)
                os.chmod(place, 0o555 if mount.executable else 0o444)
                attributes |= kernel.MOUNT_ATTR_RDONLY
            case Device():
                place, attributes = str(mount.source), kernel.MOUNT_ATTR_NOSUID
            case Bind(writable=True):
                place = _check_source(mount.source)
            case Bind():
                self._show(_check_source(mount.source), place)
                attributes |= kernel.MOUNT_ATTR_RDONLY
            case Overlay(lowers=()):
                os.mkdir(place)
                os.chmod(place, 0o1777)
            case Overlay():
                self._stack(mount, place)
        return kernel.open_tree(place, attributes)

    def _new_place(self) -> str:
        self._places += 1
        if self._places > MOST_PIECES:
            raise Unavailable(
                f"a read-only folder takes no overlay, and has over {MOST_PIECES:,} entries to mount singly",
                "name a smaller folder",
            )
        return f"{_BENCH}/{self._places}"

    def _stack(self, overlay: Overlay, place: str) -> None:
        upper, work = overlay.upper or self._new_place(), overlay.work or self._new_place()
        for folder in (place, upper, work):
            os.makedirs(folder, exist_ok=True)
        try:
            _mount_overlay(place, lowerdir=overlay.lowers[::-1], upperdir=[upper], workdir=[work])
        except OSError as error:
            raise Unavailable(
                f"{overlay.target} cannot be overlaid: {error.strerror}",
                'set `staging = "copy"` in hive.toml',
            ) from None

    def _show(self, source: str, place: str) -> None:
        """Make `source` appear at `place` with no live socket, pipe or device, now or later."""
        mode = os.lstat(source).st_mode
        if stat.S_ISLNK(mode):
            os.symlink(os.readlink(source), place)
        elif stat.S_ISDIR(mode):
            os.mkdir(place)
            self._show_folder(source, place)
        else:
            os.mknod(place)
            if stat.S_ISREG(mode):
                kernel.mount(source, place, flags=kernel.MS_BIND)

    def _show_folder(self, source: str, place: str) -> None:
        try:
            _mount_overlay(place, lowerdir=[source, _EMPTY])
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.ENODEV, errno.EPERM):
                raise
            # There is a mount beneath it, or its file system takes no overlay: go entry by entry.
            for name in os.listdir(source) if os.access(source, os.R_OK | os.X_OK) else ():
                self._new_place()
                self._show(f"{source}/{name}", f"{place}/{name}")


def _attach(trees: Iterable[tuple[Mount, int]]) -> None:
    lasting: list[str] = []
    for mount, tree in sorted(trees, key=lambda pair: len(pair[0].target.parts)):
        target = os.path.realpath(mount.target)
        if above := next((folder for folder in lasting if is_within(target, folder)), None):
            if isinstance(mount, Bind) and mount.source == mount.target and not mount.writable:
                continue  # The writable mount has its own view of that very path.
            raise BadInput(f"{mount.target} cannot be mounted inside {above}, which the cell can write")
        if not os.access(target, os.F_OK):
            if not os.access(parent := os.path.dirname(target), os.F_OK):
                os.makedirs(parent)
            (os.mkdir if stat.S_ISDIR(os.fstat(tree).st_mode) else os.mknod)(target)
        kernel.move_mount(tree, target)
        if _outlives_cell(mount):
            lasting.append(target)


def _outlives_cell(mount: Mount) -> bool:
    return mount.writable if isinstance(mount, Bind) else isinstance(mount, Overlay) and bool(mount.upper)


def _owned_by_root() -> list[str]:
    """With no capability at all, root could still change the host's modes of these."""
    devices = [entry.path for entry in os.scandir("/dev") if stat.S_ISCHR(os.lstat(entry).st_mode)]
    return ["/proc", *devices]


def _check_source(source: Path) -> str:
    real = os.path.realpath(source)
    if real == "/" or (
        any(is_within(real, top) for top in _KERNEL_FOLDERS) and not is_within(real, "/dev/shm")
    ):
        raise BadInput(f"{source} cannot be given to a cell", "name a folder of ordinary files")
    return real


def _mount_overlay(place: str, **layers: Sequence[Path | str]) -> None:
    """Layers are named by descriptor, because overlayfs gives a meaning to `,` and `:` in a path."""
    opened = {role: [os.open(path, os.O_PATH) for path in paths] for role, paths in layers.items()}
    options = [f"{role}=" + ":".join(f"/proc/self/fd/{fd}" for fd in fds) for role, fds in opened.items()]
    if "upperdir" in layers:
        options.append("volatile")  # Or each copy-up waits for the disk. Only a harvest need be durable.
    try:
        kernel.mount("overlay", place, "overlay", options=",".join([*options, "userxattr"]))
    finally:
        for fds in opened.values():
            for fd in fds:
                os.close(fd)
