"""The sync forms. They only carry calls to the async code and back."""

import contextlib
import threading
from collections import deque
from collections.abc import Iterator
from typing import Any, Generic, Self, TypeVar, Unpack, overload

from .._capabilities import Capabilities
from .._events import Event, OutputT_co, Result
from .._options import AgentChoice, Prompt, SessionOptions, UntilChoice
from . import api
from .portal import Portal
from .session import Session
from .turn import Turn, has_ended, next_batch

T = TypeVar("T")


class SyncTurn(Generic[OutputT_co]):
    """A `Turn` for a plain `with` block and a plain `for` loop."""

    def __init__(self, portal: Portal, turn: Turn[OutputT_co]) -> None:
        self._portal, self._turn = portal, turn
        self._batch: deque[Event] = deque()
        #: The thread that has begun to read it.
        self._reader: int | None = None

    @property
    def result(self) -> Result[OutputT_co]:
        return self._turn.result

    def cancel(self) -> None:
        if not has_ended(self._turn):
            self._portal.call(self._turn.cancel)

    def steer(self, text: str) -> None:
        self._portal.call(lambda: self._turn.steer(text))

    def __enter__(self) -> Self:
        self._portal.call(self._turn.__aenter__)
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._portal.call(lambda: self._turn.__aexit__(kind))

    def __iter__(self) -> Iterator[Event]:
        self._reader = threading.get_ident()
        while len(self._batch) or self._portal.call(self._fetch):
            yield self._batch.popleft()

    async def _fetch(self) -> bool:
        """Take all the events that are waiting, since each trip between threads is slow."""
        await next_batch(self._turn, self._batch.append)
        return bool(self._batch)


class SyncSession:
    """A `Session` for a plain `with` block. Get one from `tackroom.session_sync`."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._portal = Portal()
        self._stack = contextlib.ExitStack()
        self._turns: list[SyncTurn[Any]] = []

    @property
    def id(self) -> str | None:
        return self._session.id

    @property
    def agent(self) -> str:
        return self._session.agent

    @property
    def model(self) -> str | None:
        return self._session.model

    @property
    def capabilities(self) -> Capabilities:
        return self._session.capabilities

    @overload
    def stream(self, prompt: Prompt, *, output: type[T], until: UntilChoice = None) -> SyncTurn[T]: ...
    @overload
    def stream(self, prompt: Prompt, *, output: Any = None, until: UntilChoice = None) -> SyncTurn[Any]: ...
    def stream(self, prompt: Prompt, *, output: Any = None, until: UntilChoice = None) -> SyncTurn[Any]:
        self._drop_unread()
        self._turns.append(turn := SyncTurn(self._portal, self._session.stream(prompt, output=output, until=until)))
        return turn

    @overload
    def run(self, prompt: Prompt, *, output: type[T], until: UntilChoice = None) -> Result[T]: ...
    @overload
    def run(self, prompt: Prompt, *, output: Any = None, until: UntilChoice = None) -> Result[Any]: ...
    def run(self, prompt: Prompt, *, output: Any = None, until: UntilChoice = None) -> Result[Any]:
        self._drop_unread()
        return self._portal.call(lambda: self._session.run(prompt, output=output, until=until))

    def undo(self) -> list[str]:
        self._drop_unread()
        return self._portal.call(self._session.undo)

    def redo(self) -> list[str]:
        self._drop_unread()
        return self._portal.call(self._session.redo)

    def set_model(self, model: str) -> None:
        self._portal.call(lambda: self._session.set_model(model))

    def compact(self) -> Result[None]:
        self._drop_unread()
        return self._portal.call(self._session.compact)

    def commands(self) -> list[str]:
        return self._session.commands()

    def describe_commands(self) -> dict[str, str]:
        return self._session.describe_commands()

    def models(self) -> list[str]:
        return self._portal.call(self._session.models)

    def close(self) -> None:
        if not self._portal.forked:  # The agent is the parent's, which may go on with it.
            self._stack.close()

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as stack:
            stack.enter_context(self._portal)
            self._portal.call(self._session.__aenter__)
            stack.callback(self._portal.call, self._session.close)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _drop_unread(self) -> None:
        """This thread has left a turn's loop to prompt again. A turn that another thread reads is waited for."""
        for turn in list(self._turns):
            if turn._reader == threading.get_ident():
                turn.cancel()
            if has_ended(turn._turn):
                with contextlib.suppress(ValueError):  # Another thread was first.
                    self._turns.remove(turn)


def session_sync(agent: AgentChoice, **options: Unpack[SessionOptions]) -> SyncSession:
    """`session` for code with no event loop of its own. It works in Jupyter too."""
    return SyncSession(api.session(agent, **options))


@overload
def run_sync(
    agent: AgentChoice, prompt: Prompt, *, output: type[T], until: UntilChoice = None, **options: Unpack[SessionOptions]
) -> Result[T]: ...
@overload
def run_sync(
    agent: AgentChoice,
    prompt: Prompt,
    *,
    output: Any = None,
    until: UntilChoice = None,
    **options: Unpack[SessionOptions],
) -> Result[Any]: ...
def run_sync(
    agent: AgentChoice,
    prompt: Prompt,
    *,
    output: Any = None,
    until: UntilChoice = None,
    **options: Unpack[SessionOptions],
) -> Result[Any]:
    """`run` for code with no event loop of its own."""
    with Portal() as portal:
        return portal.call(lambda: api.run(agent, prompt, output=output, until=until, **options))


@contextlib.contextmanager
def stream_sync(
    agent: AgentChoice,
    prompt: Prompt,
    *,
    output: Any = None,
    until: UntilChoice = None,
    **options: Unpack[SessionOptions],
) -> Iterator[SyncTurn[Any]]:
    """`stream` for a plain `with` block."""
    turn = api.stream(agent, prompt, output=output, until=until, **options)
    with Portal() as portal, SyncTurn(portal, turn) as entered:
        yield entered
