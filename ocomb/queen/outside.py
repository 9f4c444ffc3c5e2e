"""What the guard asks of services outside the hive: the hub, the floor's address, and Ollama."""

import asyncio
from collections.abc import Mapping
from typing import TYPE_CHECKING

import msgspec

from ocomb.errors import BadInput, Refusal, Unavailable
from ocomb.guard import hub
from ocomb.hive.calls import Verdict
from ocomb.text import size

if TYPE_CHECKING:
    from aiohttp import ClientSession

PATIENCE = 10
NO_HUB = "hub failure"


class Outside:
    def __init__(self) -> None:
        self._session: ClientSession | None = None

    async def close(self) -> None:
        if self._session:
            await self._session.close()

    async def exchange(
        self,
        url: str,
        body: bytes | None = None,
        *,
        headers: Mapping[str, str] = {},
        limit: int,
        proxy: str | None,
    ) -> tuple[bytes, Mapping[str, str]]:
        """GET, or POST JSON. Anything but a whole 200 in time is Unavailable, a redirect included."""
        import aiohttp

        from ocomb.gateway import outbound

        self._session = self._session or outbound.new_client()
        method, headers = "GET" if body is None else "POST", {"Content-Type": "application/json", **headers}
        try:
            async with (
                asyncio.timeout(PATIENCE),
                await outbound.send(self._session, method, url, headers, body, proxy) as answer,
            ):
                if answer.status != 200:
                    raise Unavailable(f"it answered with status {answer.status}")
                content = b""
                while len(content) <= limit and (more := await answer.content.read(limit)):
                    content += more
        except TimeoutError:
            raise Unavailable(f"it gave no answer in {PATIENCE} s") from None
        except aiohttp.ClientError:
            raise Unavailable("it gave no valid answer") from None
        if len(content) > limit:
            raise Unavailable(f"its answer is larger than {size(limit)}")
        return content, answer.headers

    async def ask_hub(self, url: str, secret: str, request: hub.Request, proxy: str | None) -> Verdict:
        body = msgspec.json.encode(request)
        try:
            reply, headers = await self.exchange(
                url,
                body,
                headers={hub.SIGNATURE: hub.sign(secret, body)},
                limit=hub.LARGEST_ANSWER,
                proxy=proxy,
            )
            if not hub.verified(secret, reply, headers.get(hub.SIGNATURE, "")):
                raise BadInput("its answer is not signed with the shared secret")
            answer = hub.decode(reply, hub.Answer)
            if answer.id != request.id:
                raise BadInput("its answer is for another request")
        except Refusal as failure:
            return Verdict("deny", f"the hub did not decide: {failure}", NO_HUB)
        return Verdict(answer.decision, answer.reason, f"hub: {answer.rule}" if answer.rule else "hub")
