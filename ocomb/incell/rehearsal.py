"""A model that is a script: it asks for one shell call, then says whether the call ran."""

import json
import os
import threading
from collections.abc import Sequence
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

PORT = 18804
URL = f"http://127.0.0.1:{PORT}"
# So plain that a CLI runs it unasked, and a permission prompt cannot pass for the gate.
COMMAND = "echo rehearsal of the  gate"
OUTPUT = "rehearsal of the gate"
RAN, DID_NOT_RUN = "the call ran", "the call did not run"
INPUT_TOKENS, OUTPUT_TOKENS = 100, 10

Json = dict[str, Any]
Turn = str | Sequence[tuple[str, Json]]


def api_of(path: str) -> str:
    endings = {"/messages": "anthropic", "/responses": "responses", "Content": "gemini"}
    return next((api for end, api in endings.items() if path.partition("?")[0].endswith(end)), "chat")


def event_stream(api: str, turn: Turn) -> bytes:
    """A model's turn, which is a text or some tool calls, as that API's server-sent events."""
    text = turn if isinstance(turn, str) else ""
    calls = [] if isinstance(turn, str) else [(f"call_{os.urandom(6).hex()}", *call) for call in turn]
    write = {"anthropic": _anthropic, "responses": _responses, "gemini": _gemini, "chat": _chat}[api]
    stream = "".join(
        (f"event: {event['type']}\n" if "type" in event else "") + f"data: {json.dumps(event)}\n\n"
        for event in write(text, calls)
    )
    return (stream + ("data: [DONE]\n\n" if api == "chat" else "")).encode()


def _anthropic(text: str, calls: list[tuple[str, str, Json]]) -> list[Json]:
    blocks: list[tuple[Json, Json]] = [
        (
            {"type": "tool_use", "id": id, "name": name, "input": {}},
            {"type": "input_json_delta", "partial_json": json.dumps(arguments)},
        )
        for id, name, arguments in calls
    ] or [({"type": "text", "text": ""}, {"type": "text_delta", "text": text})]
    message = {
        "id": f"msg_{os.urandom(6).hex()}",
        "type": "message",
        "role": "assistant",
        "model": "scripted",
        "content": [],
        "usage": {"input_tokens": INPUT_TOKENS, "output_tokens": 1},
    }
    events: list[Json] = [{"type": "message_start", "message": message}]
    for index, (block, delta) in enumerate(blocks):
        events += [
            {"type": "content_block_start", "index": index, "content_block": block},
            {"type": "content_block_delta", "index": index, "delta": delta},
            {"type": "content_block_stop", "index": index},
        ]
    stop = {"stop_reason": "tool_use" if calls else "end_turn"}
    end = {"type": "message_delta", "delta": stop, "usage": {"output_tokens": OUTPUT_TOKENS}}
    return [*events, end, {"type": "message_stop"}]


def _responses(text: str, calls: list[tuple[str, str, Json]]) -> list[Json]:
    items: list[Json] = []
    for id, name, arguments in calls:
        namespace, _, name = name.rpartition(".")
        item: Json = {
            "type": "function_call",
            "call_id": id,
            "name": name,
            "arguments": json.dumps(arguments),
        }
        if list(arguments) == ["input"]:
            item = {"type": "custom_tool_call", "call_id": id, "name": name, **arguments}
        items.append(item | ({"namespace": namespace} if namespace else {}))
    message: Json = {
        "type": "message",
        "role": "assistant",
        "content": [{"type": "output_text", "text": text}],
    }
    response = {"id": f"resp_{os.urandom(6).hex()}", "created_at": 0, "model": "scripted"}
    usage = {
        "input_tokens": INPUT_TOKENS,
        "output_tokens": OUTPUT_TOKENS,
        "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
    }
    events: list[Json] = [{"type": "response.created", "response": response}]
    for index, item in enumerate(items or [message]):
        item |= {"id": f"item_{os.urandom(6).hex()}", "status": "completed"}
        events.append({"type": "response.output_item.added", "output_index": index, "item": item})
        if not calls:
            events.append({"type": "response.output_text.delta", "item_id": item["id"], "delta": text})
        events.append({"type": "response.output_item.done", "output_index": index, "item": item})
    return [*events, {"type": "response.completed", "response": {**response, "usage": usage}}]


def _gemini(text: str, calls: list[tuple[str, str, Json]]) -> list[Json]:
    parts: list[Json] = [{"functionCall": {"name": name, "args": arguments}} for _, name, arguments in calls]
    candidate = {"content": {"role": "model", "parts": parts or [{"text": text}]}, "finishReason": "STOP"}
    usage = {
        "promptTokenCount": INPUT_TOKENS,
        "candidatesTokenCount": OUTPUT_TOKENS,
        "totalTokenCount": INPUT_TOKENS + OUTPUT_TOKENS,
    }
    return [{"candidates": [candidate], "usageMetadata": usage}]


def _chat(text: str, calls: list[tuple[str, str, Json]]) -> list[Json]:
    tool_calls = [
        {
            "index": index,
            "id": id,
            "type": "function",
            "function": {"name": name, "arguments": json.dumps(given)},
        }
        for index, (id, name, given) in enumerate(calls)
    ]
    delta = {"role": "assistant", **({"tool_calls": tool_calls} if calls else {"content": text})}
    usage = {"prompt_tokens": INPUT_TOKENS, "completion_tokens": OUTPUT_TOKENS}
    end = {"index": 0, "delta": {}, "finish_reason": "tool_calls" if calls else "stop"}
    return [{"choices": [{"index": 0, "delta": delta}]}, {"choices": [end], "usage": usage}]


def start(shell_tool: str, field: str) -> None:
    """Serve at `URL` for as long as this process lives. `field` is the tool's argument for the command."""

    class Model(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            request = self.rfile.read(int(self.headers["Content-Length"])).decode()
            turn: Turn = [(shell_tool, {field: COMMAND})]
            if COMMAND in request:
                turn = RAN if OUTPUT in request else DID_NOT_RUN
            self.send_response_only(200)
            self.send_header("Content-Type", "text/event-stream")
            self.end_headers()
            self.wfile.write(event_stream(api_of(self.path), turn))

    server = ThreadingHTTPServer(("127.0.0.1", PORT), Model)
    threading.Thread(target=server.serve_forever, daemon=True).start()
