"""A cell's environment is built, never inherited. Of the keeper it carries a few settings of git's."""

import os
import pwd
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ocomb import processes
from ocomb.errors import Unavailable
from ocomb.gateway import service_url
from ocomb.hive.contract import Contract
from ocomb.hive.layout import xdg_folder
from ocomb.propolis.cell.plan import Doors
from ocomb.propolis.mounts import Data

GIT_SETTINGS = Path("/ocomb/gitconfig")
GIT_IGNORED = Path("/ocomb/gitignore")
_SHARED_GIT_KEYS = r"^(user\.(name|email)|init\.defaultbranch|pull\.rebase|core\.(autocrlf|excludesfile))$"
# Work that git leaves running in the background would be killed with the cell.
_GIT_IN_FOREGROUND = "[gc]\nautoDetach = false\n[maintenance]\nautoDetach = false\n"


def base_environment(
    contract: Contract, doors: Doors, home: Path, programs: Sequence[str], placeholder: str
) -> dict[str, str]:
    # On the host's own loopback, any user could call the gateway.
    password = placeholder if contract.enclosure == "none" else ""
    user = pwd.getpwuid(os.getuid()).pw_name
    services = {
        f"OCOMB_SERVICE_{name.upper().replace('-', '_')}": service_url(name, doors.gateway_port, password)
        for name in contract.badges.services
    }
    return services | {
        "HOME": str(home),
        "USER": user,
        "LOGNAME": user,
        "SHELL": "/bin/bash",
        "LANG": "C.UTF-8",
        "PATH": ":".join([*map(str, programs), processes.SYSTEM_PATH, f"{home}/.local/bin"]),
        "GIT_CONFIG_SYSTEM": str(GIT_SETTINGS),
        "OCOMB_BEE": contract.bee,
        "OCOMB_CYCLE": contract.cycle,
        "OCOMB_CHANNEL": doors.channel,
    }


def programs_in(honey: Path, path: str) -> list[str]:
    """The folders of the keeper's PATH that lie in the honey, such as an activated virtualenv's."""
    folders = (Path(folder).resolve() for folder in path.split(":") if folder.startswith("/"))
    return [str(folder) for folder in folders if folder.is_relative_to(honey)]


class GitIdentity:
    """The keeper's name and ignored files, asked of git again only when its files change."""

    def __init__(self) -> None:
        self._files = {Path.home() / ".gitconfig", xdg_folder("CONFIG") / "git/config"}
        self._known: tuple[object, list[Data]] | None = None

    def current(self, honey: Path) -> list[Data] | None:
        return self._known[1] if self._known and self._known[0] == self._stamp(honey) else None

    def read(self, honey: Path) -> list[Data]:
        """Blocks."""
        stamp, settings, files = self._stamp(honey), self._ask_git(honey), []
        ignored = Path(settings.pop("core.excludesfile", xdg_folder("CONFIG") / "git/ignore")).expanduser()
        if ignored.is_absolute() and not ignored.is_relative_to(honey):
            self._files.add(ignored)
            with suppress(OSError):
                files.append(Data(ignored.read_bytes(), GIT_IGNORED))
                settings["core.excludesfile"] = str(GIT_IGNORED)
        text = _GIT_IN_FOREGROUND
        for key, value in settings.items():
            quoted = value.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
            text += '[{}]\n{} = "{}"\n'.format(*key.split("."), quoted)
        self._known = stamp, [*files, Data(os.fsencode(text), GIT_SETTINGS)]
        return self._known[1]

    def _ask_git(self, honey: Path) -> dict[str, str]:
        """In the honey, since a name may depend on the folder. `--global` would read one file of the two."""
        env = {
            **processes.PLAIN_ENVIRONMENT,
            "HOME": str(Path.home()),
            "XDG_CONFIG_HOME": str(xdg_folder("CONFIG")),
        }
        argv = ["git", "config", "-z", "--show-scope", "--show-origin", "--get-regexp", _SHARED_GIT_KEYS]
        try:
            words = os.fsdecode(processes.run(argv, env=env, cwd=honey).stdout).split("\0")[:-1]
        except Unavailable:
            words = []
        settings = {}
        for scope, origin, setting in zip(words[::3], words[1::3], words[2::3], strict=True):
            if scope in ("system", "global"):
                self._files.add(Path(origin.removeprefix("file:")))
                key, _, value = setting.partition("\n")
                settings[key] = value
        return settings

    def _stamp(self, honey: Path) -> object:
        return honey, {file: file.stat().st_ctime_ns for file in list(self._files) if os.path.exists(file)}
