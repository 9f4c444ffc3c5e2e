"""ocomb's own agent, `incell/loop.py`, for Ollama and for any server that speaks OpenAI's chat API."""

from asyncio import StreamReader, StreamWriter
from collections.abc import Mapping
from typing import Any, ClassVar

from msgspec import Struct

from ocomb.brights.bright import Briefing, Bright, Capability, Host, Launch, Outcome, ToolTable, incell
from ocomb.brights.lines import events
from ocomb.hive.contract import BrightName


class _Event(Struct, frozen=True):
    text: str = ""
    outcome: Outcome | None = None


class OpenAI(Bright):
    name: ClassVar[BrightName] = "openai"
    provider = "openai"
    tools: ClassVar[ToolTable] = {
        "shell": ("shell", "command"),
        "read_file": ("read", "file_path"),
        "write_file": ("write", "file_path"),
        "edit_file": ("write", "file_path"),
        "fetch": ("net", "url"),
    }

    def launch(self, briefing: Briefing) -> Launch:
        return briefing.launch(incell("loop", self.name))

    async def converse(
        self, briefing: Briefing, stdin: StreamWriter, stdout: StreamReader, host: Host
    ) -> Outcome:
        stdin.close()
        outcome = Outcome(session=briefing.session)
        async for event in events(stdout, _Event):
            if event and event.text:
                host.progress("text", event.text)
            if event and event.outcome:
                outcome = event.outcome
        return outcome


class Ollama(OpenAI):
    name = "ollama"
    provider = "ollama"


def ollama_capabilities(shown: Mapping[str, Any]) -> frozenset[Capability]:
    """What a model can do, from Ollama's answer to `POST /api/show`."""
    return Ollama.capabilities if "tools" in (shown.get("capabilities") or ()) else frozenset()
