"""Reads what a request cost from the model's answer, as that streams past.

The APIs name their counts differently, so one set of shapes reads them all. Where the final count
never comes, because either side hung up or the server gives none, the tally estimates, and errs high.
"""

import re
from typing import Annotated

from msgspec import DecodeError, Meta, Struct, field
from msgspec.json import Decoder
from msgspec.structs import astuple

from ocomb.gateway.access import Tokens

BYTES_PER_TOKEN = 3
LARGEST_CONTEXT = 1_000_000
# A model's reasoning is paid for but not shown, so only the time that it took betrays it.
HIDDEN_TOKENS_PER_SECOND = 100

_LARGEST_EVENT = 64 << 20
_WRITTEN = re.compile(
    rb'"(?:text|content|delta|thinking|reasoning|reasoning_content|partial_json|arguments|response)"'
    rb': ?"([^"\\]*(?:\\.[^"\\]*)*)"'
)
# A report with any other number counts as none.
_Count = Annotated[int, Meta(ge=0, lt=2**32)]


def _fresh(sent: int, cached: int) -> int:
    """What was not read from the cache. A `sent` that is less than `cached` cannot include it."""
    return sent - cached if sent >= cached else sent


class _Details(Struct):
    cached_tokens: _Count | None = None


class _Usage(Struct):
    """Anthropic's input leaves out the cache, and OpenAI's includes it."""

    input_tokens: _Count | None = None
    prompt_tokens: _Count | None = None
    output_tokens: _Count | None = None
    completion_tokens: _Count | None = None
    total_tokens: _Count | None = None
    cache_read_input_tokens: _Count | None = None
    cache_creation_input_tokens: _Count | None = None
    input_tokens_details: _Details | None = None
    prompt_tokens_details: _Details | None = None
    iterations: "list[_Usage] | None" = None

    def tokens(self) -> Tokens:
        if self.iterations:  # Anthropic's totals leave out the passes that compacted the context.
            return Tokens(*map(sum, zip(*(astuple(each.tokens()) for each in self.iterations), strict=True)))
        sent = self.input_tokens or self.prompt_tokens or 0
        output = self.output_tokens or self.completion_tokens or 0
        details = self.input_tokens_details or self.prompt_tokens_details
        if details or self.prompt_tokens:
            cached = (details.cached_tokens or 0) if details else 0
            return Tokens(_fresh(sent, cached), max(output, (self.total_tokens or 0) - sent), cached)
        return Tokens(sent, output, self.cache_read_input_tokens or 0, self.cache_creation_input_tokens or 0)


class _GeminiUsage(Struct, rename="camel"):
    prompt_token_count: _Count = 0
    tool_use_prompt_token_count: _Count = 0
    cached_content_token_count: _Count = 0
    candidates_token_count: _Count = 0
    thoughts_token_count: _Count = 0

    def tokens(self) -> Tokens:
        sent, cached = (
            self.prompt_token_count + self.tool_use_prompt_token_count,
            self.cached_content_token_count,
        )
        return Tokens(_fresh(sent, cached), self.candidates_token_count + self.thoughts_token_count, cached)


class _Candidate(Struct, rename="camel"):
    finish_reason: str | None = None


class _Part(Struct):
    usage: _Usage | None = None


class _Event(Struct):
    usage: _Usage | None = None
    message: _Part | str | None = None
    response: _Part | str | None = None
    usage_metadata: _GeminiUsage | None = field(default=None, name="usageMetadata")
    candidates: list[_Candidate] = []
    prompt_eval_count: _Count = 0
    eval_count: _Count = 0

    def report(self) -> tuple[Tokens, bool]:
        """The counts so far, and whether they are the last."""
        if self.usage:
            return self.usage.tokens(), True
        if isinstance(self.message, _Part) and self.message.usage:
            return self.message.usage.tokens(), False
        if isinstance(self.response, _Part) and self.response.usage:
            return self.response.usage.tokens(), True
        if self.usage_metadata:
            return self.usage_metadata.tokens(), any(each.finish_reason for each in self.candidates)
        return Tokens(self.prompt_eval_count, self.eval_count), True


_DECODER: Decoder[_Event | list[_Event]] = Decoder(_Event | list[_Event])


class Tally:
    def __init__(self, request_size: int) -> None:
        self._request_size = request_size
        self._pending = bytearray()
        self._written = 0
        self._reported = Tokens()
        self._final = False

    def feed(self, chunk: bytes, content_type: str) -> None:
        if len(self._pending) < _LARGEST_EVENT:
            self._pending += chunk
        if content_type.endswith(("event-stream", "ndjson")) and b"\n" in chunk:
            *lines, self._pending = self._pending.split(b"\n")
            for line in lines:
                self._read(line)

    def total(self, cut_after: float = 0) -> Tokens:
        """`cut_after` is how many seconds the model had worked, if the answer was cut short."""
        if not self._read(self._pending):
            for line in self._pending.splitlines():  # A stream under the wrong content type.
                self._read(line)
        self._pending.clear()
        if self._final:
            return self._reported
        sent, output, read, written = astuple(self._reported)
        if not (sent or read or written):
            sent = min(self._request_size // BYTES_PER_TOKEN, LARGEST_CONTEXT)
        output = max(output, self._written // BYTES_PER_TOKEN, int(cut_after * HIDDEN_TOKENS_PER_SECOND))
        return Tokens(sent, output, read, written)

    def _read(self, line: bytearray) -> bool:
        try:
            events = _DECODER.decode(line.removeprefix(b"data:"))
        except (DecodeError, UnicodeError, RecursionError):
            return False
        self._written += sum(map(len, _WRITTEN.findall(line)))
        for event in events if isinstance(events, list) else [events]:
            tokens, final = event.report()
            if tokens != Tokens():
                # Counts are running totals, and a later event may leave out those that stand.
                pairs = zip(astuple(tokens), astuple(self._reported), strict=True)
                self._reported = Tokens(*(new or old for new, old in pairs))
                self._final = final
        return True
