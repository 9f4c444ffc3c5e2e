"""Every reason to hold a harvest, in one list."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping

from msgspec import Struct
from msgspec.structs import replace

from ocomb.errors import BadSettings, Refusal
from ocomb.guard.harvest import badge, deletion, protected, repositories, secrets
from ocomb.guard.harvest.case import Case, Context, Objections
from ocomb.guard.harvest.scanner import Scanner
from ocomb.propolis.honey import Harvest
from ocomb.propolis.honey.patches import text_lines
from ocomb.propolis.honey.tree import within
from ocomb.text import harmless

PATHS_NAMED = 5
LONGEST_REASON = 1000
_TO_BE_READ = ("protected-path", "git-files", "git-settings")


class Hold(Struct, frozen=True):
    """One reason to ask the keeper. `reason` names a few of the `paths`, and is fit for a terminal."""

    check: str
    reason: str
    paths: tuple[bytes, ...] = ()


class Inspection(Struct, frozen=True):
    """`harvest` is what may land, now or upon approval. `dropped` says where it lacks some of the work."""

    harvest: Harvest
    holds: tuple[Hold, ...] = ()
    dropped: tuple[bytes, ...] = ()


def _cut_short(case: Case) -> Objections:
    if case.context.cut_short:
        yield f"comes from a cycle that was cut short ({case.context.cut_short})", ()


def _tainted(case: Case) -> Objections:
    if case.context.contract.public:
        yield "is tainted: it comes from a public bee", ()


def _conflicts(case: Case) -> Objections:
    if case.context.conflicts:
        yield "conflicts with a newer edit", case.context.conflicts


CHECKS: Mapping[str, Callable[[Case], Objections]] = {
    "cut-short": _cut_short,
    "taint": _tainted,
    "conflict": _conflicts,
    "write-badge": badge.leaves_badge,
    "protected-path": protected.protected_paths,
    "link": protected.escaping_links,
    "git-files": repositories.git_files,
    "git-settings": repositories.git_settings,
    "git-objects": repositories.git_objects,
    "protected-branch": repositories.protected_branches,
    "secret": secrets.secrets,
    "bulk-deletion": deletion.bulk_deletion,
}


def inspect(harvest: Harvest, context: Context) -> Inspection:
    """Judge a harvest. It blocks, and leaves the honey and the stored harvest as they are."""
    if not harvest.changes:
        return Inspection(harvest, (), harvest.dropped)
    with Case(harvest, context) as case:
        try:
            dropped = set(badge.disposable(case))
        except Exception as error:
            return Inspection(harvest, (_unchecked("write-badge", error, context),), harvest.dropped)
        if not dropped:
            return Inspection(harvest, tuple(_holds(case)), harvest.dropped)
    kept = harvest.without(dropped)
    conflicts = tuple(path for path in context.conflicts if not within(path, dropped))
    with Case(kept, replace(context, conflicts=conflicts)) as case:
        named = {case.generated.outermost(path) or path for path in dropped}.union(harvest.dropped)
        return Inspection(kept, tuple(_holds(case)) if kept.changes else (), tuple(sorted(named)))


def fit_to_show(
    untrusted: bytes, vault_values: Iterable[bytes], gitleaks: bytes | None, *, lines: bool = False
) -> str:
    """A bee's text with no secret in it, and nothing that a terminal would obey."""
    try:
        scanner = Scanner(vault_values, gitleaks)
    except BadSettings:
        scanner = Scanner(vault_values, None)
    return harmless(scanner.redact(untrusted), lines=lines)


def _holds(case: Case) -> Iterator[Hold]:
    for name, check in CHECKS.items():
        try:
            for objection, paths in check(case):
                named = tuple(paths)
                yield _hold(name, objection, named, case.context)
                if name in _TO_BE_READ and (unshown := _unshown(case.harvest, set(named))):
                    yield _hold(
                        name, "makes these binary or too large for a diff to show", unshown, case.context
                    )
        except Exception as error:
            yield _unchecked(name, error, case.context)


def _unshown(harvest: Harvest, paths: set[bytes]) -> tuple[bytes, ...]:
    """A shell runs a script with a NUL in it, or a million blank lines, but a patch does not show it."""
    changes = (change for change in harvest.changes if change.path in paths and change.after)
    return tuple(
        change.path
        for change in changes
        if any(text_lines(harvest.contents, side) is None for side in (change.before, change.after))
    )


def _unchecked(check: str, error: Exception, context: Context) -> Hold:
    cause = error.message if isinstance(error, Refusal) else f"{type(error).__name__}: {error}"
    return _hold(check, f"could not be inspected ({check}): {cause}", (), context)


def _hold(check: str, objection: str, paths: tuple[bytes, ...], context: Context) -> Hold:
    reason = os.fsencode(f"it {objection}")
    if paths:
        reason += b": " + b", ".join(path or b"." for path in paths[:PATHS_NAMED])
    if len(paths) > PATHS_NAMED:
        reason += f" and {len(paths) - PATHS_NAMED:,} more".encode()
    shown = fit_to_show(reason[: 16 * LONGEST_REASON], context.vault_values, context.gitleaks)
    return Hold(check, shown[:LONGEST_REASON], paths)
