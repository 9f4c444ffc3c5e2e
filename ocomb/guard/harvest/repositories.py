"""The checks of what a harvest does inside git folders."""

import re
from collections.abc import Iterator
from contextlib import suppress

from ocomb.errors import Refusal
from ocomb.guard.harvest.case import Case, Objections
from ocomb.guard.harvest.git import config, folders
from ocomb.guard.harvest.git.folders import REFS, Repository
from ocomb.guard.harvest.git.history import History
from ocomb.guard.harvest.links import seen_from
from ocomb.propolis.honey import Harvest
from ocomb.propolis.honey.tree import ancestors, join, within

_SETTINGS = r"config|(worktrees/[^/]+/)?config\.worktree"


def git_files(case: Case) -> Objections:
    hooks: list[bytes] = []
    odd = [*_bad_pointers(case)]
    for repository in case.repositories:
        for name, change in repository.changes.items():
            if not change.after and not repository.exists:
                continue
            ordinary = not repository.misplaced and folders.is_ordinary(case.harvest, name, change)
            if not ordinary or (name.startswith("hooks/") and _is_linked_to(case, repository, change.path)):
                (hooks if name.startswith("hooks/") else odd).append(change.path)
    if hooks:
        yield "changes a git hook, which git would run unasked", hooks
    if odd:
        yield "writes in a git folder what ordinary git work does not", odd
    if others := [
        path for repository in case.repositories for path in _of_other_work_trees(case, repository)
    ]:
        yield "changes the state of another work tree of the repository", others


def git_settings(case: Case) -> Objections:
    for repository in case.repositories:
        for change in repository.changed(_SETTINGS).values():
            if change.after or repository.exists:
                before = config.load(case.harvest.before, change.path)
                after = config.load(case.harvest.after, change.path)
                keys = config.risky_keys(
                    before, after, new=not repository.existed, is_protected=case.protects
                )
                if _is_submodule_at_home(case, repository, after):
                    keys = [key for key in keys if key != "core.worktree"]
                if keys:
                    names = ", ".join(sorted(set(map(config.shown, keys)))[:10])
                    yield f"changes git settings that are not known to be harmless ({names})", [change.path]


def git_objects(case: Case) -> Objections:
    for repository in case.repositories:
        gone = repository.existed and not repository.exists and not case.is_generated(repository.folder)
        if gone and not any(_is_moved(repository, other) for other in case.repositories):
            yield "deletes a git repository", [repository.folder]
    for repository, history in case.histories():
        if case.is_generated(repository.folder):
            continue
        if forged := [*history.forged()]:
            yield "writes git objects that are damaged or forged", forged
        elif history.loses_objects() or history.cuts_history():
            yield "loses git history that the honey had", [repository.folder]
        elif history.lacks_objects():
            yield "leaves a repository that would lack objects", [repository.folder]
        elif repository.changed(REFS):
            before, after = history.refs
            if any(name.startswith("refs/replace/") and after[name] != before.get(name) for name in after):
                yield "replaces a git object with another (`git replace`)", [repository.folder]


def broken_by(harvest: Harvest) -> list[bytes]:
    """The git folders that would lack objects, were `harvest` to land now. It blocks."""
    broken = []
    for repository in folders.repositories(harvest):
        if repository.existed and repository.exists and not repository.misplaced:
            # The keeper may land what git cannot read.
            with History.opened(harvest, repository, 0) as history, suppress(Refusal):
                if history.lacks_objects():
                    broken.append(repository.folder)
    return broken


def protected_branches(case: Case) -> Objections:
    for repository, history in case.histories():
        if not repository.existed or case.is_generated(repository.folder) or not repository.changed(REFS):
            continue
        before, after = history.refs
        for ref in sorted({*before, *after}):
            # In `git merge main`, refs/main and the tag come before the branch.
            branch = re.sub(r"^refs/(heads/|tags/)?", "", ref)
            if before.get(ref) == after.get(ref) or not case.protects(branch):
                continue
            if ref in before or ref != f"refs/heads/{branch}" or after[ref] not in _upstream(before, branch):
                verb = "moves" if ref in after else "deletes"
                yield f"{verb} the protected branch {branch}", [repository.folder]


def _is_linked_to(case: Case, repository: Repository, sample: bytes) -> bool:
    """A sample hook is live once a link beside it leads to it."""
    hooks = repository.path("hooks")
    others = (join(hooks, name) for name in case.harvest.before.names(hooks))
    return any(case.resolve(other).end == sample != other for other in others)


def _is_moved(source: Repository, target: Repository) -> bool:
    history = f"{REFS}|objects/.*"
    taken = {name: change.before and change.before.hash for name, change in source.changed(history).items()}
    put = {name: change.after and change.after.hash for name, change in target.changed(history).items()}
    return target.exists and not target.existed and taken == put


def _upstream(refs: dict[str, bytes], branch: str) -> set[bytes]:
    """Where `git switch` would create the branch."""
    return {
        value for ref, value in refs.items() if re.fullmatch(f"refs/remotes/[^/]+/{re.escape(branch)}", ref)
    }


def _bad_pointers(case: Case) -> Iterator[bytes]:
    """A `.git` that is no folder may lead only to a git folder in the honey, which is inspected in turn."""
    for change in case.work:
        entry = change.after
        if entry and folders.is_dot_git(change.path) and (entry.size or entry.kind == "link"):
            leads = folders.git_folder_at(case.harvest.after, case.context.honey, change.path)
            if leads is None or (change.before and change.before.kind == "folder"):
                yield change.path


def _of_other_work_trees(case: Case, repository: Repository) -> Iterator[bytes]:
    if repository.folder == b".git" and case.harvest.site.git_folder != b".git":
        yield from folders.of_main_work_tree(repository)
    records = set(folders.other_work_trees(case.harvest, case.context.honey, repository))
    # `git gc` tidies the logs of every work tree.
    tidied = {join(record, name) for record in records for name in (b"logs", b"reftable")}
    for change in repository.changes.values():
        if within(change.path, records) and not within(change.path, tidied):
            yield change.path


def _is_submodule_at_home(case: Case, repository: Repository, settings: config.Config) -> bool:
    """Whether it is a submodule's git folder, with no work tree or one whose `.git` leads back to it."""
    if not any(map(folders.is_dot_git, ancestors(repository.folder))):
        return False
    for value in settings.get("core.worktree", ()):
        route = case.resolve(seen_from(repository.folder, value.encode(errors="surrogateescape")))
        dot_git = join(route.end, b".git")
        if route.leaves or any(map(folders.is_dot_git, ancestors(dot_git))):
            return False
        if folders.git_folder_at(case.harvest.after, case.context.honey, dot_git) != repository.folder:
            return False
    return True
