import os

import pytest
from hives import Hive, make_project

pytest_plugins = ["scripted", "terminals"]


def pytest_configure(config):
    if os.environ.get("HOME") != "/var/tmp/home":
        raise pytest.UsageError("these tests make hives and units: run them with tests/run")
    # A worker inherits these from readline, and they would override the size of a test's terminal.
    for name in ("COLUMNS", "LINES"):
        os.environ.pop(name, None)
    # `doctor` and `hive list` look at every hive, so workers that share a login keep theirs apart.
    if worker := os.environ.get("PYTEST_XDIST_WORKER"):
        os.environ["OCOMB_HOME"] = os.path.expanduser(f"~/.home-{worker}")


def pytest_collection_modifyitems(items):
    """A keystroke can race a redraw, so a test that types at a screen gets a second, reported try."""
    for item in items:
        if {"terminal", "browser"} & set(item.fixturenames):
            item.add_marker(pytest.mark.flaky(reruns=1))


@pytest.fixture
def project(tmp_path):
    """A git repository on the branch `work`, with README.md and src/app.py committed."""
    return make_project(tmp_path / "project")


@pytest.fixture
def new_hive(tmp_path):
    """Makes hives with `ocomb hive init`, and removes them afterwards."""
    made = []

    def new(honey, *options, **settings):
        made.append(Hive(honey, **settings))
        made[-1].ocomb("hive", "init", made[-1].name, "--honey", honey, *options)
        return made[-1]

    yield new
    for hive in made:
        hive.ocomb("hive", "remove", hive.name, "--yes", check=False)


@pytest.fixture
def hive(new_hive, project):
    return new_hive(project)
