"""The one way for the daemon to send an HTTP request. Import it on first use: aiohttp is slow to load."""

import os
from collections.abc import AsyncIterator, Mapping

import aiohttp
from yarl import URL

from ocomb.errors import Unavailable
from ocomb.hive.hosts import is_inward


def new_client() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(sock_connect=30),
        headers={"Accept-Encoding": "identity"},
        skip_auto_headers=["Content-Type"],
    )


async def send(
    client: aiohttp.ClientSession,
    method: str,
    url: URL | str,
    headers: Mapping[str, str],
    body: bytes | AsyncIterator[bytes] | None,
    proxy: str | None,
) -> aiohttp.ClientResponse:
    """It follows no redirect, and goes straight to a private address, as the egress service does."""
    try:
        proxy = None if proxy and is_inward(URL(url).host or "") else proxy
        return await client.request(
            method, url, headers=headers, data=body, allow_redirects=False, proxy=proxy
        )
    # The errors' own words are not passed on: they can quote headers, and a proxy's password.
    except aiohttp.ClientSSLError:
        why = "its TLS certificate or handshake was not accepted"
    except aiohttp.ClientConnectorError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "its name was not found"
        why = f"{error.host}:{error.port} cannot be reached: {cause.lower()}"
    except aiohttp.ClientHttpProxyError as error:
        why = f"the upstream proxy answered {error.status}"
    except TimeoutError:
        why = "it took too long to accept a connection"
    except ValueError:
        why = "its URL, header or secret cannot be sent over HTTP"
    except aiohttp.ClientError:
        why = "it gave no valid answer"
    raise Unavailable(why)
