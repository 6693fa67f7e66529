"""Turns what an agent says about a failed model call into the error that tells the caller what to do."""

import re
from datetime import UTC, datetime, timedelta

from .._errors import ModelError, NotAuthenticated, RateLimited, TackroomError

LONGEST_DETAIL = 2000

_STATUS = re.compile(r"(?:^|status\D{0,9}|code\D{0,4}|HTTP\S* ?|error:? \(?)([45]\d\d)\b", re.IGNORECASE)
_LOGIN = re.compile(
    r"not logged in|unauthori[sz]ed|unauthenticated|authentication[ _](?:failed|required|error)"
    r"|(?:invalid|incorrect|missing|no) (?:x-)?api[ _-]key|api key (?:is missing|not valid)",
    re.IGNORECASE,
)
_LIMIT = re.compile(
    r"rate[ _-]?limit|too many requests|quota|usage[ _]limit|resource[ _]exhausted|credit balance", re.IGNORECASE
)
_WAIT = re.compile(r"(?:try again|retry|resets?) (?:in|after) ((?:\d{1,6}(?:\.\d+)? ?[a-z]+[ ,]*){1,4})", re.IGNORECASE)
_SECONDS = {"ms": 0.001, "mil": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}


def status_in(text: str) -> int | None:
    """The HTTP status that an error's text mentions."""
    match = _STATUS.search(text[:LONGEST_DETAIL])
    return int(match[1]) if match else None


def after(seconds: float) -> datetime:
    return datetime.now(UTC) + timedelta(seconds=min(seconds, 366 * 86400))


def reset_in(text: str) -> datetime | None:
    """The moment meant by words such as "try again in 2h 5m"."""
    if not (match := _WAIT.search(text)):
        return None
    parts = re.findall(r"([\d.]+) ?(ms|mil|[smhd])", match[1].lower())
    return after(sum(float(number) * _SECONDS[unit] for number, unit in parts)) if parts else None


def wait_in(text: str) -> float | None:
    """The same, in seconds from now."""
    return float(round((reset - datetime.now(UTC)).total_seconds())) if (reset := reset_in(text)) else None


def classify(name: str, login: str, detail: str, status: int | None, reset_at: datetime | None) -> TackroomError:
    """`login` is the command that logs in. Without a `status`, the wording decides."""
    detail = " ".join(detail[:LONGEST_DETAIL].split()).rstrip(".")
    status = (status if isinstance(status, int) else None) or status_in(detail)  # It comes straight from the agent.
    if status in (402, 429) or (status in (None, 400, 403) and _LIMIT.search(detail)):
        reset_at = reset_at or reset_in(detail)
        when = f"after {reset_at:%Y-%m-%d %H:%M:%S %Z}" if reset_at else "later"
        return RateLimited(
            f"{name} is rate limited: {detail}. Try again {when}, or use another agent.", reset_at=reset_at
        )
    if status in (401, 403) or (status in (None, 400) and _LOGIN.search(detail)):
        remedy = f"Run `{login}`" if login else "Log in to it"
        return NotAuthenticated(f"{name} is not logged in: {detail}. {remedy}, or check its API key.")
    return ModelError(f"{name}'s model call failed: {detail}. Check the model's name, or try again.", status=status)
