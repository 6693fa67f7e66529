"""A session's state across turns: which agent of the chain has it, what was said, and what was spent."""

import asyncio

from .._driver.driver import CLOSED
from .._driver.recording import Recording
from .._errors import AgentExited, InvalidInput, TackroomError
from .._events import Handoff, Usage
from .._process.secrets import Secrets
from .._workspace.snapshots import Snapshots
from .budget import Budget
from .choice import Auto, Choice
from .connection import Connection
from .handoff import History, fails_over, final_error


class Conversation:
    def __init__(self, chain: list[Choice | Auto]) -> None:
        self.chain = chain
        self.connection: Connection | None = None
        self.budget = Budget()
        self.history = History()
        #: Whether the current agent has yet to be told the history.
        self.needs_briefing = False
        #: Handoffs that the next turn should report.
        self.handoffs: list[Handoff] = []
        #: Held by the running turn.
        self.lock = asyncio.Lock()
        self.closed = False
        #: Kept from turn to turn, so that a large file is read only once.
        self.snapshots: Snapshots | None = None
        self._position = 0
        self._secrets = Secrets()
        self._recordings: dict[object, Recording] = {}

    @property
    def link(self) -> Choice | Auto:
        return self.chain[self._position]

    async def connect(self, errors: list[TackroomError], used: Usage = Usage.ZERO) -> Connection:
        """The first agent, from the current one on, that starts. `errors` has one entry for each that has failed."""
        while not self.closed:
            try:
                if self.connection is None:
                    self.connection = await self._connection()
                if not self.closed:
                    await self.connection.ready()
                    return self.connection
            except TackroomError as error:
                if not self.closed:
                    await self.move_on(error, errors, used)
        raise InvalidInput(CLOSED)

    async def move_on(self, error: TackroomError, errors: list[TackroomError], used: Usage) -> None:
        """Make the next agent the current one, or raise if this error or the chain's end rules that out."""
        errors.append(self.publishable(error))
        if self.closed or not fails_over(error) or len(errors) >= len(self.chain):
            raise final_error(errors)
        if self.connection:
            await self.connection.close()
        leaving, self.connection = self.id(), None
        self._position = (self._position + 1) % len(self.chain)
        self.needs_briefing = True
        self.handoffs.append(Handoff(leaving, self.id(), str(error), used))

    def id(self) -> str:
        return "auto" if isinstance(self.link, Auto) else self.link.spec.id

    def publishable(self, error: TackroomError) -> TackroomError:
        """Every error passes through here on its way to the caller."""
        error.agent = error.agent or self.id()
        error.args = (self._secrets.mask(str(error)),)
        if isinstance(error, AgentExited):
            error.stderr = self._secrets.mask(error.stderr)
        cause = error.__cause__ or error.__context__
        if cause and self._secrets.mask(repr(cause)) != repr(cause):
            error.__cause__ = error.__context__ = None
        return error

    async def close(self) -> None:
        self.closed = True
        try:
            if self.connection:
                await self.connection.close()
        finally:
            for recording in self._recordings.values():
                recording.close()

    async def _connection(self) -> Connection:
        link = self.link
        choice = self.chain[self._position] = await link.pick() if isinstance(link, Auto) else link
        path = choice.options.record
        if path and path not in self._recordings:
            self._recordings[path] = Recording(path, self._secrets)
        return Connection(choice, self._secrets, self._recordings.get(path))
