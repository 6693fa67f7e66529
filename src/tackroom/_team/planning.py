"""From a goal to tasks on the board."""

import asyncio
import contextlib
from pathlib import Path

from msgspec import Struct

from .._errors import InvalidOutput, RateLimited, TackroomError
from .._workspace.checkouts import clean_checkout
from ..board import BoardError, Priority
from ..board import _limits as limits
from ..board._ledger import WorkLog
from . import prompts
from .config import MemberConfig
from .context import WorkerContext
from .member_session import MemberSession

MOST_TASKS = 100


class PlannedTask(Struct):
    """One task. Its title is one short line."""

    title: str
    description: str
    after: list[int] = []
    priority: Priority = "normal"


class Plan(Struct):
    """The tasks, each after those that it needs."""

    tasks: list[PlannedTask]

    def __post_init__(self) -> None:
        # Raised here, a fault goes back to the planner to repair.
        if not 0 < len(self.tasks) <= MOST_TASKS:
            raise ValueError(f"a plan has 1 to {MOST_TASKS} tasks")
        for place, task in enumerate(self.tasks, 1):
            if not all(0 < earlier < place for earlier in task.after):
                raise ValueError(f"task {place} can come only after tasks that are earlier in the list, from 1")
            try:
                limits.title(task.title)
                limits.text("description", task.description)
            except BoardError as error:
                raise ValueError(f"task {place}: {error.reason}") from None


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
        answer = (await planner.say(prompts.plan(goal, len(context.team.with_role("build")), unfinished), Plan)).output
    if answer is None:
        raise InvalidOutput(f"{member.name}'s turn ended with no plan.")

    def add_tasks() -> None:
        ids: list[int] = []
        with context.board.atomic():
            context.ledger.check_lease()
            for task in answer.tasks:
                after = [ids[place - 1] for place in task.after]
                ids.append(
                    work_log.member.add(
                        task.title, description=task.description, priority=task.priority, after=after
                    ).id
                )
            context.ledger.update_run(context.run_id, "running")

    await asyncio.to_thread(add_tasks)
