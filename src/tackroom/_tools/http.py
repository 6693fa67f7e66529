"""HTTP on a loopback port that only the holder of its token may use. Each request is a POST of one message."""

import asyncio
import contextlib
import secrets
import socket
from collections.abc import Awaitable, Callable
from http import HTTPStatus

import h11

LARGEST_REQUEST = 32 * 2**20
_READ = 2**16


class Reply:
    """To one request: a `whole` one, or a `stream` of server-sent events."""

    def __init__(self, peer: h11.Connection, writer: asyncio.StreamWriter) -> None:
        self._peer, self._writer = peer, writer

    def whole(self, status: int, body: bytes = b"", kind: str = "application/json") -> None:
        headers = [("Content-Length", str(len(body))), ("Allow", "POST")]
        self._begin(status, [*headers, ("Content-Type", kind)] if body else headers)
        self.write(body)

    def stream(self) -> None:
        self._begin(200, [("Content-Type", "text/event-stream"), ("Cache-Control", "no-cache")])

    def write(self, data: bytes) -> None:
        self.send(h11.Data(data))

    def send(self, event: h11.Event) -> None:
        if (data := self._peer.send(event)) and not self._writer.is_closing():
            self._writer.write(data)

    def _begin(self, status: int, headers: list[tuple[str, str]]) -> None:
        self.send(h11.Response(status_code=status, headers=headers, reason=HTTPStatus(status).phrase))


class Port:
    """`answer` gets each body. It is cancelled if the client hangs up."""

    def __init__(self, answer: Callable[[bytes, Reply], Awaitable[None]]) -> None:
        self._answer = answer
        self.authorization = f"Bearer {secrets.token_urlsafe(32)}"
        self._server: asyncio.Server | None = None
        self._clients: set[asyncio.Task[None]] = set()

    async def open(self) -> str:
        """Listen, and return the URL."""
        listening = socket.create_server(("127.0.0.1", 0))
        listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Or each streamed reply waits 40 ms.
        self._server = await asyncio.start_server(self._accept, sock=listening)
        return f"http://127.0.0.1:{listening.getsockname()[1]}/mcp"

    async def close(self) -> None:
        if self._server:
            self._server.close()
        for client in self._clients:
            client.cancel()
        if self._clients:
            await asyncio.wait(self._clients, timeout=1)

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if not (self._server and self._server.is_serving()):
            writer.transport.abort()
            return
        self._clients.add(client := asyncio.create_task(self._serve(reader, writer)))
        client.add_done_callback(self._clients.discard)
        client.add_done_callback(lambda _: writer.transport.abort())

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """An idle connection stays open: an agent may reuse one just as we close it, and not try again."""
        peer = h11.Connection(h11.SERVER)
        writer.transport.set_write_buffer_limits(0)  # So that `drain` leaves nothing unsent.
        with contextlib.suppress(OSError, h11.ProtocolError):
            while isinstance(request := await _next(peer, reader), h11.Request):
                reply = Reply(peer, writer)
                if peer.they_are_waiting_for_100_continue:
                    reply.send(h11.InformationalResponse(status_code=100, headers=[]))
                given = dict(request.headers).get(b"authorization", b"")
                known = secrets.compare_digest(given, self.authorization.encode())
                body = await _body(peer, reader, LARGEST_REQUEST if known else 0)
                if not known:
                    reply.whole(401, b"This server needs its session's token.", "text/plain")
                elif request.method != b"POST":
                    reply.whole(405)
                elif body is None:
                    reply.whole(413, b"A request may be up to %d MiB." % (LARGEST_REQUEST >> 20), "text/plain")
                else:
                    await _while_connected(self._answer(body, reply), peer, reader)
                reply.send(h11.EndOfMessage())
                await writer.drain()
                peer.start_next_cycle()


async def _next(peer: h11.Connection, reader: asyncio.StreamReader) -> object:
    while (event := peer.next_event()) is h11.NEED_DATA:
        peer.receive_data(await reader.read(_READ))
    return event


async def _body(peer: h11.Connection, reader: asyncio.StreamReader, limit: int) -> bytes | None:
    """One past the limit is read and dropped, since a client that is cut off while sending never sees the refusal."""
    parts, size = [], 0
    while isinstance(event := await _next(peer, reader), h11.Data):
        if (size := size + len(event.data)) <= limit:
            parts.append(event.data)
    return b"".join(parts) if size <= limit else None


async def _while_connected(work: Awaitable[None], peer: h11.Connection, reader: asyncio.StreamReader) -> None:
    async def listen() -> None:
        with contextlib.suppress(OSError):
            if data := await reader.read(_READ):
                peer.receive_data(data)  # Its next request, sent early.
                return
        working.cancel()

    working, listening = asyncio.ensure_future(work), asyncio.create_task(listen())
    try:
        await working
    finally:
        listening.cancel()
        await asyncio.wait([listening])
