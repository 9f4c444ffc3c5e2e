"""The honey of one hive, and the store of its harvests. Every method blocks, and any thread may call it."""

import os
import re
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from itertools import count
from pathlib import Path
from weakref import WeakValueDictionary

from msgspec.structs import replace

from ocomb.errors import BadInput, BadSettings, Conflict, NotFound, Unavailable
from ocomb.files import remove_tree
from ocomb.hive.contract import in_honey
from ocomb.hive.layout import hives_folder
from ocomb.propolis.honey import git, landing
from ocomb.propolis.honey.conflicts import Fit, backwards, fit, undoable
from ocomb.propolis.honey.gather import Origin
from ocomb.propolis.honey.harvest import Change, Harvest
from ocomb.propolis.honey.shelf import Record, Shelf, decode
from ocomb.propolis.honey.stage import Setup, Stage, empty_trash, tick
from ocomb.propolis.honey.survey import Survey
from ocomb.propolis.honey.turns import VEILED, Claim, Landing, Turns
from ocomb.propolis.honey.volumes import Volumes
from ocomb.text import harmless


class Honey:
    def __init__(self, folder: Path, store: Path) -> None:
        self.folder, self.store = folder.resolve(), store.resolve()
        self._turns = Turns()
        self._shelves: WeakValueDictionary[str, Shelf] = WeakValueDictionary()
        self._shelves_lock = threading.Lock()
        self._survey: tuple[object, Survey] | None = None
        self._survey_lock = threading.Lock()
        self._interrupted = landing.journals(self.store)
        self._recovery_lock = threading.Lock()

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
            inherited = self._fit(held).rebased(held) if held else None
            self.store.mkdir(0o700, parents=True, exist_ok=True)
            shelf.folder.mkdir(0o700)
            try:
                shelf.stage.mkdir(0o700)
                # Whiteouts could hide only the names of today, so a part of the honey is always a copy.
                layered = not copy and b"" in paths and volumes.takes_overlay(self.folder, shelf.stage)
                for overlay in (layered, False):
                    # A copy would keep half a landing for good.
                    with nullcontext() if overlay else self._claimed(Claim(paths)):
                        start, watch = tick(shelf.stage), self._turns.watch()
                        with self._surveyed(hide, dependency_folders, volumes) as survey:
                            if overlay and not survey.takes_overlay():
                                continue
                            hidden, indexes = survey.hidden(watch.landings), survey.noted("index")
                            copied: dict[bytes, int] | None = None if overlay else {}
                            origin = Origin(start=start, read=paths, hidden=hidden, copied=copied)
                            setup = Setup(origin=origin, base=held.id if held else "")
                            stage = self._stage(shelf, setup, survey)
                        stage.build(indexes, inherited)
                        break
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
        with self._changing("the honey cannot be read"), self._surveyed((), (), Volumes()) as survey:
            return self._stage(shelf, setup, survey, late=True)

    def sweep(self, id: str) -> None:
        """After a crash: remove the stages of a cycle's checks, and its own if that cannot be reopened."""
        self.recover()  # It tells a landing that was not committed by what is on the shelf.
        shelf = self._shelf(id)
        for folder in self.store.glob(f"{id}-*"):
            remove_tree(folder)
        try:
            self.reopen(id)
        except NotFound:
            remove_tree(shelf.stage if shelf.record.exists() else shelf.folder)

    def tracked_secrets(self, hide: Sequence[str], dependency_folders: Sequence[str] = ()) -> list[bytes]:
        """The secret files that cells see all the same, because git tracks them."""
        # It recovers nothing, for it is asked beside a daemon whose landing may be alive.
        with (
            _explained("the honey cannot be read"),
            self._surveyed(hide, dependency_folders, Volumes()) as survey,
        ):
            return sorted(survey.tracked_secrets())

    def landmarks(self, hide: Sequence[str], dependency_folders: Sequence[str]) -> set[bytes]:
        """Each link and each `.git` in the honey, outside dependency folders and git's own."""
        watch = self._turns.watch()
        with (
            self._changing("the honey cannot be read"),
            self._surveyed(hide, dependency_folders, Volumes()) as survey,
        ):
            return survey.landmarks(watch.landings)

    def watched(self, harvest: Harvest) -> Harvest:
        """The harvest to give a verdict on. From now on it knows if that verdict may be out of date."""
        return replace(harvest, watch=self._turns.watch())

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
            return self._fit(harvest).conflicts

    def fitted(self, harvest: Harvest) -> Harvest:
        """As it would land now, with git's index merged."""
        with self._changing("the honey cannot be read"):
            return self._fit(harvest).rebased(harvest)

    def undoing(self, id: str) -> Harvest:
        return backwards(self.landed(id))

    def landable(self, harvest: Harvest) -> Harvest:
        """All that does not conflict. A git folder lands whole or not at all."""
        return harvest.without(git.enclosing(path) or path for path in self.conflicts(harvest))

    def land(self, harvest: Harvest, judge: Callable[[Harvest], Harvest] | None = None) -> Harvest:
        """Apply all of `harvest` durably, or raise and apply none. Its cycle's other work stays held.

        If a `watched` harvest is out of date, `judge` says what of it may still land. That is returned.
        """
        if not harvest.changes:
            return harvest
        shelf = self._shelf(harvest.id)
        with (
            shelf.lock,
            _explained("nothing was changed, for the landing failed"),
            self._turn(harvest, judge) as (harvest, turn),
        ):
            if harvest.changes:
                self._land(shelf, self._stored(harvest.id)[1], harvest, fit(harvest), turn)
        return replace(harvest, watch=None)

    def undo(self, id: str, new_id: str) -> Harvest:
        """Restore what `id` displaced, as the landing of `new_id`."""
        source, shelf, record = self._shelf(id), self._shelf(new_id), Record()
        with (
            source.lock,
            shelf.lock,
            self._changing("nothing was changed, for the undo failed"),
            self._turn(self.undoing(id)) as (undo, turn),
        ):
            undo = undoable(undo)
            fitted = fit(undo)
            if not fitted.changes and not fitted.conflicts:
                raise Conflict(f"nothing that {id} landed is left to undo")
            shelf.folder.mkdir(0o700)
            try:
                with shelf.packing(record) as packer:
                    for change in () if fitted.conflicts else fitted.changes:
                        packer.adopt(undo.contents, change.before)
                        packer.adopt(undo.contents, change.after)
                self._land(shelf, record, undo, fitted, turn)
            finally:
                if not shelf.record.exists() and not shelf.next_record.exists():
                    remove_tree(shelf.folder)
            return self.landed(new_id)

    def recover(self) -> None:
        """Finish or revert each landing that was interrupted."""
        if self._interrupted:
            with self._recovery_lock, _explained("an interrupted landing cannot be put right"):
                for tag in sorted(self._interrupted):
                    landing.finish(git.locate(self.folder), self.store, tag, self._keep_up)
                    self._interrupted.remove(tag)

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

    def _fit(self, harvest: Harvest) -> Fit:
        with self._claimed(Claim(change.path for change in harvest.changes)):
            return fit(harvest)

    @contextmanager
    def _turn(
        self, harvest: Harvest, judge: Callable[[Harvest], Harvest] | None = None
    ) -> Iterator[tuple[Harvest, Landing]]:
        """A landing that is admitted, and what it may land."""
        with self._claimed_to_land(harvest) as claim, ExitStack() as alone:
            turn = Landing(harvest.changes, claim)
            for tries in count(1):
                if not harvest.changes or self._turns.admit(turn, harvest.watch):
                    break
                assert judge and harvest.watch
                harvest.watch.outwait(claim)
                if tries == 2:  # Outrun twice, so the others wait for this verdict.
                    alone.enter_context(self._turns.door)
                harvest = judge(harvest)
            alone.close()
            try:
                yield harvest, turn
                turn.succeeded = True
            finally:
                self._turns.end(turn)

    @contextmanager
    def _claimed_to_land(self, harvest: Harvest) -> Iterator[Claim]:
        """It takes in the read-only folders that will be opened, and only under a claim do those show."""
        paths = {change.path for change in harvest.changes}
        self._keep_up()
        with self._survey_lock:
            if self._survey and not paths.isdisjoint(self._survey[1].noted("secret")):
                paths.add(VEILED)
        while True:
            with self._claimed(claim := Claim(paths)), harvest.site.tree() as honey:
                if paths.issuperset(opened := landing.read_only_folders(honey, harvest.changes)):
                    yield claim
                    return
            paths.update(opened)

    @contextmanager
    def _claimed(self, claim: Claim) -> Iterator[None]:
        with self._turns.holding(claim):
            self.recover()
            yield

    def _land(self, shelf: Shelf, record: Record, harvest: Harvest, fitted: Fit, turn: Landing) -> None:
        if fitted.conflicts:
            raise landing.refusal(fitted.conflicts)
        record, tag = record.having_landed(harvest.changes, fitted.changes), f"-{shelf.id}"
        try:
            landing.land(fitted.rebased(harvest), shelf, record, turn.scratch, self._keep_up)
        finally:
            try:
                landing.finish(harvest.site, self.store, tag, self._keep_up)
            except BaseException:
                self._interrupted.add(tag)
                raise

    def _keep_up(self) -> None:
        with self._survey_lock:
            if self._survey:
                self._survey[1].keep_up()

    def _hold(self, id: str, changes: tuple[Change, ...]) -> None:
        shelf = self._shelf(id)
        with shelf.lock, self._changing(f"the harvest of {id} cannot be stored"):
            record = shelf.read()
            if record.held != changes:
                shelf.write(replace(record, held=changes))
            if not shelf.record.exists() and not shelf.stage.exists():
                remove_tree(shelf.folder)

    def _stage(self, shelf: Shelf, setup: Setup, survey: Survey, *, late: bool = False) -> Stage:
        base = self._shelf(setup.base) if setup.base else None
        return Stage(shelf, survey.site, setup, survey.folders, base, self._turns, late)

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

    @contextmanager
    def _surveyed(
        self, hide: Sequence[str], dependency_folders: Sequence[str], volumes: Volumes
    ) -> Iterator[Survey]:
        site = git.locate(self.folder)
        watchable = all(volumes.is_plain(folder) for folder in (site.folder, site.common) if folder)
        terms = (site, tuple(hide), tuple(dependency_folders), watchable)
        with self._survey_lock:
            if not self._survey or self._survey[0] != terms:
                self._survey = (
                    terms,
                    Survey(site, hide, dependency_folders, self._private(), watchable=watchable),
                )
            self._survey[1].refresh()
            yield self._survey[1]

    def _private(self) -> frozenset[bytes]:
        """What lies in the honey of this hive's folder and of other hives'."""
        ours = (self.store, *(above.parent for above in self.store.parents if above.name == ".propolis"))
        inside = (path for path in (*ours, hives_folder().resolve()) if self.folder in path.parents)
        return frozenset(os.fsencode(path.relative_to(self.folder)) for path in inside)

    @contextmanager
    def _changing(self, failure: str) -> Iterator[None]:
        with _explained(failure):
            self.recover()
            yield


@contextmanager
def _explained(failure: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Unavailable(f"{failure}: {harmless(str(error))}", "mend that and try again") from error
