"""The hive's Ed25519 key, and minisign's file formats (https://jedisct1.github.io/minisign/).

One key signs many kinds of thing, so each signature covers its purpose too and is good for no other.
"""

import hashlib
from base64 import b64decode, b64encode
from typing import Self

from msgspec import Struct
from nacl.exceptions import CryptoError
from nacl.signing import SigningKey, VerifyKey

from ocomb.errors import BadInput


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


class PublicKey(Struct, frozen=True):
    point: bytes

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read a minisign public key: the whole file, or its base64 line alone."""
        try:
            decoded = b64decode(text.split()[-1], validate=True)
        except (IndexError, ValueError):
            decoded = b""
        if len(decoded) != 42 or not decoded.startswith(b"Ed"):
            raise BadInput("that is not a minisign public key", "`ocomb propolis status` shows a hive's key")
        return cls(decoded[10:])

    @property
    def key_id(self) -> bytes:
        return hashlib.sha256(self.point).digest()[:8]

    def __str__(self) -> str:
        return b64encode(b"Ed" + self.key_id + self.point).decode()

    def as_file(self) -> bytes:
        return f"untrusted comment: minisign public key {self.key_id[::-1].hex().upper()}\n{self}\n".encode()

    def verify(self, purpose: str, message: bytes, signature: bytes) -> bool:
        try:
            VerifyKey(self.point).verify(_framed(purpose, message), signature)
        except CryptoError:
            return False
        return True


class HiveKey:
    def __init__(self, seed: bytes) -> None:
        self._key = SigningKey(seed)
        self.public = PublicKey(bytes(self._key.verify_key))

    def sign(self, purpose: str, message: bytes) -> bytes:
        return self._key.sign(_framed(purpose, message)).signature

    def sidecar(self, content: bytes, comment: str) -> bytes:
        """A prehashed minisign signature. `comment` is one line, and is signed with it."""
        signature = self._key.sign(hashlib.blake2b(content).digest()).signature
        binding = self._key.sign(signature + comment.encode()).signature
        return b"untrusted comment: ocomb seal\n%s\ntrusted comment: %s\n%s\n" % (
            b64encode(b"ED" + self.public.key_id + signature),
            comment.encode(),
            b64encode(binding),
        )


def _framed(purpose: str, message: bytes) -> bytes:
    return b"ocomb signature 1\0%s\0%s" % (purpose.encode(), message)
