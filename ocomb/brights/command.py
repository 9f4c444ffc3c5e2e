"""Any program as a bright: the prompt on its standard input, the answer on its standard output."""

import codecs
from asyncio import StreamReader, StreamWriter
from collections.abc import Sequence
from pathlib import Path

from ocomb.brights.bright import INCELL, PYTHON, Briefing, Bright, Host, Launch, Outcome
from ocomb.brights.lines import LONGEST_ANSWER
from ocomb.errors import BadSettings


def swarmlet(script: Path | str) -> tuple[str, ...]:
    """The command that runs a Python script, at this path in the cell, with `swarmlet` to import."""
    return (PYTHON, "-Iu", str(INCELL), "swarmlet", str(script))


class Command(Bright):
    name = "command"
    capabilities = frozenset()

    def launch(self, briefing: Briefing) -> Launch:
        if not briefing.settings.command:
            raise BadSettings("a bee of the command bright needs a command", 'set command = ["PROGRAM", …]')
        return briefing.launch(briefing.settings.command)

    def interactive(self, briefing: Briefing, argv: Sequence[str]) -> Launch:
        return self.launch(briefing)

    async def converse(
        self, briefing: Briefing, stdin: StreamWriter, stdout: StreamReader, host: Host
    ) -> Outcome:
        # No drain: the program may write before it reads, or never read at all.
        stdin.write(briefing.prompt.encode(errors="replace"))
        stdin.close()
        decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        answer = bytearray()
        while chunk := await stdout.read(64 << 10):
            if len(answer) <= LONGEST_ANSWER:
                answer += chunk
                host.progress("output", decoder.decode(chunk))
        error = f"the answer was cut at {LONGEST_ANSWER >> 20} MiB" if len(answer) > LONGEST_ANSWER else ""
        return Outcome(answer=answer[:LONGEST_ANSWER].decode(errors="replace").rstrip("\n"), error=error)
