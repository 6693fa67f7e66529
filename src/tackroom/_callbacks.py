"""Calls a function of the caller's, sync or async, without blocking the event loop."""

import asyncio
import concurrent.futures
import contextvars
import inspect
import threading
from collections.abc import Callable
from typing import Any


async def call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """A sync function gets a daemon thread: one that waits in `input()` must not keep the program from ending."""
    if inspect.iscoroutinefunction(function):
        return await function(*args, **kwargs)
    outcome: concurrent.futures.Future[Any] = concurrent.futures.Future()

    def work() -> None:
        if outcome.set_running_or_notify_cancel():
            try:
                outcome.set_result(function(*args, **kwargs))
            except StopIteration as error:  # An asyncio future cannot carry this one.
                outcome.set_exception(RuntimeError(repr(error)))
            except BaseException as error:
                outcome.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=(work,), daemon=True).start()
    result = await asyncio.wrap_future(outcome)
    return await result if inspect.isawaitable(result) else result
