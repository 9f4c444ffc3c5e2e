import pytest


def test_a_bee_is_added_changed_and_removed(hive):
    added = hive.ocomb(
        "bee", "add", "mia", "--bright", "openai", "--model", "m", "--write", "src", "--no-shell"
    )
    assert "vault set openai" in added.stderr
    hive.ocomb("bee", "edit", "mia", "--net", "docs.example.org", "--write", "tests")
    badges = hive.json("bee", "show", "mia")["badges"]
    assert (badges["write"], badges["net"], badges["shell"]) == (
        ["src", "tests"],
        ["docs.example.org"],
        False,
    )
    assert "vault set openai" in hive.ask("mia", "hello").stderr
    hive.ocomb("bee", "remove", "mia", "--yes")
    assert [bee["name"] for bee in hive.json("bee", "list")] == ["keeper"]
    hive.ocomb("propolis", "verify")


def test_an_edit_in_the_editor_is_shown_and_sealed(hive):
    hive.add_shell_bee("mia")
    hive.env["EDITOR"] = "sed -i '$a model = \"big\"'"
    assert 'model = "big"' in hive.ocomb("bee", "edit", "mia").stdout
    assert hive.json("bee", "show", "mia")["model"] == "big"
    hive.env["EDITOR"] = "sed -i s/model/modle/"
    assert "did you mean 'model'" in hive.ocomb("bee", "edit", "mia", check=False).stderr
    assert "modle" in (hive.root / "bees/mia.toml").read_text()
    assert "mia.toml:5: unknown key 'modle'" in hive.ask("mia", "true").stderr


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["../up", "--bright", "ollama"], "not a valid bee name"),
        (["keeper", "--bright", "ollama"], "already a bee"),
        (["mia"], "needs a bright"),
        (["mia", "--bright", "command"], "needs a command"),
        (["mia", "--bright", "ollama", "--service", "forge"], "no service forge"),
        (["mia", "--bright", "ollama", "--write", "/etc"], "only in the honey"),
    ],
)
def test_a_bee_that_could_not_fly_is_not_added(hive, arguments, complaint):
    assert complaint in hive.ocomb("bee", "add", *arguments, check=False).stderr
    assert [path.name for path in (hive.root / "bees").glob("*.toml")] == ["keeper.toml"]


def test_a_swarmlet_is_a_cycle_like_any_other(hive, tmp_path):
    (tmp_path / "Count Lines.py").write_text(
        "open('count', 'w').write(str(len(open('README.md').readlines())))"
    )
    hive.ocomb("swarmlet", "spawn", tmp_path / "Count Lines.py")
    assert ((hive.honey / "count").read_text(), hive.receipt()["bee"]) == ("1", "swarmlet-count-lines")
    (tmp_path / "broken.py").write_text("open('half', 'w').close(); 1 / 0")
    failed = hive.ocomb("swarmlet", "spawn", tmp_path / "broken.py", check=False)
    assert ("ZeroDivisionError" in failed.stderr, (hive.honey / "half").exists()) == (True, False)
