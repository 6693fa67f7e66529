import asyncio
import time

import pytest

import tackroom
from tackroom import Deny, PermissionRequest, Pool, ToolResult
from tackroom.testing import Call, FakeAgent, Say, Stall, Write

pytestmark = pytest.mark.usefixtures("no_leftovers")


def writer():
    return FakeAgent([Write("a.txt", "x"), lambda request: Say(request.tool_results[-1])])


async def agrees(request):
    return True


@pytest.mark.parametrize("approver", [lambda request: True, agrees, lambda request: agrees(request)])
async def test_a_function_allows_with_true(approver, tmp_path):
    result = await tackroom.run(writer(), "go", cwd=tmp_path, permissions=approver)
    assert (tmp_path / "a.txt").exists() and not result.denied


@pytest.mark.parametrize(
    ("approver", "told"),
    [
        (lambda request: Deny("Not on a Friday"), "Not on a Friday"),
        (lambda request: "yes", "refused"),
        (lambda request: 1, "refused"),
        (lambda request: None, "refused"),
        (lambda request: 1 / 0, "check failed"),
        (lambda request: next(iter(())), "check failed"),
    ],
)
async def test_anything_else_refuses(approver, told, tmp_path):
    events = []
    result = await tackroom.run(writer(), "go", cwd=tmp_path, permissions=approver, on_event=events.append)
    assert not (tmp_path / "a.txt").exists()
    assert told in result.text
    assert result.denied[0].paths == [str(tmp_path / "a.txt")]
    assert [event.status for event in events if isinstance(event, ToolResult)] == ["denied"]


@pytest.mark.parametrize("allowed", [True, False])
async def test_under_ask_the_first_answer_counts(allowed, tmp_path):
    async with tackroom.stream(writer(), "go", cwd=tmp_path, permissions="ask") as turn:
        async for event in turn:
            if isinstance(event, PermissionRequest):
                assert "+x" in event.diff
                await (event.allow() if allowed else event.deny("No thanks"))
                await (event.deny() if allowed else event.allow())
    assert (tmp_path / "a.txt").exists() == allowed
    assert ("No thanks" in turn.result.text) != allowed


async def test_an_answer_after_the_turn_allows_nothing(tmp_path):
    async with tackroom.session(writer(), cwd=tmp_path, permissions="ask") as session:
        async with session.stream("go") as turn:
            request = await anext(event async for event in turn if isinstance(event, PermissionRequest))
        await request.allow()
    assert not (tmp_path / "a.txt").exists()


async def test_the_clocks_stop_while_we_owe_an_answer_and_then_go_on(tmp_path):
    def slowly(_):
        time.sleep(1.2)
        return True

    async def slow_answer(question):
        await asyncio.sleep(1.2)
        return "blue"

    question = Call("AskUserQuestion", {"questions": [{"question": "Which?"}]})
    fake = FakeAgent([Write("a.txt", "x"), question, Say("Half", more=True), Stall()])
    # Through a pool, so that the short limits do not apply to the start.
    async with Pool(fake, cwd=tmp_path, permissions=slowly, on_question=slow_answer) as pool:
        with pytest.raises(tackroom.TurnTimeout) as caught:
            await pool.run("go", timeout=1, idle_timeout=1.1)
    assert (tmp_path / "a.txt").exists()
    assert (caught.value.partial.text, fake.requests[-1].tool_results[-1]) == ("Half", "The user answered: blue")


async def test_a_question_is_declined_without_a_function():
    fake = FakeAgent([Call("AskUserQuestion", {"questions": [{"question": "Which?"}]}), Say("Done")])
    await tackroom.run(fake, "go")
    assert fake.requests[-1].tool_results == ["The user did not answer."]
