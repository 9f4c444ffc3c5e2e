"""Make a hive, or remove one. Neither needs the daemon."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ocomb.errors import BadInput, Conflict
from ocomb.files import remove_tree
from ocomb.guard import registry
from ocomb.hive.layout import KEEPER, Layout
from ocomb.propolis.keysources import Source
from ocomb.propolis.seals import Seals
from ocomb.propolis.vault import Vault
from ocomb.queen.settings import edited

TEMPLATES = Path(__file__).parents[1] / "templates"
_HIVE = """\
# The hive's settings: see ocomb(5). After an edit, run `ocomb propolis seal`.
version = 1
"""
_KEEPER = """\
# The badges and limits of `ocomb run`. To change them: `ocomb bee edit keeper`.
version = 1
bright = "command"
"""


def check_site(layout: Layout, honey: Path | None) -> None:
    if os.path.lexists(layout.root):
        raise Conflict(
            f"{layout.root} already exists", f"choose another name, or `ocomb hive remove {layout.name}`"
        )
    if honey and Path.home().resolve().is_relative_to(honey):
        raise BadInput(
            f"{honey} holds your whole home, which no cell may see", "name the project's own folder"
        )
    if honey and honey.is_relative_to(layout.root.parent.resolve()):
        raise BadInput(f"{honey} is among the hives' own files", "name the project's own folder")
    if honey and any("\udc80" <= character <= "\udcff" for character in str(honey)):
        raise BadInput(f"the name {honey} is not UTF-8, so the settings cannot hold it", "rename the folder")


def found(
    layout: Layout,
    honey: Path | None,
    toolchains: Sequence[Path],
    source: Source,
    passphrase: str | None,
    template: str | None = None,
) -> None:
    """With no `honey`, the hive gets an empty one of its own. A failure leaves nothing behind."""
    check_site(layout, honey)
    layout.root.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    layout.root.mkdir(mode=0o700)
    try:
        seals = Seals(layout, Vault.create(layout, source, passphrase))
        if honey is None:
            (layout.root / "honey").mkdir()
        settings = {"honey": str(honey or "honey"), "toolchains": [str(path) for path in toolchains]}
        seals.write(layout.settings, edited(_HIVE, settings))
        seals.write(layout.bee_settings(KEEPER), _KEEPER.encode())
        for file in (TEMPLATES / template / "bees").glob("*.*") if template else ():
            seals.write(layout.bees / file.name, file.read_bytes())
        registry.create(layout.capabilities)
    except BaseException:
        with suppress(OSError):
            remove(layout)
        raise


def remove(layout: Layout) -> None:
    Vault(layout).destroy()
    remove_tree(layout.root)
