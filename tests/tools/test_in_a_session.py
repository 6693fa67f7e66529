import asyncio
import contextvars
import subprocess
import sys

import pytest

import tackroom
from tackroom.testing import Call, FakeAgent, Parallel, Say, Shell


async def test_a_call_shows_once_needs_no_approval_and_stops_the_clock(no_leftovers):
    async def slow(word: str) -> str:
        watchdog = session._core.connection.exchange.watchdog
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


def calling(name):
    return FakeAgent(lambda _: [Call(name), lambda request: Say(request.tool_results[-1])])


async def test_a_turns_callbacks_run_in_the_context_of_its_caller(no_leftovers):
    user, approved_for = contextvars.ContextVar("user", default="the opener"), []

    def whoami() -> str:
        return user.get()

    async def approve(request):
        approved_for.append(user.get())

    async def as_user(name, run):
        user.set(name)
        return (await run("Who am I?")).text

    fake = FakeAgent(lambda _: [Shell("true"), Call("whoami"), lambda request: Say(request.tool_results[-1])])
    options, names = {"tools": [whoami], "permissions": approve}, ["Bob", "Carol"]
    async with tackroom.Pool(fake, **options) as pool, tackroom.session(fake, **options) as session:
        for run in (pool.run, session.run):
            assert [await asyncio.create_task(as_user(name, run)) for name in names] == names
    assert approved_for == names * 2


async def test_a_deny_rule_stops_one_of_the_callers_tools(no_leftovers):
    refunded, events = [], []

    def refund() -> None:
        refunded.append(True)

    rules = tackroom.Rules(deny=["mcp:tackroom/refund"], otherwise="allow")
    result = await tackroom.run(calling("refund"), "Go", tools=[refund], permissions=rules, on_event=events.append)
    assert not refunded and "forbids" in result.text
    assert [request.name for request in result.denied] == ["tackroom/refund"]
    assert [each.status for each in events if isinstance(each, tackroom.ToolResult)] == ["denied"]


async def test_only_a_tool_errors_text_reaches_the_model(no_leftovers, caplog):
    def connect() -> None:
        raise ConnectionError("postgres://admin:hunter2@db")

    def look() -> None:
        raise tackroom.ToolError("There is no such order.")

    assert (
        await tackroom.run(calling("connect"), "Go", tools=[connect])
    ).text == "The tool failed with ConnectionError."
    assert "hunter2" in caplog.text and "Traceback" in caplog.text
    assert (await tackroom.run(calling("look"), "Go", tools=[look])).text == "There is no such order."


async def test_a_result_past_the_limit_says_that_it_was_cut(no_leftovers):
    def dump() -> str:
        return "x" * 300_000

    text = (await tackroom.run(calling("dump"), "Go", tools=[dump])).text
    assert len(text) == 200_000 and text.endswith("up to 200,000 characters.]")


@pytest.mark.real
@pytest.mark.parametrize("id", ["claude", "codex"])  # Both make other calls one at a time.
async def test_read_only_calls_run_together(id, real_agent, model_server, tmp_path):
    both = asyncio.Barrier(2)

    async def look_up(horse: str) -> str:
        async with asyncio.timeout(30):
            await both.wait()
        return f"{horse} met the other"

    model_server.play([Parallel([Call("look_up", {"horse": name}) for name in ("Bay", "Dun")]), Say("Done.")])
    tools = [tackroom.Tool(look_up, read_only=True)]
    await tackroom.run(real_agent(id), "Go", cwd=tmp_path, endpoint=model_server.endpoint, tools=tools)
    seen = " ".join(model_server.requests[-1].tool_results)
    assert "Bay met the other" in seen and "Dun met the other" in seen
