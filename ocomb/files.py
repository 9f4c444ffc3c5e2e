"""The one way to write a file of ocomb's own, and to remove a tree that a cell has touched."""

import os
import stat
from contextlib import suppress
from pathlib import Path

# With fewer bytes free than this, a disk is kept for what must be written.
NEARLY_FULL = 1 << 30
_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


def is_within(path: Path | str, folder: Path | str) -> bool:
    """`Path.is_relative_to` for absolute and normal paths, in a twentieth of its time."""
    return f"{path}/".startswith(f"{folder}".rstrip("/") + "/")


def write_file(path: Path, content: bytes, *, mode: int = 0o600) -> None:
    """Replace `path` atomically and durably. Of two writers at once, one wins whole."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except BaseException:
        draft.unlink(missing_ok=True)
        raise
    sync_folder(path.parent)


def sync_folder(path: Path) -> None:
    folder = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


def remove_tree(path: Path) -> None:
    """Remove `path` if it exists, whatever its depth and modes, and without following a link.

    `shutil.rmtree` stops at a mode 000 folder, and needs a frame and a descriptor for each level.
    """
    try:
        here = os.open(path.parent, os.O_RDONLY | os.O_DIRECTORY)
    except FileNotFoundError:
        return
    levels = [[path.name]]
    try:
        while levels[0]:
            names = levels[-1]
            if not names:
                here = _step(here, "..")
                levels.pop()
                os.rmdir(levels[-1].pop(), dir_fd=here)
                continue
            try:
                with suppress(FileNotFoundError):
                    os.unlink(names[-1], dir_fd=here)
                names.pop()
            except IsADirectoryError:
                os.chmod(names[-1], stat.S_IRWXU, dir_fd=here)
                here = _step(here, names[-1])
                levels.append(os.listdir(here))
    finally:
        os.close(here)


def _step(folder: int, name: str) -> int:
    entered = os.open(name, _FOLDER, dir_fd=folder)
    os.close(folder)
    return entered
