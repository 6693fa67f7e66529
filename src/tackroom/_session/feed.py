"""The events that wait between a driver and the caller."""

import asyncio
import inspect
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

from .._events import Event, PermissionRequest, Question

#: Past this many unread bytes we stop reading, and the agent waits on its pipe.
BACKLOG = 2**20

Watcher = Callable[[Event], object] | None
OnAsked = Callable[[PermissionRequest | Question, asyncio.Future[Any]], None]


class _Tapped(deque[Event]):
    """Shows each event to the `taps` as it comes, whether or not anybody reads it later."""

    taps: tuple[Callable[[Event], None], ...] = ()

    def append(self, event: Event) -> None:
        super().append(event)
        for tap in self.taps:
            tap(event)

    def extend(self, events: Iterable[Event]) -> None:
        for event in events:
            self.append(event)


class Feed:
    """A driver appends to `events` directly and wakes the reader once for each batch, which keeps events cheap."""

    def __init__(self, *, can_tap: bool = False) -> None:
        self.events: deque[Event] = _Tapped() if can_tap else deque()
        self._on_asked: list[OnAsked] = []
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

    def ask(self, event: PermissionRequest | Question, answer: asyncio.Future[Any]) -> None:
        self.put(event)
        for tap in self._on_asked:
            tap(event, answer)

    def tap(self, on_event: Callable[[Event], None], on_asked: OnAsked) -> None:
        """The history and the spans get each event at once, and the answer to come for a request or question."""
        assert isinstance(self.events, _Tapped)
        self.events.taps += (on_event,)
        self._on_asked.append(on_asked)

    def untap(self) -> None:
        assert isinstance(self.events, _Tapped)
        self.events.taps, self._on_asked = (), []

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
