"""What Codex tells of a failed model call, some of it only in words or in its log."""

import asyncio
import re

from msgspec import convert
from msgspec.structs import replace

from ..._driver.driver import Drift, Driver
from ..._events import Retry
from . import wire

#: The RUST_LOG directive under which it logs how long it waits before a retry. Its messages leave that out.
RETRY_LOG = "codex_core::responses_retry=warn"
#: It takes the limit on output tokens for an error, with these words.
OUT_OF_TOKENS = "reason: max_output_tokens"

#: Seconds that a retry is held back for its line in the log, which comes through another pipe.
_LOG_LAG = 0.1
_STATUSES = {
    "unauthorized": 401,
    "rateLimitExceeded": 429,
    "usageLimitExceeded": 429,
    "internalServerError": 500,
    "serverOverloaded": 503,
}
_DELAY = re.compile(r"(?:delay=|\d in )(\d+(?:\.\d+)?)([nµm]?)s")
_UNITS = {"": 1, "m": 1e-3, "µ": 1e-6, "n": 1e-9}


def read_error(given: object) -> wire.Error:
    """A turn that failed does so whatever the shape of its error."""
    try:
        return convert(given, wire.Error)
    except Drift:
        return wire.Error(str(given or "the turn failed"))


def status(error: wire.Error) -> int | None:
    info = error.codex_error_info
    if "high demand" in (error.additional_details or ""):  # Its words for a 500 that it retries.
        return 500
    if isinstance(info, dict):
        codes = (detail.get("httpStatusCode") for detail in info.values() if isinstance(detail, dict))
        return next((code for code in codes if type(code) is int), None)
    return 429 if str(info).endswith("SpendLimitExceeded") else _STATUSES.get(str(info))


class Retries:
    """Reports each of Codex's retries, with the delay that it logs."""

    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._held: Retry | None = None
        self._reported_line = ""

    def add(self, message: str, reason: str, status: int | None) -> None:
        if status in (401, 403) and re.search(r"\bwss?://", reason):
            status = None  # This says nothing of the login yet: Codex goes on to try HTTPS.
        attempt = re.search(r"\b(\d{1,4})/\d", message)
        self.flush()
        self._held = Retry(self._driver.setup.secrets.mask(reason), int(attempt[1]) if attempt else None, None, status)
        asyncio.get_running_loop().call_later(_LOG_LAG, self.flush)

    def flush(self) -> None:
        """Call this before any later event."""
        retry, self._held = self._held, None
        if retry and self._driver.process:
            self._driver.turn.emit(replace(retry, delay=self._delay(self._driver.process.stderr)))

    def _delay(self, log: str) -> float | None:
        for line in reversed(log.splitlines()):
            if "responses_retry" in line and (match := _DELAY.search(line)):
                fresh, self._reported_line = line != self._reported_line, line  # Each starts with its time.
                return float(match[1]) * _UNITS[match[2]] if fresh else None
        return None
