"""What one cycle may ask of the gateway, and where it asks."""

from collections.abc import Callable, Mapping
from typing import Protocol

from msgspec import Struct

from ocomb.hive.hosts import GATEWAY_PORT
from ocomb.hive.settings import Provider, Service


def model_url(provider: str, port: int = GATEWAY_PORT) -> str:
    """What stands, in a cell, for the provider's `url`."""
    return f"http://127.0.0.1:{port}/models/{provider}"


def service_url(service: str, port: int = GATEWAY_PORT, placeholder: str = "") -> str:
    """What stands, in a cell, for the service's `url`. A door on the host needs the `placeholder` in it."""
    login = f"ocomb:{placeholder}@" if placeholder else ""
    return f"http://{login}127.0.0.1:{port}/services/{service}"


class Tokens(Struct, frozen=True):
    """No token is of two kinds: `input` leaves out the cache's, and `output` includes reasoning."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0


class Meter(Protocol):
    def objection(self) -> str:
        """Asked before each request to a model: why it may not go, or "" if it may."""

    def charge(self, provider: str, model: str, tokens: Tokens) -> None: ...


class Access(Struct, frozen=True, kw_only=True):
    """Beside each provider and service is its secret, or None if the vault does not have it.

    A listener in a cell's own network is proof enough of who calls. Any user can reach one that is
    `on_host`, so there each request must show the placeholder.

    `on_trouble` gets a provider's name, the status by which it turned a request away, and the seconds
    that it asked to wait, if it did. `on_refused` gets the method and path of a request that
    the gateway turned away, and why.
    """

    placeholder: str
    on_host: bool
    providers: Mapping[str, tuple[Provider, str | None]] = {}
    services: Mapping[str, tuple[Service, str | None]] = {}
    open_web: bool = False
    read_only_services: bool = False
    upstream_proxy: str | None = None
    meter: Meter
    on_trouble: Callable[[str, int, float | None], None]
    on_refused: Callable[[str, str], None]

    def __repr__(self) -> str:
        return f"Access({[*self.providers, *self.services]})"


class Denied(Exception):
    """The gateway's own answer to a request that it does not pass on.

    The status is never 400, on which Claude Code tries older models, nor 429, which every agent retries.
    """

    def __init__(self, message: str, status: int = 403) -> None:
        super().__init__(message)
        self.status = status
