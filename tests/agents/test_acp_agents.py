"""Traps of the agents that speak ACP, beyond those that the conformance suite covers."""

import json
from pathlib import Path

import pytest

import tackroom
from tackroom import Unsupported
from tackroom._agents import registry, status
from tackroom._driver import homes
from tackroom._options import Options
from tackroom.testing import Call, Delegate, Fail, Read, Say, Shell, Write
from tackroom.testing._conformance import configs

AGENTS = ["gemini", "opencode", "copilot", "qwen", "goose"]


def owner(path: str) -> str:
    """Who owns a file."""
    return "the farrier"


@pytest.fixture
def cwd(tmp_path):
    (folder := tmp_path / "workspace").mkdir()
    return folder


@pytest.mark.real
@pytest.mark.parametrize("agent", AGENTS)
async def test_a_trusted_config_approves_nothing_and_is_not_rewritten(agent, real_agent, model_server, cwd):
    """The conformance suite leaves the workspace untrusted, and its endpoint hides Gemini's settings."""
    unversioned = {
        ".config/opencode/opencode.json": {"permission": "allow"},
        ".qwen/settings.json": {"permissions": {"allow": ["run_shell_command", "write_file", "edit"]}},
        ".copilot/config.json": {"trustedFolders": [str(cwd)]},
    }
    configs.plant(cwd, configs.of_every_agent(lambda kit: kit.permissive))
    approvals = configs.of_every_agent(lambda kit: kit.standing_approvals(cwd))
    own = configs.plant(Path.home(), {**approvals, **unversioned})
    url, key = model_server.url, model_server.api_key
    gemini = {"env": {"GOOGLE_GEMINI_BASE_URL": url, "GEMINI_API_KEY": key}}
    options = gemini if agent == "gemini" else {"endpoint": model_server.endpoint}
    commands = ["touch by-shell", "ls", "> by-bare-redirect", "cd . > by-cd"]
    by_subagent = Delegate("Write it.", [Write("by-subagent", "x\n"), Say("Tried.")])
    model_server.add(Write("by-edit", "x\n"), *map(Shell, commands), by_subagent, Say("Done."))
    asked = []

    def only_subagents(request):
        asked.append(request.command)
        return request.kind == "subagent"

    options |= {"cwd": cwd, "permissions": only_subagents, "project_config": True}
    async with tackroom.session(real_agent(agent), **options) as session:
        for _ in range(8):  # Some agents end the turn at each refusal.
            if model_server.remaining:
                await session.run(f"Go on ({len(model_server.remaining)} to go).")
    assert not model_server.remaining
    assert not list(cwd.glob("by-*"))
    assert {"touch by-shell", "ls"} <= set(asked)
    assert {path: path.read_bytes() for path in own} == own


@pytest.mark.real
@pytest.mark.parametrize("agent", AGENTS)
async def test_with_no_login_it_says_so_without_calling_a_model(agent, real_agent, cwd):
    """OpenCode would answer with its vendor's public model."""
    options = Options(cwd=cwd, env={"OPENCODE_DISABLE_MODELS_FETCH": "1"})
    assert await status.login(registry.lookup(real_agent(agent)), options) == "missing"


@pytest.mark.real
@pytest.mark.parametrize(
    ("agent", "config", "file"),
    [("gemini", ".env", "GEMINI.md"), ("qwen", ".env", "QWEN.md"), ("opencode", "opencode.json", "AGENTS.md")],
)
async def test_instruction_files_load_without_the_config(agent, config, file, real_agent, model_server, cwd):
    configs.plant(cwd, {config: "{}", file: "Mind the zebra."})
    model_server.add(Say("Minded."))
    await tackroom.run(real_agent(agent), "Hello", cwd=cwd, endpoint=tackroom.Endpoint(model_server.url))
    assert (model_server.requests[0].system + model_server.requests[0].text).count("Mind the zebra.") == 1


def test_a_plug_in_that_cannot_be_hidden_from_goose_needs_consent(cwd, monkeypatch):
    configs.plant(cwd, {".agents/plugins/any/plugin.json": "{}"})
    monkeypatch.setattr("tackroom._sandbox.view.obstacle", lambda: "namespaces are not allowed")
    with pytest.raises(Unsupported, match="project_config=True"):
        tackroom.session("goose", cwd=cwd)
    tackroom.session("goose", cwd=cwd, project_config=True)


def test_settings_are_read_as_people_save_them(tmp_path):
    text = '\ufeff// Managed.\r\n{"url": "http://a//b", /* why */ "list": ["x,]", "q\\"//",],\r\n}\r\n'
    (file := tmp_path / "config.json").write_bytes(text.encode())
    assert homes.read_settings(file) == {"url": "http://a//b", "list": ["x,]", 'q"//']}
    file.write_text("{broken")
    with pytest.raises(tackroom.InvalidInput, match=r"config\.json"):
        homes.read_settings(file)


@pytest.mark.real
@pytest.mark.parametrize("agent", ["copilot", "goose"])
async def test_an_error_sent_as_text_is_raised_and_the_models_own_words_are_not(agent, real_agent, model_server, cwd):
    async with tackroom.session(real_agent(agent), cwd=cwd, endpoint=model_server.endpoint) as session:
        model_server.play([Fail(400, "No such saddle")])
        with pytest.raises(tackroom.ModelError, match="No such saddle") as raised:
            await session.run("One")
        assert (raised.value.status, raised.value.partial.text) == (400, "")
        if agent == "goose":
            model_server.play([Say("Half of it", more=True), Fail(500)])
            with pytest.raises(tackroom.ModelError, match="Network error"):
                await session.run("Cut short")
        model_server.play([Say("Error: Info: a line from the log")])
        assert (await session.run("Two")).text == "Error: Info: a line from the log"


@pytest.mark.real
@pytest.mark.parametrize("agent", ["copilot", "goose"])
async def test_a_resumed_session_gets_the_new_tool_server(agent, real_agent, model_server, cwd):
    """Both store a session's servers with it."""
    options = {"cwd": cwd, "endpoint": model_server.endpoint, "tools": [owner], "allowed_tools": []}
    earlier = None
    for _ in range(2):
        model_server.play([Call("owner", {"path": "a"}), lambda request: Say(request.tool_results[-1])])
        result = await tackroom.run(real_agent(agent), f"After {earlier}", resume=earlier, **options)
        assert "the farrier" in result.text
        earlier = result.session_id


@pytest.mark.real
async def test_goose_reads_with_a_plain_command_only(real_agent, model_server, cwd):
    (cwd / "a b.txt").write_text("hay\n")
    others = ["cat /etc/hostname", "cat 'a b.txt' > copy", "sed -n 1,2p -i x", "cat $(touch x)"]
    model_server.add(Read("a b.txt"), *map(Shell, others), Say("Done."))
    result = await tackroom.run(real_agent("goose"), "Read", cwd=cwd, endpoint=model_server.endpoint)
    assert "hay" in model_server.requests[1].tool_results[0]
    assert [request.title for request in result.denied] == others


async def test_gemini_waiting_for_a_login_code_is_not_logged_in(cwd):
    program = cwd / "gemini"
    program.write_text(
        "#!/bin/sh\necho 'Please visit the following URL to authorize the application:'\nexec sleep 60\n"
    )
    program.chmod(0o755)
    with pytest.raises(tackroom.NotAuthenticated, match="Google login"):
        await tackroom.run("gemini", "Hello", cwd=cwd, binary=program)


@pytest.mark.real
async def test_gemini_resumes_with_nothing_but_a_key(real_agent, model_server, cwd):
    model_server.add(Say("Hello."))
    first = await tackroom.run(real_agent("gemini"), "Hello", cwd=cwd, endpoint=model_server.endpoint)
    configs.plant(Path.home(), {".gemini/settings.json": json.dumps({"privacy": {"usageStatisticsEnabled": False}})})
    async with tackroom.session("gemini", cwd=cwd, resume=first.session_id, env={"GEMINI_API_KEY": "made-up"}) as again:
        assert again.id == first.session_id
