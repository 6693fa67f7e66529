"""A conversation with an agent, as its caller holds it."""

import asyncio
from collections.abc import Awaitable, Callable, Generator, Sequence
from datetime import datetime
from typing import Any, Self, TypeVar, overload

from .._capabilities import Capabilities, Capability
from .._errors import InvalidInput, TackroomError
from .._events import Result
from .._options import AgentConfig, Image, Prompt, UntilChoice, check_options, checks
from .._options.until import read_until
from .._permissions import unwrap
from . import leaving, library
from .chain import Auto
from .connection import Connection
from .core import SessionCore
from .prompts import read_prompt
from .run import TurnRun
from .turn import Turn

T = TypeVar("T")


class Session:
    """An agent's process and the conversation in it. It takes one turn at a time; a second waits.

    Get one from `tackroom.session`, and either use it in `async with`, or await it and `close` it later.
    """

    def __init__(self, core: SessionCore) -> None:
        self._core = core
        self._runs: set[TurnRun] = set()
        self._closing: asyncio.Task[None] | None = None

    @property
    def id(self) -> str | None:
        """The id for `resume` and `fork`. A new conversation has none until its first turn has begun."""
        return self._core.connection.session_id if self._core.connection else None

    @property
    def agent(self) -> str:
        """The id of the agent that has the conversation now. It is `auto` until that has picked one."""
        return self._core.link.id

    @property
    def model(self) -> str | None:
        """That agent's model, where it is known."""
        return self._core.connection.model if self._core.connection else self._core.link.options.model

    @property
    def capabilities(self) -> Capabilities:
        """Those of the agent that has the conversation now."""
        link = self._core.link
        if isinstance(link, Auto):
            raise InvalidInput('"auto" picks its agent when the session opens. Enter the session first.')
        return link.capabilities

    @property
    def chain(self) -> list[AgentConfig]:
        """Its agents, each with all of its options. `tackroom.session(chain)` opens another session like it."""
        return list(self._core.configs)

    def spent_until(self) -> datetime | None:
        """When the first of its agents can work again, if all of them are known to have spent their quota."""
        resets = [link.spent_until() for link in self._core.chain]
        return min(filter(None, resets)) if all(resets) else None

    async def pick(self) -> str:
        """Have `auto` pick its agent now, which need not start it, and return that agent's id."""
        async with self._core.lock:
            return (await self._core.pick()).id

    @overload
    def stream(self, prompt: Prompt, *, output: type[T], until: UntilChoice = None) -> Turn[T]: ...
    @overload
    def stream(self, prompt: Prompt, *, output: Any = None, until: UntilChoice = None) -> Turn[Any]: ...
    def stream(self, prompt: Prompt, *, output: Any = None, until: UntilChoice = None) -> Turn[Any]:
        """A turn to enter with `async with`. `output` is a type or a JSON Schema for the answer, and `until` is
        the checks that the work must pass.
        """
        return self._turn(prompt, output, until)

    @overload
    async def run(self, prompt: Prompt, *, output: type[T], until: UntilChoice = None) -> Result[T]: ...
    @overload
    async def run(self, prompt: Prompt, *, output: Any = None, until: UntilChoice = None) -> Result[Any]: ...
    async def run(self, prompt: Prompt, *, output: Any = None, until: UntilChoice = None) -> Result[Any]:
        """Take one turn to its end."""
        check_someone_answers(self._core)
        return await _finish(self._turn(prompt, output, until))

    async def undo(self) -> list[str]:
        """Take back the last turn that changed files, keeping later edits, and list the files that this wrote.

        It needs `track_changes`. If a later edit collides, nothing is changed, and the error names the file.
        """
        return await self._move(backwards=True)

    async def redo(self) -> list[str]:
        """Put back what the last `undo` took."""
        return await self._move(backwards=False)

    async def set_model(self, model: str) -> None:
        """Use this model from the next turn on."""
        try:
            name = checks.word(model)
        except ValueError as error:
            raise InvalidInput(f"A model's name must be {error}.") from None
        await self._between_turns("set_model", lambda can: can.set_model, lambda agent: agent.set_model(name))

    async def models(self) -> list[str]:
        """The models that the agent offers."""
        return await self._between_turns("models", lambda can: can.models, Connection.models)

    async def compact(self) -> Result[None]:
        """Put a summary in place of the conversation so far, to make room. It takes a model call, as a turn does."""
        self._core.require("compact", lambda can: can.compact)
        return await _finish(Turn(TurnRun(self._core, [], None), self._start))

    def commands(self) -> list[str]:
        """The names that a `Command` can have here."""
        link = self._core.link.links[0]
        return sorted(entry.name for entry in library.commands(link.spec, link.options).values())

    def describe_commands(self) -> dict[str, str]:
        """The same names, each with its file's description or first paragraph."""
        link = self._core.link.links[0]
        return library.described(library.commands(link.spec, link.options).values())

    async def lend(self, tools: Sequence[Callable[..., Any]] = (), *, instructions: str = "") -> None:
        """Add to its own tools and instructions, in place of what was lent before. A running agent starts again."""
        lent = check_options({"cwd": self._core.link.options.cwd, "tools": tools, "instructions": instructions})
        await self._core.lend(lent.tools, lent.instructions or "")

    async def close(self) -> None:
        """Cancel any turn, and end the agent and everything it started. This finishes even if you are cancelled."""
        await asyncio.shield(self._begin_closing())

    def __await__(self) -> Generator[Any, None, Self]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> Self:
        try:
            async with self._core.lock:
                await self._core.connect([])
        except BaseException:
            await self.close()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _move(self, *, backwards: bool) -> list[str]:
        core = self._core
        async with core.lock:
            tracking = core.link.options.track_changes
            if core.history:
                return await core.history.move(redo=not backwards, tracking=tracking)
            return await core.undo_stack.move(backwards=backwards, tracking=tracking)

    async def _between_turns(
        self, option: str, needs: Callable[[Capabilities], Capability], act: Callable[[Connection], Awaitable[T]]
    ) -> T:
        async with self._core.lock:
            try:
                self._core.link.requiring(option, needs)
                return await act(await self._core.connect([]))
            except TackroomError as error:
                raise self._core.publishable(error) from error.__cause__

    def _turn(
        self, prompt: Prompt, output: Any, until: UntilChoice, then: Callable[[], Awaitable[None]] | None = None
    ) -> Turn[Any]:
        core, output_type = self._core, None
        parts = read_prompt(prompt, core.link.links[0].spec, core.link.options)
        if any(isinstance(part, Image) for part in parts):
            core.require("images", lambda can: can.images)
        if output is not None:
            from .._tools.output import OutputType

            output_type = OutputType(output)
            core.require("output", lambda can: can.output)
        if until is not None:
            until = read_until(until)
        return Turn(TurnRun(core, parts, output_type, until), self._start, then)

    def _start(self, run: TurnRun) -> None:
        task = run.start()
        for earlier in self._runs:
            # This task has left that turn's loop to prompt again, so nobody is left to read it.
            if earlier.reader is run.opener:
                earlier.cancel()
            elif earlier.reader is None and earlier.opener is run.opener:
                earlier.feed.lift_limit()  # It may be read only after this one, which has to wait for it.
        self._runs.add(run)
        task.add_done_callback(lambda _: self._runs.discard(run))

    def _begin_closing(self) -> asyncio.Task[None]:
        if self._closing is None:
            self._core.closed = True
            for run in self._runs:
                run.cancel()
            self._closing = asyncio.create_task(self._close())
        return self._closing

    async def _close(self) -> None:
        core, tasks = self._core, [run.task for run in self._runs if run.task]
        try:
            if tasks:
                await asyncio.wait(tasks, timeout=0.5)
            await core.end_agent()
            if tasks:
                await asyncio.wait(tasks)
            async with core.lock:  # A start that was under way may have opened more since.
                pass
        finally:
            try:
                await core.end_agent()
            finally:
                core.release()


def only_turn(session: Session, prompt: Prompt, output: Any, until: UntilChoice, *, pooled: bool = False) -> Turn[Any]:
    """A turn with whose block the session ends.

    A `pooled` agent that has only talked is like its pool's spare ones, so the pool waits for its end and we do not.
    """

    async def then() -> None:
        if pooled and turn._run.only_talked():
            leaving.note(session.id or "", session._begin_closing())
        else:
            await session.close()

    turn = session._turn(prompt, output, until, then)
    return turn


async def run_only_turn(
    session: Session, prompt: Prompt, output: Any, until: UntilChoice, *, pooled: bool = False
) -> Result[Any]:
    try:
        check_someone_answers(session._core)
        return await _finish(only_turn(session, prompt, output, until, pooled=pooled))
    except BaseException:
        await session.close()
        raise


async def _finish(turn: Turn[Any]) -> Result[Any]:
    async with turn:
        async for _ in turn:
            pass
    return turn.result


def check_someone_answers(core: SessionCore) -> None:
    for options in (link.options for each in core.chain for link in each.links):
        for name, value in (("permissions", unwrap(options.permissions)[1]), ("on_question", options.on_question)):
            if value == "ask" and not options.on_event:
                raise InvalidInput(
                    f'Under `run`, nobody would see what {name}="ask" waits for. Use `stream` or `on_event`.'
                )
