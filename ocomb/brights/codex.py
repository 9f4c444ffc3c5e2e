"""Codex. Its gate is a hook in /etc/codex/requirements.toml, which neither HOME nor the project can undo."""

import re
from asyncio import StreamReader, StreamWriter
from pathlib import Path
from typing import Any, ClassVar

import tomlkit
from msgspec import Struct
from msgspec.structs import astuple, replace

from ocomb.brights.bright import INCELL, Briefing, Count, Host, Launch, Outcome, Session, ToolTable, Usage
from ocomb.brights.lines import events
from ocomb.brights.programs import Install
from ocomb.brights.vendor import Course, Json, Setup, VendorCli, mcp_table, patched_paths
from ocomb.hive.calls import ToolCall
from ocomb.propolis.mounts import Data

# What would reach past the gateway or the gate. Text typed into a terminal passes no hook.
_OFF = (
    "apps",
    "plugins",
    "browser_use",
    "computer_use",
    "image_generation",
    "unified_exec_tty",
    "daemon_auto_start",
)


class _Tokens(Struct, frozen=True):
    input_tokens: Count = 0
    cached_input_tokens: Count = 0
    output_tokens: Count = 0


class _Item(Struct, frozen=True):
    type: str = ""
    text: str = ""
    message: str = ""


class _Event(Struct, frozen=True):
    type: str
    thread_id: Session = ""
    item: _Item = _Item()
    error: _Item = _Item()
    usage: _Tokens = _Tokens()


class Codex(VendorCli):
    name = "codex"
    provider = "openai"
    capabilities = frozenset({"shell_exec", "file_io"})
    install = Install("codex", "@openai/codex", "@openai/codex-linux-{cpu}/vendor/*/bin/codex")
    sign_in = ("login", "--device-auth")
    login_hosts = ("auth.openai.com", "chatgpt.com")
    tools: ClassVar[ToolTable] = {
        "Bash": ("shell", "command"),
        "apply_patch": ("write",),
        "view_image": ("read", "path"),
    }
    course = Course(
        resume=("resume",),
        begun='"thread.started"',
        instructions=".codex/AGENTS.md",
        shell_tool=("exec_command", "cmd"),
    )

    def launch(self, briefing: Briefing) -> Launch:
        return super().launch(replace(briefing, session=_thread(briefing.session)[0]))

    def setup(self, briefing: Briefing, *, attended: bool) -> Setup:
        features = dict.fromkeys(_OFF, False) | {
            "shell_tool": "shell" in briefing.actions,
            "view_image": "read" in briefing.actions,
        }
        config: Json = {
            # Its own sandbox needs a user namespace, which a cell does not give.
            "sandbox_mode": "danger-full-access",
            "web_search": "disabled",
            "check_for_update_on_startup": False,
            "analytics": {"enabled": False},
            "feedback": {"enabled": False},
            "features": features,
            "agents": {"enabled": bool(briefing.actions)},
            "mcp_servers": mcp_table(briefing, required=True, env_vars=["OCOMB_CHANNEL", "OCOMB_ORDERS"]),
            "projects": {str(briefing.honey): {"trust_level": "trusted" if attended else "untrusted"}},
        }
        if briefing.settings.model:
            config["model"] = briefing.settings.model
        if not briefing.settings.login:
            url = briefing.model_url + ("/v1" if briefing.api == "ollama" else "")
            gateway = {"name": "ocomb", "base_url": url, "env_key": "OCOMB_KEY", "wire_api": "responses"}
            config |= {"model_provider": "ocomb", "model_providers": {"ocomb": gateway}}
        if not attended:
            config["approval_policy"] = "never"
        requirements = {
            "allow_managed_hooks_only": True,
            "allowed_web_search_modes": ["disabled"],
            "features": {"hooks": True},
            "hooks": {"managed_dir": str(INCELL), **self.hooks("PreToolUse", "PostToolUse")},
        }
        files = {"managed_config.toml": config, "requirements.toml": requirements}
        return Setup(
            options=() if attended else ("exec", "--json", "--skip-git-repo-check", "--ignore-user-config"),
            env={"OCOMB_KEY": briefing.key},
            mounts=tuple(Data(tomlkit.dumps(t).encode(), Path("/etc/codex", n)) for n, t in files.items()),
        )

    def tool_call(self, tool: str, arguments: dict[str, Any], cwd: str = "", agent: str = "") -> ToolCall:
        call = super().tool_call(tool, arguments, cwd, agent)
        return (
            replace(call, subjects=patched_paths(arguments.get("command"))) if tool == "apply_patch" else call
        )

    async def converse(
        self, briefing: Briefing, stdin: StreamWriter, stdout: StreamReader, host: Host
    ) -> Outcome:
        stdin.close()
        outcome = Outcome()
        thread, before = _thread(briefing.session)
        total = before
        async for event in events(stdout, _Event):
            match event:
                case _Event(type="thread.started") if event.thread_id != thread:
                    thread, before, total = event.thread_id, Usage(), Usage()
                case _Event(type="item.completed", item=_Item(type="agent_message", text=text)):
                    host.progress("text", text)
                    outcome = replace(outcome, answer=text)
                case _Event(type="turn.failed"):
                    outcome = replace(outcome, error=event.error.message or "codex failed")
                case _Event(type="turn.completed", usage=used):
                    cached = min(used.cached_input_tokens, used.input_tokens)
                    total = Usage(used.input_tokens - cached, used.output_tokens, cached)
        spent = (max(now - then, 0) for now, then in zip(astuple(total), astuple(before), strict=True))
        session = thread and "_".join(map(str, (thread, *astuple(total))))
        return replace(outcome, session=session, usage=Usage(*spent))


def _thread(session: str) -> tuple[str, Usage]:
    """Codex reports all that a thread has ever used, so a session is `THREAD_INPUT_OUTPUT_CACHED`."""
    found = re.fullmatch(r"(.+)_(\d+)_(\d+)_(\d+)", session)
    return (found[1], Usage(*map(int, found.groups()[1:]))) if found else (session, Usage())
