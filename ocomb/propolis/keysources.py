"""Where the vault's key comes from. A source is stored in the vault's header, and holds no secret."""

import codecs
import hmac
import os
import re
import signal
import sys
import unicodedata
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Self

from msgspec import Struct
from msgspec.structs import replace

from ocomb import processes
from ocomb.errors import BadInput, Locked, Refusal
from ocomb.files import write_file
from ocomb.hive.layout import all_hives, runtime_folder, session_folder
from ocomb.propolis.locks import holding
from ocomb.text import harmless

KEY_SIZE = 32
SHORTEST_PASSPHRASE = 8
KEY_FILE_SIZES = range(16, 65537)
SYSTEMD_CREDS = ("systemd-creds", "--user", "--name=ocomb-vault")

_OTHER_SOURCES = "or keep the key elsewhere, with --key-file FILE or --passphrase"


class _Source(Struct, frozen=True, tag_field="kind", forbid_unknown_fields=True):
    @property
    def kind(self) -> str:
        return str(self.__struct_config__.tag)

    def new_key(self, place: str, passphrase: str | None) -> tuple[Self, bytes]:
        """A key that no vault has had, and the source from which it can be had again."""
        raise NotImplementedError

    def key(self, passphrase: str | None) -> bytes:
        """Raises Locked, with the way out as its hint."""
        raise NotImplementedError

    def forget(self, place: str) -> None:
        """Remove what `new_key` stored, if that is ours to remove and can be done."""


class Keyring(_Source, frozen=True, tag="keyring"):
    """Each key is an item of its own, so a rotation that is cut short leaves the old one in place."""

    item: str = ""

    def __str__(self) -> str:
        return "the keyring"

    def new_key(self, place: str, passphrase: str | None) -> tuple[Self, bytes]:
        source, key = replace(self, item=f"{place}/{os.urandom(8).hex()}"), os.urandom(KEY_SIZE)
        hint = f"start and unlock a Secret Service such as gnome-keyring, {_OTHER_SOURCES}"
        if source._ask("set", hint, key.hex()) != key.hex():
            raise Locked("the keyring did not keep the vault's key", hint)
        return source, key

    def key(self, passphrase: str | None) -> bytes:
        hint = "unlock it by logging in, or with `gnome-keyring-daemon --unlock`, then try again"
        with suppress(ValueError):
            if key := bytes.fromhex(self._ask("get", hint)):
                return key
        raise Locked(
            f"the keyring has no key for this vault (service ocomb, user {self.item})",
            "restore that keyring, or bring the hive over with `ocomb hive export` and `ocomb hive import`",
        )

    def forget(self, place: str) -> None:
        # In a copy of a hive, the item is still the original's.
        if self.item.startswith(f"{place}/"):
            with suppress(Refusal):
                self._ask("delete", "")

    def _ask(self, action: str, hint: str, feed: str = "") -> str:
        passed = ("DBUS_SESSION_BUS_ADDRESS", "HOME", "PYTHONPATH", "PYTHONUSERBASE")
        env = {name: os.environ[name] for name in passed if name in os.environ}
        env.setdefault("DBUS_SESSION_BUS_ADDRESS", f"unix:path={session_folder()}/bus")
        program = [sys.executable, "-P", "-m", "ocomb.propolis.secret_service", action, self.item]
        done = processes.run(program, env={**processes.PLAIN_ENVIRONMENT, **env}, feed=feed.encode())
        if done.returncode == -signal.SIGALRM:
            raise Locked("the keyring does not answer", hint)
        if done.returncode:
            raise Locked(_last_line(done.stderr), hint)
        return done.stdout.decode()


class KeyFile(_Source, frozen=True, tag="key-file"):
    """The file is made if absent and never changed afterwards: other hives may depend on it."""

    path: str
    salt: bytes = b""

    def __str__(self) -> str:
        return f"the key file {self.path}"

    def shares_file(self, other: Self) -> bool:
        return os.path.realpath(self.path) == os.path.realpath(other.path)

    def next_path(self) -> str:
        """A free name beside this one, and never an earlier one: FILE.2, then FILE.3."""
        numbered = re.fullmatch(r"(.*)\.([0-9]{1,6})", self.path)
        stem, number = (numbered[1], int(numbered[2])) if numbered else (self.path, 1)
        return next(path for later in count(number + 1) if not os.path.lexists(path := f"{stem}.{later}"))

    def new_key(self, place: str, passphrase: str | None) -> tuple[Self, bytes]:
        path = Path(self.path).absolute()
        # Of two hives made at once, the second would otherwise replace the first one's key.
        with holding(runtime_folder() / "key-file.lock"):
            try:
                if not os.path.lexists(path):
                    write_file(path, f"{os.urandom(KEY_SIZE).hex()}\n".encode())
            except OSError as error:
                raise BadInput(f"cannot make {path}: {error.strerror}", "name one with --key-file") from None
        source = replace(self, path=str(path), salt=os.urandom(16))
        try:
            return source, source.key(None)
        except Locked as unfit:
            raise BadInput(unfit.message, "name a file that does not exist, and ocomb makes it") from None

    def key(self, passphrase: str | None) -> bytes:
        try:
            with open(os.open(self.path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
                material = file.read(KEY_FILE_SIZES.stop) or b""
        except OSError as error:
            raise Locked(f"cannot read {self}: {error.strerror}", "put it back, then try again") from None
        # An editor that adds a byte-order mark or changes the line end must not lose the vault.
        stripped = material.removeprefix(codecs.BOM_UTF8).strip()
        if len(material) not in KEY_FILE_SIZES or len(stripped) not in KEY_FILE_SIZES:
            raise Locked(f"{self} must hold between 16 bytes and 64 KiB", "put it back, then try again")
        return hmac.digest(self.salt, stripped, "sha256")


class Passphrase(_Source, frozen=True, tag="passphrase"):
    """Argon2id with 3 passes over 64 MiB, after the second choice of RFC 9106."""

    salt: bytes = b""

    def __str__(self) -> str:
        return "a passphrase"

    def new_key(self, place: str, passphrase: str | None) -> tuple[Self, bytes]:
        source = replace(self, salt=os.urandom(16))
        return source, source.key(check_passphrase(passphrase or ""))

    def key(self, passphrase: str | None) -> bytes:
        if passphrase is None:
            raise Locked("it needs its passphrase", "run `ocomb propolis vault unlock`")
        from nacl.pwhash import argon2id

        typed = unicodedata.normalize("NFC", passphrase).encode(errors="surrogateescape")
        return argon2id.kdf(KEY_SIZE, typed, self.salt.ljust(16)[:16], opslimit=3, memlimit=64 << 20)


class SystemdCreds(_Source, frozen=True, tag="systemd-creds"):
    """The key, encrypted by systemd for this user on this machine. It opens at boot, with no login.

    ocomb runs the tool itself: `LoadCredentialEncrypted=` fails in user units before systemd 258.
    """

    credential: bytes = b""

    def __str__(self) -> str:
        return "systemd-creds"

    def new_key(self, place: str, passphrase: str | None) -> tuple[Self, bytes]:
        hint = f"for users it needs systemd 256; upgrade, {_OTHER_SOURCES}"
        source = replace(self, credential=_systemd_creds("encrypt", os.urandom(KEY_SIZE), hint))
        return source, source.key(None)

    def key(self, passphrase: str | None) -> bytes:
        hint = "it opens only for the user and machine that made it; move a hive with `ocomb hive export`"
        return _systemd_creds("decrypt", self.credential, hint)


Source = Keyring | KeyFile | Passphrase | SystemdCreds


def check_passphrase(passphrase: str) -> str:
    if len(passphrase) < SHORTEST_PASSPHRASE:
        raise BadInput("the passphrase is too short", f"use at least {SHORTEST_PASSPHRASE} characters")
    return passphrase


def source_named(kind: str, key_file: str, honey: Path) -> Source:
    plain: tuple[Source, ...] = (Keyring(), Passphrase(), SystemdCreds())
    for source in plain:
        if source.kind == kind:
            return source
    if kind != "key-file":
        raise BadInput(
            f"{kind!r} is no place for a key", "name keyring, key-file, passphrase or systemd-creds"
        )
    if not key_file:
        raise BadInput("a new key needs a new key file", "name one with --key-file FILE, and ocomb makes it")
    if not os.path.isabs(key_file):
        raise BadInput(f"{key_file!r} is not a full path", "name the key file from /")
    own = (hive.root / part for hive in all_hives() for part in ("honey", ".home", "skills"))
    for folder in (honey, *own):
        if Path(key_file).resolve().is_relative_to(folder.resolve()):
            raise BadInput(f"a key in {folder} could be seen by a bee", "name a file outside it")
    return KeyFile(key_file)


def _systemd_creds(verb: str, feed: bytes, hint: str) -> bytes:
    try:
        done = processes.run([*SYSTEMD_CREDS, verb, "-", "-"], feed=feed, timeout=10)
    except Refusal as refusal:
        raise Locked(refusal.message, hint) from None
    if done.returncode:
        raise Locked(f"systemd-creds could not {verb} the key ({_last_line(done.stderr)})", hint)
    return done.stdout


def _last_line(output: bytes) -> str:
    return harmless(output.strip().rpartition(b"\n")[2])
