"""Our errors as Pydantic AI's, so that `FallbackModel` knows them, and back again for the bots."""

import contextlib
from collections.abc import Iterator
from datetime import UTC, datetime

from pydantic_ai import exceptions as theirs

from .. import _errors as ours
from .._driver import failures

#: What a failure counts as where it came with no status, as it may inside a stream.
_STATUSES = {
    theirs.ModelAuthenticationError: 401,
    theirs.ModelQuotaExceededError: 429,
    theirs.ModelRateLimitError: 429,
    theirs.ModelServerError: 500,
    theirs.ModelUnavailableError: 503,
}


@contextlib.contextmanager
def as_model_errors(model_name: str) -> Iterator[None]:
    """The error that we raised is the new one's `__cause__`."""
    try:
        yield
    except ours.TackroomError as error:
        raise _translated(error, model_name) from error


@contextlib.contextmanager
def as_our_errors(engine: str) -> Iterator[None]:
    try:
        yield
    except theirs.FallbackExceptionGroup as group:
        raise _ours(group.exceptions[-1], engine) from group
    except (theirs.AgentRunError, theirs.UserError) as error:
        restored = _ours(error, engine)
        raise restored from (restored.__cause__ if restored is error.__cause__ else error)


def _ours(error: Exception, engine: str) -> ours.TackroomError:
    if isinstance(error.__cause__, ours.TackroomError):
        return error.__cause__
    restored = _restored(error, engine)
    restored.agent = engine
    return restored


def _translated(error: ours.TackroomError, name: str) -> Exception:
    said, http = str(error), theirs.ModelHTTPError
    match error:
        case ours.RateLimited():
            wait = max(0.0, (error.reset_at - datetime.now(UTC)).total_seconds()) if error.reset_at else None
            return http.for_category(
                theirs.ModelRateLimitError, status_code=429, model_name=name, body=said, retry_after=wait
            )
        case ours.NotAuthenticated():
            return http.for_category(theirs.ModelAuthenticationError, status_code=401, model_name=name, body=said)
        case ours.ContextOverflow():
            overflow = theirs.ModelContextWindowExceededError
            return http.for_category(overflow, status_code=error.status or 400, model_name=name, body=said)
        case ours.ModelError() if error.status:
            category = theirs.ModelServerError if error.status >= 500 else None
            return http.for_category(category, status_code=error.status, model_name=name, body=said)
        case ours.Unsupported():
            return theirs.ModelFeatureUnsupportedError(name, ", ".join(error.options), said)
        case ours.InvalidInput():
            return theirs.UserError(said)
        case ours.BudgetExceeded():
            return theirs.UsageLimitExceeded(said)
        case ours.InvalidOutput():
            return theirs.UnexpectedModelBehavior(said)
    return theirs.ModelAPIError(name, said)


def _restored(error: Exception, engine: str) -> ours.TackroomError:
    said = str(error).rstrip(".")
    match error:
        case theirs.ModelConnectionError() | theirs.ModelRequestTimeout() if not hasattr(error, "status_code"):
            return ours.ModelError(f"The call to {engine} failed: {said}. Check its address, or try again.")
        case theirs.ModelAPIError():
            return _classified(error, engine)
        case theirs.UserError():
            return ours.InvalidInput(f"{said}.")
    return ours.InvalidOutput(f"{engine} gave no usable answer: {said}. Try again, or try another engine.")


def _classified(error: theirs.ModelAPIError, engine: str) -> ours.TackroomError:
    """As an agent's failure would be, from the same words and status."""
    detail = _message(error.body or error.message)
    status = getattr(error, "status_code", None)
    if isinstance(error, theirs.ModelContextWindowExceededError):
        remedy = "Send less, or choose a model with a larger context"
        return ours.ContextOverflow(f"{engine}'s context is full: {detail}. {remedy}.", status=status)
    status = status or next((usual for category, usual in _STATUSES.items() if isinstance(error, category)), None)
    reset_at = failures.after(error.retry_after) if error.retry_after else None
    classified = failures.classify(engine, "", detail, status, reset_at)
    if isinstance(classified, ours.NotAuthenticated):  # There is nothing to log in to.
        return ours.NotAuthenticated(f"{engine} refused the API key: {detail}. Check it.")
    return classified


def _message(body: object) -> str:
    """The vendors put it at `message`, or at `error.message`."""
    if isinstance(body, dict) and (inner := body.get("message") or body.get("error")):
        return _message(inner)
    return str(body).rstrip(".")
