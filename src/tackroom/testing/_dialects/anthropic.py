"""Anthropic Messages."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from .._request import Message, Part, RequestContent, Text, Tokens, Tool, ToolUse
from ._blocks import Refusal, add_message, event, new_id, runs, text_of

NAME = "anthropic"
_SIGNATURE = "c2NyaXB0ZWQ="
_ERRORS = {
    400: "invalid_request_error",
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}


def parse(path: str, body: dict[str, Any]) -> RequestContent:
    conversation = RequestContent(body["model"], bool(body.get("stream")))
    add_message(conversation, "system", body.get("system"))
    for message in body["messages"]:
        content = message["content"]
        for block in content if isinstance(content, list) else ():
            if block["type"] == "tool_result":
                result = text_of(block.get("content"), conversation)
                conversation.messages.append(Message("tool", result, block["tool_use_id"]))
        add_message(conversation, message["role"], content)
    for tool in body.get("tools") or ():
        conversation.tools.append(Tool(tool["name"], tool.get("input_schema", {}), tool.get("description", "")))
    return conversation


def _block(first: Part, text: str) -> dict[str, Any]:
    if isinstance(first, ToolUse):
        return {"type": "tool_use", "id": f"toolu_{first.id}", "name": first.tool.name, "input": first.input}
    if isinstance(first, Text):
        return {"type": "text", "text": text}
    return {"type": "thinking", "thinking": text, "signature": _SIGNATURE if text else ""}


def _message(model: str, tokens: Tokens, content: list[dict[str, Any]], stop_reason: str | None) -> dict[str, Any]:
    return {
        "id": new_id("msg"),
        "type": "message",
        "role": "assistant",
        "model": model,
        "content": content,
        "stop_reason": stop_reason,
        "stop_sequence": None,
        "usage": {
            "input_tokens": tokens.input - tokens.cached,
            "cache_read_input_tokens": tokens.cached,
            "cache_creation_input_tokens": 0,
            "output_tokens": tokens.output if stop_reason else 0,
        },
    }


def stream(parts: Iterable[Part], model: str, tokens: Tokens) -> Iterator[str]:
    def delta(kind: str, **fields: str) -> str:
        return event({"type": "content_block_delta", "index": index, "delta": {"type": kind, **fields}})

    yield event({"type": "message_start", "message": _message(model, tokens, [], None)})
    stop_reason = "end_turn"
    for index, (first, pieces) in enumerate(runs(parts)):
        empty: dict[str, Any] = _block(first, "") | ({"input": {}} if isinstance(first, ToolUse) else {})
        yield event({"type": "content_block_start", "index": index, "content_block": empty})
        if isinstance(first, ToolUse):
            stop_reason = "tool_use"
            yield delta("input_json_delta", partial_json=json.dumps(first.input))
        elif isinstance(first, Text):
            yield from (delta("text_delta", text=piece) for piece in pieces)
        else:
            yield from (delta("thinking_delta", thinking=piece) for piece in pieces)
            yield delta("signature_delta", signature=_SIGNATURE)
        yield event({"type": "content_block_stop", "index": index})
    end = {"stop_reason": "max_tokens" if tokens.exhausted else stop_reason, "stop_sequence": None}
    yield event({"type": "message_delta", "delta": end, "usage": _message(model, tokens, [], stop_reason)["usage"]})
    yield event({"type": "message_stop"})


def whole(parts: Iterable[Part], model: str, tokens: Tokens) -> dict[str, Any]:
    content = [_block(first, "".join(pieces)) for first, pieces in runs(parts)]
    calls = any(block["type"] == "tool_use" for block in content)
    return _message(model, tokens, content, "max_tokens" if tokens.exhausted else "tool_use" if calls else "end_turn")


def error(status: int, message: str) -> dict[str, Any]:
    return {"type": "error", "error": {"type": _ERRORS.get(status, "api_error"), "message": message}}


def error_event(body: Mapping[str, Any]) -> str:
    return event(dict(body))


def overflow() -> Refusal:
    message = "prompt is too long: 1200000 tokens > 200000 maximum"
    return 400, message, error(400, message)


def overloaded() -> Refusal:
    return 529, "Overloaded", error(529, "Overloaded")
