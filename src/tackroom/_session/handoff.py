"""When a turn moves to the next agent of a chain, and what it raises when none is left."""

from collections.abc import Sequence
from datetime import UTC, datetime

from .._errors import AgentExited, AgentStalled, ModelError, NotAuthenticated, NotInstalled, RateLimited, TackroomError


def fails_over(error: TackroomError) -> bool:
    if isinstance(error, ModelError):
        return (error.status or 0) >= 500
    return isinstance(error, RateLimited | NotAuthenticated | NotInstalled | AgentExited | AgentStalled)


def final_error(errors: Sequence[TackroomError]) -> TackroomError:
    """A spent chain is worth trying again as soon as any of its agents is."""
    limits = [error for error in errors if isinstance(error, RateLimited)]
    if not limits or not fails_over(errors[-1]):
        return errors[-1]
    return min(limits, key=lambda error: error.reset_at or datetime.max.replace(tzinfo=UTC))
