"""Gemini CLI in a user's own home and a stranger's repository, beyond what the conformance suite covers."""

import json
from pathlib import Path

import pytest

import tackroom
from tackroom import Notice, PermissionRequest, Unsupported
from tackroom.testing import Call, Read, Say, Shell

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
