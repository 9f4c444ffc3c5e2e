import random
import string

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ocomb.errors import BadInput, BadSettings
from ocomb.guard.harvest.scanner import FORMATS, OVERLAP, VAULT, Scanner, Secret


def noise(length, alphabet=string.ascii_letters + string.digits):
    return "".join(random.Random(length).choices(alphabet, k=length))


def pem(label="OPENSSH PRIVATE KEY", between="\n"):
    return between.join([f"-----BEGIN {label}-----", noise(64), noise(63), f"-----END {label}-----"])


UPPER, HEX = string.ascii_uppercase + "234567", "0123456789abcdef"
SAMPLES = {
    "age-secret-key": "AGE-SECRET-KEY-1" + noise(58, UPPER),
    "anthropic-api-key": "sk-ant-api03-" + noise(95),
    "aws-access-token": "AKIA" + noise(16, UPPER),
    "aws-secret-key": "aws_secret_access_key = " + noise(40),
    "azure-storage-key": "AccountKey=" + noise(86) + "==",
    "digitalocean-pat": "dop_v1_" + noise(64, HEX),
    "gcp-api-key": "AIza" + noise(35),
    "gcp-oauth-secret": "GOCSPX-" + noise(28),
    "github-fine-grained-pat": "github_pat_" + noise(22) + "_" + noise(59),
    "github-pat": "ghp_" + noise(36),
    "gitlab-pat": "glpat-" + noise(20),
    "groq-api-key": "gsk_" + noise(52),
    "huggingface-access-token": "hf_" + noise(34),
    "jwt": f"eyJ{noise(33)}.eyJ{noise(50)}.{noise(43)}",
    "npm-access-token": "npm_" + noise(36),
    "openai-api-key": "sk-proj-" + noise(120),
    "openrouter-api-key": "sk-or-v1-" + noise(64, HEX),
    "private-key": pem(),
    "pypi-upload-token": "pypi-AgE" + noise(150),
    "sendgrid-api-token": f"SG.{noise(22)}.{noise(43)}",
    "slack-bot-token": "xoxb-" + noise(12, string.digits) + "-" + noise(24),
    "slack-webhook-url": f"https://hooks.slack.com/services/T{noise(8)}/B{noise(9)}/{noise(24)}",
    "stripe-access-token": "sk_live_" + noise(24),
    "telegram-bot-api-token": noise(9, string.digits) + ":AA" + noise(33),
    "vault-service-token": "hvs." + noise(95),
}
TOKEN = SAMPLES["github-pat"]


def kinds(text, gitleaks=None, path=b"app.py"):
    scanner = Scanner((), gitleaks and gitleaks.encode())
    return {secret.kind for secret in scanner.find([text.encode()], path)}


@pytest.mark.parametrize("kind", FORMATS)
def test_each_format_is_found_and_redacted(kind):
    for text in (SAMPLES[kind], f'key = "{SAMPLES[kind]}"\r\n'):
        assert kinds(text) == {kind}
        assert kinds(Scanner((), None).redact(text.encode()).decode()) == set()


@pytest.mark.parametrize("text", [pem("RSA PRIVATE KEY", "\\n"), pem("PRIVATE KEY", "\r\n    ")])
def test_a_private_key_is_found_however_it_is_wrapped(text):
    assert kinds(text) == {"private-key"}


@pytest.mark.parametrize(
    "text",
    [
        pem("CERTIFICATE"),
        pem("PUBLIC KEY"),
        "if line == '-----BEGIN RSA " + "PRIVATE KEY-----':\n    return True",
        "ghp_" + "x" * 36,
        "AKIA" + "IOSFODNN7EXAMPLE",
        "risk-" + noise(48),
        f'"integrity": "sha512-{noise(86)}=="',
        "password = os.environ['PASSWORD']",
    ],
)
def test_what_only_resembles_a_secret_is_none(text):
    assert kinds(text) == set()


@settings(derandomize=True, database=None, max_examples=60, deadline=None)
@given(st.integers(-60, 60), st.integers(3, 6), st.sampled_from([997, OVERLAP, 5 * OVERLAP]))
def test_a_secret_is_counted_once_wherever_the_stream_is_cut(shift, overlaps, step):
    text = b"\xff" * (overlaps * OVERLAP + shift) + TOKEN.encode() + b" a\nb\0c " + b"\0" * 6 * OVERLAP
    chunks = [text[at : at + step] for at in range(0, len(text), step)]
    assert Scanner([b"a\nb\0c\n"], None).find(chunks, b"blob") == {
        Secret("github-pat", TOKEN.encode()): 1,
        Secret(VAULT, b"a\nb\0c"): 1,
    }


def test_a_flood_of_matches_is_refused():
    with pytest.raises(BadInput, match="look like secrets"):
        Scanner([b"ab"], None).find([b"ab" * 200_000], b"flood")


RULE = "[[rules]]\nid = 'acme'\nregex = '''acme(?i)_key=([[:alnum:]]+)(?:\\s|\\z)'''\n"


@pytest.mark.parametrize(
    ("more", "found"),
    [
        ("", True),
        ("keywords = ['ACME_']", True),
        ("keywords = ['absent']", False),
        ("entropy = 2.9", True),
        ("entropy = 3", False),
        ("path = '[.]py$'", True),
        ("path = '[.]js$'", False),
        ("[rules.allowlist]\nregexes = ['^abcd']", False),
        ("[[rules.allowlists]]\nregexes = ['^acme']", True),
        ("[[rules.allowlists]]\nregexes = ['^acme']\nregexTarget = 'match'", False),
        ("[[rules.allowlists]]\nregexes = ['^use .* here']\nregexTarget = 'line'", False),
        ("[[rules.allowlists]]\nstopwords = ['CDE']", False),
        ("[[rules.allowlists]]\nstopwords = ['cde']\npaths = ['tests']\ncondition = 'AND'", True),
        ("[[rules.allowlists]]\nstopwords = ['cde']\npaths = ['app']\ncondition = 'AND'", False),
        ("[allowlist]\npaths = ['^app']", False),
        ("[[allowlists]]\npaths = ['^app']\ntargetRules = ['other']", True),
        ("[[allowlists]]\npaths = ['^app']\ntargetRules = ['acme']", False),
    ],
)
def test_a_gitleaks_rule(more, found):
    assert kinds("one\nuse acme_KEY=abcdefgh here # gitleaks:allow\n", RULE + more) == (
        {"acme"} if found else set()
    )


@pytest.mark.parametrize(
    "gitleaks",
    [
        "\ufeff[allowlist]\r\npaths = ['^app']\r\n",
        "[extend]\nuseDefault = true\ndisabledRules = ['github-pat']",
        "[[rules]]\nid = 'github-pat'\n[[rules.allowlists]]\npaths = ['^app']",
    ],
)
def test_a_gitleaks_file_adds_to_the_built_in_formats_and_may_excuse_them(gitleaks):
    assert kinds(TOKEN, RULE) == {"github-pat"}
    assert kinds(TOKEN, gitleaks) == set()


def test_no_allowlist_excuses_a_vault_value():
    assert Scanner([b"hunter22"], b"[allowlist]\npaths = ['.']").find([b"hunter22"], b"app.py")


def test_a_pattern_that_would_backtrack_for_ever_ends():
    assert kinds("a" * 500_000 + "!", "[[rules]]\nid = 'slow'\nregex = '(a+)+$'") == set()


@pytest.mark.parametrize(
    ("gitleaks", "cause"),
    [
        ("[[rule]]\nid = 'x'\nregex = 'y'\n", "did you mean rules"),
        ("[[rules]]\nid = 'x'\nregexp = 'y'\n", "did you mean regex"),
        ("[[rules]]\nid = 'x'\nPath = 'y'\n", "did you mean path"),
        ("[[rules]\n", "gitleaks.toml:1: this is not valid TOML"),
        ("[[rules]]\nid = 'a'\nregex = '(?=x)'", r"not an RE2 pattern.*rules\[0\].regex"),
        ("[[rules]]\nid = 'a'\nregex = 3", "is a string"),
        ("[[rules]]\nid = 'a'\nregex = 'x'\nsecretGroup = 2", "no group 2"),
        ("[extend]\npath = 'other.toml'", "not sealed"),
    ],
)
def test_a_bad_gitleaks_file_is_refused_with_its_cause(gitleaks, cause):
    with pytest.raises(BadSettings, match=cause):
        kinds("", gitleaks)
