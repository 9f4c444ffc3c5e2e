"""Where a hive keeps things, and what it is called on the bus and in systemd."""

import os
import re
import stat
from pathlib import Path

from ocomb.errors import BadInput, NotFound, Unavailable

KEEPER = "keeper"
SWARMLET = "swarmlet-"
_NAME = r"[a-z][a-z0-9-]{0,31}"


def check_name(name: str, kind: str) -> str:
    """Such a name is valid unescaped as a file, a unit instance and (with `_` for `-`) a bus name."""
    if not re.fullmatch(_NAME, name):
        raise BadInput(
            f"{name!r} is not a valid {kind} name",
            "use up to 32 lower-case letters, digits and hyphens, starting with a letter",
        )
    return name


def swarmlet_name(stem: str) -> str:
    return SWARMLET + re.sub(r"[^a-z0-9]+", "-", stem.lower())[: 32 - len(SWARMLET)]


def hives_folder() -> Path:
    return Path(os.environ.get("OCOMB_HOME") or "~/.home").expanduser().absolute()


def xdg_folder(kind: str) -> Path:
    """The keeper's CONFIG, DATA or STATE folder."""
    default = {"CONFIG": ".config", "DATA": ".local/share", "STATE": ".local/state"}[kind]
    return Path(os.environ.get(f"XDG_{kind}_HOME") or Path.home() / default)


def session_folder() -> Path:
    return Path(os.environ.get("XDG_RUNTIME_DIR") or f"/run/user/{os.getuid()}")


def has_user_manager() -> bool:
    return os.path.exists(session_folder() / "systemd/private")


def runtime_folder() -> Path:
    """This user's private folder for sockets."""
    folder = session_folder() / "ocomb" if has_user_manager() else Path(f"/tmp/ocomb-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    found = folder.lstat()
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid() or found.st_mode & 0o077:
        raise Unavailable(f"{folder} is not a private folder of yours", f"remove {folder}")
    return folder


class Layout:
    """The paths and names of one hive. It reads nothing."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.name = check_name(root.name, "hive")
        self.unit = f"ocomb@{self.name}.service"
        self.bus_name = f"org.opencomb.Hive.{self.name.replace('-', '_')}"
        self.settings = root / "hive.toml"
        self.bees = root / "bees"
        self.capabilities = root / "capabilities.sqlite"
        self.homes = root / ".home"
        self.propolis = root / ".propolis"
        self.state = self.propolis / "state.sqlite"
        self.concordances = self.propolis / "concordances"
        self.harvests = self.propolis / "harvests"
        self.daemon_lock = self.propolis / "daemon.lock"
        self.daemon_log = self.propolis / "daemon.log"
        self.registration = xdg_folder("CONFIG") / "ocomb" / f"{self.name}.env"

    def bus_address(self) -> str:
        """The session bus, or the hive's private one where there is no user manager."""
        if not has_user_manager():
            return f"unix:path={runtime_folder()}/{self.name}.bus"
        return f"unix:path={session_folder()}/bus"

    def no_engine(self) -> Path:
        """Left for the daemon by `awake start --no-engine`, since a unit's start takes no argument."""
        return runtime_folder() / f"{self.name}.no-engine"

    def honey(self, setting: str) -> Path:
        return (self.root / os.path.expanduser(setting)).resolve()

    def bee_settings(self, bee: str) -> Path:
        return self.bees / f"{check_name(bee, 'bee')}.toml"

    def beacons(self, bee: str) -> Path:
        return self.bees / f"{check_name(bee, 'bee')}.md"

    def home(self, bee: str, *, public: bool = False) -> Path:
        """A public bee's HOME is apart, so that nothing tainted is there if it turns private."""
        return self.homes / (check_name(bee, "bee") + (".public" if public else ""))


def all_hives() -> list[Layout]:
    folder = hives_folder()
    names = sorted(os.listdir(folder)) if folder.is_dir() else []
    return [Layout(folder / name) for name in names if re.fullmatch(_NAME, name) and _is_hive(folder / name)]


def named_hive(name: str) -> Layout:
    layout = Layout(hives_folder() / check_name(name, "hive"))
    if not _is_hive(layout.root):
        raise NotFound(f"there is no hive {name} in {hives_folder()}", "`ocomb hive list` shows the hives")
    return layout


def _is_hive(folder: Path) -> bool:
    return os.path.isdir(folder / ".propolis")
