"""`ocomb propolis vault`. A secret goes to the daemon by descriptor, and never comes back."""

from typing import Any

import click

from ocomb.cli import completion
from ocomb.cli.client import Hive, on_hive
from ocomb.cli.keys import ask_line, ask_secret, by_descriptor, chosen_kind, key_options
from ocomb.cli.output import json_option, note, say, show_json
from ocomb.errors import BadInput


@click.group()
def vault() -> None:
    """Keep API keys and other secrets, out of every cell's reach.

    \b
      ocomb propolis vault set anthropic
      ocomb propolis vault set forge < token.txt
    """


@vault.command("set", context_settings={"allow_extra_args": True})
@click.argument("name")
@on_hive
def set_(hive: Hive, name: str) -> None:
    """Store a secret, from a prompt or standard input.

    NAME is a provider's (anthropic, openai, gemini), or the one that a service gives as its `secret`.
    """
    if click.get_current_context().args or "=" in name:
        raise BadInput(
            "a secret is never an argument, which other users can see",
            "run `ocomb propolis vault set NAME`, and type it or pipe it in",
        )
    with by_descriptor(ask_secret(f"Secret for {name}")) as secret:
        hive.call("VaultSet", name, secret)
    say(f"Stored {name} in the vault.")


@vault.command("list")
@json_option
@on_hive
def list_(hive: Hive, as_json: bool) -> None:
    """Name the secrets. Their values are never shown."""
    names = hive.call("VaultList")
    if as_json:
        show_json(names)
    elif names:
        say("\n".join(names))
    else:
        note("The vault is empty. `ocomb propolis vault set NAME` stores a secret.")


@vault.command()
@click.argument("name", shell_complete=completion.secrets)
@on_hive
def remove(hive: Hive, name: str) -> None:
    """Forget a secret."""
    hive.call("VaultRemove", name)
    say(f"Removed {name} from the vault.")


@vault.command()
@key_options
@on_hive
def rotate(hive: Hive, **key: Any) -> None:
    """Put the vault under a new key, kept as before or where an option says.

    A key file gets a new one beside it. The hive's signing key stays, so seals and receipts still verify.
    """
    kind, key_file = chosen_kind(**key)
    kind = kind or hive.call("VaultState")["kind"]
    passphrase = ask_line("New passphrase for the vault", twice=True) if kind == "passphrase" else ""
    with by_descriptor(passphrase) as descriptor:
        state = hive.call("VaultRotate", kind, key_file, descriptor)
    say(f"The vault has a new key, from {state['source']}.")


@vault.command()
@on_hive
def unlock(hive: Hive) -> None:
    """Open the vault now, asking for its passphrase if it has one."""
    state = hive.call("VaultState")
    if state["locked"]:
        passphrase = ask_line("The vault's passphrase") if state["kind"] == "passphrase" else ""
        with by_descriptor(passphrase) as descriptor:
            hive.call("VaultUnlock", descriptor)
    say("The vault is open.")
