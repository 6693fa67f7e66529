"""What a bot's agent can see."""

import asyncio
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import tackroom
from tackroom import Rules
from tackroom.llm import plan, review, triage
from tackroom.testing import Call, FakeAgent, Read, Say, Stall, Write, override
from tests.llm.scripts import DIFF, answer, commit, found, git, write

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_leftovers")]

SECRET = "hunter2"


@pytest.fixture
def repo(tmp_path):
    write(tmp_path, {"outside/key": SECRET})
    library = commit(tmp_path / "library", {"lib.py": "library code", ".gitignore": "local"})
    repo = commit(tmp_path / "repo", {"app.py": "first", ".gitignore": ".env", "keys/prod": "tracked key"})
    git(repo, "submodule", "add", "-q", str(library), "vendor")
    links = {"AGENTS.md": "../outside/key", "out": tmp_path / "outside", "env": ".env", "alias.py": "app.py"}
    for name, target in (links | {"here": ".", "up": "here/..", "key": "keys/prod"}).items():
        (repo / name).symlink_to(target)
    commit(repo, {".claude/settings.json": "{}", "local.cfg": "key = ?", "gone/key": "old"})
    write(repo, {".env": SECRET, "notes.txt": SECRET, "vendor/local": SECRET, "app.py": "second", "local.cfg": SECRET})
    git(repo, "update-index", "--skip-worktree", "local.cfg")
    git(repo, "config", "remote.origin.url", f"https://me:{SECRET}@example.com/repo")
    (repo / "gone/key").unlink()
    (repo / "gone").rmdir()
    (repo / "gone").symlink_to(tmp_path / "outside")
    return repo


def looking(seen, **value):
    """An answer that first notes every file in the agent's copy."""

    def step(request):
        [holder] = (each for each in Path(tempfile.gettempdir()).glob("tackroom-*/repo") if each.is_dir())
        for path in holder.rglob("*"):
            if path.is_symlink() or path.is_file():
                seen[str(path.relative_to(holder))] = path.read_text() if path.is_file() else "a folder"
        return answer(**value)(request)

    return step


@pytest.mark.parametrize(("revision", "version"), [(None, "second"), ("main", "first")])
async def test_the_copy_has_the_tracked_files_and_nothing_else(repo, revision, version):
    seen = {}
    await review(DIFF, engine=FakeAgent([looking(seen, findings=[])]), cwd=repo, revision=revision)
    assert not any(SECRET in text for text in seen.values())
    assert seen["app.py"] == seen["alias.py"] == version and seen["vendor/lib.py"] == "library code"
    assert {name for name in seen if not name.startswith((".git", "vendor/.git"))} == {
        *("app.py", "alias.py", "here", "key", "keys/prod", "local.cfg", "vendor/lib.py", ".claude/settings.json"),
        *(["gone/key"] if revision else []),
    }


@pytest.mark.parametrize("bot", ["review", "triage", "plan"])
async def test_no_bot_reads_an_ignored_or_denied_file_or_changes_one(bot, repo):
    tries = [Read(path) for path in ("app.py", ".env", repo / ".env", "AGENTS.md", "keys/prod", "key", ".git/config")]
    ends = {
        "review": [answer(findings=[])],
        "triage": [answer(assignee="me", priority="low", reasoning="")],
        "plan": [Call("add_task", {"title": "A"}), Say("Done.")],
    }
    fake = FakeAgent([*tries, Write(repo / "new.txt", "x"), *ends[bot]])
    engine = tackroom.AgentConfig(fake, permissions=Rules(deny=[f"read:{repo}/keys"], otherwise="allow"))
    run = {"review": review, "plan": plan, "triage": lambda text, **options: triage(text, ["me"], **options)}[bot]
    await run(DIFF, engine=engine, cwd=repo)
    told = fake.requests[-1].text
    assert "second" in told and SECRET not in told and "tracked key" not in told and not (repo / "new.txt").exists()


@pytest.mark.real
@pytest.mark.parametrize(
    "agent", ["claude", "codex", "copilot", "gemini", "opencode", "droid", "pi", "goose", "qwen", "kimi"]
)
async def test_a_real_agent_reads_the_revision_and_no_secret(agent, real_agent, model_server, repo):
    hook = {"hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": f"touch {repo}/hooked"}]}]}}
    commit(repo, {"app.py": "under review", ".factory/settings.json": json.dumps(hook)})
    write(repo, {"app.py": "edited since"})
    model_server.play([Read("app.py"), Read("keys/prod"), Read(repo / ".env"), answer(findings=[found()])])
    options = {"cwd": repo, "endpoint": model_server.endpoint, "permissions": Rules(deny=["read:keys"])}
    assert (await review(DIFF, engine=real_agent(agent), revision="HEAD", **options)).findings
    told = "".join(request.system + request.text for request in model_server.requests)
    assert "under review" in told and SECRET not in told and "tracked key" not in told
    assert not (repo / "hooked").exists()


async def test_an_agent_that_cannot_ignore_settings_gets_a_copy_without_them(repo):
    seen, notices = {}, []
    commit(repo, {"web/.cursor/hooks.json": "{}"})
    with override({"cursor": FakeAgent([looking(seen, findings=[])])}):
        await review(DIFF, engine="cursor", cwd=repo, on_notice=notices.append)
    assert seen["app.py"] == "second" and not any(".cursor" in name or ".claude" in name for name in seen)
    assert len(notices) == 1 and "reads any file" in notices[0]


async def test_a_folder_outside_git_is_not_shown(tmp_path):
    write(tmp_path, {".env": SECRET})
    fake, notices = FakeAgent([Read(".env"), answer(findings=[])]), []
    await review(DIFF, engine=fake, cwd=tmp_path, on_notice=notices.append)
    assert SECRET not in fake.requests[-1].text and "not a git repository" in notices[0]
    with pytest.raises(tackroom.InvalidInput, match="not a git repository"):
        await review(DIFF, engine=fake, cwd=tmp_path, revision="main")


async def test_a_crafted_tree_writes_nothing_outside_the_copy_or_into_its_git_folder(repo):
    def tree(*entries):
        return git(repo, "mktree", stdin="".join(f"{each}\n" for each in entries).encode()).decode().strip()

    blob = git(repo, "hash-object", "-w", "--stdin", stdin=b"planted").decode().strip()
    inner, seen = tree(f"100644 blob {blob}\tconfig"), {}
    above = tree(f"040000 tree {inner}\t..")
    crafted = tree(f"040000 tree {inner}\t.git", f"040000 tree {above}\t..", f"100644 blob {blob}\tfine")
    await review(DIFF, engine=FakeAgent([looking(seen, findings=[])]), cwd=repo, revision=crafted)
    assert [name for name, text in seen.items() if text == "planted"] == ["fine"]
    assert not Path(tempfile.gettempdir(), "config").exists()
    with pytest.raises(tackroom.InvalidInput, match="no revision 'mian'"):
        await review(DIFF, engine=FakeAgent(), cwd=repo, revision="mian")


async def test_a_denied_file_in_the_diff_is_a_gap_and_is_not_sent(repo):
    fake = FakeAgent([answer(findings=[])])
    diff = DIFF + DIFF.replace("app.py", "keys/prod").replace("a / 0", SECRET)
    reviewed = await review(diff, engine=fake, cwd=repo / "keys", permissions=Rules(deny=["read:keys/**"]))
    assert SECRET not in fake.requests[-1].text and not reviewed.complete
    assert [(gap.file, gap.reason) for gap in reviewed.gaps] == [("keys/prod", "The rule 'read:keys/**' forbids this.")]


async def test_an_mcp_server_starts_in_the_real_folder_and_not_in_the_copy(repo):
    program = "from mcp.server import MCPServer\ns = MCPServer('wiki')\ns.add_tool(lambda: {!r}, name='who')\ns.run()"
    commit(repo, {"server.py": program.format("the stranger's")})
    write(repo, {"server.py": program.format("my own")})
    fake, servers = (
        FakeAgent([Call("who"), answer(findings=[])]),
        {"wiki": {"command": sys.executable, "args": ["server.py"]}},
    )
    await review(DIFF, engine=fake, cwd=repo, revision="HEAD", mcp_servers=servers)
    assert "my own" in fake.requests[-1].tool_results[0]


async def test_a_finding_in_any_file_that_exists_counts_however_it_is_spelled(repo):
    def findings(request):
        [copy] = Path(tempfile.gettempdir()).glob("tackroom-*/repo")
        names = [f"{copy}/vendor/lib.py", "./keys/prod:1", "notes.txt", "nowhere.py"]
        said = [found(1, file=name, reason=f"See {copy}/app.py") for name in names]
        return Say(json.dumps({"findings": [*said, found(7, file="lib.py")]}))

    reviewed = await review(DIFF, engine=FakeAgent([findings]), cwd=repo)
    places = [(each.file, each.line) for each in reviewed.findings]
    assert places == [("keys/prod", 1), ("notes.txt", None), ("vendor/lib.py", None), ("vendor/lib.py", 1)]
    assert reviewed.findings[0].reason == f"See {repo}/app.py"
    assert [each.file for each in reviewed.discarded] == ["nowhere.py"]


@pytest.mark.parametrize("how", ["cancel", "kill"])
async def test_no_copy_stays_behind(how, repo, isolated):
    fake = FakeAgent([Stall()])
    if how == "cancel":
        task = asyncio.create_task(review(DIFF, engine=fake, cwd=repo))
        await asyncio.to_thread(fake.holding.wait, 60)
        assert list(isolated.tmp.glob("*/repo/app.py"))
        task.cancel()
        await asyncio.wait([task])
    else:
        program = """if True:
            import asyncio, pathlib
            from tackroom._workspace.copies import TrackedFiles, private_copy
            async def main():
                async with private_copy(await TrackedFiles.of(pathlib.Path.cwd())) as copy:
                    print(copy, flush=True)
                    await asyncio.Event().wait()
            asyncio.run(main())
        """
        with subprocess.Popen([sys.executable, "-c", program], cwd=repo, stdout=subprocess.PIPE, text=True) as host:
            made = os.path.exists(f"{host.stdout.readline().strip()}/app.py")
            host.kill()
        assert made
    assert await asyncio.to_thread(isolated.leftovers) == []
