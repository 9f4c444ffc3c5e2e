"""A stand-in for a repository, in which the system's git can be asked about it safely.

It has refs, logs, index and objects, and nothing that git would obey: the settings are ours, and there
are no hooks, attributes or work tree. What the harvest changed is copied in, and only if it is a file
that git ordinarily writes, so no link or list of alternates comes from a bee. The rest is linked from
the honey and only read. Git thus parses what the keeper's git will parse once the harvest has landed,
but with bounded memory and time.
"""

import os
import re
import resource
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from subprocess import DEVNULL, PIPE
from tempfile import TemporaryFile
from typing import IO

from ocomb import processes
from ocomb.errors import BadInput
from ocomb.guard.harvest.git.config import Config
from ocomb.guard.harvest.git.folders import Repository, is_ordinary
from ocomb.guard.harvest.links import read
from ocomb.propolis.honey import Harvest
from ocomb.propolis.honey.tree import CHUNK, ancestors, join, parent

_PARTS = rb"refs|packed-refs|reftable|logs|index|sharedindex\..*|shallow|objects|worktrees"
_LIMITS = {resource.RLIMIT_DATA: 1 << 30, resource.RLIMIT_CPU: 300, resource.RLIMIT_CORE: 0}
_LONGEST_LISTING = 1 << 29
_SETTINGS = """\
[core]
    bare = true
    repositoryFormatVersion = 1
    commitGraph = false
    multiPackIndex = false
    bigFileThreshold = 16m
    deltaBaseCacheLimit = 32m
    packedGitWindowSize = 16m
    packedGitLimit = 128m
[extensions]
"""


class Unreadable(BadInput):
    """Git failed on a repository, or met a limit."""


class Replica:
    def __init__(
        self, folder: Path, harvest: Harvest, repository: Repository, config: Config, *, after: bool
    ):
        """Lay out `repository` in `folder`: as the honey has it, or as it would be `after` the landing."""
        self.folder = folder
        self.hash = "sha256" if config.get("extensions.objectformat") == ["sha256"] else "sha1"
        view = harvest.after if after else harvest.before
        changes = repository.changes if after else {}
        touched = {change.path for change in changes.values()}
        touched |= {above for home in set(map(parent, touched)) for above in (home, *ancestors(home))}
        odd = {change.path for name, change in changes.items() if not is_ordinary(harvest, name, change)}

        def lay(path: bytes, place: bytes) -> None:
            if path not in touched:
                os.symlink(_on_host(harvest, path), place)
            elif view.kind(path) == "folder":
                os.mkdir(place)
                for name in view.names(path):
                    lay(join(path, name), join(place, name))
            elif path not in odd and (content := view.open(path)):
                with content, open(place, "xb") as copy:
                    shutil.copyfileobj(content, copy, CHUNK)

        folder.mkdir()
        present = after or repository.existed
        for name in view.names(repository.folder) if present else ():
            if re.fullmatch(_PARTS, name):
                lay(join(repository.folder, name), join(os.fsencode(folder), name))
        for needed in ("objects", "refs"):
            if not os.path.exists(folder / needed):
                (folder / needed).unlink(missing_ok=True)
                (folder / needed).mkdir()
        is_file = present and view.kind(repository.path("HEAD")) == "file"
        (folder / "HEAD").write_bytes(read(view, repository.path("HEAD")) if is_file else b"ref: refs/none\n")
        reftable = present and config.get("extensions.refstorage") == ["reftable"]
        (folder / "config").write_text(
            f"{_SETTINGS}objectFormat = {self.hash}\n" + "refStorage = reftable\n" * reftable
        )

    @contextmanager
    def ask(
        self, *arguments: str | bytes, feed: Iterable[bytes] = (), index: str = "index"
    ) -> Iterator[IO[bytes]]:
        """Git's output, to be read to its end."""
        environment = {
            **processes.PLAIN_ENVIRONMENT,
            "GIT_DIR": os.fspath(self.folder),
            "GIT_INDEX_FILE": os.fspath(self.folder / index),
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_LITERAL_PATHSPECS": "1",
            "GIT_NO_REPLACE_OBJECTS": "1",
            "GIT_OPTIONAL_LOCKS": "0",
        }
        with TemporaryFile(dir=self.folder) as source:
            source.writelines(feed)
            source.seek(0)
            stdio = (source.fileno(), PIPE, DEVNULL)
            with processes.start(["git", *arguments], env=environment, stdio=stdio, cwd=self.folder) as git:
                assert git.stdout
                try:
                    for limit, most in _LIMITS.items():
                        _lower(git.pid, limit, most)
                    yield git.stdout
                except BaseException:
                    git.kill()
                    raise
        if git.returncode:
            command = next(
                word for word in arguments if isinstance(word, str) and re.fullmatch(r"\w[\w-]+", word)
            )
            raise Unreadable(f"`git {command}` cannot read the repository")

    def records(
        self, *arguments: str | bytes, about: Iterable[bytes] = (), index: str = "index"
    ) -> Iterator[bytes]:
        """Git's answer, split at line ends or for `-z` at NULs. `about` is fed to it, one to a line."""
        end = b"\0" if "-z" in arguments else b"\n"
        with self.ask(*arguments, feed=(line + b"\n" for line in about), index=index) as output:
            rest, total = b"", 0
            while chunk := output.read(CHUNK):
                *whole, rest = (rest + chunk).split(end)
                total += len(chunk)
                if total > _LONGEST_LISTING or len(rest) > CHUNK:
                    raise Unreadable("a repository is too large to be inspected")
                yield from whole

    def accepts(self, *arguments: str, feed: Iterable[bytes] = (), index: str = "index") -> bool:
        try:
            with self.ask(*arguments, feed=feed, index=index) as output:
                output.read()
        except Unreadable:
            return False
        return True

    def lacks(self, ids: Iterable[bytes]) -> set[bytes]:
        answers = self.records("cat-file", "--buffer", "--batch-check=%(objectname)", about=ids)
        return {answer.split()[0] for answer in answers if answer.endswith(b" missing")}

    def resolve(self, names: Iterable[bytes]) -> set[bytes]:
        """The ids of the objects with such names as `HEAD` or `HEAD:path`."""
        single_lines = (name for name in names if b"\n" not in name)
        answers = self.records("cat-file", "--batch-check=%(objectname)", about=single_lines)
        return {answer for answer in answers if b" " not in answer}

    def objects(self, ids: Iterable[bytes], most: int) -> Iterator[tuple[bytes, bytes, Iterator[bytes]]]:
        """Id, type and streamed content of those that exist, up to `most` bytes in all."""
        with self.ask("cat-file", "--buffer", "--batch", feed=(each + b"\n" for each in ids)) as output:
            while header := output.readline().split():
                if len(header) == 3:
                    most -= int(header[2])
                    if most < 0:
                        raise Unreadable("git's objects inflate to more than the cycle's disk limit")
                    content = _take(output, int(header[2]))
                    yield header[0], header[1], content
                    for _ in content:
                        pass
                    output.read(1)


def _take(stream: IO[bytes], size: int) -> Iterator[bytes]:
    while size and (chunk := stream.read(min(size, CHUNK))):
        size -= len(chunk)
        yield chunk


def _lower(process: int, limit: int, most: int) -> None:
    ceiling = resource.getrlimit(limit)[1]
    if ceiling == resource.RLIM_INFINITY or ceiling > most:
        resource.prlimit(process, limit, (most, most))


def _on_host(harvest: Harvest, path: bytes) -> bytes:
    if harvest.site.common and path.startswith(b".git/"):
        return join(os.fsencode(harvest.site.common), path.removeprefix(b".git/"))
    return join(os.fsencode(harvest.site.folder), path)
