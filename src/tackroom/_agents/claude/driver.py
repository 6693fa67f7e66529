"""Claude Code's stream-json protocol."""

import base64
import re
import uuid
from datetime import UTC, datetime

import msgspec
from msgspec import Struct

from ..._driver.driver import Json, Parts, Setup
from ..._errors import BudgetExceeded, ModelError, ProtocolError, SessionNotFound, TackroomError
from ..._events import Notice, Retry, StopReason, TextDelta, ThinkingDelta, ToolResult, ToolStatus, Unknown
from ..._options import Image
from ..._process.process import Process
from . import tools as claude_tools
from .control import HOOKS, ClaudeControl
from .usage import Meter

#: Messages, and subtypes of `system`, that say nothing which another does not.
_QUIET = {
    *("keep_alive", "tool_progress", "tool_use_summary", "auth_status", "prompt_suggestion", "status"),
    *("task_progress", "task_updated", "task_summary", "background_tasks_changed", "thinking_tokens"),
    *("hook_started", "hook_progress", "hook_response", "permission_denied", "commands_changed"),
    *("post_turn_summary", "session_title_changed", "files_persisted", "vcs_state_changed"),
}
_STOPS: dict[str | None, StopReason] = {"max_tokens": "max_tokens", "refusal": "refusal"}
_NOT_FOUND = re.compile("No conversation found|--resume requires a valid session")
_STATUSES = {"authentication_failed": 401, "billing_error": 402, "rate_limit": 429}


class _Delta(Struct, gc=False):
    text: str | None = None
    thinking: str | None = None
    partial_json: str | None = None


class _StreamEvent(Struct, gc=False):
    delta: _Delta


class _Streamed(Struct, gc=False):
    event: _StreamEvent
    parent_tool_use_id: None = None


_decode_streamed = msgspec.json.Decoder(_Streamed).decode


class _Progress:
    """How far one of our turns is. Steering and background subagents make it span several of Claude Code's."""

    def __init__(self) -> None:
        self.meter = Meter()
        self.prompt_id = ""
        #: Set while our prompt waits behind a turn that Claude Code began itself, when a background command ended.
        self.queued = False
        #: Our messages that no result has answered, and the background subagents that have not reported.
        self.unanswered: set[str] = set()
        self.subagents: set[str] = set()
        #: Set once more may follow a result, so that only going idle ends the turn.
        self.until_idle = False
        self.result: Json | None = None
        self.status: int | None = None
        self.reset_at: datetime | None = None


class ClaudeDriver(ClaudeControl):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.session_id = self.options.resume or str(uuid.uuid4())
        self._models: list[str] = []
        self._progress = _Progress()
        self._message_id = ""
        self._tracks_prompts = False
        #: Whether the block under way came in deltas. Claude Code then sends it again, whole.
        self._streamed = False
        self._context_used: int | None = None
        self._context_size: int | None = None

    def greeting(self) -> Json:
        """What `initialize` carries besides the hook."""
        return {}

    async def open(self) -> None:
        await self.spawn(self.launch())
        about = await self.control("initialize", hooks=HOOKS, **self.greeting())
        self._models = [model["value"] for model in about.get("models", ())]

    async def prompt(self, parts: Parts, schema: Json | None) -> None:
        self._progress = _Progress()
        self._streamed = False
        self.allowed.clear()
        self._progress.prompt_id = self._say(parts)
        self._progress.queued = self._tracks_prompts

    async def steer(self, text: str) -> None:
        self._progress.unanswered.add(self._say([text]))

    async def cancel(self) -> None:
        if not self.turn.running:
            return
        for id in self._progress.subagents:
            self.background(self.control("stop_task", task_id=id))
        await self.control("interrupt", cancel_queued=True)

    async def set_model(self, model: str) -> None:
        try:
            await self.control("set_model", model=model)
        except ProtocolError as refusal:
            raise ModelError(f"{refusal} Check the model's name.") from None

    async def models(self) -> list[str]:
        return list(self._models)

    def explain_exit(self, process: Process) -> TackroomError:
        if _NOT_FOUND.search(process.stderr):
            return self._not_found()
        return super().explain_exit(process)

    def handle_fast(self, line: bytes) -> bool:
        delta = _decode_streamed(line).event.delta
        if self._progress.queued:
            return True
        if delta.text is not None:
            self.turn.text(delta.text)
        elif delta.thinking is not None:
            self.turn.thinking(delta.thinking)
        else:
            return delta.partial_json is not None
        self._streamed = True
        return True

    def handle(self, message: Json) -> None:
        kind = message["subtype"] if message["type"] == "system" else message["type"]
        if handler := getattr(self, f"on_{kind}", None):
            handler(message)
        elif kind not in _QUIET:
            self.turn.emit(Unknown(message))

    def on_init(self, message: Json) -> None:
        self.session_id, self.model = message["session_id"], message.get("model", self.model)
        for server in message.get("mcp_servers", ()):
            if server["status"] == "failed":
                self.turn.emit(Notice(f"The MCP server {server['name']!r} failed to start.", "warning"))

    def on_stream_event(self, message: Json) -> None:
        event = message["event"]
        if message.get("parent_tool_use_id"):
            return  # A subagent's words are taken from its whole messages.
        if event["type"] == "message_start":
            self.turn.new_message()
            self._streamed = False
            self._message_id = event["message"]["id"]
            self._progress.meter.call(self._message_id, event["message"].get("usage") or {})
        elif event["type"] == "message_delta":
            call = self._progress.meter.call(self._message_id, event.get("usage") or {})
            self._context_used = (call.input_tokens or 0) + (call.output_tokens or 0)
            self._report_usage()
        elif event["type"] == "content_block_delta":
            if event["delta"]["type"] not in ("signature_delta", "citations_delta"):
                self.turn.emit(Unknown(message))
        elif event["type"] not in ("content_block_start", "content_block_stop", "message_stop", "ping"):
            self.turn.emit(Unknown(message))

    def on_assistant(self, message: Json) -> None:
        body, parent_id = message["message"], message.get("parent_tool_use_id")
        if self._progress.queued:
            return
        if message.get("error"):  # The result repeats it.
            self._progress.status = _STATUSES.get(message["error"])
            return
        if body.get("model") != "<synthetic>" and "usage" in body:
            self._progress.meter.call(body["id"], body["usage"])
        fresh = parent_id is not None or not self._streamed
        if parent_id is None:
            self._streamed = False
        for block in body["content"]:
            if block["type"] == "text" and fresh:
                self.turn.emit(TextDelta(block["text"], parent_id))
            elif block["type"] == "thinking" and fresh and block["thinking"]:
                self.turn.emit(ThinkingDelta(block["thinking"], parent_id))
            elif block["type"] == "tool_use":
                if block["name"] == claude_tools.PLAN:
                    self.turn.emit(claude_tools.plan(block["input"], parent_id))
                elif block["name"] not in (claude_tools.QUESTION, "ToolSearch"):
                    self.turn.emit(self.describe(block["id"], block["name"], block["input"], parent_id))
        if parent_id:
            self._report_usage()

    def on_user(self, message: Json) -> None:
        content, details = message["message"]["content"], message.get("tool_use_result")
        if isinstance(details, dict) and details.get("status") == "async_launched":
            return  # The call stays open until the subagent reports.
        for block in content if isinstance(content, list) else ():
            if block["type"] == "tool_result":
                id, output = block["tool_use_id"], claude_tools.output(block.get("content"))
                self.allowed.pop(id, None)
                status: ToolStatus = "failed" if block.get("is_error") else "completed"
                self.turn.emit(ToolResult(id, status, output, claude_tools.applied(details)))

    def on_task_started(self, message: Json) -> None:
        if message.get("task_type") == "local_agent":
            self.parents[message["task_id"]] = message["tool_use_id"]
            if message.get("is_backgrounded"):
                self._progress.subagents.add(message["task_id"])
                self._progress.until_idle = True

    def on_task_notification(self, message: Json) -> None:
        call_id = self.parents.pop(message["task_id"], None)
        if call_id and message["task_id"] in self._progress.subagents:
            self._progress.subagents.remove(message["task_id"])
            status: ToolStatus = "completed" if message["status"] == "completed" else "failed"
            self.turn.emit(ToolResult(call_id, status, message.get("summary") or ""))

    def on_api_retry(self, message: Json) -> None:
        status, delay = message.get("error_status"), message["retry_delay_ms"] / 1000
        reason = str(message.get("error")).replace("_", " ")
        self.turn.emit(Retry(f"{status} {reason}" if status else "no connection", message["attempt"], delay, status))

    def on_rate_limit_event(self, message: Json) -> None:
        limit = message["rate_limit_info"]
        if limit["status"] == "rejected" and limit.get("resetsAt"):
            self._progress.reset_at = datetime.fromtimestamp(limit["resetsAt"], UTC)

    def on_compact_boundary(self, message: Json) -> None:
        self.turn.emit(Notice("The conversation was compacted."))

    def on_informational(self, message: Json) -> None:
        self.turn.emit(Notice(message["content"]))

    def on_command_lifecycle(self, message: Json) -> None:
        progress, id, state = self._progress, message["command_uuid"], message["state"]
        self._tracks_prompts = True
        if id == progress.prompt_id:
            if progress.queued and state == "cancelled":  # No result will come for it.
                progress.until_idle = True
            progress.queued = state == "queued"
        elif state not in ("queued", "started"):
            progress.unanswered.discard(id)

    def on_session_state_changed(self, message: Json) -> None:
        progress = self._progress
        waiting = progress.queued or progress.unanswered or progress.subagents
        if message["state"] == "idle" and progress.until_idle and not waiting:
            self._finish()

    def on_result(self, message: Json) -> None:
        if _NOT_FOUND.search(str(message.get("errors"))):
            return self.abandon(self._not_found())
        progress = self._progress
        progress.result = message
        progress.until_idle = progress.until_idle or progress.queued or bool(progress.unanswered)
        try:
            progress.meter.settle(message)
            self._context_size = message.get("modelUsage", {}).get(self.model, {}).get("contextWindow")
            self._report_usage()
        finally:
            if not progress.until_idle:
                self._finish()

    def _finish(self) -> None:
        result = self._progress.result or {}
        if result.get("subtype") == "error_max_budget_usd":
            spent = f"The session has spent its ${self.options.cost_budget_usd}."
            self.turn.fail(BudgetExceeded(f"{spent} Resume it with a higher `cost_budget_usd` to go on."))
        elif result.get("subtype") == "error_max_turns":
            self.turn.end("max_turns")
        elif stop := _STOPS.get(result.get("stop_reason")):
            self.turn.end(stop)
        elif result.get("is_error"):
            detail = result.get("result") or "; ".join(map(str, result.get("errors") or [result.get("subtype")]))
            status = result.get("api_error_status") or self._progress.status
            self.turn.fail(self.failure(str(detail), status, self._progress.reset_at))
        else:
            if result.get("stop_reason") not in (None, "end_turn", "stop_sequence", "tool_use"):
                self.turn.emit(Unknown(result))
            self.turn.end()

    def _say(self, parts: Parts) -> str:
        id = str(uuid.uuid4())
        message = {"role": "user", "content": [_block(part) for part in parts]}
        # Without `client_composed`, "@path" inlines any file unasked, and "/name" runs a command.
        self.send({"type": "user", "uuid": id, "message": message, "client_composed": True})
        return id

    def _report_usage(self) -> None:
        self.turn.usage(self._progress.meter.total, self._context_used, self._context_size)

    def _not_found(self) -> SessionNotFound:
        id = self.options.resume or self.options.fork
        return SessionNotFound(f"{self.setup.name} has no session {id}. Check the id, or start a new session.")


def _block(part: str | Image) -> Json:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    source = {"type": "base64", "media_type": part.media_type, "data": base64.b64encode(part.data).decode()}
    return {"type": "image", "source": source}
