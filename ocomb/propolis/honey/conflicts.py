"""Hold a harvest against the honey as it is now."""

from collections.abc import Iterator
from io import BytesIO
from itertools import chain

from msgspec import Struct
from msgspec.structs import replace

from ocomb.propolis.honey import git
from ocomb.propolis.honey.harvest import Change, Harvest
from ocomb.propolis.honey.tree import Entry, Tree, ancestors, is_folder, join, measure, parent


class Fit(Struct):
    """`changes` are what is left to do. `merged` stands in for those that change an index.

    `edited` paths are not as the harvest found them. `strays` are in the way of a folder's removal.
    """

    changes: list[Change] = []
    merged: dict[bytes, Change] = {}
    loose: dict[str, bytes] = {}
    edited: list[bytes] = []
    strays: list[bytes] = []

    @property
    def conflicts(self) -> list[bytes]:
        return sorted({*self.edited, *self.strays})

    def rebased(self, harvest: Harvest) -> Harvest:
        """The harvest as it bears on the honey of this moment, its conflicts included."""
        edited = set(self.edited)
        changes = [self.merged.get(change.path, change) for change in self.changes]
        changes += (change for change in harvest.changes if change.path in edited)
        changes.sort(key=lambda change: change.path)
        return replace(harvest, changes=tuple(changes), contents=replace(harvest.contents, loose=self.loose))


def fit(harvest: Harvest) -> Fit:
    result = Fit()
    with harvest.site.tree() as honey:
        for change in harvest.changes:
            try:
                _fit_change(honey, harvest, change, result)
            except PermissionError:
                result.edited.append(change.path)
        mentioned = {change.path for change in harvest.changes}
        for change in result.changes:
            if change.removes_folder:
                inside = (join(change.path, name) for name in honey.names(change.path))
                result.strays += (path for path in inside if path not in mentioned)
        result.edited += _still_packed(honey, harvest)
        result.edited += _hidden_tags(honey, harvest, mentioned)
        result.changes += list(_lost_folders(honey, harvest, result))
    return result


def _fit_change(honey: Tree, harvest: Harvest, change: Change, result: Fit) -> None:
    path, now = change.path, honey.entry(change.path)
    if now == change.after or (change.makes_folder and is_folder(now)):
        return
    is_git = git.enclosing(path)
    if is_git and now and change.after and git.OBJECT.match(path) and (change.contested or not change.before):
        return  # An object's name says what is in it, however it is compressed.
    if now == change.before and not change.contested:
        result.changes.append(change)
    elif is_git and git.SCRATCH.match(path):
        return  # Git's notes on its last command: the keeper's stay.
    elif not (is_git and now and _merge_index(honey, harvest, change, now.mode, result)):
        result.edited.append(path)


def _merge_index(honey: Tree, harvest: Harvest, change: Change, mode: int, result: Fit) -> bool:
    path, sides = change.path, (change.before, change.after)
    if change.contested or not git.INDEX.match(path):
        return False
    if not all(side and side.hash and side.size <= git.MAX_INDEX for side in (*sides, honey.entry(path))):
        return False
    base, ours = (b"".join(harvest.contents.chunks(side)) for side in sides)
    theirs = b"".join(honey.content(path))
    merged = git.merge_index(base, ours, theirs)
    if merged and merged != theirs:
        before, after = (Entry("file", mode, *measure([content])) for content in (theirs, merged))
        result.changes.append(change)
        result.merged[path] = Change(path, before, after)
        result.loose |= {before.hash: theirs, after.hash: merged}
    return merged is not None


def _still_packed(honey: Tree, harvest: Harvest) -> Iterator[bytes]:
    """Refs whose file both sides removed: one deleted the ref, and the other moved it to `packed-refs`."""
    removals = (change for change in harvest.changes if not change.after)
    for folder, refs in git.missing_refs(honey, removals).items():
        with harvest.after.open(folder + b"/packed-refs") or BytesIO() as file:
            yield from (join(folder, ref) for ref in refs.intersection(git.packed_refs(file)))


def _hidden_tags(honey: Tree, harvest: Harvest, mentioned: set[bytes]) -> Iterator[bytes]:
    """New tags whose name git has packed since. A branch needs no such care, for its reflog conflicts."""
    made = {c.path: c.mtime for c in harvest.changes if c.after and not c.before and b"/refs/tags/" in c.path}
    for folder, tags in git.missing_refs(honey, (c for c in harvest.changes if c.path in made)).items():
        if (path := folder + b"/packed-refs") not in mentioned and (status := honey.status(path)):
            with harvest.after.open(path) or BytesIO() as file:
                packed = [join(folder, tag) for tag in tags.intersection(git.packed_refs(file))]
            yield from (tag for tag in packed if status.st_mtime_ns >= made[tag])


def _lost_folders(honey: Tree, harvest: Harvest, result: Fit) -> Iterator[Change]:
    """A folder that a change needs may be gone. Git removes its own as they empty, so those come back."""
    checked = {change.path for change in harvest.changes if change.makes_folder}
    for folder in {parent(change.path) for change in result.changes if change.after}:
        for path in chain([folder], ancestors(folder)):
            if path in checked:
                break
            checked.add(path)
            status = honey.status(path)
            if status and is_folder(honey.describe(path, status)):
                break
            if not status and git.enclosing(path):
                yield Change(path, None, Entry("folder", 0o755))
            else:
                result.edited.append(path)


def backwards(landed: Harvest) -> Harvest:
    """What undoes a landing."""
    undo = landed.having(
        Change(c.path, c.after, c.before, mtime=c.mtime) for c in landed.changes if c.before != c.after
    )
    return undo.without(git.lasting_objects(landed.changes))


def undoable(undo: Harvest) -> Harvest:
    """A new folder stays too if the keeper has put something in it, unless it is git's."""
    replaced = {change.path for change in undo.changes if change.removes_folder and change.after}
    strays = (path for path in fit(undo).strays if not git.enclosing(path))
    return undo.without(path for path in strays if replaced.isdisjoint(ancestors(path)))
