"""Where a driver reports what the agent does."""

import asyncio
from collections.abc import Sequence
from typing import Any, TypeVar

from .._errors import TackroomError
from .._events import Event, PermissionRequest, Question, Quota, StopReason, Usage
from .._permissions import CANCELLED, Decision

T = TypeVar("T")


def settled(value: T) -> asyncio.Future[T]:
    future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
    future.set_result(value)
    return future


class Sink:
    """A driver's `turn`. This class stands in between turns, where it drops events and refuses requests.

    During a turn the session puts a subclass there, which keeps the promises that hold for every agent: each
    `ToolCall` gets one `ToolResult`, a refused call is `denied`, the turn ends once, and nothing follows its end.
    """

    @property
    def running(self) -> bool:
        """Whether a turn is under way, even one that is being cancelled."""
        return False

    @property
    def cancelling(self) -> bool:
        """Whether the turn has been asked to stop."""
        return False

    def text(self, text: str) -> None:
        """More of the main agent's message. This is the hot path: `text` must be known to be a `str`."""

    def _burst(self, texts: list[str]) -> None:
        """Several pieces of `text`, none of them empty."""
        for text in texts:
            self.text(text)

    def thinking(self, text: str) -> None:
        """More of the main agent's reasoning, likewise."""

    def new_message(self) -> None:
        """The text that follows starts another message. A `ToolCall` implies this."""

    def restart(self) -> None:
        """The reply that is being streamed has failed, and what follows replaces it.

        Text that the model repeats is not sent again, and the caller is told of any that it does not.
        """

    def continues(self) -> None:
        """The next reply adds to this message, as after the limit on output. A `restart` takes back only that reply."""

    def emit(self, event: Event) -> None:
        """Any other event, or text of unchecked type. A hopeless `Retry`, such as a lasting 401, aborts the turn."""

    def usage(self, usage: Usage | None, context_used: int | None = None, context_size: int | None = None) -> None:
        """The usage of this turn so far, which replaces what was reported before. `None` keeps that."""

    def quota(self, quota: Quota, *, binding: bool = True) -> None:
        """How much of one window is used. It is not `binding` if it is one model's own, or credits can go beyond it."""

    def ask(self, request: PermissionRequest) -> asyncio.Future[Decision]:
        """Put a request to the caller's policy. Cancel the future if the agent withdraws it."""
        return settled(CANCELLED)

    def question(self, question: Question) -> asyncio.Future[Sequence[str] | None]:
        """Put a question to the caller. The answer is some text or the chosen options; `None` declines."""
        return settled(None)

    def end(self, reason: StopReason = "done", output: Any = None) -> None:
        """The agent has finished. `output` is its structured answer, if it gave one apart from its text."""

    def fail(self, error: TackroomError) -> None:
        """The agent has finished, with this error."""

    def abort(self, error: TackroomError) -> None:
        """The agent is still busy but cannot succeed: cancel the turn, and raise this when it has stopped."""

    def flush(self, size: int) -> None:
        """`size` bytes have been translated. The base driver calls this once for each read."""


IDLE = Sink()
