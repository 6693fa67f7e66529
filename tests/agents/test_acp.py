"""`AcpAgent` against an agent built on the official SDK, and our frames against that SDK's models."""

import json
import sys
from pathlib import Path

import pytest
from acp import schema

import tackroom
from tackroom import AcpAgent, Image, PermissionRequest, Plan, ToolResult, ToolUpdate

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
