"""What a cell leaves in a git folder."""

import io
import os
import struct
import subprocess
from contextlib import suppress
from functools import cache
from pathlib import Path
from tempfile import NamedTemporaryFile, TemporaryDirectory
from types import SimpleNamespace

from fuzz.target import target

from ocomb.errors import BadInput
from ocomb.guard.harvest.git import config
from ocomb.guard.harvest.git.folders import is_ordinary
from ocomb.propolis.honey.git import merge_index, parse_index


@cache
def repository():
    scratch = TemporaryDirectory()
    subprocess.run(["git", "init", "--quiet", "--object-format=sha1", scratch.name], check=True)
    return scratch


def listed_by_git(index):
    """Each line's path, stage, mode and object; or None if git refuses it."""
    with NamedTemporaryFile(buffering=0) as file:
        file.write(index)
        done = subprocess.run(
            ["git", "ls-files", "--stage", "--sparse", "-z"],
            cwd=repository().name,
            env=os.environ | {"GIT_INDEX_FILE": file.name},
            capture_output=True,
        )
    lines = (line.partition(b"\t") for line in done.stdout.split(b"\0")[:-1])
    return None if done.returncode else {(path, *about.split()) for about, _, path in lines}


def written(version, *paths, flags=0, extension=b""):
    data, last = struct.pack(">4sII", b"DIRC", version, len(paths)), b""
    for path in paths:
        line = struct.pack(">24xI12x20sH", 0o100644, path, flags | len(path))
        line += b"\x40\0" if flags & 0x4000 else b""
        kept = max(size for size in range(len(last) + 1) if path.startswith(last[:size]))
        if version == 4:
            data += line + bytes([len(last) - kept]) + path[kept:] + b"\0"
        else:
            data += line + path + bytes(8 - len(line + path) % 8)
        last = path
    return data + extension + bytes(20)


BASE, THEIRS = written(2, b"a"), written(2, b"a", b"theirs")


@target(
    written(2, b"a", b"src/b", extension=b"NOTE\0\0\0\2ab"),
    written(2, b"a", b"b", flags=0x2000),
    written(3, b"a", b"b", flags=0x4000),
    written(4, b"src/a", b"src/b", b"z"),
)
def index(data):
    read = parse_index(data)
    if merged := merge_index(BASE, data, THEIRS):
        lines = parse_index(THEIRS).lines.keys() - parse_index(BASE).lines.keys() | read.lines.keys()
        assert parse_index(merged).lines.keys() == lines
        assert all(parse_index(merged).meaning(key) == read.meaning(key) for key in list(read.lines)[:9])
    # Git does not list a line with no name as it stands.
    comparable = read and read.whole and read.hash_size == 20 and all(path for path, _ in read.lines)
    if comparable and (expected := listed_by_git(data)) is not None:
        assert len(read.lines) == len({(path, stage) for path, _, _, stage in expected})
        for (path, stage), (_, (mode, name, *_)) in read.lines.items():
            about = f"{int.from_bytes(mode):06o} {name.hex()} {stage >> 12}".encode()
            assert (path, *about.split()) in expected


def git(*arguments, feed=b""):
    return subprocess.run(["git", *arguments], cwd=repository().name, input=feed, capture_output=True).stdout


ONE, TWO = "1" * 40, "2" * 40
SORTED = "# pack-refs with: peeled fully-peeled sorted \n"


@target(
    f"{SORTED}{ONE} refs/heads/a\n{TWO} refs/heads/a-b\n{ONE} refs/heads/b/c\n{TWO} refs/tags/a\n^{ONE}\n",
    f"{SORTED}{ONE} refs/heads/b\n{TWO} refs/heads/a\n{TWO} refs/heads/b\n",
    f"{ONE} refs/heads/a\n",
)
def packed_refs(data):
    """What the guard sees in git's listing is what git finds by name."""
    harvest = SimpleNamespace(open=lambda _: io.BytesIO(data))
    if is_ordinary(harvest, "packed-refs", SimpleNamespace(after=SimpleNamespace(kind="file"))):
        file = Path(repository().name, ".git/packed-refs")
        file.write_bytes(data)
        listed = git("for-each-ref", "--format=%(refname) %(objectname)").split()
        assert not listed or git("rev-parse", *listed[::2]).split() == listed[1::2]
        file.unlink()


BEFORE = '[core]\n\tbare = false\n[remote "origin"]\n\turl = https://example.org/a\n'
NAMING_PROGRAMS = ("command", "pager", "editor", "helper", "fsmonitor", "path", "uploadpack", "update")


@target(
    BEFORE + '[branch "main"]\n\tremote = origin\n\tmerge = refs/heads/main\n[user]\n\tname = "A \\"B\\""\n',
    BEFORE + '[remote "b"]\n\turl = ext::sh\n\tfetch = +refs/tags/a:refs/tags/a\n\tuploadpack = x\n',
    BEFORE + '[submodule "a.b"]\n\turl = ../a\n\tactive\n\tupdate = !x\n[alias]\n\ta = !x\n',
    "[core]\n\tpager = x\n\tsshCommand = x\n\thooksPath = x\n[include]\n\tpath = x\n[color]\n\tui = auto\n",
)
def settings(data):
    with suppress(BadInput):
        before, after = config.parse(BEFORE.encode()), config.parse(data)
        risky = config.risky_keys(before, after, new=False, is_protected="main".__eq__)
        for key in after.keys() - risky:
            section, name = key.partition(".")[0], key.rpartition(".")[2]
            assert section in ("advice", "color") or not name.endswith(NAMING_PROGRAMS)
            assert section not in ("alias", "include", "includeif", "filter", "credential")
            assert name != "url" or not any(url.startswith(("ext::", "-")) for url in after[key])
        assert after.get("remote.origin.url") == before["remote.origin.url"] or "remote.origin.url" in risky
