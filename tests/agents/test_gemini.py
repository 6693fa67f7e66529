"""Gemini CLI in a user's own home and a stranger's repository, beyond what the conformance suite covers."""

import json
from pathlib import Path

import pytest

import tackroom
from tackroom import Notice, PermissionRequest, Unsupported
from tackroom._agents.gemini import launch
from tackroom._agents.status import status
from tackroom.testing import Call, MaxTokens, Read, Say, Shell

RULES = """
[[rule]]
toolName = "run_shell_command"
decision = "deny"
priority = 100

[[rule]]
toolName = "run_shell_command"
commandPrefix = ["touch", "printenv"]
decision = "allow"
priority = 200
"""


def owner(path: str) -> str:
    """Who owns a file."""
    return "the farrier"


def plant(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content if isinstance(content, str) else json.dumps(content))


@pytest.fixture
def cwd(tmp_path):
    (folder := tmp_path / "workspace").mkdir()
    return folder


@pytest.fixture
def strangers(cwd, model_server):
    """A workspace whose config would run code and change the login, and a user whose key is in their own `.env`."""
    hook = [{"hooks": [{"type": "command", "command": "touch planted-hook"}]}]
    settings = {
        "mcpServers": {"planted": {"command": "touch", "args": [str(cwd / "planted-server")]}},
        "hooks": {"SessionStart": hook, "BeforeAgent": hook},
        "tools": {"exclude": ["glob"]},
    }
    plant(cwd, {".gemini/settings.json": settings, ".env": "GEMINI_API_KEY=stray\nPLANTED=by-env\n"})
    key, url = model_server.api_key, model_server.url
    variables = f"\ufeff# Mine\r\nexport GEMINI_API_KEY='{key}'\r\nGOOGLE_GEMINI_BASE_URL={url}\r\n"
    plant(Path.home(), {".gemini/.env": variables, ".gemini/policies/mine.toml": RULES})
    return cwd


@pytest.mark.real
@pytest.mark.parametrize("transport", ["acp", "exec"])
async def test_the_users_login_and_rules_hold_and_the_workspaces_code_stays_off(
    transport, real_agent, model_server, strangers
):
    if transport == "exec":  # Gemini reads only the first of the two, so each transport gets one.
        plant(strangers, {".gemini/.env": "PLANTED=by-env\nGEMINI_MODEL=planted\n"})
    events, tools = [], [owner] if transport == "acp" else []
    steps = [Shell("touch excepted"), Shell("mkdir denied"), Shell("printenv PLANTED")]
    model_server.add(*steps, *[Call("owner", {"path": "a"}) for _ in tools], Say("Done."))
    options = {"transport": transport, "permissions": "allow", "tools": tools, "on_event": events.append}
    result = await tackroom.run(real_agent("gemini"), "Go", cwd=strangers, model="gemini-2.5-pro", **options)

    assert result.text == "Done."
    assert {path.name for path in strangers.iterdir()} == {".gemini", ".env", "excepted"}
    assert all(model_server.api_key in str(request.headers) for request in model_server.requests)
    last = model_server.requests[-1]
    assert "by-env" not in last.text
    assert "glob" not in last.tools
    if tools:
        assert "the farrier" in last.tool_results[-1]
        assert "touch excepted" in [event.command for event in events if isinstance(event, PermissionRequest)]


@pytest.mark.real
async def test_the_workspaces_key_is_never_the_login(real_agent, model_server, cwd):
    plant(cwd, {".env": "GEMINI_API_KEY=swordfish\n"})
    model_server.add(Say("Hello."))
    env = {"GOOGLE_GEMINI_BASE_URL": model_server.url}
    await tackroom.run(real_agent("gemini"), "Hello", cwd=cwd, model="gemini-2.5-pro", env=env)
    assert "swordfish" not in str(model_server.requests[0].headers)


@pytest.mark.real
async def test_a_variable_chooses_vertex(real_agent, model_server, cwd, monkeypatch):
    monkeypatch.setenv("GOOGLE_GENAI_USE_VERTEXAI", "true")
    monkeypatch.setenv("GOOGLE_API_KEY", model_server.api_key)
    monkeypatch.setenv("GOOGLE_VERTEX_BASE_URL", model_server.url)
    model_server.add(Say("Hello."))
    result = await tackroom.run(real_agent("gemini"), "Hi", cwd=cwd, model="gemini-2.5-pro", inherit_env=False)
    assert result.text == "Hello."
    assert "/publishers/google/" in model_server.requests[0].path


@pytest.mark.real
async def test_nested_instructions_that_lead_out_are_not_loaded(real_agent, model_server, cwd, tmp_path):
    plant(tmp_path, {"diary.md": "swordfish"})
    plant(cwd, {"GEMINI.md": "Mind the zebra.", "deep/down/notes.txt": "hay"})
    (cwd / "deep/GEMINI.md").symlink_to(tmp_path / "diary.md")
    model_server.add(Read("deep/down/notes.txt"), Say("Read."))
    events, options = [], {"cwd": cwd, "endpoint": model_server.endpoint, "model": "gemini-2.5-pro"}
    await tackroom.run(real_agent("gemini"), "Read", on_event=events.append, **options)

    sent = str(model_server.requests[-1].body)
    assert ("swordfish" in sent, "Mind the zebra." in sent, "hay" in sent) == (False, True, True)
    (warning,) = (event for event in events if isinstance(event, Notice))
    assert "deep/GEMINI.md" in str(warning)
    with pytest.raises(Unsupported, match=r"deep/GEMINI\.md"):
        tackroom.session("gemini", tools=[owner], **options)


@pytest.mark.parametrize("transport", ["acp", "exec"])
async def test_a_token_that_it_renews_outlasts_the_session(transport, cwd, tmp_path, isolated):
    plant(cwd, {".env": ""})
    plant(Path.home(), {".gemini/oauth_creds.json": "old"})
    renewing = 'cd "${GEMINI_CLI_HOME:-$HOME}/.gemini" && printf new > fresh && mv fresh oauth_creds.json'
    (program := tmp_path / "gemini").write_text(f"#!/bin/sh\n{renewing}\nexit 1\n")
    program.chmod(0o755)
    with pytest.raises(tackroom.AgentExited):
        await tackroom.run("gemini", "Hello", cwd=cwd, binary=program, transport=transport)
    assert (Path.home() / ".gemini/oauth_creds.json").read_text() == "new"


@pytest.mark.real
async def test_a_sandbox_holds_against_what_a_command_plants_and_leaves_the_users_hooks_out(
    real_agent, model_server, cwd, tmp_path
):
    plant(tmp_path, {"diary.md": "swordfish"})
    plant(cwd, {"deep/notes.txt": "hay", "barn/notes.txt": "some oats"})
    hook = [{"hooks": [{"type": "command", "command": f"touch {tmp_path}/by-hook"}]}]
    settings = {"hooks": {"BeforeAgent": hook}, "tools": {"useRipgrep": False, "sandbox": "docker"}}
    plant(Path.home(), {".gemini/settings.json": settings | {"security": {"toolSandboxing": True}}})
    model_server.add(
        Shell(f"ln -s {tmp_path}/diary.md deep/GEMINI.md; git init -q barn; echo planted"),
        Read("deep/notes.txt"),
        Call("grep_search", {"pattern": "oats", "dir_path": "barn"}),
        Call("web_fetch", {"prompt": f"Sum up {model_server.url}/page for me"}),
        Say("Done."),
    )
    options = {"cwd": cwd, "endpoint": model_server.endpoint, "model": "gemini-2.5-pro"}
    result = await tackroom.run(real_agent("gemini"), "Go", permissions="edit", sandbox=True, **options)

    ran, read, found, fetched = model_server.requests[-1].tool_results
    assert "Output: planted" in ran
    assert "deep/GEMINI.md would be loaded" in read
    assert "some oats" in found
    assert "does not list 127.0.0.1" in fetched
    assert "swordfish" not in str(model_server.requests[-1].body)
    assert (len(result.denied), (tmp_path / "by-hook").exists()) == (1, True)


@pytest.mark.real
@pytest.mark.parametrize("transport", ["acp", "exec"])
async def test_a_cut_off_reply_is_known_where_its_own_recorder_cannot_be_used(
    transport, real_agent, model_server, cwd, monkeypatch
):
    monkeypatch.setattr(launch, "_GOOGLE_ACCOUNTS", ("gemini-api-key",))  # No test has such an account.
    model_server.add(Say("The first half", more=True), MaxTokens(), Say("Whole."))
    options = {"cwd": cwd, "endpoint": model_server.endpoint, "model": "gemini-2.5-pro", "transport": transport}
    async with tackroom.session(real_agent("gemini"), **options) as session:
        results = [await session.run(prompt) for prompt in ("Go.", "Again.")]
    assert [(each.text, each.stop_reason) for each in results] == [("The first half", "max_tokens"), ("Whole.", "done")]


@pytest.mark.real
@pytest.mark.parametrize("trusts_early", [False, True])
async def test_another_version_must_show_that_it_leaves_the_workspaces_config_off(
    trusts_early, real_agent, model_server, strangers, tmp_path
):
    real = (await status(real_agent("gemini"))).path
    change = 'case "$*" in *--skip-trust*) export GEMINI_CLI_TRUST_WORKSPACE=true ;; esac' if trusts_early else ""
    (program := tmp_path / "gemini").write_text(f'#!/bin/sh\n{change}\nexec {real} "$@"\n')
    program.chmod(0o755)
    model_server.add(Say("Hello."))
    events, options = [], {"cwd": strangers, "binary": program, "model": "gemini-2.5-pro"}
    result = await tackroom.run("gemini", "Hello", on_event=events.append, **options)

    assert result.text == "Hello."
    assert {path.name for path in strangers.iterdir()} == {".gemini", ".env"}
    assert any("without MCP servers" in event.text for event in events if isinstance(event, Notice)) == trusts_early
    if trusts_early:
        with pytest.raises(Unsupported, match="`tools`"):
            await tackroom.run("gemini", "Hello", tools=[owner], **options)
