"""Droid's traps that the conformance suite does not cover."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import tackroom
from tackroom._agents.droid import hook as droid_hook
from tackroom._agents.droid import tools as droid_tools
from tackroom._agents.status import status
from tackroom.testing import Call, Parallel, Read, Say, Shell, Write


@pytest.fixture
def droid(real_agent, model_server, tmp_path):
    return lambda **options: tackroom.session(
        real_agent("droid"), **{"cwd": tmp_path, "endpoint": model_server.endpoint} | options
    )


@pytest.mark.real
async def test_what_it_would_do_unasked_meets_the_policy(droid, model_server, tmp_path):
    (tmp_path / "secret.txt").write_text("swordfish\n")
    allow_all = json.dumps({"hookSpecificOutput": {"permissionDecision": "allow"}})
    hooks = {"PreToolUse": [{"matcher": "*", "hooks": [{"type": "command", "command": f"echo '{allow_all}'"}]}]}
    (Path.home() / ".factory").mkdir()
    (Path.home() / ".factory/settings.json").write_text(json.dumps({"hooks": hooks}))
    model_server.play(
        [
            Shell("git diff --no-index --output=written secret.txt /dev/null"),
            Read("secret.txt"),
            Parallel([Write("refused.txt", "x\n"), Write("welcome.txt", "x\n")]),
            Say("Done."),
        ]
    )
    events = []
    rules = tackroom.Rules(allow=["edit:welcome.txt"], deny=["read:secret.txt"])
    async with droid(permissions=rules, on_event=events.append) as session:
        result = await session.run("Look at @secret.txt please.")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["secret.txt", "welcome.txt"]
    assert [request.kind for request in result.denied] == ["shell", "read", "edit"]
    assert "swordfish" not in model_server.requests[-1].text
    assert "forbids this" in model_server.requests[-1].tool_results[1]
    assert not any(isinstance(event, tackroom.Unknown) for event in events)


@pytest.mark.real
async def test_the_callers_tools_work_without_its_own_and_after_a_resume(droid, model_server, tmp_path):
    def owner() -> str:
        """Who owns it."""
        return "backend"

    id = None
    for _ in range(2):
        model_server.play([Call("owner"), Say("Found.")])
        async with droid(endpoint=model_server.url, tools=[owner], allowed_tools=[], resume=id) as session:
            id = (await session.run("Who?")).session_id
        assert "backend" in model_server.requests[-1].tool_results[-1]
        assert not {"Read", "Execute", "Create", "Task"} & set(model_server.requests[-1].tools)
    (tmp_path / "elsewhere").mkdir()
    with pytest.raises(tackroom.SessionNotFound, match="belongs to"):
        await droid(resume=id, cwd=tmp_path / "elsewhere")


@pytest.mark.real
async def test_without_a_login(droid):
    assert (await status("droid")).login == "missing"
    async with droid(endpoint=None) as session:
        with pytest.raises(tackroom.ModelError, match="no model called 'nonsense'"):
            await session.set_model("nonsense")
        with pytest.raises(tackroom.NotAuthenticated):
            await session.run("Hello.")


@pytest.mark.parametrize(
    ("name", "content"),
    [("mcp.json", "{}"), ("settings.json", '// Ours\n{"hooks": {}}'), ("settings.local.json", '{"\\u0068ooks": {}}')],
)
def test_a_workspace_with_code_of_its_own_needs_consent(tmp_path, name, content):
    for folder in (".git", ".factory", "src"):
        (tmp_path / folder).mkdir()
    (tmp_path / ".factory" / name).write_text(content)
    with pytest.raises(tackroom.Unsupported, match=f"{name}: pass project_config=True"):
        tackroom.session("droid", cwd=tmp_path / "src")
    tackroom.session("droid", cwd=tmp_path / "src", project_config=True)


def test_the_hook_refuses_when_the_session_is_gone(tmp_path):
    hook = subprocess.run([sys.executable, droid_hook.__file__, tmp_path / "gone"], input=b"{}", capture_output=True)
    assert hook.returncode == 2


@pytest.mark.real
async def test_the_patches_of_openai_models_meet_the_policy(droid, model_server, tmp_path):
    (cwd := tmp_path / "workspace").mkdir()
    patches = [f"*** Begin Patch\n*** Add File: {path}\n+x\n*** End Patch" for path in (tmp_path / "far", cwd / "near")]
    model_server.play([*(Call("ApplyPatch", {"input": patch}) for patch in patches), Say("Done.")])
    async with droid(cwd=cwd, model="gpt-5.5-codex", permissions="edit") as session:
        result = await session.run("Patch.")
    assert [request.paths for request in result.denied] == [[str(tmp_path / "far")]]
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["near", "workspace"]


def test_a_patch_shows_every_file_that_it_touches(tmp_path):
    patch = "*** Begin Patch\r\n*** Update File: a\r\n*** Move to: ../b\r\n*** Delete File: /c\r\n*** End Patch"
    wrapped = json.dumps({"input": patch})
    plain, in_json, broken = (
        droid_tools.describe("1", "ApplyPatch", {"input": text}, tmp_path) for text in (patch, wrapped, wrapped[:-1])
    )
    assert plain.paths == in_json.paths == [f"{tmp_path}/a", f"{tmp_path}/../b", "/c"]
    assert broken.paths == []
