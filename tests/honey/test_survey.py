"""The survey that is kept up to date, against one made afresh."""

import random
from contextlib import suppress
from typing import get_args

import pytest

from ocomb.files import remove_tree
from ocomb.propolis.honey import survey
from ocomb.propolis.honey.harvest import Site

NAMES = ("a", "b", "secrets", ".env", ".git", "index", "vendor")


def surveyed(folder):
    return survey.Survey(Site(folder), [".env", "secrets/"], ["vendor"], frozenset(), watchable=True)


def findings(kept):
    kept.refresh()
    listings = {path: (it.inode, it.mode, sorted(it.split())) for path, it in kept.folders.items()}
    return listings, [kept.noted(note) for note in get_args(survey.Note)]


@pytest.mark.parametrize("long", [0, survey._LONG])
@pytest.mark.parametrize("seed", range(5))
def test_it_agrees_with_a_full_listing(tmp_path, monkeypatch, seed, long):
    monkeypatch.setattr(survey, "_LONG", long)
    chance, kept = random.Random(seed), surveyed(tmp_path)

    def somewhere():
        return tmp_path.joinpath(*chance.choices(NAMES, [6, 6, 1, 1, 1, 1, 1], k=chance.randint(1, 3)))

    changes = [
        lambda path: path.mkdir(parents=True),
        lambda path: path.mkdir(parents=True),
        lambda path: path.touch(),
        lambda path: path.symlink_to("/no/where"),
        lambda path: path.rename(somewhere()),
        lambda path: path.chmod(chance.choice([0, 0o300, 0o600, 0o500, 0o755, 0o755, 0o755])),
        remove_tree,
    ]
    for step in range(150):
        for change in chance.choices(changes, k=chance.randint(1, 8)):
            with suppress(OSError):
                change(somewhere())
        assert findings(kept) == findings(surveyed(tmp_path)), step
