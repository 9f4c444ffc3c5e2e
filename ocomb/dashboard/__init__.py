"""The queen's API for a browser. Nothing listens, and aiohttp is not imported, until a link is asked for."""

import asyncio

from ocomb.dashboard.admission import Admission
from ocomb.queen.queen import Queen


class Dashboard:
    def __init__(self, queen: Queen) -> None:
        self._queen = queen
        self._admission = Admission()
        self._opening = asyncio.Lock()
        self._origin = ""

    async def link(self) -> str:
        """The ticket is in the fragment, which a browser sends to no server and puts in no Referer."""
        from ocomb.dashboard.server import serve

        async with self._opening:
            self._origin = self._origin or await serve(self._queen, self._admission)
        return f"{self._origin}/#ticket={self._admission.ticket()}"
