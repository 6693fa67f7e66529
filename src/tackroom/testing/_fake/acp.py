"""The fake agent's events, as the Agent Client Protocol spells them. Part of the fake's own process."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Json = dict[str, Any]
else:
    Json = dict

HELLO = {
    "protocolVersion": 1,
    "agentCapabilities": {
        "loadSession": True,
        "promptCapabilities": {"image": True},
        "mcpCapabilities": {"http": True},
    },
}
_KINDS = {"read": "read", "edit": "edit", "shell": "execute"}
_CHUNKS = {"text_delta": "agent_message_chunk", "thinking_delta": "agent_thought_chunk"}


def update(event: Json) -> Json | None:
    kind = event["type"]
    if kind in _CHUNKS and not event["parent_id"]:
        return {"sessionUpdate": _CHUNKS[kind], "content": {"type": "text", "text": event["text"]}}
    if kind == "tool_call":
        return {"sessionUpdate": "tool_call", **_call(event)}
    if kind == "tool_result":
        content = [{"type": "content", "content": {"type": "text", "text": event["output"]}}, *_diff(event["change"])]
        result = {"toolCallId": event["id"], "status": event["status"], "content": content}
        return {"sessionUpdate": "tool_call_update", **result}
    return None


def restart(session: str) -> Json:
    """ACP cannot take text back. This is an extension, which a client that does not know it ignores."""
    return {"method": "_tackroom/restart", "params": {"sessionId": session}}


def permission(session: str, call: Json, change: Json | None) -> tuple[str, Json]:
    options = [{"optionId": kind, "name": kind, "kind": kind} for kind in ("allow_once", "reject_once")]
    params = {"sessionId": session, "toolCall": {**_call(call), "content": _diff(change)}, "options": options}
    return "session/request_permission", params


def decision(result: Json) -> Json:
    outcome = result["outcome"]
    return {"allowed": outcome.get("optionId") == "allow_once", "cancelled": outcome["outcome"] == "cancelled"}


def usage(used: Json) -> Json:
    return {
        "inputTokens": used["input_tokens"],
        "cachedReadTokens": used["cached_tokens"],
        "outputTokens": used["output_tokens"],
        "totalTokens": used["input_tokens"] + used["output_tokens"],
    }


def failure(failed: Json) -> Json:
    wait = f" Try again in {failed['retry_after']:f} s." if failed["retry_after"] else ""
    return {"code": failed["status"], "message": f"HTTP {failed['status']}: {failed['message']}{wait}"}


def _call(call: Json) -> Json:
    return {
        "toolCallId": call["id"],
        "title": call["title"],
        "kind": _KINDS.get(call["kind"], "other"),
        "rawInput": call["input"],
        "locations": [{"path": path} for path in call["paths"]],
    }


def _diff(change: Json | None) -> list[Json]:
    if change is None:
        return []
    return [{"type": "diff", "path": change["path"], "oldText": change["old"], "newText": change["new"]}]
