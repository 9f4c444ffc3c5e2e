"""Only sealed instructions fly.

A file's minisign sidecar proves that the hive once sealed those bytes under that name. It cannot
prove that they are the latest, or that no file is missing: the signed index does, by listing the hash
of every sealed file and sidecar. The index's serial is anchored, so an older index shows as well.

Nothing here changes a file that the keeper has edited.
"""

import os
import stat
from contextlib import suppress
from pathlib import Path
from typing import Literal
from urllib.parse import quote, unquote

import msgspec
from msgspec import Struct

from ocomb.errors import BadInput, BrokenSeal, Conflict
from ocomb.files import write_file
from ocomb.hive.layout import Layout
from ocomb.propolis.anchor import Anchor, SealsMark
from ocomb.propolis.audit import AuditLog
from ocomb.propolis.locks import holding
from ocomb.propolis.quarantine import Quarantine
from ocomb.propolis.signatures import PublicKey, digest
from ocomb.propolis.vault import Vault
from ocomb.text import harmless

LARGEST_FILE = 8 << 20
HINT = "if the change is yours, run `ocomb propolis seal`"

_PURPOSE = "seals"
_SIDECAR = ".minisig"


class _Seal(Struct, frozen=True):
    sha256: str
    sidecar: str


class _Index(Struct, frozen=True):
    version: Literal[1]
    serial: int
    files: dict[str, _Seal]


class _SignedIndex(Struct, frozen=True):
    index: msgspec.Raw
    signature: bytes


class Pending(Struct, frozen=True):
    """A file that is not as it was sealed. Either text is None where there is no such file."""

    path: Path
    name: str
    fault: str
    content: bytes | None
    sealed: bytes | None


class Seals:
    def __init__(self, layout: Layout, vault: Vault) -> None:
        self.quarantine = Quarantine(layout, vault)
        self._layout = layout
        self._vault = vault
        self._anchor = Anchor(layout)
        self._audit = AuditLog(layout, vault)
        self._lock_file = layout.propolis / "seals.lock"
        self._index_file = layout.propolis / "seals.json"
        self._texts = layout.propolis / "sealed"
        self._verified: tuple[bytes, PublicKey, _Index] | None = None

    def read(self, path: Path) -> bytes | None:
        """The bytes that were verified, or None for a file that is neither there nor sealed."""
        with holding(self._lock_file, shared=True):
            content, fault = self._inspect(path, self._index())
        if not fault:
            return content
        with holding(self._lock_file):
            self.quarantine.keep(self._name(path), fault, content or b"")
        raise BrokenSeal(f"{self._name(path)} {fault}", HINT)

    def paths(self, under: Path | None = None) -> list[Path]:
        """Every file that is sealed or ought to be. To read them all is to notice one that was removed."""
        with holding(self._lock_file, shared=True):
            found = self._paths(self._index())
        return [path for path in found if under is None or path.is_relative_to(under)]

    def pending(self) -> list[Pending]:
        with holding(self._lock_file, shared=True):
            index = self._index()
            states = ((path, *self._inspect(path, index)) for path in self._paths(index))
            return [
                Pending(path, self._name(path), fault, content, self._sealed_text(path, index))
                for path, content, fault in states
                if fault
            ]

    def seal(self, path: Path, shown: bytes | None) -> None:
        """Seal the file as it stands, if it still is what the keeper was shown. None seals its removal."""
        with holding(self._lock_file):
            if _content(path) != shown:
                raise Conflict(f"{self._name(path)} changed meanwhile", "run `ocomb propolis seal` again")
            self._record(path, shown, self._index())

    def write(self, path: Path, content: bytes) -> None:
        """Write and seal a file. It refuses to write over an edit that was not sealed."""
        self._vault.require_open()
        if len(content) > LARGEST_FILE:
            raise BadInput(f"{self._name(path)} would be larger than 8 MiB", "shorten it")
        with holding(self._lock_file):
            index = self._index()
            found, fault = self._inspect(path, index)
            if fault and found != content and path.exists():
                raise BrokenSeal(f"{self._name(path)} {fault}", HINT)
            write_file(path.resolve(), content)
            self._record(path, content, index)

    def remove(self, path: Path) -> None:
        """Remove a file and its seal. An edit that was not sealed is kept in quarantine."""
        self._vault.require_open()
        with holding(self._lock_file):
            index = self._index()
            content, fault = self._inspect(path, index)
            if fault and path.exists():
                if content is None:
                    raise BrokenSeal(f"{self._name(path)} {fault}", "move it away yourself")
                self.quarantine.keep(self._name(path), fault, content)
            path.unlink(missing_ok=True)
            if self._name(path) in index.files:
                self._record(path, None, index)

    def _name(self, path: Path) -> str:
        """Percent-encoded, so that any name fits on a sidecar's line and on a terminal."""
        return quote(os.fsencode(path).removeprefix(os.fsencode(self._layout.root) + b"/"))

    def _paths(self, index: _Index) -> list[Path]:
        root, bees = self._layout.root, self._layout.bees
        found = {root / unquote(name, errors="surrogateescape") for name in index.files}
        found.update(path for path in (self._layout.settings, root / "gitleaks.toml") if path.exists())
        found.update(bees.glob("[!.]*.toml"), bees.glob("[!.]*.md"), bees.glob("[!.]*.py"))
        for folder, _, names in os.walk(root / "skills"):
            found.update(Path(folder, name) for name in names if not name.endswith(_SIDECAR))
        return sorted(found)

    def _index(self) -> _Index:
        """An index that is forged, missing or out of date vouches for nothing."""
        mark = self._anchor.read(SealsMark) or SealsMark(0)
        stored, key = _content(self._index_file) or b"", self._vault.public_key
        verified = self._verified
        if verified is None or verified[:2] != (stored, key):
            self._verified = verified = stored, key, _parse_index(stored, key)
        return verified[2] if verified[2].serial >= mark.serial else _Index(1, mark.serial, {})

    def _inspect(self, path: Path, index: _Index) -> tuple[bytes | None, str]:
        """The file's content, and what is wrong with it if anything."""
        seal = index.files.get(self._name(path))
        try:
            content = _content(path)
        except BrokenSeal:
            return None, "is not a readable file of at most 8 MiB"
        if content is None:
            return None, "was removed" if seal else ""
        if seal is None:
            return content, "is not sealed" if index.files else "is not sealed, or its seal is out of date"
        if digest(content) != seal.sha256:
            return content, "was changed since it was sealed"
        if digest(_content(f"{path}{_SIDECAR}") or b"") != seal.sidecar:
            return content, f"has lost its {_SIDECAR} file, or has another's"
        return content, ""

    def _sealed_text(self, path: Path, index: _Index) -> bytes | None:
        """Checked, so that a doctored copy cannot hide a change from the difference shown."""
        seal = index.files.get(self._name(path))
        text = _content(self._texts / seal.sha256) if seal else None
        return text if seal and text is not None and digest(text) == seal.sha256 else None

    def _record(self, path: Path, content: bytes | None, index: _Index) -> None:
        name, serial, files = self._name(path), index.serial + 1, dict(index.files)
        former, sidecar_file = files.pop(name, None), Path(f"{path}{_SIDECAR}")
        sha256 = None if content is None else digest(content)
        self._audit.append("seal", durable=True, file=name, sha256=sha256, serial=serial)
        if content is None:
            sidecar_file.unlink(missing_ok=True)
        else:
            comment = f"ocomb seal 1\thive:{self._layout.name}\tfile:{name}\tserial:{serial}"
            sidecar = self._vault.sidecar(content, comment)
            files[name] = _Seal(digest(content), digest(sidecar))
            write_file(self._texts / digest(content), content)
            write_file(sidecar_file, sidecar)
        body = msgspec.json.encode(_Index(1, serial, files))
        signed = _SignedIndex(msgspec.Raw(body), self._vault.sign(_PURPOSE, body))
        write_file(self._index_file, msgspec.json.encode(signed) + b"\n")
        self._anchor.write(SealsMark(serial))
        if former and all(seal.sha256 != former.sha256 for seal in files.values()):
            (self._texts / former.sha256).unlink(missing_ok=True)


def _parse_index(stored: bytes, key: PublicKey) -> _Index:
    with suppress(msgspec.DecodeError, ValueError):
        signed = msgspec.json.decode(stored, type=_SignedIndex)
        if key.verify(_PURPOSE, bytes(signed.index), signed.signature):
            return msgspec.json.decode(signed.index, type=_Index)
    return _Index(1, 0, {})


def _content(path: Path | str) -> bytes | None:
    """None if there is no such file. A FIFO, a device or a huge file cannot hold up the reader."""
    try:
        with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
            found = os.fstat(file.fileno())
            if stat.S_ISREG(found.st_mode) and found.st_size <= LARGEST_FILE:
                return file.read()
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError:
        pass
    raise BrokenSeal(f"{harmless(str(path))} is not a readable file of at most 8 MiB", "mend or remove it")
