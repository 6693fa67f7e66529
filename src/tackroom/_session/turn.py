"""A turn, as its caller holds it."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Generic, Self

from .._errors import InvalidInput
from .._events import Event, OutputT_co, Result, Usage
from .run import State, TurnRun


class Turn(Generic[OutputT_co]):
    """One prompt and all that follows from it. Enter it with `async with`, and iterate over it for its events.

    The last event is `Done`, unless the iteration raises a `TackroomError`. Leaving the block early cancels the turn.
    """

    def __init__(
        self, run: TurnRun, start: Callable[[TurnRun], None], then: Callable[[], Awaitable[None]] | None = None
    ) -> None:
        self._run, self._start, self._then = run, start, then
        self._feed = run.feed

    @property
    def result(self) -> Result[OutputT_co]:
        """How the turn ended. This raises the turn's error if it failed."""
        if self._run.task is None or not self._run.task.done():
            raise InvalidInput("The turn has not ended. Read its events to the end, or leave its block first.")
        return self._run.task.result()

    @property
    def unread(self) -> int:
        """How many events have arrived, and can be read without waiting."""
        return len(self._feed.events)

    async def cancel(self) -> None:
        """Stop the turn, and wait until it has stopped. The session can then take another."""
        self._run.cancel()
        if self._run.task:
            await asyncio.wait([self._run.task])

    async def steer(self, text: str) -> None:
        """Add a message to the running turn."""
        await self._run.steer(text)

    async def __aenter__(self) -> Self:
        self._start(self._run)
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            # When the session is closing too, there is no need to wait for the agent to agree.
            if kind is None or self._then is None:
                await self.cancel()
            while kind is None and self._feed.watched and self._feed.events:
                await self.__anext__()
        finally:
            if self._then:
                await self._then()

    def __aiter__(self) -> Self:
        if self._run.state is State.NEW:
            raise InvalidInput("Enter the turn first: `async with ... as turn`, then `async for event in turn`.")
        self._run.reader = asyncio.current_task()
        return self

    async def __anext__(self) -> Event:
        feed = self._feed
        events = feed.events
        while not events:
            if feed.ended:
                self.result  # noqa: B018  (It raises the turn's error.)
                raise StopAsyncIteration
            await feed.wait()
        event = events.popleft()
        if feed.watched:
            await feed.show(event)
        return event


def has_ended(turn: Turn[object]) -> bool:
    return turn._run.state is State.ENDED


def spending(turn: Turn[object]) -> list[Usage]:
    return turn._run.spending()


async def next_batch(turn: Turn[object], batch: Callable[[Event], None]) -> None:
    """Wait for an event, and take with it all that are waiting."""
    async for event in turn:
        batch(event)
        if not turn.unread:
            return
