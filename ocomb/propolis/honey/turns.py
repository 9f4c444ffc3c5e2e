"""Who waits for whom. Landings on separate paths go on side by side, whatever their size.

Whoever needs paths to keep still holds a claim on them. A verdict rests on more paths than its harvest
changes, and holds no claim on those: it is watched instead, and given anew if a landing has touched them.
So each landing is judged as if all that were admitted before it had ended, whether they land or fail.
"""

import os
import re
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from weakref import WeakSet

from ocomb.propolis.honey import git
from ocomb.propolis.honey.harvest import Change
from ocomb.propolis.honey.tree import Kind, parent

# The names of this process's scratch folders. Whatever only looks like one is a file like any other.
_PREFIX = b".ocomb-" + os.urandom(4).hex().encode()
SCRATCH = re.compile(re.escape(_PREFIX) + rb"[0-9a-f]{12}")
# Every cell has this one hidden from its start. It is for a landing that displaces a secret file.
VEILED = _PREFIX + b"0" * 12


class Claim:
    """Some paths, each with all beneath it."""

    def __init__(self, paths: Iterable[bytes]) -> None:
        self.paths, self.above = set(paths), set[bytes]()
        for folder in set(map(parent, self.paths)):
            # Git's files depend on each other, so all work in one git folder shares a path that no file has.
            if repository := git.enclosing(folder + b"/"):
                self.paths.add(repository + b"/")
            while folder not in self.above:
                self.above.add(folder)
                folder = parent(folder)

    def reaches(self, trees: set[bytes]) -> bool:
        return not (trees.isdisjoint(self.paths) and trees.isdisjoint(self.above))

    def meets(self, other: "Claim") -> bool:
        return self.reaches(other.paths) or other.reaches(self.paths)


class Landing:
    """`scratch` is the name of the folders in which it keeps drafts, and what it displaces."""

    def __init__(self, changes: Sequence[Change], claim: Claim) -> None:
        self.changes, self.claim = {change.path: change for change in changes}, claim
        self.scratch = VEILED if VEILED in claim.paths else _PREFIX + os.urandom(6).hex().encode()
        self.ended, self.succeeded = threading.Event(), False
        self.has_landmarks = any(map(_is_landmark, changes))
        made = {change.path for change in changes if change.makes_folder}
        self.clones = made & {folder + b"/.git" for folder in made}

    def belies(self, kinds: Mapping[bytes, set[Kind | None]]) -> bool:
        """Whether some path, before this landing or after it, is of another kind than was found."""
        return any(
            kinds[path] != {entry.kind if entry else None}
            for path in self.changes.keys() & kinds.keys()
            for entry in (self.changes[path].before, self.changes[path].after)
        )


class Watch:
    """The landings that were `under_way` when it began, and the `later` ones.

    A harvest's views add the `kinds` that they found, and the `trees` that they listed or opened.
    """

    def __init__(self, under_way: Iterable[Landing]) -> None:
        self.under_way, self.later = list(under_way), list[Landing]()
        self.kinds: dict[bytes, set[Kind | None]] = {}
        self.trees: set[bytes] = set()

    @property
    def landings(self) -> list[Landing]:
        return self.under_way + self.later

    def crossings(self, claim: Claim) -> list[Landing]:
        """Those that touch what was looked at, or `claim`."""
        return [
            each
            for each in self.landings
            if each.claim.meets(claim) or each.claim.reaches(self.trees) or each.belies(self.kinds)
        ]

    def outwait(self, claim: Claim) -> bool:
        """Wait for the crossings to end. False if any has failed, and so what was seen of it is gone."""
        crossings = self.crossings(claim)
        for each in crossings:
            each.ended.wait()
        return all(each.succeeded for each in crossings)

    def is_outdated(self, claim: Claim) -> bool:
        """Every verdict starts from the list of landmarks, which has those of the landings under way."""
        return any(each.has_landmarks for each in self.later) or bool(self.crossings(claim))


class Turns:
    """Whoever has the `door` can admit a landing, and nobody else can."""

    def __init__(self) -> None:
        self.door = threading.RLock()
        self._changed = threading.Condition()
        self._claims: dict[Claim, int] = {}
        self._under_way: set[Landing] = set()
        self._watches: WeakSet[Watch] = WeakSet()

    @contextmanager
    def holding(self, claim: Claim) -> Iterator[None]:
        """One who waits lets others pass, but only until those whom it found there have gone.

        A thread may claim a part of its own claim again.
        """
        thread = threading.get_ident()
        with self._changed:
            is_first = thread not in self._claims.values()
            if is_first:
                self._await_rivals(claim)
            self._claims[claim] = thread
            if is_first:
                self._await_rivals(claim)
        try:
            yield
        finally:
            with self._changed:
                del self._claims[claim]
                self._changed.notify_all()

    def _await_rivals(self, claim: Claim) -> None:
        """Those of this moment, and none that come later."""
        rivals = {other for other in self._claims if other is not claim and other.meets(claim)}
        self._changed.wait_for(lambda: rivals.isdisjoint(self._claims))

    def watch(self) -> Watch:
        with self._changed:
            self._watches.add(watch := Watch(self._under_way))
        return watch

    def admit(self, landing: Landing, watch: Watch | None) -> bool:
        """False if the verdict that `watch` belongs to must be given anew."""
        with self.door, self._changed:
            if watch and watch.is_outdated(landing.claim):
                return False
            self._under_way.add(landing)
            for other in self._watches:
                if other is not watch:
                    other.later.append(landing)
            return True

    def end(self, landing: Landing) -> None:
        with self._changed:
            self._under_way.discard(landing)
        landing.ended.set()


def _is_landmark(change: Change) -> bool:
    before, after = change.before, change.after
    return bool((before and before.target) or (after and after.target)) or change.path.endswith(b".git")
