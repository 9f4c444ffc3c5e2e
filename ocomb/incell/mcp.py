"""The Model Context Protocol over standard input and output: tools, and nothing else.

`main` serves the daemon's tools to an agent CLI. `Client` gives the built-in loop a bee's own servers.
"""

import json
import os
import subprocess
import sys
from typing import Any

from . import daemon

VERSION = "2025-06-18"
IDENTITY = {"name": "ocomb", "version": "1"}


def main() -> int:
    for line in sys.stdin.buffer:
        request = json.loads(line)
        if "id" in request and "method" in request:
            reply = _reply(request["method"], request.get("params") or {})
            sys.stdout.buffer.write(daemon.encode({"jsonrpc": "2.0", "id": request["id"], **reply}))
            sys.stdout.buffer.flush()
    return 0


def _reply(method: str, params: dict[str, Any]) -> dict[str, Any]:
    if method == "initialize":
        return {"result": {"protocolVersion": VERSION, "capabilities": {"tools": {}}, "serverInfo": IDENTITY}}
    if method == "ping":
        return {"result": {}}
    if method == "tools/list":
        tools = [
            {"name": tool["name"], "description": tool["description"], "inputSchema": tool["schema"]}
            for tool in daemon.orders()["tools"]
        ]
        return {"result": {"tools": tools}}
    if method == "tools/call":
        try:
            text, failed = daemon.call_tool(params["name"], params.get("arguments") or {}), False
        except daemon.Refused as refusal:
            text, failed = str(refusal), True
        return {"result": {"content": [{"type": "text", "text": text}], "isError": failed}}
    return {"error": {"code": -32601, "message": f"no method {method}"}}


class Client:
    """A server that fails raises OSError. It ends with this process, when its input closes."""

    def __init__(self, command: list[str], env: dict[str, str]) -> None:
        self._name = command[0]
        self._server = subprocess.Popen(
            command, env={**os.environ, **env}, stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        self._id = 0
        self._request("initialize", protocolVersion=VERSION, capabilities={}, clientInfo=IDENTITY)
        self._send(method="notifications/initialized")

    def tools(self) -> list[dict[str, Any]]:
        page = self._request("tools/list")
        tools: list[dict[str, Any]] = page["tools"]
        while cursor := page.get("nextCursor"):
            page = self._request("tools/list", cursor=cursor)
            tools += page["tools"]
        return tools

    def call(self, name: str, /, **arguments: object) -> str:
        content = self._request("tools/call", name=name, arguments=arguments).get("content", [])
        return "\n".join(part.get("text", f"[{part['type']}]") for part in content)

    def _send(self, **message: object) -> None:
        assert self._server.stdin
        self._server.stdin.write(daemon.encode({"jsonrpc": "2.0", **message}))
        self._server.stdin.flush()

    def _request(self, method: str, **params: object) -> Any:
        assert self._server.stdout
        self._id += 1
        self._send(id=self._id, method=method, params=params)
        for line in self._server.stdout:
            message = json.loads(line) if line.startswith(b"{") else {}
            if "method" in message and "id" in message:
                self._send(id=message["id"], result={})  # A ping: this client offers nothing else.
            elif message.get("id") == self._id:
                if "error" in message:
                    raise OSError(f"{self._name}: {message['error']['message']}")
                return message["result"]
        raise OSError(f"the MCP server {self._name} ended")
