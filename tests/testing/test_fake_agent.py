import asyncio
import json
import socket
import sys
import tracemalloc

import pytest

import tackroom
from tackroom import AcpAgent, Image, PermissionRequest, Retry, TextDelta, ThinkingDelta, ToolCall, ToolResult
from tackroom.testing import (
    Break,
    Call,
    Delegate,
    Edit,
    Fail,
    FakeAgent,
    Hold,
    MaxTokens,
    Overflow,
    Overloaded,
    Ramble,
    Read,
    Say,
    Shell,
    Stall,
    Think,
    Write,
    override,
)

pytestmark = pytest.mark.usefixtures("no_leftovers")

MCP_SERVER = """
import json, sys
for line in sys.stdin:
    message = json.loads(line)
    result = {"protocolVersion": "2025-06-18", "tools": [{"name": "ping", "inputSchema": {}}],
              "content": [{"type": "text", "text": "pong"}]}
    if "id" in message:
        print(json.dumps({"id": message["id"], "result": result}), flush=True)
"""


def echo_result(request):
    return Say(request.tool_results[-1])


@pytest.fixture(params=["directly", "as a command"])
def given(request):
    return (lambda fake: fake) if request.param == "directly" else (lambda fake: AcpAgent(fake.command))


async def test_it_really_reads_writes_and_runs(given, tmp_path):
    steps = [Think("hm"), Write("a.txt", "one\n"), Read("a.txt"), Edit("a.txt", "one", "two"), Shell("cat a.txt")]
    fake, events = FakeAgent([*steps, echo_result]), []
    result = await tackroom.run(given(fake), "go", cwd=tmp_path, permissions="allow", on_event=events.append)
    assert result.text == (tmp_path / "a.txt").read_text() == "two\n"
    assert (result.usage.input_tokens, result.usage.output_tokens) == (500, 100)
    assert events[0] == ThinkingDelta("hm")
    assert [event.kind for event in events if isinstance(event, ToolCall)] == ["edit", "read", "edit", "shell"]
    assert "+two" in [event for event in events if isinstance(event, ToolResult)][2].diff
    assert [event for event in events if isinstance(event, PermissionRequest)][-1].command == "cat a.txt"
    assert (fake.prompts, fake.remaining) == (["go"], [])


async def test_a_refused_step_has_no_effect(given, tmp_path):
    fake = FakeAgent([Write("a.txt", "x"), Shell("touch b.txt"), Say("Sorry")])
    result = await tackroom.run(given(fake), "go", cwd=tmp_path)
    assert [request.kind for request in result.denied] == ["edit", "shell"]
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("status", [401, 429, 500])
async def test_a_failure_has_its_type(given, status):
    fake = FakeAgent([Fail(status, retry_after=3600)])
    with pytest.raises({401: tackroom.NotAuthenticated, 429: tackroom.RateLimited, 500: tackroom.ModelError}[status]):
        await tackroom.run(given(fake), "go")


async def test_a_passing_failure_is_retried():
    events = []
    result = await tackroom.run(FakeAgent([Fail(503, times=2), Say("Back")]), "go", on_event=events.append)
    assert result.text == "Back"
    assert [event.attempt for event in events if isinstance(event, Retry)] == [1, 2]


@pytest.mark.parametrize("mishap", [Break(), Overloaded(times=1), Overloaded(times=1, in_stream=True)])
@pytest.mark.parametrize("whole", ["It is four, I think.", "It is five."])
async def test_a_reply_that_breaks_off_is_replaced(given, mishap, whole):
    fake, joined = FakeAgent([Say("It is four, I", more=True), mishap, Say(whole)]), ""
    async with tackroom.stream(given(fake), "go") as turn:
        async for event in turn:
            if isinstance(event, TextDelta):
                joined += event.text
            elif isinstance(event, Retry):
                joined = joined.removesuffix(event.discarded)
    assert (turn.result.text, joined, fake.prompts) == (whole, whole, ["go"])


async def test_a_session_goes_on_after_each_mishap(given):
    ramble = Ramble([{"ok": True}])
    failures = [Overflow(times=1), Overloaded(), Overloaded(times=2)]
    fake = FakeAgent([Say("Half", more=True), MaxTokens(), *failures, ramble])
    async with tackroom.session(given(fake)) as session:
        result = await session.run("one")
        assert (result.text, result.stop_reason) == ("Half", "max_tokens")
        with pytest.raises(tackroom.ContextOverflow):
            await session.run("two")
        with pytest.raises(tackroom.ModelError) as raised:
            await session.run("three")
        assert raised.value.status == 529
        assert (await session.run("four")).text == ramble.text
    assert fake.prompts == ["one", "two", "three", "four"]


async def test_a_long_session_holds_each_message_once():
    fake, used = FakeAgent(lambda request: Say("Noted")), []
    async with tackroom.session(fake) as session:
        tracemalloc.start()
        try:
            for half in range(2):
                for number in range(60):
                    await session.run(f"{half} {number} {'word ' * 1000}")
                used.append(tracemalloc.get_traced_memory()[0])
        finally:
            tracemalloc.stop()
    assert used[1] < 2.5 * used[0]  # Twice if it is linear, and four times if it is quadratic.
    assert fake.requests[1].text.count("word") == 2000 and fake.requests[-1].prompt.startswith("1 59")


async def test_a_fork_and_its_origin_go_their_own_ways():
    fake = FakeAgent(lambda request: Say("Ok"))
    first = await tackroom.run(fake, "one")
    await tackroom.run(fake, "two", fork=first.session_id)
    await tackroom.run(fake, "three", resume=first.session_id)
    assert [request.text for request in fake.requests] == ["one", "one\nOk\ntwo", "one\nOk\nthree"]


async def test_it_resumes_in_a_new_process(given):
    fake = FakeAgent([Say("Noted"), lambda request: Say(request.text)])
    first = await tackroom.run(given(fake), "Remember plum")
    assert "Remember plum\nNoted" in (await tackroom.run(given(fake), "What?", resume=first.session_id)).text
    with pytest.raises(tackroom.SessionNotFound):
        await tackroom.run(given(fake), "What?", resume="unheard-of")


@pytest.mark.parametrize("step", [Stall(), Shell("sleep 300")])
async def test_a_cancel_ends_the_step_and_the_session_goes_on(given, step):
    fake = FakeAgent([Say("Wait ", more=True), step, Say("Again")])
    async with tackroom.session(given(fake), permissions="allow") as session:
        async with session.stream("go") as turn:
            async for event in turn:
                if isinstance(event, TextDelta if step == Stall() else PermissionRequest):
                    await turn.cancel()
        assert turn.result.stop_reason == "cancelled"
        assert (await session.run("more")).text == "Again"


async def test_it_can_be_steered():
    fake = FakeAgent([Hold(), Say("First"), lambda request: Say(request.prompt)])
    async with tackroom.stream(fake, "go") as turn:
        assert await asyncio.to_thread(fake.holding.wait, 30)
        await turn.steer("turn left")
        fake.release()
        async for _ in turn:
            pass
    assert (turn.result.text, fake.prompts) == ("turn left", ["go", "turn left"])


async def test_it_asks_questions_and_delegates():
    ask = Call("AskUserQuestion", {"questions": [{"question": "Which?", "options": [{"label": "a"}, {"label": "b"}]}]})
    fake, events = FakeAgent([ask, Delegate("Look", [Say("Found")]), lambda r: Say("|".join(r.tool_results))]), []
    result = await tackroom.run(fake, "go", on_question=lambda question: question.options[1], on_event=events.append)
    assert result.text == "The user answered: b|Found"
    assert next(event for event in events if isinstance(event, TextDelta)).parent_id


async def test_its_model_sees_the_options():
    fake = FakeAgent([Say("Seen")])
    await tackroom.run(fake, ["Look", Image(b"png")], model="large", instructions="Be brief")
    [request] = fake.requests
    assert (request.model, request.system, request.images) == ("large", "Be brief", ["cG5n"])


async def test_it_calls_mcp_tools_and_never_through_a_proxy(monkeypatch):
    def double(number: int) -> int:
        """Twice the number."""
        return number * 2

    fake = FakeAgent([Call("double", {"number": 21}), Call("ping"), lambda r: Say(" ".join(r.tool_results))])
    servers = {"local": {"command": sys.executable, "args": ["-c", MCP_SERVER]}}
    with socket.socket() as proxy:  # It refuses every connection.
        proxy.bind(("127.0.0.1", 0))
        for spelling in (str.upper, str.lower):
            monkeypatch.setenv(spelling("http_proxy"), f"http://127.0.0.1:{proxy.getsockname()[1]}")
            monkeypatch.delenv(spelling("no_proxy"), raising=False)
        result = await tackroom.run(fake, "go", tools=[double], mcp_servers=servers, permissions="allow")
    assert result.text == "42 pong"


async def test_a_broken_script_fails_the_turn():
    with pytest.raises(tackroom.ModelError, match="ZeroDivisionError"):
        await tackroom.run(FakeAgent(lambda request: 1 / 0), "go")


def test_override_keeps_the_capabilities_and_blocks_the_rest():
    with override({"pi": FakeAgent(lambda request: Say("Faked"))}):
        result = tackroom.run_sync("auto", "go")
        assert (result.agent, result.text) == ("pi", "Faked")
        with pytest.raises(tackroom.Unsupported):
            tackroom.run_sync("pi", "go", recipe=__file__)
        for real in ("codex", AcpAgent([sys.executable])):
            with pytest.raises(tackroom.NotInstalled, match="blocked"):
                tackroom.run_sync(real, "go")
        assert tackroom.run_sync(FakeAgent([Say("Also")]), "go").text == "Also"
    with pytest.raises(tackroom.NotInstalled, match="not installed"):
        tackroom.run_sync("pi", "go")


async def converse(agent, cwd, **options):
    cwd.mkdir()
    events = []
    async with tackroom.session(agent, cwd=cwd, permissions="allow", on_event=events.append, **options) as session:
        texts = [(await session.run(prompt)).text for prompt in ("one", "two")]
    return texts, [path for event in events if isinstance(event, ToolCall) for path in event.paths]


async def test_a_recording_replays_in_another_folder(tmp_path):
    fake, record = FakeAgent([Write("a.txt", "x"), Say("First"), Say("Second")]), tmp_path / "wire.jsonl"
    await converse(AcpAgent(fake.command), tmp_path / "old", record=record)
    with override({"acp": record}):
        replayed = await converse(AcpAgent(["no-such-program"]), tmp_path / "new")
        assert replayed == (["First", "Second"], [str(tmp_path / "new/a.txt")])
        with pytest.raises(tackroom.InvalidInput, match="has been replayed"):
            await tackroom.run(AcpAgent(["no-such-program"]), "three")
    with override({"acp": record}), pytest.raises(tackroom.AgentExited, match="left the recording"):
        await tackroom.run(AcpAgent(["no-such-program"]), "one", resume="another")


@pytest.mark.real
@pytest.mark.parametrize("agent", ["claude", "codex", "gemini", "pi", "droid"])
async def test_a_real_agents_recording_replays(agent, real_agent, model_server, tmp_path):
    model_server.play([Write("a.txt", "x\n"), Say("First"), Say("Second")])
    record, endpoint = tmp_path / "wire.jsonl", model_server.endpoint
    await converse(real_agent(agent), tmp_path / "old", record=record, endpoint=endpoint)
    with override({agent: record}):
        texts, _ = await converse(agent, tmp_path / "new", endpoint=endpoint)
    assert texts == ["First", "Second"]
    assert len(model_server.requests) == 3


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (json.dumps({"tackroom_record": 2, "agent": "pi"}), "newer Tackroom"),
        ("\n[1]", "line 2"),
        (json.dumps({"tackroom_record": 1, "agent": "codex", "transport": "exec", "cwd": "/"}), "no recording of pi"),
    ],
)
def test_a_bad_recording_is_refused(content, complaint, tmp_path):
    (tmp_path / "wire.jsonl").write_text(content)
    with pytest.raises(tackroom.InvalidInput, match=complaint), override({"pi": tmp_path / "wire.jsonl"}):
        pass
