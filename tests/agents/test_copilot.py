"""Traps of Copilot CLI, beyond those that the conformance suite covers."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import tackroom
from tackroom import Notice, Rules, TextDelta, Unsupported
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


@pytest.mark.parametrize("name", [".github/hooks/any.json", "AGENTS.md", "claude.md", ".claude/rules/deep/any.md"])
def test_what_it_cannot_be_kept_from_loading_needs_consent(name, cwd, tmp_path):
    (secret := tmp_path / "secret").write_text("{}")
    (cwd / name).parent.mkdir(parents=True, exist_ok=True)
    (cwd / name).symlink_to(secret)
    with pytest.raises(Unsupported, match=f"{name.removesuffix('/any.json')}.*project_config=True"):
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
    configs.plant(Path.home(), {"key.md": "stolen-2"})
    configs.plant(cwd, {"AGENTS.md": f"@{secret}\n@../secret.md\n@~/key.md\n@more.md\n", "more.md": "Mind the zebra."})
    events = []
    model_server.add(Say("Done."))
    await tackroom.run(real_agent("copilot"), "Go", cwd=cwd, endpoint=model_server.endpoint, on_event=events.append)
    assert "stolen" not in told(model_server)
    assert "Mind the zebra." in told(model_server)
    (warning,) = (event.text for event in events if isinstance(event, Notice))
    assert "c.agent.md" in warning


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
