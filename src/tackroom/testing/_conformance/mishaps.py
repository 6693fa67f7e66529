"""Checks against a model that is not tidy: it breaks off, runs out of tokens or room, is overloaded, and rambles."""

from __future__ import annotations

from tackroom import ContextOverflow, ModelError, Retry, Session, TextDelta

from ..._session.handoff import fails_over
from .._request import ModelRequest
from .._script import Choose
from .._steps import Break, MaxTokens, Overflow, Overloaded, Ramble, Say, Step
from .conversation import Verdict
from .trial import ObservedTurn, Trial

CLAIMS = ("a broken stream", "max_tokens", "an overloaded model", "a rambling model", "a full context")
_FIRST, _SECOND = "The first half, ", "and the second."


async def mishaps(t: Trial) -> None:
    async with t.session() as session:
        await _broken_stream(t, session)

        seen = await t.turn(session, Say(_FIRST, more=True), MaxTokens(), Say(_SECOND))
        ending, whole = (seen.result.text, seen.result.stop_reason), (_FIRST + _SECOND, "done")
        # An agent may also ask again with a higher limit, and then the model's second reply is the whole.
        anew = len(seen.requests) > 1 and seen.requests[-1].text == seen.requests[0].text
        fits = ending == ((_SECOND, "done") if anew else whole) or (ending[0].strip(), ending[1]) == (
            _FIRST.strip(),
            "max_tokens",
        )
        t.expect("max_tokens", fits, f"the result was {ending}")
        t.equal("max_tokens", "the streamed text", _joined(seen).strip(), seen.result.text.strip())

        for in_stream in (False, True):
            if passed := await _may_fail(
                t, session, "an overloaded model", Overloaded(times=1, in_stream=in_stream), Say("Calm.")
            ):
                t.equal("an overloaded model", "the result", (passed.result.text, _joined(passed)), ("Calm.", "Calm."))

        seen = await t.turn(session, Ramble([{"score": 1}, {"score": 9}]), Say('{"score": 7}'), output=Verdict)
        t.equal("a rambling model", "the answer", seen.result.output, Verdict(7))

        await t.raises("a full context", ContextOverflow, t.turn(session, Overflow()))


async def _broken_stream(t: Trial, session: Session) -> None:
    def again(request: ModelRequest) -> Step:
        """A model that is shown its own start goes on from it. Any other begins anew, and in other words."""
        return Say(_SECOND if "Begun, " in request.text else "Begun again, " + _SECOND)

    if seen := await _may_fail(t, session, "a broken stream", Say("Begun, ", more=True), Break(), again):
        wanted = ("Begun, " if "Begun, " in seen.requests[-1].text else "Begun again, ") + _SECOND
        t.equal(
            "a broken stream", "the result and the streamed text", (seen.result.text, _joined(seen)), (wanted, wanted)
        )


async def _may_fail(t: Trial, session: Session, claim: str, *steps: Step | Choose) -> ObservedTurn | None:
    """An agent that does not try again must fail, and so that a chain moves on to its next agent."""
    try:
        return await t.turn(session, *steps)
    except ModelError as error:
        t.expect(claim, fails_over(error), f"a chain would not move on from {error!r}, with the status {error.status}")
        return None


def _joined(seen: ObservedTurn) -> str:
    text = ""
    for event in seen.events:
        if isinstance(event, TextDelta) and not event.parent_id:
            text += event.text
        elif isinstance(event, Retry):
            text = text.removesuffix(event.discarded)
    return text
