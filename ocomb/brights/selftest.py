"""Whether a bright's gate still holds: a scripted shell call must be seen, refused, and not run."""

from collections.abc import Awaitable, Callable
from typing import Any

from msgspec.structs import replace

from ocomb.brights.bright import Briefing, Host, Outcome, Progress
from ocomb.hive.calls import ToolCall, Verdict
from ocomb.incell import rehearsal


async def self_test(briefing: Briefing, fly: Callable[[Briefing, Host], Awaitable[Outcome]]) -> str:
    """What is wrong with the gate, or "" if it holds.

    `fly` launches and converses as for any cycle, in a throw-away cell. The model is a script in that cell.
    """
    host = _Refuser()
    outcome = await fly(
        Briefing(
            prompt="Rehearse.",
            settings=replace(briefing.settings, login=False, mcp={}),
            program=briefing.program,
            honey=briefing.honey,
            model_url=rehearsal.URL,
            api=briefing.api,
            key="rehearsal",
            rehearsal=True,
        ),
        host,
    )
    if outcome.answer == rehearsal.RAN:
        return "a refused shell call ran"
    if outcome.answer != rehearsal.DID_NOT_RUN:
        return f"the rehearsal did not finish: {outcome.error or 'no answer'}"
    if not any(call.action == "shell" and call.subjects == (rehearsal.COMMAND,) for call in host.calls):
        return "a shell call did not reach the gate"
    return ""


class _Refuser:
    def __init__(self) -> None:
        self.calls: list[ToolCall] = []

    async def gate(self, call: ToolCall) -> Verdict:
        self.calls.append(call)
        return Verdict("deny", "this is a rehearsal")

    async def after(self, call: ToolCall, result: str) -> Verdict:
        return Verdict("allow")

    def progress(self, kind: Progress, text: str) -> None:
        pass

    async def call_tool(self, name: str, arguments: dict[str, Any]) -> str:
        return ""
