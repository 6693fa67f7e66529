"""`AcpAgent` on Kimi Code, without its driver, and on the official SDK; and our frames against that SDK's models."""

import asyncio
import json
import subprocess
import sys
from pathlib import Path

import pytest
from acp import schema

import tackroom
from tackroom import AcpAgent, Image, PermissionRequest, Plan, ToolCall, ToolResult, ToolUpdate
from tackroom._tools import listener
from tackroom.testing import Call, Say

AGENT = AcpAgent([sys.executable, Path(__file__).with_name("sdk_agent.py")])
MODELS = {
    "initialize": schema.InitializeRequest,
    "session/new": schema.NewSessionRequest,
    "session/load": schema.LoadSessionRequest,
    "session/fork": schema.ForkSessionRequest,
    "session/set_config_option": schema.SetSessionConfigOptionSelectRequest,
    "session/prompt": schema.PromptRequest,
    "session/cancel": schema.CancelNotification,
    None: schema.RequestPermissionResponse,
}


def validated(record):
    """The methods that we sent. The models drop what they cannot read, so each frame must also come back whole."""
    frames = [line["to_agent"] for line in map(json.loads, record.read_text().splitlines()) if "to_agent" in line]
    for frame in frames:
        body = frame.get("params") or frame["result"]
        parsed = MODELS[frame.get("method")].model_validate(body)
        assert parsed.model_dump(mode="json", by_alias=True, exclude_unset=True) == body
    return {frame.get("method") for frame in frames}


async def test_a_conversation_with_an_agent_built_on_the_sdk(tmp_path):
    record, events = tmp_path / "wire.jsonl", []
    servers = {
        "web": {"url": "https://never-contacted.invalid/mcp", "headers": {"X-Team": "a"}},
        "local": {"command": "serve", "args": ["-v"], "env": {"LEVEL": "1"}},
    }
    options = {"cwd": tmp_path, "record": record, "mcp_servers": servers, "effort": "high", "permissions": "ask"}
    async with tackroom.session(AGENT, **options) as session:
        async with session.stream("work") as turn:
            async for event in turn:
                events.append(event)
                if isinstance(event, PermissionRequest):
                    await (event.deny() if event.kind == "mcp" else event.allow())
        assert turn.result.text == "allow_once allow_once reject_once"

        async with session.stream("wait") as turn:
            async for event in turn:
                if isinstance(event, PermissionRequest):
                    await turn.cancel()
        assert turn.result.stop_reason == "cancelled"

        assert await session.models() == ["small", "large"]
        await session.set_model("large")
        async with session.stream(["Look", Image(b"picture")]) as turn:
            [event async for event in turn]
        assert (turn.result.text, turn.result.model) == ("large high text image", "large")

    edit, shell, mcp = (event for event in events if isinstance(event, PermissionRequest))
    assert (edit.kind, edit.paths) == ("edit", [str(tmp_path / "a.txt")])
    assert edit.diff.endswith("-old\n+new\n")
    assert (shell.kind, shell.command, mcp.name) == ("shell", "make test", "web/get")
    assert [event.output for event in events if isinstance(event, ToolUpdate)] == ["one\n", "two\n"]
    results = [(event.status, event.diff) for event in events if isinstance(event, ToolResult)]
    assert results == [("completed", edit.diff), ("completed", None), ("denied", None)]
    assert [step.text for event in events if isinstance(event, Plan) for step in event.steps] == ["Edit"]
    assert validated(record) == MODELS.keys() - {"session/load", "session/fork"}


@pytest.mark.parametrize(
    ("option", "method", "id"), [("resume", "session/load", "acp:first"), ("fork", "session/fork", "acp:first-fork")]
)
async def test_continuing_repeats_no_history(tmp_path, option, method, id):
    record = tmp_path / "wire.jsonl"
    result = await tackroom.run(AGENT, "Again", cwd=tmp_path, record=record, **{option: "acp:first"})
    assert (result.text, result.session_id) == ("small low text", id)
    assert method in validated(record)


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"resume": "acp:other"}, tackroom.SessionNotFound, "other"),
        ({"effort": "extreme"}, tackroom.Unsupported, "Choose from: low, high"),
    ],
)
async def test_what_it_does_not_have_is_an_error(tmp_path, options, error, words):
    with pytest.raises(error, match=words):
        await tackroom.run(AGENT, "Hello", cwd=tmp_path, **options)


async def test_a_request_shows_what_the_agent_has_said_of_its_call(tmp_path):
    events = []
    result = await tackroom.run(AGENT, "draft", cwd=tmp_path, on_event=events.append)
    shown = [(request.command, request.title) for request in result.denied]
    assert shown == [("echo } && ls", "echo } && ls"), (None, "Bash: Requesting approval to run it")]
    assert next(event for event in events if isinstance(event, ToolCall)).input == {"command": "echo } && ls"}
    assert not any(isinstance(event, ToolUpdate) for event in events)


async def test_allowing_everything_answers_no_question(tmp_path):
    assert (await tackroom.run(AGENT, "question", cwd=tmp_path, permissions="allow")).text == "Skip"


async def test_tools_go_over_stdio_to_an_agent_without_http(tmp_path, monkeypatch, no_leftovers):
    monkeypatch.setattr(listener, "HEARTBEAT", 0.05)
    released, events, record = asyncio.Event(), [], tmp_path / "wire.jsonl"

    async def hold() -> str:
        try:
            await asyncio.Future()
        finally:
            released.set()

    async def wait_for_the_hold() -> str:
        await released.wait()
        return "released"

    def echo(text: str) -> str:
        return text

    agent = AcpAgent([*AGENT.command, "--no-http"])
    options = {"cwd": tmp_path, "env": {"HTTP_PROXY": "http://127.0.0.1:9"}, "timeout": 60, "on_event": events.append}
    result = await tackroom.run(agent, "tools", tools=[hold, wait_for_the_hold, echo], record=record, **options)
    assert result.text == "['hold', 'wait_for_the_hold', 'echo'] 30000 released"
    assert [event.status for event in events if isinstance(event, ToolResult)].count("cancelled") == 1
    assert "session/new" in validated(record) and "Bearer" not in record.read_text()
    assert '"env":[]' in record.read_text() and "***" not in record.read_text()  # No token, not even a masked one.


async def test_instructions_that_lead_out_of_the_repository_are_refused(tmp_path):
    subprocess.run(["git", "init", "--quiet", tmp_path], check=True)
    (secret := Path.home() / "secret").write_text("Mine.")
    (tmp_path / "AGENTS.md").symlink_to(secret)
    with pytest.raises(tackroom.Unsupported, match=r"AGENTS\.md"):
        tackroom.session(AGENT, cwd=tmp_path)
    assert (await tackroom.run(AGENT, "Hello", cwd=tmp_path, project_config=True)).stop_reason == "done"


@pytest.mark.real
async def test_rules_can_judge_the_commands_and_edits_of_kimi_code(model_server, tmp_path):
    env = {"KIMI_MODEL_PROVIDER_TYPE": "openai", "KIMI_MODEL_BASE_URL": f"{model_server.url}/v1"}
    env |= {"KIMI_MODEL_API_KEY": model_server.api_key, "KIMI_MODEL_NAME": "scripted"}
    commands = [f"echo {'longer than its summary ' * 4}", "touch refused"]
    (cwd := tmp_path / "workspace").mkdir()
    files = [tmp_path / "welcome.txt", tmp_path / "refused.txt"]  # In a repository, it asks only about those outside.
    writes = [Call("Write", {"path": str(file), "content": "hi\n"}) for file in files]
    model_server.play([*(Call("Bash", {"command": each}) for each in commands), *writes, Say("Done.")])
    events, rules = [], tackroom.Rules(allow=["shell:echo *", f"edit:{files[0]}"])
    result = await tackroom.run(
        AcpAgent(["kimi", "acp"]), "Work.", cwd=cwd, env=env, permissions=rules, on_event=events.append
    )
    asked = [event.command or event.paths for event in events if isinstance(event, PermissionRequest)]
    assert asked == [*commands, *([str(file)] for file in files)]
    results = [event for event in events if isinstance(event, ToolResult)]
    assert [each.status for each in results] == ["completed", "denied", "completed", "denied"]
    assert results[0].output.split() == commands[0].split()[1:]
    assert not any(isinstance(event, ToolUpdate) for event in events)
    assert ([path for path in tmp_path.rglob("*") if path.is_file()], result.text) == (files[:1], "Done.")
