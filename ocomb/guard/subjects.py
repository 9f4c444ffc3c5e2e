"""A tool call as the normalised commands, paths and addresses that rules are matched against."""

import posixpath
import re
import shlex
from collections.abc import Iterator
from urllib.parse import unquote, urlsplit

from msgspec import Struct

from ocomb.errors import BadInput
from ocomb.guard.programs import git_command
from ocomb.guard.rules import OUTSIDE, READ, SHELL, TOOL, WEB, WRITE, Reach, Subject
from ocomb.guard.shell import LONGEST, Script
from ocomb.hive import hosts
from ocomb.hive.calls import ToolCall
from ocomb.hive.contract import covers
from ocomb.incell.sieve import common_name

_SYSTEM_PROGRAMS = ("", "/bin", "/sbin", "/usr/bin", "/usr/sbin", "/usr/local/bin", "/usr/local/sbin")
_LONGEST_PATH = 4096
_SPAWNERS = ("agent", "invoke_agent", "spawn_agent")
_NAMING_ARGUMENTS = ("subagent_type", "agent_name", "skill", "name")


class Places(Struct, frozen=True):
    """Absolute folders, as a cell sees them. `homes` are what `~` means: the cell's first."""

    honey: str
    homes: tuple[str, ...]
    toolchains: tuple[str, ...] = ()

    def resolve(self, written: str, cwd: str) -> str:
        """A path in normal form: relative if it is in the honey, else absolute."""
        written = re.sub(r"^(?:~|\$HOME|\$\{HOME\})(?=/|$)", lambda _: self.homes[0], written)
        written = re.sub(r"^\$\(git rev-parse --show-toplevel\)", lambda _: self.honey, written)
        path = _normal(posixpath.join(self.honey, cwd, written))
        return (path[len(self.honey) :].lstrip("/") or ".") if covers(self.honey, path) else path


class Reading(Struct, frozen=True):
    """`doubt` says why the subjects may not be all that the call would touch."""

    subjects: tuple[Subject, ...]
    doubt: str = ""
    compound: Subject | None = None


def read_call(call: ToolCall, places: Places) -> Reading:
    if len(call.cwd) > _LONGEST_PATH:
        raise BadInput("the working folder's name is too long")
    if call.action == "shell":
        return _read_shell("\n".join(call.subjects), call.cwd, places)
    if sum(map(len, call.subjects)) > LONGEST:
        raise BadInput(f"its paths or addresses are longer than {LONGEST >> 10} KiB")
    if call.action in ("read", "write"):
        if call.action == "write" and not call.subjects:
            raise BadInput("the call does not say what it writes")
        paths = [places.resolve(path, call.cwd) for path in call.subjects or (".",)]
        return Reading(tuple(s for path in paths for s in _file(path, call.action == "write", places)))
    if call.action == "net" and call.subjects:
        return Reading(tuple(map(_address, call.subjects)))
    return Reading((_tool(call),))


def destination(url: str) -> tuple[str, int, str]:
    """The normal host and the port of a URL or of `host[:port]`, then the URL in normal form."""
    try:
        parts = urlsplit(url.replace("\\", "/") if "://" in url else f"https://{url}")
    except ValueError:
        raise BadInput(f"{url[:300]!r} is not a web address") from None
    usual = {"http": 80, "https": 443}.get(parts.scheme)
    if not usual:
        raise BadInput(f"{url[:300]!r} is not an http or https address")
    host, port = hosts.split_authority(parts.netloc.rpartition("@")[2])
    authority = hosts.authority(host, None if port == usual else port)
    path = _normal(unquote(parts.path) or "/") + ("/" if re.search("[^/]/$", parts.path) else "")
    return host, port or usual, f"{parts.scheme}://{authority}{path}{'?' if parts.query else ''}{parts.query}"


def _normal(path: str) -> str:
    return posixpath.normpath(re.sub("^//+", "/", path))


def _read_shell(text: str, cwd: str, places: Places) -> Reading:
    script = Script(text)
    subjects = list(map(_command, script.commands))
    for path, written in script.files:
        subjects += _file(places.resolve(path, cwd), written, places)
    # A rule such as `curl * | sh` is about no single command.
    whole: tuple[tuple[str, Reach], ...] = tuple((part, "compound") for part in (text, *script.pipelines))
    return Reading(tuple(dict.fromkeys(subjects)), script.doubt, Subject(SHELL, "", whole))


def _command(written: list[str]) -> Subject:
    """`/usr/bin/git -C x push` is `git push`. `./git push` is that too, but only to be asked or denied."""
    program, *given = words = list(map(_argument, written))
    folder, name = posixpath.split(program)
    arguments = git_command(given) if name == "git" else given
    text = _join([name if folder in _SYSTEM_PROGRAMS else program, *arguments])
    spellings: dict[str, Reach] = {
        " ".join(written): "strict",
        " ".join([name, *given]): "strict",
        " ".join([re.sub("^git-", "git ", name), *arguments]): "strict",
        _join(words): "any",
    }
    spellings.pop(text, None)
    return Subject(SHELL, text, tuple(spellings.items()))


def _argument(word: str) -> str:
    if "://" in word or not re.match(r"(?:/|\./|~/|\S*/\.\.(?:/|$))", word) or not re.search(r"/[./]", word):
        return word
    return ("./" if word.startswith("./") else "") + _normal(word)


def _join(words: list[str]) -> str:
    return " ".join(word if re.fullmatch(r"[^\s']+", word) else shlex.quote(word) for word in words)


def _file(path: str, written: bool, places: Places) -> Iterator[Subject]:
    absolute = _normal(posixpath.join(places.honey, path))
    rooted = [absolute, *(f"~{absolute[len(home) :]}" for home in places.homes if covers(home, absolute))]
    spellings: tuple[tuple[str, Reach], ...] = tuple((text, "rooted") for text in rooted if text != path)
    # `secrets/*` is also about the folder itself, which a search would read whole.
    yield Subject(WRITE if written else READ, path, (*spellings, (f"{path}/", "any")))
    if path == absolute:
        yield Subject(OUTSIDE, path, spellings)


def _address(written: str) -> Subject:
    host, port, url = destination(written)
    names = (host, hosts.authority(host, port), url.partition("://")[2])
    return Subject(WEB, url, tuple((name, "any") for name in names))


def _tool(call: ToolCall) -> Subject:
    """A tool's own name, and the one that it has whatever the bright: `task`, `websearch`, `server_tool`."""
    name = call.tool.lower()
    common = "task" if name in _SPAWNERS else common_name(name)
    named = next((f" {call.arguments[key]}" for key in _NAMING_ARGUMENTS if key in call.arguments), "")
    return Subject(TOOL, name + named, ((("websearch" if call.action == "net" else common) + named, "any"),))
