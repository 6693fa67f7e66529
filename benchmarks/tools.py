"""Our share of a call to one of the caller's tools: from the agent's request to the end of our reply.

A plain HTTP client stands in for the agent during a real turn, and the tool does nothing, so all of the time is ours:
HTTP, MCP, the check of the arguments, the thread of a sync function, and the two events.
"""

import asyncio
import http.client
import json
import statistics
import time
from urllib.parse import urlsplit

import tackroom
from tackroom._options import TOOL_SERVER, McpServer
from tackroom.testing import FakeAgent, Say, Stall

CALLS = 200
WARM_UP = 10


def sync_tool(text: str) -> str:
    return text


async def async_tool(text: str) -> str:
    return text


def time_calls(server: McpServer, name: str) -> list[float]:
    url = urlsplit(server.url or "")
    headers = server.headers | {
        "Content-Type": "application/json",
        "Accept": "application/json, text/event-stream",
        "MCP-Protocol-Version": "2025-06-18",
    }
    connection = http.client.HTTPConnection(url.netloc)
    times = []
    for id in range(WARM_UP + CALLS):
        params = {"name": name, "arguments": {"text": f"echo {id}"}}
        body = json.dumps({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params}).encode()
        began = time.perf_counter()
        connection.request("POST", url.path, body, headers)
        reply = connection.getresponse().read()
        times.append((time.perf_counter() - began) * 1000)
        assert f'"text":"echo {id}"'.encode() in reply, reply
    connection.close()
    return times[WARM_UP:]


async def measure() -> dict[str, list[float]]:
    """Milliseconds for each call, by the kind of function."""
    fake = FakeAgent([Say("Working.", more=True), Stall()])
    async with tackroom.session(fake, tools=[sync_tool, async_tool]) as session, session.stream("Go") as turn:
        await anext(turn)
        server = session._core.connection.driver.options.mcp_servers[TOOL_SERVER]
        return {kind: await asyncio.to_thread(time_calls, server, f"{kind}_tool") for kind in ("async", "sync")}


def main() -> None:
    for kind, times in asyncio.run(measure()).items():
        median, slow = statistics.median(times), statistics.quantiles(times, n=20)[-1]
        print(f"Our share of a tool call, {kind} function: median {median:.1f} ms, 95th percentile {slow:.1f} ms")


if __name__ == "__main__":
    main()
