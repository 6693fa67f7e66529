"""Where an attempt starts from, and clearing up when its task is done."""

import asyncio
import contextlib
import logging
import re
from pathlib import Path

from .._workspace.git import GitError
from .._workspace.worktree import Worktree
from ..board import Attempt, BoardError
from ..board._limits import recorded
from ..board._liveness import has_exited
from . import prompts
from .context import WorkerContext

log = logging.getLogger("tackroom")

#: The outcomes that an attempt's own worker records, once it has ended its agent.
_ENDED_IN_ORDER = ("excused", "failed", "gave_up")
_SAVED = "Save an interrupted attempt's work\n"


async def set_up(context: WorkerContext, attempt: Attempt) -> tuple[Worktree, str | None]:
    """A worktree with all that earlier attempts did, and the session that can be resumed in it, if any."""
    repository = context.repository
    attempts = await asyncio.to_thread(context.board.attempts, attempt.task_id)
    start = None
    for earlier in reversed(attempts[: attempt.number - 1]):
        if earlier.outcome == "done":
            break
        if not (earlier.branch and earlier.worktree):
            continue
        old = Worktree(repository, Path(earlier.worktree).name)
        if str(old.path) == earlier.worktree and old.path.exists():
            try:
                if await _is_vacant(context, earlier):
                    if not await old.is_new():  # or it would commit what `copy` and `setup` had put there so far
                        await old.commit(_SAVED, earlier.member)
                    return old, earlier.session_id if earlier.member == attempt.member else None
                if earlier.stage == "building" and not await old.is_new():
                    # Its agent may still be writing there, so we work on a copy.
                    start = (await old.snapshot(_SAVED, earlier.member)).id
            except GitError as error:
                log.warning("%s is damaged, so the task goes on from its last commit: %s", old.path, error)
        start = (
            start
            or await repository.find(earlier.branch)
            or await repository.git.resolve(f"refs/heads/{earlier.branch}")
        )
        if start:
            break
    worktree = Worktree(repository, f"task-{attempt.task_id}-{attempt.number}")
    await worktree.create(start or await repository.tip())
    if start:
        await repository.publish(worktree.branch, start)
    return worktree, None


def checkout_name(attempt: Attempt) -> str:
    """The folder in which its commits are checked, reviewed and merged, each time afresh."""
    return f"check-{attempt.task_id}-{attempt.number}"


async def clear_up(context: WorkerContext, task_id: int) -> None:
    """Remove a done task's worktrees, and those of its branches that are merged. What was not merged is kept."""
    repository, attempts = context.repository, await asyncio.to_thread(context.board.attempts, task_id)
    for name in (checkout_name(attempt) for attempt in attempts if attempt.ended_at):
        if (repository.worktrees / name).exists():  # its worker was killed
            with contextlib.suppress(OSError):
                await repository.remove_worktree(name)
    if (await asyncio.to_thread(context.board.task, task_id)).column != "done":
        return
    last_in = {f"task-{task_id}-{attempt.number}": attempt for attempt in attempts if attempt.worker}
    for name, attempt in (last_in | {Path(each.worktree).name: each for each in attempts if each.worktree}).items():
        worktree = Worktree(repository, name)
        try:
            if worktree.path.exists():
                await _clear_out(context, worktree, attempt)
            await repository.delete_if_merged(worktree.branch)
        except (GitError, OSError) as error:  # another worker may be doing the same
            log.info("could not clear up %s: %s", worktree.path, error)
        context.kept[task_id] = sorted({*context.kept.get(task_id, []), worktree.kept, worktree.path})


async def clear_up_all(context: WorkerContext) -> None:
    """For the worktrees here whose tasks were finished by another machine, or by a worker that then died."""
    found = (re.fullmatch(r"task-(\d+)-\d+", path.name) for path in context.repository.worktrees.glob("task-*"))
    for task_id in {int(match[1]) for match in found if match}:
        with contextlib.suppress(BoardError):
            await clear_up(context, task_id)
    for path in context.repository.worktrees.glob("plan-*"):
        if int(path.name.removeprefix("plan-")) <= (context.run_id or 0):  # a later run may be planning in its own
            with contextlib.suppress(OSError):
                await context.repository.remove_worktree(path.name)


async def _clear_out(context: WorkerContext, worktree: Worktree, attempt: Attempt) -> None:
    said = []
    if attempt.stage == "building" and not await worktree.is_new():
        said += (await worktree.commit(_SAVED, attempt.member)).notes
    if not await context.repository.git.contains(await context.repository.tip(), f"refs/heads/{worktree.branch}"):
        said.append(f"Attempt {attempt.number} left work that is not merged, on the branch {worktree.branch}.")
    if kept := await worktree.keep_leftovers():
        said.append(prompts.kept(kept, worktree.kept))
    for text in said:
        await asyncio.to_thread(context.board.member(attempt.member).comment, attempt.task_id, recorded(text))
    await worktree.remove()


async def _is_vacant(context: WorkerContext, attempt: Attempt) -> bool:
    worker = await asyncio.to_thread(context.ledger.worker_of, attempt)
    return attempt.outcome in _ENDED_IN_ORDER or worker.state == "left" or has_exited(worker)
