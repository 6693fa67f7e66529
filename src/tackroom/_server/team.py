"""The team run that this server has started, if any. It is a process of its own."""

import asyncio
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from ..board import Board
from ..board import _glances as glances
from ..board._liveness import has_exited
from .problems import Problem
from .settings import Settings

if TYPE_CHECKING:
    from .._team.launch import TeamRun


def living_workers(board: Board) -> set[str]:
    """One that was killed stays on the board until another worker comes."""
    now = datetime.now(UTC)
    return {worker.id for worker in board.workers() if worker.lease_until > now and not has_exited(worker)}


class TeamRunner:
    """Starts and stops this server's team run, of which there is one at a time."""

    def __init__(self, settings: Settings, board: Board) -> None:
        self._settings, self._board = settings, board
        self._starting = asyncio.Lock()
        self._run: TeamRun | None = None
        self._ended: asyncio.Task[int] | None = None

    @property
    def run_id(self) -> int | None:
        return self._run.id if self._run and self._ended and not self._ended.done() else None

    async def start(self, goal: str | None) -> int:
        from .._team.launch import launch

        settings = self._settings
        if settings.team is None:
            raise Problem(409, "no_team", "This server has no team. Start it with --team FILE.")
        async with self._starting:
            if self._ended and (id := self.run_id) is not None:
                if not (await asyncio.to_thread(glances.run, self._board, id)).ended_at:
                    raise Problem(409, "busy", f"Run {id} is still going. Wait for it, or stop it.")
                await asyncio.wait([self._ended])  # Its process is still clearing up.
            self._run = await launch(settings.team, cwd=settings.roots[0], board=settings.board, goal=goal or None)
            self._ended = asyncio.create_task(self._run.wait())
            return self._run.id

    async def stop(self, id: int) -> None:
        if id != self.run_id:
            raise Problem(409, "not_running", f"This server is not running run {id}.")
        await self.close()

    async def close(self) -> None:
        if self._run and self._ended:
            await self._run.stop()
            await asyncio.wait([self._ended])
