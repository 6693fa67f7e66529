"""Everything that a route can reach."""

import asyncio
from collections import deque
from typing import Annotated

from fastapi import Depends, Request

from ..board import Board
from ..history._store import Store
from .agents import AgentSupply
from .changes import Changes
from .chats import Chats
from .openai_responses_store import ResponseStore
from .openai_retries import MOST_ABANDONED
from .parts import Views
from .readiness import Readiness
from .settings import Settings
from .team import TeamRunner, living_workers


class ServerState:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        (store := Store.of(settings.conversations)).check()
        self.board = Board(settings.board)
        self.member = self.board.member(settings.member, person=True)
        self.changes, self.views = Changes(self._look), Views()
        self.agents = AgentSupply(settings)
        self.chats = Chats(settings, store, self.agents, self.changes)
        self.team = TeamRunner(settings, self.board)
        self.responses = ResponseStore(store.path, settings.roots[0])
        self.readiness = Readiness(settings, self.agents, self.changes)
        self.abandoned = deque[bytes](maxlen=MOST_ABANDONED)

    async def stop(self) -> None:
        """End every agent and every stream, so that the open connections can finish."""
        await asyncio.gather(self.agents.close(), self.chats.close(), self.team.close(), self.readiness.close())
        await self.changes.close()

    def close(self) -> None:
        self.chats.manager.store.close()
        self.responses.close()
        self.board.close()

    async def _look(self) -> object:
        """At what other processes change."""
        board = await asyncio.to_thread(lambda: (self.board.cursor(), living_workers(self.board)))
        return board, self.team.run_id, self.chats.manager.store.foreign_writes()


async def _state(request: Request) -> ServerState:
    state: ServerState = request.app.state.tackroom
    return state


State = Annotated[ServerState, Depends(_state)]
