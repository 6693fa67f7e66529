"""The answers that we owe an agent during a turn: to its permission requests and its questions."""

import asyncio
import contextlib
import contextvars
import logging
import threading
from collections.abc import Callable, Coroutine, Sequence
from typing import Any, Literal, TypeVar

from .._callbacks import call
from .._events import PermissionRequest, Question, await_answer, stop_waiting
from .._options.table import Answerer
from .._permissions import CANCELLED, Approver, Decision, Deny
from .watchdog import Watchdog

T = TypeVar("T")
log = logging.getLogger("tackroom")

REFUSED = "The user refused it."


class Answers:
    """The turn's clocks stand still while any of these is owed."""

    def __init__(self, watchdog: Watchdog, context: contextvars.Context) -> None:
        self._watchdog, self._context = watchdog, context
        self._loop = asyncio.get_running_loop()
        self._owed: dict[asyncio.Future[Any], object] = {}

    def from_reader(self, request: PermissionRequest) -> asyncio.Future[Decision]:
        """Wait for the event's own `allow` or `deny`."""

        def decision(given: tuple[bool, str]) -> Decision:
            allowed, reason = given
            return Decision(allowed, "" if allowed else reason or REFUSED)

        return self._from_event(request, CANCELLED, decision)

    def _from_event(
        self, event: PermissionRequest | Question, if_cancelled: T, read: Callable[[Any], T]
    ) -> asyncio.Future[T]:
        answer, thread = self._owe(if_cancelled), threading.get_ident()

        def reply(given: Any) -> bool:
            """This may be called on any thread."""
            if answer.done() or self._loop.is_closed():
                return False
            if threading.get_ident() == thread:
                _settle(answer, read(given))
            else:
                with contextlib.suppress(RuntimeError):  # The loop has just closed, and the turn with it.
                    self._loop.call_soon_threadsafe(_settle, answer, read(given))
            return True

        await_answer(event, reply)
        answer.add_done_callback(lambda _: stop_waiting(event))
        return answer

    def from_function(self, approver: Approver, request: PermissionRequest) -> asyncio.Future[Decision]:
        async def decide() -> Decision:
            verdict = await call(approver, request)
            if verdict is True:
                return Decision(True)
            return Decision(False, (verdict.reason if isinstance(verdict, Deny) else "") or REFUSED)

        return self._work_out(decide(), CANCELLED, Decision(False, "The permission check failed."))

    def to_question(
        self, answerer: Answerer | Literal["ask"], question: Question
    ) -> asyncio.Future[Sequence[str] | None]:
        def chosen(given: Any) -> Sequence[str] | None:
            return None if given is None else [given] if isinstance(given, str) else [str(each) for each in given]

        if not callable(answerer):
            return self._from_event(question, None, chosen)

        async def answer() -> Sequence[str] | None:
            return chosen(await call(answerer, question))

        return self._work_out(answer(), None, None)

    def withdraw(self) -> None:
        """The turn is ending: tell the agent so, and cancel the caller's functions."""
        for answer, fallback in list(self._owed.items()):
            _settle(answer, fallback)

    def _owe(self, if_cancelled: T) -> asyncio.Future[T]:
        answer: asyncio.Future[T] = self._loop.create_future()
        self._owed[answer] = if_cancelled
        self._watchdog.hold()
        answer.add_done_callback(self._paid)
        return answer

    def _paid(self, answer: asyncio.Future[Any]) -> None:
        del self._owed[answer]
        self._watchdog.release()

    def _work_out(self, work: Coroutine[Any, Any, T], if_cancelled: T, if_raised: T) -> asyncio.Future[T]:
        answer = self._owe(if_cancelled)
        task = self._loop.create_task(work, context=self._context.copy())

        def finished(_: object) -> None:
            if task.cancelled():
                _settle(answer, if_raised)
            elif error := task.exception():
                log.warning("a permission or question function raised, so the agent is refused", exc_info=error)
                _settle(answer, if_raised)
            else:
                _settle(answer, task.result())

        task.add_done_callback(finished)
        answer.add_done_callback(lambda _: task.cancel())
        return answer


def _settle(answer: asyncio.Future[T], value: T) -> None:
    if not answer.done():
        answer.set_result(value)
