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
import os
import stat
from collections.abc import Sequence
from pathlib import Path

from ocomb.errors import BadInput, Unavailable
from ocomb.propolis.cell import kernel
from ocomb.propolis.mounts import Bind, Data, Mount, Overlay

MOST_PIECES = 10_000

# The workshop's scratch space covers a folder that always exists and is never a source.
_BENCH = "/sys"
_EMPTY = f"{_BENCH}/empty"
_KERNEL_FOLDERS = ("/proc", "/sys", "/dev")


def furnish(cell_mounts: int, mounts: Sequence[Mount], scratch_size: int, as_root: bool) -> None:
    """Attach `mounts` in the namespace `cell_mounts`, and make the rest of its root read-only."""
    workshop = _Workshop(scratch_size)
    ordered = sorted(mounts, key=lambda mount: len(mount.target.parts))
    trees = [workshop.assemble(mount) for mount in ordered]
    kernel.setns(cell_mounts)
    try:
        _attach(ordered, trees)
        for path in ("/", "/dev", *(_owned_by_root() if as_root else ())):
            kernel.mount_setattr(path, kernel.MOUNT_ATTR_RDONLY)
    finally:
        kernel.setns(workshop.namespace)


def _attach(mounts: Sequence[Mount], trees: Sequence[int]) -> None:
    lasting: list[Path] = []
    for mount, tree in zip(mounts, trees, strict=True):
        target = Path(os.path.realpath(mount.target))
        if above := next((folder for folder in lasting if target.is_relative_to(folder)), None):
            if isinstance(mount, Bind) and mount.source == mount.target and not mount.writable:
                continue  # The writable mount has its own view of that very path.
            raise BadInput(f"{mount.target} cannot be mounted inside {above}, which the cell can write")
        if stat.S_ISDIR(os.fstat(tree).st_mode):
            os.makedirs(target, exist_ok=True)
        elif not target.exists():
            os.makedirs(target.parent, exist_ok=True)
            os.mknod(target)
        kernel.move_mount(tree, str(target))
        if _outlives_cell(mount):
            lasting.append(target)


def _outlives_cell(mount: Mount) -> bool:
    return mount.writable if isinstance(mount, Bind) else isinstance(mount, Overlay) and bool(mount.upper)


def _owned_by_root() -> list[str]:
    """With no capability at all, root could still change the host's modes of these."""
    devices = [entry.path for entry in os.scandir("/dev") if stat.S_ISCHR(os.lstat(entry).st_mode)]
    return ["/proc", *devices]


class _Workshop:
    def __init__(self, scratch_size: int) -> None:
        kernel.unshare(kernel.CLONE_NEWNS)
        kernel.mount("/", "/", flags=kernel.MS_REC | kernel.MS_SLAVE)
        kernel.mount("scratch", _BENCH, "tmpfs", options=f"size={scratch_size}")
        os.mkdir(_EMPTY)
        self.namespace = os.open("/proc/self/ns/mnt", os.O_RDONLY)
        self._places = 0

    def assemble(self, mount: Mount) -> int:
        """`mount` as a detached tree."""
        place = self._new_place()
        attributes = kernel.MOUNT_ATTR_NOSUID | kernel.MOUNT_ATTR_NODEV
        match mount:
            case Data():
                Path(place).write_bytes(mount.content)
                os.chmod(place, 0o555 if mount.executable else 0o444)
                attributes |= kernel.MOUNT_ATTR_RDONLY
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


def _check_source(source: Path) -> str:
    real = Path(os.path.realpath(source))
    of_the_kernel = any(map(real.is_relative_to, _KERNEL_FOLDERS)) and not real.is_relative_to("/dev/shm")
    if of_the_kernel or real == real.parent:
        raise BadInput(f"{source} cannot be given to a cell", "name a folder of ordinary files")
    return str(real)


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
