"""MCP over streamable HTTP, on a loopback port that only the holder of its token may use."""

import asyncio
import base64
import contextlib
import itertools
import secrets
import socket
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

import uvicorn
from mcp import types
from mcp.server import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.responses import PlainTextResponse
from starlette.types import Receive, Scope, Send

from .._options import TOOL_SERVER, Image, McpServer
from .tool import SchemaTool

#: Seconds between progress notifications. Without them, several agents give up on a call after a minute.
HEARTBEAT = 10.0
LARGEST_REQUEST = 32 * 2**20

Caller = Callable[[str, dict[str, Any]], Awaitable[tuple[list[str | Image], bool]]]


class Listener:
    def __init__(self, tools: Sequence[SchemaTool], call: Caller, metadata: Mapping[str, object]) -> None:
        self._listed = [
            types.Tool(
                name=t.name,
                description=t.description,
                input_schema=t.schema,
                annotations=types.ToolAnnotations(read_only_hint=True) if t.read_only else None,
                _meta=dict(metadata) or None,
            )
            for t in tools
        ]
        self._call = call
        self._authorization = f"Bearer {secrets.token_urlsafe(32)}"
        # The high-level MCPServer would add a handler to the caller's root logger.
        server: Server[Any] = Server(TOOL_SERVER, on_list_tools=self._list_tools, on_call_tool=self._call_tool)
        self._manager = StreamableHTTPSessionManager(server, stateless=True, max_request_body_size=LARGEST_REQUEST)
        self._stop = asyncio.Event()
        self._task: asyncio.Task[None] | None = None

    async def start(self) -> McpServer:
        listening = socket.create_server(("127.0.0.1", 0))
        listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Or each streamed reply waits 40 ms.
        self._task = asyncio.create_task(self._serve(listening))
        self._task.add_done_callback(lambda _: listening.close())
        url = f"http://127.0.0.1:{listening.getsockname()[1]}/mcp"
        return McpServer(url=url, headers={"Authorization": self._authorization})

    async def close(self) -> None:
        self._stop.set()
        if self._task:
            await self._task

    async def _serve(self, listening: socket.socket) -> None:
        """uvicorn's own `serve` would take the program's signals, wake ten times a second, and stop in 0.2 s."""
        config = uvicorn.Config(
            self._app,
            interface="asgi3",
            lifespan="off",
            ws="none",
            log_config=None,
            timeout_keep_alive=3600,  # An agent may reuse a connection just as we close it, and not try again.
        )
        config.load()
        server = uvicorn.Server(config)
        server.lifespan = config.lifespan_class(config)
        async with self._manager.run():
            await server.startup([listening])
            try:
                await self._stop.wait()
            finally:
                for each in server.servers:
                    each.close()
                for connection in list(server.server_state.connections):
                    connection.transport.abort()
                if requests := server.server_state.tasks:
                    await asyncio.wait(requests, timeout=1)

    async def _app(self, scope: Scope, receive: Receive, send: Send) -> None:
        given = dict(scope["headers"]).get(b"authorization", b"")
        if secrets.compare_digest(given, self._authorization.encode()):
            await self._manager.handle_request(scope, receive, send)
        else:
            await PlainTextResponse("This server needs its session's token.", 401)(scope, receive, send)

    async def _list_tools(self, context: Any, params: Any) -> types.ListToolsResult:
        return types.ListToolsResult(tools=self._listed)

    async def _call_tool(self, context: Any, params: types.CallToolRequestParams) -> types.CallToolResult:
        async def keep_waiting() -> None:
            with contextlib.suppress(Exception):  # The agent has hung up, which the call itself will notice.
                for beat in itertools.count(1):
                    await asyncio.sleep(HEARTBEAT)
                    await context.session.report_progress(beat)

        heartbeat = asyncio.create_task(keep_waiting())
        try:
            content, failed = await self._call(params.name, params.arguments or {})
        finally:
            heartbeat.cancel()
        return types.CallToolResult(content=[_block(part) for part in content], is_error=failed)


def _block(part: str | Image) -> types.ContentBlock:
    if isinstance(part, Image):
        return types.ImageContent(data=base64.b64encode(part.data).decode(), mime_type=part.media_type)
    return types.TextContent(text=part)
