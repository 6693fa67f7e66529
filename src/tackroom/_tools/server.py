"""Runs the caller's tools for an agent, and reports each call as part of the turn."""

import asyncio
import itertools
import logging
import secrets
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from importlib import import_module
from typing import TYPE_CHECKING, Any, Protocol

from .._errors import InvalidInput, ToolError, suggestion
from .._events import Event, ToolCall, ToolResult, ToolStatus, to_json
from .._options import Image, McpServer
from .tool import Tool

if TYPE_CHECKING:
    from .listener import Listener

log = logging.getLogger("tackroom")

Content = list[str | Image]


class Exchange(Protocol):
    """What a tool call needs of the turn that it belongs to."""

    running: bool
    cancelling: bool
    finished: asyncio.Future[None]

    def emit(self, event: Event) -> None: ...
    def owing(self) -> AbstractContextManager[None]: ...


class ToolServer:
    """Takes functions and ready `Tool`s. `current` gives the exchange that is running, if any."""

    def __init__(self, functions: Sequence[Callable[..., Any]], current: Callable[[], Exchange | None]) -> None:
        self._functions, self._current = functions, current
        self._tools: dict[str, Tool] = {}
        self._listener: Listener | None = None
        self._running: set[asyncio.Task[tuple[Content, bool]]] = set()
        self._ids = map(f"call_{secrets.token_hex(8)}_{{}}".format, itertools.count(1))

    async def start(self) -> McpServer:
        # Loading mcp takes about a second, which other sessions on this loop should not feel.
        await asyncio.to_thread(self._load)
        from .listener import Listener

        self._listener = Listener(list(self._tools.values()), self._call)
        return await self._listener.start()

    async def close(self) -> None:
        for task in self._running:
            task.cancel()
        if listener := self._listener:
            self._listener = None
            await listener.close()

    def _load(self) -> None:
        from .functions import from_function

        tools = [each if isinstance(each, Tool) else from_function(each) for each in self._functions]
        for name, count in Counter(tool.name for tool in tools).items():
            if count > 1:
                raise InvalidInput(f"{count} of the tools are called {name}. Give each its own name.")
        self._tools = {tool.name: tool for tool in tools}
        import_module(f"{__package__}.listener")

    async def _call(self, name: str, arguments: dict[str, Any]) -> tuple[Content, bool]:
        """The tool's result, and whether it is an error. A dropped connection cancels this, and the tool."""
        exchange = self._current()
        if exchange is None or not exchange.running or exchange.cancelling:
            return ["The turn has ended, so the tool was not run."], True
        if name not in self._tools:
            return [f"There is no tool called {name!r}. {suggestion(name, self._tools)}"], True
        id = next(self._ids)
        task = asyncio.create_task(_run(self._tools[name], id, arguments))
        self._running.add(task)
        exchange.emit(ToolCall(id, "mcp", name, name, arguments))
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


async def _run(tool: Tool, id: str, arguments: dict[str, Any]) -> tuple[Content, bool]:
    try:
        return _content(await tool.run(id, arguments)), False
    except ToolError as error:
        return _content(str(error)), True
    except (Exception, SystemExit) as error:
        log.debug("the tool %s raised %s", tool.name, type(error).__name__)
        return _content(f"{type(error).__name__}: {error}"), True


def _content(value: Any) -> Content:
    if isinstance(value, Image):
        return [value]
    if isinstance(value, str):
        return [value.encode(errors="replace").decode()]
    if isinstance(value, list) and any(isinstance(each, Image) for each in value):
        return [part for each in value for part in _content(each)]
    return [to_json(value).decode()]
