"""Gemini's `generateContent` and `streamGenerateContent`."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from .._request import Message, Part, RequestContent, Text, Tokens, Tool, ToolUse
from ._blocks import Refusal, add_message, event, new_id, runs

NAME = "gemini"
_ERRORS = {
    400: "INVALID_ARGUMENT",
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
    503: "UNAVAILABLE",
}


def parse(path: str, body: dict[str, Any]) -> RequestContent:
    model, _, method = path.rpartition("/models/")[2].rpartition(":")
    conversation = RequestContent(model, method == "streamGenerateContent")
    add_message(conversation, "system", (body.get("systemInstruction") or {}).get("parts"))
    for content in body["contents"]:
        parts = [part for part in content.get("parts", ()) if not part.get("thought")]
        for part in parts:
            if result := part.get("functionResponse"):
                values = result.get("response", {})
                text = next(iter(values.values())) if len(values) == 1 else values
                text = text if isinstance(text, str) else json.dumps(text, ensure_ascii=False)
                conversation.messages.append(Message("tool", text, result.get("id", "")))
            elif image := part.get("inlineData"):
                conversation.images.append(image["data"].replace("-", "+").replace("_", "/"))
        add_message(conversation, "assistant" if content.get("role") == "model" else "user", parts)
    for group in body.get("tools") or ():
        for tool in group.get("functionDeclarations") or ():
            schema = tool.get("parametersJsonSchema") or tool.get("parameters_json_schema") or tool.get("parameters")
            conversation.tools.append(Tool(tool["name"], schema or {}, tool.get("description", "")))
    return conversation


def _part(part: Part, text: str) -> dict[str, Any]:
    if isinstance(part, ToolUse):
        call = {"id": f"call_{part.id}", "name": part.tool.name, "args": part.input}
        return {"functionCall": call, "thoughtSignature": "c2NyaXB0ZWQ="}
    return {"text": text} if isinstance(part, Text) else {"text": text, "thought": True}


def _response(parts: list[dict[str, Any]], model: str, id: str, tokens: Tokens | None = None) -> dict[str, Any]:
    candidate = {"index": 0, "content": {"role": "model", "parts": parts}}
    response: dict[str, Any] = {"candidates": [candidate], "modelVersion": model, "responseId": id}
    if tokens:
        candidate["finishReason"] = "MAX_TOKENS" if tokens.exhausted else "STOP"
        response["usageMetadata"] = {
            "promptTokenCount": tokens.input,
            "cachedContentTokenCount": tokens.cached,
            "candidatesTokenCount": tokens.output - tokens.reasoning,
            "thoughtsTokenCount": tokens.reasoning,
            "totalTokenCount": tokens.input + tokens.output,
        }
    return response


def stream(parts: Iterable[Part], model: str, tokens: Tokens) -> Iterator[str]:
    id = new_id("resp")
    for part in parts:
        yield event(_response([_part(part, getattr(part, "text", ""))], model, id), named=False)
    yield event(_response([{"text": ""}], model, id, tokens), named=False)


def whole(parts: Iterable[Part], model: str, tokens: Tokens) -> dict[str, Any]:
    return _response([_part(first, "".join(pieces)) for first, pieces in runs(parts)], model, new_id("resp"), tokens)


def error(status: int, message: str) -> dict[str, Any]:
    return {"error": {"code": status, "message": message, "status": _ERRORS.get(status, "INTERNAL")}}


def error_event(body: Mapping[str, Any]) -> str:
    return event(dict(body), named=False)


def overflow() -> Refusal:
    message = "The input token count (1200000) exceeds the maximum number of tokens allowed (1048576)."
    return 400, message, error(400, message)


def overloaded() -> Refusal:
    message = "The model is overloaded. Please try again later."
    return 503, message, error(503, message)
