"""The jobs that one worker holds, and running their stages so that they can be stopped at any moment."""

import asyncio
from typing import NoReturn

from ..board import Attempt, BoardError
from ..board._records import WAITING_FOR_A_PERSON, WAITING_FOR_ITS_BUILDER
from . import workplace
from .context import WorkerContext
from .flow import Progress, Stage
from .job import OVER, Job
from .room import Room


class Jobs:
    """The attempts that this worker is running, up to the team's `concurrency`."""

    def __init__(self, context: WorkerContext) -> None:
        self._context = context
        self._room = Room(context.team.concurrency or len(context.team.with_role("build")))
        #: Every job that is here or on its way, by id. None until it has room and an attempt.
        self.held: dict[str, Job | None] = {}
        self._closing: set[str] = set()
        self._running: dict[str, asyncio.Task[Progress]] = {}
        self._stopped = False
        #: What no job can go on after, such as a board that cannot be reached.
        self.failure: Exception | None = None

    @property
    def room(self) -> int:
        """How many more tasks it may start. One that only waits or clears up keeps no other waiting."""
        return self._room.size - len(self.held.keys() - self._room.aside)

    async def run_stage(self, task_id: int, job_id: str, stage: Stage, progress: Progress) -> Progress:
        """A workflow's step. When this worker cannot finish it, it never returns, and so stays to be taken over."""
        if self._stopped:
            await _never()
        work = self._running[job_id] = asyncio.create_task(self._run(task_id, job_id, stage, progress))
        await asyncio.wait([work])
        del self._running[job_id]
        error = None if work.cancelled() else work.exception()
        if self._stopped:
            await _never()
        if error is None and not work.cancelled():
            return work.result()
        try:
            if error and not (isinstance(error, BoardError) and error.rule == "stale_attempt"):
                raise error
            # Either a person has taken the task away, which ends the job, or our lease has lapsed, which must not.
            await asyncio.to_thread(self._context.ledger.check_lease)
        except Exception as failure:
            self.failure = failure
            await _never()
        return OVER

    async def interrupt_stale(self) -> None:
        """Stop the agents and checks of tasks that a person has moved away."""
        ours = [(job, self._running.get(job_id)) for job_id, job in self.held.items() if job]
        going = {_key(attempt) for attempt in await asyncio.to_thread(self._context.board.attempts)} if ours else set()
        for job, work in ours:
            is_stale = _key(job.attempt) not in going and job.attempt.job not in self._closing
            if work and is_stale and not work.cancelling():
                work.cancel()

    async def stop(self) -> None:
        self._stopped = True
        running = list(self._running.values())
        for work in running:
            work.cancel()
        await asyncio.gather(*running, return_exceptions=True)
        await asyncio.gather(*(job.close() for job in self.held.values() if job))

    async def _run(self, task_id: int, job_id: str, stage: Stage, progress: Progress) -> Progress:
        job = self.held.setdefault(job_id, None)
        if stage == "close":
            self._closing.add(job_id)
            self._room.step_aside(job_id)
            if job:
                await job.close()
            await workplace.clear_up(self._context, task_id)
            self._closing.remove(job_id)
            self._room.aside.remove(job_id)
            del self.held[job_id]
            return OVER
        if job is None:
            if await self._only_waits(task_id):
                self._room.step_aside(job_id)
            else:
                await self._room.enter(job_id)
            attempt = await asyncio.to_thread(self._context.ledger.take, task_id, job_id)
            if attempt is None:
                self._room.step_aside(job_id)
                return OVER
            job = self.held[job_id] = Job(self._context, attempt, self._room)
        return await job.run(stage, progress)

    async def _only_waits(self, task_id: int) -> bool:
        """Such a job gave up its room before its worker went, and needs none to be taken over."""
        attempts = await asyncio.to_thread(self._context.board.attempts, task_id)
        return attempts[-1].stage in (WAITING_FOR_A_PERSON, WAITING_FOR_ITS_BUILDER)


def _key(attempt: Attempt) -> tuple[int, int]:
    return attempt.task_id, attempt.number


async def _never() -> NoReturn:
    while True:
        await asyncio.sleep(3600)
