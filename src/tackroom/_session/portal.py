"""An event loop on a thread of its own, so that sync code can use ours even where a loop is running (Jupyter)."""

import asyncio
import threading
from collections.abc import Awaitable, Callable
from typing import Self, TypeVar

from .._errors import InvalidInput

T = TypeVar("T")


class Portal:
    _open = False

    def __enter__(self) -> Self:
        ready = threading.Event()

        async def serve() -> None:
            self._loop, self._stop = asyncio.get_running_loop(), asyncio.Event()
            ready.set()
            await self._stop.wait()
            # A call that Ctrl-C interrupted may still be ending its agent.
            if self._calls:
                await asyncio.wait(self._calls)

        self._calls: set[asyncio.Task[object]] = set()
        self._thread = threading.Thread(target=lambda: asyncio.run(serve()), name="tackroom", daemon=True)
        self._thread.start()
        ready.wait()
        self._open = True
        return self

    def __exit__(self, *_: object) -> None:
        self._open = False
        self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join()

    def call(self, function: Callable[[], Awaitable[T]]) -> T:
        if not self._open:
            raise InvalidInput("This session is closed, or not yet open. Use it inside its `with` block.")
        if threading.current_thread() is self._thread:
            raise RuntimeError("A sync session cannot be used from its own `on_event`, which would wait for itself.")

        async def tracked() -> T:
            if task := asyncio.current_task():
                self._calls.add(task)
                task.add_done_callback(self._calls.discard)
            return await function()

        outcome = asyncio.run_coroutine_threadsafe(tracked(), self._loop)
        try:
            return outcome.result()
        finally:
            outcome.cancel()
