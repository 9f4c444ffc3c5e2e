"""Where links lead, worked out without following any."""

import os
from pathlib import Path
from typing import NamedTuple

from ocomb.propolis.honey import View
from ocomb.propolis.honey.tree import join

_MOST_LINKS = 40  # As in the kernel.
_NOWHERE = b"/dev/null"


class Route(NamedTuple):
    """`end` is relative to the honey, or absolute if it is outside. `links` were passed on the way."""

    end: bytes
    links: tuple[bytes, ...]

    @property
    def leaves(self) -> bool:
        return self.end.startswith(b"/")


def read(view: View, path: bytes, most: int = 1 << 20) -> bytes:
    """The start of a file, or a link's target; nothing if there is neither."""
    file = view.open(path)
    if file is None:
        return b""
    with file:
        return file.read(most)


def seen_from(folder: bytes, path: bytes) -> bytes:
    return path if path.startswith(b"/") else join(folder, path)


def resolve(view: View, honey: Path, path: bytes) -> Route:
    """Walk `path` as the kernel would if `view` were the honey. The host's own links are not looked at."""
    root = list(map(os.fsencode, honey.parts[1:]))
    here, ahead = list(root), [path]
    links: list[bytes] = []
    while ahead:
        name = ahead.pop()
        if b"/" in name:
            here = [] if name.startswith(b"/") else here
            ahead += reversed(name.split(b"/"))
        elif name == b"..":
            if here[: len(root)] != root[: len(here)]:
                return Route(b"/", tuple(links))  # It may be a link of the host, with a parent anywhere.
            here = here[:-1]
        elif name not in (b"", b"."):
            here.append(name)
            inner = b"/".join(here[len(root) :])
            if inner and here[: len(root)] == root and view.kind(inner) == "link":
                links.append(inner)
                if len(links) > _MOST_LINKS:
                    return Route(_NOWHERE, tuple(links))
                here.pop()
                ahead.append(read(view, inner))
    inside = here[: len(root)] == root
    return Route(b"/".join(here[len(root) :]) if inside else b"/" + b"/".join(here), tuple(links))
