"""Everything that Tackroom raises.

TackroomError
    InvalidInput, Unsupported                         the call was wrong; nothing was started for it
    NotInstalled, NotAuthenticated, SessionNotFound   the agent cannot begin
    RateLimited, ModelError, ContextOverflow          the model's server refused
    AgentExited, AgentStalled, ProtocolError          the agent's process misbehaved
    TurnTimeout, BudgetExceeded, InvalidOutput        a limit of the caller's was reached
    ChecksFailed                                      the work does not pass `until`
"""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

from ._events import Result


class TackroomError(Exception):
    """The base of our errors. `partial` holds what had arrived of the turn, and its session can be resumed.

    One that ends a race has that race's `entries`.
    """

    entries: Sequence[Any] = ()

    def __init__(self, message: str, *, agent: str | None = None, partial: Result[Any] | None = None) -> None:
        super().__init__(message)
        self.agent = agent
        self.partial = partial


class InvalidInput(TackroomError, ValueError, TypeError):
    """An argument, option or file that makes no sense for any agent."""


class NotRunning(InvalidInput):
    """It was meant for a running turn, and came too late."""


class Unsupported(TackroomError):
    """The agent cannot honour these `options`."""

    def __init__(self, message: str, *, options: Sequence[str] = (), **context: Any) -> None:
        super().__init__(message, **context)
        self.options = list(options)


class NotInstalled(TackroomError):
    """The agent's program, or something it needs, is not on this machine."""


class NotAuthenticated(TackroomError):
    """The agent has no login, or the model's server refused it."""


class SessionNotFound(TackroomError):
    """The agent has no session with the id given to `resume` or `fork`."""


class RateLimited(TackroomError):
    """A rate limit or quota is spent, until `reset_at` where that is known."""

    def __init__(self, message: str, *, reset_at: datetime | None = None, **context: Any) -> None:
        super().__init__(message, **context)
        self.reset_at = reset_at


class ModelError(TackroomError):
    """The model call failed, with this HTTP `status` where that is known."""

    def __init__(self, message: str, *, status: int | None = None, **context: Any) -> None:
        super().__init__(message, **context)
        self.status = status


class ContextOverflow(ModelError):
    """The conversation no longer fits the model's context window, and the agent could not shorten it."""


class AgentExited(TackroomError):
    """The process ended before the turn did. `exit_code` is negative for a signal, and `stderr` is its tail."""

    def __init__(self, message: str, *, exit_code: int | None = None, stderr: str = "", **context: Any) -> None:
        super().__init__(message, **context)
        self.exit_code = exit_code
        self.stderr = stderr


class AgentStalled(TackroomError):
    """The agent was silent for `idle_timeout` seconds, and its process was ended."""


class ProtocolError(TackroomError):
    """The agent sent something that cannot be read, or refused a message of ours."""


class TurnTimeout(TackroomError):
    """The turn took longer than `timeout` seconds, and was cancelled."""


class BudgetExceeded(TackroomError):
    """The session has spent its `token_budget` or `cost_budget_usd`."""


class InvalidOutput(TackroomError):
    """The answer did not fit `output`, even after repairs."""


class ChecksFailed(TackroomError):
    """The rounds of `until` are spent, and a check still fails. The work is kept, and `partial` has the checks."""


class ToolError(Exception):
    """Raise it in one of your `tools` to tell the model what went wrong. Of any other it gets only the type."""


def suggestion(word: str, known: Iterable[str]) -> str:
    """The sentence that follows the mention of an unknown word."""
    from difflib import get_close_matches

    known = list(known)
    if close := get_close_matches(word.lower(), known, n=1):
        return f"Did you mean {close[0]!r}?"
    return f"Choose from: {', '.join(known)}."
