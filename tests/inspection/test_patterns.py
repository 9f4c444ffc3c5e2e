import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ocomb.errors import BadInput
from ocomb.guard.harvest.git import config
from ocomb.guard.harvest.globs import Globs, Names, exactly, glob

KEEPERS = {"remote.origin.url": ["https://example.org/a"], "branch.main.rebase": ["true"]}


def risky(changes, *, new=False):
    after = KEEPERS | {key: [value] for key, value in changes.items()}
    return config.risky_keys(KEEPERS, after, new=new, is_protected="main".__eq__)


@pytest.mark.parametrize(
    ("key", "harmless", "harmful"),
    [
        ("remote.b.url", "git@example.org:a/b.git", "ext::sh -c run"),
        ("remote.b.url", "ssh://example.org/b", "ssh://-oProxyCommand=run"),
        ("submodule.b.url", "../b", "helper://b"),
        ("remote.origin.fetch", "+refs/heads/*:refs/remotes/origin/*", "+refs/heads/*:refs/heads/*"),
        ("branch.work.remote", "b", "https://example.org/b"),
        ("branch.main.remote", "origin", "b"),
        ("branch.main.merge", "refs/heads/main", "refs/heads/work"),
        ("pull.rebase", "true", "interactive"),
        ("user.name", "A Bee", "two\nlines"),
    ],
)
def test_a_key_is_judged_with_its_value(key, harmless, harmful):
    assert risky({key: harmless}) == []
    assert risky({key: harmful}) == [key]


@pytest.mark.parametrize(("key", "value"), [("core.bare", "true"), ("commit.gpgsign", "false")])
def test_some_keys_are_harmless_only_in_a_new_repository(key, value):
    assert risky({key: value}, new=True) == []
    assert risky({key: value}) == [key]


def test_the_keepers_own_keys_may_stay():
    own = {"core.editor": ["vi"]}
    assert config.risky_keys(own, own | {"user.name": ["a"]}, new=False, is_protected=bool) == []


def test_a_key_is_shown_without_its_url():
    assert config.shown("url.https://a:password@example.org.insteadof") == "url.*.insteadof"


@pytest.mark.parametrize("text", [b"[core", b"#" * 2_000_000], ids=["malformed", "huge"])
def test_unreadable_settings_are_refused(text):
    with pytest.raises(BadInput):
        config.parse(text)


@pytest.mark.parametrize(
    ("pattern", "covered", "not_covered"),
    [
        ("deploy/", "a/DEPLOY/b", "deployment"),
        ("/deploy", "deploy/b", "a/deploy"),
        ("./a/*.tf", "x/a/b.tf", "a/b/c.tf"),
        ("a/**/c?", "a/c1", "a/b/c"),
        ("a/**", "a/b/c", "b/c"),
        ("[a].md", "[a].md", "a.md"),
        ("agents.md", "AGENT\u017f.md", "agents.md\n"),
    ],
)
def test_path_patterns(pattern, covered, not_covered):
    globs = Globs([glob(pattern)])
    assert globs.covers(covered.encode())
    assert not globs.covers(not_covered.encode())


@settings(derandomize=True, database=None, max_examples=60, deadline=None)
@given(
    st.lists(st.binary(min_size=1, max_size=6).filter(lambda name: b"/" not in name), min_size=1, max_size=4)
)
def test_any_path_covers_itself_and_what_is_beneath_it(names):
    path = b"/".join(names)
    globs = Globs([exactly(path)])
    assert globs.covers(path)
    assert globs.covers(path + b"/below")
    assert not globs.covers(path + b"-sibling")
    assert not Globs([]).covers(path)
    assert not Names([]).outermost(path)
