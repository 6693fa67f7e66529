"""From a goal to tasks and their dependencies, which the model creates through tool calls."""

import graphlib
import inspect
from collections.abc import AsyncIterable, Callable, Mapping, Sequence
from typing import Any, Unpack

from msgspec import Struct
from msgspec.structs import replace
from pydantic_ai import ModelRetry, Tool
from pydantic_ai import messages as m

from .._errors import InvalidOutput
from .._events import Usage
from .._options import SessionOptions
from ._bot import Notify, Priority, checked_text, describe_members, open_bot, quoted, roster
from ._engines import Engine

MOST_TASKS = 100
LONGEST_TITLE = 200
#: How many refused calls in a row one tool takes.
MISTAKES = 10

_INSTRUCTIONS = (
    "You plan software work. Break the goal into a few tasks that can each be built and checked by someone who sees "
    "only that task. Explain your thinking briefly as you go. Create each task with add_task, and say which tasks it "
    "must come after; leave independent tasks free to run at once. Do none of the work yourself."
)


class PlannedTask(Struct, frozen=True):
    """`id` counts from 1, and `after` holds the ids of the tasks that must be done first."""

    id: int
    title: str
    description: str = ""
    priority: Priority = "normal"
    owner: str | None = None
    after: list[int] = []


class Breakdown(Struct, frozen=True):
    """Every one of the `tasks` comes after those that it depends on."""

    tasks: list[PlannedTask]
    reasoning: str
    usage: Usage = Usage()


async def plan(
    goal: str,
    *,
    engine: Engine = "auto",
    members: Mapping[str, str] | Sequence[str] | None = None,
    on_text: Callable[[str], object] | None = None,
    on_task: Callable[[PlannedTask], object] | None = None,
    on_notice: Notify | None = None,
    **options: Unpack[SessionOptions],
) -> Breakdown:
    """Break a goal into tasks. `on_text` gets the reasoning as it arrives, and `on_task` each task as it is created."""
    goal, team = checked_text(goal, "goal"), describe_members(members or {})
    draft = _Draft(team, on_text, on_task)
    instructions = _INSTRUCTIONS + (f" A task may have one of these as its owner:\n{roster(team)}" if team else "")
    tools = [Tool(each, max_retries=MISTAKES, sequential=True) for each in (draft.add_task, draft.add_dependency)]
    anything: Any = str | None
    async with open_bot(engine, options, on_notice) as bot:
        _, usage = await bot.ask(
            instructions, quoted("goal", goal), anything, tools=tools, event_stream_handler=draft.listen
        )
    reasoning = "".join(draft.said).strip()
    if not draft.tasks:
        raise InvalidOutput(f"{bot.name} created no tasks. It said: {reasoning[-500:] or 'nothing'}", agent=bot.name)
    return Breakdown([draft.tasks[id] for id in _in_order(draft.tasks)], reasoning, usage)


def _in_order(tasks: Mapping[int, PlannedTask]) -> list[int]:
    return list(graphlib.TopologicalSorter({id: task.after for id, task in tasks.items()}).static_order())


class _Draft:
    def __init__(
        self,
        team: Mapping[str, str],
        on_text: Callable[[str], object] | None,
        on_task: Callable[[PlannedTask], object] | None,
    ) -> None:
        self.tasks: dict[int, PlannedTask] = {}
        self.said: list[str] = []
        self._team, self._on_text, self._on_task = team, on_text, on_task

    async def add_task(
        self,
        title: str,
        description: str = "",
        priority: Priority = "normal",
        owner: str | None = None,
        after: Sequence[int] = (),
    ) -> str:
        """Create a task. Tasks are numbered from 1, in the order of their creation.

        Args:
            title: One short line.
            description: What to do, and how to tell that it is done.
            priority: How urgent it is.
            owner: The member who should do it, if there are members.
            after: The numbers of the tasks that must be done first.
        """
        title = " ".join(title.split())
        if not 0 < len(title) <= LONGEST_TITLE:
            raise ModelRetry(f"A title has 1 to {LONGEST_TITLE} characters.")
        if owner and owner not in self._team:
            raise ModelRetry(f"Leave the owner out, or choose from: {', '.join(self._team) or 'nobody'}.")
        if len(self.tasks) == MOST_TASKS:
            raise ModelRetry(f"A plan has at most {MOST_TASKS} tasks. Finish with those that there are.")
        self._check(*after)
        id = len(self.tasks) + 1
        self.tasks[id] = task = PlannedTask(id, title, description, priority, owner or None, sorted(set(after)))
        await _tell(self._on_task, task)
        return f"Created task {id}."

    async def add_dependency(self, task: int, after: int) -> str:
        """Make one task wait for another.

        Args:
            task: The number of the task that waits.
            after: The number of the task that must be done first.
        """
        self._check(task, after)
        changed = replace(self.tasks[task], after=sorted({*self.tasks[task].after, after}))
        try:
            _in_order(self.tasks | {task: changed})
        except graphlib.CycleError as error:
            raise ModelRetry(f"That would make a cycle: {' -> '.join(map(str, error.args[1]))}.") from None
        self.tasks[task] = changed
        return f"Task {task} now comes after task {after}."

    async def listen(self, _: object, events: AsyncIterable[m.AgentStreamEvent]) -> None:
        async for event in events:
            match event:
                case m.PartStartEvent(part=m.TextPart(content=text) | m.ThinkingPart(content=text)):
                    await self._say("\n\n" + text if self.said else text)
                case m.PartDeltaEvent(delta=m.TextPartDelta() | m.ThinkingPartDelta() as delta):
                    await self._say(delta.content_delta or "")

    async def _say(self, text: str) -> None:
        if text:
            self.said.append(text)
            await _tell(self._on_text, text)

    def _check(self, *ids: int) -> None:
        for id in ids:
            if id not in self.tasks:
                raise ModelRetry(f"There is no task {id}. Create it first; there are {len(self.tasks)} so far.")


async def _tell(listener: Callable[[Any], object] | None, news: object) -> None:
    if listener and inspect.isawaitable(pending := listener(news)):
        await pending
