import pytest
from hives import Hive, make_project


@pytest.fixture(scope="module")
def shared_hive(tmp_path_factory):
    """One hive for a whole file, with a bee and a held harvest. Its name has a hyphen."""
    hive = Hive(make_project(tmp_path_factory.mktemp("faces") / "project"))
    hive = Hive(hive.honey, f"{hive.name}-x")
    hive.ocomb("hive", "init", hive.name, "--honey", hive.honey)
    hive.add_shell_bee("mia")
    hive.sh("echo 'export A=1' > .envrc")
    hive.held = hive.json("inbox")[0]["id"]
    yield hive
    hive.ocomb("hive", "remove", hive.name, "--yes", check=False)
