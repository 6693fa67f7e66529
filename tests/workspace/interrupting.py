"""A cancel at the worst moment."""

import asyncio
import os
import threading

import pytest


async def cancelled_as_it_writes(work, file, monkeypatch):
    """Run `work`, and cancel it once it has put `file` in place."""
    loop, replace, cancelled = asyncio.get_running_loop(), os.replace, threading.Event()

    def replacing(source, target):
        replace(source, target)
        if os.fsdecode(target) == str(file) and not cancelled.is_set():
            loop.call_soon_threadsafe(lambda: (task.cancel(), cancelled.set()))
            cancelled.wait()

    monkeypatch.setattr(os, "replace", replacing)
    task = asyncio.ensure_future(work)
    with pytest.raises(asyncio.CancelledError):
        await task
