"""One prompt to one agent process. A turn has several where it is refused, is repaired or fails over.

    RUNNING --end, fail---------------------------------> FINISHED
    RUNNING --cancel, abort--> CANCELLING --end, fail---> FINISHED
                               CANCELLING --no reply----> FINISHED, and the process is ended

While cancelling, the outcome is fixed already: the abort's error, or else the stop reason "cancelled".
"""

import asyncio
import contextlib
import contextvars
from collections.abc import Awaitable, Callable, Iterator, Sequence
from enum import Enum, auto
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec.structs import asdict, replace

from .._driver import failures
from .._driver.driver import Driver
from .._driver.sink import IDLE, Sink, settled
from .._errors import AgentStalled, TackroomError, TurnTimeout
from .._events import (
    Event,
    Notice,
    PermissionRequest,
    Question,
    Quota,
    Retry,
    StopReason,
    TextDelta,
    ThinkingDelta,
    ToolCall,
    ToolResult,
    ToolUpdate,
    Usage,
    UsageUpdate,
)
from .._options import TOOL_SERVER
from .._permissions import CANCELLED, Decision
from .._policy.words import note
from .answers import Answers
from .feed import BACKLOG, Feed
from .watchdog import Watchdog

if TYPE_CHECKING:
    from .._policy.policy import Policy
    from .confined import Audit

#: Seconds that an agent gets to honour a cancel before its process is ended.
CANCEL_GRACE = 5.0
#: How many retries in a row are waited for after a refused login, and for how many seconds each.
LOGIN_RETRIES = 2
LONGEST_LOGIN_WAIT = 10.0
NO_MORE_CALLS = "This turn has made as many tool calls as it may."
#: Seconds in which we hear that a process has exited.
EXIT_NOTICE = 0.25
#: Seconds for which a refusal waits until the agent has taken its reason.
STEER_PATIENCE = 2.0


class Phase(Enum):
    RUNNING = auto()
    CANCELLING = auto()
    FINISHED = auto()


class Exchange(Sink):
    """What a driver reports to. It keeps the promises that `Sink` lists, and puts the events in the turn's feed."""

    # These are read for each delta, and an object with as many attributes as this one is slow to find them otherwise.
    __slots__ = ("_events", "_message", "_muted", "_unrepeated")

    def __init__(
        self,
        driver: Driver,
        feed: Feed,
        policy: "Callable[[], Policy]",
        *,
        time_left: float | None,
        can_fail_over: bool,
        check_budget: Callable[[Usage], TackroomError | None],
        on_tool: Callable[[ToolCall, ToolResult], None] = lambda call, result: None,
        calls_left: int | None = None,
    ) -> None:
        self._phase = Phase.RUNNING
        self._was_cancelled = False
        self.finished: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.stop_reason: StopReason = "cancelled"
        self.error: TackroomError | None = None
        self.output: Any = None
        #: Set if the agent did not keep to its sandbox, which ends the session.
        self.breach: TackroomError | None = None
        #: That of the turn's caller, in which its functions run.
        self.context = contextvars.copy_context()
        #: Why the latest request was refused.
        self.refusal = ""
        #: Notes on the refusals whose reason has not reached the model.
        self.untold: list[str] = []
        self.used = Usage()
        #: The latest figures for each window, and whether it stops the agent when it is full.
        self.quotas: dict[str, tuple[Quota, bool]] = {}
        self._context: tuple[int | None, int | None] = None, None
        #: The seconds that counted towards the turn's `timeout`.
        self.clocked = 0.0
        self.denied: list[PermissionRequest] = []
        self._acted, self._on_tool = False, on_tool
        self.watchdog = Watchdog(driver.options.idle_timeout, time_left, self._stalled, self._late)

        self._driver, self._feed, self._policy = driver, feed, policy
        self._can_fail_over, self._check_budget = can_fail_over, check_budget
        self._loop = asyncio.get_running_loop()
        self._began = self._loop.time()
        self._events = feed.events
        self._answers = Answers(self.watchdog, self.context)
        self._message: list[str] = []
        self._narration: list[str] = []
        #: Where in `_message` the reply that is being streamed begins.
        self._reply = 0
        #: After a `restart`: what the caller has been sent of the failed reply, and the new one has yet to repeat.
        self._unrepeated = ""
        self._refused_logins = 0
        self._audit: Audit | None = None
        if sandbox := driver.setup.sandbox:
            from . import confined

            self._audit = confined.Audit(sandbox, driver, self._breached)
        #: How many tools have been called, and the calls that came after `calls_left` of them.
        self.calls, self._calls_left, self._surplus = 0, calls_left, set[str]()
        self._muted = False
        self._open: dict[str, ToolCall] = {}
        self._echoes: set[str] = set()
        self._refused: set[str] = set()
        #: The calls begun since the latest refusal, until one of them has run and so shown that the agent went on.
        self._since_refusal: set[str] | None = None
        self._grace: asyncio.TimerHandle | None = None

    def detach(self) -> None:
        """Let go of the turn, so that no cycle keeps its text until it is collected."""
        self._on_tool = lambda call, result: None

    @property
    def running(self) -> bool:
        return self._phase is not Phase.FINISHED

    @property
    def cancelling(self) -> bool:
        return self._was_cancelled

    @property
    def did_something(self) -> bool:
        return self._acted or bool(self.answer())

    def answer(self) -> str:
        """The last message. A turn that was cut short keeps its latest words, even if a tool call followed them."""
        cut_short = self.error is not None or self.stop_reason == "cancelled"
        return "".join(self._message or (self._narration if cut_short else ()))

    def text(self, text: str) -> None:
        if self._unrepeated:
            text = self._repeat(text)
        if text and not self._muted:
            self._message.append(text)
            self._events.append(TextDelta(text))

    def _burst(self, texts: list[str]) -> None:
        if self._unrepeated or self._muted or not texts:
            return super()._burst(texts)
        self._message.append("".join(texts))
        return self._events.extend(map(TextDelta, texts))

    def thinking(self, text: str) -> None:
        if text and not self._muted:
            self._events.append(ThinkingDelta(text))

    def new_message(self) -> None:
        if self.running:
            self._discard()
            if self._message:
                self._narration, self._message, self._reply = self._message, [], 0

    def restart(self) -> None:
        if self.running:
            self._unrepeated = "".join(self._message[self._reply :]) + self._unrepeated
            del self._message[self._reply :]

    def continues(self) -> None:
        if self.running:
            self._discard()
            self._reply = len(self._message)

    def _repeat(self, text: str) -> str:
        """Count what repeats the failed reply as sent, and return the rest."""
        pairs = enumerate(zip(self._unrepeated, text, strict=False))
        same = text[: next((at for at, (old, new) in pairs if old != new), len(self._unrepeated))]
        self._unrepeated = self._unrepeated[len(same) :]
        if same:
            self._message.append(same)
        if len(same) < len(text):
            self._discard()
        return text[len(same) :]

    def _discard(self) -> None:
        if self._unrepeated and not self._muted:
            self._events.append(Retry("The reply broke off, and the model began it anew.", discarded=self._unrepeated))
        self._unrepeated = ""

    def emit(self, event: Event) -> None:
        if not self.running:
            return
        event = _checked(event)
        match event:
            case ToolCall():
                self._tool_call(event)
            case ToolResult():
                self._tool_result(event)
            case Notice() if not self._muted:
                self._events.append(replace(event, text=self._driver.setup.secrets.mask(event.text)))
            case Retry() if not self._muted:
                self._events.append(replace(event, reason=self._driver.setup.secrets.mask(event.reason)))
            case TextDelta(text, None):
                self.text(text)
            case ToolUpdate() if event.id not in self._open:
                pass
            case _ if not self._muted:
                self._events.append(event)
        self._feed.wake()
        if isinstance(event, Retry) and self._hopeless(event):
            reset_at = failures.reset_in(event.reason) or (failures.after(event.delay) if event.delay else None)
            self.abort(self._driver.failure(event.reason, event.status, reset_at))

    def usage(self, usage: Usage | None, context_used: int | None = None, context_size: int | None = None) -> None:
        if self.running:
            quotas = [quota for quota, _ in self.quotas.values()]
            update = _checked(UsageUpdate(_checked(usage or self.used), context_used, context_size, quotas))
            self.used, self._context = update.usage, (context_used, context_size)
            self.emit(update)
            if error := self._check_budget(self.used):
                self.abort(error)

    def quota(self, quota: Quota, *, binding: bool = True) -> None:
        report = replace(_checked(quota), used=min(1.0, max(0.0, quota.used))), binding
        if self.running and self.quotas.get(quota.window) != report:
            self.quotas[quota.window] = report
            self.usage(None, *self._context)

    def ask(self, request: PermissionRequest) -> asyncio.Future[Decision]:
        request = _checked(request)
        if self._phase is not Phase.RUNNING:
            return settled(CANCELLED)
        if self._is_callers(request):
            return settled(Decision(True))
        if request.tool_call_id not in self._open:
            call = request.tool_call_id, request.kind, request.name, request.title, request.input, request.paths
            self._tool_call(ToolCall(*call, request.parent_id))
        if request.tool_call_id in self._surplus:
            return settled(Decision(False, NO_MORE_CALLS))
        return self._judge(request)

    def _judge(self, request: PermissionRequest) -> asyncio.Future[Decision]:
        from .._policy.policy import ROUTINE

        policy = self._policy()
        verdict = policy.judge(request)
        if isinstance(verdict, Decision):
            answer = settled(verdict)
        elif callable(verdict):
            answer = self._answers.from_function(verdict, request)
        else:
            answer = self._answers.from_reader(request)
        if audit := self._audit:
            answer = _then(answer, lambda given: audit.vet(request, given, lambda: policy.judge(request) == verdict))
        if answer.done():
            self._note(request, answer.result())
        else:
            answer.add_done_callback(lambda done: done.cancelled() or self._note(request, done.result()))  # type: ignore[func-returns-value]
        if verdict is not ROUTINE:
            self._feed.ask(request, answer)
        allowed = isinstance(verdict, Decision) and verdict.allowed
        if not (allowed or self._driver.gives_reasons or request.name.startswith(f"{TOOL_SERVER}/")):
            answer = _then(answer, lambda given: self._give_reason(request, given))
        return answer

    async def _give_reason(self, request: PermissionRequest, decision: Decision) -> Decision:
        """Steered in before the refusal is answered, it is with the model's very next request."""
        if not decision.allowed and not decision.cancelled:
            what = request.command or " ".join([request.title, *request.paths])
            self.untold.append(told := note(f"This was refused: {what[:300]}\n{decision.reason}"))
            with contextlib.suppress(TackroomError, TimeoutError):
                await asyncio.wait_for(self._driver.steer(told), STEER_PATIENCE)
                self.untold.remove(told)
        return decision

    async def audited(self) -> None:
        """Raise if the agent did not keep to its sandbox, which may show only after the end."""
        if self._audit:
            await self._audit.settled()
        if self.breach:
            raise self.breach

    def _breached(self, error: TackroomError) -> None:
        self.breach = error
        if process := self._driver.process:
            process.kill(0)
        self._loop.call_soon(self._driver.abandon, error)
        self.abort(error)

    def question(self, question: Question) -> asyncio.Future[Sequence[str] | None]:
        question = _checked(question)
        answerer = self._driver.options.on_question if self._phase is Phase.RUNNING else None
        answer: asyncio.Future[Sequence[str] | None] = settled(None)
        if answerer:
            answer = self._answers.to_question(answerer, question)
        if self.running:
            self._feed.ask(question, answer)
        return answer

    async def refusal_of(self, call: ToolCall, *, approve: bool) -> str | None:
        """Why a call of one of the caller's tools may not run. Without `approve`, only a deny rule stops it."""
        if call.id in self._surplus:
            return NO_MORE_CALLS
        name = f"{TOOL_SERVER}/{call.name}"
        request = PermissionRequest(call.id, call.id, "mcp", call.title, input=call.input, name=name)
        if not approve and self._policy().forbids(request) is None:
            return None
        decision = await self._judge(request)
        return None if decision.allowed else decision.reason

    @contextlib.contextmanager
    def owing(self) -> Iterator[None]:
        """Stops the clocks while one of the caller's tools runs."""
        self.watchdog.hold()
        try:
            yield
        finally:
            self.watchdog.release()

    def end(self, reason: StopReason = "done", output: Any = None) -> None:
        if self._phase is Phase.RUNNING:
            if reason == "cancelled" and (process := self._driver.process):
                # Nobody asked for this. Qwen Code says it when its launcher dies, and then the exit is the real news.
                self._loop.call_later(EXIT_NOTICE, lambda: None if process.dying else self._finish())
                return
            at_refusal = reason == "done" and self._since_refusal is not None and not self._message
            self.stop_reason = "denied" if at_refusal else reason
            self.output = output
        self._finish()

    def fail(self, error: TackroomError) -> None:
        if self._phase is Phase.RUNNING:
            self.error = error
        self._finish()

    def abort(self, error: TackroomError) -> None:
        if self._phase is Phase.RUNNING:
            self.error = error
            self.cancel()

    def cancel(self) -> None:
        if self._phase is not Phase.RUNNING:
            return
        self._phase, self._was_cancelled = Phase.CANCELLING, True
        self.watchdog.stop()
        self._driver.background(self._driver.cancel())
        self._answers.withdraw()
        self._grace = self._loop.call_later(CANCEL_GRACE, self._deaf)
        self._read_on()

    def flush(self, size: int) -> None:
        self.watchdog.touch()
        feed = self._feed
        if not feed.events:
            return
        feed.backlog += size
        feed.wake()
        if feed.backlog <= (BACKLOG if self.cancelling else feed.limit):
            return
        if self.cancelling:
            self._muted = True  # The end of the turn is somewhere behind all this, and nobody is reading.
        elif process := self._driver.process:
            process.pause()
            self.watchdog.listening = False
            feed.on_drained = self._read_on

    def _read_on(self) -> None:
        self._feed.on_drained = None
        self.watchdog.listening = True
        self.watchdog.touch()
        if self._driver.process:
            self._driver.process.resume()

    def _is_callers(self, call: ToolCall | PermissionRequest) -> bool:
        return bool(self._driver.options.tools) and call.kind == "mcp" and call.name.startswith(f"{TOOL_SERVER}/")

    def _tool_call(self, call: ToolCall) -> None:
        if call.id in self._open or call.id in self._echoes:
            return
        self._refused_logins = 0
        if call.parent_id is None:
            self.new_message()
            if self._since_refusal is not None:
                self._since_refusal.add(call.id)
        if self._is_callers(call):
            self._echoes.add(call.id)  # The tool server reports this call itself, with the real arguments.
        else:
            self._open[call.id] = call
            self._events.append(call)
            self.calls += 1
            if self._calls_left is not None and self.calls > self._calls_left:
                self._surplus.add(call.id)
                self._stop_if_spent()

    def _tool_result(self, result: ToolResult) -> None:
        self._echoes.discard(result.id)
        if call := self._open.pop(result.id, None):
            if result.id in self._refused:
                self._refused.remove(result.id)
                result = replace(result, status="denied", diff=None)
            elif self.cancelling:
                result = replace(result, status="cancelled")  # Several agents report a killed command as completed.
            if result.status == "completed" and result.id in (self._since_refusal or ()):
                self._since_refusal = None
            self._acted = True
            self._on_tool(call, result)
            self._events.append(replace(result, parent_id=call.parent_id))
            self._stop_if_spent()
            if self._audit and not self.error:
                self._audit.ended(call, result)

    def _stop_if_spent(self) -> None:
        """The calls that were within the limit get to finish."""
        if self._surplus and self._open.keys() <= self._surplus and self._phase is Phase.RUNNING:
            self.stop_reason = "max_turns"
            self.cancel()

    def _note(self, request: PermissionRequest, decision: Decision) -> None:
        if not decision.allowed and not decision.cancelled:
            self.denied.append(request)
            self._refused.add(request.tool_call_id)
            self._since_refusal, self.refusal = set(), decision.reason

    def _hopeless(self, retry: Retry) -> bool:
        if retry.status in (402, 429):
            return self._can_fail_over or (retry.delay or 0) > failures.LONGEST_WAIT
        # A token that has just expired is refused once, and the agent then renews it.
        self._refused_logins = self._refused_logins + 1 if retry.status in (401, 403) else 0
        return self._refused_logins > (0 if (retry.delay or 0) > LONGEST_LOGIN_WAIT else LOGIN_RETRIES)

    def _stalled(self) -> None:
        name, seconds = self._driver.setup.name, self._driver.options.idle_timeout
        message = f"{name} was silent for {seconds:g} s and was ended. Raise `idle_timeout` if its work takes longer."
        self._driver.abandon(AgentStalled(message))

    def _late(self) -> None:
        name, seconds = self._driver.setup.name, self._driver.options.timeout
        self.abort(TurnTimeout(f"{name} did not finish in {seconds:g} s. Raise `timeout`, or ask for less."))

    def _deaf(self) -> None:
        self._driver.abandon(
            AgentStalled(f"{self._driver.setup.name} ignored a cancel and was ended. Start a new session.")
        )

    def _finish(self) -> None:
        if not self.running:
            return
        if self.error or self.cancelling:  # The failed reply is then the most that there is.
            self._message += filter(None, [self._unrepeated])
        else:
            self._discard()
        for id in list(self._open):
            self._tool_result(ToolResult(id, "failed" if self.error else "cancelled"))
        self._phase = Phase.FINISHED
        self._muted = True
        self._driver.turn = IDLE
        self.clocked = self.watchdog.spent
        self.watchdog.stop()
        self._answers.withdraw()
        if self._grace:
            self._grace.cancel()
        self._read_on()
        if self._audit:
            self._audit.close()
        if self.cancelling:
            self._driver.end_commands(self._loop.time() - self._began)
        self._feed.wake()
        self.finished.set_result(None)


def _then(
    answer: asyncio.Future[Decision], step: Callable[[Decision], Awaitable[Decision]]
) -> asyncio.Future[Decision]:
    """A driver that withdraws the result withdraws the answer too."""

    async def both() -> Decision:
        return await step(await answer)

    task = asyncio.create_task(both())
    task.add_done_callback(lambda _: answer.cancel())
    return task


def _checked(event: Any) -> Any:
    """A value of the wrong type must not reach the caller. It is the driver's mistake, and so not drift."""
    try:
        return msgspec.convert(asdict(event), type(event))
    except msgspec.ValidationError as error:
        raise TypeError(f"{type(event).__name__}: {error}") from None
