"""Run an MCP server, and keep the tools of inactive capabilities off its list."""

import json
import re
import subprocess
import sys
from collections.abc import Iterable
from fnmatch import fnmatchcase


def common_name(tool: str) -> str:
    """`SERVER_TOOL`, however a bright spells it. ocomb's own tools go by their bare names."""
    return re.sub(r"^(mcp_+(?=[a-z0-9]))?(ocomb_+(?=[a-z]))?", "", tool.lower()).replace("__", "_")


def is_named(tool: str, globs: Iterable[str]) -> bool:
    return any(fnmatchcase(tool, glob) or fnmatchcase(common_name(tool), common_name(glob)) for glob in globs)


def main(name: str, withheld: str, *command: str) -> int:
    globs = json.loads(withheld)
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        for line in server.stdout or ():
            sys.stdout.buffer.write(_sifted(line, name, globs))
            sys.stdout.buffer.flush()
    return server.returncode


def _sifted(line: bytes, server: str, globs: list[str]) -> bytes:
    try:
        message = json.loads(line)
        tools = message["result"]["tools"]
        tools[:] = [tool for tool in tools if not is_named(f"mcp__{server}__{tool['name']}", globs)]
    except (ValueError, LookupError, TypeError):
        return line
    return json.dumps(message).encode() + b"\n"
