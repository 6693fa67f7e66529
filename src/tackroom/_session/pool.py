"""Agents that are started ahead of need."""

import asyncio
import logging
from collections.abc import Coroutine, Generator
from typing import Any, Self, TypeVar, Unpack, overload

from .._errors import InvalidInput, TackroomError
from .._events import Result
from .._options import AgentChoice, AgentConfig, Options, Prompt, SessionOptions, UntilChoice, at_launch, check_options
from .core import SessionCore
from .session import Session, only_turn, run_only_turn
from .turn import Turn

T = TypeVar("T")
log = logging.getLogger("tackroom")

#: Seconds before a taken agent is replaced, so that the new one's start does not compete with the run's first text.
REFILL_DELAY = 0.2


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
        self._agent, self._size, self._max_idle = agent, size, max_idle
        self._options: dict[str, Any] = {**options, "cwd": check_options({"cwd": options.get("cwd")}).cwd}
        self._pattern = SessionCore(agent, self._options)
        for name in ("resume", "fork", "record"):
            if any(getattr(link.options, name) for link in self._pattern.chain):
                raise InvalidInput(f"`{name}` belongs to one conversation. Pass it to the pool's `run` or `session`.")
        #: The agents that nobody has taken, oldest first, each with the task that starts it.
        self._spare: dict[SessionCore, asyncio.Task[TackroomError | None]] = {}
        self._open: dict[SessionCore, Session] = {}
        self._tasks: set[asyncio.Task[Any]] = set()
        self._refill: asyncio.TimerHandle | None = None
        self._rest: asyncio.TimerHandle | None = None
        self._deaths = 0
        self._running = False
        self._closing: asyncio.Task[None] | None = None

    @property
    def chain(self) -> list[AgentConfig]:
        """Its agents, each with all of its options. `tackroom.session(chain)` opens a session like one of its own."""
        return list(self._pattern.configs)

    def session(self, **options: Unpack[SessionOptions]) -> Session:
        """A new conversation, to enter or await. It starts cold if `options` change what is fixed at the start."""
        return self._session(options)[0]

    def _session(self, options: SessionOptions) -> tuple[Session, bool]:
        """And whether its agent was one of the spare ones."""
        if not self._running:
            raise InvalidInput("This pool is not open. Use it in `async with`, or await it first.")
        wanted = SessionCore(self._agent, self._options | options)
        if _launch_key(wanted) == _launch_key(self._pattern):
            self._used()
            if warm := self._take():
                warm.adopt(wanted)
                return self._open[warm], True
        return self._hold(wanted), False

    @overload
    def stream(
        self, prompt: Prompt, *, output: type[T], until: UntilChoice = None, **options: Unpack[SessionOptions]
    ) -> Turn[T]: ...
    @overload
    def stream(
        self, prompt: Prompt, *, output: Any = None, until: UntilChoice = None, **options: Unpack[SessionOptions]
    ) -> Turn[Any]: ...
    def stream(
        self, prompt: Prompt, *, output: Any = None, until: UntilChoice = None, **options: Unpack[SessionOptions]
    ) -> Turn[Any]:
        """One turn in a new conversation, to enter with `async with`."""
        session, spare = self._session(options)
        try:
            return only_turn(session, prompt, output, until, pooled=spare)
        except BaseException:
            self._spawn(session.close())
            raise

    @overload
    async def run(
        self, prompt: Prompt, *, output: type[T], until: UntilChoice = None, **options: Unpack[SessionOptions]
    ) -> Result[T]: ...
    @overload
    async def run(
        self, prompt: Prompt, *, output: Any = None, until: UntilChoice = None, **options: Unpack[SessionOptions]
    ) -> Result[Any]: ...
    async def run(
        self, prompt: Prompt, *, output: Any = None, until: UntilChoice = None, **options: Unpack[SessionOptions]
    ) -> Result[Any]:
        """Take one turn to its end, in a new conversation."""
        session, spare = self._session(options)
        return await run_only_turn(session, prompt, output, until, pooled=spare)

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

    def start(self) -> Self:
        """Open the pool without waiting for its agents. If they cannot start, whoever takes one hears why."""
        if self._closing:
            raise InvalidInput("This pool is closed. Make another.")
        self._running = True
        self._used()
        self._fill()
        return self

    def _take(self) -> SessionCore | None:
        """One that has started, or else the one that is nearest to it."""
        taken = min(self._spare, key=lambda core: not self._spare[core].done(), default=None)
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
                core = SessionCore(self._agent, self._options)
            except TackroomError:  # Its folder has gone, which the next run will report.
                return
            self._hold(core)
            self._spare[core] = self._spawn(self._start(core))

    def _hold(self, core: SessionCore) -> Session:
        core.on_closed = lambda: self._open.pop(core, None)
        return self._open.setdefault(core, Session(core))

    async def _start(self, core: SessionCore) -> TackroomError | None:
        """A failure leaves the session open: whoever has taken it meanwhile tries again, and hears the reason."""
        try:
            async with core.lock:
                driver = (await core.connect([])).driver
        except TackroomError as error:
            self._died(core)
            return error
        if driver:
            driver.lost.add_done_callback(lambda _: self._died(core))
        return None

    def _died(self, core: SessionCore) -> None:
        if self._spare.pop(core, None):
            log.debug("a pooled %s ended before it was used", core.link.id)
            self._spawn(self._open[core].close())
            self._deaths += 1
            self._fill_in(REFILL_DELAY * 2 ** min(self._deaths, 12))  # An agent that keeps dying must not spin.

    def _let_go(self) -> None:
        for timer in (self._refill, self._rest):
            if timer:
                timer.cancel()
        self._refill = self._rest = None
        while self._spare:
            self._spawn(self._open[self._spare.popitem()[0]].close())

    def _spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def _close(self) -> None:
        await asyncio.gather(
            *(session.close() for session in list(self._open.values())), *self._tasks, return_exceptions=True
        )


def _launch_key(core: SessionCore) -> list[list[tuple[str, Options]]]:
    return [[(link.id, at_launch(link.options)) for link in each.links] for each in core.chain]
