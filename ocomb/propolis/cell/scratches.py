"""The folder that a podman or `none` cell needs on the host, and what a killed daemon leaves of it.

It is not in /tmp, because it also stands for podman's record of the container, which outlasts a reboot.
A lock beside it says that its owner lives.
"""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from ocomb.errors import Conflict, Refusal
from ocomb.files import remove_tree
from ocomb.hive.layout import xdg_folder
from ocomb.propolis.cell import podman
from ocomb.propolis.locks import holding


@asynccontextmanager
async def scratch() -> AsyncIterator[Path]:
    _shelf().mkdir(mode=0o700, parents=True, exist_ok=True)
    lock = _shelf() / f"{os.urandom(6).hex()}.lock"
    with holding(lock):
        try:
            lock.with_suffix("").mkdir(mode=0o700)
            yield lock.with_suffix("")
        finally:
            await _clear(lock)


async def sweep() -> None:
    """Clear up after every owner that has died, whichever hive it served."""
    for lock in list(_shelf().glob("*.lock")):
        with suppress(Conflict, OSError), holding(lock, busy=Conflict("its owner lives")):
            await _clear(lock)


async def _clear(lock: Path) -> None:
    """What cannot be removed now is left for the next sweep."""
    with suppress(Refusal, OSError):
        await podman.forget(lock.with_suffix(""))
        remove_tree(lock.with_suffix(""))
        lock.unlink()


def _shelf() -> Path:
    return xdg_folder("STATE") / "ocomb/cells"
