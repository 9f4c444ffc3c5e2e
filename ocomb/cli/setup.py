"""`ocomb setup`: this user's systemd units and D-Bus files."""

import os
import re
import sys
from pathlib import Path

import click

from ocomb.cli import lifecycle
from ocomb.cli.output import say
from ocomb.errors import Conflict
from ocomb.files import write_file
from ocomb.hive.layout import Layout, all_hives, has_user_manager, xdg_folder

PACKAGE = Path(__file__).parents[1]


@click.command()
@click.option("--remove", is_flag=True, help="Stop every hive and remove these files. Hives are kept.")
def setup(remove: bool) -> None:
    """Install the systemd units and D-Bus files for this user.

    Run it again after moving or upgrading ocomb.
    """
    if remove:
        _uninstall()
        say("Removed ocomb's units and D-Bus files. The hives are untouched.")
        return
    install_units()
    for layout in all_hives():
        register(layout)
    say(f"Installed the units in {_unit_folder()} and the D-Bus files in {_bus_folder()}.")
    if not has_user_manager():
        say("No systemd user manager is running here, so hives will run detached, without cgroup limits.")


def install_units() -> None:
    python = re.sub(r'["\\]', r"\\\g<0>", sys.executable).replace("%", "%%")
    for source, target in _installed_files().items():
        write_file(target, source.read_text("utf-8").replace("@PYTHON@", f'"{python}"').encode(), mode=0o644)
    _reload_manager()


def register(layout: Layout) -> None:
    """Tell the unit where the hive is, and let a call to its bus name start it."""
    home = re.sub(r'["\\$`]', r"\\\g<0>", str(layout.root.parent))
    place = os.fsencode(f'OCOMB_HOME="{home}"\n')
    if layout.registration.exists():
        known = layout.registration.read_bytes()
        other = Path(re.sub(r"\\(.)", r"\1", os.fsdecode(known).partition("=")[2][1:-2])) / layout.name
        if other.is_dir() and other.resolve() != layout.root.resolve():
            raise Conflict(f"you already have a hive called {layout.name}, at {other}", "choose another name")
        if known == place and _activation_file(layout).exists():
            return
    write_file(layout.registration, place)
    activation = f"[D-BUS Service]\nName={layout.bus_name}\nExec=/bin/false\nSystemdService={layout.unit}\n"
    write_file(_activation_file(layout), activation.encode(), mode=0o644)
    if has_user_manager():
        bus = b"org.freedesktop.DBus"
        lifecycle.user_bus().call_method(bus, b"/", bus, b"ReloadConfig", [])


def unregister(layout: Layout) -> None:
    enabled = xdg_folder("CONFIG") / "systemd/user/default.target.wants" / layout.unit
    for path in (layout.registration, _activation_file(layout), enabled):
        path.unlink(missing_ok=True)


def _uninstall() -> None:
    for layout in all_hives():
        lifecycle.stop(layout)
        unregister(layout)
    for target in _installed_files().values():
        if (
            target.exists()
            and target.parent == _unit_folder()
            and "@" not in target.name
            and has_user_manager()
        ):
            lifecycle.manager().StopUnit(target.name.encode(), b"replace")
        target.unlink(missing_ok=True)
    _reload_manager()


def _installed_files() -> dict[Path, Path]:
    folders = {"units": _unit_folder(), "dbus": _bus_folder() / "interfaces"}
    return {
        file: folder / file.name for name, folder in folders.items() for file in (PACKAGE / name).iterdir()
    }


def _unit_folder() -> Path:
    return xdg_folder("DATA") / "systemd/user"


def _bus_folder() -> Path:
    return xdg_folder("DATA") / "dbus-1"


def _activation_file(layout: Layout) -> Path:
    return _bus_folder() / "services" / f"{layout.bus_name}.service"


def _reload_manager() -> None:
    if has_user_manager():
        lifecycle.manager().Reload()
