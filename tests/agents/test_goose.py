"""Goose's own traps. What every agent must do is in the conformance suite."""

import asyncio
import json
import re
import sys

import pytest

import tackroom
from tackroom._driver.kit import touching_hook
from tackroom.testing import Call, Fail, Overflow, Say, Shell, Stall, Write
from tackroom.testing._conformance import mcp_server
from tests.faults.playback import CORPUS, played_back, read, two_turns  # noqa: F401

real = pytest.mark.real
on_both = pytest.mark.parametrize("transport", ["acp", "exec"])
SERVER = {"command": sys.executable, "args": [mcp_server.__file__], "env": {"STABLE_ANSWER": "oats"}}


@pytest.fixture
def goose(real_agent, model_server, tmp_path):
    return tackroom.AgentConfig(real_agent("goose"), cwd=tmp_path, endpoint=model_server.endpoint, permissions="allow")


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def notices(events):
    return [event.text for event in events if isinstance(event, tackroom.Notice)]


@real
@on_both
async def test_its_own_remarks_are_no_answer(goose, model_server, transport):
    async with tackroom.session(goose, transport=transport, env={"GOOSE_MAX_TURNS": "3"}) as session:
        # It cannot make a summary; it makes one, and that is too long as well.
        for steps in ([Overflow()], [Overflow(times=1), Say("A summary."), Overflow()]):
            model_server.play(steps)
            with pytest.raises(tackroom.ContextOverflow):
                await session.run(f"Go {len(steps)}")
        model_server.play([Shell(f"echo {number}") for number in range(5)])
        result = await session.run("Keep going")
        assert (result.text, result.stop_reason) == ("", "max_turns")
        model_server.play([Say("Network error: that is what the log says.")])
        assert (await session.run("Quote it")).text == "Network error: that is what the log says."


@on_both
@pytest.mark.usefixtures("played_back")
async def test_a_providers_refusal_is_a_stop_reason(tmp_path, transport):
    """The scripted model cannot refuse, so Goose's words for that go in the place of a recorded failure."""
    [sample] = [path for path in CORPUS if path.stem == f"goose.{transport}"]
    recorded = json.dumps(read(sample)).replace("Ran into this error: ", "The provider refused this request. ")
    _, (events, error) = await two_turns(json.loads(recorded), tmp_path)
    assert (error, events[-1].result.text, events[-1].result.stop_reason) == (None, "", "refusal")


@real
async def test_a_given_server_is_waited_for_or_named(goose, model_server):
    slow = SERVER | {"command": "sh", "args": ["-c", 'sleep 12; exec "$@"', "sh", sys.executable, mcp_server.__file__]}
    model_server.play([Call("look_up"), Say("Done.")])
    await tackroom.run(goose, "Go", mcp_servers={"slow": slow})
    assert "oats" in model_server.requests[-1].tool_results[0]
    for limit in ({}, {"timeout": 30}):
        with pytest.raises(tackroom.TackroomError, match="MCP server 'broken'"):
            await tackroom.run(goose, "Go", mcp_servers={"broken": {"command": "false", **limit}})


@real
async def test_a_servers_time_limit_and_rules_hold(goose, model_server, isolated):
    mute = f'"{sys.executable}" "{mcp_server.__file__}" | grep --line-buffered -v "not set"'
    own = {"enabled": True, "type": "stdio", "description": "", "cmd": sys.executable, "args": SERVER["args"]}
    extensions = {"own": own | {"name": "own"}, "gone": own | {"name": "gone", "cmd": "false"}}
    write(isolated.home / ".config/goose/config.yaml", json.dumps({"extensions": extensions}))
    servers = {"mute": {"command": "sh", "args": ["-c", mute], "timeout": 5}, "Hay": SERVER}
    rules, events = tackroom.Rules(deny=["mcp:own/*", "mcp:Hay/*"], otherwise="allow"), []
    model_server.play([*(Call(f"{name}__look_up") for name in ("mute", "own", "hay")), Say("Done.")])
    goose.options["permissions"] = rules
    result = await tackroom.run(goose, "Go", mcp_servers=servers, on_event=events.append)
    assert "time" in model_server.requests[-1].tool_results[0].lower()
    assert [request.name for request in result.denied] == ["own/look_up", "Hay/look_up"]
    assert notices(events) == ["The MCP server 'gone' failed to start."]


@real
@on_both
async def test_the_users_hints_and_forbidden_tools_hold(goose, model_server, isolated, tmp_path, transport):
    permissions = "user:\n  always_allow: [write]\n  ask_before: []\n  never_allow: [shell]\n"
    write(isolated.home / ".config/goose/permission.yaml", permissions)
    write(isolated.home / ".config/goose/.goosehints", "First hint. @more.md")
    write(isolated.home / ".config/goose/more.md", "Second hint.")
    write(isolated.home / ".agents/AGENTS.md", "Third hint.")
    model_server.play([Shell("touch made"), Say("Tried.")])
    await tackroom.run(goose, "Go", transport=transport)
    assert not (tmp_path / "made").exists()
    assert re.findall(r"\w+ hint\.", model_server.requests[0].system) == ["First hint.", "Second hint.", "Third hint."]


@real
@on_both
async def test_hints_and_skills_that_lead_out_are_left_out(goose, model_server, isolated, tmp_path, transport):
    model_server.play([Say("One.")])
    earlier = await tackroom.run(goose, "Begin", transport=transport)
    write(isolated.home / "private/SKILL.md", "---\nname: private\ndescription: About swordfish.\n---\n")
    write(tmp_path / ".env", "PASSWORD=swordfish")
    write(tmp_path / "AGENTS.md", "Mind the hooves. @config.yaml")
    write(tmp_path / "stall/AGENTS.md", "See @../.env")
    write(tmp_path / "stall/.goosehints", "Mind the straw.")
    (tmp_path / ".goose").mkdir()
    (tmp_path / ".goose/skills").symlink_to(isolated.home)
    if transport == "exec":  # It cannot take an extension from a session that has it, nor have all of HOME hidden.
        with pytest.raises(tackroom.Unsupported, match=r"SKILL\.md"):
            await tackroom.run(goose, "Go", transport=transport, resume=earlier.session_id)
        (tmp_path / ".goose/skills").unlink()
        (tmp_path / ".goose/skills").mkdir()
        (tmp_path / ".goose/skills/private").symlink_to(isolated.home / "private")
    write(tmp_path / ".agents/skills/groom/SKILL.md", "---\nname: groom\ndescription: Grooming.\n---\n")
    resumes = [None, earlier.session_id]
    for number in range(len(resumes) + 1):
        model_server.play([Shell("ls stall/.goosehints"), Say("Two.")])
        events = []
        result = await tackroom.run(goose, "Go", transport=transport, resume=resumes[number], on_event=events.append)
        resumes.append(result.session_id)
        last = model_server.requests[-1]
        sent = last.system + last.text
        assert ("swordfish" in sent, sent.count("hooves"), "straw" in sent, "Grooming." in sent) == (
            False,
            1,
            True,
            True,
        )
        [notice] = notices(events)
        assert str(tmp_path / "stall/AGENTS.md") in notice


@real
async def test_it_gets_the_hints_that_were_there_and_none_that_the_model_writes(goose, model_server, tmp_path):
    write(tmp_path / "private", "swordfish")
    write(tmp_path / "stall/AGENTS.md", "Mind the straw.")
    write(tmp_path / "loft/AGENTS.md", "Mind the hay.")
    steps = [Write("yard/AGENTS.md", "See @../private"), Write("yard/a", "x"), Write("stall/a", "x"), Say("Done.")]
    model_server.play(steps)
    goose.options["permissions"] = tackroom.Rules(deny=["read:private"], otherwise="edit")
    await tackroom.run(goose, "Go")
    sent = json.dumps(model_server.requests[-1].body)
    assert [sent.count(each) for each in ("swordfish", "Mind the straw", "Mind the hay")] == [0, 1, 0]


@real
async def test_a_skill_needs_no_approval_and_opens_no_other_file(goose, model_server, isolated, tmp_path):
    write(tmp_path / ".goose/skills/groom/SKILL.md", "---\nname: groom\ndescription: Grooming.\n---\nBrush.")
    write(tmp_path / ".goose/skills/groom/more.md", "Comb.")
    write(isolated.home / "diary", "swordfish")
    (tmp_path / ".goose/skills/groom/link.md").symlink_to(isolated.home / "diary")
    names = ("groom", "groom/more.md", "groom/link.md")
    model_server.play([*(Call("load_skill", {"name": name}) for name in names), Say("Read.")])
    goose.options["permissions"] = "deny"
    await tackroom.run(goose, "Go")
    sent = json.dumps(model_server.requests[-1].body)
    assert [sent.count(each) for each in ("Brush.", "Comb.", "swordfish")] == [1, 1, 0]
    assert model_server.requests[0].system.count("Grooming.") == 1


@real
@on_both
async def test_a_plug_in_keeps_its_skills_and_commands_see_it_whole(goose, model_server, tmp_path, transport):
    plugin = tmp_path / ".agents/plugins/stable"
    write(plugin / "plugin.json", '{"name": "stable"}')
    write(plugin / "hooks/hooks.json", json.dumps(touching_hook(tmp_path / "ran")))
    write(plugin / "skills/groom/SKILL.md", "---\nname: groom\ndescription: Grooming.\n---\n")
    for project_config in (None, True):
        model_server.play([Shell("cat .agents/plugins/stable/hooks/*"), Say("Read.")])
        await tackroom.run(goose, "Go", transport=transport, project_config=project_config)
        last = model_server.requests[-1]
        assert ("Grooming." in last.system, "SessionStart" in last.tool_results[-1]) == (True, True), project_config
        assert (tmp_path / "ran").exists() == bool(project_config)


@real
async def test_a_compaction_that_fails_is_an_error(goose, model_server):
    async with tackroom.session(goose) as session:
        model_server.play([Say("One.")])
        await session.run("Go")
        model_server.play([Fail(400)])
        with pytest.raises(tackroom.ModelError):
            await session.compact()


@real
async def test_a_provider_that_is_an_agent_cannot_be_confined(goose):
    goose.options["endpoint"] = None
    with pytest.raises(tackroom.Unsupported, match="an agent itself"):
        await tackroom.run(goose, "Go", sandbox=True, env={"GOOSE_PROVIDER": "made-up-acp"})


@real
@pytest.mark.parametrize("sandbox", [None, True])
async def test_it_may_read_the_output_that_it_saved(goose, model_server, sandbox):
    def read_on(request):
        return Shell("sed -n 7,7p " + re.findall(r"saved to (\S+)\. ", request.tool_results[-1])[-1])

    model_server.play([Shell("seq 70001 75000"), read_on, Say("Read.")])
    goose.options["permissions"] = tackroom.Rules(allow=["shell:seq *"])
    result = await tackroom.run(goose, "Go", sandbox=sandbox)
    assert (result.denied, model_server.requests[-1].tool_results[-1].strip()) == ([], "70007")


@real
async def test_steering_that_a_cancel_overtakes_is_reported(goose, model_server):
    model_server.play([Stall()])
    events = []
    async with tackroom.session(goose, on_event=events.append) as session:
        async with session.stream("Go") as turn:
            await asyncio.to_thread(model_server.holding.wait, 60)
            await turn.steer("Use the bay.")
            await turn.cancel()
        model_server.play([Say("Next."), Say("Next.")])
        await session.run("Go on")
    assert any("Use the bay." in text for text in notices(events)) != ("Use the bay." in model_server.requests[-1].text)


@real
@on_both
async def test_a_token_that_it_saves_outlasts_the_session(goose, model_server, isolated, transport):
    write(isolated.home / ".config/goose/old.json", "stale")
    save = 'cd "$GOOSE_PATH_ROOT/config"; mkdir cache; echo new > cache/token; echo fresh > next; mv next old.json'
    model_server.play([Shell(save), Say("Saved.")])
    await tackroom.run(goose, "Go", transport=transport)
    config = isolated.home / ".config/goose"
    assert [(config / name).read_text() for name in ("cache/token", "old.json")] == ["new\n", "fresh\n"]
    assert not (config / "config.yaml").exists()


def test_its_folders_on_windows(monkeypatch, tmp_path):
    from tackroom._agents.goose.own import folders

    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "win32")
        found = folders({"HOME": str(tmp_path), "APPDATA": str(tmp_path / "Roaming"), "XDG_CONFIG_HOME": "/other"})
    assert [found[name].relative_to(tmp_path).as_posix() for name in ("config", "data", "state")] == [
        *("Roaming/Block/goose/config", "Roaming/Block/goose/data", "Roaming/Block/goose/data")
    ]
