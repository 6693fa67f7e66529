"""A request to the server can narrow its sandbox, and never widen what the server allows."""

import contextlib
from pathlib import Path

import pytest

from tackroom import AgentConfig, Sandbox
from tackroom._server.agents import AgentSupply
from tackroom._server.problems import Problem
from tackroom._server.settings import Settings
from tackroom.history._recorder import Recorder
from tackroom.history._store import SandboxChoice, Store
from tackroom.testing import FakeAgent, Say, Shell
from tests.server.conftest import Server

pytestmark = pytest.mark.usefixtures("no_leftovers")


async def commands_output(repo, server, own, preset, choice):
    (notes := Path.home() / "notes").mkdir(exist_ok=True)
    (notes / "a").write_text("noted")
    fake = FakeAgent([Shell("echo ran; cat ~/notes/a"), Say("Done.")])

    def configure(names, instead, **how):
        return [AgentConfig(fake, permissions=instead, sandbox=own)]

    unused = {"token": "", "conversations": repo, "board": "", "member": "", "pool": 0}
    settings = Settings(**unused, roots=[repo], agent="fake", ids=["fake"], configure=configure, permissions=server)
    with contextlib.closing(Store(repo.parent / "history.db")) as store:
        recorder = Recorder(store, "server", cwd=repo, sandbox=choice)
        async with await AgentSupply(settings).open(recorder, "fake", preset) as session:
            await session.run("Go")
    return fake.requests[-1].tool_results[0]


async def test_a_request_gets_the_servers_sandbox_or_less(repo):
    own = Sandbox(read=["~/notes"], network=["*.example.org"])
    assert "noted" in await commands_output(repo, "edit", own, "edit", None)
    said = await commands_output(repo, "edit", own, "edit", SandboxChoice(network=["a.example.org:443"]))
    assert "ran" in said and "noted" not in said
    assert "noted" not in await commands_output(repo, "allow", None, "edit", SandboxChoice())
    assert "ran" not in await commands_output(repo, "ask", own, "read-only", None)


@pytest.mark.parametrize(
    "choice",
    [
        *({"read": [path]} for path in ("~", "out", "~/notes/../.ssh")),
        {"write": ["~/notes"]},
        *({"network": [host]} for host in ("127.0.0.1", "localhost:80", "::1", "0x7f.1", "*.0.0.1")),
    ],
)
async def test_a_wider_one_is_refused(repo, choice):
    (repo / "out").symlink_to(Path.home())
    with pytest.raises(Problem, match="does not reach"):
        await commands_output(repo, "edit", Sandbox(read=["~/notes"], network=True), "edit", SandboxChoice(**choice))


@pytest.mark.slow
def test_a_sandbox_is_no_way_to_run_commands_on_a_server_that_allows_none(tmp_path):
    with contextlib.ExitStack() as stack:
        server = Server(tmp_path, "--permissions", "edit", "--no-sandbox", "--pool", "0")
        stack.callback(server.stop)
        assert "--sandbox" in str(server.post("/api/sessions", 403, sandbox={}))
        assert not server.http.post("/api/sessions", json={"sandbox": False}).is_success
