"""Find vault values and tokens in a stream of any length, in linear time and flat memory."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from ocomb.errors import BadInput
from ocomb.guard.harvest.gitleaks import Allowlist, Pattern, Rule, read_rules

VAULT = "vault"
# Each window of a stream begins with this much of the one before, so no shorter secret is cut in two.
OVERLAP = 1 << 14
_MOST_MATCHES = 100_000

_BETWEEN_LINES = r"""(?:[\s"',+]|\\[nr])"""
# Named as gitleaks names the same kinds, so that a keeper's allowlists and `disabledRules` apply.
FORMATS = {
    "age-secret-key": r"AGE-SECRET-KEY-1[0-9A-Z]{58}",
    "anthropic-api-key": r"sk-ant-[a-z]{3,5}\d\d-[\w-]{32,}",
    "aws-access-token": r"(?:\b|\\n|_)(A[KS]IA[0-9A-Z]{16})\b",
    "aws-secret-key": r"(?i:aws_?secret_?access_?key)\W{1,8}([0-9A-Za-z/+]{40})",
    "azure-storage-key": r"AccountKey=[0-9A-Za-z/+]{86}==",
    "digitalocean-pat": r"do[opr]_v1_[0-9a-f]{64}",
    "gcp-api-key": r"(?:\b|\\n)(AIza[\w-]{35})(?:[^\w-]|$)",
    "gcp-oauth-secret": r"GOCSPX-[\w-]{28}",
    "github-fine-grained-pat": r"github_pat_\w{60,}",
    "github-pat": r"gh[opsru]_[0-9A-Za-z]{36,}",
    "gitlab-pat": r"gl(?:pat|ptt|rt|dt)-[\w-]{20,}",
    "groq-api-key": r"gsk_[0-9A-Za-z]{52}",
    "huggingface-access-token": r"\bhf_[0-9A-Za-z]{34}\b",
    "jwt": r"\beyJ[\w-]{12,}\.eyJ[\w-]{12,}\.[\w-]{40,}",
    "npm-access-token": r"\bnpm_[0-9A-Za-z]{36}\b",
    "openai-api-key": r"sk-(?:proj|svcacct|admin)-[\w-]{40,}|\bsk-[0-9A-Za-z]{48}\b",
    "openrouter-api-key": r"sk-or-v1-[0-9a-f]{64}",
    "private-key": r"-----BEGIN [0-9A-Z ]*PRIVATE KEY(?: BLOCK)?-----"
    rf"(?:{_BETWEEN_LINES}|[A-Za-z-]+: .*\n)*([0-9A-Za-z/+]{{32}}(?:[0-9A-Za-z/=]|{_BETWEEN_LINES})*)",
    "pypi-upload-token": r"pypi-AgE[\w-]{50,}",
    "sendgrid-api-token": r"\bSG\.[\w-]{22}\.[\w-]{43}",
    "slack-bot-token": r"xox[abeprs]-\d[\w-]{20,}|xapp-\d-[\w-]{20,}",
    "slack-webhook-url": r"hooks\.slack\.com/services/T\w+/B\w+/\w{20,}",
    "stripe-access-token": r"[rs]k_live_[0-9A-Za-z]{20,}",
    "telegram-bot-api-token": r"\d{8,10}:AA[\w-]{33}\b",
    "vault-service-token": r"\bhvs\.[\w-]{90,}",
}
_PLACEHOLDER = r"EXAMPLE(?:KEY)?$|x{16}$|X{16}$"


class Secret(NamedTuple):
    """`kind` is VAULT or a rule's id."""

    kind: str
    value: bytes


class Scanner:
    def __init__(self, vault_values: Iterable[bytes], gitleaks: bytes | None) -> None:
        self._vault = {value.strip() for value in vault_values} - {b""}
        self._overlap = max([OVERLAP, *map(len, self._vault)])
        self._rules, self._sieve = _rules(gitleaks)
        self._name_rules = [rule for rule in self._rules if not rule.regex]

    def find(
        self, chunks: Iterable[bytes], path: bytes | None, *, vault_only: bool = False
    ) -> Counter[Secret]:
        """How often each secret occurs in the content of `path`, which is None when not known."""
        found: Counter[Secret] = Counter()
        for number, secret in enumerate(self._matches(chunks, path, vault_only)):
            if number == _MOST_MATCHES:
                raise BadInput(f"a file has over {number:,} things that look like secrets")
            if secret:
                found[secret] += 1
        return found

    def forbidden_names(self, path: bytes) -> list[str]:
        return [rule.id for rule in self._name_rules if rule.forbids_name(path)]

    def redact(self, text: bytes) -> bytes:
        for _, value in sorted(self.find([text], None), key=lambda secret: -len(secret.value)):
            for piece in (value, *(piece for piece in value.split() if len(piece) > 8)):
                text = text.replace(piece, b"[secret]")
        return text

    def _matches(
        self, chunks: Iterable[bytes], path: bytes | None, vault_only: bool
    ) -> Iterator[Secret | None]:
        if vault_only and not self._vault:
            return
        for text, starts in _windows(chunks, self._overlap):
            for value in self._vault:
                times = text.count(value, starts.start, starts.stop + len(value) - 1)
                yield from [Secret(VAULT, value)] * times
            for number in () if vault_only else self._sieve(text) or ():
                rule = self._rules[number]
                for secret in rule.secrets(path, text, starts):
                    # Indenting a key anew, or changing its line ends, does not make another key.
                    yield Secret(rule.id, b" ".join(secret.split())) if secret else None


@lru_cache(maxsize=2)
def _rules(gitleaks: bytes | None) -> tuple[tuple[Rule, ...], Callable[[bytes], list[int] | None]]:
    """The rules, and a sieve that tells in one pass over a text which of them may match."""
    import re2

    placeholder = Allowlist(regexes=(Pattern(_PLACEHOLDER),))
    rules = tuple(Rule(kind, Pattern(source), allowlist=placeholder) for kind, source in FORMATS.items())
    rules = read_rules(gitleaks or b"", rules)
    sieve = re2.Set.SearchSet()
    for rule in rules:
        sieve.Add(rule.sign())
    sieve.Compile()
    return rules, sieve.Match


def _windows(chunks: Iterable[bytes], overlap: int) -> Iterator[tuple[bytes, range]]:
    """Overlapping pieces of a stream. Each of its offsets is in the range of exactly one."""
    text, start = b"", 0
    for chunk in chunks:
        if len(text) > 4 * overlap:
            yield text, range(start, len(text) - overlap)
            text, start = text[-2 * overlap :], overlap
        text += chunk
    yield text, range(start, len(text))
