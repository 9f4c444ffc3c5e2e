"""What the queen gives a bright, and what she gets back.

A bright builds a `Launch` as plain data, the queen flies it in a cell, and `converse` drives it over
its standard input and output. Nothing here starts a process, and nothing reads the cell's HOME.
"""

import re
from abc import ABC, abstractmethod
from asyncio import StreamReader, StreamWriter
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePath
from typing import Annotated, Any, ClassVar, Literal, Protocol

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import astuple

from ocomb.errors import BadInput
from ocomb.hive.calls import Action, ToolCall, Verdict
from ocomb.hive.contract import BrightName
from ocomb.hive.settings import BeeSettings
from ocomb.propolis.mounts import Data, Mount

INCELL = Path("/ocomb/incell")
GIVEN = Path("/ocomb/bright")
ORDERS = GIVEN / "orders.json"
SKILLS = GIVEN / "skills"
PYTHON = "/usr/bin/python3"

Capability = Literal["shell_exec", "file_io", "web_fetch"]
_MOST_TOKENS = 2**40
Count = Annotated[int, Meta(ge=0, le=_MOST_TOKENS)]
# It will be an argument of a command, so it must not look like an option.
Session = Annotated[str, Meta(pattern=r"^(?:[0-9A-Za-z][0-9A-Za-z_-]{0,99})?\Z")]
ToolTable = Mapping[str, tuple[Action, *tuple[str, ...]]]
Progress = Literal["text", "output"]


class Program(Struct, frozen=True):
    """An installed bright. `fingerprint` changes when it is upgraded, and is empty for ocomb's own code."""

    argv: tuple[str, ...] = ()
    mounts: tuple[Mount, ...] = ()
    fingerprint: str = ""


class Tool(Struct, frozen=True):
    """A tool that the daemon serves through `Host.call_tool`."""

    name: str
    description: str
    schema: dict[str, Any]


class Launch(Struct, frozen=True):
    """`env` adds to the cell's own."""

    argv: tuple[str, ...]
    env: dict[str, str] = {}
    mounts: tuple[Mount, ...] = ()


class Briefing(Struct, frozen=True, kw_only=True):
    """One cycle's orders.

    `history` is sent only if `session` is empty or cannot be resumed. `model_url` stands for the
    provider's `url`, and `api` is that provider's. `skills` maps paths such as
    `review/SKILL.md` to their content. Tools for what `actions` leaves out are not offered,
    nor are the bright's own tools that a glob in `withheld` names.
    """

    prompt: str = ""
    instructions: str = ""
    history: str = ""
    session: str = ""
    settings: BeeSettings
    program: Program = Program()
    honey: Path
    model_url: str = ""
    api: str = "openai"
    key: str = ""
    actions: frozenset[Action] = frozenset({"shell", "read", "write"})
    skills: dict[str, bytes] = {}
    tools: tuple[Tool, ...] = ()
    withheld: tuple[str, ...] = ()
    rehearsal: bool = False

    def launch(
        self, argv: tuple[str, ...], env: Mapping[str, str] = {}, mounts: Sequence[Mount] = (), **more: object
    ) -> Launch:
        """`argv`, with the program, the skills, and the orders that ocomb's own code in the cell reads."""
        model = {"url": self.model_url, "api": self.api, "key": self.key}
        orders = {
            "version": 1,
            "prompt": self.prompt,
            "instructions": "\n\n".join(filter(None, [self.instructions, _skill_index(self.skills)])),
            "history": self.history,
            "session": self.session,
            "honey": str(self.honey),
            "model": model | {"name": self.settings.model, "context": self.settings.context},
            "actions": sorted(self.actions),
            "tools": self.tools,
            "withheld": self.withheld,
            "mcp": self.settings.mcp,
            "rehearsal": self.rehearsal,
            **more,
        }
        given = [Data(body, SKILLS / path, body.startswith(b"#!")) for path, body in self.skills.items()]
        given.append(Data(msgspec.json.encode(orders), ORDERS))
        return Launch(argv, {"OCOMB_ORDERS": str(ORDERS), **env}, (*self.program.mounts, *given, *mounts))


def _skill_index(skills: Mapping[str, bytes]) -> str:
    """One line a skill, so that every bright has them alike and a model reads only those it needs."""
    lines = []
    for path, body in sorted(skills.items()):
        if PurePath(path).parts[1:] == ("SKILL.md",):
            text = body.decode("utf-8-sig", errors="replace")
            found = re.search(r"^description: *[>|]?-?(.*(?:\n[ \t].*)*)", text, re.MULTILINE)
            lines.append(f"- {SKILLS / path}: {' '.join(found[1].split()) if found else ''}")
    heading = "# Skills\n\nWhen one of these fits the work, read its file and follow it.\n"
    return "\n".join([heading, *lines]) if lines else ""


def incell(module: str, *arguments: str) -> tuple[str, ...]:
    """The command that runs a module of `ocomb.incell`, deaf to the project's and HOME's Python files."""
    return (PYTHON, "-IS", str(INCELL), module, *arguments)


class Usage(Struct, frozen=True):
    """Tokens, by the bright's own word. `input` leaves out `cached`, those read from a cache."""

    input: Count = 0
    output: Count = 0
    cached: Count = 0

    def __add__(self, other: "Usage") -> "Usage":
        pairs = zip(astuple(self), astuple(other), strict=True)
        return Usage(*(min(sum(pair), _MOST_TOKENS) for pair in pairs))


class Outcome(Struct, frozen=True, kw_only=True):
    """`answer` and `error` are the cell's words. `session` is checked, and is the one to resume next."""

    answer: str = ""
    session: Session = ""
    error: str = ""
    usage: Usage = Usage()


class Host(Protocol):
    """The daemon, as one cycle sees it. Every argument comes from the cell."""

    async def gate(self, call: ToolCall) -> Verdict:
        """Whether the call may run. Anything but "allow" refuses it."""

    async def after(self, call: ToolCall, result: str) -> Verdict:
        """Whether the model may go on with the result."""

    def progress(self, kind: Progress, text: str) -> None:
        """Each message of the model's ("text"), the last one too, or a piece of a command's "output"."""

    async def call_tool(self, name: str, arguments: dict[str, Any]) -> str:
        """Serve one of `Briefing.tools`, or raise a Refusal. The caller need not have passed the gate."""


class Bright(ABC):
    """`provider` is the default one. `login_hosts` are what its vendor's own sign-in and API need.

    `tools` gives each of its tools' action, then the arguments that name what it acts on.
    """

    name: ClassVar[BrightName]
    provider: ClassVar[str] = ""
    capabilities: ClassVar[frozenset[Capability]] = frozenset({"shell_exec", "file_io", "web_fetch"})
    login_hosts: ClassVar[tuple[str, ...]] = ()
    tools: ClassVar[ToolTable] = {}

    def locate(self, program: str, path: str) -> Program:
        """Find the install: `program` if that is set, else on `path` or under the keeper's home."""
        return Program()

    @abstractmethod
    def launch(self, briefing: Briefing) -> Launch: ...

    @abstractmethod
    async def converse(
        self, briefing: Briefing, stdin: StreamWriter, stdout: StreamReader, host: Host
    ) -> Outcome:
        """Drive the launched program until it closes its output. The caller judges the exit code."""

    def tool_call(self, tool: str, arguments: dict[str, Any], cwd: str = "", agent: str = "") -> ToolCall:
        """One of this bright's tool calls, in the guard's terms."""
        action, *fields = self.tools.get(tool, ("other",))
        given = (arguments[field] for field in fields if arguments.get(field))
        subjects = tuple(
            str(one) for value in given for one in (value if isinstance(value, list) else [value])
        )
        return ToolCall(
            tool=tool, action=action, subjects=subjects, arguments=arguments, cwd=cwd, agent=agent
        )

    def interactive(self, briefing: Briefing, argv: Sequence[str]) -> Launch:
        """The bright's own command line, as the keeper typed it."""
        raise BadInput(f"the {self.name} bright has no command of its own")

    def login(self, briefing: Briefing) -> Launch:
        """The vendor's own sign-in, for a terminal."""
        raise BadInput(
            f"the {self.name} bright has no sign-in", "store a key: `ocomb propolis vault set NAME`"
        )
