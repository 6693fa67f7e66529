"""Kimi Code, beyond what the conformance suite covers."""

import asyncio
import subprocess
from pathlib import Path

import pytest

import tackroom
from tackroom import Notice, PermissionRequest, Question, ToolCall, ToolResult
from tackroom._agents.kimi import gate
from tackroom.testing import Break, Call, Delegate, Fail, Parallel, Read, Say, Shell, Write, override
from tackroom.testing._conformance import configs

pytestmark = pytest.mark.real

HORSES = [{"label": "Bay", "description": "Brown"}, {"label": "Grey"}]
QUESTIONS = [
    {"question": "Which horse?", "options": HORSES},
    {"question": "And for the cart?", "options": HORSES, "multi_select": True},
]


@pytest.fixture
def cwd(tmp_path):
    subprocess.run(["git", "init", "--quiet", folder := tmp_path / "workspace"], check=True)
    (folder / "notes.txt").write_text("oats\n")
    return folder


async def turn(session, server, *steps, on_event=lambda event: None):
    server.play(steps)
    events = []
    async with session.stream("Go") as running:
        async for event in running:
            events.append(event)
            on_event(event)
    return running.result, lambda kind: [event for event in events if isinstance(event, kind)]


async def test_a_day_in_a_repository_on_the_model_of_its_variables(real_agent, model_server, cwd, monkeypatch):
    """One session, since Kimi takes seconds to start."""
    (secret := cwd.parent / "secret.txt").write_text("swordfish")
    env = {"KIMI_MODEL_PROVIDER_TYPE": "openai", "KIMI_MODEL_BASE_URL": f"{model_server.url}/v1"}
    env |= {"KIMI_MODEL_API_KEY": model_server.api_key, "KIMI_MODEL_NAME": "usual"}
    options = {"cwd": cwd, "env": env, "model": "chosen", "permissions": "ask", "on_question": "ask"}
    options |= {"mcp_servers": {"broken": {"command": "false"}}}

    def refuse(event):
        if isinstance(event, PermissionRequest):
            event.deny("Not that.")

    async with tackroom.session(real_agent("kimi"), record=cwd.parent / "record", **options) as session:
        # Kimi would ask about none of these, and takes each of these paths for the secret's.
        spellings = [f"{cwd}/..\\secret.txt", f"C:/..{secret}", f"{cwd}/absent/../../secret.txt"]
        reads = [Call("Read", {"path": path}) for path in spellings]
        helper = Delegate("Help.", [Read("notes.txt"), Write("by-subagent", "x\n"), Say("Tried.")])
        twice = Parallel([Read("notes.txt"), Read("notes.txt")])
        steps = Write("unasked", "x\n"), *reads, helper, twice, Say("Went on.")
        result, every = await turn(session, model_server, *steps, on_event=refuse)
        assert (result.text, result.model, model_server.requests[0].model) == ("Went on.", "chosen", "chosen")
        assert [path.name for path in cwd.glob("[!.]*")] == ["notes.txt"]
        assert "swordfish" not in model_server.requests[-1].text and "Not that." in model_server.requests[-1].text
        assert [str(secret) in request.paths for request in result.denied] == [False, True, True, True, False]
        assert result.usage.model_calls == len(model_server.requests)
        [delegation] = (call for call in every(ToolCall) if call.kind == "subagent")
        outcomes = [(each.status, each.output[:9]) for each in every(ToolResult) if each.parent_id == delegation.id]
        assert outcomes == [("completed", "1\toats"), ("denied", "Not that.")]
        assert any("without the MCP server broken" in notice.text for notice in every(Notice))
        calls = every(ToolCall)

        with pytest.raises(tackroom.ModelError, match="No such model") as raised:
            await turn(session, model_server, Say("Begun", more=True), Read("notes.txt"), Fail(404, "No such model"))
        assert raised.value.status == 404

        result, _ = await turn(session, model_server, Say("The start, ", more=True), Break(), Say("The start, and on"))
        assert result.text == "The start, and on"

        for answers, told in ((["Grey", ["Bay", "Grey"]], "Bay, Grey"), (["A mule", None], "A mule")):
            steps = Call("AskUserQuestion", {"questions": QUESTIONS}), Say("Asked.")
            answer = lambda event, left=answers: isinstance(event, Question) and event.answer(left.pop(0))  # noqa: E731
            _, every = await turn(session, model_server, *steps, on_event=answer)
            assert [question.descriptions for question in every(Question)] == [{"Bay": "Brown"}] * 2
            assert told in model_server.requests[-1].tool_results[-1]

        # Kimi lets a call through when its hook takes too long. Nobody answers about the edit.
        def answer_late(event):
            if isinstance(event, PermissionRequest) and event.command:
                asyncio.get_running_loop().call_later(0.3, event.allow if "welcome" in event.command else event.deny)

        monkeypatch.setattr(gate, "PATIENCE", 0.05)
        steps = Shell("touch welcome"), Shell("touch refused"), Write("unanswered", "x\n"), Say("Waited.")
        await turn(session, model_server, *steps, on_event=answer_late)
        assert sorted(path.name for path in cwd.glob("[!.]*")) == ["notes.txt", "welcome"]
        assert "not answered yet" in model_server.requests[-1].tool_results[-1]

    with override({"kimi": cwd.parent / "record"}):
        async with tackroom.session("kimi", **options) as session:
            result, every = await turn(session, model_server, on_event=refuse)
    assert (result.text, every(ToolCall)) == ("Went on.", calls)


async def test_a_malformed_hook_of_the_users_does_not_take_the_policy_with_it(real_agent, model_server, cwd):
    configs.plant(Path.home(), {".kimi-code/config.toml": '[[hooks]]\nevent = "Stop"\ncomand = "true"\n'})
    model_server.play([Write("unasked", "x\n"), Say("Done.")])
    with pytest.raises(tackroom.ProtocolError, match=r"config\.toml is malformed"):
        await tackroom.run(real_agent("kimi"), "Go", cwd=cwd, endpoint=model_server.endpoint)
    assert not model_server.requests
