"""What one turn does from prompt to result: budgets, failover, repairs of a typed answer, and changed files."""

import asyncio
import contextlib
import time
from collections import Counter
from typing import TYPE_CHECKING, Any

from .._driver.driver import Parts
from .._errors import InvalidInput, InvalidOutput, TackroomError
from .._events import Notice, Result, StopReason, Usage
from .._options import Image
from .._workspace.git import GitError
from .._workspace.snapshots import Snapshots
from .connection import Connection
from .conversation import Conversation
from .exchange import Exchange
from .feed import Feed
from .handoff import fails_over

if TYPE_CHECKING:
    from .._tools.output import OutputType

#: How many times an answer that does not fit `output` is sent back.
REPAIRS = 2
#: How many times in a turn an agent that stops at a refusal is told to go on, and how many for the same request.
REFUSALS, SAME_REFUSALS = 20, 2
GO_ON = "Go on without it, or say why you cannot."


class Work:
    def __init__(
        self, conversation: Conversation, feed: Feed, parts: list[str | Image], output: "OutputType | None"
    ) -> None:
        self._conversation, self._feed = conversation, feed
        self._parts, self._output_type = parts, output
        self._exchanges: list[Exchange] = []
        self._connections: dict[Exchange, Connection] = {}
        self._errors: list[TackroomError] = []
        self._snapshots: Snapshots | None = None
        #: With `track_changes`, the snapshot of the files as the turn found them.
        self._before: str | None = None
        self._output: Any = None
        self._cancelled = False
        self._began = time.monotonic()
        #: Set while nothing has been sent that a cancel would have to take back.
        self._waiting: asyncio.Timeout | None = None
        #: Set once a prompt is on its way, or never will be.
        self.started = asyncio.Event()

    def cancel(self) -> None:
        if self._cancelled:
            return
        self._cancelled = True
        if self._waiting:
            self._waiting.reschedule(0)
        elif self._exchanges:
            self._exchanges[-1].cancel()

    def steered(self, text: str) -> None:
        """A steering message is part of the task, should another agent take that over."""
        self._parts = [*self._parts, text]

    async def run(self) -> Result[Any]:
        try:
            if not await self._unless_cancelled(self._conversation.lock.acquire):
                return await self._result("cancelled")
            try:
                self._began = time.monotonic()
                return await self._result(await self._converse())
            except TackroomError as error:
                error.partial = await self._result("cancelled", failed=True)
                raise self._conversation.publishable(error) from error.__cause__
            finally:
                self._conversation.lock.release()
        finally:
            self.started.set()

    async def _unless_cancelled(self, step: Any) -> Any:
        """The step's result, or `None` if the turn is cancelled first."""
        if self._cancelled:
            return None
        try:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(None) as self._waiting:
                    return await step()
            return None
        finally:
            self._waiting = None

    async def _converse(self) -> StopReason:
        conversation = self._conversation
        options = conversation.link.options
        if error := conversation.budget.check(options):
            raise error
        if options.track_changes:
            self._snapshots = conversation.snapshots = conversation.snapshots or Snapshots(options.cwd)
            try:
                self._before = await self._snapshots.take()
            except GitError as cause:
                raise InvalidInput(f"`track_changes` needs a git work tree at {options.cwd}. {cause}") from None
        while True:
            try:
                connection = await self._unless_cancelled(lambda: conversation.connect(self._errors, self._usage()))
            finally:
                while conversation.handoffs:
                    self._feed.put(conversation.handoffs.pop(0))
            if connection is None or self._cancelled:
                return "cancelled"
            briefing = conversation.history.briefing(await self._changed_files()) if conversation.needs_briefing else []
            try:
                return await self._attempt(connection, [*briefing, *self._parts])
            except TackroomError as error:
                could_move = fails_over(error) and len(conversation.chain) > 1
                if could_move and (spent := conversation.budget.check(connection.choice.options)):
                    raise spent from error
                await conversation.move_on(error, self._errors, self._usage())

    async def _attempt(self, connection: Connection, parts: Parts) -> StopReason:
        output = self._output_type
        if output is None:
            return (await self._past_refusals(connection, parts, None)).stop_reason
        schema = output.schema if connection.choice.capabilities.output == "native" else None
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
                if spent := self._conversation.budget.check(connection.choice.options):
                    raise spent
                self._feed.put(Notice(f"The answer did not fit the output type, so it is sent back: {problem}"))
                parts = [f"Your answer was not valid:\n{problem}", output.instruction()]
        raise InvalidOutput(
            f"{connection.choice.spec.name}'s answer did not fit the output type after {REPAIRS} repairs: {problem}\n"
            "Simplify the type, or try another model."
        )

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
            if spent := self._conversation.budget.check(connection.choice.options):
                raise spent
            told = f"This was refused: {what[:300]}\n{exchange.refusal}\n{GO_ON}"
            exchange = await self._exchange(connection, [told], schema)
        return exchange

    async def _exchange(self, connection: Connection, parts: Parts, schema: dict[str, Any] | None) -> Exchange:
        conversation, options = self._conversation, connection.choice.options
        driver = await connection.ready()
        spent = sum(exchange.clocked for exchange in self._exchanges)
        exchange = connection.begin(
            driver,
            self._feed,
            parts,
            schema,
            time_left=options.timeout and options.timeout - spent,
            can_fail_over=len(self._errors) + 1 < len(conversation.chain),
            check_budget=lambda usage: conversation.budget.check(options, usage),
        )
        self._exchanges.append(exchange)
        self._connections[exchange] = connection
        self.started.set()
        if self._cancelled:
            exchange.cancel()
        try:
            await asyncio.shield(exchange.finished)
        except asyncio.CancelledError:  # The event loop is shutting down.
            driver.abandon(TackroomError("The event loop was stopped."))
            raise
        conversation.budget.spend(exchange.used)
        if len(conversation.chain) > 1:
            did_something = exchange.actions or exchange.answer()
            prompt = (
                self._parts if did_something and not any(e.actions or e.answer() for e in self._exchanges[:-1]) else []
            )
            conversation.history.add(prompt, exchange.actions, exchange.answer())
        if exchange.error:
            raise exchange.error
        if exchange.stop_reason != "cancelled":
            conversation.needs_briefing = False
        return exchange

    def _usage(self) -> Usage:
        return sum((exchange.used for exchange in self._exchanges), Usage.ZERO)

    async def _changed_files(self) -> list[str] | None:
        if self._snapshots and self._before:
            with contextlib.suppress(GitError):  # The agent may have removed the repository.
                return await self._snapshots.changed_since(self._before)
        return None

    async def _result(self, stop_reason: StopReason, *, failed: bool = False) -> Result[Any]:
        """Where a whole chain has failed, the session to resume is the last one in which anything was done."""
        worked = [each for each in self._exchanges if each.actions or each.answer()] if failed else []
        last = next(reversed(worked or self._exchanges), None)
        connection = self._connections[last] if last else self._conversation.connection
        return Result(
            text=last.answer() if last else "",
            output=self._output,
            stop_reason=stop_reason,
            denied=[request for exchange in self._exchanges for request in exchange.denied],
            usage=self._usage(),
            duration=time.monotonic() - self._began,
            changed_files=await self._changed_files(),
            session_id=connection.session_id if connection else None,
            agent=connection.choice.spec.id if connection else self._conversation.id(),
            model=connection.model if connection else None,
        )
