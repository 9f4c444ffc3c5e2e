"""Which requests reach a model's provider, and in what form."""

import json
import re
from typing import NamedTuple

from ocomb.gateway.access import Denied
from ocomb.gateway.screen import Json, plain, screen
from ocomb.hive.settings import Provider

LARGEST_BODY = 32 << 20
# Decoding holds the interpreter, and takes time and memory by the value rather than by the byte.
MOST_VALUES = 1_000_000

HEADERS = re.compile(
    r"accept|user-agent|anthropic-(version|beta)|openai-beta|originator|session[-_]id|x-app|x-(codex|openai)-.*"
)
QUERY = frozenset({"alt", "beta"})

_MODEL = r"[\w-][\w.:-]*"
_ANTHROPIC = r"POST /v1/messages(?P<counts>/count_tokens)?"
_OPENAI = r"/(chat/completions|completions|embeddings|responses(/compact|(?P<free>/input_tokens))?)"
_ROUTES = {
    "anthropic": rf"{_ANTHROPIC}|GET /v1/models(/{_MODEL})?",
    "openai": rf"POST {_OPENAI}|GET /models(/{_MODEL})?",
    "gemini": r"POST /v1(alpha|beta)?/models/(?P<model>[\w.-]+):"
    r"(generateContent|streamGenerateContent|embedContent|batchEmbedContents|(?P<free>countTokens))"
    r"|GET /v1(alpha|beta)?/models(/\w[\w.-]*)?",
    "ollama": rf"POST /api/(chat|generate|embed|embeddings|(?P<shows>show))|GET /api/(tags|ps|version)"
    rf"|POST /v1{_OPENAI}|{_ANTHROPIC}|GET /v1/models(/{_MODEL})?",
}


class Route(NamedTuple):
    path: str
    metered: bool
    model: str


def route(provider: Provider, method: str, untrusted_path: str) -> Route:
    """Only inference passes: no files, batches, keys or fine-tuning, and no pull or push of a model."""
    match = re.fullmatch(_ROUTES[provider.api], f"{method} {untrusted_path}", re.ASCII)
    if not match:
        raise Denied(f"only inference passes to a model's provider, not {method} {untrusted_path[:200]}")
    groups = {name: text for name, text in match.groupdict().items() if text}
    model = groups.pop("model", "")
    return Route(untrusted_path, metered=method == "POST" and not groups, model=model)


def sign_in(provider: Provider, secret: str) -> dict[str, str]:
    if provider.api == "anthropic":
        return {"x-api-key": secret}
    if provider.api == "gemini":
        return {"x-goog-api-key": secret}
    return {"Authorization": f"Bearer {secret}"}


def prepare(route: Route, untrusted: bytes | bytearray, *, open_web: bool) -> tuple[bytes, str]:
    """The body to send, and its model. It is encoded afresh, so the provider reads just what we read."""
    if sum(map(untrusted.count, (b",", b"[", b"{"))) > MOST_VALUES:
        raise Denied(f"a request may hold {MOST_VALUES:,} commas and brackets at most", 413)
    try:
        # Not msgspec: JavaScript cuts strings inside a surrogate pair, and msgspec rejects those.
        request = json.loads(untrusted.decode("utf-8-sig"))
        if not isinstance(request, dict):
            raise ValueError
        model = route.model or str(request.get("model", ""))
        if not open_web:
            screen(request, model)
        _ask_for_usage(route, request)
        return json.dumps(request, separators=(",", ":"), allow_nan=False).encode(), model
    except (ValueError, RecursionError):
        raise Denied("a request to a model must be one JSON object, uncompressed", 422) from None


def _ask_for_usage(route: Route, request: Json) -> None:
    # A background response is answered before it has cost anything, and goes on after its cycle.
    for key in [key for key in request if plain(key) == "background"]:
        del request[key]
    if route.path.endswith("/completions") and request.get("stream"):
        request["stream_options"] = {"include_usage": True}
