"""A conversation with an agent, as its caller holds it."""

import asyncio
from collections.abc import Generator, Mapping
from typing import Any, Self, TypeVar, overload

from .._capabilities import Capabilities
from .._errors import InvalidInput, TackroomError
from .._events import Result
from .._options import AgentChoice, Image, Prompt
from .._permissions import unwrap
from .checking import check_word
from .choice import Auto, Choice, choose
from .connection import Connection
from .conversation import Conversation
from .feed import Feed
from .prompts import read_prompt
from .turn import Turn
from .work import Work

T = TypeVar("T")


class Session:
    """An agent's process and the conversation in it. It takes one turn at a time; a second waits.

    Get one from `tackroom.session`, and either use it in `async with`, or await it and `close` it later.
    """

    def __init__(self, agent: AgentChoice, options: Mapping[str, Any]) -> None:
        self._conversation = Conversation(choose(agent, options))
        self._turns: set[Turn[Any]] = set()
        self._closing: asyncio.Task[None] | None = None

    @property
    def id(self) -> str | None:
        """The id for `resume` and `fork`. Some agents give none until the first turn."""
        connection = self._conversation.connection
        return connection.session_id if connection else None

    @property
    def capabilities(self) -> Capabilities:
        """Those of the agent that has the conversation now."""
        link = self._conversation.link
        if isinstance(link, Auto):
            raise InvalidInput('"auto" picks its agent when the session opens. Enter the session first.')
        return link.capabilities

    @overload
    def stream(self, prompt: Prompt, *, output: type[T]) -> Turn[T]: ...
    @overload
    def stream(self, prompt: Prompt, *, output: Any = None) -> Turn[Any]: ...
    def stream(self, prompt: Prompt, *, output: Any = None) -> Turn[Any]:
        """A turn to enter with `async with`. `output` is a type or a JSON Schema for the answer."""
        return self._turn(prompt, output)

    @overload
    async def run(self, prompt: Prompt, *, output: type[T]) -> Result[T]: ...
    @overload
    async def run(self, prompt: Prompt, *, output: Any = None) -> Result[Any]: ...
    async def run(self, prompt: Prompt, *, output: Any = None) -> Result[Any]:
        """Take one turn to its end."""
        return await self._finish(self._turn(prompt, output))

    async def set_model(self, model: str) -> None:
        """Use this model from the next turn on."""
        try:
            model = check_word(model)
        except ValueError as error:
            raise InvalidInput(f"A model's name must be {error}.") from None
        async with self._conversation.lock:
            try:
                await (await self._connected("set_model")).set_model(model)
            except TackroomError as error:
                raise self._conversation.publishable(error) from error.__cause__

    async def models(self) -> list[str]:
        """The models that the agent offers."""
        async with self._conversation.lock:
            try:
                connection = await self._connected("models")
                driver = await connection.ready()
                return await connection.wait_for(driver, driver.models())
            except TackroomError as error:
                raise self._conversation.publishable(error) from error.__cause__

    async def close(self) -> None:
        """Cancel any turn, and end the agent and everything it started. This finishes even if you are cancelled."""
        if self._closing is None:
            self._conversation.closed = True
            for turn in self._turns:
                turn._work.cancel()
            self._closing = asyncio.create_task(self._close())
        await asyncio.shield(self._closing)

    def __await__(self) -> Generator[Any, None, Self]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> Self:
        try:
            async with self._conversation.lock:
                await self._conversation.connect([])
        except BaseException:
            await self.close()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _connected(self, feature: str) -> Connection:
        if isinstance(link := self._conversation.link, Choice):
            link.require(feature)
        return await self._conversation.connect([])

    def _turn(self, prompt: Prompt, output: Any, *, then_close: bool = False) -> Turn[Any]:
        conversation = self._conversation
        parts = read_prompt(prompt, conversation.link.options.cwd)
        needs = ["images"] if any(isinstance(part, Image) for part in parts) else []
        output_type = None
        if output is not None:
            from .._tools.output import OutputType

            output_type = OutputType(output)
            needs.append("output")
        for link in conversation.chain:
            for feature in needs:
                link.require(feature)
        feed = Feed()
        work = Work(conversation, feed, parts, output_type)
        return Turn(conversation, feed, work, self._started, self.close if then_close else None)

    async def _finish(self, turn: Turn[Any]) -> Result[Any]:
        if any(unwrap(link.options.permissions)[1] == "ask" for link in self._conversation.chain):
            raise InvalidInput(
                'Under `run`, nobody would see the requests of permissions="ask". Use `stream`, or a function.'
            )
        async with turn:
            async for _ in turn:
                pass
        return turn.result

    def _started(self, turn: Turn[Any]) -> None:
        for earlier in self._turns:
            # This task has left that turn's loop to prompt again, so nobody is left to read it.
            if earlier._reader is asyncio.current_task():
                earlier._work.cancel()
            elif earlier._reader is None and earlier._opener is asyncio.current_task():
                earlier._feed.lift_limit()  # It may be read only after this one, which has to wait for it.
        self._turns.add(turn)
        if turn._task:
            turn._task.add_done_callback(lambda _: self._turns.discard(turn))

    async def _close(self) -> None:
        tasks = [turn._task for turn in self._turns if turn._task]
        try:
            if tasks:
                await asyncio.wait(tasks, timeout=0.5)
            await self._conversation.close()
            if tasks:
                await asyncio.wait(tasks)
            async with self._conversation.lock:  # A start that was under way may have opened more since.
                pass
        finally:
            await self._conversation.close()
            if snapshots := self._conversation.snapshots:
                snapshots.close()
