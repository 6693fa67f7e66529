"""Turns what an agent says about a failed model call into the error that tells the caller what to do."""

import re
from datetime import UTC, datetime, timedelta

from .._errors import ContextOverflow, ModelError, NotAuthenticated, RateLimited, TackroomError

LONGEST_DETAIL = 2000
#: A retry after a rate limit that is further away than this many seconds is not waited for.
LONGEST_WAIT = 60.0

_STATUS = r"(?:^|status\D{0,9}|(?<!de|en)code\D{0,4}|HTTP(?:/[\d.]+ |[a-z_-]*\W{0,3})|error:? \(?)([45]\d\d)\b"
_URL = r"""\b[a-z]+://[^\s"',)]+"""
_LOGIN = (
    r"not logged in|unauthori[sz]ed|unauthenticated|authentication[ _](?:failed|required|error)"
    r"|(?:invalid|incorrect|missing|no) (?:x-)?api[ _-]key|api key (?:is missing|not valid)"
    r"|token could not be refreshed|(?:oauth|token) refresh failed|refresh token (?:has |was )?(?:expired|revoked)"
    r"|invalid_grant|(?:sign|log) in (?:again|to continue)"
    r"|(?:organi[sz]ation|account) has been (?:disabled|deactivated|suspended)"
)
_LIMIT = (
    r"rate[ _-]?limit|too many requests|quota(?![ _]project)|usage[ _]limit|resource[ _]exhausted|credit balance"
    r"|out of (?:extra usage|credits)|upgrade your plan|add a payment method|spend(?:ing)? (?:cap|limit)"
)
#: A 403 that logging in again would not cure.
_NO_ACCESS = (
    r"(?:not have|no) access to (?:the |this )?model|model_not_found|quota[ _]project|SERVICE_DISABLED"
    r"|not (?:available|supported) in your (?:region|country)"
)
_OVERFLOW = (
    r"(?:prompt|input) (?:is )?too long|context[ _](?:length|limit|window|size)[ _](?:still |has been |was )?exceeded"
    r"|maximum context (?:length|window)|exceeds? (?:the |your )?(?:model's |available |maximum )?context"
    r"|exceeds the maximum number of tokens|ran out of room in the model's context|context ?overflow"
    r"|maximum (?:prompt|allowed input) length|reduce the length of the messages|token count of \d+ exceeds the limit"
    r"|exceeded model token limit|(?:longer|greater) than the (?:model's )?context length|range of input length"
)
_OVERLOADED = r"overloaded|(?:model|server) is at capacity|experiencing high demand"
_BROKEN = (
    r"stream (?:disconnected|ended|closed|broke|decode|interrupted)|connection (?:error|reset|closed|lost|refused)"
    r"|network error|socket (?:hang up|connection)|fetch failed|ECONNRE|premature close|\bterminated\b"
)
_WAIT = r"(?:try again|retry|resets?) (?:in|after) (?:~|about )?((?:\d{1,6}(?:\.\d+)? ?[a-z]+[ ,]*){1,4})"
_CLOCK = (
    r"(?:try again|retry|resets?) (?:at |on )?(?:([a-z]{3})[a-z]* (\d\d?)(?:st|nd|rd|th)?,? (?:(\d{4}),? )?(?:at )?)?"
    r"(\d\d?)(?::(\d\d))?\s?([ap]m)(?: \(([\w/+-]+)\))?"
)
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_SECONDS = {"ms": 0.001, "mil": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}


def _search(pattern: str, text: str) -> re.Match[str] | None:
    """Compiled on first use, since all of them would add 3 ms to every start."""
    return re.search(pattern, text, re.IGNORECASE)


def status_in(text: str) -> int | None:
    """The HTTP status that an error's text mentions. A port, or a number in an address, is none."""
    match = _search(_STATUS, re.sub(_URL, "HTTP", text[:LONGEST_DETAIL]))
    return int(match[1]) if match else None


def after(seconds: float) -> datetime:
    return datetime.now(UTC) + timedelta(seconds=min(seconds, 366 * 86400))


def reset_in(text: str) -> datetime | None:
    """The moment meant by words such as "try again in 2h 5m" or "try again at 6:40 AM"."""
    if not (match := _search(_WAIT, text)):
        return _on_the_clock(text)
    parts = re.findall(r"([\d.]+) ?(ms|mil|[smhd])", match[1].lower())
    return after(sum(float(number) * _SECONDS[unit] for number, unit in parts)) if parts else None


def _on_the_clock(text: str) -> datetime | None:
    """Agents print the machine's own time unless they name a zone, and leave out as much of the date as they can."""
    if not (match := _search(_CLOCK, text)):
        return None
    from zoneinfo import ZoneInfo

    month, day, year, hour, minute, half, zone = match.groups()
    try:
        now = datetime.now(ZoneInfo(zone) if zone else None).replace(second=0, microsecond=0)
        moment = now.replace(hour=int(hour) % 12 + 12 * (half.lower() == "pm"), minute=int(minute or 0))
        if month:
            moment = moment.replace(year=int(year or now.year), month=_MONTHS.index(month.lower()) + 1, day=int(day))
        if moment < now and not year:
            moment = moment.replace(year=now.year + 1) if month else moment + timedelta(days=1)
        return moment.astimezone(UTC)
    except (ValueError, LookupError, OSError, OverflowError):  # No such date, or no such zone.
        return None


def wait_in(text: str) -> float | None:
    """The same, in seconds from now."""
    return float(round((reset - datetime.now(UTC)).total_seconds())) if (reset := reset_in(text)) else None


def classify(name: str, login: str, detail: str, status: int | None, reset_at: datetime | None) -> TackroomError:
    """`login` is the command that logs in. Without a `status`, the wording decides."""
    detail = " ".join(detail[:LONGEST_DETAIL].split()).rstrip(".")
    status = (status if isinstance(status, int) else None) or status_in(detail)  # It comes straight from the agent.
    if status in (None, 400, 413) and _search(_OVERFLOW, detail):
        remedy = "Send less, start a new session, or choose a model with a larger context"
        return ContextOverflow(f"{name}'s context is full: {detail}. {remedy}.", status=status)
    if status in (None, 400, 403) and _search(_NO_ACCESS, detail):
        return ModelError(f"{name} may not use that model: {detail}. Choose another, or get access.", status=status)
    if status in (402, 429) or (status in (None, 400, 403) and _search(_LIMIT, detail)):
        reset_at = reset_at or reset_in(detail)
        when = f"after {reset_at:%Y-%m-%d %H:%M:%S %Z}" if reset_at else "later"
        return RateLimited(
            f"{name} is rate limited: {detail}. Try again {when}, or use another agent.", reset_at=reset_at
        )
    if status in (401, 403) or (status in (None, 400) and _search(_LOGIN, detail)):
        remedy = f"Run `{login}`" if login else "Log in to it"
        return NotAuthenticated(f"{name} is not logged in: {detail}. {remedy}, or check its API key.")
    if status is None and _search(_OVERLOADED, detail):
        status = 503  # In a stream, the error comes after the status 200.
    elif status is None and _search(_BROKEN, detail):
        status = 502  # What a gateway would have said, and as worth another agent's try.
    remedy = "Try again, or use another agent" if (status or 0) >= 500 else "Check the model's name, or try again"
    return ModelError(f"{name}'s model call failed: {detail}. {remedy}.", status=status)
