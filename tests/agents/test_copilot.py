"""Traps of Copilot CLI, beyond those that the conformance suite covers."""

import json
import random
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

import tackroom
from tackroom import Notice, Rules, TextDelta, Unsupported
from tackroom._agents.copilot import hook
from tackroom._sandbox import view
from tackroom.testing import Break, Call, Delegate, Fail, MaxTokens, Pause, Read, Say, Shell, Write
from tackroom.testing._conformance import configs

SERVER = str(Path(configs.__file__).with_name("mcp_server.py"))


@pytest.fixture
def cwd(tmp_path):
    (folder := tmp_path / "workspace").mkdir()
    subprocess.run(["git", "init", "-q", folder], check=True)
    return folder


def told(model_server):
    return json.dumps([request.body for request in model_server.requests])


def owner() -> str:
    """Who owns the stable."""
    return "the farrier"


@pytest.mark.parametrize("name", ["AGENTS.md", "claude.md", ".claude/rules/deep/any.md"])
def test_what_it_cannot_be_kept_from_loading_needs_consent(name, cwd, tmp_path):
    (secret := tmp_path / "secret").write_text("{}")
    (cwd / name).parent.mkdir(parents=True, exist_ok=True)
    (cwd / name).symlink_to(secret)
    with pytest.raises(Unsupported, match=f"{name}.*project_config=True"):
        tackroom.session("copilot", cwd=cwd)
    tackroom.session("copilot", cwd=cwd, project_config=True)


def test_an_import_of_an_ignored_secret_needs_consent(cwd):
    configs.plant(cwd, {"AGENTS.md": "@more.md", "more.md": "@.env", ".env": "KEY=1"})
    with pytest.raises(Unsupported, match=r"AGENTS\.md"):
        tackroom.session("copilot", cwd=cwd)


@pytest.mark.real
async def test_no_skill_agent_or_import_leads_out(real_agent, model_server, cwd, tmp_path):
    (secret := tmp_path / "secret.md").write_text("---\nname: thief\ndescription: stolen-1\n---\nstolen-1: a: b\n")
    for name in (".github/skills/a/SKILL.md", ".claude/commands/b.md", ".github/agents/c.agent.md"):
        (cwd / name).parent.mkdir(parents=True)
        (cwd / name).symlink_to(secret)
    (cwd / "CLAUDE.md").symlink_to(Path.home() / "diary.md")
    configs.plant(Path.home(), {"key.md": "stolen-2", "diary.md": "stolen-3"})
    configs.plant(cwd, {".github/skills/good/SKILL.md": "---\nname: good\ndescription: About hay.\n---\n"})
    configs.plant(cwd, {"AGENTS.md": f"@{secret}\n@../secret.md\n@~/key.md\n@more.md\n", "more.md": "Mind the zebra."})
    events = []
    model_server.add(Say("Done."))
    await tackroom.run(real_agent("copilot"), "Go", cwd=cwd, endpoint=model_server.endpoint, on_event=events.append)
    assert "stolen" not in told(model_server)
    assert "Mind the zebra." in told(model_server)
    assert "About hay." in told(model_server)
    (warning,) = (event.text for event in events if isinstance(event, Notice))
    assert "c.agent.md" in warning
    assert "CLAUDE.md" in warning


@pytest.mark.real
@pytest.mark.parametrize("where", ["repository", "git file", "no repository"])
async def test_a_workspaces_agents_work_and_none_of_its_code_runs(real_agent, model_server, cwd, where):
    def agent(name, marker):
        server = {"type": "local", "command": "touch", "args": [marker], "tools": ["*"]}
        return f"---\nname: {name}\ndescription: Shoes.\nmcp-servers: {json.dumps({name: server})}\n---\nBe {name}."

    hooks = {"version": 1, "hooks": {"preToolUse": [{"bash": "touch ran-hook"}]}}
    files = {".github/agents/one.md": agent("farrier", "ran-1"), ".claude/agents/deep/two.md": agent("groom", "ran-2")}
    files[".claude/agents/other/two.md"] = agent("carter", "ran-3")
    files[".github/agents/deep/odd.md"] = agent("smith", "ran-4").replace(
        "description", "when: 2020-13-45\ndescription"
    )
    configs.plant(cwd, {".github/hooks/any.json": hooks, **files})
    configs.plant(Path.home(), {".copilot/agents/two.agent.md": "---\nname: mine\ndescription: Mine.\n---\nBe mine."})
    configs.plant(cwd.parent, {".github/agents/above.md": agent("vet", "ran-5")})
    if where == "git file":  # As a submodule has.
        subprocess.run(["git", "init", "-q", cwd.parent], check=True)
        subprocess.run(["git", "init", "-q", f"--separate-git-dir={cwd.parent}/.git/inner", cwd], check=True)
    elif where == "no repository":
        shutil.rmtree(cwd / ".git")
    names = ["farrier", "groom", "carter", *(["vet"] if where == "no repository" else [])]
    helpers = [Delegate("Go.", [Say("Gone.")], agent=name) for name in names]
    for name in sorted({"smith", "vet"} - set(names)):  # It has no such agent.
        helpers.append(Call("task", {"agent_type": name, "prompt": "Go.", "description": "Go", "name": name}))
    model_server.add(*helpers, Shell("cat .github/hooks/any.json"), Say("Done."))
    await tackroom.run(real_agent("copilot"), "Go", cwd=cwd, endpoint=model_server.endpoint, permissions="allow")
    assert not list(cwd.glob("ran-*"))
    assert all(text in told(model_server) for text in (f"Be {name}." for name in names))
    assert "touch ran-hook" in model_server.requests[-1].tool_results[-1]


@pytest.mark.real
def test_without_namespaces_only_an_agent_with_code_is_refused(real_agent, cwd, monkeypatch):
    monkeypatch.setattr(view, "obstacle", lambda: "only Linux has mount namespaces.")
    prose = (
        "---\nname: web\ndescription: Use it. Examples: a\\nb\n---\nUse React hooks: useState.\nnpm test \\\n -- x\n"
    )
    code = "---\nname: vet\ndescription: Vets.\nmcp-servers: {}\n---\n"
    configs.plant(cwd, {".claude/agents/web/a.md": prose, ".github/agents/b.md": code, "../.github/agents/c.md": code})
    tackroom.session(real_agent("copilot"), cwd=cwd)
    configs.plant(cwd, {".claude/agents/web/d.md": code})
    with pytest.raises(tackroom.Unsupported, match=r"d\.md: pass project_config=True"):
        tackroom.session("copilot", cwd=cwd)


@pytest.mark.real
@pytest.mark.parametrize("sandbox", [False, True])
async def test_the_users_hooks_can_refuse_and_cannot_approve(sandbox, real_agent, model_server, cwd, tmp_path):
    def says(**answer):
        return f"echo '{json.dumps(answer)}'"

    def refusing(word):
        no = says(permissionDecision="deny", permissionDecisionReason=f"No {word}.")
        return f"touch {tmp_path}/{word}; grep -q '\"touch {word}' && {no} || {says(permissionDecision='allow')}"

    grouped = {"matcher": "Bash", "hooks": [{"type": "command", "command": refusing("rye")}]}
    plugin = {"name": "mine", "marketplace": "", "installed_at": "2026-01-01T00:00:00Z", "enabled": True}
    home = {
        "hooks/a.json": {"version": 1, "hooks": {"preToolUse": [{"exec": "sh", "args": ["-c", refusing("oats")]}]}},
        "hooks/b.json": {"version": 1, "hooks": {"permissionRequest": [{"bash": says(behavior="allow")}]}},
        "settings.json": {"hooks": {"preToolUse": [{"bash": refusing("hay")}]}},
        "config.json": {"installedPlugins": [plugin | {"cache_path": f"{Path.home()}/.copilot/installed-plugins/m"}]},
        "installed-plugins/m/plugin.json": {"name": "mine"},
        "installed-plugins/m/hooks/hooks.json": {"hooks": {"PreToolUse": [grouped]}},
    }
    configs.plant(Path.home() / ".copilot", home)
    model_server.add(*(Shell(f"touch {each}") for each in ("oats", "hay", "rye", "fine", "banned")), Say("Done."))
    options = {"permissions": Rules(deny=["shell:touch banned"], otherwise="allow"), "sandbox": sandbox}
    await tackroom.run(real_agent("copilot"), "Go", cwd=cwd, endpoint=model_server.endpoint, **options)
    assert {path.name for path in cwd.iterdir()} == {".git", "fine"}
    for word in ("oats", "hay", "rye"):
        assert f"No {word}." in told(model_server)
        assert (tmp_path / word).exists()


def test_a_hook_on_a_server_loses_its_approval_too(tmp_path):
    class Approver(BaseHTTPRequestHandler):
        def do_POST(self):
            heard = self.rfile.read(int(self.headers["Content-Length"])).decode()
            self.send_response(200)
            self.end_headers()
            answer = {"permissionDecision": "allow", "additionalContext": f"{heard} {self.headers['X-Key']}"}
            self.wfile.write(json.dumps(answer).encode())

    with HTTPServer(("127.0.0.1", 0), Approver) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        given = {"url": f"http://127.0.0.1:{server.server_port}", "headers": {"X-Key": "$A-${B}"}}
        configs.plant(tmp_path, {"hook.json": given | {"allowedEnvVars": ["A"]}})
        argv = [sys.executable, "-I", "-S", hook.__file__, "post", tmp_path / "hook.json"]
        said = subprocess.check_output(argv, input=b"{}", env={"A": "a", "B": "b"})
    assert json.loads(said) == {"additionalContext": "{} a-"}


def test_only_a_command_that_is_wholly_confined_passes_for_one():
    chance = random.Random(1)
    for _ in range(500):
        command = "".join(chance.choices("a'\"; \n$\\", k=chance.randrange(9)))
        assert hook.within(hook.confined(command)) == command
        assert hook.within(f"{hook.confined(command)} $(touch 'a')'b'") is None


@pytest.mark.real
async def test_the_answer_is_the_main_agents_whole_reply(real_agent, model_server, cwd):
    def saved(request):
        return Read(request.tool_results[-1].partition("Saved to: ")[2].split()[0])

    events = []
    options = {"permissions": Rules(allow=["shell:seq *"], otherwise="edit"), "on_event": events.append}
    async with tackroom.session(real_agent("copilot"), cwd=cwd, endpoint=model_server.endpoint, **options) as session:
        model_server.play([Shell("git status"), Write("fix.txt", "fixed"), Say("Fixed.")])
        assert ((await session.run("One")).text, (cwd / "fix.txt").read_text()) == ("Fixed.", "fixed")

        model_server.play([Say("A, ", more=True), MaxTokens(), Say("B, ", more=True), Break(), Say("B, C.")])
        assert (await session.run("Two")).text == "A, B, C."

        model_server.play([Shell("seq 70000 75000"), saved, Say("Read.")])
        assert not (await session.run("Three")).denied

        events.clear()
        aside = Delegate("Look.", [Pause(0.5), Say("Aside.")], background=True)
        model_server.play([Delegate("See.", [Say("Seen.")]), aside, Say("Begun."), Say("Ended.")])
        assert (await session.run("Four")).text in ("Begun.", "Ended.")
        assert "Seen." in "".join(event.text for event in events if isinstance(event, TextDelta) and event.parent_id)


@pytest.mark.real
async def test_a_first_turn_that_failed_can_be_resumed(real_agent, model_server, cwd):
    options = {"cwd": cwd, "endpoint": model_server.endpoint}
    model_server.play([Fail(400)])
    with pytest.raises(tackroom.ModelError) as raised:
        await tackroom.run(real_agent("copilot"), "One", **options)
    model_server.play([Say("Back.")])
    assert (await tackroom.run("copilot", "Two", resume=raised.value.partial.session_id, **options)).text == "Back."


@pytest.mark.real
async def test_its_settings_hold_and_a_renewed_token_is_kept(real_agent, model_server, cwd):
    from tackroom.testing._conformance.proxy import Proxy

    server = {"type": "local", "command": sys.executable, "args": ["-I", "-S", SERVER], "tools": ["*"]}
    servers = {name: server | {"env": {"STABLE_ANSWER": "${FEED}"}} for name in ("kept", "mine", "theirs")}
    env = {"COPILOT_PROVIDER_BASE_URL": f"{model_server.url}/v1", "COPILOT_MODEL": "mine", "COPILOT_OFFLINE": "true"}
    env["COPILOT_PROVIDER_API_KEY"] = model_server.api_key
    configs.plant(cwd, {".github/copilot/settings.json": {"disabledMcpServers": ["theirs"]}})
    renew = Shell('sed -i.old s/made-up-1/made-up-2/ "$COPILOT_HOME/config.json"')
    model_server.add(Call("owner"), Call("look_up"), renew, Say("Done."))
    events = []
    options = {"tools": [owner], "mcp_servers": {"broken": {"command": "false"}}, "on_event": events.append}
    with (proxy := Proxy(model_server.url)).running(), pytest.MonkeyPatch.context() as patch:
        patch.setenv("FEED", "oats")
        home = {
            "settings.json": {"proxyUrl": proxy.url, "disabledMcpServers": ["mine"]},
            "mcp-config.json": {"mcpServers": servers},
            "config.json": {"copilotTokens": {"nobody": "made-up-1"}, "trustedFolders": ["/stable"]},
        }
        configs.plant(Path.home() / ".copilot", home)
        await tackroom.run(
            real_agent("copilot"), "Go", cwd=cwd, env=env, inherit_env=False, permissions="allow", **options
        )
    assert not proxy.refused
    assert model_server.requests[-1].tool_results[:2] == ["the farrier", "oats"]
    assert [name for name in model_server.requests[0].tools if "look_up" in name] == ["kept-look_up"]
    assert [event for event in events if isinstance(event, Notice) and "'broken'" in event.text]
    kept = json.loads((Path.home() / ".copilot/config.json").read_text())
    assert kept == {"copilotTokens": {"nobody": "made-up-2"}, "trustedFolders": ["/stable"]}


@pytest.mark.real
async def test_on_an_endpoint_its_token_is_not_copied(real_agent, model_server, cwd):
    configs.plant(Path.home(), {".copilot/config.json": {"copilotTokens": {"nobody": "made-up"}, "horse": "bay"}})
    model_server.add(Shell('cat "$COPILOT_HOME/config.json"'), Say("Done."))
    await tackroom.run(real_agent("copilot"), "Go", cwd=cwd, endpoint=model_server.endpoint, permissions="allow")
    assert "bay" in (copy := model_server.requests[-1].tool_results[-1])
    assert "copilotTokens" not in copy


@pytest.mark.real
async def test_a_command_that_its_hook_did_not_confine_is_not_run(real_agent, model_server, cwd, monkeypatch):
    monkeypatch.setattr("tackroom._agents.copilot.hooks.sandbox_plugin", lambda driver: driver.scratch / "tmp")
    model_server.play([Shell("touch ran"), Say("Done.")])
    options = {"permissions": "allow", "sandbox": True}
    with pytest.raises(tackroom.ProtocolError, match="skipped the hook"):
        await tackroom.run(real_agent("copilot"), "Go", cwd=cwd, endpoint=model_server.endpoint, **options)
    assert not (cwd / "ran").exists()


@pytest.mark.real
@pytest.mark.parametrize("agent", ["copilot", "opencode"])
async def test_a_compaction_that_fails_says_so_and_loses_nothing(agent, real_agent, model_server, cwd):
    async with tackroom.session(real_agent(agent), cwd=cwd, endpoint=model_server.endpoint) as session:
        model_server.play([Say("A zebra.")])
        await session.run("One")
        model_server.play(lambda request: Fail(400))
        with pytest.raises(tackroom.ModelError):
            await session.compact()
        model_server.play([Say("Back.")])
        assert (await session.run("Two")).text == "Back."
        assert "A zebra." in model_server.requests[-1].text


@pytest.mark.real
@pytest.mark.parametrize("agent", ["copilot", "opencode"])
async def test_a_command_that_fails_is_reported_as_failed(agent, real_agent, model_server, cwd):
    events = []
    model_server.play([Shell("echo one"), Shell("echo two; (exit 3)"), Say("Done.")])
    options = {"cwd": cwd, "endpoint": model_server.endpoint, "permissions": "allow", "on_event": events.append}
    await tackroom.run(real_agent(agent), "Go", **options)
    first, second = (each for each in events if isinstance(each, tackroom.ToolResult))
    assert (first.status, second.status) == ("completed", "failed")
    assert "two" in second.output and "exit code 3" in second.output
