"""Carries one cell's requests to their upstreams, and streams the answers back.

Nothing of a request passes unless it is listed: the upstream's address comes from the settings, and
headers are picked one by one. Redirects go back to the cell, so a secret only ever visits its own URL.
"""

import asyncio
import hmac
import logging
import re
import socket
import time
from base64 import b64decode
from collections.abc import AsyncIterator
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import NamedTuple, TypeVar
from urllib.parse import urlencode

import aiohttp
from aiohttp import web
from yarl import URL

from ocomb.errors import Unavailable
from ocomb.gateway import models, services
from ocomb.gateway.access import Access, Denied
from ocomb.gateway.masking import Mask
from ocomb.gateway.outbound import send
from ocomb.gateway.tally import Tally
from ocomb.hive.settings import Provider, Service
from ocomb.text import harmless, size

MOST_CONNECTIONS = 128
# A budget holds to within the requests in flight, so those are few. The rest wait their turn.
MOST_IN_FLIGHT = 8
MOST_REPORTED = 20
TROUBLE = frozenset({401, 403, 429, 503, 529})

_TARGET = re.compile(r"/(models|services)/([^/?#]+)([^?#]*)(?:\?([^#]*))?")
_WITHHELD = re.compile(
    r"connection|keep-alive|transfer-encoding|trailer|upgrade|proxy-.*|set-cookie|alt-svc"
    r"|content-(length|encoding)"
)
_Upstream = TypeVar("_Upstream", Provider, Service)

log = logging.getLogger(__name__)
# aiohttp logs each malformed request with its bytes, which would let a cell write in the journal.
_unheard = log.getChild("http")
_unheard.disabled = True


class _Outbound(NamedTuple):
    """`url` is the upstream's in the settings, and `home` is what stands for it in the cell."""

    url: str
    home: str
    path: str
    query: str
    headers: dict[str, str]
    body: bytes | AsyncIterator[bytes] | None
    secrets: tuple[str, ...]


class Relay:
    def __init__(self, client: aiohttp.ClientSession, access: Access) -> None:
        self._client = client
        self._access = access
        self._in_flight = asyncio.Semaphore(MOST_IN_FLIGHT)
        self._handlers: set[asyncio.Task[object]] = set()
        self._reported: set[str] = set()
        self._server = web.Server(
            self._handle, handler_cancellation=True, auto_decompress=False, access_log=None, logger=_unheard
        )

    async def adopt(self, connection: socket.socket) -> None:
        if len(self._server.connections) >= MOST_CONNECTIONS:
            connection.close()
            await asyncio.sleep(0)  # Or a flood of them would never let the loop turn.
        else:
            await asyncio.get_running_loop().connect_accepted_socket(self._server, connection)

    async def close(self) -> None:
        for connection in self._server.connections:
            if connection.transport:
                connection.transport.abort()
        await asyncio.sleep(0)  # A lost connection cancels its handler.
        if self._handlers:
            await asyncio.wait(self._handlers)

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        if handler := asyncio.current_task():
            self._handlers.add(handler)
            handler.add_done_callback(self._handlers.discard)
        try:
            return await self._dispatch(request)
        except Denied as denied:
            self._report(request, denied)
            return _denial(request, denied)
        except (ConnectionError, web.RequestPayloadError):  # The cell's own doing.
            raise
        except Exception:
            log.exception("the gateway failed a request")
            raise

    async def _dispatch(self, request: web.BaseRequest) -> web.StreamResponse:
        if self._access.on_host and not _shows(request, self._access.placeholder):
            raise Denied("this port serves one cycle, and the request does not show its key", 401)
        target = _TARGET.fullmatch(request.raw_path)
        if not target or not re.fullmatch("[!-~]+", request.raw_path):
            raise Denied("the gateway serves /models/NAME and /services/NAME, in percent-encoded ASCII")
        kind, name, path, query = target.groups("")
        home = f"http://{request.host}/{kind}/{name}"
        if kind == "models":
            return await self._model(request, name, home, path)
        return await self._service(request, name, home, path, query)

    async def _model(self, request: web.BaseRequest, name: str, home: str, path: str) -> web.StreamResponse:
        provider, secret = _granted("provider", name, self._access.providers.get(name))
        route = models.route(provider, request.method, path)
        query = urlencode([pair for pair in request.query.items() if pair[0] in models.QUERY])
        headers = _picked(request, models.HEADERS) | (models.sign_in(provider, secret) if secret else {})
        async with self._in_flight:
            body, model = None, ""
            if request.method == "POST":
                untrusted = b"".join([chunk async for chunk in _body(request, models.LARGEST_BODY)])
                body, model = await asyncio.to_thread(
                    models.prepare, route, untrusted, open_web=self._access.open_web
                )
                headers["Content-Type"] = "application/json"
            if route.metered and (objection := self._access.meter.objection()):
                raise Denied(objection, 402)
            outbound = _Outbound(provider.url, home, path, query, headers, body, (secret,))
            tally = Tally(len(body or b"")) if route.metered else None
            began, whole = time.monotonic(), False
            try:
                async with await self._send(request.method, outbound) as answer:
                    if answer.status in TROUBLE:
                        self._access.on_trouble(name, answer.status, _retry_after(answer))
                    if answer.status >= 300:
                        tally = None
                    response, whole = await _stream(answer, request, outbound, tally)
                    return response
            except _Unreached:
                tally = None
                raise
            finally:
                if tally:
                    self._access.meter.charge(
                        name, model, tally.total(0 if whole else time.monotonic() - began)
                    )

    async def _service(
        self, request: web.BaseRequest, name: str, home: str, path: str, query: str
    ) -> web.StreamResponse:
        service, secret = _granted("service", name, self._access.services.get(name))
        read_only = self._access.read_only_services
        services.check(service, request.method, path, query, request.content_type, read_only=read_only)
        _check_size(request.content_length or 0, services.LARGEST_BODY)
        headers = _picked(request, services.HEADERS) | (services.sign_in(service, secret) if secret else {})
        body = _body(request, services.LARGEST_BODY) if request.body_exists else None
        secrets = (secret, services.credential(service, secret))
        outbound = _Outbound(
            service.url, home, path, services.without_credentials(query), headers, body, secrets
        )
        async with await self._send(request.method, outbound) as answer:
            response, _ = await _stream(answer, request, outbound, None)
            return response

    async def _send(self, method: str, outbound: _Outbound) -> aiohttp.ClientResponse:
        try:
            base = URL(outbound.url)
            url = URL.build(
                scheme=base.scheme,
                authority=base.raw_authority,
                path=base.raw_path.rstrip("/") + outbound.path if outbound.path else base.raw_path,
                query_string="&".join(filter(None, (base.raw_query_string, outbound.query))),
                encoded=True,
            )
            proxy = self._access.upstream_proxy
            return await send(self._client, method, url, outbound.headers, outbound.body, proxy)
        except Unavailable as failure:
            raise _Unreached(f"the upstream failed: {failure.message}", 502) from None
        except ValueError:
            raise _Unreached("the upstream's URL is malformed", 502) from None

    def _report(self, request: web.BaseRequest, denied: Denied) -> None:
        """Not a 401, which git provokes and any user could, nor a budget, which ends the cycle."""
        what = harmless(f"{request.method} {request.raw_path.partition('?')[0]}"[:200])
        if denied.status in (403, 413, 422) and len(self._reported) < MOST_REPORTED:
            self._reported.add(what)
            self._access.on_refused(what, harmless(str(denied)))


class _Unreached(Denied):
    """The upstream did not take the request, so it cost nothing."""


async def _stream(
    answer: aiohttp.ClientResponse, request: web.BaseRequest, outbound: _Outbound, tally: Tally | None
) -> tuple[web.StreamResponse, bool]:
    """Pass each chunk on as it comes, and say whether the upstream finished."""
    encoding = answer.headers.get("Content-Encoding", "identity").lower()
    if encoding not in ("identity", "gzip", "deflate"):  # The mask must see through it.
        raise Denied("the upstream answered in an encoding that was not asked for", 502)
    mask = Mask(outbound.secrets)
    response = web.StreamResponse(status=answer.status)
    for raw_name, raw_value in answer.raw_headers:
        name, value = raw_name.decode(errors="replace"), mask.whole(raw_value).decode(errors="replace")
        if name.lower() in ("location", "link"):
            value = _brought_home(value, outbound)
        if not _WITHHELD.fullmatch(name.lower()) and mask.whole(raw_name) == raw_name:
            response.headers.add(name, value)
    if encoding == "identity":
        response.content_length = answer.content_length
    await response.prepare(request)
    try:
        async for chunk in answer.content.iter_any():
            if tally:
                tally.feed(chunk, answer.content_type)
            await response.write(mask.feed(chunk))
    except aiohttp.ClientError:
        # A tidy end would pass half an answer off as a whole one.
        if request.transport:
            request.transport.close()
        return response, False
    await response.write(mask.rest())
    return response, True


def _brought_home(value: str, outbound: _Outbound) -> str:
    """Point a redirect, or a link to the next page, at the gateway if it stays within the upstream."""
    base = outbound.url.partition("?")[0].rstrip("/")
    within = f"(?:{re.escape(base)}|(?!//){re.escape(URL(base).raw_path.rstrip('/'))}(?=/))"
    return re.sub(rf"(?:^|(?<=<)){within}(?=[/?>]|\Z)", lambda _: outbound.home, value)


def _granted(kind: str, name: str, grant: tuple[_Upstream, str | None] | None) -> tuple[_Upstream, str]:
    if not grant:
        raise Denied(f"this cycle's contract has no {kind} named {name[:64]}; --{kind} would name it")
    upstream, secret = grant
    if upstream.secret and not secret:
        hint = f"ocomb propolis vault set {upstream.secret}"
        raise Denied(f"the vault has no secret for the {kind} {name}; outside the cell, run `{hint}`")
    return upstream, secret or ""


def _shows(request: web.BaseRequest, placeholder: str) -> bool:
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    shown = [token, request.headers.get("x-api-key", ""), request.headers.get("x-goog-api-key", "")]
    if scheme.lower() == "basic":
        with suppress(ValueError):
            shown.append(b64decode(token).decode().partition(":")[2])
    return any(each and each.isascii() and hmac.compare_digest(each, placeholder) for each in shown)


def _picked(request: web.BaseRequest, names: re.Pattern[str]) -> dict[str, str]:
    return {name: value for name, value in request.headers.items() if names.fullmatch(name.lower())}


async def _body(request: web.BaseRequest, limit: int) -> AsyncIterator[bytes]:
    _check_size(request.content_length or 0, limit)
    if request.headers.get("Expect", "").lower() == "100-continue" and request.transport:
        request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
    async for chunk in request.content.iter_any():
        _check_size(request.content.total_bytes, limit)
        yield chunk


def _check_size(byte_count: int, limit: int) -> None:
    if byte_count > limit:
        raise Denied(f"the body of this request may be {size(limit)} at most", 413)


def _retry_after(answer: aiohttp.ClientResponse) -> float | None:
    text = answer.headers.get("Retry-After", "")
    if re.fullmatch(r"\d{1,9}(\.\d+)?", text):
        return float(text)
    try:
        return max(parsedate_to_datetime(text).timestamp() - time.time(), 0)
    except (ValueError, OverflowError):
        return None


def _denial(request: web.BaseRequest, denied: Denied) -> web.Response:
    """Agents show the `message` of an error in JSON, and git shows only plain text."""
    message = f"ocomb: {denied}"
    headers = {"x-should-retry": "false"} if denied.status < 500 else {}
    if denied.status == 401:
        headers["WWW-Authenticate"] = 'Basic realm="ocomb"'
    if request.raw_path.startswith("/services/"):
        return web.Response(text=f"{message}\n", status=denied.status, headers=headers)
    error = {"type": "ocomb_refusal", "code": denied.status, "message": message}
    return web.json_response({"type": "error", "error": error}, status=denied.status, headers=headers)
