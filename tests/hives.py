"""Drive a hive as its keeper would: through the installed command."""

import json
import os
import shlex
import subprocess
import time
from pathlib import Path

import tomlkit

KEY = "sk-test-" + "0123456789abcdef" * 2


def until(condition, seconds=60):
    """Wait for `condition` to give something true, and return it."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)
    return result


def git(folder, *arguments):
    done = subprocess.run(["git", *arguments], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def make_project(folder):
    identity = Path.home() / ".gitconfig"
    if not identity.exists():
        draft = identity.with_suffix(f".{os.getpid()}")
        draft.write_text("[user]\nname = The Keeper\nemail = keeper@example.org\n")
        draft.rename(identity)
    (folder / "src").mkdir(parents=True)
    (folder / "README.md").write_text("# A project\n")
    (folder / "src/app.py").write_text("def add(a, b):\n    return a - b\n")
    git(folder, "init", "-q", "-b", "main")
    git(folder, "add", "-A")
    git(folder, "commit", "-qm", "Begin")
    git(folder, "switch", "-qc", "work")
    return folder


class Hive:
    def __init__(self, honey, name=None, env=()):
        self.name = name or f"h{os.urandom(4).hex()}"
        self.honey = Path(honey)
        self.env = {**os.environ, "OCOMB_HIVE": self.name, **dict(env)}
        self.root = Path(self.env.get("OCOMB_HOME", Path.home() / ".home"), self.name)
        self.unit = f"ocomb@{self.name}.service"

    def ocomb(self, *arguments, check=True, input="", text=True, **options):
        """With `check`, any exit code but 0 fails the test."""
        options = {"cwd": self.honey, "env": self.env, "capture_output": True, **options}
        input = input if text or isinstance(input, bytes) else input.encode()
        done = subprocess.run(["ocomb", *arguments], input=input, text=text, **options)
        assert not check or done.returncode == 0, (
            f"{arguments}: {done.returncode}\n{done.stdout}{done.stderr}"
        )
        return done

    def json(self, *arguments):
        return json.loads(self.ocomb(*arguments, "--json").stdout)

    def sh(self, script, *options, **keywords):
        """`ocomb run OPTIONS -- sh -ec SCRIPT`"""
        return self.ocomb("run", *options, "--", "sh", "-ec", script, **keywords)

    def start(self, script, *options):
        """The same in the background, returned once it has run. It then waits for `finish`."""
        argv = ["ocomb", "run", *options, "--", "sh", "-ec", f'{script}\necho ready\nread more\neval "$more"']
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = subprocess.Popen(argv, cwd=self.honey, env=self.env, text=True, **pipes)
        assert "ready\n" in iter(process.stdout.readline, ""), process.stderr.read()
        process.finish = lambda more="": process.communicate(more + "\n")
        return process

    def receipt(self, cycle="last"):
        return self.json("log", cycle)["receipt"]

    def configure(self, bee=None, **changes):
        """Edit hive.toml, or a bee's settings, and seal the edit. Tables are merged one level deep."""
        path = self.root / (f"bees/{bee}.toml" if bee else "hive.toml")
        settings = tomlkit.parse(path.read_text()).unwrap()
        for key, value in changes.items():
            settings[key] = settings.get(key, {}) | value if isinstance(value, dict) else value
        path.write_text(tomlkit.dumps(settings))
        self.ocomb("propolis", "seal", "--yes")

    def add_shell_bee(self, name, *options):
        """A bee of the command bright, which runs each message as a shell script."""
        self.ocomb("bee", "add", name, "--bright", "command", "--command", shlex.join(["sh", "-e"]), *options)

    def use_model(self, model):
        """Point every provider at the scripted model, with KEY in the vault."""
        providers = {api: {"url": model.url, "api": api, "secret": "key"} for api in ("anthropic", "gemini")}
        providers["openai"] = {"url": f"{model.url}/v1", "api": "openai", "secret": "key"}
        providers["ollama"] = {"url": model.url, "api": "ollama"}
        self.configure(providers=providers)
        self.ocomb("propolis", "vault", "set", "key", input=KEY)

    def ask(self, bee, message, *options):
        """Returns the finished command, whatever its exit code."""
        return self.ocomb("bee", "ask", bee, message, *options, check=False)

    def assign(self, bee, mission, *options):
        return self.json("queen", "assign", bee, mission, *options)["id"]

    def settle(self):
        """Wait until no mission flies or is about to, and return the cycles, the oldest first."""
        until(
            lambda: (
                not {"queued", "flying", "sleeping"} & {m["state"] for m in self.json("queen", "missions")}
            )
        )
        return self.json("log", "-n", "200")[::-1]

    def pid(self):
        return self.json("awake", "status")["pid"]
