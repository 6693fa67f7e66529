"""An event loop on a thread of its own, so that sync code can use ours even where a loop is running (Jupyter)."""

import asyncio
import contextlib
import os
import threading
from collections.abc import Awaitable, Callable
from typing import Self, TypeVar

from .._errors import AgentExited, InvalidInput

T = TypeVar("T")


class Portal:
    _open = False
    _pid: int | None = None

    def __enter__(self) -> Self:
        self._stop, self._pid = asyncio.Event(), os.getpid()
        self._calls: set[asyncio.Task[object]] = set()
        self._thread = threading.Thread(target=self._run, name="tackroom", daemon=True)
        try:
            # A loop takes three descriptors. If it gets only one, it keeps that until the collector has run.
            with open(os.devnull, "rb"), open(os.devnull, "rb"), open(os.devnull, "rb"):
                pass
            with contextlib.ExitStack() as undo:
                # Made on this thread, so that a failure reaches the caller.
                self._loop = undo.enter_context(contextlib.closing(asyncio.new_event_loop()))
                self._thread.start()
                undo.pop_all()
        except (OSError, RuntimeError) as error:  # No descriptor is left, or no thread.
            raise AgentExited(f"Cannot start an agent: {error}. Free some, or raise this process's limit.") from None
        self._open = True
        return self

    def __exit__(self, *_: object) -> None:
        self._open = False
        if not self.forked:
            self._loop.call_soon_threadsafe(self._stop.set)
            self._thread.join()

    @property
    def forked(self) -> bool:
        """A child of `fork` has our memory, but not our thread."""
        return self._pid not in (None, os.getpid())

    def _run(self) -> None:
        async def serve() -> None:
            await self._stop.wait()
            # A call that Ctrl-C interrupted may still be ending its agent.
            if self._calls:
                await asyncio.wait(self._calls)

        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(serve())

    def call(self, function: Callable[[], Awaitable[T]]) -> T:
        if self.forked:
            raise InvalidInput("This session belongs to the process that opened it. Open another after `fork`.")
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
