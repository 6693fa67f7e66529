"""Getting a task reviewed, by whichever reviewer is free, unless a person gets there first."""

import asyncio
import contextlib

from msgspec import Struct

from .._errors import InvalidOutput, TackroomError
from ..board import Attempt, BoardError, Task
from ..board._ledger import Desk
from ..board._limits import MAX_TEXT, recorded
from . import prompts
from .config import Seat
from .conversation import Conversation
from .crew import Crew, TeamBudgetSpent
from .worktree import Worktree


class Verdict(Struct):
    """Whether the work can be merged as it is, and why or what must change."""

    approve: bool
    comment: str

    def __post_init__(self) -> None:
        if not self.approve and not self.comment.strip():
            raise ValueError("say in `comment` what must change")


async def review(crew: Crew, attempt: Attempt, worktree: Worktree) -> str | None:
    """Returns once the task is approved or sent back, or else with why nobody can review it."""
    desk, failures = Desk(crew.ledger, attempt.member, attempt), 0
    while True:
        task = await asyncio.to_thread(crew.board.task, attempt.task_id)
        if task.column != "review" or task.approved_by:
            return None
        if not crew.usable("review"):
            return f"No reviewer can run. {crew.benched[crew.team.seats('review')[0].name]}"
        seat = await asyncio.to_thread(_find_reviewer, crew, desk)
        if seat is None:
            await asyncio.sleep(0.25)
            continue
        try:
            await _ask(crew, seat, attempt, task, worktree)
        except TeamBudgetSpent:
            raise
        except TackroomError as error:
            failures += not await crew.excuse(seat, error)
            if failures >= crew.team.attempts:
                return f"{seat.name} could not review it. {error}"
        await worktree.restore()
        await asyncio.to_thread(desk.note, holds=None, stage="waiting for review")


def _find_reviewer(crew: Crew, desk: Desk) -> Seat | None:
    return next((seat for seat in crew.awake("review") if desk.hold(f"member:{seat.name}", "reviewing")), None)


async def _ask(crew: Crew, seat: Seat, attempt: Attempt, task: Task, worktree: Worktree) -> None:
    board, desk = crew.board, Desk(crew.ledger, seat.name, attempt)
    diff = await crew.repository.diff(await crew.repository.tip(), str(task.commit))
    comments, earlier = await asyncio.to_thread(lambda: (board.comments(task.id), board.reviews(task.id)))
    async with contextlib.aclosing(Conversation(crew, seat, desk, worktree.path)) as reviewer:
        verdict = (await reviewer.say(prompts.review(seat.name, task, comments, earlier, diff), Verdict)).output
    if verdict is None:
        raise InvalidOutput("Its turn ended with no verdict.")
    record = desk.member.approve if verdict.approve else desk.member.request_changes
    try:
        await asyncio.to_thread(record, task.id, recorded(verdict.comment, MAX_TEXT), commit=task.commit)
    except BoardError as error:
        if error.rule != "transition":  # a person has sent it back meanwhile
            raise
