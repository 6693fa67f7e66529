"""What Codex tells of a failed model call, some of it only in words or in its log."""

import re
from datetime import UTC, datetime

from ..._driver.driver import Json

#: The RUST_LOG directive under which it logs how long it waits before a retry. The protocol leaves that out.
RETRY_LOG = "codex_core::responses_retry=warn"

_STATUSES = {"unauthorized": 401, "rateLimitExceeded": 429, "usageLimitExceeded": 429, "internalServerError": 500}
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_DELAY = re.compile(r"(?:delay=|\d in )(\d+(?:\.\d+)?)([nµm]?)s")
_UNITS = {"": 1, "m": 1e-3, "µ": 1e-6, "n": 1e-9}
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_MOMENT = re.compile(rf"again at (?:({'|'.join(_MONTHS)}) (\d\d?)\w\w, (\d{{4}}) )?(\d\d?):(\d\d) ([AP])M")


def status(error: Json) -> int | None:
    info = error.get("codexErrorInfo")
    if "high demand" in str(error.get("additionalDetails")):  # Its words for a 500 that it retries.
        return 500
    if isinstance(info, dict):
        return next((detail.get("httpStatusCode") for detail in info.values() if isinstance(detail, dict)), None)
    return 429 if str(info).endswith("SpendLimitExceeded") else _STATUSES.get(str(info))


def last_retry(log: str) -> tuple[str, float] | None:
    """The latest line about a retry, which starts with its time, and the delay in it."""
    for line in reversed(_COLOUR.sub("", log).splitlines()):
        if "responses_retry" in line and (match := _DELAY.search(line)):
            return line, float(match[1]) * _UNITS[match[2]]
    return None


def spent_until(limits: Json) -> datetime | None:
    windows = (limits.get(key) or {} for key in ("primary", "secondary"))
    resets = [window["resetsAt"] for window in windows if window.get("resetsAt") and window["usedPercent"] >= 100]
    return datetime.fromtimestamp(max(resets), UTC) if resets else None


def reset_at(message: str) -> datetime | None:
    """A usage limit's end is given in local time, to the minute, and without the date if that is today's."""
    if not (match := _MOMENT.search(message)):
        return None
    month, day, year, hour, minute, half = match.groups()
    date = datetime(int(year), _MONTHS.index(month) + 1, int(day)) if month else datetime.now()
    moment = date.replace(hour=int(hour) % 12 + 12 * (half == "P"), minute=int(minute), second=59, microsecond=0)
    return moment.astimezone(UTC)
