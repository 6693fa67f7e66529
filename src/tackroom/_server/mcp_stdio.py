"""Tools that take minutes, as an MCP server on standard input and output. It needs no extra."""

import asyncio
import contextlib
import itertools
import json
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from importlib.metadata import version
from typing import Any, TypeAlias, cast

import jsonschema
from mcp import types
from mcp.server import Server
from mcp.server.stdio import stdio_server
from msgspec import Struct

from .._errors import suggestion
from .._events import to_builtins

#: Seconds between progress notifications while there is no news. Without them, several agents give up after a minute.
HEARTBEAT = 10.0
#: Further calls wait for one of these to end.
MOST_CALLS = 8
LONGEST_NEWS = 200

Report: TypeAlias = Callable[[str], Awaitable[None]]
Json: TypeAlias = dict[str, Any]


class LongTool(Struct, frozen=True):
    """`run` takes a function for its progress, and then the arguments. A result that has `error` is a failure."""

    name: str
    description: str
    parameters: dict[str, Json]
    required: list[str]
    run: Callable[..., Awaitable[Json]]
    read_only: bool = False

    @property
    def schema(self) -> Json:
        shape = {"type": "object", "properties": self.parameters, "additionalProperties": False}
        return shape | ({"required": self.required} if self.required else {})


class _Calls:
    def __init__(self, tools: Sequence[LongTool], withheld: dict[str, str]) -> None:
        self._tools, self._withheld = {tool.name: tool for tool in tools}, withheld
        self._room = asyncio.Semaphore(MOST_CALLS)
        self._running: set[asyncio.Task[Json]] = set()

    async def list_tools(self, context: Any, params: Any) -> types.ListToolsResult:
        listed = [
            types.Tool(
                name=tool.name,
                description=tool.description,
                input_schema=tool.schema,
                annotations=types.ToolAnnotations(read_only_hint=tool.read_only),
            )
            for tool in self._tools.values()
        ]
        return types.ListToolsResult(tools=listed)

    async def call_tool(self, context: Any, params: types.CallToolRequestParams) -> types.CallToolResult:
        # Models fill in the optional arguments that they have no use for.
        arguments = {name: value for name, value in (params.arguments or {}).items() if value not in (None, "", [])}
        if mistake := self._mistake(params.name, arguments):
            answer = {"error": mistake}
        else:
            answer = await self._run(self._tools[params.name], arguments, context.session.report_progress)
        answer = to_builtins(answer)
        text = types.TextContent(text=json.dumps(answer, ensure_ascii=False))
        return types.CallToolResult(content=[text], structured_content=answer, is_error="error" in answer)

    async def ended(self) -> None:
        """Wait for the calls that were cancelled, which hold their conversations until their agents have gone."""
        if ending := [task for task in self._running if task.cancelling()]:
            await asyncio.wait(ending)

    def _mistake(self, name: str, arguments: Json) -> str | None:
        if name not in self._tools:
            return self._withheld.get(name) or f"There is no tool called {name!r}. {suggestion(name, self._tools)}"
        errors = jsonschema.Draft202012Validator(self._tools[name].schema).iter_errors(arguments)
        said = [" ".join([*map(str, error.path), error.message[-300:]]) for error in itertools.islice(errors, 5)]
        return f"Wrong arguments for {name}: {'; '.join(said)}." if said else None

    async def _run(self, tool: LongTool, arguments: Json, notify: Callable[..., Awaitable[None]]) -> Json:
        """The work has a task of its own, because the SDK would also cancel each step of its cleaning up."""
        steps, latest = itertools.count(1), "Starting"

        async def report(news: str) -> None:
            nonlocal latest
            latest = " ".join(news[: 10 * LONGEST_NEWS].split())[:LONGEST_NEWS]
            with contextlib.suppress(Exception):  # The client has left, and the cancel is on its way.
                await notify(next(steps), message=latest)

        async def work() -> Json:
            async with self._room:
                return await tool.run(report, **arguments)

        await self.ended()
        self._running.add(task := asyncio.create_task(work()))
        task.add_done_callback(self._running.discard)
        try:
            while not task.done():
                await report(latest)
                await asyncio.wait([task], timeout=HEARTBEAT)
            return task.result()
        finally:
            task.cancel()


async def _input() -> AsyncIterator[str]:
    """The SDK's own reader cannot be cancelled, so a signal would not end us until the client closed the pipe."""
    loop, lines = asyncio.get_running_loop(), asyncio.Queue[str]()

    def read() -> None:
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            try:
                with open(0, encoding="utf-8-sig", errors="replace", closefd=False) as file:
                    for line in filter(str.strip, file):
                        loop.call_soon_threadsafe(lines.put_nowait, line)
            finally:
                loop.call_soon_threadsafe(lines.put_nowait, "")

    threading.Thread(target=read, daemon=True).start()
    while line := await lines.get():
        yield line


async def serve(tools: Sequence[LongTool], withheld: dict[str, str]) -> None:
    """Answers the client until it closes our input. `withheld` has the reason for each tool that is not on offer."""
    calls = _Calls(tools, withheld)
    server: Server[Any] = Server(
        "tackroom", version=version("tackroom"), on_list_tools=calls.list_tools, on_call_tool=calls.call_tool
    )
    try:
        async with stdio_server(cast(Any, _input())) as (incoming, outgoing):
            await server.run(incoming, outgoing, server.create_initialization_options())
    finally:
        await calls.ended()
