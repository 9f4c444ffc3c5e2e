"""Takes out of a model request whatever would have the provider reach the network for a cell.

A provider's search, fetch, MCP client and code runner all work where the egress service cannot see
them. Tools stay only if they are known to run in the cell, so a kind invented tomorrow is removed.
Keys are compared without case or underscores, since Gemini and Ollama accept either spelling.
"""

import re
from typing import Any

from ocomb.gateway.access import Denied

Json = dict[str, Any]

_LOCAL_TOOL = re.compile(
    r"function|custom|namespace|local_shell|apply_patch|tool_search|computer(_use_preview)?"
    r"|(bash|text_editor|computer|memory|tool_search_tool_regex|tool_search_tool_bm25)_\d+"
)
# A tool with no type is either one that the cell defines, or Gemini's, where each field is a tool.
_LOCAL_FIELD = re.compile(
    r"name|description|function(declarations)?|input(schema|examples)|cachecontrol|strict|deferloading"
    r"|eagerinputstreaming"
)
_REMOTE_TOOL = re.compile(r"(web_search|web_fetch|code_execution)(_preview)?[_\d]*|mcp(_toolset)?")
# Fields that switch on a provider's own tools: mcp_servers, web_search_options, plugins and their like.
_REMOTE_FIELD = re.compile(r"search|web|mcp|plugin|container|grounding|connector|datasource|preset")
_SEARCHING_MODEL = re.compile(r"(\b|deep-re)search\b|:online|\bsonar\b|\bcompound\b|@preset", re.IGNORECASE)
# The provider only reads these: a tool's schema, a call's arguments and its result may name any URL.
_INERT = frozenset(
    {
        *("inputschema", "outputschema", "parameters", "parametersjsonschema", "schema", "format"),
        *("responseschema", "responsejsonschema", "inputexamples", "args", "arguments", "response"),
        *("metadata", "clientmetadata", "citations", "annotations"),
    }
)
_NEEDS_THE_WEB = 'which needs the open web (net = ["*"])'


def plain(key: str) -> str:
    return key.casefold().replace("_", "")


def screen(untrusted: Json, model: str) -> None:
    """Edit a request in place. What cannot be removed without changing its meaning is denied."""
    if _SEARCHING_MODEL.search(f"{model} {untrusted.get('models', '')}"):
        raise Denied(f"this model searches by itself, {_NEEDS_THE_WEB}")
    untrusted.pop("type", None)  # Or the request could pose as a call, whose `input` is inert.
    for key, value in list(untrusted.items()):
        if _REMOTE_FIELD.search(plain(key)):
            del untrusted[key]
        elif (plain(key) == "cachedcontent" and value) or (
            plain(key) == "prompt" and isinstance(value, dict)
        ):
            raise Denied(f"a prompt stored at the provider can bring tools of its own, {_NEEDS_THE_WEB}")
    _walk(untrusted)


def _walk(node: Json | list[Any]) -> None:
    if isinstance(node, list):
        for item in node:
            if isinstance(item, dict | list):
                _walk(item)
        return
    for key in [key for key in node if plain(key) == "tools"]:
        _keep_local_tools(node, key)
    if isinstance(kind := node.get("type"), str) and _REMOTE_TOOL.fullmatch(kind):
        raise Denied(f"a provider's own tool is defined outside `tools`, {_NEEDS_THE_WEB}")
    for key, value in node.items():
        name = plain(key)
        if isinstance(value, str):
            if _is_address(name, value):
                raise Denied(f"the provider would fetch a URL, {_NEEDS_THE_WEB}; send the content itself")
        elif (
            isinstance(value, dict | list) and name not in _INERT and not (name == "input" and _is_call(node))
        ):
            _walk(value)


def _is_call(node: Json) -> bool:
    return node.get("type") == "tool_use" and isinstance(node.get("input"), dict)


def _is_address(name: str, value: str) -> bool:
    if name.endswith(("url", "uri")):
        return bool(value) and not value.startswith("data:")
    return name == "filedata" and ":" in value[:64] and not value.startswith("data:")


def _keep_local_tools(holder: Json, key: str) -> None:
    asked = holder[key] if isinstance(holder[key], list) else [holder[key]]
    kept = [local for tool in asked if isinstance(tool, dict) and (local := _local_part(tool))]
    if kept == asked or holder[key] is None:
        return
    holder[key] = kept
    # A provider answers 400 to an empty list, and to a choice among tools that are gone.
    choice = holder.get("tool_choice")
    if isinstance(choice, dict) and not _can_choose(choice, kept):
        del holder["tool_choice"]
    if not kept and "type" not in holder:
        for name in (key, "tool_choice", "parallel_tool_calls", "toolConfig", "tool_config"):
            holder.pop(name, None)


def _can_choose(choice: Json, tools: list[Json]) -> bool:
    if choice.get("type") == "tool":
        return any(tool.get("name") == choice.get("name") for tool in tools)
    return choice.get("type") in ("auto", "any", "none", "allowed_tools") or bool(_local_part(choice))


def _local_part(tool: Json) -> Json:
    kind = tool.get("type")
    if kind == "shell":
        place = tool.get("environment")
        return tool if isinstance(place, dict) and place.get("type") == "local" else {}
    if kind is not None:
        return tool if isinstance(kind, str) and _LOCAL_TOOL.fullmatch(kind) else {}
    return {key: value for key, value in tool.items() if _LOCAL_FIELD.fullmatch(plain(key))}
