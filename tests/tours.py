"""Every command and D-Bus method, in tours that leave a hive from `past` much as they found it.

A step is a command line, a method with its arguments, or a function that only prepares the next step.
An argument that is a function is called first. Each function is given the `Guide`.
"""

import hashlib
import os
import shlex
import socket
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

import click

from ocomb import cli
from ocomb.cli.client import Hive as Client
from ocomb.cli.keys import by_descriptor
from ocomb.hive.layout import Layout
from ocomb.queen import api

LEFT_OUT = {
    "bee login": "a person signs in at the vendor's",
    "BeeLogin": "a person signs in at the vendor's",
    "guard serve": "a server, which opens no hive",
}
# These read the whole log, or the whole hive, by their nature.
READ_EVERYTHING = [
    ["propolis verify"],
    ["propolis export"],
    [("Verify",)],
    [("ExportLog",)],
    [
        "hive export ../archive",
        "hive import ../archive --name copy --key-file ../copy.key",
        "hive remove copy --yes",
        lambda guide: (guide.hive.honey.parent / "archive").unlink(),
    ],
]
PHRASE = "a secret or a passphrase"
RULES = '{"permission": {"bash": {"git push *": "ask"}}}'
SLEEPER = "import time; open('file', 'w').write(str(time.time())); print(flush=True); time.sleep(600)"


class Guide:
    """Takes steps on one hive. `result` is the latest method's, other than None."""

    def __init__(self, hive):
        self.hive, self.client, self.result = hive, Client(Layout(hive.root)), None
        self.open = ExitStack()
        (hive.honey.parent / "sleeper.py").write_text(SLEEPER)
        (hive.honey.parent / "opencode.json").write_text(RULES)

    def take(self, step):
        """Returns how many seconds it took, unless it only prepares."""
        if callable(step):
            step(self)
            return None
        with self.open:
            if isinstance(step, str):
                words = [word.format(self.result) for word in shlex.split(step)]
                start = time.perf_counter()
                streams = {"capture_output": False, "stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
                self.hive.ocomb(*words, input=PHRASE, **streams)
            else:
                arguments = [each(self) if callable(each) else each for each in step]
                start = time.perf_counter()
                self._call(*arguments)
            return time.perf_counter() - start

    def _call(self, method, *arguments):
        answer = self.client.call(method, *arguments)
        if hasattr(answer, "to_file"):
            with answer.to_file("rb") as stream:
                while stream.read(1 << 20):
                    pass
        elif method == "Run":
            assert self.client.call("Wait", answer)["status"] == "done"
        elif answer is not None:
            self.result = answer


def name(step):
    """A command line, or a method with its plain arguments."""
    if isinstance(step, str):
        return step
    return " ".join(str(part) for part in step if isinstance(part, str | int) and part != "")


def forgotten():
    """The commands and methods that are in no tour, and not left out."""

    def commands(command, words):
        if not isinstance(command, click.Group):
            return [" ".join(words)]
        context = click.Context(command)
        inner = ((command.get_command(context, word), word) for word in command.list_commands(context))
        return [line for each, word in inner for line in commands(each, [*words, word])]

    api.load()
    steps = (step for tour in (*COMMANDS, *METHODS, *READ_EVERYTHING) for step in tour if not callable(step))
    covered = [f"{each} " for each in (*map(name, steps), *LEFT_OUT, "tui")]
    wanted = (*commands(cli.ocomb, []), *api.OPERATIONS)
    return [each for each in wanted if not any(line.startswith(f"{each} ") for line in covered)]


def secret(text):
    return lambda guide: guide.open.enter_context(by_descriptor(text))


def result(key=None):
    return lambda guide: guide.result[key] if key else guide.result


def quietly(*steps):
    return lambda guide: [guide.take(step) for step in steps]


def null(guide):
    return guide.open.enter_context(open(os.devnull, "r+b"))


def lifeline(guide):
    _, theirs = map(guide.open.enter_context, socket.socketpair())
    return theirs


def hold(guide):
    guide.hive.sh("mkdir -p .github/workflows; date +%N > .github/workflows/ci.yml", check=False)
    guide.take(("Diff", "last"))


def taint(guide):
    guide.hive.sh("date +%N > $(date +%N)", "--net", "*", check=False)
    guide.take(("Diff", "last"))


def hold_message(guide):
    script = b"import swarmlet; swarmlet.call('send', bee='bee-1', text='hello')"
    guide.client.call("Wait", guide.client.call("Spawn", "scout", script, "", {"net": ["*"], "talk": ["*"]}))


def await_cell(guide):
    with guide.client.stream("Follow", "last") as steps:
        next(line for line in steps if b'"output"' in line)


def cancel_all(guide):
    for mission in guide.client.call("Missions", False):
        guide.client.call("Cancel", mission["id"])


def edit_beacons(guide):
    (guide.hive.root / "bees/bee-1.md").write_text(text := str(time.time()))
    guide.result = hashlib.sha256(text.encode()).hexdigest()


def report(ending):
    return lambda guide: Path(guide.result["path"] + ending).read_bytes()


reject = quietly(("Reject", "last", ""))
spawn = ("Spawn", "sleeper", SLEEPER.encode(), "", {})
rule = ("RuleAdd", "file_io", "rm *", "deny", "", 0)

_LOOKS = """
awake status; bee list; bee show bee-1; bee memory bee-0; bee memory bee-0 --search absent; inbox; log
log --bee bee-1; cell list; swarmlet list; queen status; queen missions; queen missions --all
queen capabilities bee-1; waggle status; guard status; guard digest; guard digest --days 30; guard rules list
guard check bee-1 shell:ls; hive list; propolis status; propolis audit; propolis taint; propolis quarantine
propolis vault list; propolis vault unlock; dashboard --print; run -- true; prove; doctor; setup
"""
COMMANDS = [
    *([words.strip()] for line in _LOOKS.strip().splitlines() for words in line.split(";")),
    [
        "bee ask bee-0 'date +%N > file'",
        "log last",
        "why file",
        "diff last",
        "propolis export last",
        "undo last",
    ],
    ["bee add new --bright openai", "bee edit new --model m", "bee remove new --yes"],
    [hold, "approve last", hold, "reject last", taint, "propolis promote last"],
    [
        *("swarmlet spawn ../sleeper.py --detach", await_cell, "cell freeze last", "cell thaw last", "land"),
        *("cell stop last", quietly(spawn), await_cell, "swarmlet stop last", reject),
    ],
    [
        *("queen pause", "queen assign tidy", "queen amend last sweep", "queen cancel last"),
        *("waggle send bee-1 hello", "waggle broadcast hello", cancel_all, "queen resume"),
    ],
    ["queen passphrase", "queen passphrase --remove"],
    ["guard rules add deny shell 'rm *'", quietly(rule), "guard rules remove {0[id]}"],
    ["guard rules import ../opencode.json", "guard enforce on"],
    ["propolis vault set new", "propolis vault remove new", "propolis vault rotate"],
    [edit_beacons, "propolis seal --yes"],
    ["awake stop", "awake start", "awake restart"],
    ["hive init new", quietly("hive remove new --yes")],
]
_QUESTIONS = """
Status Bees Inbox Plans Protection CellList Swarmlets GuardStatus Rules Taint Quarantine Unsealed Settings
VaultState VaultList Dashboard
"""
METHODS = [
    *([(method,)] for method in _QUESTIONS.split()),
    *([(method, "bee-1")] for method in ("Bee", "Capabilities")),
    *([(method, 30)] for method in ("Digest", "Spending", "RefusedHosts")),
    [("Digest", 1)],
    [("Cycles", 100, "", ""), ("Cycles", 100, "", "bee-1")],
    [("Missions", False), ("Missions", True), ("Messages", 20)],
    [("AuditTail", 100)],
    [("Check", "bee-1", "shell:ls", "")],
    [("Memory", "bee-0"), ("MemoryPin", "bee-0", "absent"), ("MemoryForget", "bee-0", "absent")],
    *([("MemorySearch", "bee-0", words)] for words in ("absent", "zq", "the past that the", "e")),
    [("Run", [b"true"], {}, null, null, null, lifeline)],
    [
        *(("Ask", "bee-0", "date +%N > file", {}), ("Wait", result()), ("Follow", "last"), ("Cycle", "last")),
        *(("Why", b"file"), ("Diff", "last"), ("ExportReceipt", "last"), ("Undo", "last")),
    ],
    [("BeeAdd", "new", {"bright": "openai"}), ("BeeEdit", "new", {"model": "m"}), ("BeeRemove", "new")],
    [hold, ("Approve", "last", [], False), hold, ("Reject", "last", "")],
    [
        *(
            spawn,
            await_cell,
            ("CellFreeze", "last"),
            ("CellThaw", "last"),
            ("Land", ""),
            ("CellStop", "last"),
        ),
        *(quietly(spawn), await_cell, ("Stop", "last"), reject),
    ],
    [
        *(
            ("Pause", True),
            ("Assign", "tidy", {}),
            ("Amend", "last", {"prompt": "sweep"}),
            ("Cancel", "last"),
        ),
        *(("Send", [], "hello"), cancel_all, ("Pause", False)),
    ],
    [hold_message, ("HeldMessage", "last"), reject],
    [
        ("PassphraseSet", secret(PHRASE)),
        ("Authorize", secret(PHRASE)),
        quietly(("PassphraseSet", secret(""))),
    ],
    [rule, ("RuleRemove", result("id")), ("RulesImport", "opencode.json", RULES), ("Enforce", True)],
    [("CapabilitySwitch", "bee-1", "file_io", True)],
    [("SettingsLosses", {"seals": False}), ("SettingsChange", lambda _: {"model": str(time.time())}, False)],
    [("VaultSet", "new", secret(PHRASE)), ("VaultRemove", "new"), ("VaultUnlock", secret(""))],
    [quietly(("VaultState",)), ("VaultRotate", result("kind"), "", secret(""))],
    [edit_beacons, ("Seal", "bees/bee-1.md", result())],
    [("Prove", "keeper"), ("ReplayProof", report(""), report(".minisig"))],
]
