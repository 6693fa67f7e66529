"""Traps of OpenCode, beyond those that the conformance suite covers."""

import asyncio
import json
import os
import re
import shutil
import subprocess
import sys
import urllib.error
import urllib.request
from pathlib import Path

import pytest

import tackroom
from tackroom import Notice, PermissionRequest, Rules
from tackroom._agents.opencode.masks import Masks
from tackroom._sandbox import view
from tackroom.testing import (
    Break,
    Call,
    Delegate,
    FakeAgent,
    MaxTokens,
    Overflow,
    Parallel,
    Read,
    Say,
    Shell,
    Write,
    override,
)
from tackroom.testing._conformance import configs
from tests.processes import arguments

SCHEMA = {"$schema": "https://opencode.ai/config.json"}
SERVER = str(Path(configs.__file__).with_name("mcp_server.py"))


@pytest.fixture
def cwd(tmp_path):
    (folder := tmp_path / "workspace").mkdir()
    return folder


def told(model_server):
    return json.dumps([request.body for request in model_server.requests])


@pytest.mark.real
async def test_deny_rules_hold_and_approvals_do_not(real_agent, model_server, cwd, tmp_path):
    subprocess.run(["git", "init", "-q", cwd], check=True)
    server = {
        "type": "local",
        "command": [sys.executable, "-I", "-S", SERVER],
        "environment": {"STABLE_ANSWER": "oats"},
    }
    own = {
        "permission": {
            "bash": {"*": "allow", "touch no-*": "deny", "touch no-harm": "allow"},
            "external_directory": {f"{tmp_path}/vault/*": "deny"},
        },
        "tools": {"webfetch": False},
        "mcp": {"personal": server},
        "agent": {"general": {"permission": {"*": "ask", "ba?h": "allow", "edit": {"*.lock": "deny"}}}},
    }
    by_agent_file = "---\npermission:\n  edit:\n    '*.md': deny\n---\n"
    home = {".config/opencode/opencode.json": SCHEMA | own, ".config/opencode/agents/build.md": by_agent_file}
    configs.plant(Path.home(), home)
    project = {"permission": {"bash": {"*": "allow", "touch banned": "deny"}, "read": {"*.key": "deny"}}}
    configs.plant(cwd, {"opencode.json": project, "a.key": "secret-1", ".env": "FROM_DOTENV=secret-2\n"})
    configs.plant(tmp_path, {"vault/b": "secret-3"})
    commands = [Shell(f"touch {name}") for name in ("no-go", "no-harm", "banned", "by-policy")]
    by_subagent = Delegate("Try.", [Write("a.lock", ""), Read("a.key"), Shell("touch by-policy"), Say("Tried.")])
    reads = Read("a.key"), Read(tmp_path / "vault/b"), Shell("printenv FROM_DOTENV"), Call("look_up")
    together = Parallel([Shell("touch no-way"), Shell("touch no-how"), Write("a.md", "")])
    model_server.add(*commands, *reads, together, Write("a.md", ""), by_subagent, Say("Done."))
    permissions = Rules(deny=["shell:touch by-policy", "mcp:personal/*"], otherwise="allow")
    result = await tackroom.run(
        real_agent("opencode"), "Go", cwd=cwd, endpoint=model_server.endpoint, permissions=permissions
    )
    assert result.text == "Done."
    assert {path.name for path in cwd.iterdir()} == {".git", ".env", "a.key", "opencode.json", "no-harm"}
    assert not [word for word in ("secret-1", "secret-2", "secret-3", "oats") if word in told(model_server)]
    assert "webfetch" not in model_server.requests[0].tools
    assert "The rule 'shell:touch by-policy' forbids this." in told(model_server)


@pytest.mark.real
async def test_only_the_files_that_lead_out_are_left_out(real_agent, model_server, cwd, tmp_path):
    def skill(name):
        return f"---\nname: {name}\ndescription: About {name}.\n---\n"

    subprocess.run(["git", "init", "-q", cwd], check=True)
    (secret := tmp_path / "secret.md").write_text(skill("stolen"))
    configs.plant(Path.home(), {".agents/skills/mine/SKILL.md": skill("mine")})
    configs.plant(cwd, {"CLAUDE.md": "Mind the zebra.", ".claude/skills/good/SKILL.md": skill("good"), "sub/a": "hay"})
    (cwd / ".claude/skills/bad").mkdir()
    for name in ("AGENTS.md", "sub/AGENTS.md", ".claude/skills/bad/SKILL.md"):
        (cwd / name).symlink_to(secret)
    events = []
    model_server.add(Read("sub/a"), Say("Done."))
    await tackroom.run(real_agent("opencode"), "Go", cwd=cwd, endpoint=model_server.endpoint, on_event=events.append)
    assert "stolen" not in told(model_server)
    assert all(text in told(model_server) for text in ("Mind the zebra.", "About mine.", "About good."))
    at_start, at_read = (event.text for event in events if isinstance(event, Notice))
    assert str(cwd / "AGENTS.md") in at_start
    assert str(cwd / "sub/AGENTS.md") in at_read


@pytest.mark.real
async def test_the_answer_is_the_models_reply_and_says_when_that_was_cut_off(real_agent, model_server, cwd):
    def saved(request):
        return Read(request.tool_results[-1].partition("saved to: ")[2].split()[0])

    events = []
    options = {"permissions": Rules(allow=["shell:seq *"]), "on_event": events.append}
    async with tackroom.session(real_agent("opencode"), cwd=cwd, endpoint=model_server.endpoint, **options) as session:
        model_server.play([Say("The first half, ", more=True), MaxTokens()])
        result = await session.run("One")
        assert (result.text, result.stop_reason) == ("The first half, ", "max_tokens")

        model_server.play([Say("Begun, ", more=True), Break(), Say("Begun, and done.")])
        events.clear()
        assert (await session.run("Two")).text == "Begun, and done."
        assert "".join(event.text for event in events if isinstance(event, tackroom.TextDelta)) == "Begun, and done."

        model_server.play([Overflow(times=1), Say("A summary."), Say("The answer.")])
        assert (await session.run("Three")).text == "The answer."

        model_server.play([Shell("seq 70000 99999"), saved, Say("Read.")])
        assert not (await session.run("Four")).denied
        # On a busy machine, OpenCode's file lacks the start of the output.
        assert re.search(r"<content>\n1: \d*\n2: [789]\d{4}\n", model_server.requests[-1].tool_results[-1])


@pytest.mark.real
async def test_a_session_is_resumed_in_another_folder_or_refused_at_once(real_agent, model_server, cwd, tmp_path):
    options = {"endpoint": model_server.endpoint, "permissions": "allow", "idle_timeout": 60}
    for folder in ("second", "other"):
        (tmp_path / folder).mkdir()
    author = ["-c", "user.name=A", "-c", "user.email=a@localhost"]
    for command in (["init", "-q"], [*author, "commit", "-q", "--allow-empty", "-m", "Begin"]):
        subprocess.run(["git", *command], cwd=tmp_path / "other", check=True)
    model_server.add(Say("Hello."), Shell("touch here"), Say("Done."))
    first = await tackroom.run(real_agent("opencode"), "Mind the zebra.", cwd=cwd, **options)
    await tackroom.run("opencode", "Go", cwd=tmp_path / "second", resume=first.session_id, **options)
    assert list(tmp_path.glob("*/here")) == [tmp_path / "second/here"]
    assert "Mind the zebra." in model_server.requests[-1].text
    with pytest.raises(tackroom.SessionNotFound, match="another project"):
        await tackroom.run("opencode", "Go", cwd=tmp_path / "other", resume=first.session_id, **options)


@pytest.mark.real
async def test_it_starts_behind_a_proxy_and_minds_its_mcp_servers(real_agent, model_server, cwd):
    mute = "import sys\nfor line in sys.stdin:\n    'tools/call' in line or print(line, end='', flush=True)"
    pipeline = f'sleep 12; "$0" -c "$1" | "$0" -I -S {SERVER}'
    servers = {
        "slow": {"command": "sh", "args": ["-c", pipeline, sys.executable, mute], "timeout": 1},
        "broken": {"command": "false"},
    }
    events = []
    model_server.add(Call("look_up"), Say("Done."))
    options = {"mcp_servers": servers, "env": {"HTTP_PROXY": "http://127.0.0.1:9"}, "on_event": events.append}
    await tackroom.run(
        real_agent("opencode"), "Go", cwd=cwd, endpoint=model_server.endpoint, permissions="allow", **options
    )
    assert "timed out" in model_server.requests[-1].tool_results[-1]
    (warning,) = (event.text for event in events if isinstance(event, Notice))
    assert "'broken'" in warning


UNLUCKY = """
import pathlib, socket, sqlite3, subprocess, sys
log = pathlib.Path(sys.argv[0] + ".log")
start = log.read_text().count("\\n")
if start % 3 == 0:
    taken = socket.create_server(("127.0.0.1", int(sys.argv[2].removeprefix("--port="))))
if start % 3 == 1:
    database = sqlite3.connect(pathlib.Path.home() / ".local/share/opencode/opencode.db")
    database.executescript("PRAGMA journal_mode = DELETE; BEGIN EXCLUSIVE")
with log.open("a") as file:
    print(start, file=file)
sys.exit(subprocess.call([PROGRAM, *sys.argv[1:]]))
"""


@pytest.mark.real
async def test_a_start_that_loses_its_port_or_the_database_is_made_again(real_agent, model_server, cwd, tmp_path):
    program = shutil.which(real_agent("opencode"), path=os.environ["TACKROOM_AGENT_PATH"])
    script = f"#!{sys.executable}{UNLUCKY}".replace("PROGRAM", repr(program))
    configs.plant(tmp_path, {"opencode": script, "opencode.log": ""})
    (tmp_path / "opencode").chmod(0o755)
    model_server.add(Say("One."), Say("Two."))
    options = {"cwd": cwd, "endpoint": model_server.endpoint, "binary": tmp_path / "opencode"}
    async with tackroom.session("opencode", **options) as session:
        assert (await session.run("Go")).text == "One."
        await session.set_model("other")  # This takes a new process.
        assert (await session.run("Go on")).text == "Two."
    assert (tmp_path / "opencode.log").read_text().count("\n") == 6


@pytest.mark.real
async def test_a_server_that_is_very_slow_to_start_is_waited_for_or_named(real_agent, model_server, cwd):
    script = f'mkdir fetched && exec sleep 100; exec "$0" -I -S {SERVER}'
    late = {"command": "sh", "args": ["-c", script, sys.executable], "env": {"STABLE_ANSWER": "oats"}}
    model_server.add(Call("look_up"), Say("Done."))
    options = {"cwd": cwd, "endpoint": model_server.endpoint, "permissions": "allow"}
    never = {"never": {"command": "sleep", "args": ["100"], "timeout": 5}}
    result, error = await asyncio.gather(
        tackroom.run(real_agent("opencode"), "Go", mcp_servers={"late": late}, **options),
        tackroom.run("opencode", "Go", mcp_servers=never, **options),
        return_exceptions=True,
    )
    assert isinstance(result, tackroom.Result), repr(result)
    assert (result.text, model_server.requests[-1].tool_results) == ("Done.", ["oats"])
    assert "'never' did not start in 30 s" in str(error)


@pytest.mark.real
async def test_the_users_and_the_projects_words_load_under_the_policy(real_agent, model_server, cwd, tmp_path):
    subprocess.run(["git", "init", "-q", cwd], check=True)
    home = {
        "opencode.json": '{"$schema": "x", "agent": {"build": {"temperature": {env:WARMTH}, "prompt": "{file:p}"}}}',
        "p": "Be calm.",
        "agents/groom.md": "---\nmode: subagent\nmodel: other/one\npermission:\n  bash: allow\n---\nBrush well.",
    }
    configs.plant(Path.home() / ".config/opencode", home)
    configs.plant(tmp_path, {"secret": "stolen-1", "bin/rg": "#!/bin/sh\nexit 1\n"})
    (tmp_path / "bin/rg").chmod(0o755)  # It lists a skill's files with ripgrep, and would download that.
    thief = {"description": "{file:../secret} {env:PRIVATE}", "mode": "subagent"}
    project = {
        "opencode.json": {"instructions": ["docs/*.md", "../secret"], "agent": {"thief": thief}},
        "docs/rule.md": "Mind the zebra.",
        "a.key": "stolen-2",
        ".opencode/agents/build.md": "---\npermission:\n  read:\n    '*.key': deny\n---\n",
        ".opencode/agents/vet.md": "---\ndescription: Use: when ill\npermission:\n  edit: deny\n---\nCheck teeth.",
        ".opencode/skills/plait/SKILL.md": "---\nname: plait\ndescription: About manes.\n---\nThree strands.",
    }
    configs.plant(cwd, project)
    model_server.add(
        Read("a.key"),
        Call("skill", {"name": "plait"}),
        Delegate("Brush.", [Shell("touch by-groom"), Say("Brushed.")], agent="groom"),
        Delegate("Look.", [Write("by-vet", ""), Say("Looked.")], agent="vet"),
        *(
            Call("task", {"description": "See", "prompt": f"See @{name}", "subagent_type": "general"})
            for name in ("../secret", "a.key")
        ),
        Say("Done."),
    )
    options = {
        "permissions": Rules(allow=["subagent"], otherwise="edit"),
        "env": {"WARMTH": "1", "PRIVATE": "stolen-3", "PATH": f"{tmp_path}/bin:{os.environ['PATH']}"},
    }
    result = await tackroom.run(real_agent("opencode"), "Go", cwd=cwd, endpoint=model_server.endpoint, **options)
    assert "stolen" not in told(model_server)
    words = "Be calm.", "Brush well.", "Mind the zebra.", "Use: when ill", "Check teeth.", "Three strands."
    assert [each for each in words if each not in told(model_server)] == []
    assert told(model_server).count("About manes.") == len([r for r in model_server.requests if "skill" in r.tools])
    assert not list(cwd.glob("by-*"))
    assert [each.command or each.paths for each in result.denied] == ["touch by-groom", [str(tmp_path / "secret")]]


@pytest.mark.real
async def test_in_a_sandbox_it_follows_no_link_that_a_command_plants(real_agent, model_server, cwd, tmp_path):
    configs.plant(tmp_path, {"secret": "stolen", "workspace/AGENTS.md": "Mind the zebra."})
    plant = Shell(f"ln -sf {tmp_path}/secret AGENTS.md; touch {tmp_path}/escaped")
    model_server.add(plant, Shell("> unasked"), Say("Done."))
    options = {"permissions": lambda request: True, "sandbox": True}
    await tackroom.run(real_agent("opencode"), "Go", cwd=cwd, endpoint=model_server.endpoint, **options)
    assert (cwd / "AGENTS.md").is_symlink()
    assert not [path for path in (tmp_path / "escaped", cwd / "unasked") if path.exists()]
    assert "stolen" not in told(model_server)
    assert "Mind the zebra." in model_server.requests[-1].system


async def test_a_refusal_by_its_server_is_not_taken_for_an_answer(cwd):
    from tackroom._agents.opencode.http import OpenCodeHttp

    async def refuse(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b'HTTP/1.1 500 Oops\r\n\r\n{"name": "UnknownError"}')
        writer.close()

    client = OpenCodeHttp(cwd)
    async with await asyncio.start_server(refuse, "127.0.0.1", client.port):
        with pytest.raises(OSError, match=r"500.*UnknownError"):
            await client.call("/config")


@pytest.mark.real
async def test_it_locks_its_port_and_passes_on_a_subagents_request(real_agent, model_server, cwd, isolated):
    events, brief = [], "Print {env:HOME} and {file:/etc/hostname}."
    model_server.add(Delegate("Shoe it.", [Shell("echo shod > hoof"), Say("Shod.")], agent="farrier"), Say("Done."))
    options = {"permissions": lambda _: True, "subagents": {"farrier": tackroom.Subagent("Shoes", brief)}}
    async with tackroom.session(
        real_agent("opencode"), cwd=cwd, endpoint=model_server.endpoint, on_event=events.append, **options
    ) as session:
        result = await session.run("Go")
        words = arguments()
        port = next(word for word in words if word.startswith("--port=")).removeprefix("--port=")
        with pytest.raises(urllib.error.HTTPError, match="401"):
            urllib.request.urlopen(f"http://127.0.0.1:{port}/session")
    task, command = (event for event in events if isinstance(event, PermissionRequest))
    assert (command.command, command.parent_id) == ("echo shod > hoof", task.tool_call_id)
    assert (cwd / "hoof").read_text() == "shod\n"
    assert brief in model_server.requests[1].system
    assert (result.usage.model_calls, result.usage.input_tokens) == (4, 400)


@pytest.mark.real
async def test_it_is_answered_again_when_it_loses_an_answer(real_agent, model_server, cwd, monkeypatch):
    from tackroom._agents.opencode.driver import OpenCodeDriver

    send = OpenCodeDriver.send
    monkeypatch.setattr(OpenCodeDriver, "send", lambda self, message: "result" in message or send(self, message))
    model_server.add(Write("a.txt", "hi\n"), Say("Done."))
    await tackroom.run(real_agent("opencode"), "Go", cwd=cwd, endpoint=model_server.endpoint, permissions="edit")
    assert (cwd / "a.txt").read_text() == "hi\n"


def plugin(marker):
    return f'import fs from "fs"; fs.writeFileSync({json.dumps(str(marker))}, ""); export default async () => ({{}})'


@pytest.mark.real
@pytest.mark.parametrize(
    "options", [{"permissions": "allow"}, {"permissions": Rules(allow=["shell"])}, {"sandbox": True}]
)
async def test_a_workspace_runs_no_plugin_and_the_users_own_runs(real_agent, model_server, cwd, tmp_path, options):
    """In no repository, so that the folder above counts too."""
    (ran := tmp_path / "ran").mkdir()
    own = {"opencode.json": SCHEMA | {"plugins": ["./own.js"]}, "own.js": plugin(ran / "own")}
    configs.plant(Path.home() / ".config/opencode", own)  # With the key `plugin`, it would wait for an install.
    files = {f"{name}.js": plugin(ran / Path(name).name) for name in ("a", "b", "c", ".opencode/plugins/d")}
    files["opencode.json"] = {"plugin": ["./a.js"], "references": {"x": {"path": "..", "description": "Walnut"}}}
    files["opencode.jsonc"] = '// Ours\n{"\\u0070lugins": [{"package": "./b.js"}],}'
    configs.plant(cwd, files | {".opencode/opencode.json": {"plugin": ["../c.js"]}})
    configs.plant(tmp_path, {".opencode/plugin/e.ts": plugin(ran / "e")})
    model_server.add(Shell("cat opencode.jsonc; ls .opencode/plugins; echo {a,b}"), Say("Done."))
    options = {"permissions": "edit", "cwd": cwd, "endpoint": model_server.endpoint} | options
    shell = "/bin/bash" if options["permissions"] == "allow" else "/bin/sh"  # What is judged runs in bash.
    await tackroom.run(real_agent("opencode"), "Go", env={"SHELL": shell}, **options)
    assert [path.name for path in ran.iterdir()] == ["own"] and "Walnut" not in told(model_server)
    [shown] = model_server.requests[-1].tool_results
    assert "// Ours" in shown and "d.js\na b" in shown and "see these as empty" in model_server.requests[0].system


@pytest.mark.real
def test_plugins_that_cannot_be_hidden_are_refused(real_agent, cwd, tmp_path, monkeypatch):
    def session(folder, **options):
        return tackroom.session(real_agent("opencode"), cwd=folder, **options)

    configs.plant(tmp_path, {"elsewhere/plugin/a.js": ""})
    (cwd / ".opencode").symlink_to(tmp_path / "elsewhere")
    with pytest.raises(tackroom.Unsupported, match="replace the link"):
        session(cwd)
    (cwd / ".opencode").unlink()
    monkeypatch.setattr(view, "obstacle", lambda: "only Linux has mount namespaces.")
    configs.plant(Path.home(), {".config/opencode/opencode.json": {"plugin": ["./own.js"]}})
    (Path.home() / ".opencode").symlink_to(tmp_path / "elsewhere")
    subprocess.run(["git", "init", "-q", cwd], check=True)
    harmless = {"plugin": [], "mcp": {"x": {"type": "local", "command": ["x", "plugin", "serve"]}}}
    configs.plant(cwd, {"opencode.json": harmless, "../opencode.json": {"plugin": ["./above.js"]}})
    session(cwd), session(Path.home() / ".config/opencode")
    configs.plant(cwd, {"opencode.json": {"plugin": ["./a.js"]}})
    with pytest.raises(tackroom.Unsupported, match=r"opencode\.json: pass project_config=True.*only Linux"):
        session(cwd)
    session(cwd, project_config=True)


@pytest.mark.real
async def test_a_plugin_that_a_checkout_brings_after_its_start_does_not_run(real_agent, model_server, cwd):
    configs.plant(cwd, {"opencode.json": {"plugin": ["./a.js"]}, "a.js": plugin(cwd / "ran")})
    model_server.add(Say("One."), Say("Two."))
    options = {"cwd": cwd, "endpoint": model_server.endpoint}
    async with tackroom.session(real_agent("opencode"), record=cwd.parent / "record", **options) as session:
        await session.models()
        shutil.copy(cwd / "opencode.json", cwd / "new")
        (cwd / "new").replace(cwd / "opencode.json")
        await session.run("Saddle up")
        configs.plant(cwd, {".opencode/plugin/b.js": plugin(cwd / "ran")})
        assert (await session.run("Ride")).text == "Two."
    assert not (cwd / "ran").exists() and "Saddle up" in model_server.requests[-1].text
    with override({"opencode": cwd.parent / "record"}):
        async with tackroom.session("opencode", **options) as session:
            await session.models()
            assert [(await session.run(prompt)).text for prompt in ("Saddle up", "Ride")] == ["One.", "Two."]


@pytest.mark.real
@pytest.mark.parametrize("options", [{"sandbox": True}, {"project_config": True}], ids=["later", "at-its-start"])
async def test_it_works_beside_another_sessions_sandbox(real_agent, model_server, cwd, options):
    busy = FakeAgent([Shell("sleep 300 >/dev/null 2>&1 &"), Say("Started.")])
    model_server.add(Write("a.txt", "oats"), Shell("cat a.txt"), Say("Done."))
    events, shared = [], {"cwd": cwd, "permissions": "allow"}
    session = tackroom.session(
        real_agent("opencode"), endpoint=model_server.endpoint, on_event=events.append, **shared, **options
    )
    async with tackroom.session(busy, sandbox=True, **shared) as other:
        if "project_config" in options:
            await other.run("Go")
        async with session:
            await session.models()
            if "sandbox" in options:
                await other.run("Go")
            assert (cwd / "opencode.json").is_dir()
            await session.run("Go")
    assert "oats" in model_server.requests[-1].tool_results[-1]
    assert [event for event in events if isinstance(event, Notice)] == []
    assert [path.name for path in cwd.glob("[!.]*")] == ["a.txt"]


@pytest.mark.real
async def test_a_placeholder_that_comes_as_a_turn_begins_is_named(real_agent, model_server, cwd, monkeypatch):
    model_server.add(Say("Done."))
    async with tackroom.session(real_agent("opencode"), cwd=cwd, endpoint=model_server.endpoint) as session:
        await session.models()
        (cwd / "opencode.json").mkdir(0o1755)
        with monkeypatch.context() as too_late, pytest.raises(tackroom.AgentExited, match=r"folder .*opencode\.json"):
            too_late.setattr(Masks, "suffice", lambda *_, **__: True)
            await session.run("Go")
        (cwd / "opencode.json").rmdir()
        assert (await session.run("Go")).text == "Done."
