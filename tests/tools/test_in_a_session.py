import asyncio
import subprocess
import sys

import tackroom
from tackroom.testing import Call, FakeAgent, Say


async def test_a_call_shows_once_needs_no_approval_and_stops_the_clock(no_leftovers):
    async def slow(word: str) -> str:
        watchdog = session._conversation.connection.exchange.watchdog
        before = watchdog.spent
        await asyncio.sleep(0.05)
        return f"{word} {watchdog.spent - before}"

    fake, events = FakeAgent([Call("slow", {"word": "took"}), lambda request: Say(request.tool_results[-1])]), []
    async with tackroom.session(fake, tools=[slow], allowed_tools=[], on_event=events.append) as session:
        assert (await session.run("Go")).text == "took 0.0"
    shown = [each for each in events if isinstance(each, tackroom.ToolCall | tackroom.PermissionRequest)]
    assert [(each.name, each.input) for each in shown] == [("slow", {"word": "took"})]


async def test_cancelling_the_turn_cancels_the_tool(no_leftovers):
    started, ended = asyncio.Event(), asyncio.Event()

    async def endless() -> None:
        started.set()
        try:
            await asyncio.Event().wait()
        finally:
            ended.set()

    async with tackroom.session(FakeAgent([Call("endless")]), tools=[endless]) as session, session.stream("Go") as turn:
        await started.wait()
        await turn.cancel()
        await ended.wait()
        assert [each.status async for each in turn if isinstance(each, tackroom.ToolResult)] == ["cancelled"]


def test_a_run_without_tools_loads_neither_mcp_nor_pydantic():
    fake = FakeAgent([Say("Hi."), Say("1")])
    program = (
        "import sys, tackroom\n"
        "agent = tackroom.AcpAgent(sys.argv[1:])\n"
        "print(tackroom.run_sync(agent, 'Go').text, tackroom.run_sync(agent, 'Go', output={}).output)\n"
        "print({'mcp', 'pydantic', 'pydantic_ai', 'uvicorn'} & set(sys.modules))"
    )
    done = subprocess.run([sys.executable, "-c", program, *fake.command], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("Hi. 1\nset()\n", "")
