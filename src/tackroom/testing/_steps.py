"""The steps of a script: what the model does, in words that mean the same on every agent."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from os import PathLike
from typing import Any, TypeAlias


@dataclass(frozen=True)
class Say:
    """Answer with text, which ends the turn. With `more=True` the next step continues the same reply."""

    text: str
    _: KW_ONLY
    more: bool = False


@dataclass(frozen=True)
class Think:
    """Reason aloud, then go on to the next step."""

    text: str


@dataclass(frozen=True)
class Read:
    """Read a file. An agent with no tool for that runs `cat`."""

    path: str | PathLike[str]


@dataclass(frozen=True)
class Write:
    """Create a file. To change one that exists, `Read` and then `Edit` it, as several agents insist."""

    path: str | PathLike[str]
    content: str


@dataclass(frozen=True)
class Edit:
    """Replace the whole lines `old` with `new`."""

    path: str | PathLike[str]
    old: str
    new: str


@dataclass(frozen=True)
class Shell:
    """Run a shell command."""

    command: str


@dataclass(frozen=True)
class Call:
    """Call one of the caller's tools by its bare name, or one of the agent's own by its exact name."""

    name: str
    arguments: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Delegate:
    """Give `prompt` to a subagent, whose model plays `steps`. `agent` names it; the default is a general one."""

    prompt: str
    steps: Sequence[Step] = ()
    _: KW_ONLY
    agent: str | None = None
    background: bool = False


@dataclass(frozen=True)
class Parallel:
    """Make several tool calls in one reply."""

    steps: Sequence[Read | Write | Edit | Shell | Call]


@dataclass(frozen=True)
class Fail:
    """Answer with an HTTP error, and likewise each retry, or `times` times in all. Another prompt moves on.

    In the middle of a streamed reply, it breaks the connection instead.
    """

    status: int
    message: str = "The script fails here."
    _: KW_ONLY
    retry_after: float | None = None
    times: int | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    body: Mapping[str, Any] | None = None


@dataclass(frozen=True)
class Break:
    """Break the connection in the middle of the reply. The agent's retry gets the next step."""


@dataclass(frozen=True)
class MaxTokens:
    """End the reply as one that reached the limit on output tokens. An agent that goes on gets the next step."""


@dataclass(frozen=True)
class Overflow:
    """Refuse the prompt as too long, in the provider's words: for every request from now on, or for `times` of them."""

    _: KW_ONLY
    times: int | None = None


@dataclass(frozen=True)
class Overloaded:
    """Fail as an overloaded provider does: with its status, or `in_stream` after a 200. `times` is as for `Fail`."""

    _: KW_ONLY
    times: int | None = None
    in_stream: bool = False


@dataclass(frozen=True)
class Ramble:
    """Answer with prose that only quotes these JSON values, where the bare value was asked for."""

    values: Sequence[Any]

    @property
    def text(self) -> str:
        quoted = ", or perhaps ".join(map(json.dumps, self.values))
        return f"I have not made up my mind [yet]. Later I may answer {quoted}. For now, that is all."


@dataclass(frozen=True)
class Pause:
    """Wait, then go on to the next step."""

    seconds: float


@dataclass(frozen=True)
class Hold:
    """Keep back the rest of the reply until the test calls `release()`."""


@dataclass(frozen=True)
class Stall:
    """Send nothing more for this reply, and never end it."""


ToolStep: TypeAlias = Read | Write | Edit | Shell | Call | Delegate
Mishap: TypeAlias = Fail | Break | MaxTokens | Overflow | Overloaded
Step: TypeAlias = Say | Ramble | Think | ToolStep | Parallel | Mishap | Pause | Hold | Stall
