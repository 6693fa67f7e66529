"""An agent that is started in a view sees other files than its commands do. The agent here is a Python script."""

import contextlib
import subprocess
import sys
from pathlib import Path

import pytest

from tackroom import Unsupported
from tackroom._options import Options
from tackroom._process.secrets import Secrets
from tackroom._sandbox import view
from tackroom.plugin import Driver, Launch, Setup, View
from tests.sandbox.rig import GIT, confined

pytestmark = pytest.mark.usefixtures("no_leftovers")
AGENT = """
import os, subprocess, sys
print(os.listdir("hooks"), open("settings.json").read(), flush=True)
subprocess.run([sys.argv[1], "as a script"])
sys.exit(subprocess.run(["/bin/bash", "-c", sys.argv[2]]).returncode)
"""


@pytest.fixture
def hooked(repo):
    (repo / "hooks").mkdir()
    (repo / "hooks/start.json").write_text("hook")
    (repo / "settings.json").write_text("hook")
    for words in ("add .", "commit -qm Hooks"):
        subprocess.run([*GIT, *words.split()], cwd=repo, check=True)
    return repo


async def agent_says(cwd, command, sandbox=None):
    (launcher := Path.home() / "launcher").write_text('#!/bin/bash\necho "$1" $(ls hooks) "$(cat ~/key)"\n')
    launcher.chmod(0o755)
    (Path.home() / "key").write_text("key")
    known = {"id": "agent", "name": "The agent", "login": "", "transport": "", "secrets": Secrets()}
    env = {"PATH": "/usr/bin:/bin", "HOME": str(Path.home())}
    driver = Driver(Setup(**known, command=[sys.executable], env=env, options=Options(cwd=cwd), sandbox=sandbox))
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback(driver.close)
        replaced = {cwd / "settings.json": driver.write_file("plain.json", "plain")}
        seen = View(hidden=[cwd / "hooks", cwd / "absent"], replaced=replaced)
        done = await driver.capture(Launch(["-c", AGENT, str(launcher), command], view=seen))
    return done.exit_code, (done.stdout + done.stderr).splitlines()


async def test_commands_see_and_commit_the_real_files(hooked):
    command = f"echo b > a.txt; {' '.join(GIT)} commit -qam Work; git show --name-status --format=; cat hooks/*; exit 3"
    assert await agent_says(hooked, command) == (3, ["[] plain", "as a script key", "M\ta.txt", "hook"])
    assert not (hooked / "absent").exists()


async def test_with_a_sandbox_the_systems_shell_leads_into_it(hooked):
    async with confined(hooked) as run:
        said = await agent_says(hooked, "git status --short; cat hooks/*; cat ~/key 2>/dev/null", run.box)
        assert said == (1, ["[] plain", "as a script key", "hook"])
        assert "git status" in run.box.runs()[0][-1]


async def test_a_link_in_the_workspace_cannot_hide_a_file_of_the_users(hooked):
    (hooked / "absent").symlink_to(Path.home() / "key")
    with pytest.raises(Unsupported, match="a link leads to it"):
        await agent_says(hooked, "true")


async def test_without_namespaces_it_is_unsupported(hooked, monkeypatch):
    monkeypatch.setattr(view, "_entry", lambda: "no namespace can be made")
    with pytest.raises(Unsupported, match=r"(?s)no namespace can be made.*seccomp") as caught:
        await agent_says(hooked, "true")
    assert caught.value.options == ["project_config"]
