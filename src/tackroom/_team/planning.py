"""From a goal to tasks on the board."""

import asyncio
import contextlib
from pathlib import Path

from msgspec import Struct

from .._errors import InvalidOutput, RateLimited, TackroomError
from .._workspace.checkouts import clean_checkout
from ..board import BoardError, Priority
from ..board import _limits as limits
from ..board._ledger import Desk
from . import prompts
from .config import Seat
from .conversation import Conversation
from .crew import Crew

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


async def plan(crew: Crew, goal: str) -> None:
    """Put the goal's tasks on the board and set the run going, both at once."""
    async with clean_checkout(crew.repository, f"plan-{crew.run_id}", await crew.repository.tip()) as checkout:
        while True:
            if not (awake := await asyncio.to_thread(crew.awake, "plan")):
                await asyncio.sleep(1)
                continue
            try:
                return await _ask(crew, awake[0], goal, checkout.path)
            except TackroomError as error:
                if not await crew.excuse(awake[0], error) or not (
                    isinstance(error, RateLimited) or crew.usable("plan")
                ):
                    raise


async def _ask(crew: Crew, seat: Seat, goal: str, folder: Path) -> None:
    desk = Desk(crew.ledger, seat.name)
    lanes = await asyncio.to_thread(crew.board.kanban, MOST_TASKS)
    unfinished = [task for lane in lanes if lane.column in ("todo", "in_progress", "review") for task in lane.tasks]
    async with contextlib.aclosing(Conversation(crew, seat, desk, folder)) as planner:
        answer = (await planner.say(prompts.plan(goal, len(crew.team.seats("build")), unfinished), Plan)).output
    if answer is None:
        raise InvalidOutput(f"{seat.name}'s turn ended with no plan.")

    def add_tasks() -> None:
        ids: list[int] = []
        with crew.board.atomic():
            crew.ledger.check_lease()
            for task in answer.tasks:
                after = [ids[place - 1] for place in task.after]
                ids.append(
                    desk.member.add(task.title, description=task.description, priority=task.priority, after=after).id
                )
            crew.ledger.update_run(crew.run_id, "running")

    await asyncio.to_thread(add_tasks)
