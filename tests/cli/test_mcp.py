"""`tackroom mcp`, with the MCP SDK's client and with real agents as its callers."""

import asyncio
import json
import os
import re
import signal
import subprocess
import sys

import pytest
from mcp import Client, StdioServerParameters

import tackroom
from tackroom.testing import Call, Fail, ModelServer, Say, Shell, Stall, Write

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_leftovers", "project")]

SERVE = ["-m", "tackroom", "mcp"]


def connect(*flags, **how):
    return Client(StdioServerParameters(command=sys.executable, args=[*SERVE, *flags], env=dict(os.environ)), **how)


async def call(client, tool, news=None, **arguments):
    async def on_progress(progress, total, message):
        news.append((progress, message))

    result = await client.call_tool(tool, arguments, progress_callback=None if news is None else on_progress)
    assert json.loads(result.content[0].text) == result.structured_content
    assert result.is_error == ("error" in result.structured_content)
    return result.structured_content


async def listed(client):
    return {tool.name: tool for tool in (await client.list_tools()).tools}


def git(*arguments):
    subprocess.run(["git", "-c", "user.name=U", "-c", "user.email=u@example.com", *arguments], check=True)


@pytest.fixture
def repository(project):
    (project / "app.py").write_text("rate = 1\n")
    git("init", "-q")
    git("add", ".")
    git("commit", "-qm", "Start")
    return project


async def test_a_call_gets_no_more_than_the_flags_give(fake, project, tmp_path):
    one = fake([Write("new.txt", "x"), Say("I could not."), Fail(429)], "one")
    two, unnamed = fake([Say("Plum."), Say("Here.")], "two"), fake([Say("No.")], "unnamed")
    elsewhere = await tackroom.run(tackroom.testing.FakeAgent([Say("Hi")]), "Private", cwd=tmp_path, history=True)
    async with connect("-a", "one,two") as client:
        tools, news = await listed(client), []
        assert list(tools) == ["ask", "review"] and tools["ask"].annotations.read_only_hint
        first = await call(client, "ask", news, prompt="Write it", agent=None, session="")
        assert (first["answer"], first["agent"], first["refused"]) == ("I could not.", "one", ["edit `new.txt`"])
        assert news == [(1, "Starting"), (2, "Edit new.txt")] and not (project / "new.txt").exists()

        second = await call(client, "ask", news, prompt="Name a fruit", session=first["session"])
        assert (second["answer"], second["agent"], second["session"]) == ("Plum.", "two", first["session"])
        assert "I could not." in two.prompts[0] and news[-1][1].startswith("two takes over")

        [private] = tackroom.history.sessions(cwd=tmp_path)
        for tool, arguments, words in [
            ("ask", {"prompt": "Go", "agent": "unnamed"}, "is not one of ['one', 'two']"),
            ("ask", {"prompt": "Go", "permissions": "allow"}, "'permissions' was unexpected"),
            ("ask", {"prompt": "Go", "session": private.id}, "no session"),
            ("ask", {"prompt": "Go", "session": elsewhere.session_id}, "no session"),
            ("ask", {"prompt": "Go", "session": first["session"][:4]}, "no session"),
            ("ask", {"prompt": " "}, "empty"),
            ("ask", {}, "'prompt' is a required"),
            ("race", {"prompt": "Go", "agents": ["one"], "until": "true"}, "--permissions edit --sandbox"),
            ("aks", {}, "ask"),
        ]:
            assert words in (await call(client, tool, **arguments))["error"]
    assert (len(one.prompts), len(two.prompts), unnamed.prompts) == (2, 1, [])


async def test_a_cancel_ends_the_agent_and_its_session_goes_on(fake, repository):
    other = fake([Say("No.")], "other")
    agent = fake([Write("app.py", "rate = 2\n"), Say("Doubled."), Stall(), Say("Still here.")])
    async with connect("--permissions", "edit", "--no-history", mode="legacy") as client:
        tools = await listed(client)
        assert tools["ask"].input_schema["properties"]["agent"]["enum"] == ["other", "fake"]
        assert "race" not in tools and not tools["ask"].annotations.read_only_hint
        first = await call(client, "ask", prompt="Double it", agent="fake")
        assert first["changed_files"] == ["app.py"]
        stalled = asyncio.create_task(call(client, "ask", prompt="Think", session=first["session"]))
        assert await asyncio.to_thread(agent.holding.wait, 60)
        assert "A turn is running" in (await call(client, "ask", prompt="Too", session=first["session"]))["error"]
        stalled.cancel()
        await asyncio.wait([stalled])
        assert (await call(client, "ask", prompt="And?", session=first["session"]))["answer"] == "Still here."
    assert "Double it" in agent.requests[-1].text and not other.prompts and not tackroom.history.sessions()


@pytest.mark.parametrize("ending", ["input", "signal"])
def test_it_ends_with_its_caller_in_mid_call(fake, ending):
    agent = fake([Stall()])
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    with subprocess.Popen([sys.executable, *SERVE, "-a", "fake"], stdin=-1, stdout=-1, stderr=-1, text=True) as server:

        def send(method, params, **id):
            message = {"jsonrpc": "2.0", "method": method, "params": params, **id}
            print(json.dumps(message), file=server.stdin, flush=True)

        send("initialize", hello, id=1)
        server.stdout.readline()
        send("notifications/initialized", {})
        send("tools/call", {"name": "ask", "arguments": {"prompt": "Think"}}, id=2)
        assert agent.holding.wait(60)
        server.stdin.close() if ending == "input" else server.send_signal(signal.SIGTERM)
        assert (server.wait(25), server.stderr.read()) == (0 if ending == "input" else 143, "")
    assert tackroom.history.read(tackroom.history.sessions()[0].id)[-1].item.result.stop_reason == "cancelled"


async def test_a_review_and_a_race(fake, repository):
    finding = {"file": "app.py", "line": 1, "severity": "high", "reason": "It is zero."}
    critic = fake([Say(json.dumps({"findings": [finding]}))], "critic")
    wrong = fake(lambda _: [Say("Nothing to do.")], "wrong")
    right = fake(lambda _: [Write("app.py", "rate = 2\n"), Say("Mended.")], "right")
    flags = ["--permissions", "edit", "--no-sandbox", "--allow", "shell:grep *"]
    async with connect(*flags) as client:
        assert "no changes" in (await call(client, "review", agent="critic"))["error"]
        assert "cannot compare" in (await call(client, "review", ref="--output=leak"))["error"]
        assert "is a branch" in (await call(client, "review", ref="ma\0in"))["error"]
        (repository / "app.py").write_text("rate = 0\n")
        (repository / "new.py").touch()
        review = await call(client, "review", agent="critic")
        assert finding.items() <= review["findings"][0].items() and review["complete"]
        assert "+rate = 0" in critic.prompts[0] and any("new.py" in note for note in review["notes"])

        task = {"prompt": "Mend it", "agents": ["wrong", "right"]}
        assert "do not let" in (await call(client, "race", **task, until="grep 2 app.py; touch leak"))["error"]
        lost = await call(client, "race", prompt="Mend it", agents=["wrong"], until="grep 2 app.py")
        assert "No entry passed" in lost["error"] and lost["entries"][0]["outcome"] == "failed"
        shown = await call(client, "race", **task, until="grep 2 app.py", apply=False)
        assert "+rate = 2" in shown["diff"] and (repository / "app.py").read_text() == "rate = 0\n"
        won = await call(client, "race", news := [], **task, until="grep 2 app.py")
    assert (won["winner"], won["answer"], won["changed_files"]) == ("right", "Mended.", ["app.py"])
    assert (repository / "app.py").read_text() == "rate = 2\n" and not (repository / "leak").exists()
    assert "right: passed" in dict(news).values() and wrong.prompts and right.prompts


@pytest.mark.real
@pytest.mark.parametrize(
    ("flags", "runs"),
    [([], False), (["--permissions=deny", "--sandbox"], False), (["--permissions=read-only", "--sandbox"], True)],
)
async def test_a_review_runs_commands_only_where_the_flags_do(flags, runs, real_agent, model_server, repository):
    os.environ["TACKROOM_API_KEY"] = model_server.endpoint.api_key
    (repository / "app.py").write_text("rate = 0\n")
    model_server.play([Shell("python3 -c 'print(\"plum\" * 2)'"), Say('{"findings": []}')])
    async with connect("-a", real_agent("claude"), "--endpoint", model_server.url, *flags) as client:
        assert (await call(client, "review"))["complete"]
    assert ("plumplum" in model_server.requests[-1].tool_results[0]) == runs


def server(*flags):
    return {"agents": {"command": sys.executable, "args": [*SERVE, *flags]}}


@pytest.mark.real
async def test_real_claude_asks_real_codex(model_server, project):
    (project / "notes.txt").write_text("The fruit is a plum.\n")

    def follow_up(request):
        return Call("ask", {"prompt": "And its colour?", "session": json.loads(request.tool_results[-1])["session"]})

    model_server.add(Call("ask", {"prompt": "Which fruit?"}), follow_up, lambda request: Say(request.tool_results[-1]))
    with ModelServer([Shell("cat notes.txt"), lambda request: Say(request.tool_results[-1]), Say("Purple.")]) as other:
        result = await tackroom.run(
            "claude",
            "Get a second opinion",
            endpoint=model_server.endpoint,
            permissions=tackroom.Rules(allow=["mcp:agents/*"]),
            mcp_servers=server("-a", "codex", "--endpoint", other.url),
        )
    answer = json.loads(result.text)
    assert (answer["answer"], answer["agent"]) == ("Purple.", "codex")
    assert "The fruit is a plum." in model_server.requests[-1].text
    assert {request.api for request in other.requests} == {"responses"}
    assert other.requests[-1].prompt == "And its colour?" and "Which fruit?" in other.requests[-1].text


@pytest.mark.real
async def test_the_depth_holds_through_codex_which_filters_its_servers_variables(model_server, project, pinned_folders):
    """Each Codex has the server in its config, with a higher limit, and asks again for as long as it has the tool."""

    def script(request):
        level = int(request.prompt.split()[-1])
        if not any(re.search(r"(^|[_.])ask$", tool) for tool in request.tools) or level > 3:
            return Say(f"Stopped at level {level}")
        return [Call("ask", {"prompt": f"Level {level + 1}"}), lambda later: Say(later.tool_results[-1])]

    model_server.play(script)
    flags = ["-a", "codex", "--endpoint", model_server.url, "--allow", "mcp:agents/*", "--mcp-config", "servers.json"]
    inner = server(*flags, "--max-depth", "9")
    inner["agents"]["env"] = {"TACKROOM_AGENT_PATH": os.pathsep.join(pinned_folders)}
    (project / "servers.json").write_text(json.dumps(inner))
    async with connect(*flags, "--max-depth", "2") as client:
        assert "Stopped at level 2" in (await call(client, "ask", prompt="Level 1"))["answer"]
