"""What the queen gives a bright, and what she gets back.

A bright builds a `Launch` as plain data, the queen flies it in a cell, and `converse` drives it over
its standard input and output. Nothing here starts a process, and nothing reads the cell's HOME.
"""

from abc import ABC, abstractmethod
from asyncio import StreamReader, StreamWriter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Literal, Protocol

import msgspec
from msgspec import Struct

from ocomb.errors import BadInput
from ocomb.hive.calls import Action, ToolCall, Verdict
from ocomb.hive.contract import BrightName
from ocomb.hive.settings import BeeSettings
from ocomb.propolis.mounts import Data, Mount

INCELL = Path("/ocomb/incell")
GIVEN = Path("/ocomb/bright")
PYTHON = "/usr/bin/python3"

Capability = Literal["shell_exec", "file_io", "web_fetch"]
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


class Briefing(Struct, frozen=True, kw_only=True):
    """One cycle's orders.

    `history` is sent only if `session` is empty or cannot be resumed. `model_url` stands for the
    provider's `url`, and `api` is that provider's. `skills` maps paths such as
    `review/SKILL.md` to their content. Tools for what `actions` leaves out are not offered.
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
    rehearsal: bool = False

    def orders(self) -> dict[str, Any]:
        """What ocomb's own code in the cell reads from `orders.json`."""
        return {
            "version": 1,
            "prompt": self.prompt,
            "instructions": self.instructions,
            "history": self.history,
            "session": self.session,
            "honey": str(self.honey),
            "model": {
                "url": self.model_url,
                "api": self.api,
                "key": self.key,
                "name": self.settings.model,
                "context": self.settings.context,
            },
            "actions": sorted(self.actions),
            "tools": self.tools,
            "mcp": self.settings.mcp,
        }

    def mounts(self, **more_orders: object) -> tuple[Mount, ...]:
        """The program, the skills and the orders."""
        skills = (
            Data(content, GIVEN / "skills" / path, executable=content.startswith(b"#!"))
            for path, content in self.skills.items()
        )
        orders = Data(msgspec.json.encode(self.orders() | more_orders), GIVEN / "orders.json")
        return (*self.program.mounts, *skills, orders)


class Launch(Struct, frozen=True):
    """`env` adds to the cell's own."""

    argv: tuple[str, ...]
    env: dict[str, str] = {}
    mounts: tuple[Mount, ...] = ()


class Usage(Struct, frozen=True):
    """Tokens, by the bright's own word. `input` leaves out `cached`, those read from a cache."""

    input: int = 0
    output: int = 0
    cached: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(self.input + other.input, self.output + other.output, self.cached + other.cached)


class Outcome(Struct, frozen=True, kw_only=True):
    """`answer` and `error` are the cell's words. `session` is checked, and is the one to resume next."""

    answer: str = ""
    session: str = ""
    error: str = ""
    usage: Usage = Usage()


class Host(Protocol):
    """The daemon, as one cycle sees it. Every argument comes from the cell."""

    async def gate(self, call: ToolCall) -> Verdict:
        """Whether the call may run. Anything but "allow" refuses it."""

    async def after(self, call: ToolCall, result: str) -> Verdict:
        """Whether the model may go on with the result."""

    def progress(self, kind: Progress, text: str) -> None:
        """A whole message of the model's ("text"), or the next piece of a command's "output"."""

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
    tools: ClassVar[Mapping[str, tuple[Action, *tuple[str, ...]]]] = {}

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
        subjects = tuple(str(arguments[field]) for field in fields if arguments.get(field))
        if action == "read" and not subjects:
            subjects = (".",)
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
