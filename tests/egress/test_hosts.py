import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ocomb.errors import BadInput
from ocomb.hive import hosts

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=300)


@pytest.mark.parametrize(
    ("normal", "spellings"),
    [
        ("example.org", ["EXAMPLE.org", "example.org.", "\uff45xample\u3002org", "exam\u00adple.org"]),
        ("xn--bcher-kva.example", ["bücher.example", "BÜCHER.example.", "XN--BCHER-KVA.example"]),
        ("xn--fa-hia.example", ["faß.example"]),
        ("*.example.org:443", ["*.Example.ORG.:0443"]),
        ("10.0.0.1:80", ["10.1:80", "0xa.0.0.1:80", "012.0.0.1:80", "167772161:80", "[::ffff:a00:1]:80"]),
        ("localhost:5432", ["127.0.0.1:5432", "[::1]:5432", "LOCALHOST.:5432", "\uff11\uff12\uff17.1:5432"]),
        ("[2606:4700::1]", ["[2606:4700:0:0::0001]"]),
    ],
)
def test_spellings_have_one_normal_form(normal, spellings):
    assert {hosts.check_pattern(text) for text in [normal, *spellings]} == {normal}


MALFORMED = [
    *("", ".", "a..b", "a b", "a.b\n", "a\0.b", "a.b..", "x" * 64 + ".b", "a." * 130 + "b", "\udcff.b"),
    *("a.b:", "a.b:0", "a.b:65536", "a.b:+1", "a.b:\u0661", "localhost:18802", "me@a.b", "a.b/path"),
    *("::1", "[::1", "[fe80::1%eth0]:80", "[a.b]", "1.2.3.4.5", "256.1.1.1", "a.09"),
    *("*.*", "*.org", "*:443", "a*.b", "*.1.2.3.4"),
]


@pytest.mark.parametrize("text", MALFORMED)
def test_malformed_patterns_are_refused(text):
    with pytest.raises(BadInput) as refusal:
        hosts.check_pattern(text)
    assert refusal.value.hint


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        ("https://me@Example.org/docs?x", "write example.org"),
        ("http://localhost:11434/v1", "write localhost:11434"),
        ("localhost", "write localhost:8080"),
        ("192.168.1.5", "write 192.168.1.5:8080"),
    ],
)
def test_the_hint_gives_the_right_spelling(text, hint):
    with pytest.raises(BadInput) as refusal:
        hosts.check_pattern(text)
    assert refusal.value.hint == hint


def test_what_patterns_allow():
    def allowed(pattern, **options):
        targets = ["a.org:80", "a.org:443", "x.y.a.org:443", "xa.org:443", "localhost:80", "10.0.0.1:80"]
        return [each for each in targets if hosts.allows([pattern], *hosts.split_authority(each), **options)]

    assert not hosts.allows([], "a.org", 80)
    assert allowed("a.org") == ["a.org:80", "a.org:443"]
    assert allowed("*.a.org") == allowed("*.a.org:443") == ["x.y.a.org:443"]
    assert allowed("*") == ["a.org:80", "a.org:443", "x.y.a.org:443", "xa.org:443"]
    assert allowed("a.org:80") == allowed("a.org:80", private=True) == ["a.org:80"]
    for pattern in ("*", "a.org", "*.a.org:443", "a.org:80/public"):
        assert allowed(pattern, private=True) == []
    assert hosts.local_ports(["*", "localhost:9", "a.org:7", "[::1]:5"]) == (5, 9)


def test_which_addresses_are_public():
    special = (
        "0.0.0.0 10.1.1.1 100.64.0.1 127.0.0.2 169.254.1.1 172.31.0.1 192.168.0.1 198.19.0.1 224.0.0.1 "
        "255.255.255.255 :: ::1 ::a00:1 ::ffff:10.0.0.1 64:ff9b::a00:1 64:ff9b:1::1 2002:a00:1:: 2001::1 "
        "fc00::1 fe80::1 fec0::1 ff02::1"
    )
    assert [address for address in special.split() if hosts.is_public(address)] == []
    assert all(map(hosts.is_public, ["11.0.0.1", "172.32.0.1", "2606:4700::1", "64:ff9b::b00:1"]))


NAMES = ["a.org", "x.a.org", "y.x.a.org", "b.org", "11.0.0.1"]
PATTERNS = [host + port for host in [*NAMES, "*.a.org", "*.x.a.org"] for port in ("", ":80", ":443")]
badges = st.lists(
    st.sampled_from([*PATTERNS, "*", "localhost:80", "10.0.0.1:80", "a.org:80/public"]), max_size=4
)


@seeded
@given(badges, badges)
def test_an_intersection_allows_exactly_what_both_allow(ours, theirs):
    shared = hosts.intersect(ours, theirs)
    assert shared == tuple(map(hosts.check_pattern, shared))
    for host in [*NAMES, "localhost", "10.0.0.1"]:
        for port, private in [(80, False), (80, True), (443, False), (443, True), (22, False)]:
            one, other, both = (
                hosts.allows(net, host, port, private=private) for net in (ours, theirs, shared)
            )
            assert both == (one and other)


@seeded
@given(st.text() | st.text("ax019.:[]*-é\u3002/", max_size=12))
def test_any_text_is_refused_or_has_a_stable_plain_form(text):
    try:
        normal = hosts.check_pattern(text)
    except BadInput:
        return
    assert hosts.check_pattern(normal) == normal
    assert normal.isascii() and normal.isprintable()
