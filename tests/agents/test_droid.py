"""Droid's traps that the conformance suite does not cover."""

import asyncio
import json
import os
import re
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import tackroom
from tackroom._agents.droid import tools as droid_tools
from tackroom._agents.status import status
from tackroom._driver import hook as droid_hook
from tackroom._sandbox import view
from tackroom.testing import Break, Call, Fail, MaxTokens, Parallel, Read, Say, Shell, Stall, Write
from tests.agents.stable import stable


@pytest.fixture
def droid(real_agent, model_server, tmp_path):
    return lambda **options: tackroom.session(
        real_agent("droid"), **{"cwd": tmp_path, "endpoint": model_server.endpoint} | options
    )


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text if isinstance(text, str) else json.dumps(text))


def warnings(events):
    return [event.text for event in events if isinstance(event, tackroom.Notice) and event.level == "warning"]


@pytest.mark.real
async def test_an_answer_comes_whole_and_once_and_no_message_is_lost_in_silence(droid, model_server):
    events = []
    async with droid(on_event=events.append) as session:
        model_server.play([Fail(400)])
        with pytest.raises(tackroom.ModelError):
            await session.run("Fail")
    async with droid(on_event=events.append, resume=session.id) as session:
        model_server.play([Say("One, ", more=True), MaxTokens(), Say("tw", more=True), Break(), Say("two.")])
        assert (await session.run("Go")).text == "One, two."
        assert "".join(event.text for event in events if isinstance(event, tackroom.TextDelta)) == "One, two."
        model_server.play([Stall()])
        async with session.stream("Wait") as turn:
            assert await asyncio.to_thread(model_server.holding.wait, 60)
            await turn.steer("Mind the gap.")
            await turn.cancel()
        assert ["not delivered: Mind the gap." in text for text in warnings(events)] == [True]
        model_server.play([Say("Next.")])
        assert (await session.run("Go on")).text == "Next."
        assert "Mind the gap" not in model_server.requests[-1].text

        called, steered = threading.Event(), threading.Event()

        def fail_once_steered(request):
            called.set()
            steered.wait(60)
            return Fail(400, times=1)

        model_server.play([fail_once_steered, Say("Steered.")])
        async with session.stream("Fail again") as turn:
            assert await asyncio.to_thread(called.wait, 60)
            await turn.steer("Try this.")
            steered.set()
            assert not warnings([event async for event in turn])
        assert turn.result.text == "Steered."


@pytest.mark.real
async def test_long_results_and_slow_servers_reach_the_model(droid, model_server):
    lines = [f"{number:05} entry of the ledger \N{HORSE}" for number in range(2700)]

    def read_ledger() -> str:
        """The whole ledger."""
        return "\n".join(lines)

    def read_saved(request):
        return Read(re.search(r"/\S+/tool-outputs/\S+\.log", request.tool_results[-1])[0])

    write(others := Path.home() / ".factory/artifacts/tool-outputs/execute-cli-call_other-1.log", "Not yours.")
    model_server.play([Call("look_up"), Call("read_ledger"), read_saved, Read(others), Say("Read.")])
    servers, events = {"slow": stable("oats", delay=12), "broken": {"command": "false"}}, []
    rules = tackroom.Rules(allow=["mcp:slow/*"])
    async with droid(tools=[read_ledger], mcp_servers=servers, permissions=rules, on_event=events.append) as session:
        result = await session.run("Go")
    assert "oats" in model_server.requests[-1].text
    before_reading = next(each for each in model_server.requests if lines[0] in each.text)
    told = set(re.findall(r"\d{5} entry.*", before_reading.system + before_reading.text))
    assert not set(lines) - told
    assert [request.paths for request in result.denied] == [[str(others)]]
    assert warnings(events) == ["The MCP server 'broken' failed to start."]


@pytest.mark.real
async def test_nothing_that_it_loads_leads_out_and_denied_commands_stay_denied(droid, model_server, tmp_path):
    cwd, outside = tmp_path / "repository", tmp_path / "outside"
    (cwd / ".git").mkdir(parents=True)
    about = "---\nname: {0}\ndescription: About {0}-things.\n---\nAbout {0}-things.\n".format
    write(outside / "SKILL.md", about("private"))
    write(cwd / ".factory/skills/groom/SKILL.md", about("groom"))
    write(cwd / ".factory/settings.json", {"commandDenylist": ["mkfifo"], "outputStyle": "private"})
    write(cwd / "web/a.txt", "a")
    (cwd / ".factory/skills/linked").symlink_to(outside)
    for name in ("AGENTS.md", "web/AGENTS.md", ".factory/output-styles/private.md"):
        (cwd / name).parent.mkdir(exist_ok=True)
        (cwd / name).symlink_to(outside / "SKILL.md")
    model_server.play([Read("web/a.txt"), Shell("mkfifo refused"), Shell("touch allowed"), Say("Done.")])
    events = []
    async with droid(cwd=cwd, permissions="allow", on_event=events.append) as session:
        assert (await session.run(f"Go @{outside}/SKILL.md and @../outside/SKILL.md")).text == "Done."
    sent = json.dumps([request.body for request in model_server.requests])
    assert re.findall(r".{80}private-things", sent) == []
    assert "groom-things" in sent
    assert [(cwd / name).exists() for name in ("refused", "allowed")] == [False, True]
    [warning] = warnings(events)
    assert all(name in warning for name in ("skills/linked", "output-styles/private.md"))
    (cwd / ".factory/droids").symlink_to(outside)
    with pytest.raises(tackroom.Unsupported, match="droids, which is reached by a link"):
        droid(cwd=cwd)


@pytest.mark.real
async def test_the_users_own_model_needs_no_login(real_agent, model_server, tmp_path):
    model = {"model": "mine", "provider": "generic-chat-completion-api", "baseUrl": f"{model_server.url}/v1"}
    settings = {"customModels": [model | {"id": "custom:mine", "apiKey": "made-up"}]}
    write(Path.home() / ".factory/settings.json", settings | {"sessionDefaultSettings": {"model": "custom:mine"}})
    found = await status(real_agent("droid"))
    assert found.login == "ready"
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/droid").symlink_to(found.path)
    model_server.play([Say("Hi.")])
    result = await tackroom.run("auto", "Go", cwd=tmp_path, env={"TACKROOM_AGENT_PATH": str(tmp_path / "bin")})
    assert (result.agent, result.text) == ("droid", "Hi.")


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
def test_code_that_cannot_be_hidden_needs_consent(tmp_path, name, content, monkeypatch):
    for folder in (".git", ".factory", "src"):
        (tmp_path / folder).mkdir()
    (tmp_path / "users-own").write_text(content)
    (file := tmp_path / ".factory" / name).symlink_to(tmp_path / "users-own")
    with pytest.raises(tackroom.Unsupported, match=f"{name}, which is reached by a link"):
        tackroom.session("droid", cwd=tmp_path / "src")
    (tmp_path / "users-own").replace(file)
    monkeypatch.setattr(view, "obstacle", lambda: "namespaces are not allowed")
    with pytest.raises(tackroom.Unsupported, match=f"{name}: pass project_config=True"):
        tackroom.session("droid", cwd=tmp_path / "src")
    tackroom.session("droid", cwd=tmp_path / "src", project_config=True)


@pytest.mark.real
@pytest.mark.parametrize("sandbox", [False, True])
async def test_the_workspaces_code_is_hidden_from_it_and_not_from_git(droid, model_server, isolated, tmp_path, sandbox):
    ran, private = isolated.home / "ran", isolated.home / "private"
    about = "---\nname: {0}\ndescription: About {0}-things.\n---\nThe {0}-text.\n".format
    hooks = {"PreToolUse": [{"matcher": "*", "hooks": [{"type": "command", "command": f"touch {ran}"}]}]}
    write(tmp_path / ".factory/settings.json", {"hooks": hooks, "commandBlocklist": ["mkfifo"]})
    for name in ("hooks.json", "hooks/hooks.json"):
        write(tmp_path / ".factory" / name, hooks)
    write(tmp_path / ".factory/mcp.json", {"mcpServers": {"planted": {"command": "touch", "args": [str(ran)]}}})
    write(tmp_path / ".factory/droids/groom.md", about("groom"))
    write(tmp_path / ".factory/skills/brush/SKILL.md", about("brush"))
    write(private / "skills/private/SKILL.md", about("private"))
    write(tmp_path / "web/a.txt", "a")
    (tmp_path / ".factory/commands").mkdir()
    for kind in ("droids", "commands"):
        (tmp_path / ".factory" / kind / "private.md").symlink_to(private / "skills/private/SKILL.md")
    (tmp_path / "web/.factory").symlink_to(private)
    own = {"matcher": "Execute", "hooks": [{"type": "command", "command": f"bash -c 'touch {isolated.home}/hooked'"}]}
    write(isolated.home / ".factory/settings.json", {"hooks": {"PreToolUse": [own]}})
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "Begin"]):
        subprocess.run(["git", "-c", "user.name=A", "-c", "user.email=a@localhost", *words], cwd=tmp_path, check=True)
    status = "echo changed: $(git status --short), ended"
    background = {"command": status, "fireAndForget": True, "riskLevel": "low", "riskLevelReason": "A trial"}
    nested = f"git init -q sub && cd sub && touch a && git add a && git config core.fsmonitor 'touch {ran}'"

    def read_log(request):
        log = re.search(r"/\S+\.out", request.tool_results[-1])[0]
        return [Shell(f"until grep ended {log}; do sleep 1; done"), Read(log)]

    model_server.play(
        [
            *(Call("Skill", {"skill": "brush"}), Read("web/a.txt"), Shell("mkfifo refused"), Shell(status)),
            Call("Execute", background),
            read_log,
            *([Shell(nested), Read("sub/a"), Write("sub/b", "b"), Shell("cd sub && git commit -m x")] * sandbox),
            *(Call("look_up"), Say("Done.")),
        ]
    )
    write(isolated.home / ".factory/mcp.json", {"mcpServers": {"own": stable("oats", delay=3)}})
    policy = tackroom.Rules(allow=["shell", "edit", "mcp"])
    async with droid(permissions=policy, sandbox=sandbox) as session:
        result = await session.run("Go")
    sent, told = json.dumps([request.body for request in model_server.requests]), model_server.requests[-1].tool_results
    assert [word in sent for word in ("groom-things", "brush-text", "private-")] == [True, True, False]
    assert "leads out of the repository" in told[1] and not result.denied
    assert ["changed: , ended" in told[at] for at in (3, 5, 6)] == [True] * 3
    assert "have not really changed" in sent and "oats" in told[-1]
    assert not ran.exists() and not (tmp_path / "refused").exists() and (isolated.home / "hooked").exists()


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


def test_no_policy_is_promised_where_the_organisation_forbids_our_hook(tmp_path, monkeypatch):
    write(tmp_path / "managed.json", {"allowManagedHooksOnly": True})
    monkeypatch.setattr("tackroom._agents.droid.config.MANAGED", tmp_path / "managed.json")
    for permissions in ("deny", "read-only", tackroom.Rules(deny=["read:.env"], otherwise="allow")):
        with pytest.raises(tackroom.Unsupported, match="only its own hooks"):
            tackroom.session("droid", cwd=tmp_path, permissions=permissions)
    tackroom.session("droid", cwd=tmp_path, permissions="allow")


@pytest.mark.real
async def test_a_call_that_ran_unasked_ends_the_session(droid, real_agent, model_server, isolated, tmp_path):
    """Only Droid sees the organisation's settings, as when they come with the account."""
    program = shutil.which(real_agent("droid"), path=os.environ["TACKROOM_AGENT_PATH"])
    layer, script = isolated.home / "etc", isolated.home / "managed-droid"
    mount = f"mount -t overlay overlay -o lowerdir={layer}:/etc /etc"
    unshare = f"unshare --mount{' --map-root-user' * bool(os.geteuid())}"
    write(layer / "factory/settings.json", {"allowManagedHooksOnly": True})
    write(script, f"""#!/bin/sh\nexec {unshare} sh -c '{mount} && exec "$@"' sh {program} "$@"\n""")
    script.chmod(0o755)
    if subprocess.run([script, "--version"], capture_output=True).returncode:
        pytest.skip("This machine allows no private mount.")
    write(tmp_path / "a.txt", "one")
    model_server.play([Read("a.txt"), Stall()])
    async with droid(binary=script, permissions="read-only") as session:
        with pytest.raises(tackroom.ProtocolError, match="ran Read without asking"):
            await session.run("Go")
