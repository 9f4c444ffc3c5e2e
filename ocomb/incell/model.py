"""One request to a model through the gateway, in OpenAI's chat format or in Ollama's own.

Ollama's OpenAI-style endpoint takes no context size, and cuts a longer prompt without a word.
"""

import json
import time
from collections.abc import Sequence
from http.client import HTTPConnection, HTTPException
from typing import Any
from urllib.parse import urlsplit

from . import daemon

Json = dict[str, Any]

PAUSES = (1, 4)
LONGEST_PAUSE = 30
_CHAT_PATHS = {
    "openai": "/chat/completions",
    "anthropic": "/v1/chat/completions",
    "gemini": "/v1beta/openai/chat/completions",
    "ollama": "/api/chat",
}


class ModelError(Exception):
    """The model, or the gateway before it, gave no usable answer."""


class Model:
    """`usage` adds up what the provider reports."""

    def __init__(self, url: str, api: str, key: str, name: str, context: int) -> None:
        self._url = urlsplit(url + _CHAT_PATHS[api])
        self._api, self._key, self._name = api, key, name
        self.context = context
        self.usage = {"input": 0, "output": 0, "cached": 0}

    def reply(self, messages: Sequence[Json], tools: Sequence[Json] = ()) -> Json:
        """The next message, fit to be sent back as part of the conversation."""
        request: Json = {"model": self._name, "messages": messages, "stream": False}
        if tools:
            request["tools"] = [{"type": "function", "function": tool} for tool in tools]
        if self._api == "ollama":
            request["options"] = {"num_ctx": self.context}
        body = self._post(daemon.encode(request))
        try:
            reply = json.loads(body)
            message = reply["message"] if self._api == "ollama" else reply["choices"][0]["message"]
            self._count(reply)
            calls = {"tool_calls": message["tool_calls"]} if message.get("tool_calls") else {}
            return {"role": "assistant", "content": message.get("content") or "", **calls}
        except (ValueError, LookupError, TypeError, AttributeError):
            raise ModelError(f"the model's reply is not a chat message: {_complaint(body)}") from None

    def _count(self, reply: Json) -> None:
        usage = reply.get("usage") or {}
        cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0
        self.usage["cached"] += cached
        self.usage["input"] += (usage.get("prompt_tokens") or reply.get("prompt_eval_count") or 0) - cached
        self.usage["output"] += usage.get("completion_tokens") or reply.get("eval_count") or 0

    def _post(self, request: bytes) -> bytes:
        if not self._url.netloc:
            raise ModelError("this bee has no model")
        headers = {"Content-Type": "application/json", "Authorization": f"Bearer {self._key}"}
        pauses = list(PAUSES)
        while True:
            gateway = HTTPConnection(self._url.netloc)
            try:
                gateway.request("POST", self._url.path, request, headers)
                response = gateway.getresponse()
                body = response.read()
            except (OSError, HTTPException) as error:
                raise ModelError(f"the gateway cannot be reached: {error}") from None
            finally:
                gateway.close()
            if response.status == 200:
                return body
            passing = (
                response.status in (429, 502, 503, 529) and response.getheader("x-should-retry") != "false"
            )
            asked = response.getheader("Retry-After", "")
            pause = int(asked) if asked.isdecimal() else 0
            if not (passing and pauses and pause <= LONGEST_PAUSE):
                raise ModelError(f"the model's API answered {response.status}: {_complaint(body)}")
            time.sleep(max(pause, pauses.pop(0)))


def _complaint(body: bytes) -> str:
    try:
        error = json.loads(body)["error"]
        return str(error["message"] if isinstance(error, dict) else error)
    except (ValueError, LookupError, TypeError):
        return body[:300].decode(errors="replace")
