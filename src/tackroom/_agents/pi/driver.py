"""Pi's RPC: commands with numbered responses, a stream of events, and the dialogs that its extensions open."""

import asyncio
import base64
import os
from typing import Literal

import msgspec
from msgspec import Struct

from ..._driver import failures
from ..._driver.driver import Driver, Json, Parts, Setup
from ..._errors import ModelError, TackroomError
from ..._events import Notice, PermissionRequest, Question, Retry, ToolCall, ToolResult, ToolUpdate, Unknown, Usage
from ..._options import Image
from . import tools as pi_tools

#: The title of our extension's dialog, and the name under which it registers the caller's endpoint.
OURS = "tackroom"

_QUIET = {
    *("turn_start", "turn_end", "agent_end", "auto_retry_end", "queue_update", "entry_appended"),
    *("session_info_changed", "thinking_level_changed", "summarization_retry_attempt_start"),
    "summarization_retry_finished",
}
_QUIET_UPDATES = {
    *("start", "done", "error", "text_start", "text_end", "thinking_start", "thinking_end"),
    *("toolcall_start", "toolcall_end"),
}
_DIALOGS = ("select", "confirm", "input", "editor")


class _Delta(Struct, gc=False):
    type: Literal["text_delta", "thinking_delta", "toolcall_delta"]
    delta: str


class _Update(Struct, gc=False):
    type: Literal["message_update"]
    event: _Delta = msgspec.field(name="assistantMessageEvent")


_decode_update = msgspec.json.Decoder(_Update).decode


def _literal(text: str) -> str:
    """Pi takes a message that starts with a slash for a command, a skill or a template."""
    return f" {text}" if text.startswith("/") else text


class PiDriver(Driver):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._commands = 0
        self._waiting: dict[str, asyncio.Future[Json]] = {}
        self._context_size: int | None = None
        self._used: Usage | None = None
        self._last_reply: Json = {}
        self._diffs: dict[str, str | None] = {}
        self._outputs: dict[str, str] = {}

    async def command(self, type: str, **fields: object) -> Json:
        self._commands += 1
        id = str(self._commands)
        self._waiting[id] = reply = asyncio.get_running_loop().create_future()
        self.send({"id": id, "type": type, **fields})
        response = await reply
        if not response["success"]:
            raise self.failure(response["error"].partition("\n\n")[0])
        return response.get("data") or {}

    async def open(self) -> None:
        await super().open()
        state = await self.command("get_state")
        self.session_id = state["sessionId"]
        self._use(state.get("model"))

    async def prompt(self, parts: Parts, schema: Json | None) -> None:
        self._used, self._last_reply = None, {}
        turn = self.turn
        text = "\n\n".join(part for part in parts if isinstance(part, str))
        images = [
            {"type": "image", "data": base64.b64encode(part.data).decode(), "mimeType": part.media_type}
            for part in parts
            if isinstance(part, Image)
        ]
        self.send({"type": "clear_queue"})  # A steer that came too late for the last turn is no part of this one.
        accepted = await self.command("prompt", message=_literal(text), images=images)
        if accepted.get("disposition") == "handled":  # One of the user's extensions took it, and no run follows.
            turn.end()

    async def cancel(self) -> None:
        self.send({"type": "clear_queue"})
        self.send({"type": "abort"})

    async def steer(self, text: str) -> None:
        await self.command("steer", message=_literal(text))

    async def models(self) -> list[str]:
        return list(await self._models())

    async def set_model(self, model: str) -> None:
        if self.options.endpoint and model not in await self._models():
            await self.command("prompt", message=f"/{OURS}-add-model {model}")
        known = await self._models()
        chosen = known.get(model) or next((each for each in known.values() if each["id"] == model), None)
        if chosen is None:
            raise ModelError(f"Pi has no model called {model!r}. `Session.models` lists those that it can use.")
        self._use(await self.command("set_model", provider=chosen["provider"], modelId=chosen["id"]))

    async def logged_in(self) -> bool | None:
        await self.spawn(self.launch())
        return bool(await self._models())

    async def _models(self) -> dict[str, Json]:
        """Pi lists only the models that it has a login for."""
        listed = (await self.command("get_available_models"))["models"]
        return {_name(each): each for each in listed if not self.options.endpoint or each["provider"] == OURS}

    def _use(self, model: Json | None) -> None:
        if model and model["provider"] != "unknown":
            self.model = _name(model)
            self._context_size = None if self.options.endpoint else model.get("contextWindow")

    def handle_fast(self, line: bytes) -> bool:
        event = _decode_update(line).event
        if event.type == "text_delta":
            self.turn.text(event.delta)
        elif event.type == "thinking_delta":
            self.turn.thinking(event.delta)
        return True

    def handle(self, message: Json) -> None:
        match message["type"]:
            case "response":
                reply = self._waiting.pop(message.get("id", ""), None)
                if reply and not reply.done():
                    reply.set_result(message)
            case "agent_start":
                if self.turn.cancelling:  # Pi ignores an abort that comes while it waits for its MCP servers.
                    self.send({"type": "abort"})
            case "message_start":
                if message["message"]["role"] == "assistant":
                    self.turn.new_message()
            case "message_update" if message["assistantMessageEvent"]["type"] in _QUIET_UPDATES:
                pass
            case "message_end":
                if message["message"]["role"] == "assistant":
                    self._last_reply = message["message"]
                    self._count(message["message"]["usage"])
            case "tool_execution_start":
                self.turn.emit(self._describe(message))
            case "tool_execution_update":
                self._progress(message["toolCallId"], pi_tools.output(message["partialResult"]))
            case "tool_execution_end":
                self._tool_ended(message)
            case "extension_ui_request":
                self._dialog(message)
            case "auto_retry_start" | "summarization_retry_scheduled":
                reason = self.setup.secrets.mask(message["errorMessage"])
                self.turn.emit(Retry(reason, message["attempt"], message["delayMs"] / 1000, failures.status_in(reason)))
            case "compaction_start":
                self.turn.emit(Notice("Pi is summarising the conversation to make room."))
            case "compaction_end":
                if usage := (message.get("result") or {}).get("usage"):
                    self._count(usage)
            case "extension_error":
                self.turn.emit(Notice(self.setup.secrets.mask(f"An extension failed: {message['error']}"), "warning"))
            case "agent_settled":
                self._settled(message)
            case type if type not in _QUIET:
                self.turn.emit(Unknown(message))

    def _settled(self, message: Json) -> None:
        reason = self._last_reply.get("stopReason")
        if message.get("aborted") or reason == "aborted":
            self.turn.end("cancelled")
        elif reason == "error":
            self.turn.fail(self._model_failure())
        else:
            if reason not in (None, "stop", "length", "toolUse"):
                self.turn.emit(Unknown(self._last_reply))
            self.turn.end("max_tokens" if reason == "length" else "done")

    def _model_failure(self) -> TackroomError:
        return self.failure(str(self._last_reply.get("errorMessage") or "no reason given"))

    def _count(self, usage: Json) -> None:
        read, written = usage["cacheRead"], usage["cacheWrite"]
        taken = usage["input"] + read + written
        if not taken:  # A call that failed or was cancelled.
            return
        # Pi prices a model that it does not know at 0.
        call = Usage(taken, read, written, usage["output"], 1, usage["cost"]["total"] or None)
        self._used = self._used + call if self._used else call
        self.turn.usage(self._used, taken + usage["output"], self._context_size)

    def _describe(self, event: Json) -> ToolCall:
        home = self.setup.env.get("HOME") or os.path.expanduser("~")
        return pi_tools.describe(event, self.options.cwd, home, self.options.mcp_servers)

    def _progress(self, id: str, output: str) -> None:
        """Each update holds the output so far, or its tail once it is long."""
        before, self._outputs[id] = self._outputs.get(id, ""), output
        if output.startswith(before) and output != before:
            self.turn.emit(ToolUpdate(id, output[len(before) :]))

    def _tool_ended(self, event: Json) -> None:
        id, result = event["toolCallId"], event["result"]
        self._outputs.pop(id, None)
        diff = self._diffs.pop(id, None)
        if event["isError"]:
            self.turn.emit(ToolResult(id, "failed", pi_tools.output(result)))
        else:
            self.turn.emit(ToolResult(id, "completed", pi_tools.output(result), diff))

    def _dialog(self, request: Json) -> None:
        if request["method"] == "notify":
            level: Literal["info", "warning"] = "info" if request.get("notifyType", "info") == "info" else "warning"
            self.turn.emit(Notice(self.setup.secrets.mask(request["message"]), level))
        elif request["method"] in _DIALOGS:
            try:
                (self._approve if request["title"] == OURS else self._question)(request)
            except Exception:
                self._answer(request, cancelled=True)  # Pi waits for ever, and takes this for a refusal.
                raise
        elif not request["method"].startswith("set"):  # Those only decorate its terminal.
            self._answer(request, cancelled=True)
            self.turn.emit(Unknown(request))

    def _answer(self, request: Json, **fields: object) -> None:
        self.send({"type": "extension_ui_response", "id": request["id"], **fields})

    def _approve(self, request: Json) -> None:
        call = self._describe(msgspec.json.decode(request["placeholder"]))
        command = call.input["command"] if call.kind == "shell" else None
        self._diffs[call.id] = diff = pi_tools.diff(call)
        asked = PermissionRequest(
            request["id"], call.id, call.kind, call.title, command, call.paths, diff, call.input, call.name
        )
        self.turn.ask(asked).add_done_callback(
            lambda decision: self._answer(request, value=msgspec.json.encode(decision.result()).decode())
        )

    def _question(self, request: Json) -> None:
        yes_or_no = request["method"] == "confirm"
        text = "\n".join(filter(None, (request["title"], request.get("message"))))
        answer = self.turn.question(
            Question(request["id"], text, ["Yes", "No"] if yes_or_no else request.get("options", []))
        )

        def reply(_: object) -> None:
            if not (given := answer.result()):
                self._answer(request, cancelled=True)
            elif yes_or_no:
                self._answer(request, confirmed=given[0].strip().lower() == "yes")
            else:
                self._answer(request, value=given[0])

        answer.add_done_callback(reply)


def _name(model: Json) -> str:
    return str(model["id"]) if model["provider"] == OURS else f"{model['provider']}/{model['id']}"
