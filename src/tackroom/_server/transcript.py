"""Folds a list of events, in their JSON form, into the blocks that a page shows."""

import re
from collections.abc import Iterable
from typing import Any

Block = dict[str, Any]

_SHOWN = ("prompt", "question", "notice", "handoff", "error", "done")
_ENDS_A_MESSAGE = ("prompt", "tool_call", "handoff", "error", "done")


def fold(events: Iterable[Block], cwd: str | None) -> list[Block]:
    """Deltas are joined, and a tool call gathers its request, its output and its result."""
    blocks: list[Block] = []
    calls: dict[str, Block] = {}
    asked: dict[str, Block] = {}
    plan: Block | None = None
    #: The main agent's text, for as long as a retry could go on with it, and whether one has begun.
    message: Block | None = None
    retried = False
    for event in events:
        if cwd and not event["type"].endswith("_delta"):
            event = _relative(event, cwd.rstrip("/") + "/")
        if event["type"] in _ENDS_A_MESSAGE and not event.get("parent_id") and not event.get("steer"):
            message = None
        match event["type"]:
            case "text_delta" if message and retried and not event.get("parent_id"):
                message["parts"].append(event["text"])
                blocks = [*(block for block in blocks if block is not message), message]
                retried = False
            case "text_delta" | "thinking_delta" as kind:
                last = blocks[-1] if blocks else {}
                if last.get("type") == kind and last.get("parent_id") == event.get("parent_id"):
                    last["parts"].append(event["text"])
                else:
                    blocks.append(event | {"parts": [event["text"]]})
                if kind == "text_delta" and not event.get("parent_id"):
                    message, retried = blocks[-1], False
            case "retry":
                _take_back(blocks, len(event.get("discarded", "")))
                blocks.append(dict(event))
                retried = True
            case "tool_call":
                blocks.append(call := event | {"status": "running", "output": "", "diff": None, "request": None})
                calls[event["id"]] = call
            case "tool_update" if event["id"] in calls:
                calls[event["id"]]["output"] += event["output"]
            case "tool_result" if event["id"] in calls:
                calls[event["id"]] |= {key: event[key] for key in ("status", "output", "diff") if event.get(key)}
            case "permission_request" if event["tool_call_id"] in calls:
                calls[event["tool_call_id"]]["request"] = event
            case "answer" if event["id"] in asked:
                asked[event["id"]]["answer"] = event["text"] if event["allow"] else "Declined"
            case "plan":
                if plan is None:
                    blocks.append(plan := dict(event))
                plan["steps"] = event["steps"]
            case kind if kind in _SHOWN:
                blocks.append(block := dict(event))
                if kind == "question":
                    asked[event["id"]] = block
                elif kind == "prompt":
                    plan = None
    return blocks


def _take_back(blocks: list[Block], length: int) -> None:
    """Cuts this many characters off the end of the main agent's text."""
    for block in reversed(blocks):
        if length <= 0:
            return
        if block["type"] == "text_delta" and not block.get("parent_id"):
            text = "".join(block["parts"])
            block["parts"] = [text[:-length]]
            length -= len(text)


def _relative(event: Block, folder: str) -> Block:
    """Shortens the paths in titles and in a diff's headers. A command, and what an edit writes, stay as they are."""
    shorter: Block = {}
    if event.get("title") and event.get("kind") != "shell":
        shorter["title"] = event["title"].replace(f" {folder}", " ")
    if event.get("paths"):
        shorter["paths"] = [path.removeprefix(folder) for path in event["paths"]]
    if event.get("diff"):
        shorter["diff"] = re.sub(rf"(?m)^(--- |\+\+\+ ){re.escape(folder)}", r"\1", event["diff"])
    return event | shorter
