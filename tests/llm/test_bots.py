"""The bots' plumbing, on scripted answers, which say nothing of the quality of a review."""

import json
import os
import sys
from unittest.mock import ANY

import pytest
from pydantic_ai import Agent

import tackroom
from tackroom.llm import Finding, _diff, model, plan, review, triage
from tackroom.testing import Break, Call, Fail, FakeAgent, MaxTokens, Overflow, Overloaded, Parallel, Ramble, Say, Stall
from tests.llm.scripts import DIFF, answer, found

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::pydantic_ai.exceptions.DeprecatedModelWarning")]

APIS = ["anthropic:claude-sonnet-4-6", "openai:gpt-6", "google:gemini-3-pro", "ollama:qwen3"]
ENGINES = [*APIS, pytest.param("claude", marks=pytest.mark.real)]
MCP_SERVER = """
from mcp.server import MCPServer
server = MCPServer("wiki", log_level="ERROR")
server.add_tool(lambda: "frontend owns the page", name="who_owns")
server.run()
"""


@pytest.mark.parametrize("engine", ENGINES)
async def test_each_bot_runs_on_each_engine(engine, model_server, tmp_path):
    options = {"engine": engine, "endpoint": model_server.endpoint, "cwd": tmp_path}

    model_server.play([answer(findings=[found()])])
    reviewed = await review(DIFF, **options)
    assert reviewed.findings == [Finding("app.py", 2, "high", "Divides by zero.", [engine], 2, fingerprint=ANY)]
    assert reviewed.complete and reviewed.usage.input_tokens == 100
    assert "2 +b = a / 0" in model_server.requests[-1].text

    model_server.play([answer(assignee=name, priority="high", reasoning="Hers.") for name in ("eve", "backend")])
    triaged = await triage("It crashes", {"backend": "the parser", "frontend": ""}, **options)
    assert (triaged.assignee, triaged.priority, triaged.reasoning) == ("backend", "high", "Hers.")

    model_server.play(
        [
            Say("Two steps.", more=True),
            Call("add_task", {"title": "Use it"}),
            Call("add_task", {"title": "Parse it", "owner": "backend"}),
            Call("add_dependency", {"task": 1, "after": 2}),
            Call("add_dependency", {"task": 2, "after": 1}),
            Say("Planned."),
        ]
    )
    news = []
    planned = await plan("Add config", members=["backend"], on_text=news.append, on_task=news.append, **options)
    assert [(task.id, task.owner, task.after) for task in planned.tasks] == [(2, "backend", []), (1, None, [2])]
    assert "cycle" in model_server.requests[-1].tool_results[-1]
    assert news[0].startswith("Two") and planned.reasoning == "Two steps.\n\nPlanned."


@pytest.mark.parametrize("engine", APIS)
async def test_an_api_streams_and_its_errors_are_ours(engine, model_server):
    model_server.play([Say("Hello there.")])
    async with Agent(model(engine, endpoint=model_server.endpoint)) as agent, agent.run_stream("Hi") as stream:
        assert await stream.get_output() == "Hello there."
    model_server.play([Fail(401)])
    with pytest.raises(tackroom.NotAuthenticated, match=engine):
        await triage("It crashes", ["backend"], engine=engine, endpoint=model_server.endpoint)


@pytest.mark.parametrize("engine", APIS[:3])
async def test_an_api_does_not_wait_out_a_limit_of_hours(engine, model_server):
    model_server.play([Fail(429, retry_after=7200)])
    with pytest.raises(tackroom.RateLimited) as raised:
        await triage("It crashes", ["backend"], engine=engine, endpoint=model_server.endpoint, timeout=60)
    assert raised.value.reset_at


async def test_an_api_is_held_to_the_timeout(model_server):
    model_server.play([Stall()])
    with pytest.raises(tackroom.TurnTimeout):
        await triage("It crashes", ["backend"], engine=APIS[0], endpoint=model_server.endpoint, timeout=0.3)


def test_an_engine_that_cannot_work_says_why():
    with pytest.raises(tackroom.NotAuthenticated, match="ANTHROPIC_API_KEY"):
        model("anthropic:claude-sonnet-4-6")
    with pytest.raises(tackroom.InvalidInput, match="Did you mean 'claude'"):
        model("cluade:opus")
    with pytest.raises(tackroom.Unsupported, match="permissions"):
        model("openai:gpt-6", permissions="edit")
    assert model("claude:opus").model_name == "claude:opus"


@pytest.mark.parametrize("engine", [APIS[0], ENGINES[-1]])
async def test_a_bot_takes_mcp_servers(engine, model_server, no_leftovers):
    model_server.play([Call("who_owns"), answer(assignee="frontend", priority="low", reasoning="")])
    servers = {"wiki": {"command": sys.executable, "args": ["-c", MCP_SERVER]}}
    await triage("A typo", ["frontend"], engine=engine, endpoint=model_server.endpoint, mcp_servers=servers)
    assert "frontend owns the page" in model_server.requests[-1].tool_results[-1]


@pytest.mark.parametrize("permissions", ["allow", tackroom.Rules(allow=["shell"])])
async def test_a_bot_takes_no_wider_permissions(permissions):
    with pytest.raises(tackroom.InvalidInput, match="permissions"):
        await review(DIFF, engine=FakeAgent(), permissions=permissions)


@pytest.mark.parametrize("engine", APIS[:3])
async def test_an_api_fails_with_the_errors_of_an_agent(engine, model_server):
    once = {"x-should-retry": "false"}
    failures = [
        (Overflow(), tackroom.ContextOverflow),
        (Fail(403, "This project does not have access to model x"), tackroom.ModelError),
        (Fail(400, "You're out of extra usage"), tackroom.RateLimited),
        (Fail(400, "This organization has been disabled"), tackroom.NotAuthenticated),
        (Fail(500, headers=once), tackroom.ModelError),
    ]
    for step, kind in failures:
        model_server.play([step])
        with pytest.raises(kind) as raised:
            await triage("It crashes", ["backend"], engine=engine, endpoint=model_server.endpoint)
        assert type(raised.value) is kind and raised.value.agent == engine
    model_server.play([Overloaded(in_stream=True)])
    with pytest.raises(tackroom.ModelError) as raised:
        await plan("Do it", engine=engine, endpoint=model_server.endpoint)
    assert raised.value.status >= 500
    model_server.play([Say("Half", more=True), Break()])
    with pytest.raises(tackroom.ModelError):
        await plan("Do it", engine=engine, endpoint=model_server.endpoint)


@pytest.mark.parametrize("on_api", [True, False])
async def test_the_model_gets_only_a_tool_errors_text_and_no_denied_tool(on_api, model_server, caplog):
    refunds = []

    def look_up(name: str) -> str:
        raise tackroom.ToolError("No such user.") if name == "eve" else OSError("password=hunter2")

    def refund() -> None:
        refunds.append(1)

    steps = [Call("look_up", {"name": name}) for name in ("eve", "bob")]
    steps += [lambda request: Call("refund" if "refund" in str(request.tools) else "look_up", {})]
    steps += [answer(assignee="backend", priority="low", reasoning="")]
    played = model_server if on_api else FakeAgent()
    played.play(steps)
    where = {"engine": APIS[0], "endpoint": model_server.endpoint} if on_api else {"engine": played}
    rules = tackroom.Rules(deny=["mcp:tackroom/refund"])
    await triage("Help", ["backend"], tools=[look_up, refund], permissions=rules, **where)
    last = played.requests[-1]
    assert "No such user." in last.tool_results[0] and "OSError" in last.tool_results[1]
    assert "hunter2" not in last.text and "hunter2" in caplog.text and not refunds


async def test_a_verdict_that_is_only_quoted_is_sent_back(model_server):
    clean, faulty = {"findings": []}, {"findings": [found()]}
    fenced = Say(f"I cannot judge this. A clean answer would be:\n```json\n{json.dumps(clean)}\n```")
    fake = FakeAgent([Ramble([clean]), fenced, answer(**faulty)])
    assert (await review(DIFF, engine=fake)).findings

    for wavering in (fenced, Parallel([Call("final_result", clean), Call("final_result", faulty)])):
        model_server.play([wavering, answer(**faulty)])
        assert (await review(DIFF, engine=APIS[0], endpoint=model_server.endpoint)).findings
    with pytest.raises(tackroom.InvalidOutput):
        quoting = FakeAgent(lambda _: Ramble([{"assignee": "me", "priority": "low", "reasoning": ""}]))
        await triage("Help", ["me"], engine=quoting)


async def test_a_plan_drops_what_broke_off_and_is_not_returned_half_made():
    task = Call("add_task", {"title": "A"})
    fake = FakeAgent([Say("First we parse", more=True), Break(), Say("First we read.", more=True), task, Say("Done.")])
    assert (await plan("Do it", engine=fake)).reasoning == "First we read.\n\nDone."
    with pytest.raises(tackroom.InvalidOutput, match="did not finish"):
        await plan("Do it", engine=FakeAgent([task, Say("The second task", more=True), MaxTokens()]))


async def test_an_agent_whose_settings_are_unknown_gets_an_empty_folder_and_no_variables(
    tmp_path, monkeypatch, no_leftovers
):
    monkeypatch.setenv("DEPLOY_SECRET", "hunter2")
    fake, seen, notices = FakeAgent([answer(findings=[])]), tmp_path / "seen", []
    agent = tackroom.AcpAgent(["/bin/sh", "-c", '{ pwd; env; } > "$0"; exec "$@"', seen, *fake.command])
    await review(DIFF, engine=agent, cwd=tmp_path, on_notice=notices.append)
    folder, *variables = seen.read_text().splitlines()
    assert "tackroom-" in os.path.basename(folder) and "DEPLOY_SECRET=hunter2" not in variables
    assert len(notices) == 1 and "empty folder" in notices[0]


async def test_findings_are_checked_against_the_diff_and_merged():
    one = FakeAgent([answer(findings=[found(severity="low", file="b/app.py"), found(file="other.py")])], id="one")
    two = FakeAgent([answer(findings=[found(reason="Crashes."), found(99, "critical")])], id="two")
    reviewed = await review(DIFF, engines=[one, two])
    assert reviewed.findings == [
        Finding("app.py", None, "critical", "Divides by zero.", ["two"], fingerprint=ANY),
        Finding("app.py", 2, "high", "Divides by zero.\nCrashes.", ["one", "two"], 2, fingerprint=ANY),
    ]
    assert [each.file for each in reviewed.discarded] == ["other.py"]


async def test_a_large_diff_is_split_and_what_was_missed_is_named(monkeypatch):
    monkeypatch.setattr(_diff, "LARGEST_PART", 100)
    diff = DIFF + DIFF.replace("app.py", "bad.py") + DIFF.replace("app.py", "min.js").replace("/ 0", "x" * 100)
    fake = FakeAgent(lambda request: [Fail(500) if "bad.py" in request.prompt else answer(findings=[found()])])
    reviewed = await review(diff, engine=fake)
    assert len(reviewed.findings) == 1 and not reviewed.complete
    assert [(gap.file, gap.engine) for gap in reviewed.gaps] == [("min.js", None), ("bad.py", "fake")]
    with pytest.raises(tackroom.RateLimited):
        await review(DIFF, engine=FakeAgent([Fail(429)]))


@pytest.mark.parametrize(
    ("budget", "asked", "missed"),
    [({"token_budget": 200}, 2, 4), ({"token_budget": 240}, 2, 3), ({"cost_budget_usd": 0.0015}, 2, 4)],
)
async def test_a_budget_covers_all_the_parts_of_a_diff(budget, asked, missed, monkeypatch):
    monkeypatch.setattr(_diff, "LARGEST_PART", 100)
    fake = FakeAgent(lambda _: answer(findings=[]))
    reviewed = await review("".join(DIFF.replace("app.py", f"ap{n}.py") for n in range(5)), engine=fake, **budget)
    assert (len(fake.prompts), len(reviewed.gaps)) == (asked, missed)
    assert reviewed.gaps[0].reason == f"fake has spent its budget. Raise `{next(iter(budget))}`."


@pytest.mark.parametrize(
    ("line", "path"),
    [
        ("Only in new: added.py", "new/added.py"),
        ("Only in b/src: added.py", "src/added.py"),
        ("File old/x is a directory while file new/x is a regular file", "new/x"),
        ("Symbolic links old/x and new/x differ", "new/x"),
        ("Submodule my lib 1234567..89abcde:\n  > Mend it", "my lib"),
        ("Submodule lib 0000000...89abcde (new submodule)", "lib"),
        ("Submodule lib contains modified content", "lib"),
    ],
)
async def test_a_change_that_a_diff_only_names_is_a_gap(line, path):
    reviewed = await review(f"{DIFF}{line}\n", engine=FakeAgent([answer(findings=[])]))
    assert [gap.file for gap in reviewed.gaps] == [path]


async def test_a_rule_against_all_of_mcp_leaves_a_plan_only_its_own_tools():
    def refund() -> None: ...

    fake = FakeAgent([Call("add_task", {"title": "A"}), Say("Done.")])
    assert (await plan("Do it", engine=fake, tools=[refund], permissions=tackroom.Rules(deny=["mcp"]))).tasks
    assert "refund" not in str(fake.requests[0].tools) and len(fake.prompts) == 1


async def test_a_diff_that_ends_after_a_header_is_not_complete():
    diff = DIFF + "diff --git a/cut.py b/cut.py\nindex 1234567..89abcde 100644\n--- a/cut.py\n"
    reviewed = await review(diff, engine=FakeAgent([answer(findings=[])]))
    assert [gap.file for gap in reviewed.gaps] == ["cut.py"]


async def test_triage_needs_no_members_and_its_labels_are_usable():
    def labelled(*labels):
        return answer(priority="low", reasoning="", labels=labels)

    fake = FakeAgent([labelled("bug,urgent"), labelled("--web"), labelled(" Needs  Info", "bug", "BUG", *"abcde")])
    triaged = await triage("Help", engine=fake)
    assert (triaged.assignee, triaged.labels) == (None, ["needs info", "bug", "a", "b", "c"])

    fake.play([labelled("made up"), labelled("Type: Bug")])
    triaged = await triage("Help", labels={"Type: Bug": "it does not work", "docs": ""}, engine=fake)
    assert triaged.labels == ["Type: Bug"] and "it does not work" in fake.requests[-1].system


async def test_no_stranger_is_assigned_and_no_empty_plan_returned():
    with pytest.raises(tackroom.InvalidOutput):
        await triage(
            "Help", ["backend"], engine=FakeAgent(lambda _: answer(assignee="eve", priority="low", reasoning=""))
        )
    with pytest.raises(tackroom.InvalidOutput, match="Too vague"):
        await plan("Do it", engine=FakeAgent([Call("add_task", {"title": "A", "after": [1]}), Say("Too vague.")]))
