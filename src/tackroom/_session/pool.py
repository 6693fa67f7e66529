"""Agents that are started ahead of need."""

import asyncio
import logging
from collections.abc import Callable, Coroutine, Generator, Mapping
from typing import Any, Self, TypeVar, Unpack, overload

from msgspec.structs import force_setattr, replace

from .._errors import InvalidInput, TackroomError
from .._events import Result
from .._options import AgentChoice, Options, Prompt, SessionOptions
from .checking import check_options
from .choice import Auto, Choice, choose
from .session import Session
from .turn import Turn

T = TypeVar("T")
log = logging.getLogger("tackroom")

#: Seconds before a taken agent is replaced, so that the new one's start does not compete with the run's first text.
REFILL_DELAY = 0.2
#: The options that are ours alone to honour, so a started agent takes any value of them.
_OURS = ("on_event", "idle_timeout", "timeout", "token_budget", "cost_budget_usd", "track_changes")


class _Pooled(Session):
    def __init__(self, agent: AgentChoice, options: Mapping[str, Any], on_close: Callable[[Any], None]) -> None:
        super().__init__(agent, options)
        self._on_close = on_close

    async def _close(self) -> None:
        try:
            await super()._close()
        finally:
            self._on_close(self)


class Pool:
    """Keeps `size` agents started, and gives each to one conversation. Nothing carries over between them.

    Use it in `async with`, or await it and `close` it later. After `max_idle` seconds without a run the agents end,
    and the next run starts them again.
    """

    def __init__(
        self, agent: AgentChoice, *, size: int = 1, max_idle: float | None = 600, **options: Unpack[SessionOptions]
    ) -> None:
        if not isinstance(size, int) or isinstance(size, bool) or size < 0:
            raise InvalidInput("A pool's `size` is a whole number of agents, 0 or more.")
        if max_idle is not None and not (isinstance(max_idle, int | float) and max_idle > 0):
            raise InvalidInput("A pool's `max_idle` is a number of seconds above 0, or None.")
        chain = choose(agent, options)
        for name in ("resume", "fork", "record"):
            if any(getattr(link.options, name) for link in chain):
                raise InvalidInput(f"`{name}` belongs to one conversation. Pass it to the pool's `run` or `session`.")
        self._agent, self._size, self._max_idle = agent, size, max_idle
        self._options: dict[str, Any] = {**options, "cwd": check_options({"cwd": options.get("cwd")}).cwd}
        self._at_start = [_fixed_at_start(link.options) for link in chain]
        #: The agents that nobody has taken, oldest first, each with the task that starts it.
        self._spare: dict[_Pooled, asyncio.Task[TackroomError | None]] = {}
        self._open: set[_Pooled] = set()
        self._tasks: set[asyncio.Task[Any]] = set()
        self._refill: asyncio.TimerHandle | None = None
        self._rest: asyncio.TimerHandle | None = None
        self._deaths = 0
        self._running = False
        self._closing: asyncio.Task[None] | None = None

    def session(self, **options: Unpack[SessionOptions]) -> Session:
        """A new conversation, to enter or await. It starts cold if `options` change what is fixed at the start."""
        if not self._running:
            raise InvalidInput("This pool is not open. Use it in `async with`, or await it first.")
        cold = _Pooled(self._agent, self._options | options, self._open.discard)
        wanted = cold._conversation.chain
        if [_fixed_at_start(link.options) for link in wanted] == self._at_start:
            self._used()
            if warm := self._take():
                _adopt(warm, wanted)
                return warm
        self._open.add(cold)
        return cold

    @overload
    def stream(self, prompt: Prompt, *, output: type[T], **options: Unpack[SessionOptions]) -> Turn[T]: ...
    @overload
    def stream(self, prompt: Prompt, *, output: Any = None, **options: Unpack[SessionOptions]) -> Turn[Any]: ...
    def stream(self, prompt: Prompt, *, output: Any = None, **options: Unpack[SessionOptions]) -> Turn[Any]:
        """One turn in a new conversation, to enter with `async with`."""
        session = self.session(**options)
        try:
            return session._turn(prompt, output, then_close=True)
        except BaseException:
            self._spawn(session.close())
            raise

    @overload
    async def run(self, prompt: Prompt, *, output: type[T], **options: Unpack[SessionOptions]) -> Result[T]: ...
    @overload
    async def run(self, prompt: Prompt, *, output: Any = None, **options: Unpack[SessionOptions]) -> Result[Any]: ...
    async def run(self, prompt: Prompt, *, output: Any = None, **options: Unpack[SessionOptions]) -> Result[Any]:
        """Take one turn to its end, in a new conversation."""
        session = self.session(**options)
        try:
            return await session._finish(session._turn(prompt, output, then_close=True))
        finally:
            await session.close()

    async def close(self) -> None:
        """End every agent, also those that were taken and are still open."""
        if self._closing is None:
            self._running = False
            self._let_go()
            self._closing = asyncio.create_task(self._close())
        await asyncio.shield(self._closing)

    def __await__(self) -> Generator[Any, None, Self]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> Self:
        if self._closing:
            raise InvalidInput("This pool is closed. Make another.")
        try:
            self._running = True
            self._fill()
            for starting in list(self._spare.values()):
                if error := await asyncio.shield(starting):
                    raise error
            self._used()  # Only now, or a slow start would count as idle time.
        except BaseException:
            await self.close()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def _open_in_background(self) -> Self:
        """Without waiting for the starts. If they fail, whoever takes an agent hears why."""
        self._running = True
        self._used()
        self._fill()
        return self

    def _take(self) -> _Pooled | None:
        """One that has started, or else the one that is nearest to it."""
        taken = min(self._spare, key=lambda session: not self._spare[session].done(), default=None)
        if taken:
            del self._spare[taken]
        return taken

    def _used(self) -> None:
        self._deaths = 0
        self._fill_in(REFILL_DELAY)
        if self._rest:
            self._rest.cancel()
        if self._max_idle:
            self._rest = asyncio.get_running_loop().call_later(self._max_idle, self._let_go)

    def _fill_in(self, seconds: float) -> None:
        loop = asyncio.get_running_loop()
        if self._refill is None or self._refill.when() > loop.time() + seconds:
            if self._refill:
                self._refill.cancel()
            self._refill = loop.call_later(seconds, self._fill)

    def _fill(self) -> None:
        if self._refill:
            self._refill.cancel()
        self._refill = None
        while len(self._spare) < self._size:
            try:
                session = _Pooled(self._agent, self._options, self._open.discard)
            except TackroomError:  # Its folder has gone, which the next run will report.
                return
            self._open.add(session)
            self._spare[session] = self._spawn(self._start(session))

    async def _start(self, session: _Pooled) -> TackroomError | None:
        """A failure leaves the session open: whoever has taken it meanwhile tries again, and hears the reason."""
        conversation = session._conversation
        try:
            async with conversation.lock:
                driver = (await conversation.connect([])).driver
        except TackroomError as error:
            self._died(session)
            return error
        if driver:
            driver.lost.add_done_callback(lambda _: self._died(session))
        return None

    def _died(self, session: _Pooled) -> None:
        if self._spare.pop(session, None):
            log.debug("a pooled %s ended before it was used", session._conversation.id())
            self._spawn(session.close())
            self._deaths += 1
            self._fill_in(REFILL_DELAY * 2 ** min(self._deaths, 12))  # An agent that keeps dying must not spin.

    def _let_go(self) -> None:
        for timer in (self._refill, self._rest):
            if timer:
                timer.cancel()
        self._refill = self._rest = None
        while self._spare:
            self._spawn(self._spare.popitem()[0].close())

    def _spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def _close(self) -> None:
        await asyncio.gather(*(session.close() for session in list(self._open)), *self._tasks, return_exceptions=True)


def _asks(options: Options) -> bool:
    return callable(options.permissions) or options.permissions == "ask"


def _fixed_at_start(options: Options) -> Options:
    """An agent is told that someone will answer it, but not who."""
    return replace(
        options,
        **dict.fromkeys(_OURS),
        permissions="ask" if _asks(options) else options.permissions,
        on_question=options.on_question and bool,
    )


def _adopt(session: Session, wanted: list[Choice | Auto]) -> None:
    """Give a session the options that it can still take. In place, since its start may be under way."""
    conversation = session._conversation
    for link, model in zip(conversation.chain, wanted, strict=True):
        copies = [choice.options for choice in (link.candidates if isinstance(link, Auto) else [link])]
        if (connection := conversation.connection) and link is conversation.link:
            copies += connection.copies_of_options()
        for options in copies:
            for name in (*_OURS, "permissions", "on_question"):
                force_setattr(options, name, getattr(model.options, name))
