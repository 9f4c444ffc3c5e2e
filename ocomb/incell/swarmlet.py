"""What a swarmlet gets from `import swarmlet`. Whatever it prints is its answer."""

import os
import runpy
import sys

from . import daemon
from .daemon import Refused

__all__ = ["Refused", "ask", "call", "instructions", "mission", "tools"]


def mission() -> str:
    """The message that this cycle was started with."""
    return str(daemon.orders()["prompt"])


def instructions() -> str:
    """The bee's beacons."""
    return str(daemon.orders()["instructions"])


def tools() -> dict[str, str]:
    """What each of the daemon's tools does, by name."""
    return {tool["name"]: tool["description"] for tool in daemon.orders()["tools"]}


def call(tool: str, /, **arguments: object) -> str:
    """Use one of the daemon's tools. Raises Refused."""
    daemon.gate("command", tool, arguments)
    result = daemon.call_tool(tool, arguments)
    daemon.gate("command", tool, arguments, result=result)
    return result


def ask(prompt: str, *, system: str = "") -> str:
    """The answer of the bee's model, which is given no tools. Raises Refused."""
    from .model import Model, ModelError

    messages = [{"role": "system", "content": system}] if system else []
    try:
        reply = Model(**daemon.orders()["model"]).reply([*messages, {"role": "user", "content": prompt}])
    except ModelError as error:
        raise Refused(str(error)) from None
    return str(reply["content"])


def main(script: str, *arguments: str) -> None:
    sys.modules["swarmlet"] = sys.modules[__name__]
    sys.argv = [script, *arguments]
    sys.path.insert(0, os.path.dirname(script))
    runpy.run_path(script, run_name="__main__")
