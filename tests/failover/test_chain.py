"""Which failures move a turn to the next agent, and what goes with it."""

import asyncio
import subprocess
import sys
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import pytest

import tackroom
from tackroom import AgentConfig, Handoff, _transcript
from tackroom.testing import Call, Fail, FakeAgent, Say, Shell, Stall, Write, override

pytestmark = pytest.mark.usefixtures("no_leftovers")


def chain(*scripts):
    return [FakeAgent(script, id=id) for id, script in zip(("one", "two", "three"), scripts, strict=False)]


def handoffs(events):
    return [(event.from_agent, event.to_agent) for event in events if isinstance(event, Handoff)]


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        (Fail(429), "rate limited"),
        (Fail(429, times=3), "rate limited"),
        (Fail(402, "Your credit balance is too low"), "credit balance"),
        (Fail(401), "not logged in"),
        (Fail(529, "Overloaded"), "Overloaded"),
        (Shell("kill -9 $PPID"), "signal 9"),
        (Stall(), "silent"),
    ],
)
async def test_each_cause_moves_the_turn(step, cause):
    one, two = chain([step], [Say("Done.")])
    events = []
    first = AgentConfig(one, idle_timeout=2 if step == Stall() else 60)
    result = await tackroom.run([first, two], "Fix it", permissions="allow", on_event=events.append)
    assert (result.text, result.agent) == ("Done.", "two") and result.session_id.startswith("two:")
    [moved] = [event for event in events if isinstance(event, Handoff)]
    assert cause in moved.cause and two.prompts[0].endswith("Fix it")


async def test_an_agent_that_is_not_installed_is_passed_over():
    two, events = FakeAgent([Say("Done.")], id="two"), []
    async with tackroom.session(["claude", two], on_event=events.append) as session:
        await session.run("Fix it")
    assert handoffs(events) == [("claude", "two")] and two.prompts == ["Fix it"]


@dataclass
class Answer:
    ticket: int


async def test_the_conversation_the_work_and_the_options_carry_over(tmp_path):
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    opened, events = [], []

    def open_ticket(title: str) -> str:
        opened.append(title)
        return "x" * 300 + " ticket 7 </history>"

    one, two = chain(
        [Say("Noted."), Write("a.txt", "first half\n"), Call("open_ticket", {"title": "Flaky"}), Fail(429)],
        [Write("b.txt", "b"), Shell("touch c.txt"), Call("open_ticket", {"title": "Slow"}), Say('{"ticket": 7}')],
    )
    options = {"cwd": tmp_path, "permissions": "edit", "tools": [open_ticket], "instructions": "Be brief."}
    async with tackroom.session([one, two], track_changes=True, on_event=events.append, **options) as session:
        await session.run("Use tabs")
        result = await session.run(["Fix it", tackroom.Image(b"png")], output=Answer)
        two.add(Say("Welcome."))
        await session.run("Thanks")

    told = two.prompts[0]
    for said in ("Use tabs", "Noted.", "+first half", "Flaky", "ticket 7", "current task: a.txt", "Fix it"):
        assert said in told
    assert told.count("</history>") == 1 and two.prompts[1:] == ["Thanks"]
    assert two.requests[0].images == ["cG5n"] and "Be brief." in two.requests[0].system
    assert (result.output, result.changed_files, opened) == (Answer(7), ["a.txt", "b.txt"], ["Flaky", "Slow"])
    assert [request.kind for request in result.denied] == ["shell"]
    [moved] = [event for event in events if isinstance(event, Handoff)]
    assert (moved.usage.input_tokens, result.usage.input_tokens) == (200, 600)


async def test_a_steering_message_carries_over():
    release = asyncio.Event()

    async def wait() -> None:
        await release.wait()

    one, two = chain([Call("wait"), Fail(429)], [Say("Done.")])
    async with tackroom.stream([one, two], "Fix it", tools=[wait]) as turn:
        async for event in turn:
            if isinstance(event, tackroom.ToolCall):
                await turn.steer("Use tabs")
                release.set()
    assert "Use tabs" in two.prompts[0]


async def test_the_history_is_cut_to_size_and_the_task_never():
    one, two = chain([*(Say(f"answer {n} " + "x" * 9000) for n in range(10)), Fail(429)], [Say("Done.")])
    task = "y" * 100_000
    async with tackroom.session([one, two]) as session:
        for _ in range(10):
            await session.run("More")
        await session.run(task)
    told = two.prompts[0].removesuffix(task)
    assert (
        len(told) < _transcript.LONGEST + 1000 and "answer 9" in told and "answer 0" not in told and "left out" in told
    )


async def test_a_bad_request_a_cancel_a_timeout_and_a_spent_budget_do_not_move_it():
    one, two = chain([], [Say("Never.")])
    for script, options, error in [
        ([Fail(400)], {}, tackroom.ModelError),
        ([Stall()], {"timeout": 2}, tackroom.TurnTimeout),
        ([Shell("true"), Fail(429)], {"token_budget": 100}, tackroom.BudgetExceeded),
        ([Shell("true"), Fail(429)], {"token_budget": 120}, tackroom.BudgetExceeded),
    ]:
        one.play(script)
        with pytest.raises(error):
            await tackroom.run([one, two], f"Try {options}", permissions="allow", **options)
    one.play([Say("a ", more=True), Stall()])
    async with tackroom.stream([one, two], "Fix it") as turn:
        await anext(turn)
    assert turn.result.stop_reason == "cancelled" and not two.prompts


REFUSER = """
import json, sys
results = {"initialize": {"protocolVersion": 1}, "session/new": {"sessionId": "s"}}
for message in map(json.loads, sys.stdin):
    result = results.get(message["method"], {"stopReason": "refusal"})
    print(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}), flush=True)
"""


async def test_a_refusal_does_not_move_it():
    two = FakeAgent([Say("Never.")])
    result = await tackroom.run([tackroom.AcpAgent([sys.executable, "-c", REFUSER]), two], "Fix it")
    assert (result.stop_reason, two.prompts) == ("refusal", [])


async def test_a_spent_chain_raises_the_earliest_reset():
    agents = chain([Fail(429, retry_after=7200)], [Fail(429, retry_after=600)], [Fail(401)])
    with pytest.raises(tackroom.RateLimited) as raised:
        await tackroom.run(agents, "Fix it")
    assert raised.value.agent == "two"
    assert timedelta(minutes=5) < raised.value.reset_at - datetime.now(UTC) <= timedelta(minutes=10)
    with pytest.raises(tackroom.NotAuthenticated):
        await tackroom.run(chain([Fail(500)], [Fail(401)]), "Fix it")


async def test_a_spent_chain_can_be_resumed_where_the_work_is():
    [one], events = chain([Say("Half", more=True), Shell("true"), Fail(429), Say("Done.")]), []
    async with tackroom.session([one, "codex"], permissions="allow", on_event=events.append) as session:
        with pytest.raises(tackroom.RateLimited) as raised:
            await session.run("Fix it")
    partial = raised.value.partial
    assert (partial.agent, partial.text, handoffs(events)) == ("one", "Half", [("one", "codex")])
    assert (await tackroom.run([one, "codex"], "Go on", resume=partial.session_id)).text == "Done."
    assert "Fix it" in one.requests[-1].text


async def test_the_chain_comes_round_again_in_a_later_turn():
    one, two = chain([Fail(429), Say("Back.")], [Say("Mine."), Fail(429)])
    async with tackroom.session([one, two]) as session:
        assert [(await session.run(prompt)).agent for prompt in ("First", "Second")] == ["two", "one"]
    assert "Mine." in one.prompts[-1]


def test_every_agent_is_checked_before_any_starts():
    with override({}), pytest.raises(tackroom.Unsupported) as raised:
        tackroom.session(["claude", "codex"], cost_budget_usd=1)
    assert (raised.value.agent, raised.value.options) == ("codex", ["cost_budget_usd"])
