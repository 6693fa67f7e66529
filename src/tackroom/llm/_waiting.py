"""The turns that wait for a tool's result, and when each is given up."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Sequence
from contextvars import ContextVar

from pydantic_ai import messages as m

from ._relay import TurnRelay, TurnSetup
from ._transcript import unanswered

#: How many seconds a turn waits for a result once its run has returned, and how many turns may wait so.
LONGEST_WAIT = 300.0
MOST_WAITING = 16


class WaitingTurns:
    """A turn waits as long as its run lasts. Past that, it waits only while the model is entered, within the limits.

    Giving one up loses nothing: a result that finds no turn starts a new one, which is told the history.
    """

    def __init__(self) -> None:
        self.entered = 0
        self._open: set[TurnRelay] = set()
        self._between_runs: dict[TurnRelay, asyncio.TimerHandle] = {}
        self._run: ContextVar[set[TurnRelay] | None] = ContextVar("run", default=None)

    @contextlib.asynccontextmanager
    async def run(self) -> AsyncIterator[None]:
        relays = set[TurnRelay]()
        token = self._run.set(relays)
        try:
            yield
            for relay in list(relays):
                relays.remove(relay)
                await self._keep(relay)
        finally:
            with contextlib.suppress(ValueError):  # A run inside a generator may be closed by another task.
                self._run.reset(token)
            await _close(list(relays))

    def track(self, relay: TurnRelay) -> None:
        """For each response, since a later run may take the turn over."""
        if relay not in self._open:
            self._open.add(relay)
            relay.on_close.append(lambda: self._forget(relay))
        if (run := self._run.get()) is not None:
            run.add(relay)

    async def responded(self, relay: TurnRelay) -> None:
        if self._run.get() is None or not relay.open_calls:
            await self._keep(relay)

    async def resume(self, messages: Sequence[m.ModelMessage], setup: TurnSetup) -> TurnRelay | None:
        """The turn that these messages answer, and do no more than answer. Any other that they follow is ended."""
        last = next((each for each in reversed(messages) if isinstance(each, m.ModelResponse)), None)
        calls = {call.tool_call_id for call in last.tool_calls} if last else set()
        relay = next((each for each in self._open if calls.intersection(each.open_calls)), None)
        if relay is None:
            return None
        parts = unanswered(messages)
        results = {part.tool_call_id: part for part in parts if isinstance(part, m.ToolReturnPart)}
        if setup != relay.setup or len(results) != len(parts) or results.keys() != set(relay.open_calls):
            await relay.close()
            return None
        if timer := self._between_runs.pop(relay, None):
            timer.cancel()
        try:
            await relay.resume(results)
        except BaseException:
            await relay.close()
            raise
        return None if relay.closed else relay

    async def end_unattended(self) -> None:
        """End the turns that no run is attending to."""
        await _close(list(self._between_runs))

    async def _keep(self, relay: TurnRelay) -> None:
        if not (relay.open_calls and self.entered):
            await relay.close()
            return
        self._between_runs[relay] = asyncio.get_running_loop().call_later(LONGEST_WAIT, relay.abandon)
        await _close(list(self._between_runs)[:-MOST_WAITING])

    def _forget(self, relay: TurnRelay) -> None:
        self._open.discard(relay)
        if timer := self._between_runs.pop(relay, None):
            timer.cancel()


async def _close(relays: Sequence[TurnRelay]) -> None:
    if relays:
        await asyncio.wait([relay.abandon() for relay in relays])
