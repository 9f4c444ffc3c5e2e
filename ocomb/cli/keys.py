"""How commands ask for secrets and passphrases: by prompt or standard input, never as an argument."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ocomb.cli.output import Command
from ocomb.cli.progress import progress
from ocomb.errors import BadInput

if TYPE_CHECKING:
    from ocomb.propolis.keysources import Source
    from ocomb.propolis.vault import Vault

LONGEST = 1 << 16


def key_options(command: Command) -> Command:
    """Add the options that say where the vault's key is kept. `chosen_source` reads them."""
    options: list[Callable[[Command], Command]] = [
        click.option("--keyring", is_flag=True, help="Keep the vault's key in the desktop's keyring."),
        click.option(
            "--key-file",
            type=click.Path(readable=False),
            metavar="FILE",
            help="Keep it in FILE, which is made if absent.",
        ),
        click.option("--passphrase", is_flag=True, help="Derive it from a passphrase, asked at each start."),
        click.option("--systemd-creds", is_flag=True, help="Have systemd encrypt it (systemd 256 or later)."),
    ]
    for option in reversed(options):
        command = option(command)
    return command


def chosen_kind(**options: Any) -> tuple[str, str]:
    """The kind of source that was named, if one was, and the key file's full path."""
    kinds = [name.replace("_", "-") for name, value in options.items() if value not in (None, False)]
    if len(kinds) > 1:
        raise BadInput(f"--{kinds[0]} and --{kinds[1]} exclude each other", "name one place for the key")
    key_file = options["key_file"]
    return "".join(kinds), str(Path(key_file).expanduser().absolute()) if key_file else ""


def chosen_source(honey: Path, **options: Any) -> tuple["Source", str | None]:
    """The source for a new vault, by default the keyring, and its passphrase if it has one."""
    from ocomb.propolis.keysources import source_named

    kind, key_file = chosen_kind(**options)
    source = source_named(kind or "keyring", key_file, honey)
    return source, ask_line("New passphrase for the vault", twice=True) if kind == "passphrase" else None


def unlock_here(vault: "Vault") -> str | None:
    """For the commands that sign or hand out keys without the daemon, so the hive's passphrase holds too.

    Returns the vault's own passphrase, if it took one.
    """
    from ocomb.queen import passphrase as hive_passphrase

    passphrase = ask_line("The vault's passphrase") if vault.source.kind == "passphrase" else None
    with progress("opening the vault"):
        vault.unlock(passphrase)
    if hive_passphrase.is_set(vault):
        hive_passphrase.check(vault, ask_line("The hive's passphrase"))
    return passphrase


def ask_line(prompt: str, *, twice: bool = False) -> str:
    """A hidden prompt on a terminal, and otherwise the next line of standard input."""
    if sys.stdin.isatty():
        return str(click.prompt(prompt, hide_input=True, confirmation_prompt=twice, err=True))
    if not (line := sys.stdin.buffer.readline(LONGEST)):
        raise BadInput(f"needed: {prompt.lower()}", "run this on a terminal, or give it on standard input")
    return _decoded(line).rstrip("\r\n")


def ask_secret(prompt: str) -> str:
    """All of standard input, so that a second line is refused rather than dropped."""
    return (ask_line(prompt) if sys.stdin.isatty() else _decoded(sys.stdin.buffer.read(LONGEST))).strip()


@contextmanager
def by_descriptor(secret: str) -> Iterator[int]:
    from ocomb import kernel

    with open(kernel.memfd_create("secret"), "w+b", buffering=0) as file:
        file.write(secret.encode(errors="replace"))
        file.seek(0)
        yield file.fileno()


def _decoded(given: bytes) -> str:
    if len(given) == LONGEST:
        raise BadInput("standard input is too long for a secret", "give the secret alone")
    try:
        return given.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise BadInput(
            "standard input is not UTF-8 text", "save it as UTF-8, or encode it in base64"
        ) from None
