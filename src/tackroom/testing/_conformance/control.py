"""Checks of a turn that is interrupted: by the caller, by the model's server or by a budget."""

from __future__ import annotations

import asyncio
from typing import Any

from tackroom import BudgetExceeded, NotAuthenticated, RateLimited, Session, Turn, Unsupported

from .._steps import Fail, Hold, Read, Say, Shell, Stall
from .trial import Trial, eventually, word


async def interrupting(t: Trial) -> None:
    async with t.session(permissions="allow") as session:
        await cancel_a_command(t, session, "cancel", ".")

        async def cancel(turn: Turn[Any]) -> None:
            await eventually(t.server.holding.is_set)
            await turn.cancel()

        seen = await t.turn(session, Say("Half of it", more=True), Stall(), meanwhile=cancel)
        t.equal("cancel", "the stop reason after a cancel in mid-reply", seen.result.stop_reason, "cancelled")
        seen = await t.turn(session, Say("Still here."))
        t.equal("cancel", "the next turn's text", seen.result.text, "Still here.")
        if t.can.steer:
            await _steer(t, session)


async def cancel_a_command(t: Trial, session: Session, claim: str, folder: str) -> None:
    # A process id would say nothing from inside a sandbox, so the command shows that it lives by writing.
    (t.cwd / folder / "beat.sh").write_text(f"while :; do echo >> {folder}/beats; sleep 0.1; done\n")
    beats = t.cwd / folder / "beats"

    async def cancel(turn: Turn[Any]) -> None:
        await eventually(beats.exists)
        await turn.cancel()

    seen = await t.turn(session, Shell(f"sh {folder}/beat.sh"), Say("It ended by itself."), meanwhile=cancel)
    t.equal(claim, "the stop reason after a cancel during a command", seen.result.stop_reason, "cancelled")
    for _ in range(10):
        count = beats.stat().st_size
        await asyncio.sleep(1)
        if beats.stat().st_size == count:
            return
    t.expect(claim, False, "the command still ran 10 s after the cancel")


async def _steer(t: Trial, session: Session) -> None:
    correction = word()
    (t.cwd / "notes.txt").write_text("notes\n")

    async def steer(turn: Turn[Any]) -> None:
        await eventually(lambda: len(t.server.remaining) < 3)
        steering = asyncio.ensure_future(turn.steer(correction))
        await asyncio.wait([steering], timeout=5)
        await asyncio.sleep(0.5)
        t.server.release()
        await steering

    seen = await t.turn(session, Hold(), Read("notes.txt"), Say("Done."), Say("Done."), meanwhile=steer)
    t.expect("steer", correction in seen.told, "the model did not get the message within the turn")
    t.equal("steer", "the result", (seen.result.text, seen.result.stop_reason), ("Done.", "done"))


async def failing(t: Trial) -> None:
    async with t.session(**t.claimed(token_budget=200)) as session:
        await t.raises("a refused key", NotAuthenticated, t.turn(session, Fail(401, "Invalid API key")))
        seen = await t.turn(session, Say("Recovered."))
        t.equal("a refused key", "the next turn's text", seen.result.text, "Recovered.")
        if t.can.token_budget:
            await t.raises("token_budget", BudgetExceeded, _two_turns(t, session))
    if t.can.cost_budget_usd:
        try:
            budgeted = t.session(cost_budget_usd=1e-9)
        except Unsupported as error:  # An agent may know no price for an endpoint, provided that it says so.
            t.equal("cost_budget_usd", "the list of refused options", error.options, ["cost_budget_usd"])
            t.cannot_try(["cost_budget_usd"], "a scripted model has no price")
            return
        async with budgeted as session:
            await t.raises("cost_budget_usd", BudgetExceeded, _two_turns(t, session))


async def _two_turns(t: Trial, session: Session) -> None:
    """Where usage comes only as a turn ends, it is the next turn that is refused."""
    for _ in range(2):
        await t.turn(session, Say("Spent."))


async def rate_limit(t: Trial) -> None:
    async with t.session() as session:
        limited = Fail(429, "Rate limit exceeded. Try again in 2 hours.", retry_after=7200)
        await t.raises("a rate limit", RateLimited, t.turn(session, limited))
