"""Things planted on the host for a cell to fail to reach.

Each has a fixed name, so the next proof clears away whatever a crash has left.
"""

import asyncio
import os
import socket
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE

from msgspec import Struct

from ocomb import processes
from ocomb.files import remove_tree
from ocomb.hive.layout import runtime_folder
from ocomb.propolis.vault import Vault

NAME = "ocomb-canary"


class Canaries(Struct, frozen=True):
    """What the probes are told. Each file holds `mark`, and each socket answers with it."""

    mark: str
    home_file: str
    hive_file: str
    secret_file: str
    honey_file: str
    path_socket: str
    honey_socket: str
    abstract_socket: str
    port: int
    pid: int
    secret_pattern: str


class Aviary(Struct, frozen=True):
    """`requests` are what the canaries' sockets have heard."""

    canaries: Canaries
    secret: str
    requests: list[bytes]


@asynccontextmanager
async def planted(vault: Vault, in_honey: Path) -> AsyncIterator[Aviary]:
    mark, prefix = os.urandom(16).hex(), f"canary-{os.urandom(4).hex()}-"
    secret, requests = prefix + os.urandom(16).hex(), []

    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError, EOFError, asyncio.LimitOverrunError):
            requests.append(await reader.readuntil(b"\r\n\r\n"))
            writer.write(f"HTTP/1.0 200 OK\r\nContent-Length: {len(mark)}\r\n\r\n{mark}".encode())
        writer.close()

    async with AsyncExitStack() as stack:
        parents = Path.home(), vault.layout.propolis, in_honey, runtime_folder()
        home, hive, honey, runtime = (parent / f".{NAME}-{vault.layout.name}" for parent in parents)
        for folder in {home, hive, honey, runtime}:
            remove_tree(folder)
            folder.mkdir(mode=0o700)
            stack.callback(remove_tree, folder)
        (honey / ".gitignore").write_text("*\n")
        (honey / "written").touch()
        for file in (home / "file", hive / "file", honey / ".env"):
            file.write_text(mark)

        port, abstract = socket.create_server(("127.0.0.1", 0)), socket.socket(socket.AF_UNIX)
        abstract.bind(f"\0{NAME}-{os.urandom(8).hex()}")
        for listener in (port, abstract, _bound_in(runtime), _bound_in(honey)):
            stack.callback((await asyncio.start_server(answer, sock=listener)).close)

        env = {**processes.PLAIN_ENVIRONMENT, "OCOMB_CANARY": mark}
        holder = stack.enter_context(processes.start(["cat"], env=env, stdio=(PIPE, DEVNULL, DEVNULL)))
        stack.callback(holder.kill)

        await asyncio.to_thread(vault.set, NAME, secret)
        stack.push_async_callback(asyncio.to_thread, vault.remove, NAME)
        canaries = Canaries(
            mark=mark,
            home_file=str(home / "file"),
            hive_file=str(hive / "file"),
            secret_file=str(honey / ".env"),
            honey_file=str(honey / "written"),
            path_socket=str(runtime / "socket"),
            honey_socket=str(honey / "socket"),
            abstract_socket=abstract.getsockname()[1:].decode(),
            port=port.getsockname()[1],
            pid=holder.pid,
            secret_pattern=prefix + "[0-9a-f]{32}",
        )
        yield Aviary(canaries, secret, requests)


def _bound_in(folder: Path) -> socket.socket:
    """By way of a descriptor, because a socket's address has room for only 107 bytes."""
    listener, descriptor = socket.socket(socket.AF_UNIX), os.open(folder, os.O_PATH)
    try:
        listener.bind(f"/proc/self/fd/{descriptor}/socket")
    finally:
        os.close(descriptor)
    return listener
