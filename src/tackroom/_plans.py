"""A goal broken into tasks, by the `plan` bot or by a team's planner."""

import graphlib
from collections.abc import Collection, Sequence
from typing import Literal, TypeAlias

from msgspec import Struct
from msgspec.structs import replace

Priority: TypeAlias = Literal["urgent", "high", "normal", "low"]

MOST_TASKS = 100
#: A board takes no more than these.
LONGEST_TITLE, LONGEST_DESCRIPTION = 200, 100_000


class PlannedTask(Struct, frozen=True):
    """`id` counts from 1, and `after` holds the ids of the tasks that must be done first."""

    id: int
    title: str
    description: str = ""
    priority: Priority = "normal"
    owner: str | None = None
    after: list[int] = []


class TaskPlan:
    """A plan in the making. A change that would spoil it raises a `ValueError`, in words for the model."""

    def __init__(self, owners: Collection[str] = ()) -> None:
        self._owners = owners
        self._tasks: dict[int, PlannedTask] = {}

    @property
    def tasks(self) -> list[PlannedTask]:
        """Each comes after those that it depends on, and otherwise in the order of their creation."""
        ordered: dict[int, PlannedTask] = {}

        def place(id: int) -> None:
            if id not in ordered:
                for earlier in self._tasks[id].after:
                    place(earlier)
                ordered[id] = self._tasks[id]

        for id in self._tasks:
            place(id)
        return list(ordered.values())

    def add(
        self, title: str, description: str, priority: Priority, after: Sequence[int], owner: str | None = None
    ) -> PlannedTask:
        title = " ".join(title.split())
        if not 0 < len(title) <= LONGEST_TITLE or any(each < " " or "\x7f" <= each <= "\x9f" for each in title):
            raise ValueError(f"A title has 1 to {LONGEST_TITLE} characters, and no control characters.")
        if len(description) > LONGEST_DESCRIPTION or "\0" in description:
            raise ValueError(f"A description is text of at most {LONGEST_DESCRIPTION:,} characters.")
        if owner and owner not in self._owners:
            raise ValueError(f"Leave the owner out, or choose from: {', '.join(self._owners) or 'nobody'}.")
        if len(self._tasks) == MOST_TASKS:
            raise ValueError(f"A plan has at most {MOST_TASKS} tasks. Finish with those that there are.")
        self._check(*after)
        id = len(self._tasks) + 1
        self._tasks[id] = PlannedTask(id, title, description, priority, owner or None, sorted(set(after)))
        return self._tasks[id]

    def add_dependency(self, task: int, after: int) -> None:
        self._check(task, after)
        changed = replace(self._tasks[task], after=sorted({*self._tasks[task].after, after}))
        try:
            graphlib.TopologicalSorter(
                {id: each.after for id, each in (self._tasks | {task: changed}).items()}
            ).prepare()
        except graphlib.CycleError as error:
            raise ValueError(f"That would make a cycle: {' -> '.join(map(str, error.args[1]))}.") from None
        self._tasks[task] = changed

    def _check(self, *ids: int) -> None:
        for id in ids:
            if id not in self._tasks:
                raise ValueError(f"There is no task {id}. Create it first; there are {len(self._tasks)} so far.")
