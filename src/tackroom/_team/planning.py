"""From a goal to tasks on the board."""

import asyncio
import contextlib
from pathlib import Path

from msgspec import Struct

from .._errors import InvalidOutput, RateLimited, TackroomError
from .._plans import MOST_TASKS, PlannedTask, Priority, TaskPlan
from .._workspace.checkouts import clean_checkout
from ..board._ledger import WorkLog
from ..board._planned import add_planned
from . import prompts
from .config import MemberConfig
from .context import WorkerContext
from .member_session import MemberSession


class ProposedTask(Struct):
    """One task. Its title is one short line."""

    title: str
    description: str
    after: list[int] = []
    priority: Priority = "normal"


class Proposal(Struct):
    """The tasks, each after those that it needs."""

    tasks: list[ProposedTask]

    def __post_init__(self) -> None:
        if not self.planned():  # Raised here, a fault goes back to the planner to repair.
            raise ValueError("A plan has at least one task.")

    def planned(self) -> list[PlannedTask]:
        plan = TaskPlan()
        for place, task in enumerate(self.tasks, 1):
            try:
                plan.add(task.title, task.description, task.priority, task.after)
            except ValueError as error:
                raise ValueError(f"Task {place}: {error}") from None
        return plan.tasks


async def plan(context: WorkerContext, goal: str) -> None:
    """Put the goal's tasks on the board and set the run going, both at once."""
    async with clean_checkout(context.repository, f"plan-{context.run_id}", await context.repository.tip()) as checkout:
        while True:
            if not (awake := await asyncio.to_thread(context.awake, "plan")):
                await asyncio.sleep(1)
                continue
            try:
                return await _ask(context, awake[0], goal, checkout.path)
            except TackroomError as error:
                if not await context.excuse(awake[0], error) or not (
                    isinstance(error, RateLimited) or context.usable("plan")
                ):
                    raise


async def _ask(context: WorkerContext, member: MemberConfig, goal: str, folder: Path) -> None:
    work_log = WorkLog(context.ledger, member.name)
    lanes = await asyncio.to_thread(context.board.kanban, MOST_TASKS)
    unfinished = [task for lane in lanes if lane.column in ("todo", "in_progress", "review") for task in lane.tasks]
    async with contextlib.aclosing(MemberSession(context, member, work_log, folder)) as planner:
        answer = (
            await planner.say(prompts.plan(goal, len(context.team.with_role("build")), unfinished), Proposal)
        ).output
    if answer is None:
        raise InvalidOutput(f"{member.name}'s turn ended with no plan.")

    def add_tasks() -> None:
        with context.board.atomic():
            context.ledger.check_lease()
            add_planned(work_log.member, answer.planned())
            context.ledger.update_run(context.run_id, "running")

    await asyncio.to_thread(add_tasks)
