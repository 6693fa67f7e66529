"""One turn, from its prompt to its result: budgets, failover, refusals, repairs of a typed answer, rounds of checks.

    NEW --start--> QUEUED --the session is free--> PREPARING --the agent is ready--> PROMPTED --> ENDED
                                                       ^------------- a handoff ---------'

With `until`, it is CHECKING each time that the agent stops, and then PROMPTED again or ENDED.

A cancel while it is queued, preparing or checking just stops the wait, since the agent has nothing in hand.
Once it is prompted, the cancel goes to the latest exchange.
"""

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from enum import Enum, auto
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from .. import _tracing
from .._driver.driver import Parts
from .._errors import ChecksFailed, InvalidInput, InvalidOutput, NotRunning, TackroomError, TurnTimeout
from .._events import Check, Done, Notice, Result, StopReason, TextDelta, ToolCall, ToolResult, Usage
from .._options import Image, Options, Until
from .._transcript import Prompted
from .connection import Connection, logging_for
from .core import SessionCore
from .exchange import Exchange
from .feed import BACKLOG, Feed
from .handoff import fails_over
from .prompts import read_prompt
from .tracking import Tracker

if TYPE_CHECKING:
    from .._tools.output import OutputType
    from .._workspace.changes import Changes
    from .spans import TurnSpans
    from .until import Checker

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
    CHECKING = auto()
    ENDED = auto()


class TurnRun:
    """The work behind a `Turn`. It runs in a task of its own, and puts its events in `feed`.

    One with no `parts` compacts the conversation.
    """

    def __init__(
        self, core: SessionCore, parts: list[str | Image], output: "OutputType | None", until: Until | None = None
    ) -> None:
        self.state = State.NEW
        is_traced = _tracing.is_on()
        self.feed = Feed(can_tap=is_traced or core.history is not None)
        self.task: asyncio.Task[Result[Any]] | None = None
        #: The tasks that entered the turn, and that began to read it.
        self.opener: asyncio.Task[Any] | None = None
        self.reader: asyncio.Task[Any] | None = None
        self._core, self._parts, self._output_type = core, parts, output
        self._exchanges: dict[Exchange, Connection] = {}
        self._errors: list[TackroomError] = []
        self._tracker = Tracker(core.snapshots)
        #: What it did to the files, once it has ended, if that was tracked.
        self.changes: Changes | None = None
        self._checker: Checker | None = None
        if until:
            from . import until as checking

            self._checker = checking.Checker(until, self._tracker, self.feed.put)
        self._spans: TurnSpans | None = None
        if is_traced:
            from . import spans

            self._spans = spans.TurnSpans(core, self.feed, parts, self.spending, self._errors)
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
            raise NotRunning("The turn is not running, so it cannot be steered. Send the text as a new turn.")
        self.feed.lift_limit()
        try:
            await connection.wait_for(driver, driver.steer(text))
            self._parts = [*self._parts, text]  # It is part of the task, should another agent take that over.
            if core.history and not self.feed.ended:
                core.history.recorder.add(Prompted(text, steer=True))
        except TackroomError as error:
            raise core.publishable(error) from error.__cause__
        finally:
            self.feed.limit = BACKLOG

    def _ended(self, task: asyncio.Task[Result[Any]]) -> None:
        if not task.cancelled() and task.exception() is None:
            self.feed.events.append(Done(task.result()))
        for exchange in self._exchanges:
            exchange.detach()
        self.state, self.feed.ended = State.ENDED, True
        self._steerable.set()
        self.feed.wake()

    async def _run(self) -> Result[Any]:
        core = self._core
        if not await self._unless_cancelled(core.lock.acquire):
            return await self._result("cancelled")
        try:
            self._began = time.monotonic()
            take = partial(self._spans.around, self._take) if self._spans else self._take
            if core.history:
                return await core.history.keep(core, self.feed, self._parts, take, lambda: self.changes)
            return await take()
        finally:
            core.lock.release()

    async def _take(self) -> Result[Any]:
        try:
            return await self._result(await self._converse())
        except TackroomError as error:
            error.partial = await self._result("cancelled", failed=True)
            raise self._core.publishable(error) from error.__cause__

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
        await self._watch_files()
        while True:
            try:
                connection = await self._unless_cancelled(lambda: core.connect(self._errors, self._usage()))
            finally:
                self.feed.watch(core.link.options.on_event)
                while core.handoffs:
                    self.feed.put(core.handoffs.pop(0))
            if connection is None or self._cancelled:
                return "cancelled"
            logging_for.set(connection)
            if self._spans:
                self._spans.connected(connection)
            briefing = ""
            if core.needs_briefing:
                changed = await self._tracker.names(connection.link.options.cwd)
                briefing = core.history.briefing(self.feed, changed) if core.history else core.briefing.text(changed)
            notes = core.undo_stack.untold if self._parts else []
            try:
                try:
                    return await self._until_checks_pass(connection, [*filter(None, [briefing]), *notes, *self._parts])
                finally:
                    if connection.sandbox:
                        await connection.sandbox.rest()
            except TackroomError as error:
                self.state = State.PREPARING
                could_move = fails_over(error) and len(core.chain) > 1
                if could_move and (spent := core.over_budget(connection.link.options)):
                    raise spent from error
                await core.move_on(error, self._errors, self._usage())
                if self._spans:
                    self._spans.moved_on(error)

    async def _watch_files(self) -> None:
        """A later agent of the chain may be the one that tracks changes, and must know those made before it."""
        chain = [link.options for each in self._core.chain for link in each.links]
        await self._tracker.watch((options.cwd for options in chain if options.track_changes), "track_changes")
        if self._checker and self._checker.until.protect:
            await self._tracker.watch((options.cwd for options in chain), "protect")

    async def _until_checks_pass(self, connection: Connection, parts: Parts) -> StopReason:
        if not (checker := self._checker):
            return await self._attempt(connection, parts)
        from .until import require_programs, runner

        core, link, rounds = self._core, connection.link, checker.until.rounds
        require_programs(checker.until, link)
        async with runner(link) as run:

            async def check(number: int) -> Check | None:
                self.state = State.CHECKING
                try:
                    async with asyncio.timeout(self._time_left(link.options)):
                        return await checker.round(number, run, link, core.snapshots(link.options.cwd))
                except TimeoutError:
                    limit = link.options.timeout
                    raise TurnTimeout(f"The turn and its checks took more than {limit:g} s. Raise `timeout`.") from None

            for number in range(1, rounds + 1):
                stop_reason = await self._attempt(connection, [*parts, *checker.feedback])
                failed = None if stop_reason == "cancelled" else await self._unless_cancelled(partial(check, number))
                if stop_reason == "cancelled" or self._cancelled:
                    return "cancelled"
                if failed is None:
                    return stop_reason
                self._output, parts = None, []
                if stop_reason == "max_turns" and link.options.max_tool_calls is not None:
                    break
                if number < rounds and (spent := core.over_budget(link.options)):
                    raise spent
        assert failed
        tried = "1 round" if number == 1 else f"{number} rounds"
        raise ChecksFailed(f"{link.spec.name}'s work did not pass in {tried}, and is kept. {checker.verdict(failed)}")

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
        calls = sum(exchange.calls for exchange in self._exchanges)
        exchange = connection.begin(
            driver,
            self.feed,
            parts,
            schema,
            time_left=self._time_left(options),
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
        await exchange.audited()
        if exchange.error:
            raise exchange.error
        if exchange.stop_reason != "cancelled":
            core.needs_briefing = False
            if self._parts:
                self._remember(*map(Prompted, core.undo_stack.untold))
                core.undo_stack.untold = []
        return exchange

    def _remember(self, *items: Prompted | TextDelta | ToolCall | ToolResult) -> None:
        """For whichever agent of the chain takes over. A prompt counts only once something has come of it."""
        if len(self._core.chain) == 1 or self._core.history or not items:
            return
        if self._parts and not self._in_briefing:
            texts = [part for part in self._parts if isinstance(part, str)]
            self._core.briefing.add(Prompted("\n".join(texts), len(self._parts) - len(texts)))
            self._in_briefing = True
        for item in items:
            self._core.briefing.add(item)

    def only_talked(self) -> bool:
        """Whether it has ended well and without a tool call, so that it can have left nothing running."""
        if not (self.task and self.task.done()) or self.task.cancelled() or self.task.exception():
            return False
        return self.task.result().stop_reason == "done" and not any(exchange.calls for exchange in self._exchanges)

    def spending(self) -> list[Usage]:
        """What each exchange has used so far. In a sum, one figure that is not yet known would hide the others."""
        return [exchange.used for exchange in self._exchanges]

    def _usage(self) -> Usage:
        return sum(self.spending(), Usage.ZERO)

    def _time_left(self, options: Options) -> float | None:
        spent = sum(exchange.clocked for exchange in self._exchanges) + (self._checker.duration if self._checker else 0)
        return options.timeout and options.timeout - spent

    async def _result(self, stop_reason: StopReason, *, failed: bool = False) -> Result[Any]:
        """Where a whole chain has failed, the session to resume is the last one in which anything was done."""
        worked = [each for each in self._exchanges if each.did_something] if failed else []
        last = next(reversed(worked or self._exchanges), None)
        connection = self._exchanges[last] if last else self._core.connection
        cwd = (connection.link if connection else self._core.link).options.cwd
        diff = None
        if any(link.options.track_changes for each in self._core.chain for link in each.links):
            self.changes, diff = await self._tracker.finish(cwd, self.feed.put)
        if self.changes and not self._core.history:
            self._core.undo_stack.add(self.changes)
        return Result(
            text=last.answer() if last else "",
            output=self._output,
            stop_reason=stop_reason,
            denied=[request for exchange in self._exchanges for request in exchange.denied],
            usage=self._usage(),
            duration=time.monotonic() - self._began,
            changed_files=None if self.changes is None else self.changes.names(),
            diff=diff,
            checks=self._checker.checks if self._checker else [],
            session_id=connection.session_id if connection else None,
            agent=(connection.link if connection else self._core.link).id,
            model=connection.model if connection else None,
        )
