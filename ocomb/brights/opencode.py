"""OpenCode. Its gate is the plugin `incell/opencode.js`."""

import posixpath
from asyncio import StreamReader, StreamWriter
from typing import Any, ClassVar

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from ocomb.brights.bright import INCELL, Briefing, Count, Host, Outcome, Session, ToolTable, Usage
from ocomb.brights.lines import events
from ocomb.brights.programs import Install
from ocomb.brights.vendor import Course, Json, Setup, VendorCli, mcp_servers, patched_paths
from ocomb.hive.calls import ToolCall

_GATE = {"plugin": [(INCELL / "opencode.js").as_uri()]}
_QUIET = ("AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD")
# OpenCode installs its library for plugins before it loads one, network or not. Ours needs none.
_NOTHING_TO_INSTALL: dict[str, Json] = {
    ".config/opencode/node_modules/.package-lock.json": {},
    ".config/opencode/package-lock.json": {"packages": {"": {"dependencies": {"@opencode-ai/plugin": "*"}}}},
}
# OpenCode's name for each API's maker, whose models it knows, and the path that its client leaves out.
_MAKERS = {
    "anthropic": ("anthropic", "/v1"),
    "gemini": ("google", "/v1beta"),
    "openai": ("openai", ""),
    "ollama": ("", "/v1"),
}


class _Cache(Struct, frozen=True):
    read: Count = 0
    write: Count = 0


class _Tokens(Struct, frozen=True):
    input: Count = 0
    output: Count = 0
    reasoning: Count = 0
    cache: _Cache = _Cache()


class _Part(Struct, frozen=True):
    text: str = ""
    tokens: _Tokens = _Tokens()


class _Detail(Struct, frozen=True):
    message: str = ""


class _Error(Struct, frozen=True):
    name: str = "opencode failed"
    data: _Detail = _Detail()


class _Event(Struct, frozen=True):
    type: str
    session: Session = field(default="", name="sessionID")
    part: _Part = _Part()
    error: _Error = _Error()


class OpenCode(VendorCli):
    name = "opencode"
    provider = "anthropic"
    install = Install("opencode", "opencode-ai", "opencode-linux-{cpu}/bin/opencode")
    sign_in = ("auth", "login")
    login_hosts = ("opencode.ai", "auth.openai.com", "chatgpt.com")
    tools: ClassVar[ToolTable] = {
        "bash": ("shell", "command"),
        "read": ("read", "filePath"),
        "glob": ("read", "path"),
        "grep": ("read", "path"),
        "edit": ("write", "filePath"),
        "write": ("write", "filePath"),
        "apply_patch": ("write",),
        "webfetch": ("net", "url"),
        "websearch": ("net",),
    }
    course = Course(
        resume=("--session",),
        begun='"sessionID"',
        instructions=".local/state/opencode/ocomb.md",
        shell_tool=("bash", "command"),
    )

    def setup(self, briefing: Briefing, *, attended: bool) -> Setup:
        permission = dict.fromkeys(self.tools_for(briefing, offered=False), "deny")
        if not briefing.actions:
            permission |= dict.fromkeys(("skill", "task", "todowrite"), "deny")
        servers = {
            name: {"type": "local", "command": server.command, "environment": server.env}
            for name, server in mcp_servers(briefing).items()
        }
        config: Json = {
            "share": "disabled",
            **_GATE,
            "enabled_providers": [],
            "permission": permission,
            "mcp": servers,
        }
        env = {f"OPENCODE_DISABLE_{what}": "1" for what in _QUIET}
        if not attended:
            config |= {"instructions": [f"~/{self.course.instructions}"], "snapshot": False}
            config |= {
                "permission": {"*": "allow", "question": "deny"} | permission,
                "formatter": False,
                "lsp": False,
            }
            env |= {"OPENCODE_DISABLE_PROJECT_CONFIG": "1", "OPENCODE_DISABLE_CLAUDE_CODE": "1"}
        return Setup(
            options=() if attended else ("run", "--format=json", "--title=ocomb"),
            env=env | {"OPENCODE_CONFIG_CONTENT": msgspec.json.encode(config).decode()},
            amend=_NOTHING_TO_INSTALL,
            replace={} if attended else {".config/opencode/opencode.json": _GATE},
            plugin={"alone": not attended, "config": _model(briefing)},
        )

    def tool_call(self, tool: str, arguments: dict[str, Any], cwd: str = "", agent: str = "") -> ToolCall:
        call = super().tool_call(tool, arguments, cwd, agent)
        if tool == "apply_patch":
            return replace(call, subjects=patched_paths(arguments.get("patchText")))
        if tool == "bash" and arguments.get("workdir"):
            return replace(call, cwd=posixpath.join(cwd, str(arguments["workdir"])))
        return call

    async def converse(
        self, briefing: Briefing, stdin: StreamWriter, stdout: StreamReader, host: Host
    ) -> Outcome:
        stdin.close()
        outcome = Outcome(session=briefing.session)
        async for event in events(stdout, _Event):
            match event:
                case _Event(type="step_start"):
                    outcome = replace(outcome, session=event.session)
                case _Event(type="text"):
                    host.progress("text", event.part.text)
                    outcome = replace(outcome, answer=event.part.text)
                case _Event(type="step_finish", part=_Part(tokens=used)):
                    step = Usage(used.input + used.cache.write, used.output + used.reasoning, used.cache.read)
                    outcome = replace(outcome, usage=outcome.usage + step)
                case _Event(type="error"):
                    outcome = replace(
                        outcome, error=event.error.data.message or event.error.name, session=event.session
                    )
        return outcome


def _model(briefing: Briefing) -> Json:
    """The settings without which OpenCode has no provider."""
    model = briefing.settings.model
    if briefing.settings.login:
        return {"enabled_providers": None} | ({"model": model} if model else {})
    maker, path = _MAKERS[briefing.api]
    provider: Json = {"options": {"baseURL": briefing.model_url + path, "apiKey": briefing.key}}
    if not maker or (maker == "openai" and briefing.settings.provider != "openai"):
        maker, provider["npm"] = "ocomb", "@ai-sdk/openai-compatible"
    chosen = {"model": f"{maker}/{model}"} if model else {}
    provider["models"] = {model: {}} if model else {}
    return {"enabled_providers": [maker], "provider": {maker: provider}, **chosen}
