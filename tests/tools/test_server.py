"""The tool server, called through the MCP SDK's own client."""

import asyncio
import contextlib
import contextvars
import functools
import signal
import threading
from typing import Literal

import httpx2 as httpx
import pydantic
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

import tackroom
from tackroom._tools import functions, listener, server
from tackroom._tools.http import LARGEST_REQUEST
from tackroom._tools.server import ToolServer
from tackroom._tools.tool import SchemaTool


class Turn:
    running, cancelling = True, False

    def __init__(self):
        self.events, self.finished = [], asyncio.get_running_loop().create_future()
        self.emit, self.owing = self.events.append, contextlib.nullcontext
        self.context = contextvars.copy_context()

    async def refusal_of(self, call, *, approve):
        return None


@contextlib.asynccontextmanager
async def serving(*functions, mode="legacy"):
    turn = Turn()
    served = ToolServer(functions, lambda: turn, {})
    turn.address = address = await served.start()
    try:
        async with (
            httpx.AsyncClient(headers=address.headers, timeout=60) as http,
            Client(streamable_http_client(address.url, http_client=http), mode=mode) as client,
        ):
            yield client, turn
    finally:
        await served.close()


class Place(pydantic.BaseModel):
    city: str


def forecast(place: Place, schema: Literal["short", "long"] = "short", days: int = 1) -> dict:
    """Tell the weather.

    Args:
        days: How far ahead.
    """
    return {"city": place.city, "days": days, "schema": schema}


@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_a_function_is_described_called_and_reported(mode):
    async with serving(forecast, mode=mode) as (client, turn):
        assert client.protocol_version == (listener.AGREED if mode == "legacy" else listener.NAMED)[-1]
        [tool] = (await client.list_tools()).tools
        result = await client.call_tool("forecast", {"place": {"city": "Oslo"}, "days": 2})
    assert tool.description.startswith("Tell the weather.")
    assert tool.input_schema["required"] == ["place"]
    assert tool.input_schema["properties"]["days"] == {"type": "integer", "default": 1, "description": "How far ahead."}
    assert result.content[0].text == '{"city":"Oslo","days":2,"schema":"short"}'
    call, outcome = turn.events
    assert (call.name, call.input["days"], outcome.id, outcome.status) == ("forecast", 2, call.id, "completed")


async def test_wrong_arguments_and_exceptions_are_tool_errors():
    async def broken():
        raise KeyError("no such owner")

    async with serving(forecast, broken) as (client, turn):
        wrong = await client.call_tool("forecast", {"place": {}, "dayz": 1})
        raised = await client.call_tool("broken", {})
        unknown = await client.call_tool("forecats", {})
    assert wrong.is_error and "place.city: Field required" in wrong.content[0].text and "dayz" in wrong.content[0].text
    assert raised.is_error and raised.content[0].text == "The tool failed with KeyError."
    assert unknown.is_error and "'forecast'" in unknown.content[0].text
    assert [event.status for event in turn.events[1::2]] == ["failed", "failed"]


async def test_partials_ready_schemas_and_images():
    def query(sql: str, /, *, password: str):
        return [f"{sql} as {password}", tackroom.Image(b"png")]

    async def echo(id, arguments):
        return arguments

    ready = SchemaTool("echo", "Echo.", {"type": "object"}, echo)
    async with serving(functools.partial(query, password="secret"), ready) as (client, _):
        listed = (await client.list_tools()).tools
        text, image = (await client.call_tool("query", {"sql": "select"})).content
        assert (await client.call_tool("echo", {"a": 1})).content[0].text == '{"a":1}'
    assert list(listed[0].input_schema["properties"]) == ["sql"]
    assert (text.text, image.data) == ("select as secret", "cG5n")


@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_a_slow_sync_tool_runs_once_off_the_loop_and_reports_progress(monkeypatch, mode):
    monkeypatch.setattr(listener, "HEARTBEAT", 0.02)
    release, runs = threading.Event(), []

    def slow():
        runs.append(1)
        return release.wait(30)

    async def on_progress(progress, total, message):
        if progress == 3:
            release.set()

    async with serving(slow, mode=mode) as (client, _):
        result = await client.call_tool("slow", {}, progress_callback=on_progress)
    assert (result.content[0].text, runs) == ("true", [1])


async def test_the_end_of_the_turn_cancels_the_tool():
    started, cancelled = asyncio.Event(), asyncio.Event()

    async def endless():
        started.set()
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.set()

    async with serving(endless) as (client, turn):
        calling = asyncio.create_task(client.call_tool("endless", {}))
        await started.wait()
        turn.running = False
        turn.finished.set_result(None)
        assert (await calling).is_error
        await cancelled.wait()
        assert "has ended" in (await client.call_tool("endless", {})).content[0].text


async def test_a_request_without_the_token_is_refused():
    message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "forecast", "arguments": {}}}
    async with serving(forecast) as (_, turn), serving(forecast) as (_, other), httpx.AsyncClient() as http:
        assert turn.address.url.startswith("http://127.0.0.1:")
        for headers in ({}, other.address.headers):
            assert (await http.post(turn.address.url, json=message, headers=headers)).status_code == 401
    assert not turn.events


async def test_a_client_that_hangs_up_cancels_its_call():
    started, cancelled = asyncio.Event(), asyncio.Event()

    async def endless():
        started.set()
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.set()

    message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "endless"}}
    async with serving(endless) as (_, turn), httpx.AsyncClient(headers=turn.address.headers) as http:
        async with http.stream("POST", turn.address.url, json=message):
            await started.wait()
        await cancelled.wait()
    assert turn.events[-1].status == "cancelled"


async def test_what_is_no_call_is_refused_and_the_connection_goes_on():
    def request(method, **params):
        return {"json": {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}}

    future = {"io.modelcontextprotocol/protocolVersion": "2099-01-01"}
    async with serving(forecast) as (_, turn), httpx.AsyncClient(headers=turn.address.headers, timeout=60) as http:
        for sent, status, said in [
            ({"content": b"{"}, 400, "-32600"),
            ({"content": b"[" * 100_000}, 400, "-32600"),
            (request("tools/call", name=["forecast"]), 400, "params.name"),
            ({"content": b" " * (LARGEST_REQUEST + 1)}, 413, "32 MiB"),
            (request("resources/list"), 200, "-32601"),
            (request("tools/list", _meta=future), 400, listener.NAMED[0]),
            (request("initialize", protocolVersion="2099-01-01"), 200, listener.AGREED[-1]),
            ({"json": {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}}}, 202, ""),
        ]:
            reply = await http.post(turn.address.url, **sent)
            assert reply.status_code == status and said in reply.text
        assert (await http.get(turn.address.url)).status_code == 405
    assert not turn.events


async def test_an_agent_that_asks_before_the_tools_have_loaded_gets_them(monkeypatch):
    def plain(a: int | None, b: dict[str, list[Literal["x", 1]]], c, d: float = 0.5):
        return a

    assert functions.name_if_plain(plain) == "plain"
    monkeypatch.setattr(server, "HEAD_START", 600)
    async with serving(plain) as (client, _):
        assert (await client.list_tools()).tools[0].input_schema["required"] == ["a", "b", "c"]
    async with serving(plain) as (client, _):
        assert (await client.call_tool("plain", {"a": 7, "b": {}, "c": 0})).content[0].text == "7"


def twin(): ...


def unnamed(thing: "Missing"): ...  # noqa: F821


def nested(locks: list[threading.Thread] | None): ...


def opaque(lock: threading.Thread): ...


@pytest.mark.parametrize(
    ("functions", "said"),
    [([lambda: 1], "<lambda>"), ([twin, twin], "own name"), *(([f], f.__name__) for f in (opaque, nested, unnamed))],
)
async def test_a_function_that_cannot_be_a_tool_is_refused(functions, said):
    with pytest.raises(tackroom.InvalidInput, match=said):
        await ToolServer(functions, lambda: None, {}).start()


async def test_it_leaves_the_programs_signals_alone_and_closes_on_an_open_connection():
    handlers = [signal.getsignal(each) for each in (signal.SIGINT, signal.SIGTERM)]
    async with serving(forecast) as (_, turn):
        assert [signal.getsignal(each) for each in (signal.SIGINT, signal.SIGTERM)] == handlers
        address = httpx.URL(turn.address.url)
        reader, writer = await asyncio.open_connection(address.host, address.port)
        writer.write(b"GET / HTTP/1.1\r\nHost: here\r\n\r\n")
        assert b"401" in await reader.readuntil(b"token.")
    with contextlib.suppress(ConnectionResetError):
        assert await reader.read() == b""
    writer.close()
    with pytest.raises(ConnectionRefusedError):
        await asyncio.open_connection(address.host, address.port)
