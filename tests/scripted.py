"""The far side of a model API: Anthropic, OpenAI (chat and responses), Gemini and Ollama, from a script.

    model.says(shell("echo hi > hello"), "done")     # a tool call, then an answer
    model.says(read("a"), "seen", to="ERRAND")       # for a conversation whose user text has that word

A turn is a text, a tool call, a list of calls, a `Failure`, or a function from the `Request` to one of
those. `shell`, `read`, `write`, `delegate` and `call` fit themselves to the tools that the bright offers.
Each reply costs INPUT_TOKENS and OUTPUT_TOKENS. A script that has run out answers "done".
"""

import json
import threading
from collections import deque
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from ocomb.incell.rehearsal import INPUT_TOKENS, OUTPUT_TOKENS, api_of, event_stream


@dataclass
class Request:
    path: str
    headers: dict
    body: dict

    @property
    def api(self):
        return "ollama" if "/api/" in self.path else api_of(self.path)

    @property
    def text(self):
        """The whole body, to search."""
        return json.dumps(self.body, ensure_ascii=False)

    @property
    def tools(self):
        """The names of the tools offered, a namespace's as `NAMESPACE.NAME`."""
        return list(_tool_names([*self.body.get("tools", []), *self._messages]))

    @property
    def user_text(self):
        said = []
        for message in self._messages:
            if message.get("role") == "user" or message.get("type") == "agent_message":
                content = message.get("content") or message.get("parts") or ""
                said += (
                    [content]
                    if isinstance(content, str)
                    else [part.get("text") or part.get("encrypted_content", "") for part in content]
                )
        return "\n".join(said)

    @property
    def _messages(self):
        return self.body.get("messages") or self.body.get("input") or self.body.get("contents") or []


def _tool_names(entries, prefix=""):
    for entry in entries:
        if group := entry.get("functionDeclarations") or entry.get("tools"):
            namespace = entry.get("name", "functions")
            yield from _tool_names(group, "" if namespace == "functions" else f"{namespace}.")
        elif not {"role", "call_id"} & entry.keys():
            yield prefix + (
                entry.get("function", entry).get("name") or entry.get("type") or next(iter(entry))
            )


@dataclass
class Failure:
    status: int
    headers: dict = field(default_factory=dict)


def _first_offered(**choices):
    def choose(request):
        for name, arguments in choices.items():
            for offered in request.tools:
                if offered.rpartition(".")[2] == name:
                    return (offered, arguments)
        return f"none of {list(choices)} is offered"

    return choose


def _in_code_mode(tool, argument):
    return {"input": f"text(await tools.{tool}({json.dumps(argument)}))"}


def shell(command):
    return _first_offered(
        Bash={"command": command},
        bash={"command": command, "description": "run"},
        run_shell_command={"command": command},
        shell={"command": command},
        exec_command={"cmd": command},
        exec=_in_code_mode("exec_command", {"cmd": command}),
    )


def read(path):
    path = str(path)
    return _first_offered(
        Read={"file_path": path},
        read_file={"file_path": path},
        read={"filePath": path},
        exec_command={"cmd": f"cat {path}"},
        exec=_in_code_mode("exec_command", {"cmd": f"cat {path}"}),
    )


def write(path, content):
    path = str(path)
    added = "".join(f"+{line}\n" for line in content.splitlines())
    patch = f"*** Begin Patch\n*** Add File: {path}\n{added}*** End Patch"
    return _first_offered(
        Write={"file_path": path, "content": content},
        write_file={"file_path": path, "content": content},
        write={"filePath": path, "content": content},
        apply_patch={"input": patch},
        exec=_in_code_mode("apply_patch", patch),
    )


def delegate(prompt):
    """Start a sub-agent. Codex must then be told to `call("wait_agent")`."""
    errand = {"description": "errand", "prompt": prompt}
    return _first_offered(
        Agent={**errand, "subagent_type": "general-purpose", "run_in_background": False},
        task={**errand, "subagent_type": "general"},
        invoke_agent={"agent_name": "generalist", "prompt": prompt},
        spawn_agent={"task_name": "errand", "message": prompt, "fork_turns": "none"},
    )


def call(tool, server="ocomb", /, **arguments):
    """Any tool, under the name that this bright gives to a tool of that MCP server."""

    def choose(request):
        names = (
            f"mcp__{server}__{tool}",
            f"mcp__{server}.{tool}",
            f"mcp_{server}_{tool}",
            f"{server}_{tool}",
        )
        for offered in request.tools:
            if offered in names or offered.rpartition(".")[2] == tool:
                return (offered, arguments)
        if "exec" in request.tools:
            return ("exec", _in_code_mode(names[0], arguments))
        return (tool, arguments)

    return choose


class ScriptedModel:
    """`url` is a provider's for every API but OpenAI's, which takes `url + "/v1"`."""

    def __init__(self):
        self.requests = []
        self.capabilities = ["completion", "tools"]
        self._scripts = {"": deque()}
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.model = self
        self.port = self._server.server_port
        self.url = f"http://127.0.0.1:{self.port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def says(self, *turns, to=""):
        self._scripts.setdefault(to, deque()).extend(turns)

    def next_turn(self, request):
        self.requests.append(request)
        said = request.user_text
        script = self._scripts[max(self._scripts, key=lambda word: said.rfind(word) + 1 if word else 0.5)]
        turn = script.popleft() if script else "done"
        while callable(turn):
            turn = turn(request)
        if isinstance(turn, tuple):
            return [turn]
        return [one(request) if callable(one) else one for one in turn] if isinstance(turn, list) else turn


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        model = self.server.model
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Request(self.path, headers, json.loads(self._body()))
        if self.path.endswith("/api/show"):
            return self._send({"capabilities": model.capabilities})
        if "count_tokens" in self.path or "countTokens" in self.path:
            return self._send({"input_tokens": INPUT_TOKENS, "totalTokens": INPUT_TOKENS})
        turn = model.next_turn(request)
        if isinstance(turn, Failure):
            error = {"type": "api_error", "code": turn.status, "message": f"scripted {turn.status}"}
            return self._send({"type": "error", "error": error}, turn.status, turn.headers)
        if request.api != "ollama" and (request.body.get("stream") or "alt=sse" in self.path):
            return self._send(event_stream(request.api, turn), headers={"Content-Type": "text/event-stream"})
        return self._send(_whole_reply(request.api, turn))

    def _body(self):
        if "Content-Length" in self.headers:
            return self.rfile.read(int(self.headers["Content-Length"]))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def _send(self, body, status=200, headers=None):
        body = body if isinstance(body, bytes) else json.dumps(body).encode() + b"\n"
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", **(headers or {})}.items():
            self.send_header(name, str(value))
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def _whole_reply(api, turn):
    if api == "ollama":
        message = {"role": "assistant", "content": turn if isinstance(turn, str) else ""}
        if not isinstance(turn, str):
            message["tool_calls"] = [{"function": {"name": name, "arguments": given}} for name, given in turn]
        return {
            "message": message,
            "done": True,
            "prompt_eval_count": INPUT_TOKENS,
            "eval_count": OUTPUT_TOKENS,
        }
    lines = event_stream(api, turn).decode().splitlines()
    events = [json.loads(line.removeprefix("data: ")) for line in lines if line.startswith("data: {")]
    if api == "chat":
        choice = {**events[1]["choices"][0], "message": events[0]["choices"][0]["delta"]}
        return {"choices": [choice], "usage": events[1]["usage"]}
    if api == "responses":
        output = [event["item"] for event in events if event["type"] == "response.output_item.done"]
        return {**events[-1]["response"], "output": output}
    if api == "anthropic":
        if isinstance(turn, str):
            content = [{"type": "text", "text": turn}]
        else:
            starts = (event["content_block"] for event in events if "content_block" in event)
            content = [{**block, "input": given} for block, (_, given) in zip(starts, turn, strict=True)]
        usage = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS}
        return {**events[0]["message"], **events[-2]["delta"], "content": content, "usage": usage}
    return events[0]


@pytest.fixture
def model():
    with ScriptedModel() as scripted:
        yield scripted
