"""As much of MCP as it takes to list tools and call them, over streamable HTTP and with no state.

The SDK's server takes a second to import, which is longer than most agents take to start. Its client checks this one.
"""

import asyncio
import base64
import itertools
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

import msgspec
from msgspec import Struct, field

from .._errors import ProtocolError
from .._options import TOOL_SERVER, Image, McpServer
from .._process.framing import decode
from .http import Port, Reply
from .tool import SchemaTool

#: Seconds between progress notifications. Without them, several agents give up on a call after a minute.
HEARTBEAT = 10.0
#: The versions that `initialize` agrees on, oldest first, and those that each request names for itself.
AGREED = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")
NAMED = ("2026-07-28",)
INVALID_REQUEST, METHOD_NOT_FOUND, UNSUPPORTED_VERSION = -32600, -32601, -32022

_ABOUT = {"name": TOOL_SERVER, "version": ""}
_CAPABILITIES = {"tools": {"listChanged": False}}
_UNCACHED = {"cacheScope": "private", "ttlMs": 0}

Json = dict[str, Any]
Caller = Callable[[str, Json], Awaitable[tuple[list[str | Image], bool]]]


class _Meta(Struct, rename="camel"):
    progress_token: str | int | None = None
    version: str | None = field(default=None, name="io.modelcontextprotocol/protocolVersion")


class _Params(Struct, rename="camel"):
    name: str = ""
    arguments: Json | None = None
    protocol_version: str = ""
    meta: _Meta | None = field(default=None, name="_meta")


class _Message(Struct):
    method: str | None = None
    id: str | int | None = None
    params: _Params | None = None


class Listener:
    """`tools` is awaited for each listing, so the port can be open before they are ready."""

    def __init__(
        self, tools: Callable[[], Awaitable[Sequence[SchemaTool]]], call: Caller, metadata: Mapping[str, object]
    ) -> None:
        self._tools, self._call, self._metadata = tools, call, metadata
        self._port = Port(self._answer)

    async def start(self) -> McpServer:
        return McpServer(url=await self._port.open(), headers={"Authorization": self._port.authorization})

    async def close(self) -> None:
        await self._port.close()

    async def _answer(self, body: bytes, reply: Reply) -> None:
        try:
            message = msgspec.convert(decode(body), _Message)
        except (msgspec.ValidationError, ProtocolError) as error:
            return reply.whole(400, _error(None, INVALID_REQUEST, f"This is not one JSON-RPC message: {error}"))
        if message.id is None or message.method is None:
            return reply.whole(202)  # No notification matters: a call ends with its turn or its connection.
        params = message.params or _Params()
        meta = params.meta or _Meta()
        if meta.version and meta.version not in NAMED:
            data = {"supported": NAMED, "requested": meta.version}
            return reply.whole(400, _error(message.id, UNSUPPORTED_VERSION, "Unsupported protocol version", data))

        result: Json
        match message.method:
            case "initialize":
                version = params.protocol_version if params.protocol_version in AGREED else AGREED[-1]
                result = {"protocolVersion": version, "capabilities": _CAPABILITIES, "serverInfo": _ABOUT}
            case "server/discover" if meta.version:
                result = {"supportedVersions": NAMED, "capabilities": _CAPABILITIES, **_UNCACHED}
            case "ping":
                result = {}
            case "tools/list":
                result = {"tools": list(map(self._listed, await self._tools())), **(_UNCACHED if meta.version else {})}
            case "tools/call":
                reply.stream()
                result = await self._called(params, meta.progress_token, reply)
            case method:
                refusal = _error(message.id, METHOD_NOT_FOUND, "Method not found", method)
                return reply.whole(404 if meta.version else 200, refusal)
        if meta.version:
            result |= {"resultType": "complete", "_meta": {"io.modelcontextprotocol/serverInfo": _ABOUT}}
        if message.method != "tools/call":
            reply.stream()
        return reply.write(_event(id=message.id, result=result))

    def _listed(self, tool: SchemaTool) -> Json:
        listed: Json = {"name": tool.name, "description": tool.description, "inputSchema": tool.schema}
        if tool.read_only:
            listed["annotations"] = {"readOnlyHint": True}
        if self._metadata:
            listed["_meta"] = dict(self._metadata)
        return listed

    async def _called(self, params: _Params, token: str | int | None, reply: Reply) -> Json:
        async def keep_waiting() -> None:
            for beat in itertools.count(1):
                await asyncio.sleep(HEARTBEAT)
                progress = _event(method="notifications/progress", params={"progressToken": token, "progress": beat})
                reply.write(b": waiting\r\n\r\n" if token is None else progress)

        heartbeat = asyncio.create_task(keep_waiting())
        try:
            content, failed = await self._call(params.name, params.arguments or {})
        finally:
            heartbeat.cancel()
        return {"content": list(map(_block, content)), "isError": failed}


def _event(**message: Any) -> bytes:
    return b"event: message\r\ndata: %s\r\n\r\n" % msgspec.json.encode({"jsonrpc": "2.0", **message})


def _error(id: str | int | None, code: int, message: str, data: object = None) -> bytes:
    return msgspec.json.encode({"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": message, "data": data}})


def _block(part: str | Image) -> Json:
    if isinstance(part, Image):
        return {"type": "image", "data": base64.b64encode(part.data).decode(), "mimeType": part.media_type}
    return {"type": "text", "text": part}
