"""A turn, as its caller holds it."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from typing import Any, Generic, Self

from .._errors import InvalidInput, TackroomError
from .._events import Done, Event, OutputT_co, Result
from .conversation import Conversation
from .feed import BACKLOG, Feed
from .prompts import read_prompt
from .work import Work


class Turn(Generic[OutputT_co]):
    """One prompt and all that follows from it. Enter it with `async with`, and iterate over it for its events.

    The last event is `Done`, unless the iteration raises a `TackroomError`. Leaving the block early cancels the turn.
    """

    def __init__(
        self,
        conversation: Conversation,
        feed: Feed,
        work: Work,
        on_start: Callable[["Turn[Any]"], None],
        on_leave: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        self._conversation, self._feed, self._work = conversation, feed, work
        self._on_start, self._on_leave = on_start, on_leave
        self._events = feed.events
        self._on_event = conversation.link.options.on_event
        self._task: asyncio.Task[Result[Any]] | None = None
        self._reader: asyncio.Task[Any] | None = None
        self._opener: asyncio.Task[Any] | None = None
        self._exhausted = False

    @property
    def result(self) -> Result[OutputT_co]:
        """How the turn ended. This raises the turn's error if it failed."""
        if self._task is None or not self._task.done():
            raise InvalidInput("The turn has not ended. Read its events to the end, or leave its block first.")
        return self._task.result()

    async def cancel(self) -> None:
        """Stop the turn, and wait until it has stopped. The session can then take another."""
        self._work.cancel()
        if self._task:
            await asyncio.wait([self._task])

    async def steer(self, text: str) -> None:
        """Add a message to the running turn."""
        read_prompt(text, self._conversation.link.options.cwd)
        if self._task:
            await self._work.started.wait()
        connection = self._conversation.connection
        if connection:
            connection.choice.require("steer")
        driver = connection.driver if connection else None
        if not (self._task and not self._task.done() and connection and driver and driver.turn.running):
            raise InvalidInput("The turn is not running, so it cannot be steered. Send the text as a new turn.")
        self._feed.lift_limit()
        try:
            await connection.wait_for(driver, driver.steer(text))
            self._work.steered(text)
        except TackroomError as error:
            raise self._conversation.publishable(error) from error.__cause__
        finally:
            self._feed.limit = BACKLOG

    async def __aenter__(self) -> Self:
        if self._task:
            raise InvalidInput("A turn runs once. Call `stream` again for another.")
        self._opener = asyncio.current_task()
        self._task = asyncio.create_task(self._work.run())
        self._task.add_done_callback(self._ended)
        self._on_start(self)
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            # When the session is closing too, there is no need to wait for the agent to agree.
            if kind is None or self._on_leave is None:
                await self.cancel()
            while kind is None and self._on_event and self._events:
                await self.__anext__()
        finally:
            if self._on_leave:
                await self._on_leave()

    def __aiter__(self) -> Self:
        if self._task is None:
            raise InvalidInput("Enter the turn first: `async with ... as turn`, then `async for event in turn`.")
        self._reader = asyncio.current_task()
        return self

    async def __anext__(self) -> Event:
        events = self._events
        while not events:
            if self._exhausted:
                self.result  # noqa: B018  (It raises the turn's error.)
                raise StopAsyncIteration
            await self._feed.wait()
        event = events.popleft()
        if self._on_event is not None and inspect.isawaitable(pending := self._on_event(event)):
            await pending
        return event

    def _ended(self, task: asyncio.Task[Result[Any]]) -> None:
        if not task.cancelled() and task.exception() is None:
            self._events.append(Done(task.result()))
        self._exhausted = True
        self._feed.wake()
