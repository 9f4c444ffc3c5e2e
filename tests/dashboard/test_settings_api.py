import json
import subprocess
import tomllib
from datetime import date

from scripted import INPUT_TOKENS, OUTPUT_TOKENS, shell

LOWERINGS = [
    ({"enclosure": "none"}, "without walls"),
    ({"seals": False}, "Altered"),
    ({"enforce": False}, "logged"),
]


def logged(visitor):
    entries = [json.loads(line)["entry"] for line in visitor.post("AuditTail", 100).body.splitlines()]
    return [entry["fields"] for entry in entries if entry["kind"] == "settings"]


def test_a_change_is_live_sealed_and_logged(hive, visitor):
    changes = {"bright": "ollama", "model": "small", "horizon": True, "sharp": 4000, "narrative": 500}
    assert visitor.call("SettingsChange", changes, False).items() >= changes.items()
    visitor.call("SettingsChange", changes, False)
    assert logged(visitor) == [changes]
    written = tomllib.loads((hive.root / "hive.toml").read_text())
    assert written["horizon"] == {"on": True, "sharp": 4000, "narrative": 500}
    hive.ocomb("propolis", "verify")
    hive.ocomb("bee", "add", "mia")
    assert visitor.call("Bee", "mia").items() >= {"bright": "ollama", "model": "small"}.items()
    assert (
        visitor.call("SettingsChange", {"bright": ""}, False).items() >= {"bright": "", "model": ""}.items()
    )


def test_what_lowers_protection_says_what_is_lost_and_must_be_confirmed(hive, visitor):
    before = visitor.call("Settings")
    for changes, words in LOWERINGS:
        (loss,) = visitor.call("SettingsLosses", changes)
        assert (
            words in loss
            and loss in visitor.refusal("SettingsChange", changes | {"sharp": 999}, False)["message"]
        )
    assert (visitor.call("Settings"), logged(visitor)) == (before, [])
    for changes, _ in LOWERINGS:
        visitor.call("SettingsChange", changes, True)
    hive.sh("true")
    assert hive.receipt()["suspended"] == ["the none enclosure", "seals switched off"]
    assert not visitor.call("GuardStatus")["enforcing"]
    assert (
        visitor.call("SettingsChange", {"enclosure": "bwrap", "seals": True, "enforce": True}, False)
        == before
    )


def test_only_what_lowers_protection_needs_the_passphrase(hive, visitor):
    visitor.call("SettingsChange", {"enforce": False}, True)
    hive.ocomb("queen", "passphrase", input="correct horse\n")
    visitor.call("SettingsChange", {"enforce": True, "sharp": 999}, False)
    for changes, _ in LOWERINGS:
        assert visitor.refusal("SettingsChange", changes, True)["name"] == "NeedsPassphrase"


def test_bad_values_and_altered_settings_are_never_sealed(hive, visitor):
    path = hive.root / "hive.toml"
    before = path.read_text()
    for changes in ({"sharp": 199}, {"bright": "x"}, {"model": "a\nb"}, {"seals": 0}, {"honey": "/"}):
        assert visitor.refusal("SettingsChange", changes, True)["name"] == "BadInput"
    assert path.read_text() == before
    path.write_text("seals = false\n" + before)
    assert visitor.refusal("SettingsChange", {"sharp": 999}, True)["name"] == "BrokenSeal"


def test_the_bus_has_them_too(hive):
    hive.ocomb("awake", "start")
    address = [f"org.opencomb.Hive.{hive.name}", "/org/opencomb/Hive", "org.opencomb.Queen1"]
    change = ["busctl", "--user", "call", *address, "SettingsChange", "a{sv}b", "1", "seals", "b", "false"]
    assert "lowers protection" in subprocess.run([*change, "false"], capture_output=True, text=True).stderr
    assert '"seals" b false' in subprocess.run([*change, "true"], capture_output=True, text=True).stdout


def test_spending_and_refused_hosts(hive, visitor, model):
    hive.use_model(model)
    hive.ocomb("bee", "add", "mia", "--bright", "ollama", "--model", "small")
    visitor.call("RuleAdd", "shell_exec", "echo *", "deny", "", 0)
    model.says(
        shell("curl -s https://docs.example.org; curl -s https://docs.example.org"), shell("echo a:80")
    )
    hive.ask("mia", "look it up")
    (spent,) = visitor.call("Spending", 7)
    assert (spent["day"], spent["bee"]) == (str(date.today()), "mia")
    assert spent["usage"]["tokens"] == 3 * (INPUT_TOKENS + OUTPUT_TOKENS)
    assert len(visitor.call("Digest", 0)["incidents"]) == 2
    (refused,) = visitor.call("RefusedHosts", 7)
    assert (refused["host"], refused["bee"], refused["cycle"]) == (
        "docs.example.org:443",
        "mia",
        hive.receipt()["id"],
    )
    assert {visitor.refusal(name, 999)["name"] for name in ("Spending", "RefusedHosts")} == {"BadInput"}
