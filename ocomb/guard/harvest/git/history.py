"""What a harvest does to one repository's refs and objects.

Objects are new if the honey lacks them, whichever file they come in, so `git gc` brings none. New commits
are the cycle's own unless they were fetched. A bee can forge a fetch, as it can encode a token: that
mark spares outside history needless holds, and what the local branches gain is judged without it.
"""

import hashlib
import io
import re
import time
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from itertools import chain
from pathlib import Path
from tempfile import mkdtemp
from typing import NamedTuple, Self

from ocomb.files import remove_tree
from ocomb.guard.harvest.git import config
from ocomb.guard.harvest.git.folders import OBJECT_ID, REFS, Repository
from ocomb.guard.harvest.git.replica import Replica, Unreadable
from ocomb.guard.harvest.links import read
from ocomb.propolis.honey import Harvest, View
from ocomb.propolis.honey.tree import CHUNK

_LOOSE = r"objects/[0-9a-f]{2}/[0-9a-f]+"
_PACKED = r"objects/pack/\w+-\w+\.(?:pack|idx|rev)"
_MADE_HERE = rb"commit|cherry-pick|revert|am\b|.*\((?:pick|reword|squash|fixup|continue)\)|.*: Merge made"
_RAW = ("-z", "-r", "--raw", "--no-abbrev", "--no-renames")
_REFLOG_LIFE = 29 * 86400  # By default git keeps for 30 days what only a reflog reaches.
_MOST_EDITS = 500_000
_MOST_BRANCHES = 1000


class Edit(NamedTuple):
    """A file in a commit: its blob in each parent that has it, and its blob now."""

    path: bytes
    before: tuple[bytes, ...]
    after: bytes | None


class History:
    def __init__(self, harvest: Harvest, repository: Repository, scratch: Path, most: int) -> None:
        """`most` bounds the bytes that objects may inflate to."""
        self._harvest, self.repository, self._scratch, self._most = harvest, repository, scratch, most
        own = harvest.site.git_folder if repository.folder == b".git" else repository.folder
        self._work_tree = (own + b"/")[len(repository.folder) :].lstrip(b"/").decode(errors="surrogateescape")
        self._head = f"{self._work_tree}HEAD".encode(errors="surrogateescape")

    @classmethod
    @contextmanager
    def opened(cls, harvest: Harvest, repository: Repository, most: int) -> Iterator[Self]:
        # Beside the harvest, and not in /tmp, which may be memory: packs are copied there.
        scratch = Path(mkdtemp(".git", dir=harvest.contents.pack.parent))
        try:
            yield cls(harvest, repository, scratch, most)
        finally:
            remove_tree(scratch)

    @cached_property
    def _config(self) -> config.Config:
        view = self._harvest.before if self.repository.existed else self._harvest.after
        return config.load(view, self.repository.path("config"))

    @cached_property
    def before(self) -> Replica:
        return Replica(self._scratch / "before", self._harvest, self.repository, self._config, after=False)

    @cached_property
    def after(self) -> Replica:
        return Replica(self._scratch / "after", self._harvest, self.repository, self._config, after=True)

    @cached_property
    def refs(self) -> tuple[dict[str, bytes], dict[str, bytes]]:
        """Before and after: the value of each ref, and for a symbolic one its target as well."""

        def of(replica: Replica) -> dict[str, bytes]:
            lines = replica.records("for-each-ref", "--format=%(refname) %(objectname) %(symref)")
            pairs = (line.split(b" ", 1) for line in lines)
            return {name.decode(errors="surrogateescape"): value.strip() for name, value in pairs}

        return of(self.before), of(self.after)

    def tracks(self, path: bytes) -> bool:
        return bool([*self.before.records("ls-files", "-z", "--", path, index=f"{self._work_tree}index")])

    # Objects

    @cached_property
    def new(self) -> set[bytes]:
        if not self.repository.changed("objects/.*"):
            return set()
        return self.before.lacks(self._ids_in_changed_files(self._harvest.after))

    def new_objects(self) -> Iterator[tuple[bytes, bytes, Iterator[bytes]]]:
        return self.after.objects(self.new, self._most) if self.new else iter(())

    def content(self, blob: bytes) -> Iterator[bytes]:
        for _, _, chunks in self.after.objects([blob], self._most):
            yield from chunks

    def blob_id(self, view: View, path: bytes) -> bytes:
        """What git would call the file or link at `path`."""
        with view.open(path) or io.BytesIO() as file:
            header = b"blob %d\0" % file.seek(0, io.SEEK_END)
            file.seek(0)
            return self._hash(chain([header], iter(partial(file.read, CHUNK), b"")))

    def forged(self) -> Iterator[bytes]:
        """Files whose content is not what their name promises. Git reads such an object without a doubt."""
        repository, room = self.repository, self._most
        for name, change in repository.changed(_LOOSE).items():
            if change.after and change.after.kind == "file":
                digest = hashlib.new(self.after.hash)
                for chunk in _inflate(self._harvest.contents.chunks(change.after)):
                    digest.update(chunk)
                    if (room := room - len(chunk)) < 0:
                        raise Unreadable("git's objects inflate to more than the cycle's disk limit")
                if digest.hexdigest() != name[8:].replace("/", ""):
                    yield change.path
        for pack in self._changed_packs(self._harvest.after):
            reverse = ["--rev-index"] if self._harvest.after.kind(repository.path(f"{pack}.rev")) else []
            if not self.after.accepts("index-pack", "--verify", "--threads=1", *reverse, f"{pack}.pack"):
                yield repository.path(f"{pack}.pack")
        for pattern, setting, command in (
            ("objects/info/commit-graph.*", "core.commitGraph=true", "commit-graph"),
            ("objects/pack/multi-pack-index", "core.multiPackIndex=true", "multi-pack-index"),
        ):
            written = [change.path for change in repository.changed(pattern).values() if change.after]
            if written and not self.after.accepts("-c", setting, command, "verify"):
                yield from written

    @cached_property
    def _displaces_objects(self) -> bool:
        return any(change.before for change in self.repository.changed(f"{_LOOSE}|{_PACKED}").values())

    def loses_objects(self) -> bool:
        if not self._displaces_objects:
            return False
        gone = self.after.lacks(self._ids_in_changed_files(self._harvest.before))
        return bool(gone) and not gone.isdisjoint(self._needed())

    def _needed(self) -> Iterator[bytes]:
        """What the honey's refs, indexes, stash and recent reflog entries lead to."""
        recent = time.time() - _REFLOG_LIFE
        tips = [tip for tip, ref, when, _ in _reflog(self.before) if when > recent or ref == b"refs/stash"]
        walk = ("rev-list", "--objects", "--no-object-names", "--missing=allow-any", "--indexed-objects")
        return self.before.records(*walk, "--all", "--stdin", about=tips)

    def lacks_objects(self) -> bool:
        """Whether git would miss an object, and misses none now. The keeper may have pruned since."""
        repository = self.repository
        if not (repository.existed and repository.changed(f"{REFS}|.*index|objects/.*")):
            return False
        settings = config.load(view := self._harvest.after, repository.path("config"))
        is_partial = any(key.endswith((".promisor", ".partialclone")) for key in settings)
        if is_partial or view.kind(repository.path("objects/info/alternates")):
            return False  # Its objects may be elsewhere.

        def is_whole(replica: Replica, known: Iterable[bytes] = ()) -> bool:
            walk = ("rev-list", "--quiet", "--objects", "--single-worktree", "--indexed-objects", "--all")
            feed = [b"^%b\n" % tip for tip in known]
            return replica.accepts(*walk, "--stdin", feed=feed, index=f"{self._work_tree}index")

        tips = (
            () if self._displaces_objects else self.before.records("for-each-ref", "--format=%(objectname)")
        )
        return not is_whole(self.after, tips) and is_whole(self.before)

    def cuts_history(self) -> bool:
        """Whether a commit that the honey had is declared shallow: the next gc would drop its ancestors."""
        if "shallow" not in self.repository.changes or not self.repository.existed:
            return False
        before, after = (
            self._ids_in(view, "shallow") for view in (self._harvest.before, self._harvest.after)
        )
        return bool(after - before - self.new)

    def _ids_in_changed_files(self, view: View) -> Iterator[bytes]:
        for name, change in self.repository.changed(_LOOSE).items():
            if view.kind(change.path) == "file":
                yield name[8:].replace("/", "").encode()
        for pack in self._changed_packs(view):
            index = view.open(self.repository.path(f"{pack}.idx"))
            assert index
            with index, self.after.ask("show-index", feed=iter(partial(index.read, CHUNK), b"")) as listing:
                yield from (line.split()[1] for line in listing)

    def _changed_packs(self, view: View) -> list[str]:
        """Those that count in `view`: git ignores a pack without its index."""
        return [
            pack
            for pack in sorted({name.rpartition(".")[0] for name in self.repository.changed(_PACKED)})
            if all(view.kind(self.repository.path(pack + end)) == "file" for end in (".pack", ".idx"))
        ]

    def _ids_in(self, view: View, name: str) -> set[bytes]:
        text = read(view, self.repository.path(name), 1 << 24)
        return set(re.findall(f"(?m)^{OBJECT_ID}".encode(), text))

    def _hash(self, chunks: Iterable[bytes]) -> bytes:
        digest = hashlib.new(self.after.hash)
        for chunk in chunks:
            digest.update(chunk)
        return digest.hexdigest().encode()

    # Whose work is it?

    @cached_property
    def _new_commits(self) -> set[bytes]:
        typed = self.after.records(
            "cat-file", "--buffer", "--batch-check=%(objecttype) %(objectname)", about=self.new
        )
        return {line[7:] for line in typed if line.startswith(b"commit ")}

    @cached_property
    def own_commits(self) -> set[bytes]:
        if not self._new_commits:
            return set()
        entries = [(tip, note) for tip, _, _, note in _reflog(self.after)]
        logged = {tip for tip, note in entries if re.match(_MADE_HERE, note)} & self._new_commits
        if logged == self._new_commits:
            return logged
        before, after = self.refs
        # The old refs lead to new commits when a shallow clone is deepened.
        tips = {value.split()[0] for value in before.values()}
        cloned = not self.repository.existed and any(key.startswith("remote.") for key in self._config)
        brought = "refs/(remotes|tags)/" if cloned else "refs/remotes/"
        if cloned and self._config.get("core.bare") == ["true"]:
            brought = "refs/"
        tips |= {value.split()[0] for name, value in after.items() if re.match(brought, name)}
        tips |= {tip for tip, note in entries if note.startswith(b"clone: ")}
        tips |= self._ids_in(self._harvest.after, f"{self._work_tree}FETCH_HEAD")
        fetched = self.after.records("rev-list", "--ignore-missing", "--stdin", about=tips)
        return logged | self._new_commits.difference(fetched)

    @cached_property
    def _fetched(self) -> set[bytes]:
        walk = ("rev-list", "--objects", "--no-object-names", "--no-walk", "--missing=allow-any", "--stdin")
        commits = self._new_commits - self.own_commits
        return self.new.intersection(self.after.records(*walk, about=commits)) if commits else set()

    def is_given(self, each: bytes) -> bool:
        """Whether a fetch brought this object, or the honey's history had it. A dangling one is neither."""
        if each in self.new:
            return each in self._fetched
        return not self.before.lacks([each]) and each in self._needed_listing

    @cached_property
    def _needed_listing(self) -> bytearray:
        """A third of the memory of a set."""
        listing = bytearray()
        for each in self._needed():
            listing += each + b" "
        return listing

    @cached_property
    def own_work(self) -> list[list[Edit]]:
        """The edits of each of the cycle's own commits, and those that it staged for the next."""
        records = self.after.records("diff-tree", *_RAW, "--root", "-c", "--stdin", about=self.own_commits)
        return [*_edits(records), self._staged]

    @cached_property
    def _staged(self) -> list[Edit]:
        if (index := f"{self._work_tree}index") not in self.repository.changes:
            return []
        (base,) = self.after.resolve([self._head]) or [self._empty_tree]
        records = self.after.records("diff-index", *_RAW, "--cached", base, index=index)
        return _edits(chain([b"index"], records))[0]

    @cached_property
    def _empty_tree(self) -> bytes:
        return self._hash([b"tree 0\0"])

    @cached_property
    def _branches(self) -> tuple[dict[str, bytes], dict[str, bytes]]:
        """Before and after: the commit of HEAD, and of each local branch."""

        def of(replica: Replica, refs: dict[str, bytes]) -> dict[str, bytes]:
            branches = {ref: value.split()[0] for ref, value in refs.items() if ref.startswith("refs/heads/")}
            return branches | dict(zip(["HEAD"], replica.resolve([self._head]), strict=False))

        return of(self.before, self.refs[0]), of(self.after, self.refs[1])

    def on_branches(self) -> list[Edit]:
        """What the branches and the index gain, whoever made the commits."""
        if not self.repository.changed(f"{REFS}|worktrees/[^/]+/HEAD|objects/.*"):
            return self._staged
        before, after = self._branches
        first = before.get("HEAD", self._empty_tree)
        moves = {(before.get(ref, first), now) for ref, now in after.items() if now not in before.values()}
        if len(moves) > _MOST_BRANCHES:
            raise Unreadable(f"the cycle moves more than {_MOST_BRANCHES:,} branches")
        diffs = (chain([now], self.after.records("diff-tree", *_RAW, old, now)) for old, now in moves)
        return [*chain.from_iterable(_edits(chain.from_iterable(diffs))), *self._staged]

    def versions_on_branches(self, path: bytes) -> set[bytes]:
        """The blobs at `path` on the local branches that the honey had."""
        return self.before.resolve(tip + b":" + path for tip in set(self._branches[0].values()))

    def is_missing_from(self, branches: Callable[[str], bool], path: bytes) -> bool:
        """Whether one of these branches, as the honey had them, lacks `path`."""
        tips = (tip for ref, tip in self._branches[0].items() if branches(ref.removeprefix("refs/heads/")))
        return any(not self.before.resolve([tip + b":" + path]) for tip in tips)

    def old_versions(self, path: bytes) -> set[bytes]:
        """The same, with those on remote-tracking branches."""
        tips = {value.split()[0] for ref, value in self.refs[0].items() if not ref.startswith("refs/tags/")}
        return self.before.resolve(tip + b":" + path for tip in {self._head, *tips})

    def switched_away(self) -> set[bytes]:
        """The files that HEAD had and has no more, although no commit of the cycle deleted them."""
        old, now = self.before.resolve([self._head]), self.after.resolve([self._head])
        if not old or not now or old == now:
            return set()
        gone = self.after.records(
            "diff-tree", "-z", "-r", "--no-renames", "--name-only", "--diff-filter=D", *old, *now
        )
        return set(gone) - {edit.path for edits in self.own_work for edit in edits if not edit.after}


def _reflog(replica: Replica) -> Iterator[tuple[bytes, bytes, int, bytes]]:
    """Commit, ref, time and note of each entry."""
    for line in replica.records("log", "--walk-reflogs", "--all", "--date=unix", "--format=%H %gD %gs"):
        if entry := re.match(rb"(\w+) (\S+)@\{(\d+)\} (.{0,200})", line):
            yield entry[1], entry[2], int(entry[3]), entry[4]


def _edits(records: Iterator[bytes]) -> list[list[Edit]]:
    """Git's raw diffs: a commit's id, then for each file `:MODE… ID… STATUS`, a colon for each parent."""
    commits: list[list[Edit]] = []
    for number, record in enumerate(records):
        if number == _MOST_EDITS:
            raise Unreadable(f"the cycle's commits change more than {number:,} files")
        if not record.startswith(b":"):
            commits.append([])
            continue
        fields = record.lstrip(b":").split()[:-1]
        modes, ids = fields[: len(fields) // 2], fields[len(fields) // 2 :]
        *before, after = (
            each if mode[:2] in (b"10", b"12") else None for mode, each in zip(modes, ids, strict=True)
        )
        commits[-1].append(Edit(next(records), tuple(filter(None, before)), after))
    return commits


def _inflate(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """A loose object, a bounded piece at a time. A damaged one gets a last piece that spoils its hash."""
    stream = zlib.decompressobj()
    try:
        for chunk in chunks:
            while piece := stream.decompress(chunk, CHUNK):
                yield piece
                chunk = stream.unconsumed_tail
            if stream.unused_data:
                break
    except zlib.error:
        pass
    if not stream.eof or stream.unused_data:
        yield b"damaged"
