"""What the four agent CLIs share. Each is started by `incell/pilot.py`, from a `Course`."""

import re
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

from msgspec import Struct
from msgspec.structs import asdict, replace

from ocomb.brights import programs
from ocomb.brights.bright import INCELL, PYTHON, Briefing, Bright, Launch, Program, incell
from ocomb.hive.settings import McpServer
from ocomb.incell.sieve import is_named
from ocomb.propolis.mounts import Mount

# The gate may wait for the keeper. A CLI runs a tool whose hook timed out, so ours gives up first.
GATE_SECONDS = 7 * 86400
HOOK_SECONDS = GATE_SECONDS + 60

Json = dict[str, Any]


class Setup(Struct, frozen=True, kw_only=True):
    """What wires a CLI to the gateway and the gate, on a terminal or not.

    `amend` and `replace` are JSON files under HOME, to merge into or to overwrite at each start.
    """

    options: tuple[str, ...] = ()
    env: dict[str, str] = {}
    mounts: tuple[Mount, ...] = ()
    amend: dict[str, Json] = {}
    replace: dict[str, Json] = {}
    plugin: Json = {}


class Course(Struct, frozen=True, kw_only=True):
    """How to fly a CLI unattended. The prompt goes to its standard input, after any `greeting`.

    `resume` goes before a session's id, `begun` is in the first line that shows a session under way,
    `instructions` is the file under HOME that it takes them from, and `shell_tool` is for a rehearsal.
    One that is not `warned` gets no SIGTERM when the cycle is stopped, and ends with the cell.
    """

    resume: tuple[str, ...]
    begun: str
    instructions: str
    shell_tool: tuple[str, str]
    greeting: Json = {}
    warned: bool = True


class VendorCli(Bright):
    install: ClassVar[programs.Install]
    course: ClassVar[Course]
    sign_in: ClassVar[tuple[str, ...]]

    @abstractmethod
    def setup(self, briefing: Briefing, *, attended: bool) -> Setup: ...

    def locate(self, program: str, path: str) -> Program:
        return programs.locate(self.install, program, path)

    def launch(self, briefing: Briefing) -> Launch:
        return self._launch(briefing, None)

    def interactive(self, briefing: Briefing, argv: Sequence[str]) -> Launch:
        return self._launch(briefing, argv[1:])

    def login(self, briefing: Briefing) -> Launch:
        return self._launch(replace(briefing, settings=replace(briefing.settings, login=True)), self.sign_in)

    def _launch(self, briefing: Briefing, typed: Sequence[str] | None) -> Launch:
        setup = self.setup(briefing, attended=typed is not None)
        argv = (*briefing.program.argv, *setup.options)
        course = {"argv": argv, "amend": setup.amend, "replace": setup.replace, "plugin": setup.plugin}
        course |= asdict(self.course)
        command = incell("pilot") if typed is None else incell("pilot", *argv, *typed)
        return briefing.launch(command, setup.env, setup.mounts, course=course)

    def hooks(self, *events: str, timeout: int = HOOK_SECONDS) -> Json:
        """Their command exits 0 or 2. The CLIs take any other failure for consent."""
        ask = f"timeout {GATE_SECONDS} {PYTHON} -IS {INCELL}/hook.py {self.name}"
        command = f"{ask} || {{ [ $? = 2 ] || echo 'refused by ocomb: the gate failed' >&2; exit 2; }}"
        entry = {"matcher": ".*", "hooks": [{"type": "command", "command": command, "timeout": timeout}]}
        return {event: [entry] for event in events}

    def tools_for(self, briefing: Briefing, *, offered: bool) -> list[str]:
        actions = briefing.actions and briefing.actions | {"other"}
        return [
            name
            for name, (action, *_) in self.tools.items()
            if (action in actions and not is_named(name, briefing.withheld)) == offered
        ]


def mcp_servers(briefing: Briefing) -> dict[str, McpServer]:
    ours = {"ocomb": McpServer(command=incell("mcp"))} if briefing.tools else {}
    return briefing.settings.mcp | ours


def mcp_table(briefing: Briefing, **more: object) -> Json:
    """The form that three of the four take."""
    return {
        name: {"command": server.command[0], "args": server.command[1:], "env": server.env, **more}
        for name, server in mcp_servers(briefing).items()
    }


def patched_paths(patch: object) -> tuple[str, ...]:
    """Every path that an `apply_patch` text adds, changes, deletes or moves to."""
    headers = re.findall(
        r"^[^\S\n]*\*\*\* (?:(?:Add|Update|Delete) File|Move to):(.*)", str(patch), re.MULTILINE
    )
    return tuple(path.strip() for path in headers)
