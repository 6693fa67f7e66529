"""A worker: it holds a lease, starts ready tasks, takes over those of dead workers, and ends the run."""

import asyncio
import contextlib
import logging
import os
import socket
import time
import uuid
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from msgspec import Struct

from .._errors import InvalidInput, TackroomError
from .._workspace.git import GitError
from .._workspace.repository import Repository
from ..board import Attempt, Board, BoardError, Profile, Run
from ..board._ledger import Ledger, WorkLog
from ..board._liveness import has_exited
from . import durable, workplace
from .config import Team
from .context import WorkerContext
from .furnishing import check_copy
from .jobs import Jobs
from .member_options import check_members, require_sandbox
from .planning import plan
from .summary import summarise

log = logging.getLogger("tackroom")

_POLL_SECONDS = 0.05
_SWEEP_SECONDS = 1.0
#: How often in a row to wait for a board that is out of reach, and how long it must work to count as back.
_RECONNECTIONS, _STEADY_SECONDS = 5, 60


class LeaseLost(Exception):
    """The other workers have given this one up, or may have."""


class Ending(Struct):
    """How a worker's part in a run ended."""

    run: Run
    #: What stopped this worker from doing more, if it was not the tasks themselves.
    cause: TackroomError | None = None


def work(
    team: Team,
    board: Board,
    cwd: Path,
    *,
    lead: bool,
    goal: str | None = None,
    on_run: Callable[[Run], object] = lambda run: None,
    run_async: Callable[[Coroutine[Any, Any, Ending]], Ending] = asyncio.run,
) -> Ending:
    """Start a run if `lead`, or else wait for one, and work until it ends. Interrupted, it leaves all resumable."""
    check_members(team, cwd)
    if goal is not None and not team.with_role("plan"):
        raise InvalidInput('A goal needs a planner. Add [members.planner], with role = "plan".')
    run_id, outage = None, 0
    while True:  # whenever its agents have had to stop, it joins again as a new worker
        worker, began = _Worker(team, board, run_id, on_run), time.monotonic()
        try:
            return run_async(worker.serve(cwd, lead and run_id is None, goal))
        except LeaseLost:
            pass
        except BoardError as error:
            outage = 1 if time.monotonic() - began > _STEADY_SECONDS else outage + 1
            if error.rule != "unavailable" or worker.run_id is None or outage > _RECONNECTIONS:
                raise
            log.warning("%s Trying again.", error.reason.rstrip(".") + ".")
            time.sleep(2**outage)
        run_id = worker.run_id


class _Worker:
    """Holds a lease on the board, and claims tasks for its members until the run is over."""

    _context: WorkerContext

    def __init__(self, team: Team, board: Board, run_id: int | None, on_run: Callable[[Run], object]) -> None:
        self.run_id = run_id
        self._team, self._board, self._on_run = team, board, on_run
        self._ledger = Ledger(board, uuid.uuid4().hex[:12])

    async def serve(self, cwd: Path, lead: bool, goal: str | None) -> Ending:
        team, ledger = self._team, self._ledger
        await require_sandbox(team, cwd)
        repository = await Repository.open(cwd, team.branch, team.remote, ledger.database.uid)
        await check_copy(repository.git.folder, team.copy)
        self._context = WorkerContext(team, ledger, repository)
        members = [Profile(member.name, member.role, member.agent_names, None) for member in team.members]
        ledger.join(socket.gethostname(), os.getpid(), team.lease, members)
        lease = asyncio.create_task(self._keep_lease())
        duty = asyncio.create_task(self._do_duty(lead, goal))
        for_good, failure = True, None
        try:
            await asyncio.wait([lease, duty], return_when=asyncio.FIRST_COMPLETED)
            if duty.done() and (error := duty.exception()):
                failure = f"Its worker failed. {error}"
            rule = getattr(duty.exception(), "rule", None) if duty.done() else "stale_attempt"
            for_good = rule not in ("stale_attempt", "unavailable")
            if rule == "stale_attempt":
                raise LeaseLost
            return duty.result()
        finally:
            duty.cancel()
            lease.cancel()
            await asyncio.gather(duty, lease, return_exceptions=True)
            with contextlib.suppress(BoardError):
                ledger.leave(for_good=for_good, failure=failure)

    async def _keep_lease(self) -> None:
        """Returns when the lease is lost. It gives up on a silent board before the others can give up on it."""
        seconds, loop = self._team.lease, asyncio.get_running_loop()
        # A pool of its own: DBOS shuts the loop's down, and other calls must not hold a renewal up.
        pool = ThreadPoolExecutor(1)
        with contextlib.suppress(TimeoutError), contextlib.ExitStack() as stack:
            stack.callback(pool.shutdown, wait=False)
            while True:
                await asyncio.sleep(seconds / 4)
                async with asyncio.timeout(seconds * 2 / 3):
                    while True:
                        with contextlib.suppress(BoardError):
                            if not await loop.run_in_executor(pool, self._ledger.renew, seconds):
                                return
                            break
                        await asyncio.sleep(0.5)

    async def _do_duty(self, lead: bool, goal: str | None) -> Ending:
        context = self._context
        run = await (self._start_run(goal) if lead else self._join_run())
        self.run_id = context.run_id = run.id
        self._on_run(run)
        jobs = Jobs(context)
        async with durable.launched(self._ledger, self._team.rounds, jobs.run_stage) as workflows:
            try:
                if lead and goal is not None:
                    await self._plan(goal)
                run = await self._dispatch(jobs, workflows)
            finally:
                await jobs.stop()
            await workplace.clear_up_all(context)
            with contextlib.suppress(GitError):
                await context.repository.mirror()
        return Ending(run, context.over_budget() or next(iter(context.benched.values()), None))

    async def _start_run(self, goal: str | None) -> Run:
        repository = self._context.repository
        await asyncio.to_thread(self._abandoned)
        if await asyncio.to_thread(self._ledger.run) is None or len(await asyncio.to_thread(self._board.workers)) == 1:
            await repository.start_branch()
        names = [member.name for member in self._team.members]
        return await asyncio.to_thread(self._ledger.start_run, goal, repository.branch, repository.checkout, names)

    async def _join_run(self) -> Run:
        repository = self._context.repository
        while (run := await asyncio.to_thread(self._ledger.run, self.run_id)) is None:
            await asyncio.sleep(0.5)
        if (run.branch, run.checkout) != (repository.branch, repository.checkout):
            where = f"in {run.checkout}" if run.checkout else "on a remote"
            raise InvalidInput(
                f"Run {run.id} merges into {run.branch} {where}, and this worker would not. Give every worker the same "
                "`branch`, and unless they share one repository, a `remote`."
            )
        return run

    async def _plan(self, goal: str) -> None:
        try:
            await plan(self._context, goal)
        except TackroomError as error:
            await asyncio.to_thread(self._ledger.update_run, self.run_id, "incomplete", f"Planning failed. {error}")
            raise

    async def _dispatch(self, jobs: Jobs, workflows: durable.Workflows) -> Run:
        seen, next_sweep = None, 0.0
        while True:
            if jobs.failure:
                raise jobs.failure
            if sweep := time.monotonic() >= next_sweep:
                next_sweep = time.monotonic() + _SWEEP_SECONDS
                for attempt in await asyncio.to_thread(self._abandoned):
                    if not await workflows.revive(attempt):
                        await asyncio.to_thread(self._put_back, attempt)
            state = await asyncio.to_thread(self._board.cursor), jobs.room, len(jobs.held)
            if sweep or state != seen:
                seen = state
                await jobs.interrupt_stale()
                for attempt in await asyncio.to_thread(self._claim, jobs.room):
                    jobs.held[str(attempt.job)] = None
                    await workflows.start(attempt)
                if not jobs.held and (run := await asyncio.to_thread(self._end_if_idle)):
                    return run
            await asyncio.sleep(_POLL_SECONDS)

    def _abandoned(self) -> list[Attempt]:
        return self._ledger.abandoned([worker.id for worker in self._board.workers() if has_exited(worker)])

    def _put_back(self, abandoned: Attempt) -> None:
        with self._board.atomic():
            if attempt := self._ledger.take(abandoned.task_id, str(abandoned.job)):
                WorkLog(self._ledger, attempt.member, attempt).end("released")

    def _claim(self, room: int) -> list[Attempt]:
        claimed: list[Attempt] = []
        if room > 0 and (run := self._ledger.run(self.run_id)) and run.status == "running":
            busy = self._ledger.busy()
            for member in [] if self._context.over_budget() else self._context.awake("build"):
                wanted = len(claimed) < room and member.name not in busy and self._ledger.has_ready_task(member.name)
                if wanted and (attempt := self._ledger.claim(member.name)):
                    claimed.append(attempt)
        return claimed

    def _end_if_idle(self) -> Run | None:
        """The run, once this worker has no more part in it. It ends the run if nothing can progress."""
        context, ledger = self._context, self._ledger
        with self._board.atomic():
            run = ledger.run(self.run_id)
            assert run
            if run.status != "running":
                return run if run.ended_at else None
            if not context.usable("build") and len(self._board.workers()) > 1:
                return run  # the others may have the agents that this machine lacks
            if any(attempt.worker for attempt in self._board.attempts()):
                return None
            if not context.over_budget() and any(
                ledger.has_ready_task(member.name) for member in context.usable("build")
            ):
                return None
            is_done, summary = summarise(context)
            ledger.update_run(run.id, "done" if is_done else "incomplete", summary)
            return ledger.run(run.id)
