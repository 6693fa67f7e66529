"""Pi's RPC: commands with numbered responses, a stream of events, and the dialogs that its extensions open."""

import asyncio
import base64
import re
from typing import Any, TypeVar

import msgspec
from msgspec import convert

from tackroom import (
    AgentStalled,
    Image,
    InvalidInput,
    ModelError,
    Notice,
    PermissionRequest,
    Question,
    Retry,
    TackroomError,
    ToolCall,
    ToolResult,
    ToolUpdate,
    Unknown,
    Usage,
)
from tackroom.plugin import Driver, Json, Launch, Parts, Process, Setup, status_in

from . import tools, wire
from .launch import OURS, Start, commands_put_back, not_found

T = TypeVar("T")

#: Seconds that the caller's MCP servers may take to start.
SERVERS_LIMIT = 120.0

_QUIET = {
    *("turn_start", "turn_end", "agent_end", "auto_retry_end", "entry_appended"),
    *("session_info_changed", "thinking_level_changed", "summarization_retry_attempt_start"),
    "summarization_retry_finished",
}
_QUIET_UPDATES = {
    *("start", "done", "error", "text_start", "text_end", "thinking_start", "thinking_end"),
    *("toolcall_start", "toolcall_end"),
}
_DIALOGS = ("select", "confirm", "input", "editor")
_NO_REPLY = wire.Entry("assistant")

_decode_delta = msgspec.json.Decoder(wire.Delta).decode


class Pi(Driver):
    """`pi --mode rpc`, with our extension loaded."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.stored = bool(self.options.resume or self.options.fork)
        self._requests = 0
        self._waiting: dict[str, asyncio.Future[Json]] = {}
        self._context_size: int | None = None
        self._used: Usage | None = None
        self._last_reply = _NO_REPLY
        #: Whether the latest message is a reply that broke off. Pi forgets such a one before it asks again.
        self._broke_off = False
        #: The steering messages that the model has yet to get.
        self._queued: list[str] = []
        #: Notices from between turns, such as those of its start.
        self._notices: list[Notice] = []
        #: While the prompt waits for MCP servers: the dialog that holds it, and what `/mcp` has said of them.
        self._held: str | None = None
        self._server_states = ""
        self._diffs: dict[str, str | None] = {}
        self._outputs: dict[str, str] = {}

    # The session.

    def launch(self) -> Launch:
        self._start = Start(self.setup)
        if withheld := ", ".join(map(str, self._start.withheld)):
            self._notify(Notice(f"Pi goes without {withheld}, which leads out of the repository.", "warning"))
        return self._start.launch(self.write_file)

    async def open(self) -> None:
        with commands_put_back(self.options.cwd):
            await super().open()
            state = await self._request("get_state", wire.State)
        self.session_id = state.session_id
        self._use(state.model)

    def explain_exit(self, process: Process) -> TackroomError:
        if re.search("No session found|Session found in different project", process.stderr):
            return not_found(self.options)
        if re.search(r"Model .* not found", process.stderr):
            return ModelError(f"Pi has no model called {self.options.model!r}. `pi --list-models` shows its models.")
        return super().explain_exit(process)

    async def logged_in(self) -> bool | None:
        with commands_put_back(self.options.cwd):
            await self.spawn(self.launch())
            return bool(await self._models())

    async def models(self) -> list[str]:
        return list(await self._models())

    async def set_model(self, model: str) -> None:
        if self.options.endpoint and model not in await self._models():
            await self._request("prompt", wire.Accepted, message=f"/{OURS}-add-model {model}")
        known = await self._models()
        chosen = known.get(model) or next((each for each in known.values() if each.id == model), None)
        if chosen is None:
            raise ModelError(f"Pi has no model called {model!r}. `Session.models` lists those that it can use.")
        self._use(await self._request("set_model", wire.Model, provider=chosen.provider, modelId=chosen.id))

    async def _models(self) -> dict[str, wire.Model]:
        """Pi lists only the models that it has a login for."""
        listed = (await self._request("get_available_models", wire.Models)).models
        return {_name(each): each for each in listed if not self.options.endpoint or each.provider == OURS}

    def _use(self, model: wire.Model | None) -> None:
        if model and model.provider != "unknown":
            self.model = _name(model)
            self._context_size = None if self.options.endpoint else model.context_window

    async def _request(self, name: str, result: type[T], **fields: object) -> T:
        self._requests += 1
        id = str(self._requests)
        self._waiting[id] = reply = asyncio.get_running_loop().create_future()
        self.send({"id": id, "type": name, **fields})
        response = convert(await reply, wire.Response)
        if not response.success:
            raise self.failure(response.error.partition("\n\n")[0])
        return convert(response.data or {}, result)

    # The turn.

    async def prompt(self, parts: Parts, schema: Json | None) -> None:
        self._used, self._last_reply, self._broke_off = None, _NO_REPLY, False
        turn = self.turn
        while self._notices:
            turn.emit(self._notices.pop(0))
        text = "\n\n".join(part for part in parts if isinstance(part, str))
        images = [
            {"type": "image", "data": base64.b64encode(part.data).decode(), "mimeType": part.media_type}
            for part in parts
            if isinstance(part, Image)
        ]
        self.send({"type": "clear_queue"})  # A steer that came too late for the last turn is no part of this one.
        accepted = await self._request("prompt", wire.Accepted, message=_literal(text), images=images)
        if accepted.disposition == "handled":  # An extension took it, and no run follows.
            turn.end()

    async def cancel(self) -> None:
        self.send({"type": "clear_queue"})
        self.send({"type": "abort"})
        self._release(go_on=False)

    async def steer(self, text: str) -> None:
        turn = self.turn
        if not turn.cancelling:
            accepted = await self._request("steer", wire.Accepted, message=_literal(text))
            if (turn.running and not turn.cancelling) or not (self._queued or accepted.disposition == "handled"):
                return
        raise InvalidInput("The turn ended before Pi took the message. Send the text as a new turn.")

    def _undelivered(self, messages: list[str]) -> None:
        for text in messages:
            self.turn.emit(Notice(f"The turn ended first, so this message was not delivered: {text}", "warning"))

    # What Pi sends.

    def handle_fast(self, line: bytes) -> bool:
        event = _decode_delta(line).event
        if event.type == "text_delta":
            self.turn.text(event.delta)
        elif event.type == "thinking_delta":
            self.turn.thinking(event.delta)
        return True

    def handle(self, message: Json) -> None:
        match convert(message, wire.Typed).type:
            case "response":
                self._responded(message)
            case "agent_start":
                self.stored = True
                if self.turn.cancelling:  # Pi ignores an abort that comes while it waits for its MCP servers.
                    self.send({"type": "abort"})
            case "message_start":
                self._message_begun(convert(message, wire.Said).message)
            case "message_update" if convert(message, wire.Update).assistant_message_event.type in _QUIET_UPDATES:
                pass
            case "message_end":
                if (entry := convert(message, wire.Said).message).role == "assistant":
                    self._last_reply, self._broke_off = entry, entry.stop_reason in ("error", "length")
                    self._count(convert(entry.usage, wire.Tokens))
            case "queue_update":
                self._queued = convert(message, wire.Queue).steering
            case "tool_execution_start":
                self.turn.emit(self._describe(convert(message, wire.Call)))
            case "tool_execution_update":
                self._progress(convert(message, wire.Progress))
            case "tool_execution_end":
                self._tool_ended(convert(message, wire.Outcome))
            case "extension_ui_request":
                self._dialog(message)
            case "auto_retry_start" | "summarization_retry_scheduled":
                retry = convert(message, wire.Retrying)
                reason = retry.error_message
                self.turn.emit(Retry(reason, retry.attempt, retry.delay_ms / 1000, status_in(reason)))
            case "compaction_start":
                self.turn.emit(Notice("Pi is summarising the conversation to make room."))
            case "compaction_end":
                if (summary := convert(message, wire.Compacted).result) and summary.usage:
                    self._count(summary.usage)
            case "extension_error":
                self._notify(Notice(f"An extension failed: {convert(message, wire.ExtensionError).error}", "warning"))
            case "agent_settled":
                self._settled(convert(message, wire.Settled))
            case type if type not in _QUIET:
                self.turn.emit(Unknown(message))

    def _responded(self, message: Json) -> None:
        response = convert(message, wire.Addressed)
        if (reply := self._waiting.pop(response.id, None)) and not reply.done():
            reply.set_result(message)
        elif response.command == "clear_queue" and self.turn.cancelling:
            self._undelivered(convert(convert(message, wire.Response).data, wire.Queue).steering)

    def _message_begun(self, entry: wire.Entry) -> None:
        if entry.role == "assistant" and self._broke_off:
            self.turn.restart()
        elif entry.role == "assistant":
            self.turn.new_message()
        if entry.role in ("assistant", "user", "toolResult"):
            self._broke_off = False

    def _settled(self, settled: wire.Settled) -> None:
        self._undelivered(self._queued)
        reason = self._last_reply.stop_reason
        if settled.aborted or reason == "aborted":
            self.turn.end("cancelled")
        elif reason == "error":
            self.turn.fail(self.failure(str(self._last_reply.error_message or "no reason given")))
        else:
            if reason not in (None, "stop", "length", "toolUse"):
                self.turn.emit(Unknown({"stopReason": reason}))
            self.turn.end("max_tokens" if reason == "length" else "done")

    def _count(self, tokens: wire.Tokens) -> None:
        taken = tokens.input + tokens.cache_read + tokens.cache_write
        if not taken:  # A call that failed or was cancelled.
            return
        cost = (tokens.cost and tokens.cost.total) or None  # Pi prices a model that it does not know at 0.
        call = Usage(taken, tokens.cache_read, tokens.cache_write, tokens.output, 1, cost)
        self._used = self._used + call if self._used else call
        self.turn.usage(self._used, taken + tokens.output, self._context_size)

    def _notify(self, notice: Notice) -> None:
        if self.turn.running:
            self.turn.emit(notice)
        elif notice.level == "warning" and notice not in self._notices:
            self._notices.append(notice)

    # Tool calls.

    def _describe(self, call: wire.Call) -> ToolCall:
        return tools.describe(call, self.options.cwd, self._start.home, self._start.servers)

    def _progress(self, progress: wire.Progress) -> None:
        """Each update holds the output so far, or its tail once it is long."""
        id, output = progress.tool_call_id, progress.partial_result.text
        before, self._outputs[id] = self._outputs.get(id, ""), output
        if output.startswith(before) and output != before:
            self.turn.emit(ToolUpdate(id, output[len(before) :]))

    def _tool_ended(self, outcome: wire.Outcome) -> None:
        id, output = outcome.tool_call_id, outcome.result.text
        self._outputs.pop(id, None)
        diff = self._diffs.pop(id, None)
        self.turn.emit(
            ToolResult(id, "failed", output) if outcome.is_error else ToolResult(id, "completed", output, diff)
        )

    # The dialogs of extensions: ours, and the user's own.

    def _dialog(self, message: Json) -> None:
        request = convert(message, wire.Addressed)
        if request.method == "notify":
            said = convert(message, wire.Notification)
            informs = said.notify_type in (None, "info")
            if informs and self._held:
                self._server_states += f"{said.message}\n"
            else:
                self._notify(Notice(said.message, "info" if informs else "warning"))
        elif request.method in _DIALOGS:
            try:
                dialog = convert(message, wire.Dialog)
                {OURS: self._approve, f"{OURS}-servers": self._hold}.get(dialog.title, self._question)(dialog)
            except msgspec.DecodeError:
                self._answer(request.id, cancelled=True)  # Pi waits for ever, and takes this for a refusal.
                raise
        elif not str(request.method).startswith("set"):  # Those only decorate its terminal.
            self._answer(request.id, cancelled=True)
            self.turn.emit(Unknown(message))

    def _answer(self, id: str, **fields: Any) -> None:
        self.send({"type": "extension_ui_response", "id": id, **fields})

    def _approve(self, dialog: wire.Dialog) -> None:
        call = self._describe(msgspec.json.decode(dialog.placeholder or "", type=wire.Call))
        command = call.title if call.kind == "shell" else None
        self._diffs[call.id] = diff = tools.diff(call)
        asked = PermissionRequest(
            dialog.id, call.id, call.kind, call.title, command, call.paths, diff, call.input, call.name
        )
        self.turn.ask(asked).add_done_callback(
            lambda decision: self._answer(dialog.id, value=msgspec.json.encode(decision.result()).decode())
        )

    def _question(self, dialog: wire.Dialog) -> None:
        yes_or_no = dialog.method == "confirm"
        text = "\n".join(filter(None, (dialog.title, dialog.message)))
        answer = self.turn.question(Question(dialog.id, text, ["Yes", "No"] if yes_or_no else dialog.options))

        def reply(_: object) -> None:
            if not (given := answer.result()):
                self._answer(dialog.id, cancelled=True)
            elif yes_or_no:
                self._answer(dialog.id, confirmed=given[0].strip().lower() == "yes")
            else:
                self._answer(dialog.id, value=given[0])

        answer.add_done_callback(reply)

    def _hold(self, dialog: wire.Dialog) -> None:
        """Our extension holds the prompt back, since these of the caller's MCP servers have no tools yet."""
        self._held, self._server_states = dialog.id, ""
        if self.turn.cancelling:
            self._release(go_on=False)
        else:
            self.background(self._await_servers(dialog.id, (dialog.message or "").split()))

    async def _await_servers(self, held: str, names: list[str]) -> None:
        own, remedy = self._start.servers, "Fix it, or leave it out."
        listed = " and ".join(repr(own.get(name, name)) for name in names)
        self.turn.emit(Notice(f"Pi is waiting for the MCP server {listed}."))
        error: TackroomError | None = None
        try:
            async with asyncio.timeout(SERVERS_LIMIT):
                # This answers once every server has started or failed, with the state of each.
                await self._request("prompt", wire.Accepted, message="/mcp")
        except TimeoutError:
            error = AgentStalled(f"The MCP server {listed} did not start in {SERVERS_LIMIT:g} s. {remedy}")
        for name in names:
            trouble = rf"^{re.escape(name)}: ((?:failed|needs sign-in).*(?:\n +.*)*)"
            if state := re.search(trouble, self._server_states, re.MULTILINE):
                why = " ".join(state[1].replace(" (direct)", ":").split()).rstrip(":.")
                error = InvalidInput(f"The MCP server {own.get(name, name)!r} {why}. {remedy}")
        if self._held != held:  # The turn was cancelled meanwhile.
            return
        if error:
            self.turn.abort(error)
        else:
            self._release(go_on=True)

    def _release(self, *, go_on: bool) -> None:
        if held := self._held:
            self._held = None
            self._answer(held, confirmed=go_on)


def _literal(text: str) -> str:
    """Pi takes a message that starts with a slash for a command, a skill or a template."""
    return f" {text}" if text.startswith("/") else text


def _name(model: wire.Model) -> str:
    return model.id if model.provider == OURS else f"{model.provider}/{model.id}"
