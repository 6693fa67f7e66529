"""Runs a command's coroutine so that Ctrl-C, SIGTERM and a closed terminal all end it cleanly."""

import asyncio
import contextlib
import os
import signal
import threading
from collections.abc import Callable, Coroutine, Iterator
from typing import Any, TypeVar

import click

T = TypeVar("T")

#: Seconds for cleaning up after a signal, and after a second one. Then we exit, and each guardian ends its agent.
PATIENCE, HURRY = 30.0, 1.0

_gentle: list[Callable[[], object]] = []


@contextlib.contextmanager
def first_ctrl_c(handler: Callable[[], object]) -> Iterator[None]:
    """Within the block, the first Ctrl-C only calls `handler`. A second stops the command at once."""
    calls = 0

    def once() -> bool:
        nonlocal calls
        calls += 1
        if calls == 1:
            asyncio.get_running_loop().call_soon_threadsafe(handler)
        return calls == 1

    _gentle.append(once)
    try:
        yield
    finally:
        _gentle.remove(once)


def run_async(main: Coroutine[Any, Any, T]) -> T:
    """`asyncio.run`, where a signal cancels `main`, and the command exits with 128 plus its number."""
    received: list[int] = []

    async def guarded() -> T:
        loop, task = asyncio.get_running_loop(), asyncio.current_task()
        assert task

        # Not the loop's own signal handling, which would never run while a write to a full pipe blocks the loop.
        def stop(number: int, _: object) -> None:
            second_ctrl_c = number == signal.SIGINT and bool(_gentle)
            if second_ctrl_c and _gentle[-1]():
                return
            received.append(number)
            deadline = HURRY if second_ctrl_c or len(received) > 1 else PATIENCE
            timer = threading.Timer(deadline, os._exit, [128 + received[0]])
            timer.daemon = True
            timer.start()
            if not loop.is_closed():
                loop.call_soon_threadsafe(task.cancel)

        for number in before:
            signal.signal(number, stop)
        return await main

    numbers = [signal.SIGINT, signal.SIGTERM]
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # `nohup` ignores it.
        numbers.append(signal.SIGHUP)
    before = {number: signal.getsignal(number) for number in numbers}
    try:
        return asyncio.run(guarded())
    except (asyncio.CancelledError, OSError):  # After a hangup, writing to the terminal fails too.
        if not received:
            raise
        raise click.exceptions.Exit(128 + received[0]) from None
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
