"""A race: several agents do one task, each in a private copy, and the checks choose whose work the workspace gets."""

import asyncio
import contextlib
from collections.abc import Callable, Sequence
from typing import Any, Generic, Unpack

from msgspec import Struct

from .._agents.confining import sandbox_for_checks
from .._errors import (
    BudgetExceeded,
    ChecksFailed,
    InvalidInput,
    NotAuthenticated,
    NotInstalled,
    TackroomError,
    Unsupported,
)
from .._events import Event, OutputT_co, Result, Usage
from .._options import AgentChoice, Prompt, SessionOptions, Until, check_options
from .._options.until import read_until
from .._sandbox.probe import obstacle
from .._tracing import workflow
from .entrant import Entrant, RaceEntry, Task, Workspace
from .portal import Portal

#: The errors of an agent that could not begin, and so says nothing about the task.
_NEVER_BEGAN = (InvalidInput, Unsupported, NotInstalled, NotAuthenticated)


class Race(Struct, Generic[OutputT_co], frozen=True):
    """`winner` is the result of the first entry to pass. `entries` are in the order in which they were given."""

    winner: Result[OutputT_co]
    entries: list[RaceEntry[OutputT_co]]


async def race(
    agents: Sequence[AgentChoice],
    prompt: Prompt,
    *,
    until: str | Sequence[str] | Until,
    output: Any = None,
    wait_for_all: bool = False,
    apply: bool = True,
    on_progress: Callable[[int, Event | RaceEntry[Any]], object] | None = None,
    **options: Unpack[SessionOptions],
) -> Race[Any]:
    """Give each agent a private copy of the workspace, and apply the changes of the first whose work passes `until`.

    The others are then stopped, unless you `wait_for_all`. Agents may edit and run commands in a sandbox, unless the
    options say otherwise, and a budget is for all of them together. `on_progress` gets an entry's position with each
    of its events, and at last with its `RaceEntry`. An error that ends a race has `entries` too.
    """
    if not isinstance(agents, list | tuple) or not agents:
        raise InvalidInput('A race takes a list of agents, such as ["claude", "codex"].')
    if until is None:
        raise InvalidInput('A race needs `until`, the checks that choose its winner, such as "pytest -q".')
    if options.get("record") is not None:
        raise InvalidInput("A race's entries cannot share one `record`. Give each its own, in an AgentConfig.")
    task = Task(prompt, output, read_until(until), options, on_progress)
    workspace = Workspace(check_options({"cwd": options.get("cwd")}).cwd)
    entrants = [Entrant(position, agent, task, workspace) for position, agent in enumerate(agents)]
    if any(sandbox_for_checks(link.options) for each in entrants for link in each.links) and (
        error := await obstacle()
    ):
        raise error
    async with contextlib.AsyncExitStack() as stack:
        span = stack.enter_context(workflow("race"))
        stack.push_async_callback(workspace.aclose)
        await workspace.open()
        try:
            winner = await _run(entrants, wait_for_all)
            if winner is None:
                raise _nobody_passed([each.entry for each in entrants])
            span.set({"tackroom.race.winner": winner.entry.agent})
            if apply:
                await winner.apply()
        except TackroomError as error:
            error.entries = [each.entry for each in entrants]
            raise
    assert winner.entry.result
    return Race(winner.entry.result, [each.entry for each in entrants])


def race_sync(
    agents: Sequence[AgentChoice],
    prompt: Prompt,
    *,
    until: str | Sequence[str] | Until,
    output: Any = None,
    wait_for_all: bool = False,
    apply: bool = True,
    on_progress: Callable[[int, Event | RaceEntry[Any]], object] | None = None,
    **options: Unpack[SessionOptions],
) -> Race[Any]:
    """`race` for code with no event loop of its own."""
    rules: dict[str, Any] = {"output": output, "wait_for_all": wait_for_all, "apply": apply, "on_progress": on_progress}
    rules.update(options)
    with Portal() as portal:
        return portal.call(lambda: race(agents, prompt, until=until, **rules))


async def _run(entrants: list[Entrant], wait_for_all: bool) -> Entrant | None:
    """When this ends, however it does, every agent has ended and every copy is gone."""
    passed: list[Entrant] = []

    def stop() -> None:
        for each, task in zip(entrants, tasks, strict=True):
            if not each.has_ended and not task.cancelling():
                task.cancel()

    def on_passed(entrant: Entrant) -> None:
        passed.append(entrant)
        if not wait_for_all:
            stop()

    def spent_by_others(entrant: Entrant) -> Callable[[], list[Usage]]:
        return lambda: [usage for each in entrants if each is not entrant for usage in each.spending()]

    tasks = [asyncio.create_task(each.compete(on_passed, spent_by_others(each))) for each in entrants]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_EXCEPTION)
    finally:
        stop()
        await asyncio.wait(tasks)
    for task in tasks:
        if not task.cancelled():
            task.result()  # It raises what the caller's own function has raised.
    return passed[0] if passed else None


def _nobody_passed(entries: list[RaceEntry[Any]]) -> TackroomError:
    errors = [entry.error for entry in entries if entry.error]
    if errors and all(isinstance(error, _NEVER_BEGAN) for error in errors):
        return errors[0]
    reasons = "".join(f"\n  {entry.agent}: {str(entry.error).partition(chr(10))[0]}" for entry in entries)
    partial = next((entry.result for entry in entries if entry.outcome == "failed"), None)
    if any(isinstance(error, BudgetExceeded) for error in errors):
        return BudgetExceeded(f"The race's budget was spent before any entry passed.{reasons}", partial=partial)
    return ChecksFailed(f"No entry passed the checks, so nothing was applied.{reasons}", partial=partial)
