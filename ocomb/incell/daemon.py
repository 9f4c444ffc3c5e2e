"""The daemon, as a cell sees it: the orders that it left, and the channel on which it answers."""

import json
import os
import socket
from typing import Any

from .hook import LONGEST_RESULT


class Refused(Exception):
    """The daemon said no, or could not be asked."""


def orders() -> dict[str, Any]:
    with open(os.environ["OCOMB_ORDERS"], "rb") as file:
        found: dict[str, Any] = json.load(file)
    return found


def encode(message: object) -> bytes:
    """One line of JSON. Half a surrogate pair, which strict parsers refuse, becomes a question mark."""
    return json.dumps(message, ensure_ascii=False).encode(errors="replace") + b"\n"


def gate(bright: str, tool: str, arguments: object, result: str | None = None) -> None:
    """Raise Refused unless the call may run or, given its `result`, unless the model may have that."""
    call = {"bright": bright, "tool": tool, "arguments": arguments}
    _ask({"ask": "gate", **call, "result": result and result[:LONGEST_RESULT]})


def call_tool(name: str, arguments: object) -> str:
    return _ask({"ask": "tool", "name": name, "arguments": arguments})


def _ask(request: object) -> str:
    try:
        with socket.socket(socket.AF_UNIX) as channel:
            channel.connect("\0" + os.environ["OCOMB_CHANNEL"])
            channel.sendall(encode(request))
            with channel.makefile("rb") as answers:
                answer = json.loads(answers.readline())
    except (KeyError, OSError, ValueError):
        raise Refused("refused by ocomb: the daemon did not answer") from None
    if not answer["ok"]:
        raise Refused(answer["text"])
    return str(answer["text"])
