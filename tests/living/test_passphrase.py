import subprocess

WORDS = "correct horse\n"
WIDENING = [
    ["approve", "last"],
    ["bee", "add", "mia", "--bright", "ollama"],
    ["bee", "edit", "keeper", "--net", "example.org"],
    ["run", "--net", "example.org", "--", "true"],
    ["run", "--port", "8123", "--", "true"],
    ["propolis", "vault", "remove", "queen-passphrase"],
    ["propolis", "seal", "--yes"],
    ["guard", "enforce", "off"],
    ["guard", "rules", "remove", "1"],
    ["queen", "passphrase", "--remove"],
    ["queen", "amend", "last", "other words"],
    ["hive", "export", "../archive"],
]


def test_the_passphrase_guards_all_that_widens_rights_or_lands_held_work(hive):
    hive.add_shell_bee("zoe")
    hive.ocomb("queen", "pause")
    hive.assign("zoe", "true", "--auth", "policy")
    hive.ocomb("queen", "passphrase", input=WORDS)
    hive.sh("touch .envrc")
    (hive.root / "bees/ada.toml").write_text('bright = "ollama"\n')
    for words in WIDENING:
        refused = hive.ocomb(*words, input="a wrong guess\n", check=False)
        assert "not the hive's passphrase" in refused.stderr, words
    argv = [
        "busctl",
        "--user",
        "call",
        f"org.opencomb.Hive.{hive.name}",
        "/org/opencomb/Hive",
        "org.opencomb.Queen1",
    ]
    direct = subprocess.run([*argv, "Approve", "saayb", "last", "0", "false"], capture_output=True, text=True)
    assert ("needs the hive's passphrase" in direct.stderr, (hive.honey / ".envrc").exists()) == (True, False)
    hive.ocomb("approve", "last", input=WORDS)
    hive.ocomb("propolis", "seal", "--yes", input=WORDS)
    hive.ocomb("queen", "passphrase", "--remove", input=WORDS)
    hive.ocomb("bee", "edit", "ada", "--net", "example.org")
    assert (hive.honey / ".envrc").exists()
