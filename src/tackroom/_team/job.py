"""One worker's attempt at one task. Any stage may be run again after a crash, so each starts from what it finds."""

import asyncio
import contextlib
import itertools
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from pathlib import Path

from .._agents.confining import confined_checks, sandbox_for_checks
from .._errors import TackroomError
from .._permissions import unwrap
from .._sandbox.overlays import can_mount
from .._tracing import Span, workflow
from .._transcript import briefing
from .._workspace.checkouts import Conflict, clean_checkout, merge_commit
from .._workspace.checks import Check, run_checks
from .._workspace.environment import Environment
from .._workspace.git import GitError
from .._workspace.index import GITLINK
from .._workspace.submodules import MissingSubmodule
from .._workspace.worktree import Commit, Worktree
from ..board import Attempt, BoardError, Task
from ..board._ledger import WorkLog
from ..board._limits import MAX_TEXT, recorded
from ..board._records import WAITING_FOR_A_PERSON
from . import prompts, workplace
from .config import CHECKS
from .context import TeamBudgetSpent, WorkerContext
from .environment import environment
from .flow import Progress, Stage
from .furnishing import furnish
from .member_options import options_for_checks
from .member_session import MemberSession, is_set_within
from .review import Verdict, record, review
from .room import Room
from .transcript import as_entries

log = logging.getLogger("tackroom")

OVER: Progress = {"over": True}
_CHECKPOINT_SECONDS = 2
_POLL_SECONDS = 0.25


class Job:
    """One attempt at a task, which runs its stages one at a time."""

    worktree: Worktree
    _builder: MemberSession

    def __init__(self, context: WorkerContext, attempt: Attempt, room: Room) -> None:
        self.attempt, self._room = attempt, room
        self._context, self._repository = context, context.repository
        self._work_log = WorkLog(context.ledger, attempt.member, attempt)
        builders = context.team.with_role("build")
        # A worker whose file names other members can still take a task over.
        self._member = next((member for member in builders if member.name == attempt.member), builders[0])
        self._checkout = workplace.checkout_name(attempt)
        self._is_set_up = self._knows_task = False
        self._stuck: str | None = None
        self._last_words = ""
        self._span = workflow("task", {"tackroom.task.id": attempt.task_id, "tackroom.task.attempt": attempt.number})
        self._span.set({"tackroom.member": attempt.member})

    async def run(self, stage: Stage, progress: Progress) -> Progress:
        with Span(f"stage {stage}", {}, parent=self._span):
            return await self._run_stage(stage, progress)

    async def _run_stage(self, stage: Stage, progress: Progress) -> Progress:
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
                self._end("excused") if await self._context.excuse(self._member, error) else self._fail(str(error))
            )
        except OSError as error:
            return await self._fail(str(error))
        except Exception as error:  # a fault of ours, which this task may be the only one to meet
            log.exception("task #%d failed unexpectedly", self.attempt.task_id)
            return await self._fail(repr(error))

    async def close(self) -> None:
        try:
            await self._end_builder()
        finally:
            self._span.end()

    async def _end_builder(self) -> None:
        if self._is_set_up:
            await self._builder.aclose()

    async def _set_up(self) -> None:
        def give_up(reason: str) -> str:
            """Report that your task cannot be done, and why. Use it only when no amount of work would finish it."""
            self._stuck = reason
            return "A person will see it. End your turn now."

        self.worktree, session_id = await workplace.set_up(self._context, self.attempt)
        place = {"branch": self.worktree.branch, "worktree": str(self.worktree.path), "session_id": session_id}
        await asyncio.to_thread(self._work_log.note, **place)
        is_new = await self.worktree.is_new()
        earlier = [] if is_new else await self.worktree.leftovers()
        installed = await furnish(self._repository, self.worktree.path, self._context.team.copy)
        if is_new:
            await self._run_setup(installed)
        await self.worktree.note_given(installed.made, earlier)
        self._builder = MemberSession(
            self._context, self._member, self._work_log, self.worktree.path, [give_up], installed
        )
        self._builder.resume = session_id
        self._is_set_up = True
        if self.attempt.number > 1:
            await self._prepare_briefing()

    async def _prepare_briefing(self) -> None:
        """For a builder that cannot resume its conversation."""
        entries = await asyncio.to_thread(self._context.board.transcript, self.attempt.task_id)
        tip = await self._repository.tip()
        changed = await self._repository.changes(tip, f"refs/heads/{self.worktree.branch}")
        self._builder.briefing = briefing(as_entries(entries)).text([recorded(path) for path in changed])
        self._knows_task = False

    async def _run_setup(self, installed: Environment) -> None:
        """The builder is told of a failure and goes on, since its task may be to mend that very thing."""

        async def nothing(*_: object) -> list[str]:
            return []

        if failed := await self._run(self._context.team.setup, self.worktree.path, installed, nothing, nothing):
            await self._comment(prompts.failed_setup(failed))

    async def _run(
        self,
        commands: Sequence[str],
        folder: Path,
        installed: Environment,
        rewritten: Callable[[], Awaitable[list[str]]],
        on_check: Callable[[Check], Awaitable[object]],
    ) -> Check | None:
        env, timeout = environment(), self._context.team.check_timeout
        env |= installed.variables(env)
        moved = [installed.relocation.command(command) for command in commands]
        if not moved:
            return None
        async with confined_checks(
            options_for_checks(self._member, folder, installed), env, installed.overlays
        ) as sandbox:
            return await run_checks(
                moved, folder, timeout=timeout, env=env, rewritten=rewritten, on_check=on_check, sandbox=sandbox
            )

    def _can_mount(self, source: Path) -> bool:
        """Only a sandbox has mounts. It finds the files that a deny rule covers from outside, where none shows."""
        options = options_for_checks(self._member, self.worktree.path)
        has_rules = any(layer.deny for layer in unwrap(options.permissions)[0])
        return bool(sandbox_for_checks(options)) and not has_rules and can_mount(source, self._repository.worktrees)

    async def _build(self, progress: Progress) -> Progress:
        task, name = await self._task(), self.attempt.member
        if task.column == "review":
            await asyncio.to_thread(self._work_log.member.move, task.id, "in_progress")
        while not await asyncio.to_thread(self._work_log.start_building):
            self._room.step_aside(str(self.attempt.job))  # The builder's other task may be waiting to get in.
            await asyncio.sleep(_POLL_SECONDS)
        await self._room.enter(str(self.attempt.job))
        if progress.get("update") and (moved := await self.worktree.update(await self._repository.tip(), name)):
            await self._comment(prompts.kept(moved, self.worktree.kept))
        prompt = progress.get("feedback", "")
        if not self._knows_task:
            comments = await asyncio.to_thread(self._context.board.comments, task.id)
            team = self._context.team
            prompt = f"{prompts.build(name, task, comments, team.setup, team.checks)}\n\n{prompt}".strip()
            self._knows_task = True
        message = f"{task.title}\n\nTask #{task.id}.\n"
        try:
            async with self._checkpoints(message):
                result = await self._builder.say(prompt)
        except TackroomError:
            await self._builder.aclose()
            await self._save(message, {})
            raise
        self._last_words = result.text
        commit = await self._save(message, prompts.decisions(result.text, self.worktree.path))
        if self._stuck is not None:
            return await self._end("gave_up", f"{name} gave up: {self._stuck}")
        return await self._hand_in(commit) if result.stop_reason == "done" else {"feedback": prompts.GO_ON}

    async def _hand_in(self, commit: Commit) -> Progress:
        """The commit, unless it is plain without a check that it will not do."""
        tip = await self._repository.tip()
        if files := commit.conflicts or await self._repository.marked(tip, commit.id):
            return {"feedback": prompts.conflict(files, tip)}
        leftovers = await self.worktree.leftovers()
        if await self._repository.adds_nothing(tip, commit.id, await self.worktree.given()):
            return {"feedback": prompts.with_left_out(prompts.NO_CHANGE, leftovers)}
        agents = {CHECKS, *(member.name for member in self._context.team.members)}
        reviews = await asyncio.to_thread(self._context.board.reviews, self.attempt.task_id)
        by_people = [each for each in reviews if each.commit == commit.id and each.member not in agents]
        if by_people and by_people[-1].verdict == "changes_requested":  # no agent may approve what a person refused
            return {"feedback": prompts.unchanged_since(by_people[-1])}
        undecided = [each.path for each in leftovers if each.kind == "undecided"]
        return {"commit": commit.id, "undecided": undecided[: prompts.MOST_NAMES]}

    async def _check(self, progress: Progress) -> Progress:
        commit, tip = progress["commit"], await self._repository.tip()
        await self._stage("checking")
        failure = await self._judge(tip, commit, merged=False)
        leftovers = await self.worktree.leftovers()
        if failure:
            return {"feedback": prompts.with_left_out(failure, leftovers)}
        elsewhere = set(progress.get("undecided", [])) - {each.path for each in leftovers}
        if undecided := elsewhere | {each.path for each in leftovers if each.kind == "undecided"}:
            return {"feedback": prompts.undecided(undecided)}
        if leftovers:
            await self._comment(prompts.left_out(leftovers))
        diff = await self._repository.diff(tip, commit)
        await asyncio.to_thread(self._work_log.submit, commit, diff, needs_person=self._context.team.human_review)
        return {"commit": commit}

    async def _review(self, progress: Progress) -> Progress:
        await self._stage("waiting for review")
        if self._context.team.with_role("review"):
            if problem := await review(self._context, self.attempt):
                return await self._end("gave_up", problem)
        elif not self._context.team.human_review:
            judge, verdict = (
                WorkLog(self._context.ledger, CHECKS, self.attempt),
                Verdict(True, "The team has no reviewer."),
            )
            await asyncio.to_thread(record, self._context, judge, self.attempt.task_id, progress["commit"], verdict)
        return await self._persons_objection(progress["commit"]) or progress

    async def _persons_objection(self, commit: str) -> Progress | None:
        """Where a person's verdict is needed, this waits for it. That may take days, so no agent stays running."""
        if self._context.team.human_review:  # It may have been switched on since the commit was handed in.
            await asyncio.to_thread(self._work_log.require_person)
        if (await self._task()).needs_person:
            await self._builder.rest()
            await self._prepare_briefing()
            self._room.step_aside(str(self.attempt.job))
            await self._stage(WAITING_FOR_A_PERSON)
            while (await self._task()).needs_person:
                await asyncio.sleep(_POLL_SECONDS)
        return await self._objection(commit)

    async def _merge(self, progress: Progress) -> Progress:
        commit, repository = progress["commit"], self._repository
        if objection := await self._persons_objection(commit):
            return objection
        if await repository.is_in_use():
            await self._stage(f"waiting for you to leave {repository.branch}")
            await self._comment(prompts.in_use(repository.branch))
            while await repository.is_in_use():
                await asyncio.sleep(1)
        await self._stage("waiting to merge")
        while not await asyncio.to_thread(self._work_log.hold, "merge", "merging"):
            await asyncio.sleep(0.1)
        task = await self._task()
        message = f"Merge task #{task.id}: {task.title}\n"
        while not await repository.git.contains(tip := await repository.tip(), commit):
            try:
                merged = await merge_commit(repository, self._checkout, tip, commit, message, self.attempt.member)
            except Conflict as conflict:
                await asyncio.to_thread(self._work_log.record_conflict, [recorded(path) for path in conflict.files])
                return {"feedback": prompts.conflict(conflict.files, tip), "update": True}
            if failure := await self._judge(tip, merged, merged=True):
                return {"feedback": failure, "update": True}
            await asyncio.to_thread(self._work_log.hold, "merge", "merging")  # refused if the attempt has gone stale
            if objection := await self._objection(commit):
                return objection
            if await repository.advance(tip, merged):
                break
        await asyncio.to_thread(self._work_log.member.move, task.id, "done")
        self._span.set({"tackroom.task.outcome": "done"})
        return OVER

    async def _judge(self, tip: str, commit: str, *, merged: bool) -> str | None:
        """Run the checks on a clean checkout of the commit, and return what its builder must put right."""
        team, record_check = self._context.team, self._work_log.record_check

        async def note(check: Check) -> None:
            await asyncio.to_thread(
                record_check, commit, merged, check.command, check.exit_code, check.output, check.duration
            )
            if check.exit_code == 0 and check.rewrote:
                await self._comment(prompts.did_not_count(check))

        modes = await self._repository.changes(tip, commit)
        submodules = [path for path, mode in modes.items() if mode == GITLINK]
        try:
            async with clean_checkout(self._repository, self._checkout, commit, submodules) as checkout:
                if links := checkout.stray_links(modes):
                    return prompts.stray_links(links)
                if files := await checkout.naming_a_worktree(modes):
                    return prompts.stray_paths(files)
                failed = None
                if commands := [*team.setup, *team.checks]:
                    installed = await furnish(self._repository, checkout.path, team.copy, self._can_mount)
                    failed = await self._run(commands, checkout.path, installed, checkout.rewritten, note)
                if failed is None:
                    await self.worktree.learn_what_is_remade(checkout.path)
                    return None
                if failed.exit_code == 0 and not merged and await self.worktree.apply(await checkout.patch()):
                    return prompts.rewritten(failed)
                return prompts.failed_check(failed, merged)
        except MissingSubmodule as error:
            return prompts.missing_submodule(error)

    async def _objection(self, commit: str) -> Progress | None:
        """What stands in the way, unless this very commit is approved. A person may step in at any time."""
        task = await self._task()
        if task.approved_by and task.commit == commit:
            return None
        reviews = await asyncio.to_thread(self._context.board.reviews, task.id)
        if reviews and reviews[-1].verdict == "changes_requested" and reviews[-1].commit == commit:
            return {"feedback": prompts.changes_requested(reviews[-1])}
        return {"feedback": "A person sent the task back to you. Read its comments, and look over your work."}

    async def _out_of_rounds(self, progress: Progress) -> Progress:
        reason = f"Still not right after {self._context.team.rounds} rounds. {progress['feedback']}"
        if progress["feedback"].startswith(prompts.NO_CHANGE) and self._last_words:
            reason += f"\n{self.attempt.member} said: {self._last_words}"
        return await self._end("gave_up", reason)

    async def _fail(self, reason: str) -> Progress:
        attempts = await asyncio.to_thread(self._context.board.attempts, self.attempt.task_id)
        since = itertools.takewhile(lambda each: each.outcome not in ("gave_up", "done"), reversed(attempts))
        failures = 1 + sum(each.outcome == "failed" for each in since)
        if failures >= self._context.team.attempts:
            return await self._end("gave_up", f"Attempt {failures} of {self._context.team.attempts} failed. {reason}")
        await asyncio.to_thread(
            self._work_log.member.comment, self.attempt.task_id, f"The attempt failed. {reason}"[:5000]
        )
        return await self._end("failed")

    async def _end(self, outcome: str, problem: str | None = None) -> Progress:
        await self._end_builder()
        await asyncio.to_thread(self._work_log.end, outcome, problem)
        self._span.set({"tackroom.task.outcome": outcome})
        if outcome != "excused":
            self._span.fail(outcome)
        return OVER

    async def _save(self, message: str, decisions: dict[str, bool]) -> Commit:
        await self._stage("building")  # refused if the attempt has gone stale, which must then push nothing
        commit = await self.worktree.commit(message, self.attempt.member, decisions)
        await self._repository.publish(self.worktree.branch, commit.id)
        for note in commit.notes:
            await self._comment(note)
        return commit

    async def _comment(self, text: str) -> None:
        """Say it on the task, unless an earlier round has."""
        text, task_id = recorded(text, MAX_TEXT), self.attempt.task_id
        if all(comment.text != text for comment in await asyncio.to_thread(self._context.board.comments, task_id)):
            await asyncio.to_thread(self._work_log.member.comment, task_id, text)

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
                        await self._repository.publish(self.worktree.branch, commit.id)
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
        await asyncio.to_thread(self._work_log.note, stage=stage, holds=None)

    async def _task(self) -> Task:
        return await asyncio.to_thread(self._context.board.task, self.attempt.task_id)
