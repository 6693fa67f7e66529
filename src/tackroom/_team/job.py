"""One worker's attempt at one task. Any stage may be run again after a crash, so each starts from what it finds."""

import asyncio
import contextlib
import itertools
import logging
from collections.abc import AsyncIterator

from .._errors import TackroomError
from ..board import Attempt, BoardError, Task
from ..board._ledger import Desk
from . import prompts, workplace
from .checks import run_checks
from .config import CHECKS
from .conversation import Conversation, is_set_within
from .crew import Crew, TeamBudgetSpent
from .flow import Progress, Stage
from .git import GitError
from .review import review
from .transcript import briefing
from .worktree import Worktree

log = logging.getLogger("tackroom")

OVER: Progress = {"over": True}
_CHECKPOINT_SECONDS = 2


class Job:
    worktree: Worktree
    _builder: Conversation

    def __init__(self, crew: Crew, attempt: Attempt) -> None:
        self.attempt = attempt
        self._crew, self._repository = crew, crew.repository
        self._desk = Desk(crew.ledger, attempt.member, attempt)
        builders = crew.team.seats("build")
        # A worker whose file names other members can still take a task over.
        self._seat = next((seat for seat in builders if seat.name == attempt.member), builders[0])
        self._is_set_up = self._knows_task = False
        self._stuck: str | None = None
        self._last_words = ""

    async def run(self, stage: Stage, progress: Progress) -> Progress:
        try:
            if not self._is_set_up:
                await self._set_up()
            stages = {"build": self._build, "check": self._check, "review": self._review, "merge": self._merge}
            return await stages.get(stage, self._out_of_rounds)(progress)
        except BoardError as error:
            if error.rule in ("stale_attempt", "unavailable"):
                raise
            return await self._fail(str(error))
        except TeamBudgetSpent:
            return await self._end("excused")
        except TackroomError as error:
            return await (
                self._end("excused") if await self._crew.excuse(self._seat, error) else self._fail(str(error))
            )
        except OSError as error:
            return await self._fail(str(error))
        except Exception as error:  # a fault of ours, which this task may be the only one to meet
            log.exception("task #%d failed unexpectedly", self.attempt.task_id)
            return await self._fail(repr(error))

    async def close(self) -> None:
        if self._is_set_up:
            await self._builder.aclose()

    async def _set_up(self) -> None:
        def give_up(reason: str) -> str:
            """Report that your task cannot be done, and why. Use it only when no amount of work would finish it."""
            self._stuck = reason
            return "A person will see it. End your turn now."

        self.worktree, session_id = await workplace.set_up(self._crew, self.attempt)
        place = {"branch": self.worktree.branch, "worktree": str(self.worktree.path), "session_id": session_id}
        await asyncio.to_thread(self._desk.note, **place)
        self._builder = Conversation(self._crew, self._seat, self._desk, self.worktree.path, [give_up])
        self._builder.resume = session_id
        self._is_set_up = True
        if self.attempt.number > 1:
            entries = await asyncio.to_thread(self._crew.board.transcript, self.attempt.task_id)
            tip = await self._repository.tip()
            changed = await self._repository.diff(tip, f"refs/heads/{self.worktree.branch}", "--name-only")
            self._builder.briefing = briefing(entries, changed.splitlines())

    async def _build(self, progress: Progress) -> Progress:
        task, name = await self._task(), self.attempt.member
        if task.column == "review":
            await asyncio.to_thread(self._desk.member.move, task.id, "in_progress")
        await self._stage("building")
        if progress.get("update"):
            await self.worktree.merge(await self._repository.tip(), name)
        prompt = progress.get("feedback", "")
        if not self._knows_task:
            comments = await asyncio.to_thread(self._crew.board.comments, task.id)
            prompt = f"{prompts.build(name, task, comments, self._crew.team.checks)}\n\n{prompt}".strip()
            self._knows_task = True
        message = f"{task.title}\n\nTask #{task.id}.\n"
        try:
            async with self._checkpoints(message):
                self._last_words = (await self._builder.say(prompt)).text
        except TackroomError:
            await self._builder.aclose()
            await self._save(message)
            raise
        commit = await self._save(message)
        if self._stuck is not None:
            return await self._end("gave_up", f"{name} gave up: {self._stuck}")
        tip = await self._repository.tip()
        if files := await self._repository.unresolved(tip, commit):
            return {"feedback": prompts.conflict(files)}
        # After an update, no difference is a fair result: the team's work may already do what this task asked.
        if await self._repository.contains(tip, commit):
            return {"feedback": prompts.NO_CHANGE}
        return {"commit": commit}

    async def _check(self, progress: Progress) -> Progress:
        commit = progress["commit"]
        await self._stage("checking")
        failure = await run_checks(self._crew.team, self._desk, self.worktree.path, commit, merged=False)
        await self.worktree.restore()
        if failure:
            return {"feedback": failure}
        diff = await self._repository.diff(await self._repository.tip(), commit)
        await asyncio.to_thread(self._desk.member.submit, self.attempt.task_id, commit=commit, diff=diff)
        return progress

    async def _review(self, progress: Progress) -> Progress:
        await self._stage("waiting for review")
        if self._crew.team.seats("review"):
            if problem := await review(self._crew, self.attempt, self.worktree):
                return await self._end("gave_up", problem)
        elif (task := await self._task()).column == "review" and not task.approved_by:
            judge = Desk(self._crew.ledger, CHECKS, self.attempt).member
            await asyncio.to_thread(judge.approve, task.id, "The team has no reviewer.", commit=progress["commit"])
        return await self._objection(progress["commit"]) or progress

    async def _merge(self, progress: Progress) -> Progress:
        commit, repository, worktree = progress["commit"], self._repository, self.worktree
        await self._stage("waiting to merge")
        while not await asyncio.to_thread(self._desk.hold, "merge", "merging"):
            await asyncio.sleep(0.1)
        task = await self._task()
        while not await repository.contains(tip := await repository.tip(), commit):
            await worktree.detach(tip)
            if conflicts := await worktree.merge(commit, self.attempt.member):
                await asyncio.to_thread(self._desk.record_conflict, conflicts)
                failure: str | None = prompts.conflict(conflicts)
            else:
                merged = await worktree.snapshot(f"Merge task #{task.id}: {task.title}\n", self.attempt.member)
                await worktree.detach(merged)
                failure = await run_checks(self._crew.team, self._desk, worktree.path, merged, merged=True)
            await worktree.restore()
            if failure:
                return {"feedback": failure, "update": True}
            await asyncio.to_thread(self._desk.hold, "merge", "merging")  # refused if the attempt has gone stale
            if objection := await self._objection(commit):
                return objection
            if await repository.advance(tip, merged):
                break
        await asyncio.to_thread(self._desk.member.move, task.id, "done")
        return OVER

    async def _objection(self, commit: str) -> Progress | None:
        """What stands in the way, unless this very commit is approved. A person may step in at any time."""
        task = await self._task()
        if task.approved_by and task.commit == commit:
            return None
        reviews = await asyncio.to_thread(self._crew.board.reviews, task.id)
        if reviews and reviews[-1].verdict == "changes_requested" and reviews[-1].commit == commit:
            return {"feedback": prompts.changes_requested(reviews[-1])}
        return {"feedback": "A person sent the task back to you. Read its comments, and look over your work."}

    async def _out_of_rounds(self, progress: Progress) -> Progress:
        reason = f"Still not right after {self._crew.team.rounds} rounds. {progress['feedback']}"
        if progress["feedback"] == prompts.NO_CHANGE and self._last_words:
            reason += f"\n{self.attempt.member} said: {self._last_words}"
        return await self._end("gave_up", reason)

    async def _fail(self, reason: str) -> Progress:
        attempts = await asyncio.to_thread(self._crew.board.attempts, self.attempt.task_id)
        since = itertools.takewhile(lambda each: each.outcome not in ("gave_up", "done"), reversed(attempts))
        failures = 1 + sum(each.outcome == "failed" for each in since)
        if failures >= self._crew.team.attempts:
            return await self._end("gave_up", f"Attempt {failures} of {self._crew.team.attempts} failed. {reason}")
        await asyncio.to_thread(self._desk.member.comment, self.attempt.task_id, f"The attempt failed. {reason}"[:5000])
        return await self._end("failed")

    async def _end(self, outcome: str, problem: str | None = None) -> Progress:
        await self.close()
        await asyncio.to_thread(self._desk.end, outcome, problem)
        return OVER

    async def _save(self, message: str) -> str:
        await self._stage("building")  # refused if the attempt has gone stale, which must then push nothing
        commit = await self.worktree.commit(message, self.attempt.member)
        await self._repository.publish(self.worktree.branch, commit)
        return commit

    @contextlib.asynccontextmanager
    async def _checkpoints(self, message: str) -> AsyncIterator[None]:
        """Push the work of a running turn now and then, so that another machine can take it over."""
        ended, acted = asyncio.Event(), self._builder.acted

        async def keep_pushing() -> None:
            while self._repository.remote and not await is_set_within(ended, _CHECKPOINT_SECONDS):
                if acted.is_set():
                    acted.clear()
                    try:
                        commit = await self.worktree.snapshot(message, self.attempt.member)
                        await self._repository.publish(self.worktree.branch, commit)
                    except GitError as error:
                        log.warning("could not push task #%d's work so far: %s", self.attempt.task_id, error)
                        acted.set()

        pusher = asyncio.create_task(keep_pushing())
        try:
            yield
        except asyncio.CancelledError:
            pusher.cancel()
            raise
        finally:
            ended.set()
            await asyncio.wait([pusher])

    async def _stage(self, stage: str) -> None:
        await asyncio.to_thread(self._desk.note, stage=stage, holds=None)

    async def _task(self) -> Task:
        return await asyncio.to_thread(self._crew.board.task, self.attempt.task_id)
