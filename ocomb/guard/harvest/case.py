"""What an inspection is told, and what its checks share."""

import os
from collections.abc import Iterable, Iterator, Set
from contextlib import ExitStack
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path

from msgspec import Struct

from ocomb.guard.harvest import links
from ocomb.guard.harvest.git import folders
from ocomb.guard.harvest.git.folders import Repository
from ocomb.guard.harvest.git.history import History
from ocomb.guard.harvest.globs import Names
from ocomb.hive.contract import Contract, in_bytes, in_honey
from ocomb.hive.layout import KEEPER
from ocomb.hive.settings import Landing
from ocomb.propolis.honey import Change, Harvest
from ocomb.propolis.honey.tree import ancestors, join, parent

# What a check yields: what the harvest does, in plain words, and the paths where it does so.
Objections = Iterator[tuple[str, Iterable[bytes]]]


class Context(Struct, frozen=True):
    """What the queen knows about a harvest. `landmarks` are the honey's links and its `.git` entries."""

    contract: Contract
    landing: Landing
    honey: Path
    landmarks: Set[bytes]
    vault_values: tuple[bytes, ...] = ()
    gitleaks: bytes | None = None
    conflicts: tuple[bytes, ...] = ()
    cut_short: str = ""
    toolchains: tuple[Path, ...] = ()


class Case(ExitStack):
    """One harvest under inspection. Nothing is worked out until a check asks for it."""

    def __init__(self, harvest: Harvest, context: Context) -> None:
        super().__init__()
        self.harvest, self.context = harvest, context
        self.dependencies = Names(context.landing.dependency_folders)
        self.caches = Names(context.landing.cache_folders)
        self.generated = Names(context.landing.dependency_folders + context.landing.cache_folders)
        badges = filter(in_honey, context.contract.badges.write)
        self.writable = {b"" if path == "." else os.fsencode(path) for path in badges}
        self._histories: dict[bytes, History] = {}

    @cached_property
    def repositories(self) -> list[Repository]:
        return folders.repositories(self.harvest)

    @cached_property
    def work(self) -> list[Change]:
        """The changes to files and links outside git folders."""
        gits = {change.path for repository in self.repositories for change in repository.changes.values()}
        return [c for c in self.harvest.changes if c.path not in gits and folders.has_content(c)]

    @cached_property
    def landmarks(self) -> list[bytes]:
        """Each link and `.git` outside dependency folders, once the harvest has landed."""
        changed = {change.path: change.after for change in self.harvest.changes}
        marks = {path for path in self.context.landmarks if path not in changed}
        marks |= {
            path
            for path, entry in changed.items()
            if entry and (entry.kind == "link" or folders.is_dot_git(path)) and not self.is_dependency(path)
        }
        return sorted(marks)

    def is_dependency(self, path: bytes) -> bool:
        return bool(self.dependencies.outermost(parent(path)))

    def is_generated(self, path: bytes) -> bool:
        """Whether it is in a dependency folder or a tool's cache."""
        return bool(self.generated.outermost(parent(path)))

    def is_protected_branch(self, branch: str) -> bool:
        return any(fnmatchcase(branch, each) for each in self.context.landing.protected_branches)

    def protects(self, branch: str) -> bool:
        """The keeper's own cycles may move any branch."""
        return self.context.contract.bee != KEEPER and self.is_protected_branch(branch)

    def resolve(self, path: bytes) -> links.Route:
        return links.resolve(self.harvest.after, self.context.honey, path)

    def histories(self) -> Iterator[tuple[Repository, History]]:
        """Of the changed repositories that git can be asked about."""
        for repository in self.repositories:
            if repository.exists and not repository.misplaced:
                yield repository, self._history(repository)

    def history_around(self, place: bytes) -> tuple[bytes, History] | None:
        """The top of the work tree that a folder is in, and its repository's history."""
        for top in (place, *ancestors(place), b""):
            if self.harvest.after.kind(join(top, b".git")):
                folder = folders.git_folder_at(self.harvest.after, self.context.honey, join(top, b".git"))
                if folder and self.harvest.after.kind(join(folder, b"commondir")):
                    folder = parent(parent(folder))
                if folder is None or not folders.is_git_folder(self.harvest.after, folder):
                    return None
                changed = (each for each in self.repositories if each.folder == folder)
                repository = next(changed, Repository(folder, {}, existed=True, exists=True))
                return None if repository.misplaced else (top, self._history(repository))
        return None

    def _history(self, repository: Repository) -> History:
        if repository.folder not in self._histories:
            most = in_bytes(self.context.contract.limits.disk)
            self._histories[repository.folder] = self.enter_context(
                History.opened(self.harvest, repository, most)
            )
        return self._histories[repository.folder]
