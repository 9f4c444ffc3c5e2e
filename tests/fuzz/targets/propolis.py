"""What is signed, and an archive's envelope and records."""

import io
import os
from contextlib import suppress
from functools import cache
from pathlib import Path
from tempfile import NamedTemporaryFile, TemporaryDirectory, mkdtemp
from unittest.mock import patch

import msgspec
from fuzz.target import target

from ocomb.errors import BadInput, BrokenSeal, Locked
from ocomb.files import remove_tree
from ocomb.hive.layout import Layout
from ocomb.propolis import entries, envelope, packing
from ocomb.propolis.anchor import Head
from ocomb.propolis.keysources import KeyFile, Passphrase
from ocomb.propolis.packing import Data, File, Folder, Leave, Link, Whiteout
from ocomb.propolis.seals import Seals
from ocomb.propolis.signatures import HiveKey, PublicKey, digest
from ocomb.propolis.vault import Vault

KEY = HiveKey(bytes(32))
SEALED = b'bright = "codex"\n'


@target(KEY.public.as_file(), str(KEY.public))
def public_key(data):
    with suppress(BadInput):
        key = PublicKey.parse(data.decode(errors="replace"))
        assert PublicKey.parse(key.as_file().decode()) == key
        assert key.verify("seals", b"text", KEY.sign("seals", b"text")) == (key == KEY.public)
        assert not key.verify("seals", b"text", data)


@cache
def sealed_hive():
    scratch = TemporaryDirectory()
    layout = Layout(Path(scratch.name, "one"))
    with patch.dict(os.environ, XDG_STATE_HOME=scratch.name):
        seals = Seals(layout, Vault.create(layout, KeyFile(f"{scratch.name}/key")))
    seals.write(layout.settings, SEALED)
    return scratch, layout, seals


@target("0 3 1 x", "1 40 2 AA", "1 300 0 \n", "2 1 0  ", '2 1 0 "more":[0],', "2 30 1 2", "2 300 4 ==")
def seal(edit):
    """Which file (the sealed one, its sidecar or the index), where, how many bytes go, and what comes."""
    try:
        *numbers, new = edit.split(b" ", 3)
        which, start, length = map(int, numbers)
    except ValueError:
        return
    _, layout, seals = sealed_hive()
    files = (layout.settings, Path(f"{layout.settings}.minisig"), layout.propolis / "seals.json")
    old = (file := files[which % 3]).read_bytes()
    file.write_bytes(changed := old[:start] + new + old[start:][length:])
    try:
        pending = seals.pending()
        assert seals.read(layout.settings) == SEALED
        assert not pending
        # Only what is around the signed part of the index may be spelt in another way.
        assert changed == old or (file == files[2] and old[9 : old.index(b',"signature"')] in changed)
    except BrokenSeal:
        assert changed != old and pending
    finally:
        file.write_bytes(old)


def signed_log(*kinds):
    lines = []
    for number, kind in enumerate(kinds, 1):
        previous = digest(lines[-1]) if lines else ""
        body = msgspec.json.encode(entries.Body(1, "one", number, previous, "", kind, "", {"mishap": "é"}))
        lines.append(entries.line_of(body, KEY.sign(entries.PURPOSE, body)))
    return lines


LOG = signed_log("seal", entries.REPAIR, entries.EXPORT)


@target(b"".join(LOG), LOG[0], b"".join(LOG[::-1]), b"".join(LOG).replace(b"\n", b"\r\n\r\n"))
def audit_log(data):
    findings = entries.examine(io.BytesIO(data), KEY.public, Head(3, digest(LOG[2])))
    assert bool(findings.faults) == (data != b"".join(LOG))
    with NamedTemporaryFile(buffering=0) as export, suppress(BadInput):
        export.write(data)
        if not entries.examine_export(Path(export.name), KEY.public).faults:
            lines = [line.strip() + b"\n" for line in data.removeprefix(b"\xef\xbb\xbf").splitlines()]
            assert [line for line in lines if line.strip()] in (LOG, *([line] for line in LOG))


@target("0 0 ", "3 1 x", "30 1 x", "61 4 \0\0\0\1", "82 4 \0\0\0\0", "82 26 ", "108 999 ", "999 0 more")
def archive_envelope(edit):
    """Where, how many bytes go, and what comes. Argon2 would leave the fuzzer a few tries a second."""
    try:
        *numbers, new = edit.split(b" ", 2)
        start, length = map(int, numbers)
    except ValueError:
        return
    messages, heard = [b"first", b"", b"last"], []
    with patch.object(Passphrase, "key", lambda source, _: source.salt * 2):
        envelope.write(file := io.BytesIO(), "a long passphrase", messages)
        changed = (old := file.getvalue())[:start] + new + old[start:][length:]
        try:
            heard.extend(envelope.read(io.BytesIO(changed), "a long passphrase"))
            assert (changed, heard) == (old, messages)
        except (BadInput, BrokenSeal, Locked):
            assert changed != old and heard == messages[: len(heard)]


def archived(*records):
    return b"\n\n".join(map(msgspec.msgpack.encode, records))


HONEY, NOTE = Folder(b"honey", 0o500, 0, {}), File(b"a", 0o4644, 1, {b"user.a": b"b"}, 20)


@target(
    archived(NOTE, Data(4, b"text"), Leave(), Folder(b"bees", 0o700, 0, {}), Link(b"b", b"../..")),
    archived(HONEY, Link(b"a", b"../../canary"), Whiteout(b"b"), NOTE, Leave(), Leave()),
    archived(HONEY, Link(b"honey", b"../.."), HONEY, Leave(), Leave(), Leave()),
)
def archive(data):
    """The messages inside the envelope, with an empty line between."""
    root = Path(mkdtemp(), "root")
    root.mkdir()
    (canary := root.with_name("canary")).touch()
    before = canary.stat(), root.parent.stat()
    try:
        with suppress(BadInput, msgspec.DecodeError, UnicodeDecodeError):
            packing.unpack(map(msgspec.msgpack.Decoder(packing.Record).decode, data.split(b"\n\n")), root)
        assert before == (canary.stat(), root.parent.stat())
        assert not any(path.is_symlink() for path in (*root.glob("*"), *root.glob("bees/*")))
    finally:
        remove_tree(root.parent)
