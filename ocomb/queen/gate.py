"""Ring 2: what happens around each tool call of one cycle."""

from typing import Any

from ocomb.hive.calls import Action, ToolCall, Verdict


class Gate:
    def __init__(self, queen: Any, flight: Any) -> None:
        self.queen = queen
        self.flight = flight

    async def negotiate(self, bright: Any) -> frozenset[Action]:
        """The kinds of tool to offer the model. A Refusal keeps the bee home."""
        return frozenset(("shell", "read", "write", "net"))

    async def before(self, call: ToolCall) -> Verdict:
        """Allow or deny, once whoever must be asked has answered."""
        return Verdict("allow")

    async def after(self, call: ToolCall, result: str) -> Verdict:
        """A denial's reason is for the model, in place of the result."""
        return Verdict("allow")

    def host_refused(self, host_port: str, reason: str) -> None:
        """The egress service turned the cell away."""

    async def review(self) -> list[str]:
        """Reasons to hold the harvest. Call it however the cycle ends: it withdraws open questions."""
        return []
