"""A cell's environment is built, never inherited. Of the keeper it carries a name for git's commits."""

import os
import pwd
from collections.abc import Sequence
from pathlib import Path

from ocomb import processes
from ocomb.errors import Unavailable
from ocomb.gateway import service_url
from ocomb.hive.contract import Contract
from ocomb.hive.layout import xdg_folder
from ocomb.propolis.cell.plan import Doors
from ocomb.propolis.mounts import Data

GIT_SETTINGS = Path("/ocomb/gitconfig")
_SHARED_GIT_KEYS = r"^(user\.(name|email)|init\.defaultbranch|pull\.rebase|core\.autocrlf)$"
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


class GitIdentity:
    """A few harmless keys of the keeper's git settings, asked of git again only when its files change."""

    def __init__(self) -> None:
        self._files = {Path.home() / ".gitconfig", xdg_folder("CONFIG") / "git/config"}
        self._known: tuple[object, Data] | None = None

    def current(self, honey: Path) -> Data | None:
        return self._known[1] if self._known and self._known[0] == self._stamp(honey) else None

    def read(self, honey: Path) -> Data:
        """Blocks. It asks in the honey, because the keeper's name may depend on the folder."""
        stamp, text = self._stamp(honey), _GIT_IN_FOREGROUND
        env = {
            **processes.PLAIN_ENVIRONMENT,
            "HOME": str(Path.home()),
            "XDG_CONFIG_HOME": str(xdg_folder("CONFIG")),
        }
        argv = [
            "git",
            "config",
            "--global",
            "--includes",
            "-z",
            "--show-origin",
            "--get-regexp",
            _SHARED_GIT_KEYS,
        ]
        try:
            words = os.fsdecode(processes.run(argv, env=env, cwd=honey).stdout).split("\0")
        except Unavailable:
            words = [""]
        for origin, setting in zip(words[:-1:2], words[1::2], strict=True):
            self._files.add(Path(origin.removeprefix("file:")))
            key, _, value = setting.partition("\n")
            quoted = value.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
            text += '[{}]\n{} = "{}"\n'.format(*key.split("."), quoted)
        self._known = stamp, Data(os.fsencode(text), GIT_SETTINGS)
        return self._known[1]

    def _stamp(self, honey: Path) -> object:
        return honey, {file: file.stat().st_ctime_ns for file in list(self._files) if file.exists()}
