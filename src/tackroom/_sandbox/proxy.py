"""The one way out of a sandbox: an HTTP proxy that lets only the listed hosts through."""

import asyncio
import base64
import contextlib
import socket
from collections.abc import Callable, Mapping, Sequence
from urllib.parse import SplitResult, unquote, urlsplit

import h11

from .. import _hosts as hosts

CHUNK = 65536
#: Seconds to wait for a request, and for a connection.
PATIENCE = 30.0
_HOP = (b"host", b"connection", b"proxy-connection", b"proxy-authorization", b"keep-alive", b"upgrade")

Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]


class Refused(Exception):
    """Its text says why, and how the caller could allow it."""


class Proxy:
    """`env` has the user's own proxy, through which requests go on. `on_refusal` is told of each that does not."""

    def __init__(self, patterns: Sequence[str], env: Mapping[str, str], on_refusal: Callable[[str], None]) -> None:
        self._patterns, self._on_refusal = patterns, on_refusal
        self._env = {name.upper(): value for name, value in sorted(env.items()) if name.upper().endswith("_PROXY")}

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """One request. A second on the same connection could name another host."""
        peer = h11.Connection(h11.SERVER)
        with contextlib.closing(writer), contextlib.suppress(OSError):
            try:
                async with asyncio.timeout(PATIENCE):
                    if not isinstance(request := await _next(peer, reader), h11.Request):
                        return
                    tunnel = request.method == b"CONNECT"
                    url = urlsplit(("//" if tunnel else "") + request.target.decode("ascii"))
                    if not url.hostname or url.scheme not in ("", "http") or (tunnel and not url.port):
                        raise ValueError("it names no host")
                    far, via = await self._connect(url.hostname, url.port or 80, tunnel)
                with contextlib.closing(far[1]):
                    if tunnel:
                        await _tunnel(peer, (reader, writer), far, url, via)
                    else:
                        await _forward(peer, request, (reader, writer), far, url, via)
            except Refused as refusal:
                self._on_refusal(str(refusal))
                _reply(writer, "403 Forbidden", str(refusal))
            except (ValueError, h11.ProtocolError) as error:
                _reply(writer, "400 Bad Request", f"The sandbox's proxy cannot read this request: {error}")
            except OSError as error:
                _reply(writer, "502 Bad Gateway", f"The sandbox's proxy could not connect: {error!r}")

    async def _connect(self, host: str, port: int, tunnel: bool) -> tuple[Streams, SplitResult | None]:
        """The connection, and the user's proxy if it is to that."""
        if not hosts.listed(self._patterns, host, port):
            raise Refused(f"The sandbox refused a connection to {host}:{port}. List it in `network` or --network.")
        via, addresses = self._upstream(host, tunnel), []
        try:
            found = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
            addresses = list(dict.fromkeys(str(each[4][0]) for each in found))
        except OSError:
            if not via:  # Behind a proxy, a machine often cannot resolve outside names itself.
                raise
        local = [each for each in addresses if hosts.is_this_machine(each)]
        barred = [each for each in local if not hosts.listed_by_address(self._patterns, each, port)]
        addresses = [each for each in addresses if each not in barred]
        if barred and not addresses:
            why = f"it leads to this machine. To allow it, list {barred[0]} in `network` too"
            raise Refused(f"The sandbox refused a connection to {host}:{port}: {why}.")
        if via and not local:  # It would look the name up anew, and its own machine is not ours.
            secure = via.scheme == "https"
            return await asyncio.open_connection(via.hostname, via.port or (80, 443)[secure], ssl=secure or None), via
        for address in addresses[:-1]:  # By the address that was checked, since the name may resolve anew.
            with contextlib.suppress(OSError):
                return await asyncio.open_connection(address, port), None
        return await asyncio.open_connection(addresses[-1], port), None

    def _upstream(self, host: str, tunnel: bool) -> SplitResult | None:
        from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

        given = self._env.get("HTTPS_PROXY" if tunnel else "HTTP_PROXY") or self._env.get("ALL_PROXY")
        if not given or proxy_bypass_environment(host, {"no": self._env.get("NO_PROXY", "")}):
            return None
        url = urlsplit(given if "://" in given else f"http://{given}")
        if url.scheme not in ("http", "https"):
            raise Refused(f"The sandbox cannot go on through a {url.scheme} proxy. Set HTTPS_PROXY to an HTTP one.")
        return url


async def _next(peer: h11.Connection, reader: asyncio.StreamReader) -> object:
    while (event := peer.next_event()) is h11.NEED_DATA:
        peer.receive_data(await reader.read(CHUNK))
    return event


def _reply(writer: asyncio.StreamWriter, status: str, text: str) -> None:
    body = f"{text}\n".encode(errors="replace")
    writer.write(f"HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body)


def _login(via: SplitResult | None) -> list[tuple[bytes, bytes]]:
    if not via or via.username is None:
        return []
    pair = f"{unquote(via.username)}:{unquote(via.password or '')}"
    return [(b"Proxy-Authorization", b"Basic " + base64.b64encode(pair.encode()))]


def _authority(url: SplitResult) -> bytes:
    """Rebuilt from the parts that were checked."""
    host = f"[{url.hostname}]" if ":" in (url.hostname or "") else url.hostname
    return f"{host}:{url.port}".encode() if url.port else f"{host}".encode()


async def _tunnel(peer: h11.Connection, near: Streams, far: Streams, url: SplitResult, via: SplitResult | None) -> None:
    if via:
        onward, headers = h11.Connection(h11.CLIENT), [(b"Host", _authority(url)), *_login(via)]
        far[1].write(onward.send(h11.Request(method="CONNECT", target=_authority(url), headers=headers)) or b"")
        onward.send(h11.EndOfMessage())
        answer = await _next(onward, far[0])
        if not isinstance(answer, h11.Response) or answer.status_code != 200:
            raise ConnectionError(f"your own proxy answered {getattr(answer, 'status_code', 'nothing')}")
    near[1].write(b"HTTP/1.1 200 OK\r\n\r\n" + (onward.trailing_data[0] if via else b""))
    far[1].write(peer.trailing_data[0])
    await join(near, far)


async def _forward(
    peer: h11.Connection, request: h11.Request, near: Streams, far: Streams, url: SplitResult, via: SplitResult | None
) -> None:
    path = (url.path or "/") + (f"?{url.query}" if url.query else "")
    target = (b"http://" + _authority(url) if via else b"") + path.encode()
    headers = [(name, value) for name, value in request.headers.raw_items() if name.lower() not in _HOP]
    headers += [(b"Host", _authority(url)), (b"Connection", b"close"), *_login(via)]
    onward = h11.Connection(h11.CLIENT)
    far[1].write(onward.send(h11.Request(method=request.method, target=target, headers=headers)) or b"")

    async def send_body() -> None:
        with contextlib.suppress(OSError, h11.ProtocolError):
            while isinstance(event := await _next(peer, near[0]), h11.Data | h11.EndOfMessage):
                far[1].write(onward.send(event) or b"")
                await far[1].drain()
                if isinstance(event, h11.EndOfMessage):
                    return
        far[1].close()

    sending = asyncio.create_task(send_body())
    try:
        await _carry(far[0], near[1])
    finally:
        sending.cancel()


async def join(one: Streams, other: Streams) -> None:
    await asyncio.gather(_carry(one[0], other[1]), _carry(other[0], one[1]))


async def _carry(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
    try:
        while data := await source.read(CHUNK):
            sink.write(data)
            await sink.drain()
        sink.write_eof() if sink.can_write_eof() else sink.close()
    except OSError:
        sink.close()
