"""What outlasts a turn: the chain and which of its agents has the conversation, what was said, and what was spent."""

import asyncio
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from .._agents import quota, registry
from .._capabilities import Capabilities, Capability
from .._driver.driver import CLOSED
from .._driver.recording import Recording
from .._errors import AgentExited, BudgetExceeded, InvalidInput, TackroomError
from .._events import Handoff, Usage
from .._options import AgentChoice, AgentConfig, Options
from .._process.secrets import Secrets
from .._transcript import Briefing
from .chain import Auto, Link, configs, fit
from .connection import Connection
from .handoff import fails_over, final_error
from .undo import UndoStack

if TYPE_CHECKING:
    from .._workspace.snapshots import Snapshots
    from .history import SessionHistory


class SessionCore:
    """The state behind a `Session`, which its turns and its pool share."""

    def __init__(self, agent: AgentChoice, options: Mapping[str, Any]) -> None:
        self.history: SessionHistory | None = None
        if wanted := history_of(agent, options):
            from . import history

            self.history = history.SessionHistory(wanted, agent, options)
        self.configs: list[AgentConfig] = self.history.configs if self.history else configs(agent, options)
        self.chain: list[Link | Auto] = [fit(config) for config in self.configs]
        self.connection: Connection | None = None
        self.briefing = Briefing()
        #: Whether the current agent has yet to be given that.
        self.needs_briefing = bool(self.history and self.history.needs_briefing)
        #: Handoffs that the next turn should report.
        self.handoffs: list[Handoff] = []
        self.undo_stack = UndoStack()
        #: Held by the running turn.
        self.lock = asyncio.Lock()
        self.closed = False
        self.on_closed: Callable[[], object] = lambda: None
        #: What others have used of its budget, as the other entries of a race do.
        self.spent_elsewhere: Callable[[], list[Usage]] = list
        self._position = 0
        #: The positions that the conversation has left, in order.
        self._left: list[int] = []
        self._tokens, self._cost = 0, 0.0
        self._lent: tuple[Sequence[Callable[..., Any]], str] = (), ""
        self.secrets = Secrets()
        self._recordings: dict[Path, Recording] = {}
        self._snapshots: dict[Path, Snapshots] = {}

    @property
    def link(self) -> Link | Auto:
        return self.chain[self._position]

    def require(self, option: str, needs: Callable[[Capabilities], Capability]) -> None:
        """Every agent that might take a turn must have this capability. "auto" passes over those without."""
        self.chain = [link.requiring(option, needs) for link in self.chain]

    def snapshots(self, cwd: Path) -> "Snapshots":
        """They are kept from turn to turn, so that a large file is read only once."""
        from .._workspace.snapshots import Snapshots

        return self._snapshots.setdefault(cwd, Snapshots(cwd))

    def adopt(self, other: "SessionCore") -> None:
        """Take the options of a session that was never started, and that differ only in what belongs to a turn."""
        self.configs, self.history, self.needs_briefing = other.configs, other.history, other.needs_briefing
        self.chain = [
            wanted if isinstance(own, Auto) else _narrowed(wanted, own)
            for own, wanted in zip(self.chain, other.chain, strict=True)
        ]
        if self.connection and isinstance(link := self.link, Link):
            self.connection.link = link

    async def lend(self, tools: Sequence[Callable[..., Any]], instructions: str) -> None:
        """Agents fix these at their start, so one that is running is ended, and resumed at the next turn."""
        earlier_tools, earlier_text = self._lent

        def extended(link: Link) -> Link:
            own = [each for each in link.options.tools if not any(each is lent for lent in earlier_tools)]
            text = (
                (link.options.instructions or "").removesuffix(earlier_text).removesuffix("\n\n" * bool(earlier_text))
            )
            joined = "\n\n".join(filter(None, [text, instructions]))
            return replace(link, options=replace(link.options, tools=(*own, *tools), instructions=joined or None))

        async with self.lock:
            if tools:
                self.require("tools", lambda can: can.tools)
            if instructions:
                self.require("instructions", lambda can: can.instructions)
            chain = [
                Auto([*map(extended, each.links)]) if isinstance(each, Auto) else extended(each) for each in self.chain
            ]
            if self.connection:
                await self.connection.relaunch(chain[self._position].links[0])
            self.chain, self._lent = chain, (tuple(tools), instructions)

    def learn_secrets(self) -> None:
        """A prompt may hold one that no agent is given, or be kept although no agent has started."""
        for options in (link.options for each in self.chain for link in each.links):
            self.secrets.add_named({name: value for name, value in options.env.items() if value})
            self.secrets.add([options.endpoint.api_key] if options.endpoint and options.endpoint.api_key else [])
            for server in options.mcp_servers.values():
                self.secrets.add_named(server.env | server.headers)
        self.secrets.add_named(os.environ)

    def spend(self, usage: Usage) -> None:
        self._tokens, self._cost = self._spent_with(usage)

    def over_budget(self, options: Options, running: Usage | None = None) -> BudgetExceeded | None:
        """A running turn may use a budget up exactly. A new one needs some of it left."""
        tokens, cost = self._spent_with(running or Usage(), *self.spent_elsewhere())
        for option, spent, limit, shown in (
            ("token_budget", tokens, options.token_budget, "{:,} tokens"),
            ("cost_budget_usd", cost, options.cost_budget_usd, "${:.4f}"),
        ):
            if limit is not None and (spent > limit or (running is None and spent == limit)):
                return BudgetExceeded(
                    f"The session has used {shown.format(spent)} of {shown.format(limit)}. "
                    f"Resume it with a higher `{option}` to go on."
                )
        return None

    async def pick(self) -> Link:
        picked = await self.link.pick() if isinstance(self.link, Auto) else self.link
        link = self.chain[self._position] = _narrowed(self.link, picked)  # A pool may have handed us out meanwhile.
        return link

    async def connect(self, errors: list[TackroomError], used: Usage = Usage.ZERO) -> Connection:
        """The first agent, from the current one on, that starts. `errors` has one entry for each that has failed."""
        if self.connection is None and not self._left:
            self._pass_over_spent()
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
        if self.history and await self.history.recovers(self, error):
            return
        errors.append(self.publishable(error))
        if self.closed or not fails_over(error) or len(errors) >= len(self.chain):
            raise final_error(errors)
        if self.connection:
            await self.connection.close()
        leaving, self.connection = self.link.id, None
        self._left.append(self._position)
        self._position = self._next(tried=self._left[-len(errors) :])
        self.needs_briefing = True
        self.handoffs.append(Handoff(leaving, self.link.id, str(error), used))

    def _next(self, tried: Sequence[int] = ()) -> int:
        """The chain goes round from the current agent, and comes last to those that are known to be spent."""
        ahead: list[int] = [*range(self._position, len(self.chain)), *range(self._position)]
        untried = [at for at in ahead if at not in tried]
        unspent: Iterator[int] = (at for at in untried if not self.chain[at].spent_until())
        return next(unspent, untried[0])

    def _pass_over_spent(self) -> None:
        """Only the agent that made a conversation can continue it, so that one is tried all the same."""
        first = self.link
        if len(self.chain) > 1 and not (first.options.resume or first.options.fork) and (until := first.spent_until()):
            self._position = self._next()
            if self.link is not first:
                cause = f"The quota of {first.id} is spent until {quota.in_words(until)}."
                self.handoffs.append(Handoff(first.id, self.link.id, cause, Usage.ZERO))

    def publishable(self, error: TackroomError) -> TackroomError:
        """Every error passes through here on its way to the caller."""
        error.agent = error.agent or self.link.id
        error.args = (self.secrets.mask(str(error)),)
        if isinstance(error, AgentExited):
            error.stderr = self.secrets.mask(error.stderr)
        cause = error.__cause__ or error.__context__
        if cause and self.secrets.mask(repr(cause)) != repr(cause):
            error.__cause__ = error.__context__ = None
        return error

    async def end_agent(self) -> None:
        self.closed = True
        if self.connection:
            await self.connection.close()

    def release(self) -> None:
        """Let go of the files, once no turn can use them."""
        for recording in self._recordings.values():
            recording.close()
        for snapshots in self._snapshots.values():
            snapshots.close()
        if self.history:
            self.history.release()
        self.on_closed()

    def _spent_with(self, *more: Usage) -> tuple[int, float]:
        tokens = sum((usage.input_tokens or 0) + (usage.output_tokens or 0) for usage in more)
        return self._tokens + tokens, self._cost + sum(usage.cost_usd or 0 for usage in more)

    async def _connection(self) -> Connection:
        link = await self.pick()
        path = link.options.record
        if path and path not in self._recordings:
            self._recordings[path] = Recording(path, self.secrets)
        return Connection(link, self.secrets, self._recordings[path] if path else None)


def history_of(agent: object, options: Mapping[str, Any]) -> object:
    """A conversation is stored whole, if any agent that might have a part in it asks for that."""
    for each in agent if isinstance(agent, list | tuple) else [agent]:
        own = {**options, **registry.unpack(each)[1]}
        candidates = own.pop("candidates", None)
        if wanted := own.get("history") or (isinstance(candidates, list | tuple) and history_of(candidates, own)):
            return wanted
    return None


def _narrowed(offered: Link | Auto, picked: Link) -> Link:
    return next(link for link in offered.links if link.id == picked.id)
