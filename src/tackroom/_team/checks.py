"""Running the team's checks, under the guardian and a time limit."""

import asyncio
import os
import time
from pathlib import Path

from .._process.process import Process
from ..board._ledger import Desk
from ..board._limits import MAX_TEXT
from . import prompts
from .config import Team
from .git import environment


async def run_checks(team: Team, desk: Desk, folder: Path, commit: str, *, merged: bool) -> str | None:
    """Run and record each check until one fails, and return what to tell the builder about that one."""
    for command in team.checks:
        started = time.monotonic()
        exit_code, output = await _run(command, folder, team.check_timeout)
        duration = time.monotonic() - started
        await asyncio.to_thread(desk.record_check, commit, merged, command, exit_code, output, duration)
        if exit_code != 0:
            return prompts.failed_check(command, exit_code, output, merged)
    return None


async def _run(command: str, folder: Path, seconds: float) -> tuple[int | None, str]:
    tail = bytearray()

    def keep(data: bytes) -> None:
        tail.extend(data)
        del tail[:-MAX_TEXT]

    shell = [os.environ["COMSPEC"], "/c", command] if os.name == "nt" else ["/bin/sh", "-c", f"exec 2>&1; {command}"]
    process = Process(keep)
    try:
        await process.start(shell, cwd=folder, env=environment())
        process.close_stdin()
        ended, _ = await asyncio.wait([process.ended], timeout=seconds)
    finally:
        process.kill()
        await process.stop()
    if process.failure:
        raise process.failure
    return process.exit_code if ended else None, tail.decode(errors="replace") + process.stderr
