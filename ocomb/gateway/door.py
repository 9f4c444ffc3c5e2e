"""A cycle's listener. aiohttp is loaded only when the first cell connects."""

import asyncio
import importlib
import socket
from typing import TYPE_CHECKING

from ocomb.gateway.access import Access

if TYPE_CHECKING:
    from aiohttp import ClientSession

    from ocomb.gateway.relay import Relay


class Gateway:
    """One for each daemon. Its doors share connections to upstreams, which saves a cycle its handshakes."""

    def __init__(self) -> None:
        self._client: ClientSession | None = None

    def open(self, listener: socket.socket, access: Access) -> "Door":
        """Serve a listening socket. The door has its own copy, so the caller may close it at any time."""
        return Door(self, listener.dup(), access)

    async def close(self) -> None:
        """Call this after the last door has closed."""
        if self._client:
            await self._client.close()

    async def relay(self, access: Access) -> "Relay":
        if not self._client:
            await asyncio.to_thread(importlib.import_module, "ocomb.gateway.relay")
        from ocomb.gateway.outbound import new_client
        from ocomb.gateway.relay import Relay

        self._client = self._client or new_client()
        return Relay(self._client, access)


class Door:
    def __init__(self, gateway: Gateway, listener: socket.socket, access: Access) -> None:
        listener.setblocking(False)
        self._listener = listener
        self._relay: Relay | None = None
        self._serving = asyncio.create_task(self._serve(gateway, access))

    async def close(self) -> None:
        """End every connection. On return, the meter has been charged for all that was in flight."""
        self._serving.cancel()
        await asyncio.wait([self._serving])
        self._listener.close()
        if self._relay:
            await self._relay.close()

    async def _serve(self, gateway: Gateway, access: Access) -> None:
        while True:
            try:
                connection, _ = await asyncio.get_running_loop().sock_accept(self._listener)
            except OSError:  # Out of descriptors, most likely. The caller waits in the backlog.
                await asyncio.sleep(1)
                continue
            try:
                self._relay = self._relay or await gateway.relay(access)
                await self._relay.adopt(connection)
            except BaseException:
                connection.close()
                raise
