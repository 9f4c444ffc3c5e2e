"""The command that an agent CLI runs before and after each tool call. Exit code 2 refuses."""

import json
import sys

from . import daemon


def main(bright: str) -> int:
    event = json.load(sys.stdin.buffer)
    arguments = event.get("tool_input") or {}
    result = None
    if event["hook_event_name"] not in ("PreToolUse", "BeforeTool"):
        result = event.get("tool_response", event.get("error"))
        result = result if isinstance(result, str) else json.dumps(result, ensure_ascii=False)
    try:
        daemon.gate(
            bright,
            event["tool_name"],
            arguments if isinstance(arguments, dict) else {"input": arguments},
            event.get("cwd") or "",
            event.get("agent_id") or "",
            result,
        )
    except daemon.Refused as refusal:
        print(refusal, file=sys.stderr)
        return 2
    return 0
