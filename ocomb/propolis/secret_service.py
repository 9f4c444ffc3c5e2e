"""A short-lived program that asks the keyring one thing: `get`, `set` or `delete` an item.

It is a process of its own because the Secret Service may never answer and `keyring` has no timeout,
and so that the daemon does not carry these imports. A key passes by standard input and output.
"""

import resource
import signal
import sys
from typing import Any

import secretstorage
from jeepney import DBusAddress, new_method_call
from keyring.backends.SecretService import Keyring
from keyring.errors import KeyringLocked

SERVICE = "ocomb"
# A mute keyring must not hold up a hive's start, and one that is merely slow must not fail it.
FIRST_WORD = 2.5
PATIENCE = 15

_SECRETS = DBusAddress(
    "/org/freedesktop/secrets", "org.freedesktop.secrets", "org.freedesktop.Secret.Service"
)


class Unprompted(Keyring):
    """The stock back end opens a dialog to unlock or create a collection, with nobody there to see it."""

    def get_preferred_collection(self) -> secretstorage.Collection:
        connection = secretstorage.dbus_init()
        # gnome-keyring may serve a client's first call before it has registered the client, and if that
        # call reads a property it aborts, which locks the keyring. So the first one asks for nothing.
        connection.send_and_get_reply(new_method_call(_SECRETS, "ReadAlias", "s", (SERVICE,)))
        signal.setitimer(signal.ITIMER_REAL, PATIENCE)
        collection = secretstorage.Collection(connection)
        self.unlock(collection)
        return collection

    def unlock(self, item: secretstorage.Collection | secretstorage.Item) -> None:
        if item.is_locked():
            raise KeyringLocked


def main(action: str, item: str) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.setitimer(signal.ITIMER_REAL, FIRST_WORD if action == "get" else PATIENCE)
    keyring: Any = Unprompted()  # type: ignore[no-untyped-call]
    try:
        if action == "delete":
            keyring.delete_password(SERVICE, item)
            return
        if action == "set":
            keyring.set_password(SERVICE, item, sys.stdin.read())
        sys.stdout.write(keyring.get_password(SERVICE, item) or "")
    except KeyringLocked:
        sys.exit("the keyring is locked")
    except secretstorage.ItemNotFoundException:
        sys.exit("the keyring has no default collection")
    except Exception as error:
        sys.exit(f"no keyring is to be had ({error})")


if __name__ == "__main__":
    main(*sys.argv[1:])
