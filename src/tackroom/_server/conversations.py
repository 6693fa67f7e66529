"""The stored conversations that a server has open: which have a running agent, and when that is let go."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, TypeAlias

from .._options import Prompt
from .._session.session import Session
from .._session.turn import Turn
from .._transcript import Undone
from ..history._recorder import Recorder
from ..history._store import Busy, Conversation, Store

#: Gives an open session that has this recorder as its `history`, and so goes on from what is stored.
StartAgent: TypeAlias = Callable[[Recorder], Awaitable[Session]]
#: Waits until one more agent may run. Its result is called when that has ended.
TakeSlot: TypeAlias = Callable[[], Awaitable[Callable[[], object]]]


class ConversationAgent:
    """The agent of one stored conversation. It starts when it is needed, and may be ended whenever it is idle."""

    def __init__(self, recorder: Recorder, start: StartAgent, take_slot: TakeSlot) -> None:
        self.recorder = recorder
        self.session: Session | None = None
        self.turns: list[Turn[Any]] = []
        self.idle_since = time.monotonic()
        self._start, self._take_slot = start, take_slot
        self._give_back: Callable[[], object] = lambda: None
        self._changing, self._closed = asyncio.Lock(), False
        #: How many prompts have yet to be answered, and how often they have all been cancelled.
        self._prompts = self._cancels = 0

    @property
    def is_busy(self) -> bool:
        return self._prompts > 0

    @property
    def is_idle(self) -> bool:
        return self.session is not None and not self.is_busy and not self._changing.locked()

    async def started(self) -> Session:
        async with self._changing:
            if self._closed:  # Nobody would end an agent that started now.
                raise Busy("The conversation was closed or changed meanwhile. Try again.")
            if self.session is None:
                give_back = await self._take_slot()
                try:
                    self.session, self._give_back = await self._start(self.recorder), give_back
                except BaseException:
                    give_back()
                    raise
                self.idle_since = time.monotonic()
            return self.session

    @contextlib.asynccontextmanager
    async def turn(self, prompt: Prompt, output: Any = None) -> AsyncIterator[Turn[Any]]:
        """Entering it raises if the prompt is no good, or if the conversation cannot be written."""
        cancels, self._prompts = self._cancels, self._prompts + 1
        try:
            turn = (await self.started()).stream(prompt, output=output)
            self.recorder.claim()
            async with turn:
                self.turns.append(turn)
                try:
                    if self._cancels > cancels:  # That came while the agent was starting.
                        await turn.cancel()
                    yield turn
                finally:
                    self.turns.remove(turn)
        finally:
            self._prompts, self.idle_since = self._prompts - 1, time.monotonic()
            if not self._prompts:
                self.recorder.release()

    async def undo(self, turn: int | None, *, redo: bool) -> Undone | None:
        """It needs no agent."""
        if self.is_busy:
            raise Busy("A turn is running. Wait for it, or stop it.")
        self._prompts += 1
        try:
            moved = await self.recorder.move(redo=redo, turn=turn)
        finally:
            self._prompts -= 1
        return moved[0] if moved else None

    async def cancel(self) -> None:
        self._cancels += 1
        await asyncio.gather(*(turn.cancel() for turn in self.turns))

    async def stop(self, *, for_good: bool = False) -> None:
        """End the process. Unless that is `for_good`, the next prompt starts it again."""
        async with self._changing:
            session, self.session = self.session, None
            if session:
                try:
                    await session.close()
                finally:
                    self._give_back()
            self._closed |= for_good


class ConversationManager:
    """What the HTTP server and the ACP server both adapt."""

    def __init__(self, store: Store, take_slot: TakeSlot) -> None:
        self.store, self._take_slot = store, take_slot
        self.agents: dict[str, ConversationAgent] = {}

    def store_of(self, id: str) -> Store:
        """One that cannot be written for now is in memory."""
        return self.agents[id].recorder.store if id in self.agents else self.store

    def get(self, id: str) -> Conversation | None:
        return self.store_of(id).get(id)

    def open(self, recorder: Recorder, start: StartAgent) -> ConversationAgent:
        agent = self.agents[recorder.id] = ConversationAgent(recorder, start, self._take_slot)
        return agent

    async def close(self, id: str) -> None:
        if agent := self.agents.get(id):
            await agent.cancel()
            await agent.stop(for_good=True)
            if self.agents.get(id) is agent:
                del self.agents[id]
            agent.recorder.save()

    async def delete(self, id: str) -> None:
        await self.close(id)
        self.store.delete(id)

    async def make_room(self, idle_for: float = 0) -> bool:
        """End the agent that has been idle longest, if that is so many seconds, and say whether there was one."""
        since = time.monotonic() - idle_for
        idle = [agent for agent in self.agents.values() if agent.is_idle and agent.idle_since <= since]
        if idle:
            await min(idle, key=lambda agent: agent.idle_since).stop()
        return bool(idle)

    async def stop(self) -> None:
        await asyncio.gather(*(agent.stop() for agent in self.agents.values()))
        for agent in self.agents.values():
            agent.recorder.save()
