"""`tackroom serve` as its own process, on the fake agent: many streams, a client that stops reading, and first text."""

import asyncio
import contextlib
import json
import os
import socket
import statistics
import sys
import tempfile
import time
from pathlib import Path

import httpx2
import psutil

import tackroom
from tackroom.testing import FakeAgent, Say

STREAMS, EVENTS_EACH = 100, 200
FLOOD_MB = 100
TURNS = 60


def script(request):
    """The prompt is `COUNT SIZE NAME`: that many numbered pieces of that size."""
    count, size, name = request.prompt.split()[-3:]
    return [Say(f"{name}.{n} ".ljust(int(size)), more=n + 1 < int(count)) for n in range(int(count))]


@contextlib.asynccontextmanager
async def serving(fake):
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "tackroom/tackroom.toml")
        config.parent.mkdir()
        config.write_text(f"[agents.fake]\ncommand = {json.dumps(fake.command)}\n")
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "tackroom", "serve", "-a", "fake", "--port", "0", "--as", "bench"),
            cwd=folder,
            env=os.environ | {"XDG_CONFIG_HOME": folder, "XDG_DATA_HOME": folder},
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.DEVNULL,
        )
        try:
            url, _, token = (await process.stdout.readline()).decode().strip().partition("/?token=")
            limits = httpx2.Limits(max_connections=None)
            headers = {"Authorization": f"Bearer {token}"}
            async with httpx2.AsyncClient(base_url=url, headers=headers, timeout=300, limits=limits) as http:
                yield http, psutil.Process(process.pid)
        finally:
            with contextlib.suppress(ProcessLookupError):
                process.terminate()
            await process.wait()


async def new_session(http):
    return "/api/sessions/" + (await http.post("/api/sessions", json={})).raise_for_status().json()["id"]


async def turn(http, session, prompt):
    """The turn's text, after checking that no event's id was skipped."""
    last = (await http.post(f"{session}/turns", json={"text": prompt})).raise_for_status().json()["after"]
    text = []
    async with http.stream("GET", f"{session}/events", params={"after": last}) as response:
        async for event in httpx2.EventSource(response):
            last += 1
            assert int(event.id) == last
            if (data := json.loads(event.data))["type"] == "text_delta":
                text.append(data["text"])
    return "".join(text)


class BareClient:
    """A socket, since an HTTP library would add more delay of its own than the server does."""

    def __init__(self, http):
        self.socket = socket.create_connection((http.base_url.host, http.base_url.port))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._head = (
            f"Host: localhost\r\nAuthorization: {http.headers['authorization']}\r\nContent-Type: application/json"
        )

    def send(self, method, path, body=""):
        self.socket.sendall(
            f"{method} {path} HTTP/1.1\r\n{self._head}\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
        )

    def read_until(self, *marks):
        seen = b""
        while not all(mark in seen for mark in marks):
            seen += self.socket.recv(65536)
        return seen


async def first_text(http, fake):
    listener, sender, session = BareClient(http), BareClient(http), await new_session(http)
    listener.send("GET", f"{session}/events?follow=true")
    served, direct = [], []

    def through_the_server():
        began = time.perf_counter()
        sender.send("POST", f"{session}/turns", '{"text": "1 1 a"}')
        seen = listener.read_until(b"text_delta")
        served.append(time.perf_counter() - began)
        sender.read_until(b"}")
        if b'"type":"done"' not in seen:
            listener.read_until(b'"type":"done"')

    with listener.socket, sender.socket:
        async with tackroom.session(tackroom.AcpAgent(fake.command), permissions="ask") as own:
            for _ in range(TURNS):
                await asyncio.to_thread(through_the_server)
                began = time.perf_counter()
                async with own.stream("1 1 a") as events:
                    times = [time.perf_counter() async for each in events if isinstance(each, tackroom.TextDelta)]
                direct.append(times[0] - began)
    await http.delete(session)
    ours, floor = statistics.median(served) * 1000, statistics.median(direct) * 1000
    print(f"First text: {ours:.1f} ms through the server, {floor:.1f} ms in Python; it adds {ours - floor:.1f} ms")


async def stalled_client(http, server):
    """One session is flooded while its listener reads nothing. Another is timed before and after."""
    other = await new_session(http)

    async def timed():
        times = []
        for _ in range(7):
            began = time.perf_counter()
            await turn(http, other, "1000 10 b")
            times.append(time.perf_counter() - began)
        return statistics.median(times)

    flooded = await new_session(http)
    for _ in range(20):  # SQLite's cache and the allocator take this long to reach their size.
        await turn(http, flooded, "100 10000 c")
    alone, before = await timed(), server.memory_info().rss
    stalled = BareClient(http)
    with stalled.socket:
        stalled.send("GET", f"{flooded}/events?follow=true")
        for _ in range(FLOOD_MB):
            await turn(http, flooded, "100 10000 c")
        beside, grown = await timed(), server.memory_info().rss - before
    print(f"A client {FLOOD_MB} MB behind: {grown / 1e6:+.1f} MB in the server; other turns take {beside / alone:.2f}x")
    await asyncio.gather(http.delete(other), http.delete(flooded))


async def many_streams(http, server):
    sessions = [await new_session(http) for _ in range(STREAMS)]
    texts = await asyncio.gather(*(turn(http, each, f"{EVENTS_EACH} 1 s{n}") for n, each in enumerate(sessions)))
    whole = sum(text.split() == [f"s{n}.{i}" for i in range(EVENTS_EACH)] for n, text in enumerate(texts))
    print(f"{STREAMS} streams at once, {EVENTS_EACH} pieces each: {whole} arrived whole and in order")
    running = server.children(recursive=True)
    server.terminate()
    left = (await asyncio.to_thread(psutil.wait_procs, running, 10))[1]
    print(f"SIGTERM: {len(left)} of {len(running)} processes are left")
    assert whole == STREAMS and not left


async def main():
    fake = FakeAgent(script)
    async with serving(fake) as (http, server):
        await first_text(http, fake)
        await stalled_client(http, server)
        await many_streams(http, server)


if __name__ == "__main__":
    asyncio.run(main())
