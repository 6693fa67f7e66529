"""The order of a task's stages. This is replayed when a worker takes over, so it does no I/O of its own."""

from collections.abc import Awaitable, Callable
from typing import Literal, TypedDict

Stage = Literal["build", "check", "review", "merge", "give_up", "close"]


class Progress(TypedDict, total=False):
    """What one stage tells the next. It is stored, so a key that goes or changes needs a new `durable.VERSION`."""

    commit: str
    #: Files that the commit lacks and that may be part of the work, which a worker on another machine would not see.
    undecided: list[str]
    #: What the builder must put right.
    feedback: str
    #: Whether the builder needs the team's latest work in its folder for that.
    update: bool
    #: The attempt has ended, for better or worse.
    over: bool


async def finish_task(step: Callable[[Stage, Progress], Awaitable[Progress]], rounds: int) -> None:
    progress: Progress = {}
    stages: tuple[Stage, ...] = ("build", "check", "review", "merge")
    for _ in range(rounds):
        for stage in stages:
            progress = await step(stage, progress)
            if "commit" not in progress:
                break
        if progress.get("over"):
            break
    else:
        await step("give_up", progress)
    await step("close", {})
