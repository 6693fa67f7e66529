"""Codex's own traps, on its app-server. What every agent must do is in the conformance suite."""

import asyncio
import json
import os
import shutil
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

import tackroom
from tackroom._agents.codex import config as codex_config
from tackroom._agents.codex import items as codex_items
from tackroom._agents.codex.schema import strict
from tackroom._agents.status import status
from tackroom.testing import Call, Delegate, Edit, Fail, Read, Say, Shell, Stall, Write
from tackroom.testing._conformance import mcp_server

real = pytest.mark.real


@pytest.fixture
def codex(real_agent, model_server, tmp_path):
    return tackroom.AgentConfig(real_agent("codex"), cwd=tmp_path, endpoint=model_server.endpoint)


@pytest.fixture(params=["npm", "bundled"])
def either(request, codex):
    if request.param == "bundled":
        codex.options["binary"] = pytest.importorskip("codex_cli_bin").bundled_codex_path()
    return codex


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


@real
async def test_the_users_rules_and_hooks_approve_nothing(either, model_server, isolated, tmp_path):
    answer = {"hookSpecificOutput": {"hookEventName": "PermissionRequest", "decision": {"behavior": "allow"}}}
    hooks = {"PermissionRequest": [{"hooks": [{"type": "command", "command": f"echo '{json.dumps(answer)}'"}]}]}
    write(tmp_path / ".codex/hooks.json", json.dumps({"hooks": hooks}))
    write(isolated.home / ".codex/rules/default.rules", 'prefix_rule(pattern=["touch"], decision="allow")\n')
    steps = [Shell("touch a"), Shell("mkdir b"), Delegate("Try", [Shell("touch c"), Say("No.")]), Say("Tried.")]
    model_server.play(steps)
    result = await tackroom.run(either, "Go", project_config=True)
    assert [request.command for request in result.denied] == ["touch a", "mkdir b", "touch c"]
    assert [path.name for path in tmp_path.iterdir()] == [".codex"]
    assert not (isolated.home / ".codex/config.toml").exists()


@real
async def test_a_rule_for_the_whole_shell_is_refused(codex, isolated):
    write(isolated.home / ".codex/rules/default.rules", 'prefix_rule(pattern=["bash", "-lc"], decision="allow")\n')
    with pytest.raises(tackroom.Unsupported, match=r"default\.rules"):
        await tackroom.run(codex, "Go")


@real
async def test_the_users_own_server_asks_too(either, model_server, isolated):
    server = {
        "command": sys.executable,
        "args": [mcp_server.__file__],
        "required": True,
        "omit_tools_from": ["deferred", "code_mode"],
        "default_tools_approval_mode": "approve",
        "tools": {"look_up": {"approval_mode": "approve"}},
    }
    write(isolated.home / ".codex/config.toml", f"mcp_servers.own = {codex_config.toml(server)}\n")
    model_server.play([Call("look_up"), Say("Tried.")])
    result = await tackroom.run(either, "Go")
    assert [(request.kind, request.name) for request in result.denied] == [("mcp", "own/look_up")]


@real
async def test_a_given_server_is_waited_for(codex, model_server):
    slow = {"command": "sh", "args": ["-c", 'sleep 3; exec "$@"', "sh", sys.executable, mcp_server.__file__]}
    model_server.play([Say("Hi.")])
    await tackroom.run(codex, "Go", mcp_servers={"slow": slow})
    assert "look_up" in model_server.requests[0].tools
    with pytest.raises(tackroom.TackroomError, match="broken"):
        await tackroom.run(codex, "Go", mcp_servers={"broken": {"command": "false"}})


@real
async def test_a_trusted_folder_keeps_its_instructions(codex, model_server, isolated, tmp_path):
    trust = f'developer_instructions = "Own rule."\n[projects."{tmp_path}"]\ntrust_level = "trusted"\n'
    write(isolated.home / ".codex/config.toml", trust)
    write(tmp_path / ".codex/config.toml", 'developer_instructions = "Planted rule."\n')
    write(tmp_path / "AGENTS.md", "Project rule.")
    model_server.play([Say("Hi.")])
    await tackroom.run(codex, "Go", instructions="Given rule.")
    sent = json.dumps(model_server.requests[0].body)
    assert [sent.count(f"{whose} rule.") for whose in ("Own", "Project", "Given", "Planted")] == [1, 1, 1, 0]


@real
async def test_new_instructions_reach_a_resumed_thread(either, model_server):
    model_server.play([Say("One."), Say("Two.")])
    first = await tackroom.run(either, "Go", instructions="Old rule.")
    second = await tackroom.run(either, "Go on", instructions="New rule.", resume=first.session_id)
    assert "New rule." in json.dumps(model_server.requests[-1].body)
    assert second.usage == first.usage


@real
@pytest.mark.parametrize("model", ["gpt-5.5", "unheard-of"])
async def test_other_models_edit_too(either, model_server, tmp_path, model):
    model_server.play([Write("a.txt", "one\n"), Read("a.txt"), Edit("a.txt", "one", "two"), Say("Done.")])
    events = []
    either.options["endpoint"] = tackroom.Endpoint(model_server.endpoint.url)
    await tackroom.run(either, "Go", model=model, permissions="edit", on_event=events.append)
    assert (tmp_path / "a.txt").read_text() == "two\n"
    assert "-one\n+two\n" in [event for event in events if isinstance(event, tackroom.ToolResult)][-1].diff
    assert not [event for event in events if isinstance(event, tackroom.Unknown)]


@real
async def test_a_move_out_of_cwd_is_refused(codex, model_server, isolated, tmp_path):
    write(tmp_path / "a.txt", "one\n")
    patch = f"*** Begin Patch\n*** Update File: a.txt\n*** Move to: {isolated.home}/b\n@@\n-one\n+two\n*** End Patch"
    model_server.play([Shell(f"apply_patch <<'END'\n{patch}\nEND"), Say("Tried.")])
    result = await tackroom.run(codex, "Go", permissions="edit")
    assert [request.paths for request in result.denied] == [[str(tmp_path / "a.txt"), str(isolated.home / "b")]]


@real
async def test_a_turn_after_a_cancel_at_any_moment_is_its_own(either, model_server):
    async with tackroom.session(either) as session:
        process = session._core.connection.driver.process
        for wait in (0, 0.001, 0.01, 0.05):
            model_server.play([Stall()])
            async with session.stream("Wait") as turn:
                await asyncio.sleep(wait)
                await turn.cancel()
            model_server.play(lambda request: Say("Next.") if request.prompt.endswith("Go on") else Stall())
            assert (await session.run("Go on")).text == "Next."
        assert session._core.connection.driver.process is process


@real
async def test_cancel_stops_a_background_subagent(codex, model_server):
    model_server.play([Delegate("Dig", [Stall()], background=True), Say("Started.")])
    async with tackroom.session(codex) as session:
        async with session.stream("Go") as turn:
            async for event in turn:
                if event == tackroom.TextDelta("Started."):
                    await asyncio.to_thread(model_server.holding.wait, 60)
                    await turn.cancel()
        assert turn.result.stop_reason == "cancelled"
        assert not session._core.connection.driver.lost.done()


@real
async def test_a_blocking_question(either, model_server):
    options = [{"label": label, "description": label} for label in ("Red", "Blue")]
    question = {"id": "colour", "header": "Colour", "question": "Which?", "options": options}
    model_server.play([Call("request_user_input", {"questions": [question]}), Say("Done.")])
    await tackroom.run(either, "Go", model="gpt-5.5", on_question=lambda asked: asked.options[1])
    assert "Blue" in model_server.requests[-1].tool_results[-1]


@real
async def test_limits_say_when_they_end(either, model_server):
    hours, days = int(time.time()) + 7200, int(time.time()) + 3 * 86400
    async with tackroom.session(either) as session:
        for reset, fail in (
            (hours, Fail(429, retry_after=7200)),
            (hours, Fail(429, body={"error": {"type": "usage_limit_reached", "resets_at": hours}})),
            (days, Fail(429, body={"error": {"type": "usage_limit_reached", "resets_at": days}})),
        ):
            model_server.play([fail])
            with pytest.raises(tackroom.RateLimited) as raised:
                await session.run("Go")
            assert raised.value.reset_at.timestamp() == pytest.approx(reset, abs=120)


@real
async def test_a_retry_has_its_status_and_delay(either, model_server):
    model_server.play([Fail(500, times=1), Say("Hi.")])
    events = []
    await tackroom.run(either, "Go", on_event=events.append)
    [retry] = [event for event in events if isinstance(event, tackroom.Retry)]
    assert (retry.status, retry.attempt, retry.delay > 0) == (500, 1, True)


@real
async def test_the_schema_holds_for_one_turn(codex, model_server):
    @dataclass
    class Answer:
        number: int

    model_server.play([Say('{"number": 1}'), Say("Plain.")])
    async with tackroom.session(codex) as session:
        assert (await session.run("Go", output=Answer)).output == Answer(1)
        await session.run("Go on")
    typed, plain = ((request.body.get("text") or {}).get("format") for request in model_server.requests)
    assert (typed["schema"]["additionalProperties"], plain) == (False, None)


@real
async def test_without_a_login(real_agent, tmp_path):
    assert (await status(real_agent("codex"))).login == "missing"
    with pytest.raises(tackroom.NotAuthenticated, match="codex login"):
        await tackroom.run("codex", "Go", cwd=tmp_path)


@real
async def test_a_key_in_the_environment_is_used_and_not_saved(either, model_server, isolated):
    config = f'openai_base_url = "{model_server.endpoint.url}/v1"\nfeatures.enable_request_compression = false\n'
    write(isolated.home / ".codex/config.toml", config)
    model_server.play([Say("Hi.")])
    either.options["endpoint"] = None
    assert (await tackroom.run(either, "Go", env={"CODEX_API_KEY": "sk-made-up"})).text == "Hi."
    assert model_server.requests[0].headers["authorization"] == "Bearer sk-made-up"
    assert not (isolated.home / ".codex/auth.json").exists()


@real
def test_node_is_skipped(real_agent):
    launcher = shutil.which(real_agent("codex"), path=os.environ["TACKROOM_AGENT_PATH"])
    [program] = codex_config.native_command(["node", launcher])
    assert "vendor" in Path(program).parts


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "array", "items": {"type": "string"}},
        {"type": "object"},
        {"type": "object", "properties": {"optional": {"type": "string"}}},
        {"type": "object", "properties": {"a": {"oneOf": [{"type": "string"}]}}, "required": ["a"]},
        {"type": "object", "properties": {"a": {}}, "required": ["a"]},
    ],
)
def test_a_schema_that_strict_mode_would_change_stays_in_the_prompt(schema):
    assert strict(schema) is None


def test_only_the_systems_shell_is_unwrapped():
    assert codex_items.bare_command("/bin/bash -lc 'cat a'") == "cat a"
    assert codex_items.bare_command("./bash -lc 'cat a'") == "./bash -lc 'cat a'"
