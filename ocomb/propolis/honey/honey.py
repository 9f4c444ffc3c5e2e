"""The honey of one hive, and the store of its harvests. Every method blocks, and any thread may call it."""

import os
import re
import threading
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from weakref import WeakValueDictionary

from msgspec.structs import replace

from ocomb.errors import BadInput, BadSettings, Conflict, NotFound, Unavailable
from ocomb.files import remove_tree
from ocomb.hive.contract import in_honey
from ocomb.hive.layout import hives_folder
from ocomb.propolis.honey import git, landing
from ocomb.propolis.honey.conflicts import Fit, fit, inverse
from ocomb.propolis.honey.gather import Origin
from ocomb.propolis.honey.harvest import Change, Harvest
from ocomb.propolis.honey.shelf import Record, Shelf, decode
from ocomb.propolis.honey.stage import Setup, Stage, empty_trash, tick
from ocomb.propolis.honey.survey import Survey
from ocomb.propolis.honey.volumes import Volumes
from ocomb.text import harmless


class Honey:
    def __init__(self, folder: Path, store: Path) -> None:
        self.folder, self.store = folder.resolve(), store.resolve()
        self.landings = 0  # A verdict holds only for the honey that it was given on.
        self._lock = threading.RLock()  # No stage begins, and no conflict is sought, in mid-landing.
        self._shelves: WeakValueDictionary[str, Shelf] = WeakValueDictionary()
        self._shelves_lock = threading.Lock()
        self._survey: tuple[object, Survey] | None = None

    def stage(
        self,
        id: str,
        *,
        read: Iterable[str],
        hide: Sequence[str],
        dependency_folders: Sequence[str],
        copy: bool = False,
        base: str | Harvest | None = None,
    ) -> Stage:
        """Show the `read` paths to a cell, with the held work of `base` on top."""
        shelf, volumes = self._shelf(id), Volumes()
        paths = frozenset(b"" if path == "." else os.fsencode(path) for path in read if in_honey(path))
        with self._changing("the honey cannot be staged"):
            held = self.load(base) if isinstance(base, str) else base
            inherited = fit(held).rebased(held) if held else None
            self.store.mkdir(0o700, parents=True, exist_ok=True)
            shelf.folder.mkdir(0o700)
            try:
                shelf.stage.mkdir(0o700)
                start = tick(shelf.stage)
                survey = self._surveyed(hide, dependency_folders, volumes)
                # Whiteouts could hide only the names of today, so a part of the honey is always a copy.
                overlay = (
                    not copy and b"" in paths and survey.takes_overlay() and volumes.takes_layers(shelf.stage)
                )
                origin = Origin(
                    start=start, read=paths, hidden=survey.hidden(), copied=None if overlay else {}
                )
                setup = Setup(origin=origin, base=inherited.id if inherited else "")
                stage = self._stage(shelf, setup, survey)
                stage.build(survey.noted("index"), inherited)
            except BaseException:
                remove_tree(shelf.folder)
                raise
        return stage

    def reopen(self, id: str) -> Stage:
        """The stage of a cycle that a crash interrupted."""
        shelf = self._shelf(id)
        try:
            setup = decode(shelf.stage / "setup", Setup)
        except (FileNotFoundError, BadSettings):  # It is not synced, so a power cut can leave it empty.
            raise NotFound(f"{id} left no staged work that can be read") from None
        with self._changing("the honey cannot be read"):
            return self._stage(shelf, setup, self._surveyed((), (), Volumes()))

    def sweep(self, id: str) -> None:
        """After a crash: remove the stages of a cycle's checks, and its own if that cannot be reopened."""
        shelf = self._shelf(id)
        for folder in self.store.glob(f"{id}-*"):
            remove_tree(folder)
        try:
            self.reopen(id)
        except NotFound:
            remove_tree(shelf.stage if shelf.record.exists() else shelf.folder)

    def tracked_secrets(self, hide: Sequence[str], dependency_folders: Sequence[str] = ()) -> list[bytes]:
        """The secret files that cells see all the same, because git tracks them."""
        with self._changing("the honey cannot be read"):
            return sorted(self._surveyed(hide, dependency_folders, Volumes()).tracked_secrets())

    def landmarks(self, hide: Sequence[str], dependency_folders: Sequence[str]) -> set[bytes]:
        """Each link and each `.git` in the honey, outside dependency folders and git's own."""
        with self._changing("the honey cannot be read"):
            return self._surveyed(hide, dependency_folders, Volumes()).noted("landmark")

    def load(self, id: str) -> Harvest:
        """What a cycle has harvested and not landed."""
        shelf, record = self._stored(id)
        return shelf.harvest(git.locate(self.folder), record, record.held)

    def landed(self, id: str) -> Harvest:
        """The sum of a cycle's landings."""
        shelf, record = self._stored(id)
        changes = tuple(change for change in record.landed if change.before != change.after)
        return shelf.harvest(git.locate(self.folder), record, changes)

    def keep(self, harvest: Harvest) -> None:
        """Hold only this much of a cycle's work."""
        self._hold(harvest.id, harvest.changes)

    def discard(self, id: str) -> None:
        """Drop what is held. What has landed can still be undone."""
        self._hold(id, ())

    def conflicts(self, harvest: Harvest) -> list[bytes]:
        """The paths that keep a harvest from landing. `harvest.without` them has none."""
        if not harvest.changes:
            return []
        with self._changing("the honey cannot be read"):
            return fit(harvest).conflicts

    def landable(self, harvest: Harvest) -> Harvest:
        """All that does not conflict. A git folder lands whole or not at all."""
        return harvest.without(git.enclosing(path) or path for path in self.conflicts(harvest))

    def land(self, harvest: Harvest) -> None:
        """Apply all of `harvest` durably, or raise and apply none. Its cycle's other work stays held."""
        if not harvest.changes:
            return
        shelf = self._shelf(harvest.id)
        with shelf.lock, self._changing("nothing was changed, for the landing failed"):
            self._land(shelf, self._stored(harvest.id)[1], harvest, fit(harvest))

    def undo(self, id: str, new_id: str) -> Harvest:
        """Restore what `id` displaced, as the landing of `new_id`."""
        shelf, record = self._shelf(new_id), Record()
        with shelf.lock, self._changing("nothing was changed, for the undo failed"):
            undo = inverse(self.landed(id))
            fitted = fit(undo)
            if not fitted.changes and not fitted.conflicts:
                raise Conflict(f"nothing that {id} landed is left to undo")
            shelf.folder.mkdir(0o700)
            try:
                with shelf.packing(record) as packer:
                    for change in () if fitted.conflicts else fitted.changes:
                        packer.adopt(undo.contents, change.before)
                        packer.adopt(undo.contents, change.after)
                self._land(shelf, record, undo, fitted)
            finally:
                if not shelf.record.exists() and not shelf.next_record.exists():
                    remove_tree(shelf.folder)
            return self.landed(new_id)

    def recover(self) -> None:
        """Finish or revert a landing that was interrupted."""
        with self._lock, _explained("an interrupted landing cannot be put right"):
            landing.finish(git.locate(self.folder), self.store)

    def prune(self, keep_for: float, keep_size: int, held: Collection[str] = ()) -> list[str]:
        """Forget landings older than `keep_for` seconds, then the oldest past `keep_size` bytes."""
        empty_trash(self.store)
        stored = []
        for folder in self.store.glob("[!.]*"):
            with suppress(FileNotFoundError):
                if folder.name not in held and folder.name not in self._shelves:
                    size = sum(file.stat().st_size for file in folder.iterdir())
                    stored.append((folder.stat().st_mtime, size, folder.name))
        total, pruned = sum(size for _, size, _ in stored), []
        for moment, size, id in sorted(stored):
            expired = moment <= time.time() - keep_for
            if total <= keep_size and not expired:
                break
            shelf = self._shelf(id)
            with shelf.lock, self._changing("old harvests cannot be removed"):
                if not shelf.read().held and (expired or not shelf.stage.exists()):
                    shelf.record.unlink(missing_ok=True)
                    remove_tree(shelf.folder)
                    pruned.append(id)
            total -= size
        return pruned

    def _land(self, shelf: Shelf, record: Record, harvest: Harvest, fitted: Fit) -> None:
        if fitted.conflicts:
            raise landing.refusal(fitted.conflicts)
        self.landings += 1
        landing.land(fitted.rebased(harvest), shelf, record.having_landed(harvest.changes, fitted.changes))

    def _hold(self, id: str, changes: tuple[Change, ...]) -> None:
        shelf = self._shelf(id)
        with shelf.lock, self._changing(f"the harvest of {id} cannot be stored"):
            record = shelf.read()
            if record.held != changes:
                shelf.write(replace(record, held=changes))
            if not shelf.record.exists() and not shelf.stage.exists():
                remove_tree(shelf.folder)

    def _stage(self, shelf: Shelf, setup: Setup, survey: Survey) -> Stage:
        return Stage(
            shelf, survey.site, setup, survey.folders, self._shelf(setup.base) if setup.base else None
        )

    def _shelf(self, id: str) -> Shelf:
        if not re.fullmatch(r"\w[\w.-]{0,99}", id):
            raise BadInput(f"{id!r} is not the id of a cycle")
        with self._shelves_lock:
            return self._shelves.setdefault(id, Shelf(self.store / id))

    def _stored(self, id: str) -> tuple[Shelf, Record]:
        shelf = self._shelf(id)
        if not shelf.record.exists():
            raise NotFound(
                f"no work of {id} is stored", "it changed nothing, was rejected, or is past keeping"
            )
        return shelf, shelf.read()

    def _surveyed(self, hide: Sequence[str], dependency_folders: Sequence[str], volumes: Volumes) -> Survey:
        site = git.locate(self.folder)
        watchable = all(volumes.is_plain(folder) for folder in (site.folder, site.common) if folder)
        terms = (site, tuple(hide), tuple(dependency_folders), watchable)
        if not self._survey or self._survey[0] != terms:
            self._survey = (
                terms,
                Survey(site, hide, dependency_folders, self._private(), watchable=watchable),
            )
        self._survey[1].refresh()
        return self._survey[1]

    def _private(self) -> frozenset[bytes]:
        """What lies in the honey of this hive's folder and of other hives'."""
        ours = (self.store, *(above.parent for above in self.store.parents if above.name == ".propolis"))
        inside = (path for path in (*ours, hives_folder().resolve()) if self.folder in path.parents)
        return frozenset(os.fsencode(path.relative_to(self.folder)) for path in inside)

    @contextmanager
    def _changing(self, failure: str) -> Iterator[None]:
        with self._lock, _explained(failure):
            self.recover()
            yield


@contextmanager
def _explained(failure: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Unavailable(f"{failure}: {harmless(str(error))}", "mend that and try again") from error
