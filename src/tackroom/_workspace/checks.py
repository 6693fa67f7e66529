"""Running checks, under the guardian and a time limit."""

import asyncio
import os
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from typing import Protocol

from msgspec import Struct

from .._process.process import Process
from .._process.secrets import Secrets
from .._tracing import LONGEST_CONTENT, Span

#: How much of the end of a check's output is kept, in bytes.
KEPT_OUTPUT = 100_000


class Check(Struct, frozen=True):
    """One command's run. It has no exit code if it ran out of time."""

    command: str
    exit_code: int | None
    output: str
    duration: float
    #: The files under test that it changed. What it passed is then not what it was given.
    rewrote: list[str]

    @property
    def passed(self) -> bool:
        return self.exit_code == 0 and not self.rewrote


class Confined(Protocol):
    """A sandbox, as far as checks need to know it."""

    def shell(self, name: str) -> Path: ...

    async def clear(self) -> None: ...


async def run_checks(
    commands: Sequence[str],
    folder: Path,
    *,
    timeout: float,
    env: Mapping[str, str],
    on_check: Callable[[Check], Awaitable[object]],
    rewritten: Callable[[], Awaitable[list[str]]] | None = None,
    sandbox: Confined | None = None,
) -> Check | None:
    """Run the commands in order until one fails, and return that one.

    `rewritten` lists the files under test that are no longer as they were before the first command.
    """
    for position, command in enumerate(commands, 1):
        with Span("check", {"tackroom.check.position": position}) as span:
            started = time.monotonic()
            exit_code, output = await _run(command, folder, timeout, env, sandbox)
            duration = time.monotonic() - started
            check = Check(command, exit_code, output, duration, await rewritten() if rewritten else [])
            _describe(span, check, env)
        await on_check(check)
        if not check.passed:
            return check
    return None


def _describe(span: Span, check: Check, env: Mapping[str, str]) -> None:
    span.set({"process.exit.code": check.exit_code})
    if not check.passed:
        span.fail("timeout" if check.exit_code is None else "check_failed")
    if span.takes_content:
        secrets = Secrets()
        secrets.add_named(os.environ)
        secrets.add_named(env)
        command, output = secrets.mask(check.command), secrets.mask(check.output)[-LONGEST_CONTENT:]
        span.set({"tackroom.check.command": command, "tackroom.check.output": output})


async def _run(
    command: str, folder: Path, seconds: float, env: Mapping[str, str], sandbox: Confined | None
) -> tuple[int | None, str]:
    tail = bytearray()

    def keep(data: bytes) -> None:
        tail.extend(data)
        del tail[:-KEPT_OUTPUT]

    sh = str(sandbox.shell("sh")) if sandbox else "/bin/sh"
    shell = [os.environ["COMSPEC"], "/c", command] if os.name == "nt" else [sh, "-c", f"exec 2>&1; {command}"]
    process = Process(keep)
    try:
        await process.start(shell, cwd=folder, env=env)
        process.close_stdin()
        ended, _ = await asyncio.wait([process.ended], timeout=seconds)
    finally:
        process.kill()
        await process.stop()
    if sandbox:
        await sandbox.clear()
    if process.failure:
        raise process.failure
    return process.exit_code if ended else None, tail.decode(errors="replace") + process.stderr
