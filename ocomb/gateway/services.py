"""Which requests reach a service, and how the gateway signs in to it."""

import re
from base64 import b64encode
from fnmatch import fnmatchcase
from urllib.parse import parse_qsl, unquote, unquote_plus

from ocomb.gateway.access import Denied
from ocomb.hive.settings import Service

LARGEST_BODY = 2 << 30

# Not Range, by which an echoed secret could be read in pieces, nor any header that overrides the method.
HEADERS = re.compile(
    r"accept(-language)?|content-(type|length|encoding)|user-agent|git-protocol|if-[a-z-]+|prefer|depth"
    r"|idempotency-key|[a-z-]+-version"
)
_CREDENTIAL = re.compile(r"((access|private|job|oauth|auth)_?)?token|api_?key|sudo", re.IGNORECASE)
# What some server reads as a way up or out: dot segments, backslashes, path parameters, a second decoding.
_AMBIGUOUS = re.compile(r"/\.\.?\s*(/|\Z)|[\\;\x00-\x1f\x7f]|%[0-9a-fA-F]{2}")
_READS = ("GET", "HEAD")


def check(
    service: Service, method: str, path: str, query: str, content_type: str, *, read_only: bool
) -> None:
    """Deny what the service's settings do not allow. `path` and `query` are as the cell spelt them."""
    decoded = unquote(path)
    if _AMBIGUOUS.search(decoded):
        raise Denied("a service's path may not hold dot segments, `;`, `\\`, controls or double escapes")
    if not any(fnmatchcase(path or "/", pattern) for pattern in service.paths):
        raise Denied(f"{path[:200]} is not among the service's `paths` in hive.toml")
    if any(re.fullmatch(r"\W*_method", name) for name, _ in parse_qsl(query.replace(";", "&"))):
        raise Denied("a query may not override the method")

    def posts_to(program: str) -> bool:
        form = (method, path.rpartition("/")[2], query, content_type)
        return form == ("POST", program, "", f"application/x-{program}-request")

    target = unquote(query) if method in _READS else f"{decoded}?{unquote(query)}"
    pushes = "git-receive-pack" in target.lower()
    # git fetches with a POST that changes nothing.
    if posts_to("git-upload-pack"):
        method = "GET"
    if read_only and (pushes or method not in _READS):
        raise Denied("a public bee may only read a service")
    if pushes and not service.push:
        raise Denied("this service does not allow pushing; `push = true` in hive.toml would")
    if method not in map(str.upper, service.methods) and not posts_to("git-receive-pack"):
        raise Denied(f"{method} is not among the service's `methods` in hive.toml")


def without_credentials(query: str) -> str:
    """A cell that could sign in as someone else could leave the keeper's data in that account."""
    fields = query.replace(";", "%3B").split("&")
    return "&".join(
        each for each in fields if not _CREDENTIAL.fullmatch(unquote_plus(each.partition("=")[0]))
    )


def credential(service: Service, secret: str) -> str:
    """The secret as it travels."""
    return b64encode(f"{service.user}:{secret}".encode()).decode() if service.user else secret


def sign_in(service: Service, secret: str) -> dict[str, str]:
    name, _, scheme = ("Authorization: Basic" if service.user else service.header).partition(":")
    return {name.strip(): f"{scheme.strip()} {credential(service, secret)}".lstrip()}
