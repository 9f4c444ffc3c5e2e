"""What a harvest writes beyond its write badge, which holds it, and what is dropped instead."""

from collections.abc import Iterator

from ocomb.guard.harvest.case import Case, Objections
from ocomb.guard.harvest.git import folders
from ocomb.propolis.honey import Change, git
from ocomb.propolis.honey.tree import ancestors, is_folder, join, parent, within


def leaves_badge(case: Case) -> Objections:
    if outside := [change.path for change in _outside(case)]:
        holders = set(map(parent, outside))
        yield "writes outside its write badge", [path for path in outside if path not in holders]


def disposable(case: Case) -> Iterator[bytes]:
    """What tools write by the way, and nobody would want to be asked about."""
    for repository in case.repositories:
        yield from folders.litter(repository)
        # Git prunes the record of a work tree that it cannot see.
        records = folders.other_work_trees(case.harvest, case.context.honey, repository)
        yield from (record for record in records if not case.harvest.after.kind(record))
    untracked: dict[bytes, bool] = {}
    for change in _outside(case):
        if case.caches.outermost(change.path):
            yield change.path
        elif folder := case.dependencies.outermost(
            change.path if is_folder(change.after or change.before) else parent(change.path)
        ):
            # A folder named `build` may hold sources, and an edit of those must not vanish unseen.
            if folder not in untracked:
                untracked[folder] = not _is_tracked(case, folder)
            if untracked[folder]:
                yield change.path
    # Both sides ran the tests, or built. The keeper's cache stays, whole.
    yield from (folder for folder in _contested_caches(case) if not _is_tracked(case, folder))


def _contested_caches(case: Case) -> set[bytes]:
    """A dependency folder is a cache only if it says so itself, as Cargo's `target` does."""
    conflicts = [path for path in case.context.conflicts if not git.enclosing(path)]
    dependencies = set(map(case.dependencies.outermost, conflicts))
    tagged = {each for each in dependencies if case.harvest.before.kind(join(each, b"CACHEDIR.TAG"))}
    return (set(map(case.caches.outermost, conflicts)) | tagged) - {b""}


def _outside(case: Case) -> list[Change]:
    if b"" in case.writable:
        return []
    above = {folder for path in case.writable for folder in (*ancestors(path), b"")}
    # Any write badge includes the git work of the repositories around it.
    allowed = case.writable | {folder + b"/.git" if folder else b".git" for folder in above}
    return [
        change
        for change in case.harvest.changes
        if not within(change.path, allowed) and not (change.makes_folder and change.path in above)
    ]


def _is_tracked(case: Case, folder: bytes) -> bool:
    around = case.history_around(parent(folder)) if case.harvest.before.kind(folder) else None
    return around is not None and around[1].tracks(folder[len(around[0]) :].lstrip(b"/"))
