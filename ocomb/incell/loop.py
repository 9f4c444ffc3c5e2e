"""The built-in agent: ask the model, run the tool calls that pass the gate, and ask again.

It writes JSON lines: `{"text": …}` for what the model says, then `{"outcome": …}`.
"""

import json
import os
import signal
import sys
from collections.abc import Callable
from functools import partial
from http.client import HTTPException
from pathlib import Path
from typing import NamedTuple

from . import daemon, prompts, tools
from .model import Json, Model, ModelError
from .sieve import is_named

MOST_STEPS = 200
CHARACTERS_PER_TOKEN = 3
MANNER = (
    "You work unattended in the project folder {honey}. Nobody can answer a question. Use your tools, if you "
    "have any, until the work is done. Then say in a few lines what you did. A refusal by ocomb is final."
)
_STOPPED = "[the cycle was stopped before this call ended]"
_DROPPED = "[left out to save room]"


class Tool(NamedTuple):
    description: str
    schema: Json
    run: Callable[..., str]


def main(bright: str) -> int:
    orders = daemon.orders()
    model = Model(**orders["model"])
    memory = Path.home() / ".local/state/ocomb/session.json"
    messages = _recall(memory, orders["session"], orders["model"]["api"])
    session = orders["session"] if messages else os.urandom(16).hex()
    messages.append({"role": "user", "content": prompts.opening(orders, resumed=bool(messages))})
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        outcome = {"answer": _work(bright, orders, model, messages)}
    except (ModelError, OSError, KeyboardInterrupt) as error:
        outcome = {"error": str(error) or "it was stopped"}
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    memory.parent.mkdir(parents=True, exist_ok=True)
    record = {"version": 1, "session": session, "api": orders["model"]["api"], "messages": messages}
    memory.write_bytes(daemon.encode(record))
    _report(outcome={**outcome, "session": session, "usage": model.usage})
    return int("error" in outcome)


def _work(bright: str, orders: Json, model: Model, messages: list[Json]) -> str:
    offered = _offer(orders)
    schemas = [{"name": n, "description": t.description, "parameters": t.schema} for n, t in offered.items()]
    system = f"{MANNER.format(honey=orders['honey'])}\n\n{prompts.instructions(orders)}".strip()
    room = model.context * CHARACTERS_PER_TOKEN - len(system) - len(json.dumps(schemas))
    for _ in range(MOST_STEPS):
        if not fit(messages, room):
            raise ModelError(f"the work does not fit in {model.context} tokens: raise the bee's `context`")
        reply = model.reply([{"role": "system", "content": system}, *messages], schemas)
        if not reply["content"] and "tool_calls" not in reply and messages[-1]["role"] == "user":
            raise ModelError("the model's reply was empty: its server may have dropped a malformed tool call")
        # Every call has a result from the start, so that a conversation cut short can be resumed.
        calls = reply.get("tool_calls", [])
        results = [
            {"role": "tool", "tool_call_id": call.get("id", ""), "content": _STOPPED} for call in calls
        ]
        messages += [reply, *results]
        _report(text=reply["content"])
        if not calls:
            return str(reply["content"])
        for function, result in zip((call["function"] for call in calls), results, strict=True):
            result["content"] = _use(bright, offered, function["name"], function.get("arguments") or {})
    raise ModelError(f"the model gave no answer in {MOST_STEPS} steps")


def _use(bright: str, offered: dict[str, Tool], name: str, given: str | Json) -> str:
    """The result for the model. Its mistakes are results too, so that it can mend them."""
    try:
        arguments = json.loads(given) if isinstance(given, str) else given
    except ValueError as error:
        return f"error: the arguments are not JSON: {error}"
    try:
        daemon.gate(bright, name, arguments)
        if name not in offered:
            return f"error: there is no tool {name}"
        try:
            result = offered[name].run(**arguments)
        except (OSError, HTTPException, ValueError, TypeError, AttributeError) as error:
            result = f"error: {error}"
        daemon.gate(bright, name, arguments, result=result)
    except daemon.Refused as refusal:
        return str(refusal)
    return result or "[no output]"


def _offer(orders: Json) -> dict[str, Tool]:
    offered = {}
    for server, settings in orders["mcp"].items():
        from .mcp import Client

        client = Client(**settings)
        for tool in client.tools():
            run = partial(client.call, tool["name"])
            offered[f"mcp__{server}__{tool['name']}"] = Tool(
                tool.get("description", ""), tool["inputSchema"], run
            )
    for tool in orders["tools"]:
        offered[tool["name"]] = Tool(tool["description"], tool["schema"], partial(_from_daemon, tool["name"]))
    for action in orders["actions"]:
        for function in tools.BY_ACTION.get(action, ()):
            offered[function.__name__] = Tool(function.__doc__ or "", _schema(function), function)
    return {name: tool for name, tool in offered.items() if not is_named(name, orders["withheld"])}


def _from_daemon(name: str, /, **arguments: object) -> str:
    return daemon.call_tool(name, arguments)


def _schema(function: Callable[..., str]) -> Json:
    kinds = {name: kind for name, kind in function.__annotations__.items() if name != "return"}
    return {
        "type": "object",
        "properties": {
            name: {"type": "integer" if kind is int else "string"} for name, kind in kinds.items()
        },
        "required": list(kinds)[: len(kinds) - len(function.__defaults__ or ())],
    }


def fit(messages: list[Json], room: int) -> bool:
    """Shorten a conversation in place until it has `room` characters, and say whether that could be done.

    Earlier cycles go first, then old results, then old steps. The mission and the last step stay.
    """

    def starts(role: str) -> list[int]:
        return [index for index, message in enumerate(messages) if message["role"] == role]

    while len(json.dumps(messages, ensure_ascii=False)) > room:
        missions, steps = starts("user"), starts("assistant")
        if len(missions) > 1:
            del messages[: missions[1]]
        elif old := [
            i for i in starts("tool") if i < steps[-1] and len(messages[i]["content"]) > len(_DROPPED)
        ]:
            messages[old[0]]["content"] = _DROPPED
        elif len(steps) > 1:
            del messages[steps[0] : steps[1]]
        elif long := [i for i in starts("tool") if len(messages[i]["content"]) > 4 * len(_DROPPED)]:
            longest = max((messages[i] for i in long), key=lambda message: len(message["content"]))
            longest["content"] = longest["content"][: len(longest["content"]) // 2] + _DROPPED
        else:
            return False
    return True


def _recall(memory: Path, session: str, api: str) -> list[Json]:
    try:
        record = json.loads(memory.read_bytes())
        if (record["version"], record["session"], record["api"]) == (1, session, api):
            return list(record["messages"])
    except (OSError, ValueError, LookupError, TypeError):
        pass
    return []


def _report(**event: object) -> None:
    sys.stdout.buffer.write(daemon.encode(event))
    sys.stdout.buffer.flush()
