"""OpenAI Responses."""

from __future__ import annotations

import itertools
import json
import time
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from .._request import Message, Part, RequestContent, Text, Tokens, Tool, ToolUse
from ._blocks import add_message, event, new_id, runs, text_of
from .chat import error as error
from .chat import overflow as overflow
from .chat import overloaded as overloaded

NAME = "responses"


def parse(path: str, body: dict[str, Any]) -> RequestContent:
    conversation = RequestContent(body["model"], bool(body.get("stream")))
    add_message(conversation, "system", body.get("instructions"))
    conversation.tools += _tools(body.get("tools") or ())
    given = body["input"]
    items: list[dict[str, Any]] = [{"role": "user", "content": given}] if isinstance(given, str) else given
    for item in items:
        # Codex 0.177 declares tools inside the input too, up front or as the result of a tool search.
        tools = list(_tools(item.get("tools") or ()))
        conversation.tools += tools
        if item.get("type", "").endswith("_output"):
            result = text_of(item.get("output"), conversation) or " ".join(tool.name for tool in tools)
            conversation.messages.append(Message("tool", result, item.get("call_id") or ""))
        elif item.get("type") == "agent_message":
            # Between Codex's agents: a task from above is a prompt, and a report from below is not.
            from_above = item["recipient"].startswith(item["author"] + "/")
            add_message(conversation, "user" if from_above else "assistant", item["content"])
        elif item.get("type") != "reasoning":
            add_message(conversation, item.get("role", "user"), item.get("content"))
    return conversation


def _tools(entries: Iterable[dict[str, Any]], namespace: str | None = None) -> Iterator[Tool]:
    for entry in entries:
        form = entry["type"]
        if form == "namespace":
            yield from _tools(entry["tools"], entry["name"])
        else:
            yield Tool(
                entry.get("name", form), entry.get("parameters") or {}, entry.get("description") or "", namespace, form
            )


def _call(use: ToolUse) -> dict[str, Any]:
    item: dict[str, Any] = {"call_id": f"call_{use.id}", "status": "completed"}
    if use.tool.form == "tool_search":
        return item | {"id": new_id("tsc"), "type": "tool_search_call", "execution": "client", "arguments": use.input}
    item["name"] = use.tool.name
    if use.tool.namespace:
        item["namespace"] = use.tool.namespace
    if use.tool.form == "custom":
        return item | {"id": new_id("ctc"), "type": "custom_tool_call", "input": use.input}
    return item | {"id": new_id("fc"), "type": "function_call", "arguments": json.dumps(use.input)}


def _events(parts: Iterable[Part], model: str, tokens: Tokens) -> Iterator[tuple[str, dict[str, Any]]]:
    response = {
        "id": new_id("resp"),
        "object": "response",
        "created_at": int(time.time()),
        "model": model,
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
    }
    yield "created", {"response": response | {"status": "in_progress", "output": []}}
    output = []
    for index, (first, pieces) in enumerate(runs(parts)):
        item: dict[str, Any]
        if isinstance(first, ToolUse):
            item = _call(first)
            streamed = item["type"] == "function_call"
            yield "output_item.added", {"output_index": index, "item": item | ({"arguments": ""} if streamed else {})}
            if streamed:
                place = {"output_index": index, "item_id": item["id"]}
                yield "function_call_arguments.delta", place | {"delta": item["arguments"]}
                yield "function_call_arguments.done", place | {"arguments": item["arguments"], "name": item["name"]}
        else:
            item = {}
            yield from _text_events(item, index, isinstance(first, Text), pieces)
        output.append(item)
        yield "output_item.done", {"output_index": index, "item": item}
    usage = {
        "input_tokens": tokens.input,
        "input_tokens_details": {"cached_tokens": tokens.cached},
        "output_tokens": tokens.output,
        "output_tokens_details": {"reasoning_tokens": tokens.reasoning},
        "total_tokens": tokens.input + tokens.output,
    }
    status = "incomplete" if tokens.exhausted else "completed"
    why = {"incomplete_details": {"reason": "max_output_tokens"}} if tokens.exhausted else {}
    yield status, {"response": response | {"status": status, "output": output, "usage": usage, **why}}


def _text_events(
    item: dict[str, Any], index: int, spoken: bool, pieces: Iterable[str]
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Stream a message or a reasoning summary, and leave the finished item in `item`."""
    part: dict[str, Any]
    if spoken:
        item.update(id=new_id("msg"), type="message", role="assistant")
        key, part_event, text_event = "content", "content_part", "output_text"
        part = {"type": "output_text", "annotations": []}
    else:
        item.update(id=new_id("rs"), type="reasoning")
        key, part_event, text_event = "summary", "reasoning_summary_part", "reasoning_summary_text"
        part = {"type": "summary_text"}
    place = {"output_index": index, "item_id": item["id"], f"{key}_index": 0}
    yield "output_item.added", {"output_index": index, "item": item | {key: [], "status": "in_progress"}}
    yield f"{part_event}.added", place | {"part": part | {"text": ""}}
    sent = []
    for piece in pieces:
        sent.append(piece)
        yield f"{text_event}.delta", place | {"delta": piece, "logprobs": []}
    part["text"] = "".join(sent)
    yield f"{text_event}.done", place | {"text": part["text"], "logprobs": []}
    yield f"{part_event}.done", place | {"part": part}
    item.update({key: [part], "status": "completed"})


def stream(parts: Iterable[Part], model: str, tokens: Tokens) -> Iterator[str]:
    numbers = itertools.count()
    for name, fields in _events(parts, model, tokens):
        yield event({"type": f"response.{name}", "sequence_number": next(numbers), **fields})


def whole(parts: Iterable[Part], model: str, tokens: Tokens) -> dict[str, Any]:
    *_, (_, completed) = _events(parts, model, tokens)
    return dict(completed["response"])


def error_event(body: Mapping[str, Any]) -> str:
    response = {"id": new_id("resp"), "object": "response", "status": "failed", "output": [], **body}
    return event({"type": "response.failed", "sequence_number": 0, "response": response})
