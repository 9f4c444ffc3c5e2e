"""Every promised command, option and French spelling exists, is explained and works."""

import json
import re
from pathlib import Path

import click
import pytest
from hives import until

from ocomb import cli, errors
from ocomb.hive.parsing import parse_hive

BADGES = "--read --write --net --service --talk --shell --no-shell"
PROMISED = f"""
hive init --honey --key-file; hive list --json; hive export; hive import; hive remove
awake start --no-engine; awake stop; awake restart; awake status --json
bee add --bright --model {BADGES}; bee list --json; bee show --json; bee edit; bee remove
bee ask --negotiate; bee login; bee memory --json
run --bee --port {BADGES}
inbox --json; approve; reject; diff; land; undo; log --json; why --json
queen assign; queen missions --json; queen amend; queen cancel; queen status --json; queen pause
queen resume; queen capabilities --json; queen passphrase
guard status --json; guard check --json; guard digest --json; guard enforce; guard rules --json; guard serve
propolis status --json; propolis audit --json; propolis verify --json; propolis seal
propolis vault set; propolis vault list --json; propolis vault remove; propolis vault rotate
propolis quarantine --json; propolis taint --json; propolis promote
cell list --json; cell freeze; cell thaw; cell stop
swarmlet spawn; swarmlet list --json; swarmlet stop
waggle send; waggle broadcast; waggle status --json
tui; dashboard; doctor --json; prove --json; setup
"""
LINES = [line.strip() for line in re.split("[;\n]", PROMISED.strip())]
ARGUMENTS = {
    **dict.fromkeys(("bee show", "bee memory", "queen capabilities"), ("mia",)),
    "guard check": ("mia", "shell:ls"),
}


def tree(command=cli.ocomb, path="ocomb"):
    yield path, command
    for name in command.list_commands(None) if isinstance(command, click.Group) else ():
        yield from tree(command.get_command(None, name), f"{path} {name}")


def test_every_promised_command_and_option_exists():
    commands = dict(tree())
    for line in LINES:
        path, *options = line.split(" --")
        found = {
            name for each in commands[f"ocomb {path}"].params for name in (*each.opts, *each.secondary_opts)
        }
        assert {f"--{option}" for option in options} <= found, line


def test_everything_has_help_and_every_group_has_examples():
    for path, command in tree():
        assert command.get_short_help_str(200).endswith("."), path
        assert not isinstance(command, click.Group) or f"  {path} " in command.help, path
        for option in command.params:
            assert isinstance(option, click.Argument) or option.help.endswith("."), (path, option.name)


def test_every_example_in_a_help_text_names_real_options():
    commands = dict(tree())
    for command in commands.values():
        for example in re.findall(r"^ +(ocomb .*)", command.help, re.M):
            path = max((each for each in commands if f"{example} ".startswith(f"{each} ")), key=len)
            known = {name for each in commands[path].params for name in each.opts}
            assert set(re.findall(r" (--?\w[\w-]*)", example.partition(" -- ")[0])) <= known, example


def listings():
    for path in (line.partition(" --")[0] for line in LINES if "--json" in line):
        yield pytest.param(path, marks=[pytest.mark.slow] if path in ("doctor", "prove") else [])


@pytest.mark.parametrize("path", list(listings()))
def test_a_listing_speaks_json_and_plain_text(shared_hive, path):
    words = [*path.split(), *ARGUMENTS.get(path, ())]
    assert isinstance(shared_hive.json(*words), list | dict)
    plain = shared_hive.ocomb(*words)
    assert (plain.stdout + plain.stderr).strip()
    assert "\x1b" not in plain.stdout + plain.stderr


def test_the_french_spellings_work(shared_hive):
    hive = shared_hive
    assert "bonjour" in hive.ocomb("bee", "parler", "mia", "echo bonjour").stdout
    assert hive.json("propolis", "verifier")["intact"]
    hive.ocomb("propolis", "coffre", "set", "forge", input="a-long-enough-secret")
    assert hive.json("propolis", "vault", "list") == ["forge"]
    assert hive.json("propolis", "quarantaine") == hive.json("propolis", "teinte") == []
    assert "nothing tainted" in hive.ocomb("propolis", "promouvoir", "last", check=False).stderr
    hive.ocomb("awake", "start", "--sans-moteur")
    assert hive.json("queen", "status")["paused"]
    hive.ocomb("queen", "resume")
    assert hive.ocomb("run", "--", "echo", "parler", "--sans-moteur").stdout == "parler --sans-moteur\n"
    for french, english in {"bac": "bwrap", "conteneur": "podman", "cli": "none"}.items():
        assert parse_hive(f'enclosure = "{french}"'.encode(), Path("hive.toml")).enclosure == english


def test_a_beginning_names_every_kind_of_id(shared_hive, tmp_path):
    hive = shared_hive
    assert hive.json("log", hive.held[:5])["receipt"]["id"] == hive.held
    assert "+export A=1" in hive.ocomb("diff", hive.held[:5]).stdout
    assert hive.ocomb("reject", hive.held[:5]).stdout == f"Rejected {hive.held}.\n"
    hive.ocomb("queen", "pause")
    mission = hive.assign("mia", "true")
    assert mission in hive.ocomb("queen", "amend", mission[:5], "false").stdout
    assert mission in hive.ocomb("queen", "cancel", mission[:5]).stdout
    hive.ocomb("queen", "resume")
    (tmp_path / "nap.py").write_text("import time\ntime.sleep(600)\n")
    first, _ = (hive.ocomb("swarmlet", "spawn", tmp_path / "nap.py", "--detach").stdout for _ in range(2))
    hive.ocomb("swarmlet", "stop", "last")
    assert [each["cycle"] for each in hive.json("swarmlet", "list")] == [first.strip()]
    hive.ocomb("swarmlet", "stop", first[:5])
    assert hive.json("swarmlet", "list") == []


@pytest.mark.parametrize(
    ("words", "code", "said"),
    [
        ("inbx", 2, "ocomb: there is no command inbx\nhint: ocomb inbox\n"),
        ("vault", 2, "ocomb: there is no command vault\nhint: ocomb propolis vault\n"),
        ("bee ask", 2, "ocomb: missing argument 'NAME'\nhint: ocomb bee ask --help\n"),
        ("log zz", 66, "ocomb: there is no cycle zz\nhint: ocomb log\n"),
    ],
)
def test_a_mistake_gets_a_message_a_hint_and_its_code(shared_hive, words, code, said):
    done = shared_hive.ocomb(*words.split(), check=False)
    assert (done.returncode, done.stdout, done.stderr) == (code, "", said)


def test_every_exit_code_and_french_spelling_is_documented():
    page = (Path(__file__).parents[2] / "docs/command-line.md").read_text()
    for kind in errors.Refusal.__subclasses__():
        assert f"\n| {kind.exit_code} |" in page
    for french in cli.FRENCH:
        assert f"{french}` |" in page


@pytest.mark.parametrize("words", ["run -- true", "awake status", "inbox", "log", "bee list", "queen status"])
def test_a_short_command_imports_nothing_heavy(shared_hive, words):
    done = shared_hive.ocomb(*words.split(), env=shared_hive.env | {"PYTHONPROFILEIMPORTTIME": "1"})
    imported = set(re.findall(r"\| +([\w.]+)$", done.stderr, re.M))
    heavy = (
        "asyncio msgspec sqlite3 logging subprocess dataclasses json tomllib pystemd dbus_next rich textual"
    )
    assert "jeepney" in imported
    assert not imported & {*heavy.split(), "nacl", "cryptography", "ocomb.queen", "ocomb.propolis"}


def test_json_holds_any_file_name(shared_hive):
    shared_hive.sh(r"""touch "$(printf 'caf\303\251\377\033[2J')" """)
    files = json.loads(shared_hive.ocomb("log", "last", "--json").stdout)["receipt"]["files"]
    assert [file["path"] for file in files] == ["café\\xff\x1b[2J"]
    assert "A café\\xff\\x1b[2J\n" in shared_hive.ocomb("log", "last").stdout


def test_approving_the_top_folder_lands_all_that_does_not_conflict(shared_hive):
    hive = shared_hive
    running = hive.start("echo theirs > README.md; echo new > other")
    (hive.honey / "README.md").write_text("mine\n")
    running.finish()
    assert " .` lands the rest" in hive.ocomb("approve", "last", check=False).stderr
    assert "the rest is still held" in hive.ocomb("approve", "last", ".").stdout
    assert [(hive.honey / name).read_text() for name in ("README.md", "other")] == ["mine\n", "new\n"]
    assert hive.ocomb("approve", "last", ".", check=False).returncode == errors.Conflict.exit_code


def test_an_idle_cycle_says_why_nothing_flew(hive):
    hive.add_shell_bee("mia", "--mission", "true", "--schedule", "every 1s", "--check", "false")
    idle = until(lambda: [cycle["id"] for cycle in hive.json("log") if cycle["status"] == "idle"])[0]
    for command in ("log", "why"):
        assert "its check found no work" in hive.ocomb(command, idle).stdout


@pytest.mark.slow
def test_doctor_says_where_git_will_not_work(new_hive, project, tmp_path):
    hive = new_hive(project / "src", env={"OCOMB_HOME": str(tmp_path / "hives")})
    assert re.search(f"^limited +hive {hive.name} +Git will not work", hive.ocomb("doctor").stdout, re.M)
