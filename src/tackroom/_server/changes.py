"""Tells open pages that something has changed. What it was, each page finds out by asking for its parts."""

import asyncio
import contextlib
import json
import logging
from collections.abc import AsyncIterator, Awaitable, Callable

log = logging.getLogger("tackroom")

#: The topic that every page follows.
EVERYTHING = ""
#: Seconds between looks at what other processes write.
POLL = 0.25
#: Seconds between signs of life, by whose absence a page knows that its network is cut.
BEAT = 3.0
#: Seconds for which changes are gathered into one message.
GATHER = 0.04


class Changes:
    """It also tells whenever `probe` gives another value. While no page is open, it looks at nothing."""

    def __init__(self, probe: Callable[[], Awaitable[object]]) -> None:
        self._probe = probe
        self._listeners: dict[asyncio.Event, set[str]] = {}
        self._looking: asyncio.Task[None] | None = None
        self._closed = False

    def tell(self, topic: str = EVERYTHING) -> None:
        for woken, topics in self._listeners.items():
            topics.add(topic)
            woken.set()

    async def stream(self) -> AsyncIterator[bytes]:
        """Server-sent events, each a list of topics."""
        woken, topics = asyncio.Event(), {EVERYTHING}
        self._listeners[woken] = topics
        if not self._looking or self._looking.done():
            self._looking = asyncio.create_task(self._look())
        try:
            while not self._closed:
                message = json.dumps(sorted(topics))
                topics.clear()
                woken.clear()
                yield f"data: {message}\n\n".encode()
                await asyncio.sleep(GATHER)
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(BEAT):
                        await woken.wait()
        finally:
            del self._listeners[woken]

    async def close(self) -> None:
        self._closed = True
        self.tell()
        if self._looking:
            await self._looking

    async def _look(self) -> None:
        seen: object = object()
        while self._listeners and not self._closed:
            try:
                value = await self._probe()
            except Exception as error:  # Such as a database that is away. The page says so when it asks.
                log.debug("cannot look for changes: %s", error)
                value = None
            if value != seen:
                seen = value
                self.tell()
            await asyncio.sleep(POLL)
