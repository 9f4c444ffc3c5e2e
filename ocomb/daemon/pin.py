"""Keep a running daemon on one version of ocomb, whatever is installed meanwhile.

The daemon imports modules on first use, starts helpers that import more, and mounts `incell` in each
cell, all long after it has started. So it works from a copy, taken at the start. Libraries are not
copied: each is imported whole, and ocomb accepts any newer one.
"""

import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import ocomb
from ocomb.files import remove_tree
from ocomb.hive.layout import Layout, runtime_folder

_NOT_THE_DAEMONS = ("cli", "dbus", "man", "tui", "units")


@contextmanager
def pinned(layout: Layout) -> Iterator[None]:
    """The caller holds the hive's lock, and has yet to import whatever reads its own `__file__`."""
    installed = Path(ocomb.__path__[0])
    copy = runtime_folder() / f"{layout.name}.code"
    remove_tree(copy)
    try:
        _copy(installed, copy / "ocomb")
        sys.path.insert(0, str(copy))
        for name, module in list(sys.modules.items()):
            if name.partition(".")[0] == "ocomb" and hasattr(module, "__path__"):
                module.__path__ = [str(copy.joinpath(*name.split(".")))]
        yield
    finally:
        remove_tree(copy)


def _copy(source: Path, target: Path) -> None:
    """Files keep their times, by which bytecode is trusted. Folders stay ours to empty."""
    target.mkdir(parents=True)
    for entry in source.iterdir():
        if not entry.is_dir():
            shutil.copy2(entry, target)
        elif entry.name not in _NOT_THE_DAEMONS:
            _copy(entry, target / entry.name)
