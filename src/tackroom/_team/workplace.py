"""Where an attempt starts from, and clearing up when its task is done."""

import asyncio
import contextlib
import logging
import re
from pathlib import Path

from ..board import Attempt, BoardError
from .crew import Crew, has_exited
from .git import GitError
from .worktree import Worktree

log = logging.getLogger("tackroom")

#: The outcomes that an attempt's own worker records, once it has ended its agent.
_ENDED_IN_ORDER = ("excused", "failed", "gave_up")
_SAVED = "Save an interrupted attempt's work"


async def set_up(crew: Crew, attempt: Attempt) -> tuple[Worktree, str | None]:
    """A worktree with all that earlier attempts did, and the session that can be resumed in it, if any."""
    repository = crew.repository
    attempts = await asyncio.to_thread(crew.board.attempts, attempt.task_id)
    start = None
    for earlier in reversed(attempts[: attempt.number - 1]):
        if earlier.outcome == "done":
            break
        if not (earlier.branch and earlier.worktree):
            continue
        old = Worktree(repository, Path(earlier.worktree).name)
        if str(old.path) == earlier.worktree and old.path.exists():
            try:
                if await _is_vacant(crew, earlier):
                    await (old.commit(_SAVED, earlier.member) if earlier.stage == "building" else old.restore())
                    return old, earlier.session_id if earlier.member == attempt.member else None
                if earlier.stage == "building":  # its agent may still be writing there, so we work on a copy
                    start = await old.snapshot(_SAVED, earlier.member)
            except GitError as error:
                log.warning("%s is damaged, so the task goes on from its last commit: %s", old.path, error)
        start = (
            start or await repository.find(earlier.branch) or await repository.resolve(f"refs/heads/{earlier.branch}")
        )
        if start:
            break
    worktree = Worktree(repository, f"task-{attempt.task_id}-{attempt.number}")
    await worktree.create(start or await repository.tip())
    if start:
        await repository.publish(worktree.branch, start)
    return worktree, None


async def clear_up(crew: Crew, task_id: int) -> None:
    """Remove a done task's worktrees, and those of its branches that are merged. Unmerged work keeps its branch."""
    if (await asyncio.to_thread(crew.board.task, task_id)).column != "done":
        return
    attempts = await asyncio.to_thread(crew.board.attempts, task_id)
    stages = {f"task-{task_id}-{attempt.number}": None for attempt in attempts if attempt.worker}
    for name, stage in (stages | {Path(each.worktree).name: each.stage for each in attempts if each.worktree}).items():
        worktree = Worktree(crew.repository, name)
        try:
            if worktree.path.exists():
                if stage == "building":
                    await worktree.commit(_SAVED, "tackroom")
                await worktree.remove()
            await crew.repository.delete_if_merged(worktree.branch)
        except (GitError, OSError) as error:  # another worker may be doing the same
            log.info("could not clear up %s: %s", worktree.path, error)


async def clear_up_all(crew: Crew) -> None:
    """For the worktrees here whose tasks were finished by another machine, or by a worker that then died."""
    found = (re.fullmatch(r"task-(\d+)-\d+", path.name) for path in crew.repository.worktrees.glob("task-*"))
    for task_id in {int(match[1]) for match in found if match}:
        with contextlib.suppress(BoardError):
            await clear_up(crew, task_id)
    for path in crew.repository.worktrees.glob("plan-*"):
        if int(path.name.removeprefix("plan-")) <= (crew.run_id or 0):  # a later run may be planning in its own
            with contextlib.suppress(GitError):
                await discard(Worktree(crew.repository, path.name))


async def discard(worktree: Worktree) -> None:
    await worktree.remove()
    await worktree.repository.delete_if_merged(worktree.branch)


async def _is_vacant(crew: Crew, attempt: Attempt) -> bool:
    worker = await asyncio.to_thread(crew.ledger.worker_of, attempt)
    return attempt.outcome in _ENDED_IN_ORDER or worker.state == "left" or has_exited(worker)
