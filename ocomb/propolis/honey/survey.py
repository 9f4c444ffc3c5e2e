"""The names in the honey, kept up to date between cycles.

A cycle needs two things from its start: which secret files to hide, and which names existed, for a file
that the keeper deletes while a cell rewrites it looks just like a new one. inotify only says which
folders to list again. Whenever it cannot say (an overflow, too few watches, a network file system),
everything is listed. The scratch folders of landings are no part of it.
"""

import ctypes
import os
import re
import struct
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Literal, NamedTuple, get_args
from weakref import WeakKeyDictionary

from ocomb.propolis.honey import git
from ocomb.propolis.honey.harvest import Site
from ocomb.propolis.honey.tree import Kind, Tree, ancestors, descent, join, kind_of, libc, parent, within
from ocomb.propolis.honey.turns import SCRATCH, VEILED, Landing

IN_ATTRIB, IN_MOVE, IN_CREATE, IN_DELETE = 0x4, 0xC0, 0x100, 0x200
IN_UNMOUNT, IN_Q_OVERFLOW, IN_ISDIR = 0x2000, 0x4000, 0x4000_0000
_EVENT = struct.Struct("iIII")
_KEEPER = (os.getuid(), os.getgid())
_FOLDERS_KEPT = 4096
_LONG = 1 << 14  # In a folder with more bytes of names, only those that changed are looked at again.

# secret: by its name. closed: a folder that no cell may enter. index: git's. landmark: a link, or a `.git`.
# foreign: the keeper may write it, but its owner or group is another, so an overlay could not.
Note = Literal["secret", "closed", "index", "landmark", "foreign"]


class Listing(NamedTuple):
    """One folder. Its names are joined by slashes, which takes a fifth of the memory of a list."""

    inode: int
    mode: int
    names: bytes

    def split(self) -> list[bytes]:
        return self.names.split(b"/") if self.names else []


class Patterns:
    """As in gitignore: the last match decides, and `!` excepts. A folder's path is given with a final `/`."""

    def __init__(self, patterns: Sequence[str]) -> None:
        last_first = list(reversed(patterns))
        self._hides = [not pattern.startswith("!") for pattern in last_first]
        self._by_path = any("/" in pattern.rstrip("/") for pattern in patterns)
        groups = "|".join(f"({self._translate(pattern.removeprefix('!'))})" for pattern in last_first)
        self._pattern = re.compile(os.fsencode(groups or "(?!)"), re.DOTALL)
        self._folders = {b"": False}

    def _translate(self, pattern: str) -> str:
        body = pattern.rstrip("/")
        wild = {"**/": "(?:.*/)?", "**": ".+", "*": "[^/]*", "?": "[^/]"}
        pieces = ["(?:.*/)?"] if self._by_path and "/" not in body else []
        for piece in re.findall(r"\*\*/?|\[!?[\w.-]+\]|\\?.", body.lstrip("/"), re.DOTALL):
            is_set = piece[0] == "[" and len(piece) > 1
            pieces.append(wild.get(piece) or (piece.replace("!", "^/") if is_set else re.escape(piece[-1])))
        return "".join(pieces) + ("/" if pattern.endswith("/") else "/?")

    def hide(self, folder: bytes, name: bytes) -> bool:
        found = self._pattern.fullmatch(join(folder, name) if self._by_path else name)
        return bool(found and found.lastindex and self._hides[found.lastindex - 1])

    def hide_folder(self, folder: bytes) -> bool:
        """By its own name, or one above it. Recent answers are kept, or a deep tree would take cubic time."""
        if len(self._folders) > _FOLDERS_KEPT:
            self._folders = {b"": False}
        known = self._folders
        for path in descent(folder, known):
            above, _, name = path.rpartition(b"/")
            known[path] = known[above] or self.hide(above, name + b"/")
        return known[folder]


class Survey:
    """`folders` is replaced, never changed, so whoever keeps it has a snapshot."""

    def __init__(
        self,
        site: Site,
        hide: Sequence[str],
        dependency_folders: Sequence[str],
        private: frozenset[bytes],
        *,
        watchable: bool,
    ) -> None:
        self._inotify = -1
        self.site, self._watchable = site, watchable
        self.folders: Mapping[bytes, Listing] = {}
        self._patterns = Patterns(hide)
        self._dependencies = {os.fsencode(name) for name in dependency_folders}
        self._private = private
        self._notes: dict[Note, dict[bytes, list[bytes]]] = {note: {} for note in get_args(Note)}
        self._tracked: tuple[object, set[bytes]] = (None, set())
        self._watched: dict[int, bytes] = {}
        self._foreseen: WeakKeyDictionary[Landing, list[tuple[Note, bytes]]] = WeakKeyDictionary()

    def __del__(self) -> None:
        self._unwatch()

    def _unwatch(self) -> None:
        if self._inotify >= 0:
            os.close(self._inotify)
        self._inotify = -1

    def refresh(self) -> None:
        try:
            with self.site.tree() as honey:
                stale = self._stale(honey)
                if stale is None:
                    self._unwatch()
                    self._inotify = (
                        libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC) if self._watchable else -1
                    )
                    self.folders, self._watched, stale = {}, {}, ({b"": set()}, set())
                    self._notes = {note: {} for note in self._notes}
                if stale[0]:
                    self._update(honey, *stale)
        except BaseException:
            self._unwatch()
            raise

    def keep_up(self) -> None:
        """A large landing calls this as it goes, so that no cycle is left with all its names at once."""
        if self._inotify >= 0:
            with suppress(OSError):
                self.refresh()

    def noted(self, note: Note) -> set[bytes]:
        return {path for paths in self._notes[note].values() for path in paths}

    def takes_overlay(self) -> bool:
        return self._watchable and not self._notes["foreign"]

    def hidden(self, landings: Iterable[Landing]) -> frozenset[bytes]:
        """A secret is hidden wherever one of `landings`, or a later one, may put it."""
        tracked, hidden = self.tracked_secrets(), self.noted("closed")
        moves = [(self.foreseen(landing, "secret"), landing.scratch) for landing in landings]
        for secrets, scratch in (*moves, (self.noted("secret"), VEILED)):
            for path in secrets - tracked:
                line = (path, *ancestors(path))
                hidden.add(next(step for step in line if parent(step) in self.folders))
                hidden.update(join(parent(step), scratch) for step in line)
        return frozenset(hidden)

    def landmarks(self, landings: Iterable[Landing]) -> set[bytes]:
        """With those of `landings`, whichever way they end.

        Not a repository that comes in a new folder: nothing else can land in there, and if its settings
        or hooks lead elsewhere, it comes by the keeper's word.
        """
        marks = self.noted("landmark")
        for landing in landings:
            if landing.has_landmarks:
                marks |= self.foreseen(landing, "landmark")
                marks -= landing.clones
        return marks

    def foreseen(self, landing: Landing, note: Note) -> set[bytes]:
        """The paths of a landing that have this note before it, or will after it."""
        if landing not in self._foreseen:
            sides: dict[tuple[bytes, Kind], dict[bytes, Kind]] = {}
            for change in landing.changes.values():
                folder, _, name = change.path.rpartition(b"/")
                for entry in filter(None, (change.before, change.after)):
                    sides.setdefault((folder, entry.kind), {})[name] = entry.kind
            self._foreseen[landing] = [
                (each, join(folder, name))
                for (folder, _), kinds in sides.items()
                for each, name in self._notice(folder, kinds)
            ]
        return {path for each, path in self._foreseen[landing] if each == note}

    def tracked_secrets(self) -> set[bytes]:
        secrets = self.noted("secret")
        if not secrets:
            return set()
        with self.site.tree() as honey:
            stamps = {
                path: (found.st_ino, found.st_ctime_ns)
                for path in self.noted("index")
                if (found := honey.status(path)) and found.st_size <= git.MAX_INDEX
            }
            if self._tracked[0] != (secrets, stamps):
                tracked = set()
                for path in stamps:
                    with suppress(OSError):
                        tracked |= git.tracked(self.site, path, b"".join(honey.content(path)), secrets)
                self._tracked = ((secrets, stamps), tracked)
        return self._tracked[1]

    def _stale(self, honey: Tree) -> tuple[dict[bytes, set[bytes]], set[bytes]] | None:
        """The folders that changed, with which names, and the trees to forget; or None for everything."""
        if self._inotify < 0 or os.fstat(honey.folder(b"")).st_ino != self.folders[b""].inode:
            return None
        changed, replaced = dict[bytes, set[bytes]](), set[bytes]()
        for watch, mask, name in self._events():
            if mask & (IN_Q_OVERFLOW | IN_UNMOUNT):
                return None
            if watch not in self._watched or SCRATCH.fullmatch(name):
                continue
            folder = self._watched[watch]
            changed.setdefault(folder, set()).add(name)
            if name and mask & IN_ISDIR and mask & IN_ATTRIB:
                changed.setdefault(join(folder, name), set())
            elif name and mask & IN_ISDIR:
                replaced.add(join(folder, name))
        return changed, replaced

    def _events(self) -> Iterator[tuple[int, int, bytes]]:
        with suppress(BlockingIOError):
            while data := os.read(self._inotify, 1 << 16):
                at = 0
                while at < len(data):
                    watch, mask, _, size = _EVENT.unpack_from(data, at)
                    at += _EVENT.size + size
                    yield watch, mask, data[at - size : at].rstrip(b"\0")

    def _update(self, honey: Tree, changed: dict[bytes, set[bytes]], replaced: set[bytes]) -> None:
        folders = dict(self.folders)
        if replaced := replaced & folders.keys():
            self._forget(folders, replaced)
            self._watched = {watch: path for watch, path in self._watched.items() if path in folders}
        todo = sorted((path for path in changed if path in folders or not path), reverse=True)
        while todo:
            path = todo.pop()
            if path and parent(path) not in folders:
                continue
            try:
                folders[path], subfolders = self._list(honey, path, folders.get(path), changed.get(path))
                todo += (folder for folder in subfolders if folder not in folders)
            except (FileNotFoundError, NotADirectoryError, PermissionError) as error:
                if not path:
                    raise
                # What has changed in it is unknown now, so if it comes back it is listed whole.
                self._forget(folders, {path})
                if isinstance(error, PermissionError):
                    # Secrets may lie in it, and a cell could open it with chmod.
                    self._notes["closed"].setdefault(parent(path), []).append(path)
        self.folders = folders

    def _forget(self, folders: dict[bytes, Listing], trees: Iterable[bytes]) -> None:
        todo = list(trees)
        while todo:
            if listing := folders.pop(path := todo.pop(), None):
                todo += folders.keys() & (join(path, name) for name in listing.split())
                for notes in self._notes.values():
                    notes.pop(path, None)

    def _list(
        self, honey: Tree, path: bytes, known: Listing | None, changed: set[bytes] | None
    ) -> tuple[Listing, list[bytes]]:
        status = os.stat(".", dir_fd=(folder := honey.folder(path)))
        self._watch(folder, path)
        if known and changed is not None and len(known.names) > _LONG:
            names = changed | {b".git"}
            same = set(known.split()) - names
        else:
            names, same = {name for name in honey.names(path) if not SCRATCH.fullmatch(name)}, set()
        kinds, noted = {}, list[tuple[Note, bytes]]()
        for name in names:
            with suppress(FileNotFoundError):
                found = os.stat(name, dir_fd=folder, follow_symlinks=False)
                kinds[name] = kind_of(found)
                if _is_foreign(folder, name, found):
                    noted.append(("foreign", name))
        if not path and _is_foreign(folder, b".", status):
            noted.append(("foreign", b""))
        if self.site.common and b".git" in kinds and within(path, {b".git"}):
            raise PermissionError("another work tree, kept in the common git folder")
        if not path and self.site.common:
            kinds[b".git"] = "folder"
        for notes in self._notes.values():
            if kept := [each for each in notes.pop(path, ()) if each.rpartition(b"/")[2] in same]:
                notes[path] = kept
        for note, name in (*noted, *self._notice(path, kinds)):
            self._notes[note].setdefault(path, []).append(join(path, name))
        subfolders = (join(path, name) for name, kind in kinds.items() if kind == "folder")
        listing = Listing(status.st_ino, status.st_mode & 0o777, b"/".join(same.union(kinds)))
        return listing, [folder for folder in subfolders if folder not in self._private]

    def _watch(self, folder: int, path: bytes) -> None:
        if self._inotify >= 0:
            events = ctypes.c_uint32(IN_ATTRIB | IN_MOVE | IN_CREATE | IN_DELETE)
            watch = libc.inotify_add_watch(self._inotify, b"/proc/self/fd/%d" % folder, events)
            self._watched[watch] = path
            if watch < 0:
                self._unwatch()

    def _notice(self, folder: bytes, kinds: Mapping[bytes, Kind]) -> Iterator[tuple[Note, bytes]]:
        for above, _, name in (path.rpartition(b"/") for path in self._private):
            if above == folder and name in kinds:
                yield "closed", name
        steps = folder.split(b"/")
        if b".git" in steps:
            yield from (("index", n) for n in kinds if b"index" in n and git.INDEX.match(join(folder, n)))
        elif self._dependencies.isdisjoint(steps):
            in_secret = self._patterns.hide_folder(folder)
            for name, kind in kinds.items():
                if kind == "link" or name == b".git":
                    yield "landmark", name
                if kind != "folder" and (in_secret or self._patterns.hide(folder, name)):
                    yield "secret", name


def _is_foreign(folder: int, name: bytes, status: os.stat_result) -> bool:
    if (status.st_uid, status.st_gid) == _KEEPER:
        return False
    return status.st_uid == _KEEPER[0] or os.access(name, os.W_OK, dir_fd=folder, follow_symlinks=False)
