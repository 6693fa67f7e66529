"""How many of a worker's jobs may build at once."""

import asyncio


class Room:
    """A job that is `aside` waits, merges what a person has approved, or clears up. It keeps no other out."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.aside: set[str] = set()
        self._inside: set[str] = set()
        self._places = asyncio.Semaphore(size)

    async def enter(self, job: str) -> None:
        self.aside.discard(job)
        if job not in self._inside:
            await self._places.acquire()
            self._inside.add(job)

    def step_aside(self, job: str) -> None:
        self.aside.add(job)
        if job in self._inside:
            self._inside.remove(job)
            self._places.release()
