"""OpenAI chat completions, with `reasoning_content` as compatible servers send it."""

from __future__ import annotations

import json
import time
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from .._request import Message, Part, RequestContent, Text, Tokens, Tool, ToolUse
from ._blocks import Refusal, add_message, event, new_id, runs, text_of

NAME = "chat"
_ERRORS = {
    401: ("invalid_request_error", "invalid_api_key"),
    404: ("invalid_request_error", "model_not_found"),
    429: ("rate_limit_error", "rate_limit_exceeded"),
}


def parse(path: str, body: dict[str, Any]) -> RequestContent:
    conversation = RequestContent(body["model"], bool(body.get("stream")))
    for message in body["messages"]:
        if message["role"] == "tool":
            result = text_of(message["content"], conversation)
            conversation.messages.append(Message("tool", result, message["tool_call_id"]))
        else:
            add_message(conversation, message["role"], message.get("content"))
    for entry in body.get("tools") or ():
        tool = entry[entry["type"]]
        schema = tool.get("parameters") or {}
        conversation.tools.append(Tool(tool["name"], schema, tool.get("description", ""), form=entry["type"]))
    return conversation


def _call(use: ToolUse) -> dict[str, Any]:
    if use.tool.form == "custom":
        return {"id": f"call_{use.id}", "type": "custom", "custom": {"name": use.tool.name, "input": use.input}}
    function = {"name": use.tool.name, "arguments": json.dumps(use.input)}
    return {"id": f"call_{use.id}", "type": "function", "function": function}


def _field(part: Part) -> str:
    return "content" if isinstance(part, Text) else "reasoning_content"


def _head(kind: str, model: str) -> dict[str, Any]:
    return {"id": new_id("chatcmpl"), "object": kind, "created": int(time.time()), "model": model}


def _usage(tokens: Tokens) -> dict[str, Any]:
    return {
        "prompt_tokens": tokens.input,
        "completion_tokens": tokens.output,
        "total_tokens": tokens.input + tokens.output,
        "prompt_tokens_details": {"cached_tokens": tokens.cached},
        "completion_tokens_details": {"reasoning_tokens": tokens.reasoning},
    }


def _finish(calls: bool, tokens: Tokens) -> str:
    return "length" if tokens.exhausted else "tool_calls" if calls else "stop"


def stream(parts: Iterable[Part], model: str, tokens: Tokens) -> Iterator[str]:
    head = _head("chat.completion.chunk", model)

    def chunk(delta: dict[str, Any], finish: str | None = None) -> str:
        return event(head | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}, named=False)

    yield chunk({"role": "assistant"})
    calls = 0
    for part in parts:
        if isinstance(part, ToolUse):
            yield chunk({"tool_calls": [{"index": calls, **_call(part)}]})
            calls += 1
        else:
            yield chunk({_field(part): part.text})
    yield chunk({}, _finish(bool(calls), tokens))
    yield event(head | {"choices": [], "usage": _usage(tokens)}, named=False)
    yield "data: [DONE]\n\n"


def whole(parts: Iterable[Part], model: str, tokens: Tokens) -> dict[str, Any]:
    message: dict[str, Any] = {"role": "assistant", "content": None}
    for first, pieces in runs(parts):
        if isinstance(first, ToolUse):
            message.setdefault("tool_calls", []).append(_call(first))
        else:
            message[_field(first)] = (message.get(_field(first)) or "") + "".join(pieces)
    choice = {"index": 0, "message": message, "finish_reason": _finish("tool_calls" in message, tokens)}
    return _head("chat.completion", model) | {"choices": [choice], "usage": _usage(tokens)}


def error(status: int, message: str) -> dict[str, Any]:
    kind, code = _ERRORS.get(status, ("server_error" if status >= 500 else "invalid_request_error", None))
    return {"error": {"message": message, "type": kind, "param": None, "code": code}}


def error_event(body: Mapping[str, Any]) -> str:
    return event(dict(body), named=False)


def _coded(status: int, code: str, message: str) -> Refusal:
    return status, message, {"error": error(status, message)["error"] | {"code": code}}


def overflow() -> Refusal:
    message = "This model's maximum context length is 128000 tokens. However, your messages resulted in 1200000 tokens."
    return _coded(400, "context_length_exceeded", message)


def overloaded() -> Refusal:
    return _coded(503, "server_is_overloaded", "Our servers are currently overloaded. Please try again later.")
