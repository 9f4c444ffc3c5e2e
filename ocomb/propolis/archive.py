"""A whole hive in one file under a passphrase, to move it or to keep it safe."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import msgspec
from msgspec import Struct

from ocomb import processes
from ocomb.errors import BadInput, Conflict
from ocomb.files import remove_tree, write_file
from ocomb.hive.layout import Layout, check_name, hives_folder
from ocomb.propolis import envelope, packing
from ocomb.propolis.anchor import Anchor, Head, LogMark, SealsMark, place_of
from ocomb.propolis.audit import AuditLog
from ocomb.propolis.entries import REPAIR
from ocomb.propolis.keysources import Source
from ocomb.propolis.locks import holding
from ocomb.propolis.vault import Vault, rekeyed


class _Manifest(Struct, frozen=True):
    """The first message. The anchor travels too, so that moving a hive cannot hide a rollback."""

    hive: str
    vault: bytes
    head: Head
    seals: SealsMark


def export_hive(vault: Vault, file: BinaryIO, passphrase: str) -> None:
    """The hive must be asleep, and stays so meanwhile."""
    layout = vault.layout
    portable = vault.under_passphrase(passphrase)
    awake = Conflict(f"hive {layout.name} is awake", "run `ocomb awake stop` first")
    with holding(layout.daemon_lock, busy=awake):
        head = AuditLog(layout, vault).append("hive-export", durable=True).head
        manifest = _Manifest(layout.name, portable, head, Anchor(layout).read(SealsMark) or SealsMark(0))
        records = packing.pack(layout.root, leave_out=[vault.path, layout.daemon_log, layout.concordances])
        envelope.write(file, passphrase, map(msgspec.msgpack.encode, chain([manifest], records)))


class Arrival:
    """An archive that was opened. Its name is known, and nothing is written yet."""

    def __init__(self, file: BinaryIO, passphrase: str, name: str | None) -> None:
        self._passphrase = passphrase
        self._messages = envelope.read(file, passphrase)
        with _well_formed():
            self._manifest = msgspec.msgpack.decode(next(self._messages, b""), type=_Manifest)
        self.layout = Layout(hives_folder() / check_name(name or self._manifest.hive, "hive"))
        if os.path.lexists(self.layout.root):
            raise Conflict(f"{self.layout.root} exists", "give this one another name with --name NAME")

    def settle(self, source: Source, passphrase: str | None) -> Vault:
        """The hive appears whole or not at all, with its vault under a new key from `source`."""
        layout, manifest = self.layout, self._manifest
        vault = Vault(layout)
        hives_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        with ExitStack() as undo, _well_formed():
            # The vault first: a missing keyring should be known before gigabytes are unpacked.
            stored, source = rekeyed(manifest.vault, self._passphrase, layout, source, passphrase)
            undo.callback(source.forget, place_of(layout))
            draft = Path(tempfile.mkdtemp(prefix=".import-", dir=hives_folder()))
            undo.callback(remove_tree, draft)
            packing.unpack(map(msgspec.msgpack.Decoder(packing.Record).decode, self._messages), draft)
            write_file(draft / vault.path.relative_to(layout.root), stored)
            processes.run(["sync", "--file-system", draft], timeout=3600).check_returncode()
            draft.rename(layout.root)
            undo.pop_all()
        vault.unlock(passphrase)
        former = self._set_anchor(str(vault.public_key))
        audit = AuditLog(layout, vault)
        if former > manifest.head.number:
            audit.append(REPAIR, mishap=f"an archive was imported over a history of {former:,} entries")
        audit.append("hive-import", durable=True, exported_as=manifest.hive)
        return vault

    def _set_anchor(self, key: str) -> int:
        """Returns how far this same hive had come here before, if it was here."""
        anchor, head = Anchor(self.layout), self._manifest.head
        former = anchor.read(LogMark)
        anchor.write(LogMark(key, "", head, head))
        anchor.write(self._manifest.seals)
        return former.latest.number if former and former.key == key else 0


@contextmanager
def _well_formed() -> Iterator[None]:
    try:
        yield
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise BadInput(f"the archive is malformed: {error}", "export the hive anew") from None
