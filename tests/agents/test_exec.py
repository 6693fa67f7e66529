"""The one-shot transports: their runner and Cursor against a fake program, and the real agents' traps."""

import json
import sys
from pathlib import Path

import pytest

import tackroom
from tackroom.testing import Call, Say, Shell

FAKE = """
import json, pathlib, sys, time

here = pathlib.Path(__file__).parent
with open(here / "calls", "a") as calls:
    print(json.dumps(sys.argv[1:]), file=calls)
for step in json.loads((here / "script").read_text()):
    exec(step) if isinstance(step, str) else print(json.dumps(step), flush=True)
"""
INIT = {"type": "system", "subtype": "init", "session_id": "chat-1"}
USAGE = {"inputTokens": 60, "outputTokens": 20, "cacheReadTokens": 40, "cacheWriteTokens": 0}
RESULT = {"type": "result", "subtype": "success", "is_error": False, "result": "Looking.Done.", "usage": USAGE}


def said(text, **marks):
    return {"type": "assistant", "message": {"content": [{"type": "text", "text": text}]}, **marks}


def tool(subtype, **body):
    call = {"toolCallId": "c1", "shellToolCall": {"args": {"command": "rm x"}, **body}}
    return {"type": "tool_call", "subtype": subtype, "call_id": "c1", "tool_call": call}


@pytest.fixture
def cursor(tmp_path, no_leftovers):
    binary = tmp_path / "cursor-agent"
    binary.write_text(f"#!{sys.executable}\n{FAKE}")
    binary.chmod(0o755)

    def session(script, **options):
        (tmp_path / "script").write_text(json.dumps(script))
        return tackroom.session("cursor", transport="exec", binary=binary, cwd=tmp_path, **options)

    return session


async def test_cursor_gets_exactly_these_arguments(cursor, tmp_path):
    async with cursor([INIT, RESULT], model="one") as session:
        await session.run("Go on.")
        await session.set_model("two")
        await session.run("logout")
    async with cursor([INIT, RESULT], permissions="allow") as session:
        await session.run("--help me")
    start = ["--print", "--output-format", "stream-json", "--stream-partial-output", "--trust", "--workspace"]
    calls = [json.loads(line) for line in (tmp_path / "calls").read_text().splitlines()]
    limits = calls[0][-1].removesuffix("Go on.")
    assert limits.startswith("<session-note>") and limits.endswith("will be refused.\n</session-note>\n\n")
    assert calls == [
        [*start, str(tmp_path), "--mode", "ask", "--model", "one", "--", f"{limits}Go on."],
        [*start, str(tmp_path), "--mode", "ask", "--model", "two", "--resume", "chat-1", "--", "logout "],
        [*start, str(tmp_path), "--force", "--", "--help me"],
    ]


async def test_cursor_repeats_no_text(cursor):
    script = [
        *(INIT, {"type": "thinking", "subtype": "delta", "text": "Hm."}),
        *(
            said("Look", timestamp_ms=1),
            said("ing.", timestamp_ms=2),
            said("Looking.", timestamp_ms=3, model_call_id="m"),
        ),
        *(tool("started"), tool("completed", result={"rejected": {}}), {"type": "novelty"}),
        *(said("Done.", timestamp_ms=4), said("Done."), RESULT),
    ]
    events = []
    async with cursor(script, on_event=events.append) as session:
        result = await session.run("Go on.")
    assert events[:-2] == [
        *(tackroom.ThinkingDelta("Hm."), tackroom.TextDelta("Look"), tackroom.TextDelta("ing.")),
        tackroom.ToolCall("c1", "shell", "shell", "rm x", {"command": "rm x"}),
        tackroom.ToolResult("c1", "denied", '{"rejected":{}}'),
        *(tackroom.Unknown({"type": "novelty"}), tackroom.TextDelta("Done.")),
    ]
    assert (result.text, result.session_id, result.usage) == ("Done.", "cursor:chat-1", tackroom.Usage(100, 40, 0, 20))


@pytest.mark.parametrize(
    ("ending", "options", "error"),
    [
        (["sys.exit(0)"], {}, tackroom.AgentExited),
        (["sys.exit('Authentication required')"], {}, tackroom.NotAuthenticated),
        ([RESULT | {"is_error": True, "result": "Usage limit reached"}], {}, tackroom.RateLimited),
        (["time.sleep(300)"], {"idle_timeout": 3}, tackroom.AgentStalled),
        ([RESULT], {"resume": "cursor:unknown"}, tackroom.SessionNotFound),
    ],
)
async def test_a_run_that_goes_wrong_is_no_empty_success(cursor, ending, options, error):
    async with cursor([INIT, *ending], **options) as session:
        with pytest.raises(error):
            await session.run("Go on.")


async def test_a_program_that_lingers_after_its_result_is_ended(cursor, monkeypatch):
    monkeypatch.setattr("tackroom._driver.oneshot.EXIT_GRACE", 0.1)
    async with cursor([INIT, said("Done.", timestamp_ms=1), RESULT, "time.sleep(300)"]) as session:
        assert (await session.run("Go on.")).text == "Done."


@pytest.fixture
def real(real_agent, model_server, tmp_path):
    def session(agent, **options):
        given = {"transport": "exec", "cwd": tmp_path, "endpoint": model_server.endpoint, "permissions": "allow"}
        return tackroom.session(real_agent(agent), **given | options)

    return session


@pytest.mark.real
@pytest.mark.parametrize("project_config", [None, True])
async def test_codex_reads_agents_md_and_saves_no_trust(real, model_server, tmp_path, project_config):
    (tmp_path / "AGENTS.md").write_text("Mind the hooves.")
    model_server.play([Shell("env"), Say("Done.")])
    async with real("codex", project_config=project_config) as session:
        await session.run("Go on.")
    last = model_server.requests[-1]
    assert f"{last.system}{last.text}".count("Mind the hooves.") == 1
    assert model_server.api_key not in last.tool_results[-1]
    assert not (Path.home() / ".codex/config.toml").exists()
    with pytest.raises(tackroom.SessionNotFound):
        async with real("codex", resume="no-uuid") as session:
            await session.run("Go on.")


@pytest.mark.real
async def test_gemini_attaches_no_file_that_a_prompt_mentions(real, model_server, tmp_path):
    (tmp_path / "secret.txt").write_text("swordfish")
    model_server.play([Say("Done."), Say("Done.")])
    async with real("gemini", permissions="read-only", model="gemini-2.5-pro") as session:
        await session.run("Look at @secret.txt. Or at @secr")
        await session.run("And without a mention")
    assert "Or at @secr" in model_server.requests[-1].text and "swordfish" not in model_server.requests[-1].text


RECIPE = """
title: Groom
description: Grooms a horse
instructions: Be kind to {{ horse }}.
prompt: Groom {{ horse }}.
parameters:
  - {key: horse, input_type: string, requirement: required, description: Its name}
response:
  json_schema: {type: object, properties: {clean: {type: boolean}}, required: [clean]}
"""


@pytest.mark.real
async def test_a_recipe_and_the_prompt_both_reach_goose(real, model_server, tmp_path):
    (recipe := tmp_path / "groom.yaml").write_text(RECIPE)
    prompt = 'Keep {{ this }}, {% that %} and "🐴: #1".'
    async with real("goose", recipe=recipe, recipe_params={"horse": "Bess"}) as session:
        for text in (prompt, "/clear"):
            model_server.play([Call("final_output", {"clean": True})])
            assert json.loads((await session.run(text)).text) == {"clean": True}
    first, last = model_server.requests[0], model_server.requests[-1]
    assert f"Groom Bess.\n\n{prompt}" in first.text
    assert "Be kind to Bess." in last.system
    assert last.text.count("Groom Bess.") == 1
    assert "/clear" in last.text
    with pytest.raises(tackroom.InvalidInput, match="horse"):
        async with real("goose", recipe=recipe) as session:
            await session.run("Go on.")
