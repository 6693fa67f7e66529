"""Qwen 0.24 retries a model call in silence, for hours if the server says so. Its session file shows each failure."""

import asyncio
import contextlib
import time
from pathlib import Path

import msgspec

from ..._driver import failures, homes
from ..._driver.driver import DRIFT, Driver
from ..._driver.sink import Sink
from ..._events import Retry

POLL = 0.5
#: The file does not hold the server's Retry-After. This many seconds with no new attempt show that it was long.
LONGEST_WAIT = 45.0


def _session_file(driver: Driver) -> Path | None:
    env = driver.setup.env
    root = Path(env.get("QWEN_RUNTIME_DIR") or env.get("QWEN_HOME") or homes.user_home(env) / ".qwen").expanduser()
    return next(root.glob(f"projects/*/chats/{driver.session_id}.jsonl"), None)


async def report_retries(driver: Driver, turn: Sink) -> None:
    """Runs for as long as `turn` does."""
    file = _session_file(driver)
    offset, attempts = file.stat().st_size if file else 0, 0
    limit: tuple[str, float] | None = None
    while turn.running:
        await asyncio.sleep(POLL)
        lines: list[bytes] = []
        with contextlib.suppress(OSError):
            if file := file or _session_file(driver):
                with file.open("rb") as reading:
                    reading.seek(offset)
                    lines = [line for line in reading if line.endswith(b"\n")]
        for line in lines:
            offset, limit = offset + len(line), None
            if retry := _retry(line, attempts + 1):
                attempts += 1
                limit = (retry.reason, time.monotonic()) if retry.status == 429 else None
                turn.emit(retry)
        if limit and time.monotonic() - limit[1] > LONGEST_WAIT:
            turn.abort(driver.failure(limit[0], 429))


def _retry(line: bytes, attempt: int) -> Retry | None:
    if b'"qwen-code.api_error"' in line:
        with contextlib.suppress(*DRIFT):
            error = msgspec.json.decode(line)["systemPayload"]["uiEvent"]
            reason, status = str(error["error_message"]), error.get("status_code")
            if status is None or status == 429 or status >= 500:
                return Retry(reason, attempt, failures.wait_in(reason), status)
    return None
