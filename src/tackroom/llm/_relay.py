"""One turn of an agent, read as a series of model responses.

The framework's tools are served to the agent over MCP. When it calls one, the call is held open and the response ends
with a `ToolCallPart`. The framework runs the tool, and its next request answers the call and reads on.
"""

import asyncio
from collections import defaultdict, deque
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from typing import Any, TypeAlias, assert_never

import msgspec
from pydantic_ai import messages as m
from pydantic_ai.tools import ToolDefinition

from .._errors import TackroomError, ToolError
from .._events import (
    Check,
    Done,
    Event,
    Handoff,
    Notice,
    PermissionRequest,
    Plan,
    Question,
    Result,
    Retry,
    TextDelta,
    ThinkingDelta,
    ToolCall,
    ToolResult,
    ToolUpdate,
    Unknown,
    Usage,
    UsageUpdate,
)
from .._session.session import Session
from .._session.turn import Turn
from .._tools.output import WholeAnswer
from ._transcript import Parts, tool_result

SYSTEM = "tackroom"
#: Seconds that a response stays open after a tool call, for the calls that the agent makes along with it.
GATHER = 0.03

#: A `Retry` is one that takes text back.
Piece: TypeAlias = TextDelta | ThinkingDelta | Retry | m.ModelResponsePart
_OUTCOMES: dict[str, Any] = {"completed": "success", "failed": "failed", "denied": "denied", "cancelled": "interrupted"}


class TurnSetup(msgspec.Struct, frozen=True):
    """What a request asks of the agent besides its messages. None of it can change during a turn."""

    model: str
    instructions: str
    function_tools: Sequence[ToolDefinition]
    output_tools: Sequence[ToolDefinition]
    output: dict[str, Any] | WholeAnswer | None

    @property
    def tools(self) -> list[ToolDefinition]:
        return [*self.function_tools, *self.output_tools]


class TurnRelay:
    """Passes the events of one turn to Pydantic AI, and the results of its tools back to the agent."""

    def __init__(self, session: Session, setup: TurnSetup, *, owns_session: bool) -> None:
        self.session, self.setup = session, setup
        self.result: Result[Any] | None = None
        self.used = Usage()
        #: How much of `used` earlier responses have reported.
        self.reported = Usage()
        #: The calls that the last response ended with.
        self.open_calls: list[str] = []
        self.on_close: list[Callable[[], object]] = []
        self._owns_session = owns_session
        self._turn: Turn[Any] | None = None
        self._closing: asyncio.Task[None] | None = None
        self._replies: dict[str, asyncio.Future[Parts | ToolError]] = defaultdict(asyncio.Future)
        self._outputs = {tool.name for tool in setup.output_tools}
        self._served = {tool.name for tool in setup.tools}
        self._native: dict[str, str] = {}
        self._denied: set[str] = set()
        self._unread: deque[Event] = deque()
        self._withheld: list[str] = []
        self._answered = False

    @property
    def closed(self) -> bool:
        return self._closing is not None

    async def begin(self, prompt: Parts) -> None:
        output: Any = self.setup.output
        self._turn = await self.session.stream(prompt, output=output).__aenter__()

    async def call(self, name: str, id: str) -> Parts:
        """The body of every tool that is served."""
        if name not in self._served:
            raise ToolError(f"{name} is not available in this turn.")
        # Not every agent says so when it gives up, so we stop first.
        patience = self.session.capabilities.tool_timeout
        timer = asyncio.get_running_loop().call_later(patience * 0.95, self._give_up, id) if patience else None
        try:
            reply = await self._replies[id]
        except asyncio.CancelledError:
            self._give_up(id)
            raise
        finally:
            del self._replies[id]
            if timer:
                timer.cancel()
        if isinstance(reply, ToolError):
            raise reply
        return reply

    async def resume(self, results: Mapping[str, m.ToolReturnPart]) -> None:
        contents = {id: await tool_result(part) for id, part in results.items()}
        self.open_calls = []
        for id, content in contents.items():
            self._reply(id, content if results[id].outcome == "success" else ToolError(content[0]))

    async def respond(self) -> AsyncGenerator[Piece, None]:
        """The next response, which ends with the turn or with calls that are then `open_calls`."""
        turn, calls = self._turn, list[str]()
        assert turn is not None
        while self.result is None and (not calls or self._answered or self._unread or turn.unread):
            event = self._unread.popleft() if self._unread else await anext(turn)
            if self._is_served(event) and isinstance(event, ToolCall) and await self._is_denied(event, turn):
                self._denied.add(event.id)
            for piece in self._pieces(event):
                yield piece
            if self._is_served(event) and isinstance(event, ToolCall):
                calls.append(event.id)
                if event.name in self._outputs:
                    self._answered = True
                if self._answered:  # Nothing may follow an output tool, so the turn must end here.
                    while calls:
                        self._reply(calls.pop(), ["Received. End your turn now, without further tool calls."])
                elif len(calls) == 1:
                    await asyncio.sleep(GATHER)
        self.open_calls = [] if self.result else calls

    async def _is_denied(self, call: ToolCall, turn: Turn[Any]) -> bool:
        """The framework must not run such a call. A deny rule answers at once, so its result has arrived already."""
        while turn.unread:
            self._unread.append(await anext(turn))
        return any(
            isinstance(each, ToolResult) and (each.id, each.status) == (call.id, "denied") for each in self._unread
        )

    def abandon(self) -> asyncio.Task[None]:
        if self._closing is None:
            self.open_calls = []
            self._closing = asyncio.create_task(self._close())
        return self._closing

    async def close(self) -> None:
        await asyncio.shield(self.abandon())

    async def _close(self) -> None:
        try:
            if self._owns_session:
                await self.session.close()
            elif self._turn:
                await self._turn.cancel()
        finally:
            for callback in self.on_close:
                callback()

    def _give_up(self, id: str) -> None:
        """An agent that has stopped waiting for a held call would go on, with nobody reading."""
        if id in self.open_calls:
            self.abandon()

    def _reply(self, id: str, reply: Parts | ToolError) -> None:
        if not self._replies[id].done():
            self._replies[id].set_result(reply)

    def _is_served(self, event: Event) -> bool:
        if not isinstance(event, ToolCall) or event.id in self._denied:
            return False
        return event.kind == "mcp" and event.name in self._served

    def _pieces(self, event: Event) -> list[Piece]:
        match event:
            case UsageUpdate(usage):
                self.used = usage
            case Done(result):
                return self._finish(result)
            case ToolCall() if self._is_served(event):
                return [*self._narration(), m.ToolCallPart(event.name, event.input, event.id)]
            case _ if self._answered:
                pass
            case TextDelta(text, None) if self.setup.output is not None:
                self._withheld.append(text)
            case Retry(discarded=discarded) if discarded:
                if self.setup.output is None:
                    return [event]
                self._withheld = ["".join(self._withheld).removesuffix(discarded)]
            case TextDelta(_, None) | ThinkingDelta(_, None):
                return [event]
            case ToolCall(parent_id=None):
                self._native[event.id] = event.name
                details = {"kind": event.kind, "title": event.title, "paths": event.paths}
                return [*self._narration(), _native_call(event.name, event.input, event.id, details)]
            case ToolResult() if event.id in self._native:
                diff = {"diff": event.diff} if event.diff else None
                return [_native_return(self._native.pop(event.id), event.output, event.id, event.status, diff)]
            case Handoff():
                # As a tool call, it also parts the answer from what the last agent had begun to say.
                id, agents = f"handoff_{event.from_agent}", {"from": event.from_agent, "to": event.to_agent}
                call = _native_call("handoff", agents, id)
                return [*self._narration(), call, _native_return("handoff", event.cause, id, "completed")]
            case TextDelta() | ThinkingDelta() | ToolCall() | ToolResult() | Retry():
                pass  # The cases above take those of these that belong in a response.
            case ToolUpdate() | Plan() | PermissionRequest() | Question() | Notice() | Check() | Unknown():
                pass
            case _:
                assert_never(event)
        return []

    def _narration(self) -> list[Piece]:
        """Where a typed answer is due, only that may be text. What the agent said on the way counts as thinking."""
        said, self._withheld = "".join(self._withheld), []
        return [ThinkingDelta(said)] if said else []

    def _finish(self, result: Result[Any]) -> list[Piece]:
        self.result, self.used = result, result.usage
        if result.stop_reason == "cancelled":
            if self.closed:
                return []
            raise TackroomError("The turn was cancelled, or its session closed.", agent=result.agent, partial=result)
        return [] if self.setup.output is None else [TextDelta(msgspec.json.encode(result.output).decode())]


def _native_call(name: str, input: dict[str, Any], id: str, details: dict[str, Any] | None = None) -> Piece:
    return m.NativeToolCallPart(name, input, id, provider_name=SYSTEM, provider_details=details)


def _native_return(name: str, output: str, id: str, status: str, details: dict[str, Any] | None = None) -> Piece:
    outcome = _OUTCOMES[status]
    return m.NativeToolReturnPart(name, output, id, outcome=outcome, provider_name=SYSTEM, provider_details=details)
