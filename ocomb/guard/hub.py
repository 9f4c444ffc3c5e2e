"""The hub protocol of docs/hub.md, as data.

Each side signs its body with the shared secret, which never travels. An answer names the request that
it answers, so it can be neither forged nor replayed by whoever takes the hub's address.
"""

import hmac
from typing import Annotated, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from ocomb.errors import BadInput
from ocomb.guard.rules import Decision
from ocomb.hive.calls import ToolCall

SIGNATURE = "Ocomb-Signature"
LARGEST_REQUEST = 16 << 20
LARGEST_ANSWER = 64 << 10


class Request(Struct, frozen=True, kw_only=True):
    version: Literal[1]
    id: str
    hive: str
    bee: str
    cycle: str
    bright: str
    model: str
    honey: str
    home: str
    capabilities: list[str]
    subjects: list[str]
    call: ToolCall


class Answer(Struct, frozen=True):
    id: str
    decision: Decision
    reason: Annotated[str, Meta(max_length=2000)] = ""
    rule: Annotated[str, Meta(max_length=2000)] = ""


Message = TypeVar("Message", Request, Answer)


def sign(secret: str, body: bytes) -> str:
    return "sha256=" + hmac.digest(secret.encode(), body, "sha256").hex()


def verified(secret: str, body: bytes, signature: str) -> bool:
    return hmac.compare_digest(sign(secret, body).encode(), signature.encode(errors="replace"))


def decode(body: bytes, kind: type[Message]) -> Message:
    try:
        return msgspec.json.decode(body, type=kind)
    except (ValueError, RecursionError) as error:
        raise BadInput(f"malformed {kind.__name__.lower()}: {error}") from None
