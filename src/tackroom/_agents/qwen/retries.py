"""Qwen 0.24 retries a model call in silence, for hours if the server says so. Its session file shows each failure."""

import asyncio
import contextlib
import glob
import time
from pathlib import Path

import msgspec
from msgspec import Struct

from ..._driver import failures
from ..._driver.driver import Drift, Driver
from ..._driver.sink import Sink
from ..._events import Retry
from .launch import runtime_folder

POLL = 0.5
#: The file does not hold the server's Retry-After. This many seconds with no new attempt show that it was long.
LONGEST_WAIT = 45.0


class _Failure(Struct):
    error_message: str
    status_code: int | None = None


class _Payload(Struct, rename="camel"):
    ui_event: _Failure


class _Record(Struct, rename="camel"):
    system_payload: _Payload


def _session_file(driver: Driver) -> Path | None:
    name = glob.escape(f"{driver.session_id}.jsonl")
    return next(runtime_folder(driver.setup.env).glob(f"projects/*/chats/{name}"), None)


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
        with contextlib.suppress(Drift):
            error = msgspec.json.decode(line, type=_Record).system_payload.ui_event
            reason, status = error.error_message, error.status_code
            if status is None or status == 429 or status >= 500:
                return Retry(reason, attempt, failures.wait_in(reason), status)
    return None
