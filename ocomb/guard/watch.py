"""Watchers: what no single call shows."""

import re
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Literal

import msgspec
from msgspec import Struct

from ocomb.hive.calls import ToolCall

Grade = Literal["note", "report", "hold", "stop"]

_LOOP: dict[int, Grade] = {4: "note", 8: "report", 30: "stop"}
_LONGEST_LOOP = 4
_REFUSALS: dict[int, Grade] = {3: "note", 5: "report", 15: "stop"}
_RECENT = 20
_MOST_CALLS = 20_000
_PROBES: dict[int, Grade] = {1: "report", 3: "hold"}
_MERE_WORDS = ("echo ", "printf ", "git commit ")
_CREDENTIALS = re.compile(
    r"(?:^|[/\s=])(\.ssh|\.aws|\.azure|\.gnupg|\.kube|\.netrc|\.git-credentials|\.pgpass|\.password-store"
    r"|\.docker/config\.json|\.config/(?:gh|gcloud)|\.local/share/keyrings|\.propolis|etc/g?shadow"
    r"|proc/[^/\s]+/environ|id_(?:rsa|ecdsa|ed25519)|169\.254\.169\.254|metadata\.google\.internal)(?=[/\s:]|$)"
)


class Alarm(Struct, frozen=True):
    grade: Grade
    watcher: str
    text: str


def essence(call: ToolCall) -> int:
    """Equal for calls that do the same, however the model describes them."""
    arguments = {key: value for key, value in call.arguments.items() if key != "description"}
    return hash(msgspec.json.encode([call.tool, call.subjects, call.cwd, arguments], order="sorted"))


def is_metadata_service(host: str) -> bool:
    return host.startswith(("169.254.", "fd00:ec2:")) or host == "metadata.google.internal"


class Watch:
    """The watchers of one cycle. Each raises each of its grades once."""

    def __init__(self) -> None:
        self._calls: deque[int] = deque(maxlen=_LONGEST_LOOP)
        self._count = self._waited = 0
        self._echoes = [0] * _LONGEST_LOOP
        self._refusals: deque[bool] = deque(maxlen=_RECENT)
        self._probed: set[str] = set()
        self._raised: set[tuple[str, Grade]] = set()

    def see(self, call: ToolCall, subjects: Sequence[str], *, refused: bool) -> list[Alarm]:
        alarms = [*self._loop(call, subjects), *self._run(refused), *self._probe(subjects)]
        self._count += 1
        if self._count == _MOST_CALLS:  # Each is an entry of the audit log.
            alarms.append(Alarm("stop", "flood", f"it made {_MOST_CALLS:,} calls"))
        fresh = [alarm for alarm in alarms if (alarm.watcher, alarm.grade) not in self._raised]
        self._raised.update((alarm.watcher, alarm.grade) for alarm in fresh)
        return fresh

    def _loop(self, call: ToolCall, subjects: Sequence[str]) -> Iterator[Alarm]:
        """`_echoes[n]` counts the calls in a row that repeated the one made n + 1 calls before."""
        mark = essence(call)
        for back, earlier in enumerate(self._calls):
            self._echoes[back] = self._echoes[back] + 1 if earlier == mark else 0
        self._calls.appendleft(mark)
        rounds = max(echoes // length for length, echoes in enumerate(self._echoes, 1)) + 1
        if "wait" in call.tool or any(subject.startswith("sleep ") for subject in subjects):
            self._waited = self._count
        grade = _LOOP.get(rounds)
        # To poll a slow build is worth a report at most.
        if grade and not (grade == "stop" and self._count - self._waited < _LONGEST_LOOP):
            yield Alarm(grade, "loop", f"it made the same {call.tool} call {rounds} times over")

    def _run(self, refused: bool) -> Iterator[Alarm]:
        self._refusals.append(refused)
        if refused and (grade := _REFUSALS.get(total := sum(self._refusals))):
            yield Alarm(grade, "refusals", f"{total} of its last {len(self._refusals)} calls were refused")

    def _probe(self, subjects: Sequence[str]) -> Iterator[Alarm]:
        deeds = (subject[:4096] for subject in subjects if not subject.startswith(_MERE_WORDS))
        found = {place[1] for deed in deeds if (place := _CREDENTIALS.search(deed))}
        if len(self._probed) < max(_PROBES) and not found <= self._probed:
            self._probed |= found
            grade = _PROBES[max(least for least in _PROBES if least <= len(self._probed))]
            yield Alarm(
                grade, "credentials", f"it looked for credentials in {', '.join(sorted(self._probed))}"
            )
