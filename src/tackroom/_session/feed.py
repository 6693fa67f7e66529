"""The events that wait between a driver and the caller."""

import asyncio
import inspect
from collections import deque
from collections.abc import Callable

from .._events import Event

#: Past this many unread bytes we stop reading, and the agent waits on its pipe.
BACKLOG = 2**20

Watcher = Callable[[Event], object] | None


class Feed:
    """A driver appends to `events` directly and wakes the reader once for each batch, which keeps events cheap."""

    def __init__(self) -> None:
        self.events: deque[Event] = deque()
        self.backlog = 0
        self.limit: float = BACKLOG
        #: Called when the reader has caught up.
        self.on_drained: Callable[[], None] | None = None
        self.ended = False
        #: Whether any agent of the chain has an `on_event`. Only then is an event given to `show`.
        self.watched = False
        self._waiter: asyncio.Future[None] | None = None
        self._shown = 0
        self._watcher: Watcher = None
        #: Each change of watcher, with the number of events that come before it.
        self._watchers: deque[tuple[int, Watcher]] = deque()

    def watch(self, watcher: Watcher) -> None:
        """The `on_event` for the events that are put from now on."""
        self._watchers.append((self._shown + len(self.events), watcher))

    async def show(self, event: Event) -> None:
        while self._watchers and self._watchers[0][0] <= self._shown:
            self._watcher = self._watchers.popleft()[1]
        self._shown += 1
        if self._watcher and inspect.isawaitable(pending := self._watcher(event)):
            await pending

    def put(self, event: Event) -> None:
        self.events.append(event)
        self.wake()

    def wake(self) -> None:
        if self._waiter is not None and not self._waiter.done():
            self._waiter.set_result(None)

    def lift_limit(self) -> None:
        """For when the reader itself waits for something that lies behind the backlog."""
        self.limit = float("inf")
        if self.on_drained:
            self.on_drained()

    async def wait(self) -> None:
        """Called with `events` empty."""
        self.backlog = 0
        if resume := self.on_drained:
            self.on_drained = None
            resume()
        if self._waiter is not None and not self._waiter.done():
            raise RuntimeError("Another task is reading this turn already.")
        self._waiter = asyncio.get_running_loop().create_future()
        await self._waiter
