"""The server's conversations: which have a running agent, who is listening to them, and when they are let go."""

import asyncio
import contextlib
import secrets
from collections.abc import AsyncIterator, Callable
from weakref import WeakValueDictionary

from .._events import to_json
from .agents import AgentSupply
from .live import INTERRUPTED, Live
from .problems import Problem
from .resuming import resume
from .settings import Settings
from .store import Conversation, NotSaved, SandboxChoice, Store
from .wire import KEEPALIVE, PING, frames


class Hub:
    def __init__(self, settings: Settings, store: Store, agents: AgentSupply) -> None:
        self.store = store
        self.closed = False
        self._settings, self._agents = settings, agents
        self._live: dict[str, tuple[Live, Callable[[], None]]] = {}
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._changes: WeakValueDictionary[str, asyncio.Event] = WeakValueDictionary()
        for conversation in store.latest():
            if conversation.running:
                conversation.running = False
                store.append(conversation.id, [to_json(INTERRUPTED)])
                store.save(conversation)
        agents.make_room = self._make_room
        self._reaper = asyncio.create_task(self._let_idle_ones_go())

    def get(self, id: str) -> Conversation:
        if conversation := self._live[id][0].conversation if id in self._live else self.store.get(id):
            return conversation
        raise Problem(404, "not_found", "There is no such session.")

    def live(self, id: str) -> Live | None:
        self.get(id)
        return self._live[id][0] if id in self._live else None

    async def create(
        self,
        agent: str | None,
        cwd: str | None,
        permissions: str | None,
        effort: str | None,
        instructions: str | None,
        sandbox: SandboxChoice | None = None,
    ) -> Conversation:
        settings = self._settings
        conversation = Conversation(
            id=secrets.token_hex(8),
            agent=agent or settings.agent,
            cwd=str(settings.folder(cwd)),
            permissions=settings.preset(permissions),
            effort=effort,
            instructions=instructions,
            sandbox=sandbox,
        )
        await self._open(conversation)
        self.store.save(conversation)
        try:
            self.store.flush()
        except NotSaved:
            await self.delete(conversation.id)
            raise
        return conversation

    async def wake(self, id: str) -> Live:
        """The conversation with its agent running, resumed if need be."""
        async with self._lock(id):
            if (live := self.live(id)) and live.lost:
                await self._release(id)
            return self.live(id) or await self._open(self.get(id))

    async def delete(self, id: str) -> None:
        async with self._lock(id):
            self.get(id)
            await self._release(id)
            self.store.delete(id)
        self._changed(id)

    async def events(self, id: str, after: int, follow: bool) -> AsyncIterator[bytes]:
        """Without `follow`, the stream ends once no turn is running."""
        yield PING
        while not self.closed:
            change = self._changes.setdefault(id, asyncio.Event())
            if page := self.store.page(id, after):
                after = page[-1][0]
                yield frames(page)
                await asyncio.sleep(0)  # A long replay must not keep the others waiting.
                continue
            running = id in self._live and self._live[id][0].conversation.running
            if not running and not (follow and self.store.get(id)):
                return
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(KEEPALIVE):
                    await change.wait()
                continue
            yield PING

    async def close(self) -> None:
        self._reaper.cancel()
        await asyncio.gather(*map(self._release, list(self._live)))
        await asyncio.sleep(0.05)  # Lets the listeners send each turn's last event.
        self.closed = True
        for id in list(self._changes):
            self._changed(id)

    def _lock(self, id: str) -> asyncio.Lock:
        return self._locks.setdefault(id, asyncio.Lock())

    async def _open(self, conversation: Conversation) -> Live:
        give_back = await self._agents.take_slot()
        try:
            session, briefing = await resume(conversation, self.store, lambda id: self._agents.open(conversation, id))
        except BaseException:
            give_back()
            raise
        id = conversation.id
        live = Live(conversation, session, briefing, self.store, lambda: self._changed(id))
        self._live[conversation.id] = live, give_back
        return live

    async def _release(self, id: str) -> None:
        if entry := self._live.pop(id, None):
            try:
                await entry[0].close()
            finally:
                entry[1]()

    def _changed(self, id: str) -> None:
        if change := self._changes.pop(id, None):
            change.set()

    async def _make_room(self, idle_for: float = 0) -> bool:
        """End the agent that has been idle longest, if that is so many seconds. Its next turn resumes it."""
        since = asyncio.get_running_loop().time() - idle_for
        idle = [
            (live.idle_since, id)
            for id, (live, _) in self._live.items()
            if not live.conversation.running and live.idle_since <= since and not self._lock(id).locked()
        ]
        if idle:
            _, id = min(idle)
            async with self._lock(id):
                if id in self._live and not self._live[id][0].conversation.running:
                    await self._release(id)
        return bool(idle)

    async def _let_idle_ones_go(self) -> None:
        limit = self._settings.max_idle
        while True:
            await asyncio.sleep(limit / 10)
            while await self._make_room(limit):
                pass
