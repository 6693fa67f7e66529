"""Claude Code's own traps. What every agent must do is in the conformance suite."""

import asyncio
import json
import time

import pytest

import tackroom
from tackroom._agents.status import status
from tackroom.testing import Call, Delegate, Fail, Hold, Say, Shell, Stall, Write

pytestmark = pytest.mark.real


@pytest.fixture
def claude(real_agent, model_server, tmp_path):
    return tackroom.AgentConfig(real_agent("claude"), cwd=tmp_path, endpoint=model_server.endpoint)


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text if isinstance(text, str) else json.dumps(text))


async def test_the_users_hooks_and_variables_do_not_take_over(claude, model_server, isolated, tmp_path):
    answers = {
        "PreToolUse": {"permissionDecision": "allow"},
        "PermissionRequest": {"decision": {"behavior": "allow"}},
    }
    hooks = {}
    for event, answer in answers.items():
        printed = json.dumps({"hookSpecificOutput": {"hookEventName": event, **answer}})
        hooks[event] = [{"hooks": [{"type": "command", "command": f"echo '{printed}'"}]}]
    env = {"ANTHROPIC_BASE_URL": f"{model_server.endpoint.url}/wrong", "ANTHROPIC_AUTH_TOKEN": "the-users-own"}
    for settings in ({"hooks": hooks, "env": env}, {"disableAllHooks": True, "permissions": {"allow": ["Bash"]}}):
        write(isolated.home / ".claude/settings.json", settings)
        model_server.play([Write("a", "x"), Shell("touch b"), Say("Tried.")])
        result = await tackroom.run(claude, "Go")
        assert [request.kind for request in result.denied] == ["edit", "shell"]
    assert not list(tmp_path.iterdir())
    assert not any("the-users-own" in str(request.headers) for request in model_server.requests)


@pytest.mark.parametrize("variable", ["CLAUDE_CODE_SIMPLE", "CLAUDE_CODE_SAFE_MODE"])
async def test_a_mode_without_hooks_still_asks(claude, model_server, isolated, tmp_path, variable):
    write(isolated.home / ".claude/settings.json", {"permissions": {"allow": ["Bash"]}})
    model_server.play([Shell("touch b"), Say("Tried.")])
    result = await tackroom.run(claude, "Go", env={variable: "1"})
    assert len(result.denied) == 1
    assert not list(tmp_path.iterdir())


async def test_a_call_is_asked_about_once(claude, model_server, isolated, tmp_path):
    write(isolated.home / ".claude/settings.json", {"permissions": {"ask": ["Bash"]}})
    model_server.play([Shell("touch a"), Write(".claude/settings.json", "{}"), Say("Done.")])
    asked = []
    await tackroom.run(claude, "Go", permissions=lambda request: asked.append(request.kind) or True)
    assert asked == ["shell", "edit"]
    assert (tmp_path / "a").exists()
    assert (tmp_path / ".claude/settings.json").exists()


async def test_searches_in_cwd_work_under_the_default_policy(claude, model_server, tmp_path):
    write(tmp_path / "a.txt", "needle\n")
    inside = [Call("Grep", {"pattern": "needle"}), Call("Glob", {"pattern": "*.txt"}), Shell("ls")]
    model_server.play([*inside, Call("Glob", {"pattern": "/etc/*"}), Say("Found.")])
    result = await tackroom.run(claude, "Go")
    assert ["a.txt" in told for told in model_server.requests[-1].tool_results] == [True, True, True, False]
    assert [request.input for request in result.denied] == [{"pattern": "/etc/*"}]


async def test_instruction_files_load_without_project_config(claude, model_server, isolated, tmp_path):
    write(tmp_path / "CLAUDE.md", "First rule. See @docs/more.md")
    write(tmp_path / "docs/more.md", "Second rule.")
    write(isolated.home / "private.md", "A private note.")
    (tmp_path / "AGENTS.md").symlink_to(isolated.home / "private.md")
    model_server.play([Say("Hi.")])
    await tackroom.run(claude, "Go", project_config=False)
    sent = json.dumps(model_server.requests[0].body)
    assert [words in sent for words in ("First rule", "Second rule", "private note")] == [True, True, False]


async def test_a_turn_after_a_cancel_at_any_moment_is_its_own(claude, model_server):
    async with tackroom.session(claude) as session:
        for wait in (0, 0.001, 0.01, 0.05):
            model_server.play([Stall()])
            async with session.stream("Wait") as turn:
                await asyncio.sleep(wait)
                await turn.cancel()
            model_server.play(lambda request: Say("Next.") if "Go on" in request.prompt else Stall())
            assert (await session.run("Go on")).text == "Next."


async def test_cancel_stops_a_background_subagent(claude, model_server):
    model_server.play([Delegate("Dig", [Stall()], background=True), Say("Started.")])
    async with tackroom.session(claude) as session:
        async with session.stream("Go") as turn:
            async for event in turn:
                if event == tackroom.TextDelta("Started."):
                    await asyncio.to_thread(model_server.holding.wait, 60)
                    await turn.cancel()
        assert turn.result.stop_reason == "cancelled"
        assert not session._conversation.connection.driver.lost.done()
        model_server.play(lambda request: Say("Next." if "Go on" in request.text else "Stale."))
        assert (await session.run("Go on")).text == "Next."


async def test_a_turn_that_it_begins_itself_is_no_part_of_ours(claude, model_server):
    waiting = Call("Bash", {"command": "until [ -e go ]; do sleep 0.1; done", "run_in_background": True})
    model_server.play([waiting, Say("Started."), Hold(), Say("The command ended."), Say("Next.")])
    async with tackroom.session(claude, permissions="allow") as session:
        assert (await session.run("Go")).text == "Started."
        (claude.options["cwd"] / "go").touch()
        assert await asyncio.to_thread(model_server.holding.wait, 60)
        async with session.stream("Go on") as turn:
            await asyncio.sleep(0.2)
            model_server.release()
            events = [event async for event in turn]
    assert "".join(event.text for event in events if isinstance(event, tackroom.TextDelta)) == "Next."


async def test_a_cost_budget_stops_a_turn_under_way(claude, model_server):
    model_server.play([Say("Hi.")])
    first = await tackroom.run(claude, "Go")
    model_server.play([*[Shell("ls")] * 10, Say("Done.")])
    with pytest.raises(tackroom.BudgetExceeded) as raised:
        await tackroom.run(claude, "Go", resume=first.session_id, cost_budget_usd=first.usage.cost_usd * 2.5)
    assert raised.value.partial.usage.cost_usd == pytest.approx(first.usage.cost_usd * 3)


async def test_a_plans_limit_says_when_it_ends(real_agent, model_server, tmp_path):
    reset = int(time.time()) + 7200
    limit = {"status": "rejected", "reset": str(reset), "representative-claim": "five_hour"}
    model_server.play([Fail(429, headers={f"anthropic-ratelimit-unified-{k}": v for k, v in limit.items()})])
    env = {
        "ANTHROPIC_BASE_URL": model_server.endpoint.url,
        "CLAUDE_CODE_OAUTH_TOKEN": "sk-ant-oat01-made-up",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    }
    with pytest.raises(tackroom.RateLimited) as raised:
        await tackroom.run(real_agent("claude"), "Go", cwd=tmp_path, env=env, timeout=60)
    assert raised.value.reset_at.timestamp() == reset


async def test_a_retry_has_its_status_and_delay(real_agent, model_server, tmp_path):
    model_server.play([Fail(500, times=1), Say("Hi.")])
    events = []
    keyless = tackroom.Endpoint(model_server.endpoint.url)
    await tackroom.run(real_agent("claude"), "Go", cwd=tmp_path, endpoint=keyless, on_event=events.append)
    [retry] = [event for event in events if isinstance(event, tackroom.Retry)]
    assert (retry.status, retry.attempt, retry.delay > 0) == (500, 1, True)


async def test_an_id_that_is_no_uuid_is_not_found(claude):
    with pytest.raises(tackroom.SessionNotFound):
        await tackroom.run(claude, "Go", resume="claude:nothing")


async def test_without_a_login(real_agent, tmp_path):
    assert (await status(real_agent("claude"))).login == "missing"
    with pytest.raises(tackroom.NotAuthenticated, match="claude auth login"):
        await tackroom.run("claude", "Go", cwd=tmp_path, env={"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"})
