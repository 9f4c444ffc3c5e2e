"""The keeper's optional passphrase, needed for all that widens rights or lands held work.

Its hash is an entry of the vault. A face names its client in `caller`; one that has given the
passphrase is trusted for a few minutes.
"""

import asyncio
import time
from contextvars import ContextVar

from ocomb.errors import BadInput, NeedsPassphrase, Refusal
from ocomb.propolis.vault import Vault

ENTRY = "queen-passphrase"
SHORTEST = 8
TRUST_SECONDS = 300

caller: ContextVar[str] = ContextVar("caller")


def is_set(vault: Vault) -> bool:
    return ENTRY in vault.names()


def check(vault: Vault, given: str) -> None:
    """Blocks."""
    from nacl import pwhash
    from nacl.exceptions import InvalidkeyError

    try:
        pwhash.verify(vault.get(ENTRY).encode(), given.encode())
    except InvalidkeyError:
        raise Refusal("that is not the hive's passphrase") from None


def change(vault: Vault, new: str) -> None:
    """Blocks. An empty one removes it."""
    from nacl import pwhash

    if 0 < len(new) < SHORTEST:
        raise BadInput(f"a passphrase needs {SHORTEST} characters or more", "choose a longer one")
    if new:
        vault.set(ENTRY, pwhash.str(new.encode()).decode())
    elif is_set(vault):
        vault.remove(ENTRY)


class Trust:
    def __init__(self, vault: Vault) -> None:
        self._vault = vault
        self._until: dict[str, float] = {}
        self._one_guess = asyncio.Lock()

    async def grant(self, given: str) -> None:
        async with self._one_guess:
            await asyncio.to_thread(check, self._vault, given)
        now = time.time()
        self._until = {client: until for client, until in self._until.items() if until > now}
        self._until[caller.get()] = now + TRUST_SECONDS

    def require(self) -> None:
        if is_set(self._vault) and self._until.get(caller.get(""), 0) < time.time():
            raise NeedsPassphrase("this needs the hive's passphrase", "run it on a terminal, which will ask")
