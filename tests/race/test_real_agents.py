"""Real agents race under the defaults: each may edit, and runs its commands in a sandbox."""

import asyncio
import contextlib
import json
import os
from pathlib import Path

import pytest

import tackroom
from tackroom import AgentConfig, RaceEntry, Until
from tackroom.testing import ModelServer, Pause, Read, Say, Shell
from tests.workspace.installed import commit_project, contents, install_python, sh, write

pytestmark = pytest.mark.real


@pytest.mark.parametrize("winner", ["claude", "codex", "pi"])
async def test_the_one_that_passes_wins(winner, tmp_path, monkeypatch):
    commit_project(repo := tmp_path / "repo")
    install_python(repo, repo / ".venv")
    monkeypatch.setenv("PATH", f"{repo}/.venv/bin{os.pathsep}{os.environ['PATH']}")
    agents = ["claude", "codex", "pi"]
    wrong, slow = (agent for agent in agents if agent != winner)
    scripts = {
        winner: [Shell("git grep -l old | xargs sed -i s/old/new/; show"), lambda r: Say(r.tool_results[-1])],
        wrong: [Shell("echo 'def (' >src/by_pth.py"), Say("Done")],
        slow: [Shell("echo half >done"), Pause(60)],
    }
    installed, waited_for = contents(repo / ".venv"), {wrong, slow}

    async def watch(position, news):
        agent = agents[position]
        if isinstance(news, RaceEntry) or (agent == slow and isinstance(news, tackroom.ToolResult)):
            waited_for.discard(agent)
        while agent == winner and isinstance(news, tackroom.Check) and waited_for:
            await asyncio.sleep(0.05)

    with contextlib.ExitStack() as servers:
        entries = [AgentConfig(id, endpoint=servers.enter_context(ModelServer(scripts[id])).endpoint) for id in agents]
        until = Until('test "$(show)" = "new new new"', rounds=1)
        race = await tackroom.race(entries, "Renew", until=until, cwd=repo, on_progress=watch)

    fared = {entry.agent: entry for entry in race.entries}
    assert [fared[agent].outcome for agent in (winner, wrong, slow)] == ["passed", "failed", "stopped"]
    assert race.winner.agent == winner and "new new new" in race.winner.text and "+half" in fared[slow].result.diff
    assert contents(repo / ".venv") == installed and sh("show", repo) == "new new new" and not (repo / "done").exists()


async def test_a_file_that_the_agents_own_rule_names_in_full_is_not_in_its_copy(tmp_path, model_server):
    commit_project(repo := tmp_path / "repo")
    write(repo / ".env", "s3cret")
    write(Path.home() / ".claude/settings.json", json.dumps({"permissions": {"deny": [f"Read(/{repo}/.env)"]}}))
    model_server.play([Read(".env"), Shell("cat .e*; touch work"), lambda request: Say(str(request.tool_results))])
    race = await tackroom.race(["claude"], "Look", until="true", cwd=repo, endpoint=model_server.endpoint)
    assert "s3cret" not in race.winner.text and race.winner.changed_files == ["work"] and (repo / ".env").exists()
