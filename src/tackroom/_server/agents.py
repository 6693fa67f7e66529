"""The server's supply of agents: which a request may name, how many may run, and the ones started ahead of need."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, Literal, TypeVar

from pydantic_ai.models import Model

from .._agents import registry
from .._agents.registry import AUTO
from .._agents.status import installed
from .._capabilities import Capabilities
from .._errors import TackroomError, suggestion
from .._options import AgentConfig, check_options
from .._permissions import Preset
from .._session.api import session
from .._session.chain import capabilities
from .._session.pool import Pool
from .._session.session import Session
from .._workspace.tracked import tracks_by_default
from ..history import Conversation
from ..history._recorder import Recorder
from ..llm import AgentModel, model
from .narrowing import has_sandbox, narrowed
from .problems import Problem
from .settings import Settings

T = TypeVar("T")
Future = TypeVar("Future", bound=asyncio.Future[Any])

LONGEST_CHAIN = 10


class AgentSupply:
    """Hands out sessions and models, within the server's permissions and its limit on running agents."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        #: Ends an idle agent, and says whether there was one.
        self.make_room: Callable[[], Awaitable[bool]] | None = None
        self._busy = 0
        self._closed = False
        self._offered: dict[str, list[str]] = {}
        self._tasks: set[asyncio.Future[Any]] = set()
        self._pools: dict[bool, Pool] = {}
        self._models: dict[str, Model] = {engine: model(engine) for engine in settings.engines}
        self._others: AgentModel | None = None
        self._stack = contextlib.AsyncExitStack()
        self._warm(attended=True)

    def installed(self) -> list[str]:
        """The ids whose program is there. It starts none of them."""
        found = []
        for id in self._settings.ids:
            with contextlib.suppress(TackroomError):
                name, given = registry.unpack(session(self.chain(id, "allow")).chain[0])
                if installed(registry.lookup(name), check_options(given)):
                    found.append(id)
        return found

    def capabilities(self, agent: str) -> Capabilities:
        return capabilities(self.chain(agent, "deny")[0])

    def chain(self, agent: str, preset: Preset, *, attended: bool = False) -> list[AgentConfig]:
        """Unattended, nobody could answer, so what would be asked is refused."""
        settings, names = self._settings, agent.split(",")
        for id in (registry.parse(name)[0] for name in names):
            if id != AUTO and id not in settings.ids and id.lower() not in settings.ids:
                offered = suggestion(id, [*settings.ids, *settings.engines])
                raise Problem(404, "model_not_found", f"This server has no agent or engine called {id!r}. {offered}")
        if len(names) > LONGEST_CHAIN:
            raise Problem(400, "invalid_input", f"A failover chain is at most {LONGEST_CHAIN} agents long.")

        def configured(instead: Preset) -> list[AgentConfig]:
            ask: Literal["ask"] | None = "ask" if attended else None
            return settings.configure(
                names, instead=instead, allow_rules=preset == settings.permissions, on_question=ask
            )

        chain = configured("deny" if preset == "ask" and not attended else preset)
        # In a sandbox, "read-only" runs commands unasked, which is more than these two allow.
        widens = preset == "read-only" and settings.permissions in ("deny", "ask") and has_sandbox(chain)
        return configured("deny") if widens else chain

    async def take_slot(self) -> Callable[[], None]:
        """Count one more agent at work. Call the result when it has ended."""
        limit = self._settings.max_sessions
        while self._busy >= limit and not self._closed:
            if not (self.make_room and await self.make_room()):
                said = f"{limit} agents are at work, which is the limit. Stop one, or wait."
                raise Problem(429, "too_many_sessions", said)
        if self._closed:
            raise Problem(503, "stopping", "The server is stopping.")
        self._busy += 1

        def give_back() -> None:
            self._busy -= 1

        return give_back

    async def one_off(self, work: Callable[[], Awaitable[T]]) -> T:
        """Work that runs an agent for a single request. It takes a slot, and is cancelled when the server stops."""
        give_back = await self.take_slot()
        try:
            return await self._track(asyncio.ensure_future(work()))
        finally:
            give_back()

    def offers(self, agent: str) -> bool:
        return all(registry.parse(name)[0] in (AUTO, *self._settings.ids) for name in agent.split(","))

    async def open(self, recorder: Recorder, agent: str, permissions: str) -> Session:
        """A stored conversation is held to today's roots and permissions, which may be narrower than its own."""
        settings, conversation = self._settings, recorder.conversation
        cwd, preset = settings.folder(conversation.cwd), settings.preset(permissions)
        kept: dict[str, Any] = {"history": recorder, "track_changes": await asyncio.to_thread(tracks_by_default, cwd)}
        is_usual = (agent, cwd, preset) == (settings.agent, settings.roots[0], settings.permissions)
        has_its_own = conversation.instructions or conversation.effort or conversation.sandbox
        if is_usual and not has_its_own and (pool := self._pools.get(True)):
            return await pool.session(**kept)
        return await session(self._chain_for(conversation, agent, cwd, preset), cwd=cwd, **kept)

    def check(self, conversation: Conversation) -> None:
        """Raise what opening it would, short of starting its agent."""
        cwd, preset = self._settings.folder(conversation.cwd), self._settings.preset(conversation.permissions)
        session(self._chain_for(conversation, conversation.agent, cwd, preset), cwd=cwd)

    async def models_of(self, agent: str) -> list[str]:
        async def ask() -> list[str]:
            async with session(self.chain(agent, self._settings.permissions), cwd=self._settings.roots[0]) as asked:
                return await asked.models() if asked.capabilities.models else []

        if agent not in self._offered:
            found = await self.one_off(ask)
            if agent not in (AUTO, *self._settings.ids):
                return found
            self._offered[agent] = found
        return self._offered[agent]

    def commands_of(self, agent: str, cwd: str | None) -> list[str]:
        return session(self.chain(agent, self._settings.permissions), cwd=self._settings.folder(cwd)).commands()

    def _chain_for(self, conversation: Conversation, agent: str, cwd: Path, preset: Preset) -> list[AgentConfig]:
        own: dict[str, Any] = {"instructions": conversation.instructions, "effort": conversation.effort}
        own = {name: value for name, value in own.items() if value}
        chain = [
            AgentConfig(link.id, **(link.options | own))  # type: ignore[arg-type]
            for link in self.chain(agent, preset, attended=True)
        ]
        if choice := conversation.sandbox:
            chain = [narrowed(link, choice, cwd, preset, self._settings.permissions) for link in chain]
        return chain

    async def model(self, name: str) -> Model:
        settings = self._settings
        if name in self._models:
            return self._models[name]
        chain = self.chain(name, settings.permissions)
        found = AgentModel(chain, cwd=settings.roots[0])
        if name == settings.agent:
            self._warm(attended=False)
            found = AgentModel(self._pools[False]) if False in self._pools else found
        if name == settings.agent or name in settings.ids:
            # An entered model keeps some agents waiting while their clients run tools.
            self._models[name] = await self._stack.enter_async_context(found)
        else:  # There is no end to the other names, so they share one such limit.
            self._others = self._others or await self._stack.enter_async_context(found)
            found._waiting = self._others._waiting
        return found

    def engine(self, name: str | None) -> Any:
        """For a bot, which sets its own permissions."""
        name = name or self._settings.agent
        if name in self._settings.engines:
            return self._models[name]
        self.chain(name, "deny")
        return self._settings.configure(name.split(","), instead=None, allow_rules=False, on_question=None)

    async def close(self) -> None:
        self._closed = True
        for task in self._tasks:
            task.cancel()
        pools = [pool.close() for pool in self._pools.values()]
        await asyncio.gather(*self._tasks, *pools, self._stack.aclose(), return_exceptions=True)

    def _warm(self, *, attended: bool) -> None:
        settings = self._settings
        if not settings.pool or attended in self._pools:
            return
        chain = self.chain(settings.agent, settings.permissions, attended=attended)
        pool = Pool(chain, size=settings.pool, max_idle=settings.max_idle, cwd=settings.roots[0])
        self._pools[attended] = pool.start()

    def _track(self, task: Future) -> Future:
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task
