"""From a goal to tasks and their dependencies, which the model creates through tool calls."""

import inspect
from collections.abc import AsyncIterable, Callable, Mapping, Sequence
from typing import Any, Unpack

from msgspec import Struct
from pydantic_ai import ModelRetry, Tool
from pydantic_ai import messages as m

from .._errors import InvalidOutput
from .._events import Usage
from .._options import SessionOptions
from .._plans import PlannedTask, Priority, TaskPlan
from ._bot import Bots, Notify, checked_text, describe_members, quoted, roster
from ._engines import Engine

#: How many refused calls in a row one tool takes.
MISTAKES = 10

_INSTRUCTIONS = (
    "You plan software work. Break the goal into a few tasks that can each be built and checked by someone who sees "
    "only that task. Explain your thinking briefly as you go. Create each task with add_task, and say which tasks it "
    "must come after; leave independent tasks free to run at once. Do none of the work yourself."
)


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
    instructions = _INSTRUCTIONS + (f" A task may have one of these as its owner:\n{roster(team)}" if team else "")
    anything: Any = str | None
    async with Bots(options, on_notice) as bots:
        bot = await bots.open(engine)
        draft = _Draft(team, on_text, on_task, bot.with_real_paths)
        tools = [Tool(each, max_retries=MISTAKES, sequential=True) for each in (draft.add_task, draft.add_dependency)]
        _, usage = await bot.ask(instructions, quoted("goal", goal), anything, tools=tools, listen=draft.listen)
    reasoning = draft.reasoning
    if not (tasks := draft.plan.tasks):
        raise InvalidOutput(f"{bot.name} created no tasks. It said: {reasoning[-500:] or 'nothing'}", agent=bot.name)
    return Breakdown(tasks, reasoning, usage)


class _Draft:
    """The plan so far. `add_task` and `add_dependency` are the model's tools."""

    def __init__(
        self,
        team: Mapping[str, str],
        on_text: Callable[[str], object] | None,
        on_task: Callable[[PlannedTask], object] | None,
        with_real_paths: Callable[[str], str],
    ) -> None:
        self.plan = TaskPlan(team)
        #: The deltas of each part of the reasoning.
        self._said: list[list[str]] = []
        self._on_text, self._on_task = on_text, on_task
        self._with_real_paths = with_real_paths

    @property
    def reasoning(self) -> str:
        return self._with_real_paths("\n\n".join(filter(None, map("".join, self._said))).strip())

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
        title, description = self._with_real_paths(title), self._with_real_paths(description)
        try:
            task = self.plan.add(title, description, priority, after, owner)
        except ValueError as error:
            raise ModelRetry(str(error)) from None
        await _tell(self._on_task, task)
        return f"Created task {task.id}."

    async def add_dependency(self, task: int, after: int) -> str:
        """Make one task wait for another.

        Args:
            task: The number of the task that waits.
            after: The number of the task that must be done first.
        """
        try:
            self.plan.add_dependency(task, after)
        except ValueError as error:
            raise ModelRetry(str(error)) from None
        return f"Task {task} now comes after task {after}."

    async def listen(self, _: object, events: AsyncIterable[m.AgentStreamEvent]) -> None:
        parts: dict[int, list[str]] = {}
        async for event in events:
            match event:
                case m.PartStartEvent(index=index, part=m.TextPart(content=text) | m.ThinkingPart(content=text)):
                    # A part starts again where the model's reply broke off. `on_text` then gets a new paragraph.
                    gap = "\n\n" if any(map(any, self._said)) else ""
                    if index not in parts:
                        self._said.append(parts.setdefault(index, []))
                    parts[index][:] = [text]
                    await self._say(gap + text)
                case m.PartDeltaEvent(index=index, delta=m.TextPartDelta() | m.ThinkingPartDelta() as delta):
                    parts[index].append(delta.content_delta or "")
                    await self._say(parts[index][-1])

    async def _say(self, text: str) -> None:
        if text:
            await _tell(self._on_text, text)


async def _tell(listener: Callable[[Any], object] | None, news: object) -> None:
    if listener and inspect.isawaitable(pending := listener(news)):
        await pending
