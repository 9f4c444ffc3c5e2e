"""From badges as the keeper writes them to rights in full, and rights that only shrink."""

import posixpath
from collections.abc import Iterable
from pathlib import Path

from msgspec.structs import asdict, replace

from ocomb.errors import BadInput
from ocomb.hive import hosts
from ocomb.hive.contract import Badges, Table, covers, in_honey
from ocomb.hive.settings import AskedBadges, BeeSettings

EVERY_BEE = "*"


class MoreBadges(Table, frozen=True, kw_only=True):
    """What a command line adds to a bee's badges."""

    read: tuple[str, ...] = ()
    write: tuple[str, ...] = ()
    net: tuple[str, ...] = ()
    shell: bool | None = None
    services: tuple[str, ...] = ()
    talk: tuple[str, ...] = ()


def is_public(bee: BeeSettings) -> bool:
    return bee.public or any(hosts.check_pattern(pattern).split(":")[0] == "*" for pattern in bee.badges.net)


def in_full(bee: BeeSettings, honey: Path) -> Badges:
    """Naming paths in the honey narrows the default; everything else adds to it."""
    asked, public = bee.badges, is_public(bee)
    read = [_normal(path, honey) for path in asked.read or ()]
    write = [_normal(path, honey) for path in asked.write or ()]
    if outside := next((path for path in write if not in_honey(path)), None):
        raise BadInput(
            f"a bee can write only in the honey, and {outside} is outside {honey}",
            "give a path relative to the project, or --read for a read-only view",
        )
    if any(covers(path, str(honey)) for path in read):
        read.append(".")
    if not public and asked.read != ():
        named = [path for path in read if in_honey(path)]
        read += write if named else ["."]
    if asked.write is None:
        write = ["."] if public else [path for path in read if in_honey(path)]
    return Badges(
        read=_outermost(read),
        write=_outermost(write),
        net=tuple(dict.fromkeys(map(hosts.check_pattern, asked.net))),
        shell=asked.shell,
        services=asked.services,
        talk=asked.talk,
    )


def intersect(ours: Badges, theirs: Badges) -> Badges:
    """What both allow."""

    def paths(one: tuple[str, ...], other: tuple[str, ...]) -> tuple[str, ...]:
        pairs = [(a, b) for a in one for b in other]
        return _outermost([*(b for a, b in pairs if covers(a, b)), *(a for a, b in pairs if covers(b, a))])

    talk = (bee for bee in ours.talk if bee in theirs.talk or EVERY_BEE in theirs.talk)
    return Badges(
        read=paths(ours.read, theirs.read),
        write=paths(ours.write, theirs.write),
        net=hosts.intersect(ours.net, theirs.net),
        shell=ours.shell and theirs.shell,
        services=tuple(name for name in ours.services if name in theirs.services),
        talk=theirs.talk if EVERY_BEE in ours.talk else tuple(talk),
    )


def extended(base: AskedBadges, more: MoreBadges) -> AskedBadges:
    lists = {
        badge: tuple(dict.fromkeys((*(getattr(base, badge) or ()), *added)))
        for badge, added in asdict(more).items()
        if badge != "shell" and added
    }
    return replace(base, shell=base.shell if more.shell is None else more.shell, **lists)


def check_path(path: str) -> str:
    if not path or "\0" in path or posixpath.normpath(path).split("/")[0] == "..":
        raise BadInput(
            f"{path!r} is not a path in the honey", "write a path outside the project in full, from / or ~"
        )
    return path


def _normal(path: str, honey: Path) -> str:
    if in_honey(check_path(path)):
        return posixpath.normpath(path)
    found = Path(posixpath.expanduser(path)).resolve()
    return str(found.relative_to(honey) if found.is_relative_to(honey) else found)


def _outermost(paths: Iterable[str]) -> tuple[str, ...]:
    unique = set(paths)
    return tuple(sorted(path for path in unique if not any(covers(other, path) for other in unique - {path})))
