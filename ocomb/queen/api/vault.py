"""The vault. Secrets come in by descriptor, which a bus monitor cannot read off, and never go out."""

import asyncio
import os
import select

from msgspec import Struct

from ocomb.errors import BadInput, Locked
from ocomb.propolis.keysources import KeyFile, source_named
from ocomb.propolis.vault import check_secret_name
from ocomb.queen.api import Descriptor, operation
from ocomb.queen.queen import Queen

LONGEST_INPUT = 1 << 16
PATIENCE_MS = 10_000


class VaultState(Struct, frozen=True):
    """`obstacle` says why it is locked, and the way out."""

    locked: bool
    obstacle: str
    kind: str
    source: str


@operation("Propolis1")
async def vault_state(queen: Queen) -> VaultState:
    """Whether the vault is open, after trying to open it, and where its key comes from.

    `kind` is "keyring", "key-file", "passphrase" or "systemd-creds".
    """
    obstacle, source = await queen.try_unlock(), queen.vault.source
    return VaultState(queen.vault.locked, obstacle, source.kind, str(source))


@operation("Propolis1")
async def vault_unlock(queen: Queen, passphrase: Descriptor) -> None:
    """Open the vault. `passphrase` is read to its end, and is empty for the other kinds of key."""
    try:
        await queen.unlocked(await read_secret(passphrase) or None)
    except Locked as refusal:
        queen.alert("note", "an attempt to unlock the vault failed", refusal.message)
        raise


@operation("Propolis1")
async def vault_list(queen: Queen) -> list[str]:
    """The names of the secrets."""
    await queen.unlocked()
    return queen.vault.names()


@operation("Propolis1")
async def vault_set(queen: Queen, name: str, secret: Descriptor) -> None:
    """Store or replace a secret. `secret` is read to its end, and white space around it is dropped."""
    check_secret_name(name)
    value = (await read_secret(secret)).strip()
    await queen.unlocked(widening=True)
    await asyncio.to_thread(queen.vault.set, name, value)
    await _record(queen, "vault-set", name=name)
    queen.missions.dispatch()


@operation("Propolis1")
async def vault_remove(queen: Queen, name: str) -> None:
    """Forget a secret. Cycles in flight go on with the value that they started with."""
    await queen.unlocked(widening=True)
    await asyncio.to_thread(queen.vault.remove, check_secret_name(name))
    await _record(queen, "vault-remove", name=name)


@operation("Propolis1")
async def vault_rotate(queen: Queen, kind: str, key_file: str, passphrase: Descriptor) -> VaultState:
    """Put the vault under a new key of that `kind`. Leave empty what that kind does not need.

    With no `key_file`, a vault that has one gets a new file beside it. The old one is left as it is.
    """
    if not key_file and isinstance(old := queen.vault.source, KeyFile):
        key_file = old.next_path()
    source = source_named(kind, key_file, queen.honey().folder)
    phrase = await read_secret(passphrase)
    await queen.unlocked(widening=True)
    await asyncio.to_thread(queen.vault.rotate, source, phrase)
    await _record(queen, "vault-rotate", source=kind)
    return await vault_state(queen)


async def _record(queen: Queen, kind: str, **fields: str) -> None:
    await asyncio.to_thread(queen.audit.append, kind, "", True, **fields)


async def read_secret(descriptor: Descriptor) -> str:
    def read() -> bytes:
        waiting, content = select.poll(), b""
        waiting.register(descriptor, select.POLLIN)
        while len(content) <= LONGEST_INPUT and waiting.poll(PATIENCE_MS):
            if not (more := os.read(descriptor, LONGEST_INPUT)):
                return content
            content += more
        raise BadInput("the secret did not end", "write at most 64 KiB, then close your end")

    try:
        return (await asyncio.to_thread(read)).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise BadInput("the secret is not UTF-8 text", "encode it in base64") from None
