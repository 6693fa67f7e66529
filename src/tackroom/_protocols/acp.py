"""The Agent Client Protocol, version 1: the handshake, turns and permission requests."""

import base64
import os
from typing import Any, Literal

import msgspec
from msgspec import Struct

from .._errors import ProtocolError, SessionNotFound, TackroomError, Unsupported
from .._events import PermissionRequest, Plan, PlanStep, StopReason, ToolCall, ToolKind, ToolResult, Unknown, Usage
from .._options import McpServer
from .diffs import unified_diff
from .driver import Json, Parts, Setup
from .jsonrpc import JsonRpcDriver, RpcError

AUTH_REQUIRED = -32000
KINDS: dict[str, ToolKind] = {
    "read": "read",
    "edit": "edit",
    "delete": "edit",
    "move": "edit",
    "search": "search",
    "execute": "shell",
    "fetch": "fetch",
}
STOP_REASONS: dict[str, StopReason] = {
    "end_turn": "done",
    "max_tokens": "max_tokens",
    "max_turn_requests": "max_turns",
    "refusal": "refusal",
    "cancelled": "cancelled",
}
QUIET = (
    "user_message_chunk",
    "available_commands_update",
    "current_mode_update",
    "config_option_update",
    "session_info_update",
)


class _Content(Struct, gc=False):
    text: str


class _Chunk(Struct, gc=False):
    sessionUpdate: Literal["agent_message_chunk", "agent_thought_chunk"]
    content: _Content


class _Params(Struct, gc=False):
    sessionId: str
    update: _Chunk


class _Delta(Struct, gc=False):
    method: Literal["session/update"]
    params: _Params


_decode_delta = msgspec.json.Decoder(_Delta).decode


class AcpDriver(JsonRpcDriver):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.offers: Json = {}
        self._calls: dict[str, Json] = {}

    async def open(self) -> None:
        await super().open()
        hello = await self.request("initialize", {"protocolVersion": 1, "clientCapabilities": {}})
        if hello["protocolVersion"] != 1:
            raise ProtocolError(f"{self.setup.name} speaks ACP version {hello['protocolVersion']}, and we speak 1.")
        self.offers = hello.get("agentCapabilities") or {}
        servers = [_server(name, server) for name, server in self.options.mcp_servers.items()]
        params = {"cwd": str(self.options.cwd), "mcpServers": servers}
        if resume := self.options.resume:
            if not self.offers.get("loadSession"):
                raise Unsupported(f"{self.setup.name} cannot resume a session.", options=["resume"])
            await self.request("session/load", {"sessionId": resume, **params})
            self.session_id = resume
        else:
            self.session_id = str((await self.request("session/new", params))["sessionId"])

    async def prompt(self, parts: Parts, schema: Json | None) -> None:
        self._calls.clear()
        blocks = [
            {"type": "text", "text": part}
            if isinstance(part, str)
            else {"type": "image", "mimeType": part.media_type, "data": base64.b64encode(part.data).decode()}
            for part in parts
        ]
        self.call("session/prompt", {"sessionId": self.session_id, "prompt": blocks}, self.finished, self.turn.fail)

    def finished(self, result: Json) -> None:
        if usage := result.get("usage"):
            self.turn.usage(
                Usage(usage.get("inputTokens"), usage.get("cachedReadTokens"), None, usage.get("outputTokens"))
            )
        if result.get("stopReason") not in STOP_REASONS:
            self.turn.emit(Unknown(result))
        self.turn.end(STOP_REASONS.get(result.get("stopReason", ""), "done"))

    async def cancel(self) -> None:
        self.notify("session/cancel", {"sessionId": self.session_id})

    def explain(self, method: str, error: RpcError) -> TackroomError:
        detail = f"{error.message} {error.data or ''}"
        if error.code == AUTH_REQUIRED:
            return self.failure(error.message, 401)
        if method == "session/load":
            return SessionNotFound(f"{self.setup.name} has no session {self.options.resume}. Check the id.")
        if method == "session/prompt":
            return self.failure(detail, error.code if 400 <= error.code < 600 else None)
        return super().explain(method, error)

    def handle_fast(self, line: bytes) -> bool:
        params = _decode_delta(line).params
        if params.sessionId != self.session_id:
            return False
        update = params.update
        if update.sessionUpdate == "agent_message_chunk":
            self.turn.text(update.content.text)
        else:
            self.turn.thinking(update.content.text)
        return True

    def on_notification(self, method: str, params: Json) -> None:
        if method != "session/update" or params["sessionId"] != self.session_id:
            return super().on_notification(method, params)
        update = params["update"]
        match update["sessionUpdate"]:
            case "tool_call" | "tool_call_update":
                call = self._merged(update)
                self.turn.emit(self.tool_call(call))
                if call.get("status") in ("completed", "failed"):
                    output = "".join(
                        c["content"].get("text", "") for c in call.get("content", []) if c["type"] == "content"
                    )
                    self.turn.emit(ToolResult(call["toolCallId"], call["status"], output, _diff(call)))
                    del self._calls[call["toolCallId"]]
            case "plan":
                self.turn.emit(Plan([PlanStep(entry["content"], entry["status"]) for entry in update["entries"]]))
            case "usage_update":
                self.turn.usage(None, update.get("used"), update.get("size"))
            case kind if kind not in QUIET:
                super().on_notification(method, params)
        return None

    def tool_call(self, call: Json) -> ToolCall:
        places = [each["path"] for each in (*call.get("locations", []), *call.get("content", [])) if "path" in each]
        paths = list(dict.fromkeys(os.path.join(self.options.cwd, path) for path in places))
        given = call.get("rawInput")
        title = call.get("title", "")
        kind = KINDS.get(call.get("kind", ""), "other")
        return ToolCall(call["toolCallId"], kind, title, title, given if isinstance(given, dict) else {}, paths)

    def on_request(self, method: str, params: Json) -> Any:
        if method != "session/request_permission":
            return super().on_request(method, params)
        raw = self._merged(params["toolCall"])
        call = self.tool_call(raw)
        options = {option["kind"]: option["optionId"] for option in params["options"]}
        command = call.input.get("command") if call.kind == "shell" else None
        request = PermissionRequest(
            call.id, call.id, call.kind, call.title, command, call.paths, _diff(raw), call.input, call.name
        )
        answer = self.turn.ask(request)

        async def reply() -> Json:
            decision = await answer
            option = None if decision.cancelled else options.get("allow_once" if decision.allowed else "reject_once")
            return {"outcome": {"outcome": "selected", "optionId": option} if option else {"outcome": "cancelled"}}

        return reply()

    def _merged(self, update: Json) -> Json:
        call = self._calls.setdefault(update["toolCallId"], {})
        call.update({key: value for key, value in update.items() if value is not None})
        return call


def _diff(call: Json) -> str | None:
    edits = [each for each in call.get("content", []) if each["type"] == "diff"]
    return "".join(unified_diff(edit["path"], edit.get("oldText"), edit["newText"]) for edit in edits) or None


def _server(name: str, server: McpServer) -> Json:
    def pairs(values: dict[str, str]) -> list[Json]:
        return [{"name": key, "value": value} for key, value in values.items()]

    if server.url:
        return {"type": "http", "name": name, "url": server.url, "headers": pairs(server.headers)}
    return {"name": name, "command": server.command, "args": server.args, "env": pairs(server.env)}
