"""The Agent Client Protocol, version 1: the handshake, a turn, its updates and its permission requests."""

import asyncio
import base64
import contextlib
import itertools
import re
from collections.abc import Awaitable, Callable
from typing import Any, ClassVar

import msgspec
from msgspec.structs import replace

from .._driver.driver import NO_DELTA, Drift, Json, Parts, Setup
from .._driver.jsonrpc import METHOD_NOT_FOUND, JsonRpcDriver, RpcError
from .._driver.mentions import as_no_command
from .._driver.sink import Sink, settled
from .._errors import ModelError, ProtocolError, SessionNotFound, TackroomError, Unsupported
from .._events import Plan, PlanStep, StopReason, TextDelta, ThinkingDelta, ToolUpdate, Unknown, Usage
from .._options import TOOL_SERVER, McpServer, Options
from .._permissions import Decision
from .._process.process import Process
from . import wire
from .calls import Call
from .opening import CONTINUING, opening
from .settings import EFFORT, MODEL, Settings

VERSION = 1
AUTH_REQUIRED = -32000
STOP_REASONS: dict[str, StopReason] = {
    "end_turn": "done",
    "max_tokens": "max_tokens",
    "max_turn_requests": "max_turns",
    "refusal": "refusal",
    "cancelled": "cancelled",
}
QUIET = ("user_message_chunk", "available_commands_update", "current_mode_update", "session_info_update")
#: Seconds that a permission request waits for its call's arguments. After that it is judged without them.
ARGUMENTS_WAIT = 5.0


_decode_delta = msgspec.json.Decoder(wire.Delta).decode


class AcpDriver(JsonRpcDriver):
    """Speaks to any ACP agent. A subclass says how to start its agent, and corrects that agent's quirks."""

    #: A chunk that starts with one of these may be the program talking, not the model, and goes to `aside`.
    asides: ClassVar[tuple[str, ...]] = ()

    gives_reasons = False

    #: We offer no files and no terminal, or some agents would have us do their writing.
    client_capabilities: ClassVar[Json] = {}

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.hello: Json = {"protocolVersion": VERSION, "clientCapabilities": self.client_capabilities}
        #: What the agent can do, once it has answered `initialize`.
        self.offers: wire.Offers | None = None
        self.settings = Settings()
        #: Whether the conversation has a prompt in it. Some agents store nothing of one that has none.
        self.begun = bool(self.options.resume or self.options.fork)
        self._restarting = False
        self.model = None  # Until the agent says which it uses, or accepts ours.
        #: This turn's usage so far.
        self.used = Usage()
        #: An error that the agent has reported as text. It fails the turn when that ends.
        self.trouble: TackroomError | None = None
        self.calls: dict[str, Call] = {}
        #: Text that goes before the first prompt.
        self.preface: list[str] = []
        self._closely_read = self.asides
        self._text_decoders: dict[str, Callable[[bytes], wire.Delta]] = {}
        self._numbers = itertools.count(1)
        # Cost is a total for the session, which in a continued one starts at a figure that we have not seen.
        self._cost: float | None = None if self.options.resume or self.options.fork else 0.0
        self._cost_before: float | None = None

    # What differs between agents.

    def describe(self, call: Call) -> bool:
        """Correct the call after each update of it. Return false to hold it back until its arguments are known."""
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
        tokens = msgspec.convert(usage, wire.Tokens)
        self.report(
            input_tokens=tokens.input_tokens,
            cached_tokens=tokens.cached_read_tokens,
            cache_write_tokens=tokens.cached_write_tokens,
            output_tokens=tokens.output_tokens and tokens.output_tokens + (tokens.thought_tokens or 0),
        )

    def decide(self, call: Call, turn: Sink) -> Awaitable[Decision]:
        """Answer a permission request."""
        return turn.ask(call.request(f"{call.id}:{next(self._numbers)}"))

    # The session.

    async def open(self) -> None:
        await super().open()
        hello = await self.request("initialize", self.hello, wire.Hello)
        if isinstance(hello.agent_info, dict):
            self._said_version = str(hello.agent_info.get("version"))
        if hello.protocol_version != VERSION:
            name, version = self.setup.name, hello.protocol_version
            raise ProtocolError(f"{name} speaks ACP version {version}, and we speak {VERSION}.")
        self.offers = hello.agent_capabilities or wire.Offers()
        await self.open_session(self.options)
        await self.configure()

    async def open_session(self, options: Options) -> None:
        """Create, resume or fork the conversation."""
        offers, servers = self.offers or wire.Offers(), self.servers()
        if TOOL_SERVER in servers and not (offers.mcp_capabilities and offers.mcp_capabilities.http):
            from .._driver.mcp_servers import through_bridge

            servers = servers | {TOOL_SERVER: through_bridge(self, servers[TOOL_SERVER])}
        method, params = opening(self.setup.name, options, servers, offers, self.offered)
        session = await self.request(method, params) or {}
        self.session_id = options.resume or msgspec.convert(session, wire.NewSession).session_id
        self.note_settings(session)

    async def restart_with(self, model: str) -> None:
        """Carry on in a new process, for an agent that learns of a model only when it starts."""
        assert self.process
        self.options = replace(self.options, model=model, resume=self.session_id if self.begun else None, fork=None)
        self._restarting = True
        await self.process.stop()
        self._restarting = False
        try:
            await self.open()
        except TackroomError as error:
            self.abandon(error)
            raise

    def exited(self, process: Process) -> None:
        if not self._restarting:
            super().exited(process)

    async def logged_in(self) -> bool | None:
        await self.open()
        return True

    def servers(self) -> dict[str, McpServer]:
        """The MCP servers that go with the session. An agent may take them better some other way."""
        return self.options.mcp_servers

    def offered(self, option: str) -> bool:
        return bool(self.offers and (self.offers.session_capabilities or {}).get(option) is not None)

    async def configure(self) -> None:
        """Apply the options that `launch` could not, once the session is open."""
        if self.options.model and self.options.model != self.model:
            await self.set_model(self.options.model)
        if effort := self.options.effort:
            if effort not in (levels := self.settings.choices(EFFORT)):
                known = f"Choose from: {', '.join(levels)}." if levels else "Leave it out."
                raise Unsupported(
                    f"{self.setup.name} has no `effort` {effort!r} for this model. {known}", options=["effort"]
                )
            await self.set_option(self.settings.options[EFFORT].id, effort)

    async def set_model(self, model: str) -> None:
        if MODEL in self.settings.options:
            await self.set_option(self.settings.options[MODEL].id, model)
        else:
            await self.request("session/set_model", {"sessionId": self.session_id, "modelId": model})
        self.model = model

    async def models(self) -> list[str]:
        listed = self.settings.models()
        return await super().models() if listed is None else listed

    async def set_option(self, id: str, value: str) -> None:
        params = {"sessionId": self.session_id, "configId": id, "value": value}
        self.note_settings(await self.request("session/set_config_option", params) or {})

    def note_settings(self, state: Json) -> None:
        self.model = self.settings.take(state) or self.model

    def explain(self, method: str, error: RpcError) -> TackroomError:
        name, detail = self.setup.name, self.setup.secrets.mask(detail_of(error))
        if error.code == AUTH_REQUIRED:
            return self.failure(detail, 401)
        if method in CONTINUING:
            wanted = self.options.resume or self.options.fork
            return SessionNotFound(f"{name} cannot find the session {wanted} ({detail}). Check the id and `cwd`.")
        if method == "session/prompt":
            return self.failure(detail, error.code if 400 <= error.code < 600 else None)
        if method == "session/set_model" and error.code == METHOD_NOT_FOUND:
            return Unsupported(f"{name} offers no choice of `model`. Leave it out.", options=["model"])
        if method in ("session/set_model", "session/set_config_option"):
            return ModelError(f"{name} refused that model or setting: {detail}. `Session.models` lists its models.")
        return ProtocolError(f"{name} refused {method}: {detail} ({error.code}).")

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
                if not (self.offers and self.offers.prompt_capabilities and self.offers.prompt_capabilities.image):
                    raise Unsupported(f"{self.setup.name} takes no images. Leave them out.", options=["images"])
                data = base64.b64encode(part.data).decode()
                blocks.append({"type": "image", "mimeType": part.media_type, "data": data})
            elif blocks and blocks[-1]["type"] == "text":
                blocks[-1]["text"] += f"\n\n{part}"  # Some agents join blocks with nothing between them.
            else:
                blocks.append({"type": "text", "text": as_no_command(part)})
        return blocks

    def finished(self, result: Json) -> None:
        end = msgspec.convert(result, wire.TurnEnd)
        try:
            if end.usage:
                self.count(msgspec.convert(end.usage, Json))
        except Drift:  # The answer is no worse for it.
            self.turn.emit(Unknown(result))
        if self.trouble:
            return self.turn.fail(self.trouble)
        reason = STOP_REASONS.get(str(end.stop_reason))
        if reason is None:
            self.turn.emit(Unknown(result))
        return self.turn.end(reason or "done")

    def failed(self, error: TackroomError) -> None:
        self.turn.fail(error)

    async def cancel(self) -> None:
        self.notify("session/cancel", {"sessionId": self.session_id})

    def report(self, **figures: Any) -> None:
        """Set some of this turn's figures, which have the names of the fields of `Usage`."""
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
        if params.session_id != self.session_id or not text or text.startswith(self._closely_read):
            return False
        if update.session_update == "agent_message_chunk":
            self.turn.text(text)
        else:
            self.turn.thinking(text)
        return True

    def _take_burst(self, lines: list[bytes]) -> int:
        if type(self).handle_fast is not AcpDriver.handle_fast or not self.session_id:
            return 0
        if self.session_id not in self._text_decoders:
            self._text_decoders = {self.session_id: wire.text_decoder(self.session_id)}
        decode, closely_read, texts = self._text_decoders[self.session_id], self._closely_read, []
        with contextlib.suppress(*NO_DELTA):
            for line in lines:
                text = decode(line).params.update.content.text
                if not text or (closely_read and text.startswith(closely_read)):
                    break
                texts.append(text)
        self.turn._burst(texts)
        return len(texts)

    def on_notification(self, method: str, params: Json) -> None:
        """Take one of the agent's own notifications, and pass any other on to `super()`."""
        if method == "_tackroom/restart":  # ACP cannot take text back. `tackroom acp` and the fake agent say it so.
            self.turn.restart()
            return
        notified = msgspec.convert(params, wire.Notified) if method == "session/update" else None
        if not notified or notified.session_id != self.session_id or not self.update(notified.update):
            super().on_notification(method, params)

    def update(self, update: Json) -> bool:
        """Returns whether the update was understood."""
        match msgspec.convert(update, wire.Update).session_update:
            case "agent_message_chunk" | "agent_thought_chunk" as kind:
                text, thought = msgspec.convert(update, wire.Chunk).content.text, kind == "agent_thought_chunk"
                if text and not (text.startswith(self.asides) and self.aside(text, thought)):
                    self.turn.emit((ThinkingDelta if thought else TextDelta)(text, self.parent_of(update)))
            case "tool_call" | "tool_call_update":
                if self.turn.running:  # Otherwise this is history, sent again for a resumed session.
                    self._progress(update)
            case "plan":
                steps = [
                    PlanStep(each.content, each.status) for each in msgspec.convert(update, wire.PlanUpdate).entries
                ]
                self.turn.emit(Plan(steps, self.parent_of(update)))
            case "usage_update":
                context = msgspec.convert(update, wire.ContextUsage)
                self.note_cost(context.cost)
                self.turn.usage(self.used, context.used, context.size)
            case "config_option_update":
                self.note_settings(update)
            case kind:
                return kind in QUIET
        return True

    def on_request(self, method: str, params: Json) -> Any:
        """The result of one of the agent's own requests, or an awaitable of it. Pass any other on to `super()`."""
        if method != "session/request_permission":
            return super().on_request(method, params)
        asked = msgspec.convert(params, wire.PermissionAsked)
        options = {option.kind: option.option_id for option in asked.options}
        call = self.patched(asked.tool_call)
        if call.kind == "other" and sum(option.kind == "allow_once" for option in asked.options) > 1:
            return self._reply(settled(Decision(False)), options)  # It is a question, which no policy can answer.
        return self._reply(self.permit(call), options)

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
        patch = msgspec.convert(update, wire.CallPatch)
        id = patch.tool_call_id
        call = self.calls.get(id)
        # Some model servers number the calls of each reply from zero.
        if call is None or (call.ended and patch.session_update != "tool_call_update"):
            call = self.calls[id] = Call(id, self.options.cwd)
        call.patch(patch)
        call.parent_id = call.parent_id or self.parent_of(update)
        if self.describe(call) and not call.drafting:
            call.ready.set()
        if call.kind == "subagent":
            self._closely_read = ("",)  # From here on, any chunk may be a subagent's.
        return call

    def _progress(self, update: Json) -> None:
        call = self.patched(update)
        if call.ended:
            return
        call.ended = call.status in ("completed", "failed")
        if not call.announced and (call.ready.is_set() or call.ended):
            call.announced = True
            self.turn.emit(call.event())
        if call.ended:
            self.turn.emit(call.result())
            call.forget()
        elif update["sessionUpdate"] == "tool_call_update" and update.get("content") and (more := call.more_output()):
            self.turn.emit(ToolUpdate(call.id, more, call.parent_id))

    def note_cost(self, cost: wire.Cost | None) -> None:
        if cost and cost.currency == "USD":
            self._cost = cost.amount
            if self._cost_before is not None:
                self.used = replace(self.used, cost_usd=max(self._cost - self._cost_before, 0.0))


def detail_of(error: RpcError) -> str:
    """The message is often just "Internal error", with the cause somewhere in the data."""
    data: Any = error.data
    if isinstance(data, dict):
        data = data.get("details") or data.get("message")
    message = error.message.removeprefix("Internal error").lstrip(": ")
    return ": ".join(dict.fromkeys(str(part) for part in (message, data) if part)).rstrip(".") or error.message
