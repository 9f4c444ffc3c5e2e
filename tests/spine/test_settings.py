from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ocomb.errors import BadInput, BadSettings
from ocomb.hive import badges
from ocomb.hive.parsing import parse_bee, parse_hive

BEE = """\
# mia
bright = "claude-code"

[badges]
write = [
    "src",
]
net = ["docs.example.org"]

[limits]
memory = "1G"
"""
HONEY = Path("/srv/project")


def bee(text):
    return parse_bee(text.encode(), Path("mia.toml"))


@pytest.mark.parametrize(
    "saved", ["\ufeff" + BEE, BEE.replace("\n", "\r\n"), BEE.replace("\n", "\n\n"), BEE[:-1]]
)
def test_the_way_a_file_is_saved_changes_nothing(saved):
    assert bee(saved) == bee(BEE)
    assert bee(saved).limits.memory == "1G"


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("old", "new", "message", "hint"),
    [
        ("bright =", "brigth =", "mia.toml:2: unknown key 'brigth'", "'bright'"),
        ("write =", "wirte =", "mia.toml:5: unknown key 'badges.wirte'", "'write'"),
        ("[limits]", "[limit]", "mia.toml:10: unknown key 'limit'", "'limits'"),
        ("memory", "Memory", "mia.toml:11: unknown key 'limits.Memory'", "'memory'"),
        ('"1G"', '"1 GB"', "mia.toml:11: limits.memory cannot be '1 GB'", '"4G"'),
        ("claude-code", "claude", "mia.toml:2: bright cannot be 'claude'", '"claude-code"'),
        ('["docs.example.org"]', '"docs"', "mia.toml:8: badges.net cannot be 'docs'", "a list"),
        ("docs.example.org", "https://example.org/a", "mia.toml:8: ", "example.org"),
        ('"src"', '"../up"', "mia.toml:5: '../up' is not a path in the honey", "in full"),
        ('"1G"', "1G", "mia.toml:11: this is not valid TOML", "mend"),
        ('"1G"', "\u201c1G\u201d", "mia.toml:11: this is not valid TOML", "left double quotation mark"),
        ("memory =", "memory\xa0=", "mia.toml:11: this is not valid TOML", "no-break space"),
        ("# mia", "# mia\r#", "mia.toml:1: this is not valid TOML", "line ends"),
        ("# mia", "```toml", "mia.toml:1: this is not valid TOML", "Markdown"),
        ("# mia", "version = 2\nnovelty = 1", "mia.toml:1: format version 2", "upgrade"),
        ("# mia", 'version = "1"', "mia.toml:1: version cannot be '1'", "write 1"),
        ("[limits]", "# time\n[limits]\ntime = 1\n# time", "mia.toml:12: limits.time cannot", '"2h"'),
        ('bright = "claude-code"', "", "mia.toml:1: bright is missing", "add bright"),
    ],
)
def test_a_mistake_is_named_with_its_line_and_its_mend(old, new, message, hint, newline):
    with pytest.raises(BadSettings) as refusal:
        bee(BEE.replace(old, new).replace("\n", newline))
    assert refusal.value.message.startswith(message)
    assert hint in refusal.value.hint


def test_a_key_of_a_named_table_is_checked_too():
    with pytest.raises(BadSettings, match=r"hive.toml:3: unknown key 'services.forge.secrte'"):
        parse_hive(b'[services.forge]\nurl = "https://example.org"\nsecrte = "x"\n', Path("hive.toml"))


def test_a_mistake_at_the_end_of_the_largest_file_is_found():
    with pytest.raises(BadSettings, match=r"mia\.toml:100012: unknown key 'limits\.tsaks'"):
        bee(BEE + "#\n" * 100_000 + "tsaks = 1\n")


def test_a_built_in_provider_at_another_address_keeps_its_api_and_not_its_secret():
    text = b'providers.anthropic.url = "http://lab"\nproviders.lab.url = "http://lab"'
    providers = parse_hive(text, Path()).providers.values()
    assert [(each.api, each.secret) for each in providers] == [("anthropic", ""), ("openai", "")]


def test_utf16_is_named_as_the_cause():
    with pytest.raises(BadSettings, match="not UTF-8"):
        parse_bee(BEE.encode("utf-16"), Path("mia.toml"))


def test_french_enclosures():
    names = [
        parse_hive(b'enclosure = "%b"' % name, Path()).enclosure for name in (b"bac", b"conteneur", b"cli")
    ]
    assert names == ["bwrap", "podman", "none"]


@settings(derandomize=True, database=None, deadline=None)
@given(st.integers(0, len(BEE)), st.integers(0, 12), st.text('[]"=.\n# a1{}', max_size=6))
def test_any_slip_parses_or_is_refused_with_a_line(start, length, typed):
    try:
        assert bee(BEE[:start] + typed + BEE[start + length :]).bright == "claude-code"
    except BadSettings as refusal:
        assert refusal.message.split(":")[1].isdigit()


@pytest.mark.parametrize(
    ("asked", "read", "write"),
    [
        ("", (".",), (".",)),
        ('write = ["src/", "src/a"]', (".",), ("src",)),
        ('read = ["docs"]', ("docs",), ("docs",)),
        ('read = ["docs"]\nwrite = ["/srv/project/out"]', ("docs", "out"), ("out",)),
        ('read = ["/usr/share"]', (".", "/usr/share"), (".",)),
        ("read = []", (), ()),
        ("write = []", (".",), ()),
        ('net = ["*"]', (), (".",)),
        ('net = ["*"]\nwrite = ["out"]', (), ("out",)),
        ('net = ["*"]\nread = ["docs"]', ("docs",), (".",)),
    ],
)
def test_badges_in_full(asked, read, write):
    rights = badges.in_full(bee(f'bright = "ollama"\n[badges]\n{asked}'), HONEY)
    assert (rights.read, rights.write) == (read, write)


def test_no_badge_writes_outside_the_honey():
    with pytest.raises(BadInput, match="only in the honey"):
        badges.in_full(bee('bright = "ollama"\nbadges.write = ["/etc"]'), HONEY)
