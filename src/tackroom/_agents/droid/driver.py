"""Droid's JSON-RPC. Approvals come through `droid_gate`; its own requests repeat them, or stand in for them."""

import asyncio
import base64
import contextlib
import uuid
from typing import Any, ClassVar, Literal

import msgspec
from msgspec import Struct

from ..._driver.driver import Json, Parts, Setup
from ..._driver.jsonrpc import JsonRpcDriver, RpcError
from ..._errors import ModelError, SessionNotFound, TackroomError
from ..._events import Notice, PermissionRequest, Question, Retry, ToolCall, ToolResult, ToolUpdate, Unknown, Usage
from ..._options import Image
from ..._permissions import CANCELLED, Decision
from . import tools as droid_tools
from .gate import Gate

NOT_FOUND = -32004
#: Seconds that a hook waits for its call to show in the stream, which is the only place that gives the call's id.
ANNOUNCEMENT_WAIT = 5
#: Droid does not say when a limit resets, and would go on trying for minutes.
MOST_RATE_LIMITS = 3

_QUIET = {
    *("droid_working_state_changed", "loop_state_changed", "permission_resolved", "settings_updated", "tool_call"),
    *("session_title_updated", "assistant_text_complete", "thinking_text_complete", "tool_execution_heartbeat"),
    *("tool_execution_phase_changed", "hook_execution_started", "hook_execution_completed", "mcp_status_changed"),
    *("queued_messages_discarded", "session_working_directory_changed"),
}
_STATUSES = {"model_authentication_failed": 401, "model_usage_exhausted": 402, "model_rate_limited": 429}
_FAILURES = ("error", "process_exit", "prompt_rejected", "completion_persistence_failed", "no_approver_available")
_COUNTS = ("inputTokens", "cacheReadTokens", "cacheCreationTokens", "outputTokens")


class _Delta(Struct, gc=False, rename="camel"):
    type: Literal["assistant_text_delta", "thinking_text_delta"]
    message_id: str
    text_delta: str


class _Params(Struct, gc=False, rename="camel"):
    notification: _Delta
    session_id: str | None = None


class _Notification(Struct, gc=False):
    params: _Params


_decode_delta = msgspec.json.Decoder(_Notification).decode


class DroidDriver(JsonRpcDriver):
    envelope: ClassVar[Json] = {"jsonrpc": "2.0", "factoryApiVersion": "1.0.0"}

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.gate = Gate(self._gate)
        self._models: list[str] = []
        self._message_id = ""
        self._error = ""
        #: The session's counts now and when the turn began, and the model's replies since then.
        self._total: Json = {}
        self._before: Json = {}
        self._replies = 0
        #: The ids of steering messages that the model has yet to see.
        self._steers: set[str] = set()
        self._unchecked: dict[str, tuple[str, Json]] = {}
        self._announced = asyncio.Event()
        self._approved: dict[str, tuple[Json, str | None]] = {}
        self._outputs: dict[str, str] = {}

    def session_settings(self) -> Json:
        """The model and its effort, in Droid's terms."""
        raise NotImplementedError

    def request_id(self, number: int) -> str:
        return str(number)

    def send(self, message: Json) -> None:
        super().send({"type": "request" if "method" in message else "response", **message})

    def explain(self, method: str, error: RpcError) -> TackroomError:
        if error.code == NOT_FOUND and method == "droid.load_session":
            return SessionNotFound(f"Droid has no session {self.options.resume or self.options.fork}. Check the id.")
        failure = self.failure(error.message)
        about_model = not isinstance(failure, ModelError) or "model" in error.message.lower()
        return failure if about_model else super().explain(method, error)

    async def open(self) -> None:
        await super().open()
        settings = {"autonomyLevel": "off", "interactionMode": "auto", **self.session_settings()}
        if id := self.options.resume or self.options.fork:
            opened = await self.request("droid.load_session", {"sessionId": id})
            if self.options.fork:
                id = (await self.request("droid.fork_session", {}))["newSessionId"]
                opened = await self.request("droid.load_session", {"sessionId": id})
            if opened.get("cwd") and not self.options.cwd.samefile(opened["cwd"]):  # It would go back to work there.
                raise SessionNotFound(f"Droid's session {id} belongs to {opened['cwd']}. Pass that as `cwd`.")
            self._total = opened.get("tokenUsage") or {}
        else:
            place = {"machineId": "tackroom", "cwd": str(self.options.cwd), "blockOnMcpLoad": True}
            opened = await self.request("droid.initialize_session", place | settings)
            id = opened["sessionId"]
        self.session_id = id
        self._models = [model["id"] for model in opened.get("availableModels", ())]
        self.model = self.model or settings.get("modelId") or opened["settings"]["modelId"]
        self._check_model(settings.get("modelId"))
        await self.request("droid.update_session_settings", settings | await self._tool_selection())

    async def prompt(self, parts: Parts, schema: Json | None) -> None:
        self._before, self._replies, self._error = self._total, 0, ""
        for left_over in (self._steers, self._unchecked, self._approved, self._outputs):
            left_over.clear()
        text = "\n\n".join(part for part in parts if isinstance(part, str))
        images = [
            {"type": "base64", "data": base64.b64encode(part.data).decode(), "mediaType": part.media_type}
            for part in parts
            if isinstance(part, Image)
        ]
        await self.request(
            "droid.add_user_message", {"text": droid_tools.literal(text, self.options.cwd), "images": images}
        )

    async def cancel(self) -> None:
        await self.request("droid.interrupt_session", {})

    async def steer(self, text: str) -> None:
        self._steers.add(id := str(uuid.uuid4()))
        await self.request(
            "droid.add_user_message", {"text": droid_tools.literal(text, self.options.cwd), "messageId": id}
        )

    async def models(self) -> list[str]:
        return self._models

    async def set_model(self, model: str) -> None:
        self._check_model(model)
        await self.request("droid.update_session_settings", {"modelId": model})

    async def close(self) -> None:
        self.gate.close()
        await super().close()

    def _check_model(self, model: str | None) -> None:
        """Droid answers an unknown name with its default model."""
        if model and self._models and model not in self._models:
            raise ModelError(f"Droid has no model called {model!r}. It has: {', '.join(self._models)}.")

    async def _tool_selection(self) -> Json:
        """Once any tool is disabled, Droid also drops those that it would ask about, unless they are named."""
        kinds, kept, dropped = self.options.allowed_tools, list[str](), list[str]()
        if kinds is not None:
            for tool in (await self.request("droid.list_tools", {}))["tools"]:
                name = tool.get("llmId") or tool["id"]
                wanted = droid_tools.KINDS.get(name) in kinds or name in droid_tools.BOOKKEEPING or "___" in name
                (kept if wanted or (name == "Skill" and "other" in kinds) else dropped).append(tool["id"])
        return {"enabledToolIds": kept, "disabledToolIds": dropped}

    def handle_fast(self, line: bytes) -> bool:
        params = _decode_delta(line).params
        if params.session_id and params.session_id != self.session_id:
            return False
        delta = params.notification
        if delta.type == "thinking_text_delta":
            self.turn.thinking(delta.text_delta)
            return True
        if delta.message_id != self._message_id:
            self._message_id = delta.message_id
            self.turn.new_message()
        self.turn.text(delta.text_delta)
        return True

    def on_notification(self, method: str, params: Json) -> None:
        if method != "droid.session_notification":
            super().on_notification(method, params)
            return
        event = params["notification"]
        if (params.get("sessionId") or event.get("sessionId") or self.session_id) != self.session_id:
            return
        match event["type"]:
            case "create_message":
                self._message(event["message"])
            case "tool_progress_update":
                self._progress(event["toolUseId"], event["update"].get("fullOutput") or "")
            case "tool_result":
                self._tool_result(event)
            case "session_token_usage_changed":
                self._count(event["tokenUsage"], event.get("lastCallTokenUsage"))
            case "llm_retry":
                status = 429 if event["reason"] == "rate_limited" else None
                self.turn.emit(Retry(event["reason"].replace("_", " "), event["attempt"], status=status))
                if status and event["attempt"] >= MOST_RATE_LIMITS:
                    self.turn.abort(self.failure(f"{event['attempt']} calls in a row were refused", status))
            case "error":
                self._error = event["message"]
            case "session_compacted":
                self.turn.emit(Notice("Droid has summarised the conversation to make room."))
            case "agent_turn_completed":
                self._completed(event)
            case type if type not in _QUIET:
                self.turn.emit(Unknown(event))

    def _message(self, message: Json) -> None:
        if message["role"] == "user":
            self._steers.discard(message["id"])
            if self.turn.cancelling:  # An interrupt that came before the turn had begun was ignored.
                self.background(self.cancel())
        elif message["role"] == "assistant":
            self._replies += 1
            for use in (block for block in message["content"] if block["type"] == "tool_use"):
                if use["name"] == "TodoWrite":
                    self.turn.emit(droid_tools.plan(use["input"]))
                elif use["name"] not in droid_tools.BOOKKEEPING:
                    self._unchecked[use["id"]] = use["name"], use["input"]
                    self._announced.set()
                    self.turn.emit(self._describe(use["id"], use["name"], use["input"]))

    def _progress(self, id: str, output: str) -> None:
        before = self._outputs.get(id, "")
        if output.startswith(before) and output != before:
            self._outputs[id] = output
            self.turn.emit(ToolUpdate(id, output[len(before) :]))

    def _tool_result(self, event: Json) -> None:
        id, output = event["toolUseId"], droid_tools.output(event.get("content"))
        self._unchecked.pop(id, None)
        self._outputs.pop(id, None)
        _, diff = self._approved.pop(id, (None, None))
        self.turn.emit(
            ToolResult(id, "failed", output) if event.get("isError") else ToolResult(id, "completed", output, diff)
        )

    def _count(self, total: Json, last_call: Json | None = None) -> None:
        self._total = total
        fresh, read, written, output = (total[key] - self._before.get(key, 0) for key in _COUNTS)
        if fresh or read or output:
            context = sum(last_call.get(key, 0) for key in _COUNTS) if last_call else None
            self.turn.usage(Usage(fresh + read + written, read, written, output, self._replies), context)

    def _completed(self, event: Json) -> None:
        reason = str(event.get("reason"))
        with contextlib.suppress(LookupError, TypeError):  # The turn has ended, whatever became of its figures.
            self._count(event["cumulativeTokenUsage"])
        if reason == "cancelled":
            self.turn.end("cancelled")
        elif reason in _FAILURES or reason.startswith("model_"):
            status = 401 if "No access token" in self._error else _STATUSES.get(reason)
            self.turn.fail(self.failure(self._error or reason.replace("_", " "), status))
        elif not self._steers or self.turn.cancelling:  # A late steer becomes a turn of Droid's that is part of ours.
            if reason not in ("completed", "permission_rejected"):
                self.turn.emit(Unknown(event))
            self.turn.end()

    def on_request(self, method: str, params: Json) -> Any:
        if method == "droid.request_permission":
            uses = [each["toolUse"] for each in params["toolUses"]]
            return self._confirm([self._describe(use["id"], use["name"], use["input"]) for use in uses])
        if method == "droid.ask_user":
            return self._ask_user(params["toolCallId"], params["questions"])
        return super().on_request(method, params)

    def _describe(self, id: str, name: str, input: Json) -> ToolCall:
        return droid_tools.describe(id, name, input, self.options.cwd)

    async def _gate(self, name: str, input: Json) -> Decision:
        if name in droid_tools.BOOKKEEPING:
            return Decision(True)
        if droid_tools.KINDS.get(name) == "subagent":  # It would run in Droid's daemon, out of this gate's reach.
            return Decision(False, "Subagents are not available in this session. Do the work yourself.")
        turn = self.turn
        id = await self._identify(name, input)
        return await self._ask(self._describe(id, name, input)) if turn is self.turn else CANCELLED

    async def _identify(self, name: str, input: Json) -> str:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(ANNOUNCEMENT_WAIT):
                while not (alike := [id for id, call in self._unchecked.items() if call[0] == name]):
                    self._announced.clear()
                    await self._announced.wait()
                id = next((id for id in alike if self._unchecked[id][1] == input), alike[0])
                del self._unchecked[id]
                return id
        return str(uuid.uuid4())

    async def _ask(self, call: ToolCall) -> Decision:
        command = call.title if call.kind == "shell" else None
        diff = droid_tools.diff(call)
        decision = await self.turn.ask(
            PermissionRequest(call.id, call.id, call.kind, call.title, command, call.paths, diff, call.input, call.name)
        )
        if decision.allowed:
            self._approved[call.id] = call.input, diff
        return decision

    async def _confirm(self, calls: list[ToolCall]) -> Json:
        """One answer covers the whole batch. A call that the gate let through is new only if a hook has changed it."""
        for call in calls:
            approved, _ = self._approved.get(call.id, (None, None))
            if approved != call.input and not (await self._ask(call)).allowed:
                return {"selectedOption": "cancel"}
        return {"selectedOption": "proceed_once"}

    async def _ask_user(self, id: str, questions: list[Json]) -> Json:
        answers = []
        for each in questions:
            asked = Question(f"{id}-{each['index']}", each["question"], each["options"], bool(each.get("multiSelect")))
            # Its own way to decline ends the turn.
            given = await self.turn.question(asked) or ["Nobody is there to answer. Use your own judgement."]
            answers.append({"index": each["index"], "question": each["question"], "answer": ", ".join(given)})
        return {"answers": answers}
