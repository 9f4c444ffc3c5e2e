"""Secrets that a harvest adds, in files or in commits.

A secret is added if it occurs more often after a set of edits than before, so moving it adds nothing.
Everything new is read once. Older content is read, and git is asked who made what, only upon a find.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from ocomb.guard.harvest.case import Case, Objections
from ocomb.guard.harvest.git.folders import Repository
from ocomb.guard.harvest.git.history import History
from ocomb.guard.harvest.scanner import VAULT, Scanner, Secret
from ocomb.propolis.honey import Entry
from ocomb.propolis.honey.tree import join, parent

Version = TypeVar("Version")
# A secret's kind, and a path.
Finds = Iterator[tuple[str, bytes]]


def secrets(case: Case) -> Objections:
    scanner = Scanner(case.context.vault_values, case.context.gitleaks)
    in_files = {*_in_files(case, scanner)}
    in_commits = {find for pair in case.histories() for find in _in_history(case, scanner, *pair)}
    for finds, place in ((in_files, ""), (in_commits - in_files, " to git's history")):
        for kind in sorted({kind for kind, _ in finds}):
            yield f"adds {_called(kind)}{place}", sorted(path for each, path in finds if each == kind)
    names = (change.path.rpartition(b"/")[2] + b"/" for change in case.harvest.changes if not change.before)
    if scanner.find([b"".join(names)], None, vault_only=True):
        yield f"puts {_called(VAULT)} in a file's name", ()


def _called(kind: str) -> str:
    return "a secret from the vault" if kind == VAULT else f"a secret ({kind})"


def _in_files(case: Case, scanner: Scanner) -> Finds:
    def find(path: bytes, entry: Entry) -> Counter[Secret]:
        return scanner.find(case.harvest.contents.chunks(entry), path, vault_only=case.is_generated(path))

    changes = case.work + [
        change
        for repository in case.repositories
        for name, change in repository.changes.items()
        if not name.startswith("objects/")
    ]
    afters = {change.path: change.after for change in changes if change.after}
    now = {path: found for path, entry in afters.items() if (found := find(path, entry))}
    for kind, path in _added(now, ((change.path, change.before) for change in changes), find):
        if kind == VAULT or not _comes_from_git(case, path):
            yield kind, path
    for change in case.work:
        if not change.before and (kinds := scanner.forbidden_names(change.path)):
            yield from ((kind, change.path) for kind in kinds if not case.is_generated(change.path))


def _comes_from_git(case: Case, path: bytes) -> bool:
    """Whether the file is one that was checked out, or one that is judged with the commit that has it."""
    around = case.history_around(parent(path))
    if around is None:
        return False
    top, history = around
    blob = history.blob_id(case.harvest.after, path)
    own = (join(top, edit.path) for edits in history.own_work for edit in edits if edit.after == blob)
    return history.is_given(blob) or (blob in history.new and path in own)


def _in_history(case: Case, scanner: Scanner, repository: Repository, history: History) -> Finds:
    top, vault_only = parent(repository.folder), case.is_generated(repository.folder)
    if vault_only and not case.context.vault_values:
        return
    suspects = {
        each: {secret.kind for secret in found}
        for each, kind, content in history.new_objects()
        if kind != b"tree" and (found := scanner.find(content, None, vault_only=vault_only))
    }
    if not suspects:
        return

    def find(path: bytes, blob: bytes) -> Counter[Secret]:
        path = join(top, path)
        return scanner.find(history.content(blob), path, vault_only=case.is_generated(path))

    judged: set[bytes] = set()
    for edits in history.own_work:
        blobs = {edit.path: edit.after for edit in edits if edit.after and edit.after in suspects}
        judged.update(blobs.values())
        now = {path: find(path, blob) for path, blob in blobs.items()}
        befores = [(edit.path, blob) for edit in edits for blob in edit.before]
        for kind, path in _added(now, befores, find):
            # A rebase or a cherry-pick adds anew what the honey or a fetch had.
            replayed = any(not now[path] - find(path, old) for old in history.old_versions(path))
            if not replayed and (kind == VAULT or not history.is_given(blobs[path])):
                yield kind, join(top, path)
    for each, kinds in suspects.items():
        if each in history.own_commits or (each not in judged and VAULT in kinds):
            yield from (
                (kind, repository.folder) for kind in kinds if kind == VAULT or each in history.own_commits
            )


def _added(
    now: dict[bytes, Counter[Secret]],
    befores: Iterable[tuple[bytes, Version | None]],
    find: Callable[[bytes, Version], Counter[Secret]],
) -> Finds:
    """`now` has the secrets of each edited path, and `befores` the earlier versions of all edited paths."""
    gained: Counter[Secret] = Counter()
    for found in now.values():
        gained.update(found)
    if not gained:
        return
    fresh = dict(now)
    for path, version in befores:
        if version and (found := find(path, version)):
            gained.subtract(found)
            if path in fresh:
                fresh[path] = fresh[path] - found
    for path, found in fresh.items():
        yield from ((kind, path) for kind in {secret.kind for secret in found if gained[secret] > 0})
