"""Language toolchains under the keeper's home, shown read-only to a cell.

Their folders also hold tokens (`credentials.toml`, `npmrc`), so of a known toolchain only the
parts named here are mounted. Any other path is taken for a plain prefix, with programs in `bin`.
"""

import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path

from msgspec import Struct

from ocomb.propolis.mounts import Bind, Data, Mount


class _Kit(Struct, frozen=True):
    parts: Iterable[Path]
    programs: Iterable[Path] = ()
    env: dict[str, str] = {}
    hidden: Iterable[Path] = ()


def _pyenv(root: Path) -> _Kit:
    parts = (root / name for name in ("bin", "libexec", "plugins", "pyenv.d", "shims", "version", "versions"))
    hidden = root.glob("versions/*/pip.conf")
    return _Kit(parts, [root / "shims", root / "bin"], {"PYENV_ROOT": str(root)}, hidden)


def _nvm(root: Path) -> _Kit:
    programs = [version / "bin" for version in _default_node(root)]
    return _Kit([root / "versions"], programs, hidden=root.glob("versions/node/*/etc/npmrc"))


def _default_node(root: Path) -> list[Path]:
    """The newest version that nvm's `default` alias allows, or else the newest of all."""
    wanted = "default"
    for _ in range(8):
        if (alias := root / "alias" / wanted).is_file():
            wanted = alias.read_text(errors="replace").strip()
    installed = sorted(
        root.glob("versions/node/v*"), key=lambda path: [*map(int, re.findall(r"\d+", path.name))]
    )
    allowed = [path for path in installed if f"{path.name}.".startswith(f"v{wanted.removeprefix('v')}.")]
    return (allowed or installed)[-1:]


def _cargo(root: Path) -> _Kit:
    """CARGO_HOME stays in the cell's own HOME, where cargo can keep what it downloads."""
    return _Kit([root / "bin"], [root / "bin"])


def _rustup(root: Path) -> _Kit:
    return _Kit([root], env={"RUSTUP_HOME": str(root)})


def _uv(program: Path) -> _Kit:
    return _Kit([program, program.with_name("uvx")], [program.parent])


def _uv_pythons(root: Path) -> _Kit:
    return _Kit([root], env={"UV_PYTHON_INSTALL_DIR": str(root)})


def _prefix(root: Path) -> _Kit:
    return _Kit([root], [root / "bin"])


_KNOWN: dict[str, Callable[[Path], _Kit]] = {
    ".pyenv": _pyenv,
    ".nvm": _nvm,
    ".config/nvm": _nvm,
    ".cargo": _cargo,
    ".rustup": _rustup,
    ".local/bin/uv": _uv,
    ".local/share/uv/python": _uv_pythons,
}


def find(home: Path) -> list[Path]:
    return [home / place for place in _KNOWN if os.path.exists(home / place)]


def provide(paths: Iterable[Path | str]) -> tuple[list[Mount], list[str], dict[str, str]]:
    """The mounts, PATH entries and variables that make `paths` work. One that is gone is left out."""
    mounts: list[Mount] = []
    search: list[str] = []
    env: dict[str, str] = {}
    for path in filter(os.path.exists, (Path(each).expanduser() for each in paths)):
        kit = next((make for place, make in _KNOWN.items() if path.match(place)), _prefix)(path)
        mounts += [Bind(part, part) for part in kit.parts if os.path.exists(part)]
        mounts += [Data(b"", file) for file in kit.hidden if file.is_file()]
        search += [str(folder) for folder in kit.programs if os.path.isdir(folder)]
        env |= kit.env
    return mounts, search, env
