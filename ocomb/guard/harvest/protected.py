"""What the keeper's programs run or obey without being asked, and links that lead out of the honey."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path

from ocomb.guard.harvest.case import Case, Objections
from ocomb.guard.harvest.git import config, folders
from ocomb.guard.harvest.git.folders import Repository
from ocomb.guard.harvest.git.history import Edit, History
from ocomb.guard.harvest.globs import Globs, exactly, glob
from ocomb.guard.harvest.links import read, seen_from
from ocomb.hive.layout import xdg_folder
from ocomb.propolis import toolchains
from ocomb.propolis.honey import Change, git
from ocomb.propolis.honey.tree import join, parent, within
from ocomb.propolis.mounts import Bind

# fmt: off
PROTECTED = (
    # Shells and debuggers
    ".envrc", ".direnv", "mise.toml", ".mise.toml", "mise.local.toml", ".mise.local.toml", ".gdbinit",
    ".lldbinit",
    # Editors
    ".vscode", "*.code-workspace", ".devcontainer", ".devcontainer.json", ".idea", ".zed", ".helix", ".exrc",
    ".vimrc", ".lvimrc", ".nvimrc", ".nvim.lua", ".lazy.lua", ".dir-locals.el", ".dir-locals-2.el",
    # Agents
    "AGENTS.md", "AGENTS.override.md", "CLAUDE.md", "CLAUDE.local.md", "GEMINI.md", ".agents", ".claude",
    ".codex", ".gemini", ".opencode", "opencode.json", "opencode.jsonc", ".mcp.json", ".cursor",
    ".cursorrules", ".windsurf", ".windsurfrules", ".clinerules", ".roo", ".continue", ".kiro",
    ".aider.conf.yml", ".github/copilot-instructions.md", ".github/instructions", ".github/prompts",
    ".github/agents", ".github/skills", ".github/hooks",
)
# These wait for a push, or for hooks to be installed, in the repository that they belong to.
DORMANT_IN_A_CLONE = (
    # Continuous integration
    ".github/workflows", ".github/actions", ".gitlab-ci.yml", ".gitlab/ci", ".forgejo/workflows",
    ".gitea/workflows", ".ci", ".circleci", ".buildkite", ".builds", ".build.yml", ".woodpecker*",
    ".drone.yml", ".cirrus.yml", ".travis.yml", "Jenkinsfile", "azure-pipelines.yml",
    "bitbucket-pipelines.yml",
    # Hooks of version control
    ".husky", ".githooks", ".pre-commit-config.y*ml", "lefthook*.y*ml", ".lefthook*", ".hg/hgrc",
)
SYSTEM_FOLDERS = (
    "/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/etc/alternatives", "/nix/store",
    "/dev/null",
)
# fmt: on
_NAMES_A_PROGRAM = (
    r"core\.fsmonitor|filter\..+|diff\..+\.(textconv|command)|merge\..+\.driver|hook\..+\.command"
)
_MAY_NAME_A_PATH = rb"(?i)hook|include|fsmonitor|filter|textconv|command|driver"


def protected_paths(case: Case) -> Objections:
    always = Globs(map(glob, (*PROTECTED, *filter(None, case.context.landing.protected_paths))))
    by_name = Globs((*always.globs, *map(glob, DORMANT_IN_A_CLONE)))
    touched = _in_the_tree(case, by_name, always)
    if touched:
        yield "changes what your own programs run or obey unasked", touched
    if committed := set(_in_commits(case, by_name, always)).difference(touched):
        yield "commits or stages what your own programs run or obey unasked", sorted(committed)


def _in_the_tree(case: Case, by_name: Globs, always: Globs) -> list[bytes]:
    changes = [c for c in case.harvest.changes if not git.enclosing(c.path) and folders.has_content(c)]
    if not changes:
        return []
    by_place, links_on_the_way = _reached(case, by_name)

    def is_protected(change: Change) -> bool:
        if by_place.covers(change.path) or change.path in links_on_the_way:
            return not _comes_with_a_branch(case, change, by_name)
        if _names(case, by_name, change.path):
            cloned = not always.covers(change.path) and _comes_with_a_clone(case, change)
            return not cloned and not _comes_with_a_branch(case, change, by_name)
        is_link = any(entry and entry.kind == "link" for entry in (change.before, change.after))
        return is_link and not case.is_dependency(change.path) and bool(by_name.remainders(change.path))

    return [change.path for change in changes if is_protected(change)]


def _comes_with_a_clone(case: Case, change: Change) -> bool:
    """Whether it is a file as checked out, in a new folder that is a work tree of its own."""
    around = case.history_around(parent(change.path))
    if not around or not change.after or change.after.kind != "file":
        return False
    top, history = around
    is_new = case.harvest.before.kind(top) is None
    return is_new and history.is_given(history.blob_id(case.harvest.after, change.path))


def _comes_with_a_branch(case: Case, change: Change, by_name: Globs) -> bool:
    """Whether a file goes from what one local branch has to what another has, as in a switch or a merge.

    `_in_commits` lets nothing protected onto a branch unasked, so what is there is the keeper's. It does let
    a file be deleted there, and only a protected branch vouches for that.
    """
    around = case.history_around(parent(change.path))
    if not around or not _is_watched(case, around[1].repository):
        return False
    top, history = around
    path, sides = change.path[len(top) :].lstrip(b"/"), list(filter(None, (change.before, change.after)))
    if {(side.kind, side.mode & 0o100) for side in sides} not in ({("file", 0)}, {("file", 0o100)}):
        return False
    if not _names(case, by_name, path):
        return False
    if not change.after and not history.is_missing_from(case.is_protected_branch, path):
        return False
    views = (case.harvest.before, case.harvest.after)
    blobs = {history.blob_id(view, change.path) for view in views if view.kind(change.path)}
    return blobs <= history.versions_on_branches(path)


def _in_commits(case: Case, by_name: Globs, always: Globs) -> Iterator[bytes]:
    """What is not in the tree now takes effect with the keeper's next push, switch or commit."""
    for repository, history in case.histories():
        top = parent(repository.folder)
        for edit in chain.from_iterable(history.own_work if history.new else ()):
            if _brings(case, history, by_name, edit) and not history.is_given(edit.after or b""):
                yield join(top, edit.path)
        # A bee can make its commits look fetched, or use a blob that landed under another name.
        for edit in history.on_branches() if _is_watched(case, repository) else ():
            globs = by_name if case.harvest.before.kind(top) else always
            if _brings(case, history, globs, edit) and edit.after not in history.versions_on_branches(
                edit.path
            ):
                yield join(top, edit.path)


def _brings(case: Case, history: History, globs: Globs, edit: Edit) -> bool:
    """Whether a protected file is committed otherwise than the keeper's work tree has it."""
    path = join(parent(history.repository.folder), edit.path)
    if not edit.after or not _names(case, globs, path):
        return False
    return edit.after != history.blob_id(case.harvest.before, path)


def _names(case: Case, globs: Globs, path: bytes) -> bool:
    """A dependency folder excuses what is in it, but not the protected folder that it is in."""
    return globs.covers(case.dependencies.outermost(parent(path)) or path)


def _is_watched(case: Case, repository: Repository) -> bool:
    return folders.is_dot_git(repository.folder) and not case.is_dependency(repository.folder)


def escaping_links(case: Case) -> Objections:
    changed = {change.path for change in case.work if change.after and change.after.kind == "link"}
    if not changed:
        return
    allowed = {*map(os.fsencode, SYSTEM_FOLDERS), *_mounted_parts(case.context.toolchains)}
    # An old link leaves the honey too, if a new one on its way does.
    routes = {link: case.resolve(link) for link in case.landmarks}
    escaping = [
        link
        for link, route in routes.items()
        if route.leaves and not changed.isdisjoint(route.links) and not within(route.end, allowed)
    ]
    if escaping:
        yield "adds a link that leaves the honey and the system's folders", escaping


def _mounted_parts(paths: tuple[Path, ...]) -> Iterator[bytes]:
    """What a cell is shown of toolchains. The rest of such a folder may hold credentials."""
    for mount in toolchains.provide(paths)[0]:
        if isinstance(mount, Bind):
            yield from (os.fsencode(mount.target), os.fsencode(mount.source.resolve()))


def _reached(case: Case, by_name: Globs) -> tuple[Globs, set[bytes]]:
    """The places that are obeyed under another name, and the links that lead there."""
    routes = [case.resolve(path) for path in _obeyed_by_git(case)]
    places = {exactly(route.end) for route in routes if not route.leaves}
    passed = {link for route in routes for link in route.links}
    links = [path for path in case.landmarks if not folders.is_dot_git(path)]
    for _ in range(40):
        known = Globs(places)
        for link in links:
            if remainders := by_name.remainders(link) | known.remainders(link):
                route = case.resolve(link)
                passed.update(route.links)
                if not route.leaves:
                    places.update((*exactly(route.end), *rest) for rest in remainders)
        if places == known.globs:
            break
    return known, passed


def _obeyed_by_git(case: Case) -> Iterator[bytes]:
    """Hooks, included settings and filter programs, wherever each repository's settings put them."""
    view = case.harvest.after
    for dot_git in filter(folders.is_dot_git, case.landmarks):
        git_folder = folders.git_folder_at(view, case.context.honey, dot_git)
        if git_folder is None:
            continue
        top, hooks = parent(dot_git), case.resolve(join(git_folder, b"hooks"))
        if not hooks.leaves:
            yield join(git_folder, b"hooks")
            yield from (join(hooks.end, name) for name in view.names(hooks.end) if b".sample" not in name)
        own = case.harvest.site.git_folder if git_folder == b".git" else git_folder
        settings = [join(git_folder, b"config"), join(own, b"config.worktree")]
        for file in settings:
            if (route := case.resolve(file)).links or not within(route.end, {git_folder}):
                yield file
        yield from _named_by(case, top, settings)
    # The honey may be a subfolder of a repository whose hooks lie in it.
    for above in case.context.honey.parents:
        if os.path.isdir(above / ".git"):
            yield from (os.fsencode(os.path.realpath(hook)) for hook in (above / ".git").glob("hooks/*"))
            yield from _named_by(case, os.fsencode(above), [os.fsencode(above / ".git/config")])


def _named_by(case: Case, top: bytes, settings: list[bytes]) -> Iterator[bytes]:
    """What these settings of the work tree at `top`, and the keeper's own, make git read or run."""
    keepers = [
        os.fsencode(path) for path in (Path.home() / ".gitconfig", xdg_folder("CONFIG") / "git/config")
    ]
    ahead = settings + keepers
    for file in ahead:
        for key, value in _entries(case, file):
            if key == "core.hookspath":
                yield seen_from(top, value)
            elif re.fullmatch(r"include(if\..+)?\.path", key) and len(ahead) < 50:
                ahead.append(seen_from(parent(file), value))
            elif re.fullmatch(_NAMES_A_PROGRAM, key):
                words = (seen_from(top, word.strip(b"\"'")) for word in value.split())
                yield from (word for word in words if _is_file(case, word))
    yield from ahead[len(settings) :]


def _entries(case: Case, file: bytes) -> Iterator[tuple[str, bytes]]:
    """Settings as the honey has them, and so never a path that a bee chose."""
    route, text = case.resolve(file), b""
    if not route.leaves:
        text = read(case.harvest.before, route.end)
    elif not route.links:
        with suppress(OSError), open(file if file.startswith(b"/") else route.end, "rb") as outside:
            text = outside.read()
    if re.search(_MAY_NAME_A_PATH, text):
        for key, values in config.parse(text).items():
            yield from ((key, os.fsencode(os.path.expanduser(value))) for value in values if value)


def _is_file(case: Case, path: bytes) -> bool:
    route = case.resolve(path)
    return not route.leaves and case.harvest.after.kind(route.end) == "file"
