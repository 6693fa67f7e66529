"""Agents that take one prompt, print JSON lines and exit. Each turn is a process, which resumes the one before."""

import asyncio
from typing import NamedTuple

from .._capabilities import unsupported
from .._errors import SessionNotFound, TackroomError
from .._events import StopReason
from .._process.process import Process
from .driver import Driver, Json, Launch, Parts, Setup

#: Seconds that a process may take to exit after its last word. It may still be saving the session.
EXIT_GRACE = 5.0

CANNOT_ASK = unsupported("this transport cannot ask")


class Run(NamedTuple):
    launch: Launch
    stdin: str = ""


def text_of(parts: Parts) -> str:
    return "\n\n".join(part for part in parts if isinstance(part, str))


class OneShotDriver(Driver):
    """A subclass provides `run` and `handle`, and calls `finish` on the stream's last message."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.session_id = setup.options.resume
        #: Whether this turn's process has said its last word.
        self.finished = False
        self._reason: StopReason = "done"
        self._error: TackroomError | None = None

    async def run(self, parts: Parts) -> Run:
        """The process for one turn: with `self.model`, and continuing `self.session_id` if that is set."""
        raise NotImplementedError

    def finish(self, error: TackroomError | None = None, reason: StopReason = "done") -> None:
        """The turn's outcome. It ends when the process has, so that the next one finds the session saved."""
        if not self.finished and self.process:
            self.finished, self._error, self._reason = True, error, reason
            timer = asyncio.get_running_loop().call_later(EXIT_GRACE, self.process.kill)
            self.process.ended.add_done_callback(lambda _: timer.cancel())

    def prompt_again(self, parts: Parts) -> None:
        """For `exited`, in place of ending the turn: run another process for it."""
        self.forget_scratch()
        self.background(self.prompt(parts, None))

    def not_found(self) -> SessionNotFound:
        id = self.session_id or self.options.fork
        return SessionNotFound(f"{self.setup.name} has no session {id}. Check the id and `cwd`.")

    async def open(self) -> None:
        """Nothing runs until there is a prompt."""

    async def prompt(self, parts: Parts, schema: Json | None) -> None:
        turn = self.turn
        self.finished, self._error = False, None
        launch, stdin = await self.run(parts)
        if turn.cancelling or not turn.running:
            turn.end("cancelled")
            return
        await self.spawn(launch)
        assert self.process
        if turn.cancelling:
            self.process.kill()
        self.process.write(stdin.encode())
        self.process.close_stdin()

    async def cancel(self) -> None:
        if self.process:
            self.process.kill()

    async def set_model(self, model: str) -> None:
        self.model = model

    def exited(self, process: Process) -> None:
        self.forget_scratch()
        if error := self._error if self.finished else self.explain_exit(process):
            self.turn.fail(error)
        else:
            self.turn.end(self._reason)
