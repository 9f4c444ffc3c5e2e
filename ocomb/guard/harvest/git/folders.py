"""Which folders git would take for its own, and what ordinary git work writes in them."""

import re
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from ocomb.guard.harvest.links import read, resolve, seen_from
from ocomb.propolis.honey import Change, Harvest, View
from ocomb.propolis.honey.tree import descent, join, parent

OBJECT_ID = r"[0-9a-f]{40}(?:[0-9a-f]{24})?"
REFS = r"(?s)HEAD|packed-refs|(refs|reftable)/.*"
_NAME = r"[^/.][^/]*"
_OF_ONE_WORK_TREE = rf"""
    (?:[A-Z_]+_)?HEAD | AUTO_MERGE | [A-Z]+_EDITMSG | (?:NOTES_)?MERGE_[A-Z]+ | SQUASH_MSG | BISECT_[A-Z_]+
    | EDIT_DESCRIPTION | index | sharedindex\.{OBJECT_ID} | config\.worktree | info/sparse-checkout
    | (?:rebase-merge|rebase-apply|sequencer)/{_NAME}
"""
_REFS_AND_LOGS = rf"logs(?:/{_NAME})+ | refs(?:/{_NAME})+ | reftable/{_NAME}"
_OBJECTS = rf"""objects/(?:
    [0-9a-f]{{2}}/[0-9a-f]{{38}}(?:[0-9a-f]{{24}})?
    | pack/(?:pack|loose)-{OBJECT_ID}\.(?:pack|idx|rev|mtimes|keep|promisor) | pack/multi-pack-index
    | info/(?:packs|commit-graph|commit-graphs/(?:commit-graph-chain|graph-{OBJECT_ID}\.graph))
)"""
_ORDINARY = rf"""(?x)
    {_OF_ONE_WORK_TREE} | {_REFS_AND_LOGS} | {_OBJECTS}
    | worktrees/[^/]+/(?:{_OF_ONE_WORK_TREE} | {_REFS_AND_LOGS} | commondir | gitdir | locked)
    | config | description | packed-refs | shallow | gc\.log | info/(?:exclude|refs) | hooks/[\w-]+\.sample
    | (?:rr-cache|lost-found|lfs/(?:objects|tmp|cache|incomplete))(?:/{_NAME})+
"""
# What an interrupted git leaves; the id that opencode notes down and can work out again; and bitmaps,
# which git trusts, cannot verify, and does without.
_LITTER = r".*\.lock|gc\.pid|opencode|objects/(?:\w+/\.?tmp[_-][^/]+|pack/[^/]+\.bitmap)"
_VERB = rb"(?:pick|reword|edit|squash|fixup|drop|break|label|reset|merge|revert|noop|[presfdbltm])"
_STRATEGY = rb"(?:ort|recursive|resolve|octopus|ours|subtree)"
_LARGEST_NOTE = 1 << 22


class Repository(Struct, frozen=True):
    """A git folder, with the harvest's changes to its files and links by their name in it.

    It is `misplaced` if git would not have made it there: in the midst of another, or out of files that
    were never inspected as git's.
    """

    folder: bytes
    changes: dict[str, Change]
    existed: bool
    exists: bool
    misplaced: bool = False

    def path(self, name: str) -> bytes:
        return join(self.folder, name.encode(errors="surrogateescape"))

    def changed(self, pattern: str) -> dict[str, Change]:
        matches = re.compile(pattern).fullmatch
        return {name: change for name, change in self.changes.items() if matches(name)}


def is_dot_git(path: bytes) -> bool:
    return path[-5:].lower() in (b".git", b"/.git")


def is_git_folder(view: View, folder: bytes) -> bool:
    """Git's own test, whatever the folder's name: it obeys a bare repository that a shell has entered."""

    def has(name: bytes) -> bool:
        return view.kind(join(folder, name)) is not None

    return has(b"HEAD") and (has(b"commondir") or (has(b"objects") and has(b"refs")))


def git_folder_at(view: View, honey: Path, dot_git: bytes) -> bytes | None:
    """The git folder in the honey that a `.git` is, or leads to."""
    route = resolve(view, honey, dot_git)
    if not route.leaves and view.kind(route.end) == "file":
        pointer = re.fullmatch(rb"gitdir: ([^\0\r\n]+)\r?\n?", read(view, route.end))
        if not pointer:
            return None
        route = resolve(view, honey, seen_from(parent(dot_git), pointer[1]))
    return route.end if not route.leaves and is_git_folder(view, route.end) else None


def repositories(harvest: Harvest) -> list[Repository]:
    """Each git folder in which the harvest changes something."""
    changed = {change.path: change for change in harvest.changes}

    def is_git(folder: bytes) -> bool:
        if is_dot_git(folder):
            return True
        if folder in changed and changed[folder].makes_folder and join(folder, b"HEAD") not in changed:
            return False
        return is_git_folder(harvest.before, folder) or is_git_folder(harvest.after, folder)

    homes: dict[bytes, bytes | None] = {b"": b"" if is_git(b"") else None}

    def enclosing(folder: bytes) -> bytes | None:
        """Top down and with no recursion, for a tree may be deeper than the stack."""
        for each in descent(folder, homes):
            outer = homes[parent(each)]
            is_record = outer is not None and re.fullmatch(r"worktrees/[^/]+", _name_in(outer, each))
            homes[each] = each if not is_record and is_git(each) else outer
        return homes[folder]

    def is_misplaced(folder: bytes, existed: bool) -> bool:
        outer = enclosing(parent(folder)) if folder else None
        if outer is not None:
            return not re.match(r"(worktrees/[^/]+/)?modules/", _name_in(outer, folder))
        return not existed and not is_dot_git(folder) and bool(harvest.before.names(folder))

    grouped: dict[bytes, dict[str, Change]] = {}
    for change in harvest.changes:
        if (home := enclosing(parent(change.path))) is not None:
            grouped.setdefault(home, {})[_name_in(home, change.path)] = change
    found = []
    for folder, changes in grouped.items():
        existed, exists = is_git_folder(harvest.before, folder), is_git_folder(harvest.after, folder)
        files = {name: change for name, change in changes.items() if has_content(change)}
        found.append(Repository(folder, files, existed, exists, is_misplaced(folder, existed)))
    return found


def has_content(change: Change) -> bool:
    """Whether a file or a link is concerned, and not only a folder."""
    return any(entry and entry.kind != "folder" for entry in (change.before, change.after))


def is_ordinary(harvest: Harvest, name: str, change: Change) -> bool:
    """Whether git writes such a file, and it names no program. Settings and objects are judged apart."""
    if change.after is None:
        return bool(re.fullmatch(rf"{_ORDINARY} | {_LITTER}", name))
    if change.after.kind == "link" or not re.fullmatch(_ORDINARY, name):
        return False
    if name.startswith("objects/"):
        return True
    for named, line in (
        (r"rebase-merge/git-rebase-todo|sequencer/todo", rb"\s*(?:#.*|" + _VERB + rb"(?:\s.*)?)?"),
        (r"rebase-\w+/strategy", _STRATEGY + b"?"),
        (r"sequencer/opts", rb"\[options\]|\t(?!strategy )[a-z-]+ = [^\\]*|\tstrategy = " + _STRATEGY),
        (r"commondir", rb"\.\./\.\."),
        (r"reftable/tables\.list", rb"\w[\w.-]*"),
    ):
        if re.fullmatch(rf"(?:worktrees/[^/]+/)?(?:{named})", name):
            lines = read(harvest.after, change.path, _LARGEST_NOTE).removesuffix(b"\n").split(b"\n")
            return change.after.size <= _LARGEST_NOTE and all(re.fullmatch(line, each) for each in lines)
    return name != "packed-refs" or _is_sorted(harvest, change)


def _is_sorted(harvest: Harvest, packed_refs: Change) -> bool:
    """Git lists refs from the top but finds one by bisection: out of order, a ref could have two values."""
    last = b""
    with harvest.open(packed_refs.after) as file:
        while line := file.readline(4096):
            if not line.startswith((b"#", b"^")):
                name = line.partition(b" ")[2]
                if name <= last:
                    return False
                last = name
    return True


def litter(repository: Repository) -> Iterator[bytes]:
    return (change.path for change in repository.changed(_LITTER).values() if change.after)


def other_work_trees(harvest: Harvest, honey: Path, repository: Repository) -> Iterator[bytes]:
    """The records that the harvest touches of live work trees outside the honey."""
    for name in {name.split("/")[1] for name in repository.changed(r"(?s)worktrees/[^/]+/.+")}:
        record = repository.path(f"worktrees/{name}")
        place = read(harvest.before, join(record, b"gitdir")).rstrip(b"\n")
        if place and record != harvest.site.git_folder:
            route = resolve(harvest.before, honey, seen_from(record, place))
            if route.leaves and Path(route.end.decode(errors="surrogateescape")).is_file():
                yield record


def of_main_work_tree(repository: Repository) -> Iterator[bytes]:
    return (change.path for change in repository.changed(f"(?x){_OF_ONE_WORK_TREE}").values())


def _name_in(folder: bytes, path: bytes) -> str:
    return path[len(folder) :].lstrip(b"/").decode(errors="surrogateescape")
