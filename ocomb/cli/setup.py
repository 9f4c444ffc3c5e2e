"""`ocomb setup`: what a package would install, for one user who installed ocomb with pip, pipx or uv."""

import os
import re
import sys
from contextlib import suppress
from pathlib import Path

import click

from ocomb.cli import completion, lifecycle
from ocomb.cli.output import say
from ocomb.errors import BadInput, Conflict
from ocomb.files import write_file
from ocomb.hive.layout import Layout, all_hives, has_user_manager, xdg_folder

PACKAGE = Path(__file__).parents[1]
PACKAGED_UNIT = Path("/usr/lib/systemd/user/ocomb@.service")
# These paths and patterns are under the user's data folder.
COMPLETIONS = {
    "bash": "bash-completion/completions/ocomb",
    "fish": "fish/vendor_completions.d/ocomb.fish",
    "zsh": "zsh/site-functions/_ocomb",
}
# Patterns, so that the files of another version go too.
INSTALLED = (
    "systemd/user/ocomb@.service",
    "systemd/user/ocomb-egress*.s*",
    "dbus-1/interfaces/org.opencomb.*.xml",
    "man/man?/ocomb.[157]",
    "man/man1/ocomb-*.1",
    "man/man5/org.opencomb.*.5",
    *COMPLETIONS.values(),
)


@click.command()
@click.option("--remove", is_flag=True, help="Stop every hive and remove these files. Hives are kept.")
def setup(remove: bool) -> None:
    """Install the units, man pages and completions for this user.

    Run it again after moving or upgrading ocomb. Where a package has installed them for everyone, it
    only removes your own copies, which would hide the package's.
    """
    if remove:
        _uninstall()
        say("Removed your units, D-Bus files, man pages and completions. The hives are untouched.")
        return
    _keep_only({} if PACKAGED_UNIT.exists() else _services() | _manuals())
    for layout in all_hives():
        register(layout)
    if PACKAGED_UNIT.exists():
        say(f"A package has installed ocomb, so hives use its units in {PACKAGED_UNIT.parent}.")
    else:
        say(f"Installed the units, D-Bus files, man pages and completions in {xdg_folder('DATA')}.")
    if not has_user_manager():
        say("No systemd user manager is running here, so hives will run detached, without cgroup limits.")


def install_units() -> None:
    """For a hive that starts before anyone has run `ocomb setup`."""
    _install({} if PACKAGED_UNIT.exists() else _services())


def register(layout: Layout) -> None:
    """Tell the unit where the hive is, and let a call to its bus name start it."""
    home = re.sub(r'["\\$`]', r"\\\g<0>", str(layout.root.parent))
    place = os.fsencode(f'OCOMB_HOME="{home}"\n')
    if layout.registration.exists():
        other = _registered_root(layout.registration)
        if other.is_dir() and other.resolve() != layout.root.resolve():
            raise Conflict(f"you already have a hive called {layout.name}, at {other}", "choose another name")
        if layout.registration.read_bytes() == place and _activation_file(layout).exists():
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


def _registered_root(registration: Path) -> Path:
    quoted = os.fsdecode(registration.read_bytes()).partition("=")[2].strip()
    return Path(re.sub(r"\\(.)", r"\1", quoted[1:-1]), registration.stem)


def _uninstall() -> None:
    """Registrations also name the hives that are under another OCOMB_HOME."""
    registered = map(_registered_root, (xdg_folder("CONFIG") / "ocomb").glob("*.env"))
    for root in {*registered, *(layout.root for layout in all_hives())}:
        with suppress(BadInput):
            layout = Layout(root)
            lifecycle.stop(layout)
            unregister(layout)
    if has_user_manager():
        manager = lifecycle.manager()
        for unit, *_ in manager.ListUnitsByPatterns([], [b"ocomb-egress*"]):
            manager.StopUnit(unit, b"replace")
    _keep_only({})


def _services() -> dict[str, bytes]:
    python = re.sub(r'["\\]', r"\\\g<0>", sys.executable).replace("%", "%%")
    units = {
        f"systemd/user/{unit.name}": unit.read_bytes().replace(b"@PYTHON@", os.fsencode(f'"{python}"'))
        for unit in (PACKAGE / "units").iterdir()
    }
    return units | {f"dbus-1/interfaces/{xml.name}": xml.read_bytes() for xml in PACKAGE.glob("dbus/*.xml")}


def _manuals() -> dict[str, bytes]:
    pages = {f"man/man{page.name[-1]}/{page.name}": page.read_bytes() for page in PACKAGE.glob("man/*.[157]")}
    return pages | {name: completion.script(shell).encode() for shell, name in COMPLETIONS.items()}


def _keep_only(files: dict[str, bytes]) -> None:
    data = xdg_folder("DATA")
    for found in [path for pattern in INSTALLED for path in data.glob(pattern)]:
        if str(found.relative_to(data)) not in files:
            found.unlink(missing_ok=True)
    _install(files)


def _install(files: dict[str, bytes]) -> None:
    for name, content in files.items():
        write_file(xdg_folder("DATA") / name, content, mode=0o644)
    if has_user_manager():
        lifecycle.manager().Reload()


def _activation_file(layout: Layout) -> Path:
    return xdg_folder("DATA") / "dbus-1/services" / f"{layout.bus_name}.service"
