"""Runs the caller's tools for an agent, and reports each call as part of the turn."""

import asyncio
import contextvars
import itertools
import logging
import secrets
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

from .._errors import InvalidInput, ToolError, suggestion
from .._events import Event, ToolCall, ToolResult, ToolStatus, to_json
from .._options import LONGEST_TOOL_RESULT, Image, McpServer
from .._tracing import in_tool_call
from .functions import from_function, name_if_plain
from .listener import Listener
from .tool import SchemaTool

log = logging.getLogger("tackroom")

#: Seconds in which the agent's process is started before the tools load, since an import would keep the GIL from that.
HEAD_START = 0.03

Content = list[str | Image]
_CUT = f"\n[The rest is cut: a result may have up to {LONGEST_TOOL_RESULT:,} characters.]"


class RunningTurn(Protocol):
    """What a tool call needs of the turn that it belongs to."""

    finished: asyncio.Future[None]
    #: That of the turn's caller, in which its functions run.
    context: contextvars.Context

    @property
    def running(self) -> bool: ...
    @property
    def cancelling(self) -> bool: ...
    def emit(self, event: Event) -> None: ...
    async def refusal_of(self, call: ToolCall, *, approve: bool) -> str | None: ...
    def owing(self) -> AbstractContextManager[None]: ...


class ToolServer:
    """Takes functions and ready `SchemaTool`s. `current` gives the exchange that is running, if any."""

    def __init__(
        self,
        functions: Sequence[Callable[..., Any]],
        current: Callable[[], RunningTurn | None],
        metadata: Mapping[str, object],
    ) -> None:
        self._functions, self._current = functions, current
        self._tools: dict[str, SchemaTool] = {}
        self._listener = Listener(self._loaded, self._call, metadata)
        self._loading: asyncio.Task[None] | None = None
        self._later: asyncio.TimerHandle | None = None
        self._running: set[asyncio.Task[tuple[Content, bool]]] = set()
        self._ids = map(f"call_{secrets.token_hex(8)}_{{}}".format, itertools.count(1))

    async def start(self) -> McpServer:
        """Raises if a function cannot be a tool. Where that is ruled out at sight, they load as the agent starts."""
        names = list(map(name_if_plain, self._functions))
        if all(names) and len(set(names)) == len(names):
            self._later = asyncio.get_running_loop().call_later(HEAD_START, self._begin_loading)
        else:
            await self._loaded()
        return await self._listener.start()

    async def close(self) -> None:
        for each in (*self._running, self._later, self._loading):
            if each:
                each.cancel()
        await self._listener.close()

    def _begin_loading(self) -> asyncio.Task[None]:
        # The first time this imports pydantic, which other sessions on this loop should not feel.
        self._loading = self._loading or asyncio.create_task(asyncio.to_thread(self._load))
        return self._loading

    async def _loaded(self) -> list[SchemaTool]:
        await asyncio.shield(self._begin_loading())
        return list(self._tools.values())

    def _load(self) -> None:
        tools = [each if isinstance(each, SchemaTool) else from_function(each) for each in self._functions]
        for name, count in Counter(tool.name for tool in tools).items():
            if count > 1:
                raise InvalidInput(f"{count} of the tools are called {name}. Give each its own name.")
        self._tools = {tool.name: tool for tool in tools}

    async def _call(self, name: str, arguments: dict[str, Any]) -> tuple[Content, bool]:
        """The tool's result, and whether it is an error. A dropped connection cancels this, and the tool."""
        await self._loaded()
        exchange = self._current()
        if exchange is None or not exchange.running or exchange.cancelling:
            return ["The turn has ended, so the tool was not run."], True
        if name not in self._tools:
            return [f"There is no tool called {name!r}. {suggestion(name, self._tools)}"], True
        id = next(self._ids)
        exchange.emit(call := ToolCall(id, "mcp", name, name, arguments))
        reason = "The call was cancelled."
        try:
            reason = await exchange.refusal_of(call, approve=self._tools[name].approve) or ""
        finally:
            if reason:
                exchange.emit(ToolResult(id, "denied", reason))
        if reason:
            return [reason], True
        task = asyncio.create_task(_run(self._tools[name], id, arguments), context=exchange.context.copy())
        self._running.add(task)
        content: Content = ["The call was cancelled."]
        status: ToolStatus = "cancelled"
        try:
            with exchange.owing():
                either: list[asyncio.Future[Any]] = [task, exchange.finished]
                await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            if task.done() and not task.cancelled():
                content, failed = task.result()
                status = "failed" if failed else "completed"
            return content, status != "completed"
        finally:
            task.cancel()
            self._running.discard(task)
            exchange.emit(ToolResult(id, status, "\n".join(part for part in content if isinstance(part, str))))


async def _run(tool: SchemaTool, id: str, arguments: dict[str, Any]) -> tuple[Content, bool]:
    try:
        with in_tool_call(id):
            return _within_limit(_content(await tool.run(id, arguments))), False
    except ToolError as error:
        return _within_limit(_content(str(error))), True
    except (Exception, SystemExit) as error:
        # Its text was not written for the model, and may hold a password.
        log.error("the tool %s raised", tool.name, exc_info=error)
        return [f"The tool failed with {type(error).__name__}."], True


def _within_limit(content: Content) -> Content:
    room, kept = LONGEST_TOOL_RESULT - len(_CUT), Content()
    if sum(len(part) for part in content if isinstance(part, str)) <= LONGEST_TOOL_RESULT:
        return content
    for part in content:
        if isinstance(part, Image):
            kept.append(part)
        elif room > 0:
            kept.append(part[:room] + (_CUT if len(part) >= room else ""))
            room -= len(part)
    return kept


def _content(value: Any) -> Content:
    if isinstance(value, Image):
        return [value]
    if isinstance(value, str):
        return [value.encode(errors="replace").decode()]
    if isinstance(value, list) and any(isinstance(each, Image) for each in value):
        return [part for each in value for part in _content(each)]
    return [to_json(value).decode()]
