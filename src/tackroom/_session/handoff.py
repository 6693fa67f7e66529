"""When a turn moves to the next agent of a chain, and what it raises when none is left."""

from collections.abc import Sequence
from datetime import UTC, datetime

from .._errors import (
    AgentExited,
    AgentStalled,
    ChecksFailed,
    ModelError,
    NotAuthenticated,
    NotInstalled,
    RateLimited,
    TackroomError,
)


def fails_over(error: TackroomError) -> bool:
    if isinstance(error, ModelError):
        return (error.status or 0) >= 500
    return isinstance(error, RateLimited | NotAuthenticated | NotInstalled | AgentExited | AgentStalled | ChecksFailed)


def final_error(errors: Sequence[TackroomError]) -> TackroomError:
    """A spent chain is worth trying again as soon as any of its agents is."""
    failed = [error for error in errors if isinstance(error, ChecksFailed)]
    if failed and fails_over(errors[-1]) and failed[-1] is not errors[-1]:
        return ChecksFailed(f"{failed[-1]}\nNo other agent could finish: {errors[-1]}", agent=failed[-1].agent)
    limits = [error for error in errors if isinstance(error, RateLimited)]
    if failed or not limits or not fails_over(errors[-1]):
        return errors[-1]
    return min(limits, key=lambda error: error.reset_at or datetime.max.replace(tzinfo=UTC))
