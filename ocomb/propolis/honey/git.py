"""What staging must know of git. Git itself never runs, for a repository's settings can name programs.

The index is read as gitformat-index(5) describes it.
"""

import hashlib
import os
import re
import struct
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO, NamedTuple

from ocomb.propolis.honey.harvest import Change, Site
from ocomb.propolis.honey.tree import Tree, ancestors, join, kind_of, parent, within

MAX_INDEX = 64 << 20

# The bound on length keeps the matching quick on a path that was built to be slow.
_GIT = rb"(?!.{1024})(?:.*/)?\.git(?:/modules/.+?)?"
_OWN = _GIT + rb"(?:/worktrees/[^/]+)?"
INDEX = re.compile(rb"(?!.*/(?:refs|logs)/)(%b)/(?:index|sharedindex\.\w+)\Z" % _OWN, re.DOTALL)
OBJECT = re.compile(rb"(%b)(?:/lfs)?/objects/(?:[0-9a-f]{2}|pack(?!/multi))(?:/|\Z)" % _GIT, re.DOTALL)
REF = re.compile(rb"(%b)/(refs/.+)" % _GIT, re.DOTALL)
SCRATCH = re.compile(_OWN + rb"/(?:FETCH_HEAD|ORIG_HEAD|AUTO_MERGE|COMMIT_EDITMSG)\Z", re.DOTALL)

_GITDIR = rb"\Agitdir: (.*)"
_EXTENDED, _NAME_LENGTH, _STAGE = 0x4000, 0x0FFF, 0x3000


def enclosing(path: bytes) -> bytes:
    """The outermost `.git` above `path`, or nothing."""
    start = (b"/" + path).find(b"/.git/")
    return path[: start + 4] if start >= 0 else b""


def lasting_objects(changes: Collection[Change]) -> set[bytes]:
    """New objects of a repository that was there. Git writes none twice, so any commit may rely on them."""
    made = {change.path for change in changes if change.makes_folder}
    new = (OBJECT.match(change.path) for change in changes if not change.before)
    return {found.string for found in new if found and found[1] not in made}


def left_to_the_keeper(honey: Tree, changes: Collection[Change], since: int) -> set[bytes]:
    """What a landing that began at `since` must not revert, for git may have been used meanwhile."""
    used = _used_repositories(honey, changes)
    inside = (change.path for change in changes if used and within(change.path, used))
    return lasting_objects(changes).union(inside, _packed_since(honey, changes, since))


def _used_repositories(honey: Tree, changes: Collection[Change]) -> set[bytes]:
    """New ones that hold more than the landing brought."""
    paths = {change.path for change in changes}
    made = [change.path for change in changes if change.makes_folder]
    new = {folder for folder in made if re.fullmatch(_GIT, folder, re.DOTALL)}
    inside = (folder for folder in made if new and within(folder, new))
    used = (path for path in inside if not paths.issuperset(join(path, name) for name in honey.names(path)))
    return new.intersection(above for path in used for above in (path, *ancestors(path)))


def _packed_since(honey: Tree, changes: Collection[Change], since: int) -> Iterator[bytes]:
    """A ref's old file would hide the newer value that git has packed."""
    sides = {change.path: (change.before, change.after) for change in changes}
    for folder, refs in missing_refs(honey, (change for change in changes if change.before)).items():
        status = honey.status(path := folder + b"/packed-refs")
        is_newer = status and kind_of(status) == "file" and status.st_mtime_ns >= since
        if is_newer and honey.entry(path) not in sides.get(path, ()):
            with open(honey.open(path), "rb") as file:
                yield from (join(folder, ref) for ref in refs.intersection(packed_refs(file)))


def missing_refs(honey: Tree, changes: Iterable[Change]) -> dict[bytes, set[bytes]]:
    """For each git folder, the refs among `changes` that have no file."""
    missing: dict[bytes, set[bytes]] = {}
    for change in changes:
        if (ref := REF.match(change.path)) and not honey.status(change.path):
            missing.setdefault(ref[1], set()).add(ref[2])
    return missing


def packed_refs(file: BinaryIO) -> Iterator[bytes]:
    return (line.partition(b" ")[2].rstrip() for line in iter(partial(file.readline, 4096), b""))


def locate(honey: Path) -> Site:
    """An outside git folder counts only if it points back: a harvest could have written `.git`."""
    with suppress(OSError, ValueError, RuntimeError):
        own = _pointer(honey / ".git", _GITDIR)
        linked = own.parent.name == "worktrees"
        if own.is_relative_to(honey) or honey.is_relative_to(own.parent.parent if linked else own):
            return Site(honey)
        if linked and _pointer(own / "gitdir", rb"(.*)") == honey / ".git":
            return Site(honey, own.parent.parent, b".git/worktrees/" + os.fsencode(own.name))
        if _pointer(own / "config", rb'\n\s*worktree = "?([^"\n]*)') == honey:
            return Site(honey, own)
    return Site(honey)


def out_of_reach(honey: Path) -> str:
    """Why git, which works in `honey` for the keeper, will not work in a cell; or nothing."""
    top = next((folder for folder in (honey, *honey.parents) if (folder / ".git").exists()), honey)
    if top != honey:
        return (
            f"Git will not work in a cell, which sees only this folder of the repository {top}."
            f" To have git, make that the honey, and give bees `--write {honey.relative_to(top)}`."
        )
    with suppress(OSError, ValueError, RuntimeError):
        own = (honey / ".git").resolve() if (honey / ".git").is_dir() else _pointer(honey / ".git", _GITDIR)
        if not own.is_relative_to(honey) and not locate(honey).common:
            return (
                f"Git will not work in a cell, which is not shown {own}."
                ' If that is a `--separate-git-dir`, run this in the honey: git config core.worktree "$PWD"'
            )
    return ""


def _pointer(file: Path, pattern: bytes) -> Path:
    with Tree(file.parent) as folder:
        found = re.search(pattern, next(folder.content(os.fsencode(file.name)), b""))
    if not found:
        raise ValueError(f"{file} points nowhere")
    return (file.parent / os.fsdecode(found[1].rstrip(b"\r"))).resolve()


class Staged(NamedTuple):
    """A line of the index. `stat` only caches what the file looked like."""

    stat: bytes
    meaning: tuple[bytes, bytes, int, bytes]  # mode, object, flags, extended flags


class Index(NamedTuple):
    lines: dict[tuple[bytes, int], Staged]
    hash_size: int
    whole: bool  # a split index leaves most lines to another file

    def meaning(self, key: tuple[bytes, int]) -> object:
        line = self.lines.get(key)
        return line and line.meaning


def parse_index(data: bytes) -> Index | None:
    """An index does not say how long its hashes are, but only one length reads to the end."""
    for hash_size in (20, 32):
        with suppress(ValueError, IndexError, struct.error):
            return _parse(data, hash_size)
    return None


def _parse(data: bytes, hash_size: int) -> Index:
    signature, version, count = struct.unpack_from(">4sII", data)
    if signature != b"DIRC" or version not in (2, 3, 4):
        raise ValueError("not an index")
    fixed = struct.Struct(f">40s{hash_size}sH")
    lines, at, path, room = {}, 12, b"", MAX_INDEX
    for _ in range(count):
        stat, name, flags = fixed.unpack_from(data, at)
        start = at + fixed.size + (2 if flags & _EXTENDED else 0)
        extended = data[at + fixed.size : start]
        kept = b""
        if version == 4:
            strip, start = _varint(data, start)
            kept = path[: max(0, len(path) - strip)]
        end = data.index(0, start)
        path = kept + data[start:end]
        at = end + 1 if version == 4 else at + (end - at + 8) // 8 * 8
        room -= len(path)
        if room < 0 or min(len(path), _NAME_LENGTH) != flags & _NAME_LENGTH:
            raise ValueError("a name is not as long as it says")
        lines[path, flags & _STAGE] = Staged(stat, (stat[24:28], name, flags, extended))
    return Index(lines, hash_size, all(map(_leaves_lines_whole, list(_extensions(data, at, hash_size)))))


def _leaves_lines_whole(extension: bytes) -> bool:
    return extension[:1].isupper() or extension == b"sdir"


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = -1
    for end in range(at, at + 8):
        value = (value + 1) << 7 | data[end] & 0x7F
        if data[end] < 0x80:
            return value, end + 1
    raise ValueError("a number has no end")


def _extensions(data: bytes, at: int, hash_size: int) -> Iterator[bytes]:
    while at != len(data) - hash_size:
        name, size = struct.unpack_from(">4sI", data, at)
        yield name
        at += 8 + size


def tracked(site: Site, path: bytes, data: bytes, files: Collection[bytes]) -> set[bytes]:
    """Those of `files` that the index at `path` lists."""
    folder = parent(path)
    if within(folder, {site.git_folder}):
        folder = b".git" + folder.removeprefix(site.git_folder)
    elif within(folder, {b".git"}):
        return set()
    # A submodule's name is its path, unless it has been moved.
    above, _, module = (b"/" + folder + b"/").rpartition(b"/.git/")
    top = (above + (b"/" + module).replace(b"/modules/", b"/"))[1:]
    names = {file.removeprefix(top) for file in files if file.startswith(top)}
    if data[7:8] != b"\4" and len(names) < 64 and not any(name + b"\0" in data for name in names):
        return set()
    index = parse_index(data)
    return {top + name for name, _ in index.lines if name in names} if index else set()


def merge_index(base: bytes, ours: bytes, theirs: bytes) -> bytes | None:
    """`theirs` with what `ours` changed since `base`. None if both changed one file, each its own way."""
    old, mine = parse_index(base), parse_index(ours)
    other = old if theirs == base else parse_index(theirs)
    if not (old and mine and other and old.hash_size == mine.hash_size == other.hash_size):
        return None
    if not (old.whole and mine.whole and other.whole):
        return None
    mine_changed = _changed(old, mine)
    if not mine_changed:
        return theirs
    other_changed = _changed(old, other)
    if not other_changed:
        return ours
    if mine_changed & other_changed & _changed(mine, other):
        return None
    lines = {key: line for key, line in other.lines.items() if key[0] not in mine_changed}
    lines |= {key: line for key, line in mine.lines.items() if key[0] in mine_changed}
    sparse = any(path.endswith(b"/") for path, _ in lines)  # Git expects its trees to be stored already.
    return None if sparse else _encode(lines, mine.hash_size)


def _changed(old: Index, new: Index) -> set[bytes]:
    return {key[0] for key in old.lines.keys() | new.lines.keys() if old.meaning(key) != new.meaning(key)}


def _encode(lines: dict[tuple[bytes, int], Staged], hash_size: int) -> bytes:
    """Without the optional extensions, which git makes again."""
    extends = any(line.meaning[3] for line in lines.values())
    data = bytearray(struct.pack(">4sII", b"DIRC", 3 if extends else 2, len(lines)))
    for (path, _), (stat, (_, name, flags, extended)) in sorted(lines.items()):
        # With no ctime, git compares the file's content instead of trusting the cache.
        line = bytes(8) + stat[8:] + name + flags.to_bytes(2) + extended + path
        data += line + bytes(8 - len(line) % 8)
    return bytes(data) + hashlib.new("sha1" if hash_size == 20 else "sha256", data).digest()
