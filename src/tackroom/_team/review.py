"""Getting a task reviewed, by whichever reviewer is free, unless a person gets there first."""

import asyncio
import contextlib

from msgspec import Struct

from .._errors import InvalidOutput, TackroomError
from .._tools.output import WholeAnswer
from .._workspace.checkouts import clean_checkout
from ..board import Attempt, Task
from ..board._ledger import WorkLog
from ..board._limits import MAX_TEXT, recorded
from . import prompts, workplace
from .config import MemberConfig
from .context import TeamBudgetSpent, WorkerContext
from .member_session import MemberSession

_POLL_SECONDS = 0.25


class Verdict(Struct):
    """Whether the work can be merged as it is, and why or what must change."""

    approve: bool
    comment: str

    def __post_init__(self) -> None:
        if not self.approve and not self.comment.strip():
            raise ValueError("say in `comment` what must change")


async def review(context: WorkerContext, attempt: Attempt) -> str | None:
    """Returns once the task is approved or sent back, or else with why nobody can review it."""
    work_log, failures, problem = WorkLog(context.ledger, attempt.member, attempt), 0, None
    while _awaits_verdict(task := await asyncio.to_thread(context.board.task, attempt.task_id)):
        if failures >= context.team.attempts:
            return problem
        if not context.usable("review"):
            return f"No reviewer can run. {context.benched[context.team.with_role('review')[0].name]}"
        member = await asyncio.to_thread(_find_reviewer, context, work_log)
        if member is None:
            await asyncio.sleep(_POLL_SECONDS)
            continue
        try:
            await _ask_until_overruled(context, member, attempt, task)
        except TeamBudgetSpent:
            raise
        except TackroomError as error:
            failures += not await context.excuse(member, error)
            problem = f"{member.name} could not review it. {error}"
        await asyncio.to_thread(work_log.note, holds=None, stage="waiting for review")
    return None


def record(context: WorkerContext, work_log: WorkLog, task_id: int, commit: str | None, verdict: Verdict) -> None:
    """Put a verdict on the board, unless a person's is there already."""
    with context.board.atomic():
        if _awaits_verdict(context.board.task(task_id)):
            write = work_log.member.approve if verdict.approve else work_log.member.request_changes
            write(task_id, recorded(verdict.comment, MAX_TEXT), commit=commit)


def _awaits_verdict(task: Task) -> bool:
    return task.column == "review" and not task.approved_by


def _find_reviewer(context: WorkerContext, work_log: WorkLog) -> MemberConfig | None:
    return next(
        (member for member in context.awake("review") if work_log.hold(f"member:{member.name}", "reviewing")), None
    )


async def _ask_until_overruled(context: WorkerContext, member: MemberConfig, attempt: Attempt, task: Task) -> None:
    work_log, commit = WorkLog(context.ledger, member.name, attempt), str(task.commit)
    diff = await context.repository.diff(await context.repository.tip(), commit)
    comments, earlier = await asyncio.to_thread(
        lambda: (context.board.comments(task.id), context.board.reviews(task.id))
    )
    async with (
        clean_checkout(context.repository, workplace.checkout_name(attempt), commit) as checkout,
        contextlib.aclosing(MemberSession(context, member, work_log, checkout.path)) as reviewer,
    ):
        asking = asyncio.create_task(_ask(reviewer, prompts.review(member.name, task, comments, earlier, diff)))
        try:
            while _awaits_verdict(await asyncio.to_thread(context.board.task, task.id)):
                if asking.done():
                    return await asyncio.to_thread(record, context, work_log, task.id, commit, asking.result())
                await asyncio.wait([asking], timeout=_POLL_SECONDS)
        finally:
            asking.cancel()
            await asyncio.gather(asking, return_exceptions=True)


async def _ask(reviewer: MemberSession, prompt: str) -> Verdict:
    """Only a whole answer counts. One found inside a sentence may be a quotation, or what the reviewer will not say."""
    result = await reviewer.say(prompt, WholeAnswer(Verdict))
    if result.stop_reason != "done":
        raise InvalidOutput(f"Its turn stopped short ({result.stop_reason}), so it gave no verdict.")
    verdict: Verdict = result.output
    return verdict
