"""The front door: `session`, and `run` and `stream` for a single turn."""

from typing import Any, TypeVar, Unpack, overload

from .._events import Result
from .._options import AgentChoice, Prompt, SessionOptions, UntilChoice
from .core import SessionCore
from .session import Session, only_turn, run_only_turn
from .turn import Turn

T = TypeVar("T")


def session(agent: AgentChoice, **options: Unpack[SessionOptions]) -> Session:
    """A conversation of several turns. The options are checked here, and the agent starts when you enter it."""
    return Session(SessionCore(agent, options))


@overload
def stream(
    agent: AgentChoice, prompt: Prompt, *, output: type[T], until: UntilChoice = None, **options: Unpack[SessionOptions]
) -> Turn[T]: ...
@overload
def stream(
    agent: AgentChoice,
    prompt: Prompt,
    *,
    output: Any = None,
    until: UntilChoice = None,
    **options: Unpack[SessionOptions],
) -> Turn[Any]: ...
def stream(
    agent: AgentChoice,
    prompt: Prompt,
    *,
    output: Any = None,
    until: UntilChoice = None,
    **options: Unpack[SessionOptions],
) -> Turn[Any]:
    """One turn in a session of its own, to enter with `async with`. The agent ends with the block."""
    return only_turn(session(agent, **options), prompt, output, until)


@overload
async def run(
    agent: AgentChoice, prompt: Prompt, *, output: type[T], until: UntilChoice = None, **options: Unpack[SessionOptions]
) -> Result[T]: ...
@overload
async def run(
    agent: AgentChoice,
    prompt: Prompt,
    *,
    output: Any = None,
    until: UntilChoice = None,
    **options: Unpack[SessionOptions],
) -> Result[Any]: ...
async def run(
    agent: AgentChoice,
    prompt: Prompt,
    *,
    output: Any = None,
    until: UntilChoice = None,
    **options: Unpack[SessionOptions],
) -> Result[Any]:
    """Start the agent, take one turn to its end, and end the agent."""
    return await run_only_turn(session(agent, **options), prompt, output, until)
