"""One turn, from its prompt to its result: budgets, failover, refusals, repairs of a typed answer, changed files.

    NEW --start--> QUEUED --the session is free--> PREPARING --the agent is ready--> PROMPTED --> ENDED
                                                       ^------------- a handoff ---------'

A cancel while it is queued or preparing just stops the wait, since nothing has been sent that would have to be taken
back. Once it is prompted, the cancel goes to the latest exchange.
"""

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from enum import Enum, auto
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from .._driver.driver import Parts
from .._errors import InvalidInput, InvalidOutput, TackroomError
from .._events import Done, Notice, Result, StopReason, TextDelta, ToolCall, ToolResult, Usage
from .._options import Image
from .._transcript import Prompted
from .._workspace.git import GitError
from .connection import Connection
from .core import SessionCore
from .exchange import Exchange
from .feed import BACKLOG, Feed
from .handoff import fails_over
from .prompts import read_prompt

if TYPE_CHECKING:
    from .._tools.output import OutputType

T = TypeVar("T")

#: How many times an answer that does not fit `output` is sent back.
REPAIRS = 2
#: How many times in a turn an agent that stops at a refusal is told to go on, and how many for the same request.
REFUSALS, SAME_REFUSALS = 20, 2
SUMMARISE = (
    "Write a summary of our conversation, from which you could carry on with no other memory of it: what was asked, "
    "what was decided and why, which files were changed, and what is left to do. Use no tools."
)
GO_ON = "Go on without it, or say why you cannot."


class State(Enum):
    NEW = auto()
    QUEUED = auto()
    PREPARING = auto()
    PROMPTED = auto()
    ENDED = auto()


class TurnRun:
    """The work behind a `Turn`. It runs in a task of its own, and puts its events in `feed`.

    One with no `parts` compacts the conversation.
    """

    def __init__(self, core: SessionCore, parts: list[str | Image], output: "OutputType | None") -> None:
        self.state = State.NEW
        self.feed = Feed()
        self.task: asyncio.Task[Result[Any]] | None = None
        #: The tasks that entered the turn, and that began to read it.
        self.opener: asyncio.Task[Any] | None = None
        self.reader: asyncio.Task[Any] | None = None
        self._core, self._parts, self._output_type = core, parts, output
        self._exchanges: dict[Exchange, Connection] = {}
        self._errors: list[TackroomError] = []
        #: For each folder whose changes are tracked, the snapshot of the files as the turn found them.
        self._before: dict[Path, str] = {}
        self._output: Any = None
        self._cancelled = self._in_briefing = False
        self._began = time.monotonic()
        self._wait: asyncio.Timeout | None = None
        self._steerable = asyncio.Event()

    def start(self) -> asyncio.Task[Result[Any]]:
        if self.state is not State.NEW:
            raise InvalidInput("A turn runs once. Call `stream` again for another.")
        self.state, self.opener = State.QUEUED, asyncio.current_task()
        self.feed.watched = any(link.options.on_event for each in self._core.chain for link in each.links)
        self.feed.watch(self._core.link.options.on_event)
        self.task = asyncio.create_task(self._run())
        self.task.add_done_callback(self._ended)
        return self.task

    def cancel(self) -> None:
        if self._cancelled:
            return
        self._cancelled = True
        if self.state is State.PROMPTED:
            next(reversed(self._exchanges)).cancel()
        elif self._wait:
            self._wait.reschedule(0)

    async def steer(self, text: str) -> None:
        core = self._core
        read_prompt(text, core.link.links[0].spec, core.link.options)
        if self.state is not State.NEW:
            await self._steerable.wait()
        if connection := core.connection:
            connection.link.requiring("steer", lambda can: can.steer)
        driver = connection.driver if connection else None
        if not (self.state is State.PROMPTED and connection and driver and driver.turn.running):
            raise InvalidInput("The turn is not running, so it cannot be steered. Send the text as a new turn.")
        self.feed.lift_limit()
        try:
            await connection.wait_for(driver, driver.steer(text))
            self._parts = [*self._parts, text]  # It is part of the task, should another agent take that over.
        except TackroomError as error:
            raise core.publishable(error) from error.__cause__
        finally:
            self.feed.limit = BACKLOG

    def _ended(self, task: asyncio.Task[Result[Any]]) -> None:
        if not task.cancelled() and task.exception() is None:
            self.feed.events.append(Done(task.result()))
        self.state, self.feed.ended = State.ENDED, True
        self._steerable.set()
        self.feed.wake()

    async def _run(self) -> Result[Any]:
        core = self._core
        if not await self._unless_cancelled(core.lock.acquire):
            return await self._result("cancelled")
        try:
            self._began = time.monotonic()
            return await self._result(await self._converse())
        except TackroomError as error:
            error.partial = await self._result("cancelled", failed=True)
            raise core.publishable(error) from error.__cause__
        finally:
            core.lock.release()

    async def _unless_cancelled(self, step: Callable[[], Awaitable[T]]) -> T | None:
        """The step's result, or `None` if the turn is cancelled first."""
        if self._cancelled:
            return None
        try:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(None) as self._wait:
                    return await step()
            return None
        finally:
            self._wait = None

    async def _converse(self) -> StopReason:
        core, self.state = self._core, State.PREPARING
        if error := core.over_budget(core.link.options):
            raise error
        await self._take_snapshots()
        while True:
            try:
                connection = await self._unless_cancelled(lambda: core.connect(self._errors, self._usage()))
            finally:
                self.feed.watch(core.link.options.on_event)
                while core.handoffs:
                    self.feed.put(core.handoffs.pop(0))
            if connection is None or self._cancelled:
                return "cancelled"
            briefing = core.briefing.text(await self._changed_files(connection)) if core.needs_briefing else ""
            try:
                try:
                    return await self._attempt(connection, [*filter(None, [briefing]), *self._parts])
                finally:
                    if connection.sandbox:
                        await connection.sandbox.rest()
            except TackroomError as error:
                self.state = State.PREPARING
                could_move = fails_over(error) and len(core.chain) > 1
                if could_move and (spent := core.over_budget(connection.link.options)):
                    raise spent from error
                await core.move_on(error, self._errors, self._usage())

    async def _take_snapshots(self) -> None:
        """A later agent of the chain may be the one that tracks changes, and must know those made before it."""
        chain = (link.options for each in self._core.chain for link in each.links)
        for cwd in dict.fromkeys(options.cwd for options in chain if options.track_changes):
            try:
                self._before[cwd] = await self._core.snapshots(cwd).take()
            except GitError as cause:
                raise InvalidInput(f"`track_changes` needs a git work tree at {cwd}. {cause}") from None

    async def _attempt(self, connection: Connection, parts: Parts) -> StopReason:
        if not self._parts:
            return await self._compact(connection, parts)
        output = self._output_type
        if output is None:
            return (await self._past_refusals(connection, parts, None)).stop_reason
        schema = output.schema if connection.link.capabilities.output == "native" else None
        parts = [*parts, output.instruction()]
        for repair in range(REPAIRS + 1):
            exchange = await self._past_refusals(connection, parts, schema)
            if exchange.stop_reason == "cancelled":
                return "cancelled"
            try:
                self._output = output.parse(exchange.answer(), exchange.output)
                return exchange.stop_reason
            except ValueError as error:
                problem = str(error)
            if repair < REPAIRS:
                if spent := self._core.over_budget(connection.link.options):
                    raise spent
                self.feed.put(Notice(f"The answer did not fit the output type, so it is sent back: {problem}"))
                parts = [f"Your answer was not valid:\n{problem}", output.instruction()]
        raise InvalidOutput(
            f"{connection.link.spec.name}'s answer did not fit the output type after {REPAIRS} repairs: {problem}\n"
            "Simplify the type, or try another model."
        )

    async def _compact(self, connection: Connection, briefing: Parts) -> StopReason:
        if not connection.session_id and not connection.prompted and not briefing:
            return "done"
        if connection.link.capabilities.compact == "native" and not briefing:
            return (await self._exchange(connection, [], None)).stop_reason
        exchange = await self._exchange(connection, [*briefing, SUMMARISE], None)
        if exchange.stop_reason == "done" and exchange.answer().strip():
            await connection.start_over(exchange.answer())
        elif exchange.stop_reason != "cancelled":
            raise InvalidOutput("The model gave no whole summary, so the conversation is as it was. Try again.")
        return exchange.stop_reason

    async def _past_refusals(self, connection: Connection, parts: Parts, schema: dict[str, Any] | None) -> Exchange:
        """Some agents end their turn at a refusal, and never tell the model why. It may well have another way."""
        exchange = await self._exchange(connection, parts, schema)
        refused: Counter[str] = Counter()
        while exchange.stop_reason == "denied" and exchange.denied:
            request = exchange.denied[-1]
            what = request.command or " ".join([request.title, *request.paths])
            refused[what] += 1
            if refused[what] > SAME_REFUSALS or refused.total() > REFUSALS:
                break
            if spent := self._core.over_budget(connection.link.options):
                raise spent
            told = f"This was refused: {what[:300]}\n{exchange.refusal}\n{GO_ON}"
            exchange = await self._exchange(connection, [told], schema)
        return exchange

    async def _exchange(self, connection: Connection, parts: Parts, schema: dict[str, Any] | None) -> Exchange:
        core, options = self._core, connection.link.options
        driver = await connection.ready()
        spent = sum(exchange.clocked for exchange in self._exchanges)
        calls = sum(exchange.calls for exchange in self._exchanges)
        exchange = connection.begin(
            driver,
            self.feed,
            parts,
            schema,
            time_left=options.timeout and options.timeout - spent,
            can_fail_over=len(self._errors) + 1 < len(core.chain),
            check_budget=lambda usage: core.over_budget(options, usage),
            on_tool=self._remember,
            calls_left=None if options.max_tool_calls is None else options.max_tool_calls - calls,
        )
        self._exchanges[exchange], self.state = connection, State.PROMPTED
        self._steerable.set()
        if self._cancelled:
            exchange.cancel()
        try:
            await asyncio.shield(exchange.finished)
        except asyncio.CancelledError:  # The event loop is shutting down.
            driver.abandon(TackroomError("The event loop was stopped."))
            raise
        core.spend(exchange.used)
        if answer := exchange.answer():
            self._remember(TextDelta(answer))
        if exchange.error:
            raise exchange.error
        if exchange.stop_reason != "cancelled":
            core.needs_briefing = False
        return exchange

    def _remember(self, *items: TextDelta | ToolCall | ToolResult) -> None:
        """For whichever agent of the chain takes over. A prompt counts only once something has come of it."""
        if len(self._core.chain) == 1:
            return
        if self._parts and not self._in_briefing:
            texts = [part for part in self._parts if isinstance(part, str)]
            self._core.briefing.add(Prompted("\n".join(texts), len(self._parts) - len(texts)))
            self._in_briefing = True
        for item in items:
            self._core.briefing.add(item)

    def _usage(self) -> Usage:
        return sum((exchange.used for exchange in self._exchanges), Usage.ZERO)

    async def _changed_files(self, connection: Connection | None) -> list[str] | None:
        cwd = (connection.link if connection else self._core.link).options.cwd
        if cwd in self._before:
            with contextlib.suppress(GitError):  # The agent may have removed the repository.
                return await self._core.snapshots(cwd).changed_since(self._before[cwd])
        return None

    async def _result(self, stop_reason: StopReason, *, failed: bool = False) -> Result[Any]:
        """Where a whole chain has failed, the session to resume is the last one in which anything was done."""
        worked = [each for each in self._exchanges if each.did_something] if failed else []
        last = next(reversed(worked or self._exchanges), None)
        connection = self._exchanges[last] if last else self._core.connection
        return Result(
            text=last.answer() if last else "",
            output=self._output,
            stop_reason=stop_reason,
            denied=[request for exchange in self._exchanges for request in exchange.denied],
            usage=self._usage(),
            duration=time.monotonic() - self._began,
            changed_files=await self._changed_files(connection),
            session_id=connection.session_id if connection else None,
            agent=(connection.link if connection else self._core.link).id,
            model=connection.model if connection else None,
        )
