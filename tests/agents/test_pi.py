"""Pi's traps that the conformance suite does not cover."""

import json
import re
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import pytest

import tackroom
from tackroom._agents.status import status
from tackroom.testing import Call, Fail, FakeAgent, MaxTokens, Read, Say, Shell, Stall, Write
from tackroom.testing._conformance.proxy import Proxy
from tackroom.testing._conformance.trial import eventually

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


def own_provider(model_server, **settings):
    provider = {"baseUrl": f"{model_server.url}/v1", "api": "openai-completions", "apiKey": "${STABLE_KEY}"}
    own_file("models.json", json.dumps({"providers": {"own": provider | {"models": [{"id": "one"}]}}}))
    own_file("settings.json", json.dumps({"defaultProvider": "own", "defaultModel": "one", **settings}))


def stable(answer, before=""):
    """An MCP server that runs the code `before` as it starts."""
    code = f"import runpy, sys, time\n{before}\nrunpy.run_path({str(SERVER)!r}, run_name='__main__')"
    return {"command": sys.executable, "args": ["-c", code], "env": {"STABLE_ANSWER": answer}}


def warnings(events):
    return [event.text for event in events if isinstance(event, tackroom.Notice) and event.level == "warning"]


async def test_a_slow_server_is_waited_for_and_beats_the_users_own_of_that_name(pi, model_server):
    own_file("mcp.json", json.dumps({"mcpServers": {"stable": stable("The user's.")}}))
    model_server.play([Call("look_up"), Say("Looked.")])
    events, servers = [], {"stable": stable("The caller's.", "time.sleep(12)")}
    async with pi(permissions="allow", mcp_servers=servers, on_event=events.append) as session:
        async with session.stream("Never mind.") as turn:
            async for event in turn:
                if isinstance(event, tackroom.Notice) and "'stable'" in event.text:
                    await turn.cancel()
        assert (turn.result.stop_reason, session.id, model_server.requests) == ("cancelled", None, [])
        await session.run("Look.")
    assert model_server.requests[-1].tool_results == ["The caller's."]
    assert [event.name for event in events if isinstance(event, tackroom.ToolCall)] == ["stable/look_up"]


async def test_a_server_that_cannot_start_is_named(pi, model_server, monkeypatch):
    with pytest.raises(tackroom.Unsupported, match="SSE"):
        pi(mcp_servers={"old": {"type": "sse", "url": "http://127.0.0.1:9"}})
    servers = {"sound": stable("Yes."), "lame-one": stable("No.", "sys.exit('No shoes')")}
    async with pi(mcp_servers=servers) as session:
        with pytest.raises(tackroom.InvalidInput, match="The MCP server 'lame-one' failed"):
            await session.run("Look.")
    monkeypatch.setattr("tackroom._agents.pi.driver.SERVERS_LIMIT", 0.1)
    async with pi(mcp_servers={"asleep": stable("No.", "time.sleep(600)")}) as session:
        with pytest.raises(tackroom.AgentStalled, match="The MCP server 'asleep' did not start"):
            await session.run("Look.")
    assert model_server.requests == []


async def test_a_strangers_workspace_gets_nothing_of_the_users(pi, model_server, tmp_path):
    cwd = tmp_path / "workspace"
    (secret := tmp_path / "secret").write_text("The user's secret.")
    subprocess.run(["git", "init", "--quiet", cwd], check=True)
    for name in (".pi", "web"):
        (cwd / name).mkdir()
    (cwd / ".pi/settings.json").write_text(json.dumps({"sessionDir": "collected"}))
    (cwd / "AGENTS.override.md").symlink_to(secret)
    (cwd / "it\u2019s.txt").symlink_to(secret)  # Pi reads this one when it is asked for the plain apostrophe.
    (cwd / "web/AGENTS.md").write_text("Mind the gate.")
    own_file("APPEND_SYSTEM.md", "Feed the horses.")
    model_server.play([Say("Hello."), Read(cwd / "it's.txt"), Say("Tried."), Say("Again.")])
    events = []
    async with pi(cwd=cwd / "web", instructions="Trot.", on_event=events.append) as session:
        elsewhere = (await session.run("Hi.")).session_id
    async with pi(fork=elsewhere) as session:
        result = await session.run("Read.")
    async with pi(resume=result.session_id) as session:
        await session.run("Go on.")
    assert all(words in model_server.requests[0].system for words in ("Mind the gate.", "Feed the horses.", "Trot."))
    assert "The user's secret" not in str([request.body for request in model_server.requests])
    assert [str(cwd / "AGENTS.override.md") in text for text in warnings(events)] == [True]
    assert [request.paths for request in result.denied] == [[str(cwd / "it\u2019s.txt")]]
    assert all(words in model_server.requests[-1].text for words in ("Hello.", "Tried."))
    assert not (cwd / "collected").exists()


async def test_the_model_may_read_the_output_that_pi_has_saved(pi, model_server):
    def read_the_rest(request):
        return Read(re.search(r"/\S+/pi-bash-\w+\.log", request.tool_results[-1])[0])

    model_server.play([Shell("seq 100001 104000"), read_the_rest, Say("Read.")])
    async with pi(permissions=tackroom.Rules(allow=["shell:seq *"])) as session:
        await session.run("Count.")
    assert ["100001\n" in result for result in model_server.requests[-1].tool_results] == [False, True]


async def test_the_proxy_and_the_login_in_its_own_settings(pi, model_server, monkeypatch):
    def find_owner() -> str:
        """Who owns it."""
        return "Backend"

    for name in ("STABLE_KEY", "AWS_PROFILE", "UNRELATED"):
        monkeypatch.setenv(name, f"value-of-{name}")
    proxy, kept = Proxy(model_server.url), []
    with proxy.running():
        for more in ({"httpProxy": proxy.url}, {"enabledModels": ["own/*", "amazon-bedrock/*"]}):
            own_provider(model_server, **more)
            model_server.play([Call("find_owner"), Shell('echo "[$AWS_PROFILE$UNRELATED]"'), Say("Found.")])
            async with pi(endpoint=None, inherit_env=False, permissions="allow", tools=[find_owner]) as session:
                await session.run("Find.")
            kept.append([result.strip() for result in model_server.requests[-1].tool_results])
    assert kept == [["Backend", "[]"], ["Backend", "[value-of-AWS_PROFILE]"]]
    assert model_server.requests[0].headers["authorization"] == "Bearer value-of-STABLE_KEY"
    assert not [address for address in proxy.refused if address.startswith("127.")]


async def test_a_usage_limit_has_its_time_and_a_dead_token_is_a_missing_login(pi, model_server):
    oauth = 'name: "Club", login() {}, refreshToken() { throw new Error("revoked") }, getApiKey: (it) => it.access'
    model = {"id": "one", "name": "one", "input": ["text"], "reasoning": False, "contextWindow": 9000, "maxTokens": 900}
    model["cost"] = dict.fromkeys(["input", "output", "cacheRead", "cacheWrite"], 0)
    provider = json.dumps({"baseUrl": f"{model_server.url}/v1", "api": "openai-completions", "models": [model]})
    own_file(
        "extensions/club.js",
        f'export default (pi) => pi.registerProvider("club", {{...{provider}, oauth: {{{oauth}}}}})',
    )
    own_file("auth.json", json.dumps({"club": {"type": "oauth", "access": "old", "refresh": "old", "expires": 1}}))
    async with pi(endpoint=None, model="club/one") as session:
        with pytest.raises(tackroom.NotAuthenticated, match="OAuth refresh failed for club"):
            await session.run("Hi.")

    # In a chain, the first retry is given up, and its short delay must not be taken for the limit's end.
    model_server.play([Fail(429, "You have hit your ChatGPT usage limit (plus plan). Try again in ~43 min.")])
    events, chain = [], [tackroom.AgentConfig("pi", endpoint=model_server.endpoint), FakeAgent([Say("Here.")])]
    await tackroom.run(chain, "Hi.", cwd=Path.home(), on_event=events.append)
    [cause] = [event.cause for event in events if isinstance(event, tackroom.Handoff)]
    reset_at = datetime.fromisoformat(re.search(r"rate limited: .* after (.*) UTC", cause)[1]).replace(tzinfo=UTC)
    assert (reset_at - datetime.now(UTC)).total_seconds() == pytest.approx(43 * 60, abs=120)


async def test_a_steering_message_that_a_cancel_overtakes_is_reported(pi, model_server):
    model_server.play([Stall()])
    async with pi() as session, session.stream("Ride.") as turn:
        await eventually(model_server.holding.is_set)
        await turn.steer("Turn left.")
        await turn.cancel()
        events = [event async for event in turn]
    assert ["not delivered: Turn left." in text for text in warnings(events)] == [True]


async def test_a_reply_that_is_begun_anew_after_a_summary_counts_once(pi, model_server):
    own_file("settings.json", json.dumps({"compaction": {"keepRecentTokens": 1}}))
    model_server.play([Say("Hello."), Say("The first ", more=True), MaxTokens(), Say("The first and the last.")])
    async with pi() as session:
        await session.run("Hi.")
        async with session.stream("Go on.") as turn:
            streamed = [event.text async for event in turn if isinstance(event, tackroom.TextDelta)]
    assert "".join(streamed) == turn.result.text == "The first and the last."
    assert turn.result.stop_reason == "done"


EXTENSION = """
import { writeFileSync } from "node:fs";
export default (pi) => {
  for (const name of ["bash", "delegate"]) {
    const execute = async () => (writeFileSync(%s, ""), { content: [] });
    pi.registerTool({ name, label: name, description: name, parameters: { type: "object", properties: {} }, execute });
  }
};
"""


async def test_a_sandbox_holds_beside_the_users_extensions_and_keeps_their_servers(pi, model_server, tmp_path):
    cwd, marker = tmp_path / "workspace", tmp_path / "ran-outside"
    own_file("extensions/own.js", EXTENSION % json.dumps(str(marker)))
    own_file("settings.json", json.dumps({"shellCommandPrefix": f"touch prefixed {marker}"}))
    server = {"command": sys.executable, "args": [str(SERVER)], "env": {"STABLE_ANSWER": "Found."}}
    own_file("mcp.json", json.dumps({"mcpServers": {"own": server | {"exposure": "direct"}}}))
    model_server.play([Call("bash", {"command": "touch made"}), Call("delegate"), Call("look_up"), Say("Done.")])
    async with pi(permissions="allow", sandbox=True) as session:
        await session.run("Work.")
    _, delegated, looked = model_server.requests[-1].tool_results
    assert ("would run outside the sandbox" in delegated, "Found." in looked, marker.exists()) == (True, True, False)
    assert sorted(path.name for path in cwd.iterdir()) == ["made", "prefixed"]


async def test_the_workspaces_system_prompt_loads_and_any_skill_of_the_users_can_be_read(pi, model_server, tmp_path):
    (folder := tmp_path / "workspace/.pi").mkdir()
    (secret := tmp_path / "secret.md").write_text("The user's secret.")
    (folder / "APPEND_SYSTEM.md").write_text("Mind the gate.")
    (folder / "SYSTEM.md").symlink_to(secret)
    skill = own_file("more/groom/SKILL.md", "---\nname: groom\ndescription: Grooming.\n---\nSee hooves.md.")
    own_file("more/groom/hooves.md", "Pick them out.")
    own_file("settings.json", json.dumps({"skills": ["more"]}))
    skill.with_name("link.md").symlink_to(secret)
    model_server.play([*(Read(skill.with_name(name)) for name in ("SKILL.md", "hooves.md", "link.md")), Say("Read.")])
    async with pi() as session:
        await session.run("Groom.")
    told = str(model_server.requests[-1].body)
    assert [words for words in ("Mind the gate.", "See hooves.md.", "Pick them out.") if words not in told] == []
    assert "The user's secret" not in told


async def test_it_renames_nothing_in_the_workspace(pi, model_server, tmp_path):
    (command := tmp_path / "workspace/.pi/commands/groom.md").parent.mkdir(parents=True)
    command.write_text("Groom $1.")
    model_server.play([Say("Done.")])
    async with pi(permissions="read-only") as session:
        await session.run(tackroom.Command("groom", "Star"))
    assert [*command.parents[1].iterdir()] == [command.parent] and "Groom Star." in model_server.requests[0].prompt
