"""The Agent Client Protocol, version 1: a turn, its updates and its permission requests."""

import asyncio
import base64
import contextlib
import itertools
import re
from collections.abc import Awaitable
from typing import Any, ClassVar, Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from .._driver.driver import Json, Parts, Setup
from .._driver.sink import Sink
from .._errors import TackroomError, Unsupported
from .._events import Plan, PlanStep, StopReason, TextDelta, ThinkingDelta, ToolUpdate, Unknown, Usage
from .._permissions import Decision
from .calls import Call
from .session import AcpSession

STOP_REASONS: dict[str, StopReason] = {
    "end_turn": "done",
    "max_tokens": "max_tokens",
    "max_turn_requests": "max_turns",
    "refusal": "refusal",
    "cancelled": "cancelled",
}
QUIET = ("user_message_chunk", "available_commands_update", "current_mode_update", "session_info_update")
#: Agents run a prompt that starts with one of these as a command of theirs. A zero-width space keeps it text.
COMMAND_MARKS, LITERAL = ("/", "$"), "\u200b"
#: Seconds that a permission request waits for its call's arguments. After that it is judged without them.
ARGUMENTS_WAIT = 5.0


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


class AcpDriver(AcpSession):
    """Speaks to any ACP agent. A built-in agent's subclass overrides the methods in the first group."""

    #: A chunk that starts with one of these may be the program talking, not the model, and goes to `aside`.
    asides: ClassVar[tuple[str, ...]] = ()

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        #: This turn's usage so far.
        self.used = Usage()
        #: An error that the agent has reported as text. It fails the turn when that ends.
        self.trouble: TackroomError | None = None
        self.calls: dict[str, Call] = {}
        #: Text that goes before the first prompt.
        self.preface: list[str] = []
        self._closely_read = self.asides
        self._numbers = itertools.count(1)
        # Cost is a total for the session, which in a continued one starts at a figure that we have not seen.
        self._cost: float | None = None if self.options.resume or self.options.fork else 0.0
        self._cost_before: float | None = None

    # What differs between agents.

    def describe(self, call: Call) -> bool:
        """Correct the call's name, kind and the rest. Returns whether its arguments are known."""
        # ACP has no field for a tool's server. Agents put it in the name, as in mcp__server__tool or server-tool.
        for server in self.options.mcp_servers if call.kind == "other" else ():
            if named := re.fullmatch(rf"(?:mcp[_.]+)?{re.escape(server)}(?:__|[/._-])([\w-]+)", call.name):
                call.from_server(server, named[1])
        return True

    def aside(self, text: str, thought: bool) -> bool:
        """Report a chunk that matched `asides` as what it really is, or return false if the model did say it."""
        return False

    def parent_of(self, update: Json) -> str | None:
        """The tool call of the subagent that this update comes from."""
        return None

    def count(self, usage: Json) -> None:
        """Take the token counts of a prompt's response."""
        output = usage.get("outputTokens")
        self.report(
            input_tokens=usage.get("inputTokens"),
            cached_tokens=usage.get("cachedReadTokens"),
            cache_write_tokens=usage.get("cachedWriteTokens"),
            output_tokens=output and output + (usage.get("thoughtTokens") or 0),
        )

    def decide(self, call: Call, turn: Sink) -> Awaitable[Decision]:
        """Answer a permission request."""
        return turn.ask(call.request(f"{call.id}:{next(self._numbers)}"))

    # The turn.

    async def prompt(self, parts: Parts, schema: Json | None) -> None:
        self.calls.clear()
        self.used, self.trouble, self._cost_before = Usage(), None, self._cost
        self._closely_read = self.asides
        params = {"sessionId": self.session_id, "prompt": self.blocks(parts if self.begun else [*self.preface, *parts])}
        self.begun = True
        self.call("session/prompt", params, self.finished, self.failed)

    def blocks(self, parts: Parts) -> list[Json]:
        blocks: list[Json] = []
        for part in parts:
            if not isinstance(part, str):
                if not (self.offers.get("promptCapabilities") or {}).get("image"):
                    raise Unsupported(f"{self.setup.name} takes no images. Leave them out.", options=["images"])
                data = base64.b64encode(part.data).decode()
                blocks.append({"type": "image", "mimeType": part.media_type, "data": data})
            elif blocks and blocks[-1]["type"] == "text":
                blocks[-1]["text"] += f"\n\n{part}"  # Some agents join blocks with nothing between them.
            else:
                mark = LITERAL if part.lstrip("\ufeff").lstrip().startswith(COMMAND_MARKS) else ""
                blocks.append({"type": "text", "text": mark + part})
        return blocks

    def finished(self, result: Json) -> None:
        if usage := result.get("usage"):
            self.count(usage)
        if self.trouble:
            return self.turn.fail(self.trouble)
        reason = STOP_REASONS.get(str(result.get("stopReason")))
        if reason is None:
            self.turn.emit(Unknown(result))
        return self.turn.end(reason or "done")

    def failed(self, error: TackroomError) -> None:
        self.turn.fail(error)

    async def cancel(self) -> None:
        self.notify("session/cancel", {"sessionId": self.session_id})

    def report(self, **figures: Any) -> None:
        """Set some of this turn's figures."""
        self.used = replace(self.used, **figures)
        self.turn.usage(self.used)

    def tally(self, read: int, cached: int | None, written: int | None, output: int, cost: float | None = None) -> None:
        """Add one model call to this turn's figures."""
        one = Usage(read, cached, written, output, 1, cost)
        self.used = self.used + one if self.used.model_calls else one
        self.turn.usage(self.used)

    # What the agent sends.

    def handle_fast(self, line: bytes) -> bool:
        params = _decode_delta(line).params
        update = params.update
        text = update.content.text
        if params.sessionId != self.session_id or not text or text.startswith(self._closely_read):
            return False
        if update.sessionUpdate == "agent_message_chunk":
            self.turn.text(text)
        else:
            self.turn.thinking(text)
        return True

    def on_notification(self, method: str, params: Json) -> None:
        if method != "session/update" or params["sessionId"] != self.session_id or not self.update(params["update"]):
            super().on_notification(method, params)

    def update(self, update: Json) -> bool:
        """Returns whether the update was understood."""
        match update["sessionUpdate"]:
            case "agent_message_chunk" | "agent_thought_chunk" as kind:
                text, thought = update["content"]["text"], kind == "agent_thought_chunk"
                if text and not (text.startswith(self.asides) and self.aside(text, thought)):
                    self.turn.emit((ThinkingDelta if thought else TextDelta)(text, self.parent_of(update)))
            case "tool_call" | "tool_call_update":
                if self.turn.running:  # Otherwise this is history, sent again for a resumed session.
                    self._progress(update)
            case "plan":
                steps = [PlanStep(entry["content"], entry["status"]) for entry in update["entries"]]
                self.turn.emit(Plan(steps, self.parent_of(update)))
            case "usage_update":
                self.note_cost(update.get("cost"))
                self.turn.usage(self.used, update.get("used"), update.get("size"))
            case "config_option_update":
                self.note_settings(update)
            case kind:
                return kind in QUIET
        return True

    def on_request(self, method: str, params: Json) -> Any:
        if method != "session/request_permission":
            return super().on_request(method, params)
        options = {option["kind"]: option["optionId"] for option in params["options"]}
        return self._reply(self.permit(self.patched(params["toolCall"])), options)

    def permit(self, call: Call) -> asyncio.Future[Decision]:
        # Asking at once keeps the request in its place among the events.
        decision = self.decide(call, self.turn) if call.ready.is_set() else self._decide_later(call, self.turn)
        return asyncio.ensure_future(decision)

    async def _decide_later(self, call: Call, turn: Sink) -> Decision:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(ARGUMENTS_WAIT):
                await call.ready.wait()
        return await self.decide(call, turn)

    async def _reply(self, answer: Awaitable[Decision], options: dict[str, str]) -> Json:
        decision = await answer
        # The "always" options would outlive this request, and often this session, so they are never chosen.
        option = None if decision.cancelled else options.get("allow_once" if decision.allowed else "reject_once")
        return {"outcome": {"outcome": "selected", "optionId": option} if option else {"outcome": "cancelled"}}

    def patched(self, update: Json) -> Call:
        id = update["toolCallId"]
        call = self.calls.get(id)
        # Some model servers number the calls of each reply from zero.
        if call is None or (call.ended and update.get("sessionUpdate") != "tool_call_update"):
            call = self.calls[id] = Call(id, self.options.cwd)
        call.patch(update)
        call.parent_id = call.parent_id or self.parent_of(update)
        if self.describe(call):
            call.ready.set()
        if call.kind == "subagent":
            self._closely_read = ("",)  # From here on, any chunk may be a subagent's.
        return call

    def _progress(self, update: Json) -> None:
        call = self.patched(update)
        if call.ended:
            return
        call.ended = call.raw.get("status") in ("completed", "failed")
        if not call.announced and (call.ready.is_set() or call.ended):
            call.announced = True
            self.turn.emit(call.event())
        if call.ended:
            self.turn.emit(call.result())
            call.raw, call.input, call.diff = {}, {}, None
        elif update["sessionUpdate"] == "tool_call_update" and update.get("content") and (more := call.more_output()):
            self.turn.emit(ToolUpdate(call.id, more, call.parent_id))

    def note_cost(self, cost: Json | None) -> None:
        if cost and cost["currency"] == "USD":
            self._cost = float(cost["amount"])
            if self._cost_before is not None:
                self.used = replace(self.used, cost_usd=max(self._cost - self._cost_before, 0.0))
