"""Whatever a driver reports, in whatever order, the caller sees one well-formed turn."""

import asyncio
from collections import Counter
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from tackroom import ModelError, PermissionRequest, Retry, TextDelta, ToolCall, ToolResult, ToolUpdate, Usage
from tackroom._driver.driver import Driver, Setup
from tackroom._driver.sink import IDLE
from tackroom._options import Options
from tackroom._policy.policy import Policy
from tackroom._process.secrets import Secrets
from tackroom._session.exchange import Exchange
from tackroom._session.feed import Feed

ENDINGS = ["end", "fail", "abort", "cancel", "retry"]
STEPS = ["text", "call", "update", "result", "ask", "allow", "deny", "usage", "yield"] * 3 + ENDINGS


class Quiet(Driver):
    cancels = 0

    async def cancel(self):
        self.cancels += 1


def exchange():
    options = Options(cwd=Path.cwd(), permissions="ask")
    setup = Setup(id="x", name="X", login="", transport="", command=[], env={}, options=options, secrets=Secrets())
    driver, feed = Quiet(setup), Feed()
    limits = {"time_left": None, "can_fail_over": False, "check_budget": lambda usage: None}
    driver.turn = turn = Exchange(driver, feed, lambda: Policy(options, []), **limits)
    return driver, feed, turn


async def play(steps):
    driver, feed, turn = exchange()
    answers, said, seen_at_end = [], [], None
    for number, (step, id) in enumerate([*steps, ("end", "")]):
        match step:
            case "text":
                said += [f"{number} "] * turn.running
                turn.text(f"{number} ")
            case "call":
                turn.emit(ToolCall(id, "shell", "sh", "make"))
            case "update":
                turn.emit(ToolUpdate(id, "more"))
            case "result":
                turn.emit(ToolResult(id, "completed"))
            case "ask":
                answers.append(turn.ask(PermissionRequest(str(number), id, "shell", "make")))
            case "allow" | "deny":
                for event in feed.events:
                    if isinstance(event, PermissionRequest) and event.tool_call_id == id:
                        getattr(event, step)()
            case "usage":
                turn.usage(Usage(number))
            case "yield":
                for _ in range(3):
                    await asyncio.sleep(0)
            case "retry":
                turn.emit(Retry("no", delay=60, status=401))
            case "fail" | "abort":
                getattr(turn, step)(ModelError(step))
            case _:
                getattr(turn, step)()
        if not turn.running and seen_at_end is None:
            seen_at_end = len(feed.events)
    await asyncio.sleep(0)

    assert turn.finished.done() and driver.turn is IDLE
    assert len(feed.events) == seen_at_end
    assert all(answer.done() for answer in answers)
    assert [event.text for event in feed.events if isinstance(event, TextDelta)] == said
    assert "".join(said).endswith(turn.answer())

    first = next((step for step, _ in steps if step in ENDINGS), "end")
    assert (turn.error is None) == (first in ("end", "cancel"))
    assert (turn.stop_reason == "cancelled") == (first != "end")
    assert driver.cancels == (first in ("abort", "cancel", "retry"))

    open_calls = Counter()
    for event in feed.events:
        if isinstance(event, ToolCall | ToolResult):
            open_calls[event.id] += 1 if isinstance(event, ToolCall) else -1
            assert open_calls[event.id] in (0, 1)
        elif isinstance(event, ToolUpdate | PermissionRequest):
            assert open_calls[getattr(event, "tool_call_id", event.id)]
    assert not open_calls.total()


@settings(derandomize=True, deadline=None, max_examples=300, database=None)
@given(st.lists(st.tuples(st.sampled_from(STEPS), st.sampled_from("ab")), min_size=5, max_size=30))
def test_a_turn_is_well_formed(steps):
    asyncio.run(play(steps))


async def streamed(replies):
    """Each reply is its pieces, and whether it broke off. Returns the answer, and the events joined."""
    _, feed, turn = exchange()
    for pieces, broke in replies:
        for piece in pieces:
            turn.text(piece)
        turn.restart() if broke else turn.continues()
    turn.end()
    joined = ""
    for event in feed.events:
        assert isinstance(event, TextDelta) or joined.endswith(event.discarded)
        joined = joined + event.text if isinstance(event, TextDelta) else joined.removesuffix(event.discarded)
    return turn.answer(), joined


@settings(derandomize=True, deadline=None, max_examples=300, database=None)
@given(st.lists(st.tuples(st.lists(st.text("ab", max_size=3), max_size=3), st.booleans()), max_size=5))
def test_only_the_replies_that_did_not_break_count_and_each_once(replies):
    whole = "".join("".join(pieces) for pieces, broke in replies if not broke)
    assert asyncio.run(streamed(replies)) == (whole, whole)
