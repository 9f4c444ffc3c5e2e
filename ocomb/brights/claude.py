"""Claude Code. Unattended, its gate is a callback on its standard input and output, which fails closed.

Its permission prompts would miss reads and sub-agents, and `--bare` would switch the callback off.
"""

from asyncio import StreamReader, StreamWriter
from contextlib import suppress
from typing import ClassVar

import msgspec
from msgspec import Struct

from ocomb.brights import channel
from ocomb.brights.bright import GIVEN, Briefing, Count, Host, Outcome, Session, ToolTable, Usage
from ocomb.brights.lines import LONGEST_EVENT, MOST_BRACKETS, events
from ocomb.brights.programs import Install
from ocomb.brights.vendor import HOOK_SECONDS, Course, Json, Setup, VendorCli, mcp_table
from ocomb.propolis.mounts import Data

_HOOKS = ("PreToolUse", "PostToolUse", "PostToolUseFailure")
_CALLBACK = [{"matcher": None, "hookCallbackIds": ["gate"], "timeout": HOOK_SECONDS}]
_INTERRUPT = {"subtype": "interrupt"}
_QUIET = {
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL": "1",
    "DISABLE_AUTOUPDATER": "1",
    "DISABLE_INSTALLATION_CHECKS": "1",
}


class _Tokens(Struct, frozen=True, rename="camel"):
    input_tokens: Count = 0
    output_tokens: Count = 0
    cache_read_input_tokens: Count = 0
    cache_creation_input_tokens: Count = 0


class _Block(Struct, frozen=True):
    text: str = ""


class _Message(Struct, frozen=True):
    content: list[_Block] | str = ""


class _Event(Struct, frozen=True):
    type: str
    session_id: Session = ""
    request_id: str = ""
    request: Json = {}
    message: _Message = _Message()
    parent_tool_use_id: str | None = None
    error_status: int | None = None
    is_error: bool = False
    result: str = ""
    errors: list[str] = []
    model_usage_since_last_result: dict[str, _Tokens] = {}


class ClaudeCode(VendorCli):
    name = "claude-code"
    provider = "anthropic"
    install = Install("claude", "@anthropic-ai/claude-code", "@anthropic-ai/claude-code-linux-{cpu}/claude")
    sign_in = ("auth", "login")
    login_hosts = ("api.anthropic.com", "claude.ai", "claude.com", "platform.claude.com")
    tools: ClassVar[ToolTable] = {
        "Bash": ("shell", "command"),
        "Read": ("read", "file_path"),
        "Glob": ("read", "path"),
        "Grep": ("read", "path"),
        "Edit": ("write", "file_path"),
        "Write": ("write", "file_path"),
        "NotebookEdit": ("write", "notebook_path"),
        "WebFetch": ("net", "url"),
        "Agent": ("other",),
        "Monitor": ("shell", "command"),
        "WebSearch": ("net",),
    }
    course = Course(
        resume=("--resume",),
        begun='"subtype":"init"',
        instructions=".claude/ocomb.md",
        shell_tool=("Bash", "command"),
        greeting={
            "type": "control_request",
            "request_id": "greeting",
            "request": {
                "subtype": "initialize",
                "hooks": dict.fromkeys(_HOOKS, _CALLBACK),
            },
        },
    )

    def setup(self, briefing: Briefing, *, attended: bool) -> Setup:
        env = dict(_QUIET)
        if not briefing.settings.login:
            env |= {"ANTHROPIC_BASE_URL": briefing.model_url, "ANTHROPIC_API_KEY": briefing.key}
        if briefing.settings.model:
            env["ANTHROPIC_MODEL"] = briefing.settings.model
        servers = Data(msgspec.json.encode({"mcpServers": mcp_table(briefing)}), GIVEN / "mcp.json")
        if attended:
            return self._attended(briefing, env, servers)
        # Monitor outlives a turn, and a search runs at the provider, out of the proxy's sight.
        tools = [
            tool for tool in self.tools_for(briefing, offered=True) if tool not in ("Monitor", "WebSearch")
        ]
        # fmt: off
        options = (
            "--print", "--verbose", "--input-format=stream-json", "--output-format=stream-json",
            "--permission-prompt-tool=stdio", "--permission-mode=manual",
            "--setting-sources=", "--strict-mcp-config", "--mcp-config", str(servers.target),
            "--append-system-prompt-file", f"~/{self.course.instructions}",
            "--system-prompt-snapshot=off", f"--tools={','.join(tools)}",
        )
        # fmt: on
        env |= {"CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "1", "CLAUDE_CODE_DISABLE_AUTO_MEMORY": "1"}
        env["ENABLE_TOOL_SEARCH"] = "false"
        return Setup(options=options, env=env, mounts=(servers,))

    def _attended(self, briefing: Briefing, env: dict[str, str], servers: Data) -> Setup:
        settings = {
            "hooks": self.hooks(*_HOOKS),
            "disableAllHooks": False,
            "permissions": {"deny": self.tools_for(briefing, offered=False)},
            "skipWebFetchPreflight": True,
        }
        given = Data(msgspec.json.encode(settings), GIVEN / "settings.json")
        answered = {
            "hasCompletedOnboarding": True,
            "customApiKeyResponses": {"approved": [briefing.key[-20:]], "rejected": []},
            "projects": {str(briefing.honey): {"hasTrustDialogAccepted": True}},
        }
        return Setup(
            options=("--mcp-config", str(servers.target), "--settings", str(given.target)),
            env=env,
            mounts=(servers, given),
            amend={".claude.json": answered},
        )

    async def converse(
        self, briefing: Briefing, stdin: StreamWriter, stdout: StreamReader, host: Host
    ) -> Outcome:
        session, error, result = briefing.session, "", _Event("result")
        async with channel.Desk() as desk:
            async for event in events(stdout, _Event):
                if event is None:
                    # It may have been a question, and Claude Code would wait for the answer.
                    error = (
                        f"claude wrote a line past {LONGEST_EVENT >> 20} MiB or {MOST_BRACKETS:,} brackets"
                    )
                    stdin.close()
                elif event.type == "control_request":
                    await desk.room()
                    desk.start(_respond(event, stdin, host))
                elif event.error_status == 401 and not (error or briefing.settings.login):
                    # It would try again for three minutes, and the key will not have changed.
                    error = "the model's API answered 401"
                    _send(stdin, {"type": "control_request", "request_id": "stop", "request": _INTERRUPT})
                elif event.type == "system":
                    session = event.session_id or session
                elif event.type == "assistant" and not event.parent_tool_use_id:
                    for block in event.message.content:
                        if isinstance(block, _Block) and block.text:
                            host.progress("text", block.text)
                elif event.type == "result":
                    result = event
                    stdin.close()
        stdin.close()
        usage = sum(map(_usage, result.model_usage_since_last_result.values()), Usage())
        if result.is_error:
            error = error or result.result or "; ".join(result.errors) or "claude failed"
        return Outcome(answer="" if error else result.result, error=error, session=session, usage=usage)


def _usage(tokens: _Tokens) -> Usage:
    fresh = tokens.input_tokens + tokens.cache_creation_input_tokens
    return Usage(fresh, tokens.output_tokens, tokens.cache_read_input_tokens)


async def _respond(event: _Event, stdin: StreamWriter, host: Host) -> None:
    def send(decision: Json) -> None:
        response = {"subtype": "success", "request_id": event.request_id, "response": decision}
        _send(stdin, {"type": "control_response", "response": response})

    try:
        send(await _decide(event, host))
    except (msgspec.ValidationError, RecursionError) as error:
        reason = f"refused by ocomb: malformed request: {error}"
        send({"behavior": "deny", "message": reason, "decision": "block", "reason": reason})
    with suppress(ConnectionError):
        await stdin.drain()


def _send(stdin: StreamWriter, message: Json) -> None:
    if not stdin.is_closing():
        stdin.write(msgspec.json.encode(message) + b"\n")


async def _decide(event: _Event, host: Host) -> Json:
    if event.request.get("subtype") == "can_use_tool":
        # Claude Code asks again about what it holds sensitive, and whenever the callback has failed.
        call = {"tool": event.request.get("tool_name"), "arguments": event.request.get("input")}
        answer = await channel.answer(msgspec.convert({"bright": "claude-code", **call}, channel.Gate), host)
        allowed = {"behavior": "allow", "updatedInput": call["arguments"]}
        return allowed if answer.ok else {"behavior": "deny", "message": answer.text}
    hook = msgspec.convert(event.request.get("input"), channel.HookEvent)
    answer = await channel.answer(hook.as_gate("claude-code"), host)
    if hook.is_before:
        decision = {
            "permissionDecision": "allow" if answer.ok else "deny",
            "permissionDecisionReason": answer.text,
        }
        return {"hookSpecificOutput": {"hookEventName": "PreToolUse", **decision}}
    if answer.ok:
        return {}
    withheld = {
        "hookEventName": hook.hook_event_name,
        "additionalContext": answer.text,
        "updatedToolOutput": _emptied(hook.tool_response),
    }
    return {"hookSpecificOutput": withheld}


def _emptied(result: object) -> object:
    """A tool's result with nothing in it. Claude Code ignores a replacement of another shape."""
    if isinstance(result, dict):
        return {
            key: value if key in ("type", "mode", "status") else _emptied(value)
            for key, value in result.items()
        }
    return type(result)() if isinstance(result, str | list) else result
