"""The HTTP server that `opencode acp` always opens. Its events hold what OpenCode's ACP leaves out."""

import asyncio
import base64
import os
import secrets
import socket
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any
from urllib.parse import quote

import msgspec

from ..._driver.driver import Json
from ..._process import framing


class Refused(OSError):
    """A response whose status is not a success."""

    def __init__(self, status: int, detail: str) -> None:
        super().__init__(f"status {status}: {detail}")
        self.status = status


class OpenCodeHttp:
    """A client for the server of one process, which is to listen on `port` and ask for `password`."""

    def __init__(self, cwd: Path) -> None:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port: int = probe.getsockname()[1]
        #: Without one, any local program could run commands through it.
        self.password = secrets.token_urlsafe()
        self._cwd = cwd

    async def call(self, path: str, body: Json | None = None, type: Any = Any) -> Any:
        reader, writer = await self._send("GET" if body is None else "POST", path, body)
        try:
            return msgspec.json.decode(await reader.read() or b"null", type=type)
        finally:
            writer.close()

    async def delete(self, path: str) -> None:
        _, writer = await self._send("DELETE", path, None)
        writer.close()

    async def events(self) -> AsyncIterator[Json]:
        """The first one says that the stream is connected."""
        reader, writer = await self._send("GET", "/event", None)
        lines = framing.Lines()
        try:
            while data := await reader.read(2**16):
                for line in lines.feed(data):
                    if line.startswith(b"data:") and isinstance(event := framing.decode(line[5:].strip()), dict):
                        yield event
        finally:
            writer.close()

    async def _send(
        self, method: str, path: str, body: Json | None
    ) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        """HTTP/1.0, so that the body is the rest of the stream, and no proxy is involved."""
        content = b"" if body is None else msgspec.json.encode(body)
        login = base64.b64encode(f"opencode:{self.password}".encode()).decode()
        head = (
            f"{method} {path}?directory={quote(os.fsencode(self._cwd))} HTTP/1.0\r\n"
            f"Host: 127.0.0.1:{self.port}\r\nAuthorization: Basic {login}\r\nConnection: close\r\n"
            f"Content-Type: application/json\r\nContent-Length: {len(content)}\r\n\r\n"
        )
        reader, writer = await asyncio.open_connection("127.0.0.1", self.port)
        writer.write(head.encode() + content)
        try:
            status = int((await reader.readuntil(b"\r\n\r\n")).split()[1])
            if status >= 300:
                raise Refused(status, (await reader.read(500)).decode(errors="replace"))
        except BaseException:
            writer.close()
            raise
        return reader, writer
