"""Gemini CLI. Its gate is a hook in HOME's settings: it ignores system settings that root does not own."""

import posixpath
import re
from asyncio import StreamReader, StreamWriter
from typing import Any, ClassVar

from msgspec import Struct
from msgspec.structs import replace

from ocomb.brights.bright import GIVEN, Briefing, Count, Host, Launch, Outcome, Session, ToolTable, Usage
from ocomb.brights.lines import LONGEST_ANSWER, events
from ocomb.brights.programs import Install
from ocomb.brights.vendor import HOOK_SECONDS, Course, Json, Setup, VendorCli, mcp_servers, mcp_table
from ocomb.hive.calls import ToolCall

# Tools that act on nothing by themselves. `update_topic` stays, or it would send an empty group of tools.
_AIDS = (
    "activate_skill",
    "enter_plan_mode",
    "invoke_agent",
    "list_background_processes",
    "read_background_output",
    "write_todos",
)


class _Stats(Struct, frozen=True):
    input_tokens: Count = 0
    output_tokens: Count = 0
    cached: Count = 0


class _Error(Struct, frozen=True):
    message: str = ""


class _Event(Struct, frozen=True):
    type: str
    session_id: Session = ""
    role: str = ""
    content: str = ""
    status: str = ""
    error: _Error = _Error()
    stats: _Stats = _Stats()


class Gemini(VendorCli):
    name = "gemini"
    provider = "gemini"
    install = Install("gemini", "@google/gemini-cli")
    sign_in = ()
    login_hosts = ("oauth2.googleapis.com", "www.googleapis.com", "cloudcode-pa.googleapis.com")
    tools: ClassVar[ToolTable] = {
        "run_shell_command": ("shell", "command"),
        "read_file": ("read", "file_path"),
        "read_many_files": ("read", "include"),
        "list_directory": ("read", "dir_path"),
        "glob": ("read", "dir_path"),
        "grep_search": ("read", "dir_path"),
        "write_file": ("write", "file_path"),
        "replace": ("write", "file_path"),
        "web_fetch": ("net",),
    }
    course = Course(
        resume=("--resume",),
        begun='"type":"init"',
        instructions=".gemini/OCOMB.md",
        shell_tool=("run_shell_command", "command"),
        warned=False,  # At SIGTERM it erases the turn from its session.
    )

    def launch(self, briefing: Briefing) -> Launch:
        # It would take @word for a file, and read it without asking the gate.
        if "@" in briefing.prompt + briefing.history:
            briefing = replace(
                briefing,
                prompt=briefing.prompt.replace("@", r"\@"),
                history=briefing.history.replace("@", r"\@"),
                instructions=f"{briefing.instructions}\n\nIn the user's messages, \\@ stands for @.",
            )
        return super().launch(briefing)

    def setup(self, briefing: Briefing, *, attended: bool) -> Setup:
        login = briefing.settings.login
        settings: Json = {
            "security": {"auth": {"selectedType": "oauth-personal" if login else "gemini-api-key"}},
            "privacy": {"usageStatisticsEnabled": False},
            "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
            "tools": {"exclude": sorted({*self.tools_for(briefing, offered=False), "google_web_search"})},
            "mcpServers": mcp_table(briefing),
            "hooksConfig": {"enabled": True, "notifications": False},
            "hooks": self.hooks("BeforeTool", "AfterTool", timeout=HOOK_SECONDS * 1000),
        }
        env = {"NO_BROWSER": "true"}
        if not login:
            env |= {"GOOGLE_GEMINI_BASE_URL": briefing.model_url, "GEMINI_API_KEY": briefing.key}
        if attended:
            env |= {"GEMINI_MODEL": briefing.settings.model} if briefing.settings.model else {}
            return Setup(options=("--skip-trust",), env=env, amend={".gemini/settings.json": settings})
        # With no model named, a second one is asked which to use, before each turn.
        model = f"--model={briefing.settings.model or 'pro'}"
        options = ("--output-format=stream-json", "--yolo", "--skip-trust", "--extensions=none", model)
        settings |= {
            "context": {"fileName": ["OCOMB.md", "GEMINI.md"], "includeDirectories": [str(GIVEN)]},
            "advanced": {"ignoreLocalEnv": True},
            "mcp": {"allowed": [*mcp_servers(briefing), "ocomb"]},
        }
        if not briefing.actions:
            settings["tools"]["exclude"] += _AIDS
        env["GEMINI_CLI_NO_RELAUNCH"] = "true"
        return Setup(options=options, env=env, replace={".gemini/settings.json": settings})

    def tool_call(self, tool: str, arguments: dict[str, Any], cwd: str = "", agent: str = "") -> ToolCall:
        call = super().tool_call(tool, arguments, cwd, agent)
        if tool == "web_fetch":
            return replace(
                call, subjects=tuple(re.findall(r"(?i)https?://\S+", " ".join(map(str, arguments.values()))))
            )
        if tool == "run_shell_command" and arguments.get("dir_path"):
            return replace(call, cwd=posixpath.join(cwd, str(arguments["dir_path"])))
        return call

    async def converse(
        self, briefing: Briefing, stdin: StreamWriter, stdout: StreamReader, host: Host
    ) -> Outcome:
        stdin.close()
        outcome, said = Outcome(session=briefing.session), ""
        async for event in events(stdout, _Event):
            if said and event and event.type in ("tool_use", "result"):
                host.progress("text", said)
            match event:
                case _Event(type="init"):
                    outcome = replace(outcome, session=event.session_id)
                case _Event(type="message", role="assistant") if len(said) < LONGEST_ANSWER:
                    said += event.content
                case _Event(type="tool_use"):
                    said = ""
                case _Event(type="result", stats=stats):
                    usage = Usage(
                        max(stats.input_tokens - stats.cached, 0), stats.output_tokens, stats.cached
                    )
                    error = "" if event.status == "success" else event.error.message or "gemini failed"
                    outcome, said = replace(outcome, answer=said, error=error, usage=usage), ""
        return outcome
