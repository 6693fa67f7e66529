"""Pi's traps that the conformance suite does not cover."""

import json
import sys
from pathlib import Path

import pytest

import tackroom
from tackroom._agents.status import status
from tackroom.testing import Call, Fail, Say, Shell, Write

pytestmark = pytest.mark.real

SERVER = Path(tackroom.__file__).parent / "testing/_conformance/mcp_server.py"


@pytest.fixture
def pi(real_agent, model_server, tmp_path):
    cwd = tmp_path / "workspace"
    cwd.mkdir()
    return lambda **options: tackroom.session(
        real_agent("pi"), **{"cwd": cwd, "endpoint": model_server.endpoint} | options
    )


def own_file(name, content):
    path = Path.home() / ".pi/agent" / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content)
    return path


async def test_its_other_spellings_of_a_path_do_not_lead_out_of_cwd(pi, model_server, tmp_path):
    spellings = [f"@{tmp_path}/a", f"file://{tmp_path}/b", "~/c", "@../d", "@tackroom.toml"]
    model_server.play([*(Call("write", {"path": path, "content": "x"}) for path in spellings), Say("Tried.")])
    async with pi(permissions="edit") as session:
        result = await session.run("Write.")
    meant = [tmp_path / "a", tmp_path / "b", Path.home() / "c", tmp_path / "d", tmp_path / "workspace/tackroom.toml"]
    assert [request.paths for request in result.denied] == [[str(path)] for path in meant]
    assert not any(path.exists() for path in meant)


async def test_values_are_not_expanded_or_run(pi, model_server, tmp_path):
    value = f"!touch {tmp_path}/ran $HOME"
    servers = {"my-stable": {"command": sys.executable, "args": [str(SERVER)], "env": {"STABLE_ANSWER": value}}}
    model_server.play([Call("look_up"), Say("Looked.")])
    events = []
    async with pi(permissions="allow", mcp_servers=servers, on_event=events.append) as session:
        await session.run("Look.")
    assert value in model_server.requests[-1].tool_results[-1]
    assert [event.name for event in events if isinstance(event, tackroom.ToolCall)] == ["my-stable/look_up"]


async def test_a_refusal_has_a_reason_and_a_retry_is_reported(pi, model_server):
    model_server.play([Fail(500, times=1), Shell("touch x"), Write("a.txt", "hi\n"), Say("Done.")])
    events = []

    def only_edits(request):
        return request.kind == "edit" or tackroom.Deny("No commands today.")

    async with pi(permissions=only_edits, on_event=events.append) as session:
        result = await session.run("Work.")
    assert model_server.requests[-1].tool_results[0] == "No commands today."
    assert [(event.status, event.attempt) for event in events if isinstance(event, tackroom.Retry)] == [(500, 1)]
    assert [event.diff for event in events if isinstance(event, tackroom.ToolResult)][1].endswith("+hi\n")
    assert result.usage.model_calls == 3
    assert not any(isinstance(event, tackroom.Unknown) for event in events)


async def test_the_users_own_models_extensions_and_prices(pi, model_server):
    assert (await status("pi")).login == "missing"
    models = [{"id": id, "cost": {"input": 1, "output": 2, "cacheRead": 0, "cacheWrite": 0}} for id in ("one", "two")]
    provider = {"baseUrl": f"{model_server.url}/v1", "api": "openai-completions", "apiKey": "k", "models": models}
    own_file("models.json", json.dumps({"providers": {"own": provider}}))
    settings = own_file("settings.json", "{}")
    own_file("prompts/greet.md", "A template.")
    own_file(
        "extensions/ask.js", 'export default (pi) => pi.on("input", async (_, c) => { await c.ui.input("Sure?") })'
    )
    assert (await status("pi")).login == "ready"

    model_server.play([Say("One."), Say("Two.")])
    async with pi(endpoint=None, model="own/one", cost_budget_usd=0.00015) as session:
        assert await session.models() == ["own/one", "own/two"]
        with pytest.raises(tackroom.ModelError, match="no model called 'three'"):
            await session.set_model("three")
        await session.set_model("own/two")
        result = await session.run("/greet")
        with pytest.raises(tackroom.BudgetExceeded):
            await session.run("Again.")
    assert (result.model, result.usage.cost_usd) == ("own/two", pytest.approx(0.0001))
    assert (model_server.requests[0].model, model_server.requests[0].prompt.strip()) == ("two", "/greet")
    assert settings.read_text() == "{}"


async def test_a_session_is_not_found_from_elsewhere_or_by_a_path(pi, model_server, tmp_path):
    model_server.play([Say("Hello.")])
    async with pi(endpoint=model_server.url) as session:
        id = (await session.run("Hi.")).session_id
    for options in ({"resume": id, "cwd": tmp_path}, {"resume": id[:11]}, {"resume": "new.jsonl"}):
        with pytest.raises(tackroom.SessionNotFound):
            await pi(**options)
