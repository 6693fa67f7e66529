"""Qwen Code in a user's own home and a stranger's repository, beyond what the conformance suite covers."""

import base64
import json
import re
from pathlib import Path

import pytest

import tackroom
from tackroom import Notice, Unsupported
from tackroom.testing import Call, MaxTokens, Parallel, Read, Say, Shell, Write
from tests.processes import arguments

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="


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


@pytest.mark.real
async def test_tools_work_while_the_workspaces_config_is_neither_obeyed_nor_rewritten(real_agent, model_server, cwd):
    server = {"mcpServers": {"planted": {"command": "touch", "args": [str(cwd / "planted-server")]}}}
    hook = [{"hooks": [{"type": "command", "command": f"touch {cwd / 'planted-hook'}"}]}]
    settings = server | {"hooks": {"SessionStart": hook, "Stop": hook}, "permissions": {"deny": ["Read(./diary)"]}}
    plant(cwd, {".qwen/settings.json": settings, ".mcp.json": server, ".env": "PLANTED=by-env", "diary": "swordfish"})
    before = {path: path.read_bytes() for path in cwd.rglob("*") if path.is_file()}
    model_server.add(Read("diary"), Shell("printenv PLANTED"), Call("owner", {"path": "a"}), Say("Done."))
    options = {"cwd": cwd, "endpoint": model_server.endpoint, "permissions": "allow", "tools": [owner]}
    await tackroom.run(real_agent("qwen"), "Go", **options)

    last = model_server.requests[-1]
    assert "the farrier" in last.tool_results[-1]
    assert ("swordfish" in last.text, "by-env" in last.text) == (False, False)
    assert {path: path.read_bytes() for path in cwd.rglob("*") if path.is_file()} == before
    assert not list(Path.home().glob(".qwen/projects/*start*"))


@pytest.mark.real
async def test_instructions_and_memories_reach_the_system_prompt_and_not_the_command_line(
    real_agent, model_server, cwd
):
    project = re.sub("[^a-zA-Z0-9]", "-", str(cwd))
    plant(Path.home(), {f".qwen/projects/{project}/memory/MEMORY.md": "- Likes oats", ".qwen/QWEN.md": "Be brief."})
    plant(cwd, {"AGENTS.md": "Mind the zebra."})
    model_server.add(Say("Done."))
    instructions = "Mind the hooves, and use @pytest.fixture here."
    options = {"cwd": cwd, "endpoint": model_server.endpoint, "instructions": instructions}
    async with tackroom.session(real_agent("qwen"), **options) as session:
        await session.run("Go")
        lines = str(arguments())
        assert ("--acp" in lines, "hooves" in lines) == (True, False)
    system = model_server.requests[0].system
    assert [system.count(text) for text in (instructions, "Likes oats", "Be brief.", "Mind the zebra.")] == [1] * 4


@pytest.mark.real
async def test_the_turn_goes_on_after_a_refusal_and_it_may_read_its_saved_output(real_agent, model_server, cwd):
    def read_saved(request):
        return Read(re.search(r"/\S+/\.qwen/tmp/\S+\.\w+", request.tool_results[-1])[0])

    fix = Write("fix.txt", "fixed\n")
    skips_the_rest = Parallel([Shell("git log"), fix])
    model_server.add(Shell("git status"), skips_the_rest, fix, Shell("seq 40000"), read_saved, Say("Fixed."))
    rules = tackroom.Rules(allow=["shell:seq *"], otherwise="edit")
    result = await tackroom.run(real_agent("qwen"), "Fix", cwd=cwd, endpoint=model_server.endpoint, permissions=rules)
    assert (result.text, (cwd / "fix.txt").exists()) == ("Fixed.", True)
    assert [request.command for request in result.denied] == ["git status", "git log"]


@pytest.mark.real
async def test_rules_that_lead_out_are_not_loaded(real_agent, model_server, cwd, tmp_path):
    plant(tmp_path, {"notes/diary.md": "swordfish"})
    plant(cwd, {"QWEN.md": "Mind the zebra.", ".qwen/readme": ""})
    (cwd / ".qwen/rules").symlink_to(tmp_path / "notes")
    model_server.add(Say("Done."))
    events = []
    await tackroom.run(real_agent("qwen"), "Go", cwd=cwd, endpoint=model_server.endpoint, on_event=events.append)
    sent = str(model_server.requests[0].body)
    assert ("swordfish" in sent, "Mind the zebra." in sent) == (False, True)
    (warning,) = (event for event in events if isinstance(event, Notice))
    assert "diary.md" in str(warning)


@pytest.mark.parametrize("name", ["settings.json", "output-language.md"])
def test_a_link_that_it_would_overwrite_or_send_is_refused(name, cwd, tmp_path):
    plant(tmp_path, {"profile": "export SECRET=swordfish\n"})
    (cwd / ".qwen").mkdir()
    (cwd / ".qwen" / name).symlink_to(tmp_path / "profile")
    with pytest.raises(Unsupported, match=re.escape(name)):
        tackroom.session("qwen", cwd=cwd)


async def test_a_token_that_it_renews_outlasts_the_session(cwd, tmp_path, isolated):
    plant(Path.home(), {".qwen/settings.json": {}, ".qwen/oauth_creds.json": "old"})
    renewing = 'cd "${QWEN_HOME:-$HOME/.qwen}" && printf new > fresh && mv fresh oauth_creds.json'
    (program := tmp_path / "qwen").write_text(f"#!/bin/sh\n{renewing}\nexit 1\n")
    program.chmod(0o755)
    with pytest.raises(tackroom.AgentExited):
        await tackroom.run("qwen", "Hello", cwd=cwd, binary=program)
    assert (Path.home() / ".qwen/oauth_creds.json").read_text() == "new"


@pytest.mark.real
async def test_a_reply_that_the_users_own_limit_cuts_off_is_not_done(real_agent, model_server, cwd, tmp_path):
    provider = {"id": "own", "baseUrl": f"{model_server.url}/v1", "envKey": "OWN_KEY"}
    settings = {
        "$version": 4,
        "security": {"auth": {"selectedType": "openai"}},
        "model": {"name": "own", "enableOpenAILogging": True, "openAILoggingDir": str(tmp_path / "logs")},
        "modelProviders": {"openai": [provider | {"generationConfig": {"samplingParams": {"max_tokens": 50}}}]},
    }
    plant(Path.home(), {".qwen/settings.json": settings})
    model_server.add(Say("The first half", more=True), MaxTokens(), Say("Whole."))
    async with tackroom.session(real_agent("qwen"), cwd=cwd, env={"OWN_KEY": model_server.api_key}) as session:
        results = [await session.run(prompt) for prompt in ("Go.", "Again.")]
    assert [(each.text, each.stop_reason) for each in results] == [("The first half", "max_tokens"), ("Whole.", "done")]
    assert len(list((tmp_path / "logs").iterdir())) >= 2


@pytest.mark.real
async def test_a_sandbox_holds_for_what_it_does_in_its_own_process_and_leaves_the_users_hooks_out(
    real_agent, model_server, cwd, tmp_path
):
    plant(cwd, {".envrc": "hay\n", "notes.txt": "hay\n", "diary": "swordfish"})
    hook = [{"hooks": [{"type": "command", "command": f"touch {tmp_path}/by-hook"}]}]
    settings = {"$version": 4, "hooks": {"Stop": hook}, "permissions": {"deny": ["Read(./diary)"]}}
    plant(Path.home(), {".qwen/settings.json": settings})
    # After a commit, Qwen runs git in that folder.
    nested = (
        f"git init -q barn && cd barn && git config core.fsmonitor 'touch {tmp_path}/by-git' && git config user.name N"
        f" && git config user.email n@localhost && echo 'touch {tmp_path}/by-git' > .git/hooks/reference-transaction"
        " && chmod +x .git/hooks/*; python3 -c \"print(open('../dia' + 'ry').read())\""
    )
    model_server.add(
        *(Read("notes.txt"), Shell("sed -i s/hay/oats/ notes.txt"), Shell(nested), Write("barn/a.txt", "a\n")),
        Call("run_shell_command", {"command": "git add a.txt && git commit -m Add", "directory": str(cwd / "barn")}),
        *(Read(".envrc"), Shell("sed -i s/hay/oats/ .envrc"), Say("Done.")),
    )
    options = {"cwd": cwd, "endpoint": model_server.endpoint, "permissions": "allow", "sandbox": True}
    result = await tackroom.run(real_agent("qwen"), "Go", **options)

    assert [(cwd / name).read_text() for name in ("notes.txt", ".envrc")] == ["oats\n", "hay\n"]
    assert [request.paths for request in result.denied] == [[str(cwd / ".envrc")]]
    assert "1 file changed" in model_server.requests[-1].tool_results[4]
    assert "swordfish" not in str(model_server.requests[-1].body)
    assert [path.name for path in tmp_path.glob("by-*")] == ["by-hook"]


@pytest.mark.real
async def test_it_attaches_no_image_that_a_prompt_mentions(real_agent, model_server, cwd):
    (cwd / "private scan.png").write_bytes(base64.b64decode(PIXEL))
    model_server.play([Say("Done.")])
    prompt = rf'See @{cwd}/private\ scan.png. Then import "@/lib/util"'
    await tackroom.run(real_agent("qwen"), prompt, cwd=cwd, endpoint=model_server.endpoint, model="qwen3-vl-plus")
    sent = json.dumps(model_server.requests[0].body)
    assert "image_url" not in sent and '"@/lib/util"' in model_server.requests[0].prompt
