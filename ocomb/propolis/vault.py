"""The hive's secrets and its signing key, in one file under AES-256-GCM.

The file's header says where its key comes from, and is authenticated with the rest. Opening it may
take seconds and happens only in `unlock`; every other call is quick, and raises Locked until then.
"""

import os
import re
import threading
from contextlib import suppress
from typing import Literal, Self

import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from msgspec import Struct

from ocomb.errors import BadInput, BadSettings, BrokenSeal, Conflict, Locked, NotFound, Refusal
from ocomb.files import write_file
from ocomb.hive.layout import Layout
from ocomb.hive.secrecy import spellings
from ocomb.propolis.anchor import Anchor, LogMark, place_of
from ocomb.propolis.keysources import KeyFile, Keyring, Passphrase, Source
from ocomb.propolis.locks import holding
from ocomb.propolis.signatures import HiveKey, PublicKey

# A shorter value turns up by chance in ordinary text, where masking it would give it away.
SECRET_SIZES = range(8, 16385)


class _Contents(Struct, frozen=True):
    seed: bytes
    secrets: dict[str, str]


class _Stored(Struct, frozen=True, forbid_unknown_fields=True):
    version: Literal[1]
    source: Source
    nonce: bytes
    ciphertext: bytes


def _encrypt(contents: _Contents, source: Source, key: bytes) -> bytes:
    nonce = os.urandom(12)
    ciphertext = AESGCM(key).encrypt(nonce, msgspec.json.encode(contents), _header(source))
    return msgspec.json.encode(_Stored(1, source, nonce, ciphertext)) + b"\n"


def _decrypt(stored: _Stored, key: bytes) -> _Contents:
    try:
        plain = AESGCM(key).decrypt(stored.nonce, stored.ciphertext, _header(stored.source))
    except (InvalidTag, ValueError):
        if isinstance(stored.source, Passphrase):
            raise Locked("the passphrase is wrong", "try again") from None
        raise Locked(
            f"the key from {stored.source} does not open it",
            "restore the key that it was made with, or .propolis/vault.json if that was damaged",
        ) from None
    return msgspec.json.decode(plain, type=_Contents)


def _header(source: Source) -> bytes:
    return b"ocomb vault 1\0" + msgspec.json.encode(source)


class _Open(Struct, frozen=True):
    key: bytes
    contents: _Contents
    signer: HiveKey


class Vault:
    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.path = layout.propolis / "vault.json"
        self.public_key_file = layout.propolis / "hive.pub"
        self._lock_file = layout.propolis / "vault.lock"
        self._unlocking = threading.Lock()
        self._failures = 0
        self._open: _Open | None = None
        self._labels: dict[str, str] = {}
        self._why_locked = ("the vault is locked", "run `ocomb propolis vault unlock`")

    @classmethod
    def create(cls, layout: Layout, source: Source | None = None, passphrase: str | None = None) -> Self:
        """Make a hive's vault, signing key and anchor. The vault comes back unlocked."""
        vault = cls(layout)
        layout.propolis.mkdir(mode=0o700, parents=True, exist_ok=True)
        with holding(vault._lock_file):
            if os.path.lexists(vault.path) or os.path.lexists(vault.public_key_file):
                raise Conflict(f"{layout.name} already has a key", "`ocomb propolis vault rotate` changes it")
            source, key = (source or Keyring()).new_key(place_of(layout), passphrase)
            vault._store(_Contents(os.urandom(32), {}), source, key)
            write_file(vault.public_key_file, vault.public_key.as_file())
            anchor = Anchor(layout)
            anchor.remove()
            anchor.write(LogMark(str(vault.public_key)))
        return vault

    @property
    def source(self) -> Source:
        return self._stored().source

    @property
    def locked(self) -> bool:
        return self._open is None

    @property
    def public_key(self) -> PublicKey:
        """From the vault itself when it is open, and otherwise from the file beside it."""
        if self._open:
            return self._open.signer.public
        try:
            return PublicKey.parse(self.public_key_file.read_text("utf-8-sig"))
        except (OSError, ValueError, BadInput):
            raise BrokenSeal(f"{self.public_key_file} is missing or damaged", "restore it") from None

    def unlock(self, passphrase: str | None = None) -> None:
        """Free when already open. Never prompts; a mute keyring is given up after 2.5 s."""
        if self._open:
            return
        failures = self._failures
        with self._unlocking:
            if self._open:
                return
            # Callers that queue behind a mute keyring share one wait.
            if passphrase is None and self._failures != failures:
                raise Locked(*self._why_locked)
            stored = self._stored()
            try:
                key = stored.source.key(passphrase)
                self._adopt(_decrypt(stored, key), key)
            except Locked as cause:
                self._failures += 1
                self._why_locked = (f"the vault is locked: {cause.message}", cause.hint)
                raise Locked(*self._why_locked) from None

    def names(self) -> list[str]:
        return sorted(self._opened().contents.secrets)

    def values(self) -> list[str]:
        return list(self._opened().contents.secrets.values())

    def get(self, name: str) -> str:
        try:
            return self._opened().contents.secrets[name]
        except KeyError:
            raise NotFound(
                f"the vault has no secret named {name!r}", f"run `ocomb propolis vault set {name}`"
            ) from None

    def set(self, name: str, value: str) -> None:
        check_secret_name(name)
        if len(value) not in SECRET_SIZES:
            raise BadInput(
                "a secret must have between 8 and 16,384 characters", "give the whole key or token"
            )
        if not value.isprintable():
            raise BadInput("a secret must be one line of printable text", "give the key or token alone")
        with holding(self._lock_file):
            contents, source, key = self._reread()
            self._store(_Contents(contents.seed, contents.secrets | {name: value}), source, key)

    def remove(self, name: str) -> None:
        with holding(self._lock_file):
            contents, source, key = self._reread()
            if name not in contents.secrets:
                raise NotFound(f"the vault has no secret named {name!r}", "see `ocomb propolis vault list`")
            kept = {other: value for other, value in contents.secrets.items() if other != name}
            self._store(_Contents(contents.seed, kept), source, key)

    def rotate(self, source: Source, passphrase: str | None = None) -> None:
        """Put everything under a new key. The signing key stays, so seals and receipts hold."""
        with holding(self._lock_file):
            contents, old, _ = self._reread()
            if isinstance(old, KeyFile) and isinstance(source, KeyFile) and old.shares_file(source):
                raise BadInput(
                    "a new key needs a new key file: other hives may depend on this one",
                    "leave out --key-file, and ocomb makes one beside it",
                )
            self._store(contents, *source.new_key(place_of(self.layout), passphrase))
            old.forget(place_of(self.layout))

    def under_passphrase(self, passphrase: str) -> bytes:
        """A copy of the vault's file that needs nothing of this machine."""
        return _encrypt(self._reread()[0], *Passphrase().new_key(place_of(self.layout), passphrase))

    def destroy(self) -> None:
        """Remove what the hive keeps outside its folder. It works on a locked or damaged vault too."""
        with suppress(Refusal):
            self.source.forget(place_of(self.layout))
        Anchor(self.layout).remove()
        self._open = None

    def mask(self, text: str) -> str:
        """Replace each secret by `[vault:NAME]`, those replaced or removed since unlocking included."""
        found = (spelling for spelling in self._labels if spelling in text)
        for spelling in sorted(found, key=len, reverse=True):
            text = text.replace(spelling, self._labels[spelling])
        return text

    def sign(self, purpose: str, message: bytes) -> bytes:
        """`public_key.verify` checks it."""
        return self._opened().signer.sign(purpose, message)

    def sidecar(self, content: bytes, comment: str) -> bytes:
        return self._opened().signer.sidecar(content, comment)

    def require_open(self) -> None:
        self._opened()

    def _opened(self) -> _Open:
        if self._open is None:
            raise Locked(*self._why_locked)
        return self._open

    def _stored(self) -> _Stored:
        try:
            return msgspec.json.decode(self.path.read_bytes(), type=_Stored)
        except (OSError, ValueError, msgspec.DecodeError) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            raise BadSettings(f"cannot read {self.path}: {cause}", "restore it from a backup") from None

    def _reread(self) -> tuple[_Contents, Source, bytes]:
        """Another process may have written since, and what it wrote must not be lost."""
        key, stored = self._opened().key, self._stored()
        try:
            return _decrypt(stored, key), stored.source, key
        except Locked:
            raise Conflict("the vault was replaced since it was opened", "ocomb awake restart") from None

    def _store(self, contents: _Contents, source: Source, key: bytes) -> None:
        write_file(self.path, _encrypt(contents, source, key))
        self._adopt(contents, key)

    def _adopt(self, contents: _Contents, key: bytes) -> None:
        # A new dict, since another thread may be masking.
        self._labels = self._labels | {
            each: f"[vault:{name}]" for name, value in contents.secrets.items() for each in spellings(value)
        }
        self._open = _Open(key, contents, HiveKey(contents.seed))


def rekeyed(
    portable: bytes, its_passphrase: str, layout: Layout, source: Source, passphrase: str | None
) -> tuple[bytes, Source]:
    """The vault file for a hive at `layout`, from what `Vault.under_passphrase` gave."""
    stored = msgspec.json.decode(portable, type=_Stored)
    if not isinstance(stored.source, Passphrase):
        raise BadInput("the archive is malformed: its vault is not under its passphrase")
    contents = _decrypt(stored, stored.source.key(its_passphrase))
    source, key = source.new_key(place_of(layout), passphrase)
    return _encrypt(contents, source, key), source


def check_secret_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_.-]{0,63}", name):
        # The name is not repeated: a common slip is to type the secret in its place.
        raise BadInput(
            "that is not a valid name for a secret",
            "use up to 64 letters, digits, dots, hyphens and underscores, starting with a letter",
        )
    return name
