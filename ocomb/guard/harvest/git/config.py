"""Which changes to a repository's settings are harmless.

Many keys name a program, and each release of git adds some, so a key is harmless only if it is listed
here with a value of the listed shape. A key that says where the keeper's next push or pull goes may be
added, but once it is set it stays as it is.
"""

import os
import re
from collections.abc import Callable
from functools import lru_cache

from ocomb import processes
from ocomb.errors import BadInput
from ocomb.guard.harvest.links import read
from ocomb.propolis.honey import View
from ocomb.text import size

Config = dict[str, list[str]]

_LARGEST = 1 << 20
_WORD = r"[\w,-]*"
_TEXT = r"[^\0]*"
_NAME = r"\w[\w.-]*"
# Any other scheme, or `helper::`, names a program.
_URL = r"(?:https?|ssh|git|file)://[^\s-]\S*|(?!-|.*::|.*://).+"

_HARMLESS = {
    r"core\.(abbrev|autocrlf|eol|filemode|ignorecase|logallrefupdates|longpaths|precomposeunicode)": _WORD,
    r"core\.(quotepath|safecrlf|sparsecheckout|sparsecheckoutcone|symlinks|untrackedcache|whitespace)": _WORD,
    r"core\.repositoryformatversion": "[01]",
    r"extensions\.(relativeworktrees|worktreeconfig)": "true",
    r"(user|author|committer)\.(name|email)": ".*",
    r"advice\.\w+|color\.\w+|gc\.auto|index\.sparse|merge\.(conflictstyle|ff)|rerere\.enabled": _WORD,
    r"fetch\.prune|pull\.ff|push\.autosetupremote|rebase\.(autosquash|autostash)": _WORD,
    r"init\.defaultbranch": _NAME,
    r"pull\.rebase|branch\..+\.rebase": "true|false|merges",
    r"push\.default": "simple|current|upstream|nothing",
    r"branch\..+\.remote": rf"\.|{_NAME}",
    r"branch\..+\.merge": r"refs/\S+",
    r"branch\..+\.description": _TEXT,
    r"(remote|submodule)\..+\.url": _URL,
    r"remote\..+\.fetch": r"\+?refs/[^\s:]+:refs/remotes/\S+|\+?(refs/tags/[^\s:]+):\1",
    r"remote\..+\.tagopt": "--(no-)?tags",
    r"submodule\.(.+\.)?active": ".*",
    r"lfs\.(repositoryformatversion|.+\.access)": _WORD,
}
_HARMLESS_WHEN_NEW = {
    r"core\.bare|extensions\.(objectformat|refstorage)": _WORD,
    r"(commit|tag)\.gpgsign": "false",
    r"remote\..+\.(mirror|promisor)": _WORD,
    r"remote\..+\.partialclonefilter": r"[\w:=]+",
    r"remote\..+\.fetch": r"\+refs/\*:refs/\*",
}


def load(view: View, path: bytes) -> Config:
    return parse(read(view, path, _LARGEST + 1))


@lru_cache(maxsize=16)
def parse(untrusted: bytes) -> Config:
    """Each key's values. Git does the reading, so there is no text that it and we take differently."""
    if not untrusted:
        return {}
    if len(untrusted) > _LARGEST:
        raise BadInput(f"a repository's settings are larger than {size(_LARGEST)}")
    listed = processes.run(["git", "config", "--file=-", "--no-includes", "--list", "-z"], feed=untrusted)
    if listed.returncode:
        raise BadInput("git cannot read a repository's settings")
    config: Config = {}
    for entry in os.fsdecode(listed.stdout).split("\0")[:-1]:
        key, has_value, value = entry.partition("\n")
        config.setdefault(key, []).append(value if has_value else "true")
    return config


def risky_keys(before: Config, after: Config, *, new: bool, is_protected: Callable[[str], bool]) -> list[str]:
    """The keys whose change needs the keeper. `new` says that the repository is made in this cycle."""
    shapes = [*_HARMLESS.items(), *(_HARMLESS_WHEN_NEW.items() if new else ())]
    remotes = {_subsection(key) for key in before if re.fullmatch(r"remote\..+\.url", key)}

    def is_harmless(key: str) -> bool:
        old, now = before.get(key, []), after.get(key, [])
        if key.startswith("branch.") and is_protected(_subsection(key)) and not new:
            # It may begin to track its namesake, on a remote that the keeper already had.
            expected = {"merge": {f"refs/heads/{_subsection(key)}"}, "remote": remotes or set(now)}
            if old or not expected.get(key.rpartition(".")[2], set(now)).issuperset(now):
                return False
        if old and re.fullmatch(r"remote\..+\.url|extensions\..+", key):
            return False
        return all(
            any(re.fullmatch(name, key) and re.fullmatch(shape, value) for name, shape in shapes)
            for value in set(old) ^ set(now) or now
        )

    return [
        key for key in sorted({*before, *after}) if before.get(key) != after.get(key) and not is_harmless(key)
    ]


def shown(key: str) -> str:
    """A key without its middle part, which can be a URL with a password in it."""
    return re.sub(r"\..*\.", ".*.", key, flags=re.DOTALL)


def _subsection(key: str) -> str:
    return key.partition(".")[2].rpartition(".")[0]
