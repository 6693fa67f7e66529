"""A turn as spans. It is loaded only in a program that has set a tracer provider.

invoke_workflow failover        only with a chain of several agents
    invoke_agent claude         one for each agent that is prompted, with that agent's usage
        execute_tool Bash       a subagent's calls are below the call that started it
            approval
        question
        check
    handoff                     from the failure until the next agent is ready
    invoke_agent codex
"""

import asyncio
import contextlib
import os
import re
import time
from collections.abc import Awaitable, Callable
from typing import Any

from .. import _tracing as tracing
from .._errors import TackroomError
from .._events import (
    Check,
    Event,
    Handoff,
    PermissionRequest,
    Question,
    Result,
    Retry,
    ToolCall,
    ToolResult,
    Usage,
    to_json,
)
from .._options import Image
from .._permissions import Decision
from .._tracing import Span
from .connection import Connection
from .core import SessionCore
from .feed import Feed


class TurnSpans:
    """Follows one turn. `spending` gives what each of its exchanges has used, and `errors` grows as agents fail."""

    def __init__(
        self,
        core: SessionCore,
        feed: Feed,
        parts: list[str | Image],
        spending: Callable[[], list[Usage]],
        errors: list[TackroomError],
    ) -> None:
        self._core, self._feed, self._parts, self._spending, self._errors = core, feed, parts, spending, errors
        self._chain: Span | None = None
        self._agent: Span | None = None
        self._connection: Connection | None = None
        #: Keeps the agent's span current.
        self._inside = contextlib.ExitStack()
        #: Where the next span of an agent or a handoff begins: in time, and among the exchanges.
        self._since, self._counted = 0, 0
        self._calls: dict[str, Span] = {}
        self._retries = 0

    async def around(self, take: Callable[[], Awaitable[Result[Any]]]) -> Result[Any]:
        """To be awaited in the turn's own task, whose context the caller's functions get."""
        self._core.learn_secrets()
        self._feed.tap(self._on_event, self._on_asked)
        tracing.tool_calls.set(self._calls)
        with tracing.workflow("failover") if len(self._core.chain) > 1 else contextlib.nullcontext() as self._chain:
            self._since = time.time_ns()
            try:
                result = await take()
            except BaseException as error:
                self._end_agent(error, error.partial if isinstance(error, TackroomError) else None)
                raise
            self._end_agent(None, result)
            return result

    def connected(self, connection: Connection | None) -> Span:
        """The span is named only now that `auto` has picked, but it covers the agent's start too."""
        self._connection = connection
        if self._agent is None:
            link = self._core.link
            facts = {
                "gen_ai.operation.name": "invoke_agent",
                "gen_ai.agent.name": link.id,
                "gen_ai.provider.name": link.id,  # Whose model an agent calls is its own affair.
                "gen_ai.request.model": link.options.model,
            }
            self._agent = Span(f"invoke_agent {link.id}", facts, since=self._since, is_client=True)
            self._inside.enter_context(self._agent.current())
        return self._agent

    def moved_on(self, error: TackroomError) -> None:
        if self._core.handoffs:  # Otherwise the same agent starts over, having lost its session.
            self._end_agent(error, None)

    def _end_agent(self, error: BaseException | None, result: Result[Any] | None) -> None:
        span = self._agent or self.connected(None)
        connection, spending, history = self._connection, self._spending(), self._core.history
        used = sum(spending[self._counted :], Usage.ZERO)
        span.set(
            {
                "gen_ai.conversation.id": connection.session_id if connection else None,
                "gen_ai.response.model": connection.model if connection else None,
                "gen_ai.response.finish_reasons": [result.stop_reason] if result and not error else None,
                "gen_ai.usage.input_tokens": used.input_tokens,
                "gen_ai.usage.output_tokens": used.output_tokens,
                "gen_ai.usage.cache_read.input_tokens": used.cached_tokens,
                "gen_ai.usage.cache_creation.input_tokens": used.cache_write_tokens,
                "tackroom.usage.cost_usd": used.cost_usd,
                "tackroom.retries": self._retries or None,
                "tackroom.history.id": history.recorder.id if history else None,
            }
        )
        if span.takes_content:
            prompt = [part for part in self._parts if isinstance(part, str)]
            span.set({"gen_ai.input.messages": self._messages("user", prompt)})
            if result:
                ending = "error" if error else result.stop_reason
                span.set({"gen_ai.output.messages": self._messages("assistant", [result.text], finish_reason=ending)})
        self._inside.close()
        span.end(error)
        self._agent, self._since, self._counted, self._retries = None, time.time_ns(), len(spending), 0

    def _on_event(self, event: Event) -> None:
        match event:
            case ToolCall():
                self._tool_call(event)
            case ToolResult() if span := self._calls.get(event.id):
                span.set({"tackroom.tool.status": event.status})
                if span.takes_content:
                    span.set({"gen_ai.tool.call.result": self._content(event.output)})
                if event.status == "failed":
                    span.fail("tool_error")
                span.end()
            case Retry():
                self._retries += 1
            case Handoff():
                cause = next((type(each).__name__ for each in self._errors if str(each) == event.cause), None)
                facts = {"from": event.from_agent, "to": event.to_agent, "cause": cause}
                Span(
                    "handoff", {f"tackroom.handoff.{key}": each for key, each in facts.items()}, since=self._since
                ).end()
                self._since = time.time_ns()
            case Check(command="protect", exit_code=1):  # It is no command, so `run_checks` has not seen it.
                with Span("check", {"tackroom.check.protect": True}) as span:
                    span.fail("check_failed", self._content(event.output))

    def _tool_call(self, call: ToolCall) -> None:
        name = _name_of(call)
        facts = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": name,
            "gen_ai.tool.call.id": call.id,
            "tackroom.tool.kind": call.kind,
        }
        span = self._calls[call.id] = Span(f"execute_tool {name}", facts, parent=self._below(call.parent_id))
        if span.takes_content:
            span.set({"gen_ai.tool.call.arguments": self._content(to_json(call.input).decode())})

    def _on_asked(self, asked: PermissionRequest | Question, answer: asyncio.Future[Any]) -> None:
        if isinstance(asked, PermissionRequest):
            span = Span("approval", {"tackroom.tool.kind": asked.kind}, parent=self._below(asked.tool_call_id))
        else:
            span = Span("question", {}, parent=self._below(asked.parent_id))

        def answered(_: object = None) -> None:
            was_given = not (answer.cancelled() or answer.exception())
            span.set({"tackroom.decision": _decision(answer.result()) if was_given else "cancelled"})
            span.end()

        answered() if answer.done() else answer.add_done_callback(answered)

    def _below(self, call_id: str | None) -> Span | None:
        """An event comes in the context of the agent's pipe, which may be that of an earlier turn, or of a pool."""
        return self._calls.get(call_id or "", self._agent)

    def _content(self, text: str) -> str:
        return self._core.secrets.mask(text)[: tracing.LONGEST_CONTENT]

    def _messages(self, role: str, texts: list[str], **more: str) -> str:
        parts = [{"type": "text", "content": self._content("\n".join(texts))}]
        return to_json([{"role": role, "parts": parts, **more}]).decode()


def _name_of(call: ToolCall) -> str:
    """Where an ACP agent names no tool, `name` is the call's title, which may be a command or a path."""
    is_a_name = re.fullmatch(r"[\w.-]+(/[\w.-]+)?" if call.kind == "mcp" else r"[\w-]+", call.name)
    is_content = call.kind != "mcp" and call.name in [*call.input.values(), *map(os.path.basename, call.paths)]
    return call.name if is_a_name and not is_content else call.kind


def _decision(given: object) -> str:
    if isinstance(given, Decision):
        return "cancelled" if given.cancelled else "allowed" if given.allowed else "denied"
    return "declined" if given is None else "answered"
