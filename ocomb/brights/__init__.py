"""A bee's replaceable brain. `bright.py` says what each one offers; the other modules load on demand."""

from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from ocomb.brights.bright import INCELL, Bright
from ocomb.hive.contract import BrightName
from ocomb.propolis.mounts import Bind

INCELL_MOUNT = Bind(Path(__file__).parent.with_name("incell"), INCELL)

_ADAPTERS: dict[BrightName, tuple[str, str]] = {
    "claude-code": ("claude", "ClaudeCode"),
    "codex": ("codex", "Codex"),
    "gemini": ("gemini", "Gemini"),
    "opencode": ("opencode", "OpenCode"),
    "ollama": ("loop", "Ollama"),
    "openai": ("loop", "OpenAI"),
    "command": ("command", "Command"),
}
_COMMANDS: dict[str, BrightName] = {
    "claude": "claude-code",
    "codex": "codex",
    "gemini": "gemini",
    "opencode": "opencode",
}


def named(name: BrightName) -> Bright:
    module, adapter = _ADAPTERS[name]
    bright: Bright = getattr(import_module(f"{__name__}.{module}"), adapter)()
    return bright


def recognise(argv: Sequence[str]) -> Bright | None:
    """The bright whose own command `argv` is, by its bare name or its full path."""
    command = argv[0] if argv else ""
    name = _COMMANDS.get(Path(command).name if command.startswith("/") else command)
    return named(name) if name else None
