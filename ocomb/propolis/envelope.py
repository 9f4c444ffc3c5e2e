"""A stream of messages under a passphrase: libsodium's secretstream, which detects any change or cut.

MAGIC, a 16-byte salt, a 24-byte header; then for each message a 4-byte length and its ciphertext
"""

from collections.abc import Iterable, Iterator
from typing import BinaryIO

from nacl import bindings as sodium
from nacl.exceptions import CryptoError

from ocomb.errors import BadInput, BrokenSeal, Locked
from ocomb.propolis.keysources import Passphrase

MAGIC = b"ocomb hive archive 1\n"
LARGEST_MESSAGE = 16 << 20

_FINAL = sodium.crypto_secretstream_xchacha20poly1305_TAG_FINAL
_DAMAGED = ("the archive is damaged or cut short", "copy it again, or export the hive anew")


def write(file: BinaryIO, passphrase: str, messages: Iterable[bytes]) -> None:
    source, key = Passphrase().new_key("", passphrase)
    state = sodium.crypto_secretstream_xchacha20poly1305_state()
    file.write(MAGIC + source.salt + sodium.crypto_secretstream_xchacha20poly1305_init_push(state, key))

    def push(message: bytes, tag: int = 0) -> None:
        ciphertext = sodium.crypto_secretstream_xchacha20poly1305_push(state, message, tag=tag)
        file.write(len(ciphertext).to_bytes(4) + ciphertext)

    # An empty first message tells a wrong passphrase from damage further on.
    push(b"")
    for message in messages:
        push(message)
    push(b"", _FINAL)


def read(file: BinaryIO, passphrase: str) -> Iterator[bytes]:
    """Each message is authentic when it is yielded. That none is missing is known only at the end."""
    if file.read(len(MAGIC)) != MAGIC:
        raise BadInput("that is not an archive that this ocomb reads", "`ocomb hive export` makes one")
    key = Passphrase(_exactly(file, 16)).key(passphrase)
    state = sodium.crypto_secretstream_xchacha20poly1305_state()
    sodium.crypto_secretstream_xchacha20poly1305_init_pull(state, _exactly(file, 24), key)

    def pull() -> tuple[bytes, int]:
        ciphertext = _exactly(file, int.from_bytes(_exactly(file, 4)))
        return sodium.crypto_secretstream_xchacha20poly1305_pull(state, ciphertext)

    try:
        pull()
    except CryptoError:
        raise Locked("the passphrase does not open the archive", "try again") from None
    try:
        while (pulled := pull())[1] != _FINAL:
            yield pulled[0]
    except CryptoError:
        raise BrokenSeal(*_DAMAGED) from None
    if file.read(1):
        raise BrokenSeal(*_DAMAGED)


def _exactly(file: BinaryIO, size: int) -> bytes:
    if size > LARGEST_MESSAGE or len(content := file.read(size)) != size:
        raise BrokenSeal(*_DAMAGED)
    return content
