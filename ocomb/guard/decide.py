"""The one decision function, for every bright.

A call must pass the badges, the capabilities, the floor and the rules. Each subject is judged by each
of them apart, and the strictest finding stands: so none can loosen another.
"""

from collections.abc import Iterator

from msgspec import Struct

from ocomb.errors import BadInput
from ocomb.guard.capabilities import badged, needed, why_inactive
from ocomb.guard.registry import Snapshot
from ocomb.guard.rules import OUTSIDE, STRICTNESS, Rule, Rules, Subject, exactly
from ocomb.guard.subjects import Places, Reading, destination, read_call
from ocomb.hive import hosts
from ocomb.hive.calls import ToolCall, Verdict
from ocomb.hive.contract import Auth, Badges, Contract, covers, in_honey

ALWAYS = "the keeper answered always"

_SCRATCH = ("/tmp", "/var/tmp", "/dev")
_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc", "/opt", "/proc", "/sys", "/ocomb")


class Policy(Struct, frozen=True, kw_only=True):
    """All that a verdict depends on, but the call."""

    contract: Contract
    places: Places
    registry: Snapshot
    floor: Rules | None = None
    switched_off: tuple[str, ...] = ()
    auth: Auth = "policy"
    enforce: bool = True


class Finding(Struct, frozen=True):
    """`lasting` is the narrow rule that would answer a question for good, where one can."""

    subject: str
    verdict: Verdict
    lasting: Rule | None = None


class Judgement(Struct, frozen=True):
    findings: tuple[Finding, ...]
    subjects: tuple[str, ...] = ()

    @property
    def verdict(self) -> Verdict:
        """The strictest finding. Of those that allow, the one that says the most."""
        return max((finding.verdict for finding in self.findings), key=_weight)

    @property
    def lasting(self) -> list[Rule]:
        """The rules that would settle every question, or none if one of them cannot be settled."""
        rules = [finding.lasting for finding in self.findings if finding.verdict.decision == "ask"]
        return list(dict.fromkeys(filter(None, rules))) if all(rules) else []


def _weight(verdict: Verdict) -> tuple[int, bool, bool, bool]:
    observed, by_hub = verdict.rule.startswith("observed"), verdict.rule.startswith("hub")
    return STRICTNESS[verdict.decision], observed, by_hub, verdict != _BADGES


def decide(call: ToolCall, policy: Policy) -> Judgement:
    """With a hub, this is what stands whatever the hub says."""
    try:
        reading = read_call(call, policy.places)
        used = needed(call, policy.registry)
        subjects = (*reading.subjects, *_arguments(call, used))
        findings = [*_refusals(call, reading, used, policy)]
        if not findings:
            findings += (_by_rules(subject, policy) for subject in subjects)
            findings += _unruled(call, reading, policy)
        if policy.floor:
            findings += _by_strict_rules(policy.floor, (*subjects, reading.compound), "floor ")
    except BadInput as error:
        return Judgement((Finding(call.tool, Verdict("deny", error.message, "gate")),))
    return Judgement(tuple(findings), tuple(dict.fromkeys(subject.text for subject in subjects)))


def decide_by_rules(call: ToolCall, places: Places, rules: Rules) -> Verdict:
    """The verdict of rules alone, as a hub gives it."""
    try:
        reading = read_call(call, places)
        findings = [*_by_strict_rules(rules, (*reading.subjects, reading.compound), "")]
    except BadInput as error:
        return Verdict("deny", error.message, "gate")
    if reading.doubt:
        findings.append(_doubted(call, reading))
    if findings:
        return Judgement(tuple(findings)).verdict
    rule = next(filter(None, map(rules.governing, reading.subjects)), None)
    return Verdict("allow", rule.reason, rule.cite()) if rule else Verdict("allow", "", "no rule")


def _by_strict_rules(rules: Rules, subjects: tuple[Subject | None, ...], origin: str) -> Iterator[Finding]:
    for subject in filter(None, subjects):
        if (rule := rules.governing(subject)) and rule.decision != "allow":
            yield Finding(
                subject.text or "the whole text", Verdict(rule.decision, rule.reason, origin + rule.cite())
            )


def _arguments(call: ToolCall, used: list[str]) -> Iterator[Subject]:
    """A capability of the keeper's own is judged on each text that its tool is given."""
    for name in used[call.action != "other" :]:
        yield from (Subject(name, text) for text in call.arguments.values() if isinstance(text, str))


def _refusals(call: ToolCall, reading: Reading, used: list[str], policy: Policy) -> Iterator[Finding]:
    contract, cited = policy.contract, f"badge {call.action}"
    if call.action != "other" and call.action not in badged(contract.badges):
        yield Finding(call.tool, Verdict("deny", f"{contract.bee} has no {call.action} badge", cited))
    elif call.action in ("read", "write", "net"):
        for subject in reading.subjects:
            if subject.scope != OUTSIDE and not _within(call, subject.text, contract.badges, policy.places):
                yield Finding(subject.text, Verdict("deny", f"{subject.text} is outside the badge", cited))
    for name in used:
        if why := why_inactive(name, policy.registry, contract, policy.switched_off):
            yield Finding(call.tool, Verdict("deny", f"{name} is inactive: {why}", f"capability {name}"))


def _within(call: ToolCall, subject: str, badges: Badges, places: Places) -> bool:
    if call.action == "net":
        # A search runs at the provider, where it can bring back anything.
        return hosts.allows(badges.net, *destination(subject)[:2]) if call.subjects else "*" in badges.net
    folders = badges.write
    if not any(covers(home, subject) for home in places.homes[1:]):
        folders += _SCRATCH + (_SYSTEM if call.action == "read" else ())
    # A HOME holds profiles and plugins, so to write there is to run code.
    if badges.shell or call.action == "read":
        folders += places.homes[:1]
    if call.action == "read":
        folders += (*badges.read, *places.toolchains)
        # The folders above a badge's own hold nothing else in the cell.
        if in_honey(subject) and any(covers(subject, folder) for folder in folders):
            return True
    return any(covers(folder, subject) for folder in folders)


def _by_rules(subject: Subject, policy: Policy) -> Finding:
    rule = policy.registry.rules.governing(subject)
    verdict = _locally(Verdict(rule.decision, rule.reason, rule.cite()), policy) if rule else _BADGES
    answered = rule is not None and rule.reason == ALWAYS
    if policy.auth == "manual" and verdict.decision == "allow" and not answered:
        verdict = _MANUAL
    if verdict.decision != "ask":
        return Finding(subject.text, verdict)
    priority = min(max(rule.priority + 1, 0), 2**63 - 1) if rule else 0
    lasting = Rule(subject.scope, exactly(subject), "allow", ALWAYS, priority)
    return Finding(subject.text, verdict, None if rule and rule.decision == "deny" else lasting)


_BADGES = Verdict("allow", "no rule matches, and the badges allow it", "badges")
_MANUAL = Verdict("ask", "the keeper decides each call", "auth manual")


def _unruled(call: ToolCall, reading: Reading, policy: Policy) -> Iterator[Finding]:
    """What concerns the call as a whole."""
    for finding in _by_strict_rules(policy.registry.rules, (reading.compound,), ""):
        yield Finding(finding.subject, _locally(finding.verdict, policy))
    if reading.doubt:
        doubted = _doubted(call, reading)
        # What no rule can see, a floor cannot see either: so observing does not let it through.
        yield doubted if policy.enforce or policy.floor else Finding(call.tool, _observed(doubted.verdict))
    if reading.doubt or not reading.subjects:
        yield Finding(call.tool, _MANUAL if policy.auth == "manual" else _BADGES)


def _doubted(call: ToolCall, reading: Reading) -> Finding:
    return Finding(call.tool, Verdict("ask", reading.doubt, "unreadable call"))


def _locally(verdict: Verdict, policy: Policy) -> Verdict:
    if verdict.decision == "ask" and policy.auth == "hub":
        return Verdict("allow", "left to the hub", verdict.rule)
    return verdict if policy.enforce or verdict.decision == "allow" else _observed(verdict)


def _observed(verdict: Verdict) -> Verdict:
    reason = f"enforcing would {verdict.decision}{': ' if verdict.reason else ''}{verdict.reason}"
    return Verdict("allow", reason, f"observed {verdict.rule}")
