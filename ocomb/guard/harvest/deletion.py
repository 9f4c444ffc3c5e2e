"""Files that a harvest destroys, as against those that it moves or that git can bring back."""

from collections.abc import Callable, Hashable

from ocomb.guard.harvest.case import Case, Objections
from ocomb.propolis.honey import Change, Entry
from ocomb.propolis.honey.tree import join, parent
from ocomb.text import count


def bulk_deletion(case: Case) -> Objections:
    limit = case.context.landing.bulk_deletion
    lost = [change for change in case.work if _destroys(change) and not case.is_generated(change.path)]
    if len(lost) < limit:
        return
    made = [change for change in case.work if not change.before or change.before.kind == "folder"]
    # A moved file keeps its content, or at least its name.
    lost, made = _unpaired(lost, made, lambda _, entry: (entry.hash, entry.target))
    lost, made = _unpaired(lost, made, lambda path, entry: (path.rpartition(b"/")[2], bool(entry.size)))
    if len(lost) < limit:
        return
    arounds = set(map(case.history_around, {parent(change.path) for change in lost}))
    switched = {join(top, path) for top, history in filter(None, arounds) for path in history.switched_away()}
    paths = [change.path for change in lost if change.path not in switched]
    if len(paths) >= limit:
        yield f"deletes or empties {count(len(paths), 'file')}", paths


def _destroys(change: Change) -> bool:
    before, after = change.before, change.after
    if not before or before.kind == "folder":
        return False
    return not after or after.kind == "folder" or (before.size > 0 and after.size == 0)


def _unpaired(
    lost: list[Change], made: list[Change], key: Callable[[bytes, Entry], Hashable]
) -> tuple[list[Change], list[Change]]:
    """What is left of both once each lost file is paired with a new one that has the same key."""
    spare: dict[Hashable, list[Change]] = {}
    for change in made:
        if change.after:
            spare.setdefault(key(change.path, change.after), []).append(change)
    left = []
    for change in lost:
        if change.before and (twins := spare.get(key(change.path, change.before))):
            twins.pop()
        else:
            left.append(change)
    return left, [change for twins in spare.values() for change in twins]
