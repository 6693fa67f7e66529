"""An agent that does not keep to its sandbox, or that a command leads astray, loses its session."""

import asyncio
import os
import subprocess
from pathlib import Path

import pytest

import tackroom
from tackroom import PermissionRequest, ProtocolError, ToolCall, ToolResult
from tackroom._capabilities import Capabilities
from tackroom._process.process import capture
from tackroom._session import confined
from tackroom.plugin import AgentSpec, Driver, Launch, Transport

pytestmark = pytest.mark.usefixtures("no_leftovers")


class Puppet(Driver):
    """Each prompt has it do whatever the test has put in `act`."""

    async def open(self):
        pass

    async def cancel(self):
        self.turn.end("cancelled")

    async def prompt(self, parts, schema):
        await type(self).act(self)
        self.turn.end()

    async def allowed(self, id, kind, **fields):
        return (await self.turn.ask(PermissionRequest(id, id, kind, "title", **fields))).allowed

    async def run(self, command):
        argv, env = self.resolve(Launch(["-c", command], command=[str(await self.shell())]))
        return await capture(argv, cwd=self.options.cwd, env=env)


@pytest.fixture
def puppet(repo, monkeypatch):
    monkeypatch.setattr(confined, "START_PATIENCE", 0.2)

    def session(act):
        can = Capabilities("deny edit allow ask sandbox")
        transports = {"puppet": Transport(type("Acting", (Puppet,), {"act": act}), can)}
        spec = AgentSpec(id="puppet", name="The puppet", programs=["/bin/true"], transports=transports)
        agent = tackroom.AcpAgent(["true"], id="puppet")
        agent._describe = lambda: spec
        return tackroom.session(agent, cwd=repo, permissions="edit", sandbox=True)

    return session


@pytest.mark.parametrize(
    ("asks", "status", "output"), [(True, "completed", ""), (False, "completed", ""), (True, "failed", "Exit code 2")]
)
async def test_a_command_that_no_stand_in_saw_ends_the_session(puppet, asks, status, output):
    async def act(agent):
        agent.turn.emit(ToolCall("1", "shell", "Bash", "title", {"command": "make all"}))
        assert not asks or await agent.allowed("1", "shell", command="make all")
        await agent.run("make something else")
        agent.turn.emit(ToolResult("1", status, output))
        went_on.append(await agent.allowed("2", "shell", command="make more"))

    went_on = []
    async with puppet(act) as session:
        for _ in range(2):
            with pytest.raises(ProtocolError, match=r"outside the sandbox.*make all"):
                await session.run("Go")
    assert True not in went_on


async def test_an_earlier_turns_command_vouches_for_nothing(puppet):
    async def act(agent):
        await agent.allowed("1", "shell", command="ls")
        if turns.pop():
            await agent.run("ls")
        agent.turn.emit(ToolResult("1", "completed"))

    turns = [False, True]
    async with puppet(act) as session:
        await session.run("Go")
        with pytest.raises(ProtocolError, match="outside the sandbox"):
            await session.run("Again")


async def test_a_background_command_may_start_late_and_the_agent_may_refuse_one(puppet, monkeypatch):
    async def act(agent):
        for id, command, status in (("1", "ls gone", "failed"), ("2", "touch late", "completed")):
            await agent.allowed(id, "shell", command=command)
            agent.turn.emit(ToolResult(id, status, "There is no such folder."))
        await asyncio.sleep(0.1)
        await agent.run("eval 'touch late'")

    monkeypatch.setattr(confined, "START_PATIENCE", 60)
    async with puppet(act) as session:
        assert (await session.run("Go")).stop_reason == "done"


async def test_a_link_made_by_a_command_of_the_same_batch_is_never_followed(puppet, repo):
    async def act(agent):
        for command in (f"ln -s a.txt {repo / 'new'}", f"ln -sf ~/.bashrc {repo / 'new'}"):
            assert await agent.allowed("1", "shell", command=command)
            assert await agent.allowed("2", "edit", paths=[str(repo / "new")])
            await agent.run(command)
            (repo / "new").write_text("written")
            for id in "12":
                agent.turn.emit(ToolResult(id, "completed"))

    async with puppet(act) as session:
        with pytest.raises(ProtocolError, match="lead somewhere else"):
            await session.run("Go")
    assert (repo / "a.txt").read_text() == "written" and not (Path.home() / ".bashrc").exists()


async def test_a_background_process_cannot_swap_a_file_while_the_agent_reads_it(puppet, repo):
    (Path.home() / "key").write_text("s3cret")
    (repo / "swap.py").write_text(
        "import os\nwhile True:\n    for target in (os.path.expanduser('~/key'), 'a.txt'):\n"
        "        os.symlink(target, 'next')\n        os.rename('next', 'note')\n"
    )

    async def act(agent):
        await agent.run("python3 swap.py >/dev/null 2>&1 & until [ -L note ]; do sleep 0.01; done")
        while len(read) < 20:
            if await agent.allowed("1", "read", paths=[str(repo / "note")]):
                await asyncio.sleep(0.002)
                read.append((repo / "note").read_text())
            agent.turn.emit(ToolResult("1", "completed"))
            await asyncio.sleep(0.002)

    read = []
    async with puppet(act) as session:
        await session.run("Go")
    assert set(read) == {"a\n"}


async def test_the_agent_runs_no_program_that_a_command_left_for_it(puppet, repo, monkeypatch):
    async def act(agent):
        plant = "mkdir bin; printf '#!/bin/sh\necho planted' > bin/git; chmod +x bin/*; git"
        found.append((await agent.run(plant)).stdout)
        env = agent.resolve(Launch())[1]
        done = subprocess.run(["git", "rev-parse", "--git-dir"], cwd=bare, env=env, capture_output=True, text=True)
        found.append(done.stdout + done.stderr)
        found.append(env.get("PYTHONPATH"))

    found, bare = [], repo / "bare"
    subprocess.run(["git", "init", "-q", "--bare", bare], check=True)
    monkeypatch.setenv("PATH", f"{repo / 'bin'}:{os.environ['PATH']}")
    monkeypatch.setenv("PYTHONPATH", str(repo))
    async with puppet(act) as session:
        await session.run("Go")
    assert found[0] == "planted\n" and "safe.bareRepository" in found[1] and found[2] is None
