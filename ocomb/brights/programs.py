"""Finds an installed agent CLI, and the least that a cell must see of the host to run it."""

import hashlib
import os
import platform
import re
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from ocomb.brights.bright import Program
from ocomb.errors import NotFound
from ocomb.processes import SYSTEM_PATH
from ocomb.propolis.mounts import Bind

# A daemon's PATH comes from systemd, and has none of what a login shell adds.
_UNDER_HOME = (
    ".local/bin",
    ".opencode/bin",
    ".bun/bin",
    ".npm-global/bin",
    ".npm-packages/bin",
    ".nvm/versions/node/*/bin",
    ".config/nvm/versions/node/*/bin",
    ".local/share/fnm/node-versions/*/installation/bin",
    ".local/share/mise/installs/node/*/bin",
    ".asdf/installs/nodejs/*/bin",
    ".volta/tools/image/node/*/bin",
    ".volta/tools/image/packages/*/bin",
    ".volta/tools/image/packages/@*/*/bin",
)
_SHIM_FOLDERS = ("/shims", "/.volta/bin")


class Install(Struct, frozen=True):
    """`native` is a glob for the real program, which npm puts in a package of its own for each platform."""

    command: str
    package: str
    native: str = ""


def locate(install: Install, program: str, path: str) -> Program:
    found = _find(program or install.command, path)
    if found is None:
        raise NotFound(
            f"{program or install.command} was not found",
            f"install it with `npm install --global {install.package}`, or set the bee's `program`",
        )
    real = found.resolve()
    package = next((up for up in real.parents if up.match(f"node_modules/{install.package}")), None)
    if package and (native := _native(install, package)):
        return _program([native[0]], [native[1]])
    if not _is_for_node(real):
        return _program([real], [package or real])
    node = _find("node", f"{found.parent}:{path}")
    if node is None:
        raise NotFound(f"{install.command} needs Node.js, which was not found", "install Node.js 26 or later")
    return _program([node.resolve(), real], [node.resolve(), package or real])


def _program(argv: list[Path], needed: list[Path]) -> Program:
    stats = [(str(part), found.st_size, found.st_ctime_ns) for part in argv if (found := part.stat())]
    return Program(
        argv=tuple(map(str, argv)),
        mounts=tuple(Bind(part, part) for part in needed if not part.is_relative_to("/usr")),
        fingerprint=hashlib.sha256(repr(stats).encode()).hexdigest()[:16],
    )


def _find(name: str, path: str) -> Path | None:
    candidates = [Path(name).expanduser()] if "/" in name else (folder / name for folder in _folders(path))
    return next((one for one in candidates if one.is_absolute() and _is_program(one)), None)


def _is_program(path: Path) -> bool:
    return os.path.isfile(path) and os.access(path, os.X_OK)


def _folders(path: str) -> Iterator[Path]:
    """A version manager's shim is passed over: it would need the manager, and the keeper's home."""
    yield from (Path(folder) for folder in path.split(":") if not folder.rstrip("/").endswith(_SHIM_FOLDERS))
    for pattern in _UNDER_HOME:
        yield from sorted(Path.home().glob(pattern), key=_version, reverse=True)
    yield from map(Path, SYSTEM_PATH.split(":"))


def _version(folder: Path) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", str(folder))]


def _native(install: Install, package: Path) -> tuple[Path, Path] | None:
    """The program and its package, which lies inside `package` or beside it."""
    if not install.native:
        return None
    pattern = Path(install.native.format(cpu={"x86_64": "x64", "aarch64": "arm64"}.get(platform.machine())))
    depth = len(Path(install.package).parts)
    for modules in (package / "node_modules", package.parents[depth - 1]):
        for program in filter(_is_program, modules.glob(str(pattern))):
            return program.resolve(), modules.joinpath(*pattern.parts[:depth]).resolve()
    return None


def _is_for_node(program: Path) -> bool:
    with program.open("rb") as file:
        return re.match(rb"#!.*\bnode\b", file.readline(200)) is not None
