"""The HTTP server's conversations: turns that go on with nobody reading, and streams that follow them."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

from msgspec.structs import replace

from .._errors import NotRunning, TackroomError
from .._events import PermissionRequest, Question, to_json
from .._options import Prompt
from .._session.turn import Turn
from .._transcript import Undone
from ..history._recorder import Recorder
from ..history._store import Busy, Conversation, Store, folder_key
from .agents import AgentSupply
from .changes import EVERYTHING, Changes
from .conversations import ConversationAgent, ConversationManager
from .problems import Problem
from .settings import WITHIN, Settings
from .wire import KEEPALIVE, PING, frames

log = logging.getLogger("tackroom")

#: Seconds between looks at the store, for what other processes write.
POLL = 1.0


class Chats:
    """It sees only the conversations whose folder lies within the server's roots."""

    def __init__(self, settings: Settings, store: Store, supply: AgentSupply, pages: Changes) -> None:
        self._pages = pages
        self.closed = False
        self.manager = ConversationManager(store, supply.take_slot)
        self._settings, self._supply = settings, supply
        self._changes: WeakValueDictionary[str, asyncio.Event] = WeakValueDictionary()
        self._following: dict[str, asyncio.Task[None]] = {}
        #: What the pages were last told to be waiting, by conversation.
        self._announced: dict[str, set[str]] = {}
        supply.make_room = self.manager.make_room
        self._reaper = asyncio.create_task(self._let_idle_ones_go())

    def latest(self, limit: int, offset: int = 0, search: str = "") -> list[Conversation]:
        return self.manager.store.latest(limit, offset, roots=self._settings.roots, search=search)

    def get(self, id: str) -> Conversation:
        found = self.manager.get(id)
        if found and any(Path(found.cwd).is_relative_to(folder_key(root)) for root in self._settings.roots):
            return found
        raise Problem(404, "not_found", "There is no such session.")

    def agent(self, id: str) -> ConversationAgent | None:
        self.get(id)
        return self.manager.agents.get(id)

    def waiting(self, id: str) -> dict[str, PermissionRequest | Question]:
        return _waiting(self.agent(id))

    def all_waiting(self) -> dict[str, dict[str, PermissionRequest | Question]]:
        """By conversation. Any thread may ask."""
        return {id: asked for id, agent in list(self.manager.agents.items()) if (asked := _waiting(agent))}

    async def create(self, agent: str | None, cwd: str | None, permissions: str | None, **own: object) -> Conversation:
        settings = self._settings
        facts = {
            "agent": agent or settings.agent,
            "cwd": settings.folder(cwd),
            "permissions": settings.preset(permissions),
        }
        opened = self._open(None, facts | own)
        try:
            await opened.started()
            self.manager.store.add(opened.recorder.conversation)
        except BaseException:
            await self.manager.close(opened.recorder.id)
            raise
        self._pages.tell()
        return self.get(opened.recorder.id)

    def rename(self, id: str, title: str) -> Conversation:
        self.get(id)
        self.manager.store_of(id).update(id, {"title": " ".join(title.split())})
        self._pages.tell()
        return self.get(id)

    async def reconfigure(self, id: str, **choices: Any) -> None:
        """Give it another agent, permissions or sandbox from its next turn on, if they can be honoured."""
        was = self.get(id)
        was = replace(was, **self._held_to_ours(was))
        if (wanted := replace(was, **choices)) == was:
            return
        if was.running or ((agent := self.agent(id)) and agent.is_busy):
            raise Busy("A turn is running. Wait for it, or stop it.")
        self._supply.check(wanted)
        values = {name: getattr(wanted, name) for name in ("agent", "permissions")}
        self.manager.store_of(id).update(id, values | {"sandbox": wanted.sandbox and to_json(wanted.sandbox)})
        await self.manager.close(id)
        self._pages.tell(id)

    def as_served(self, id: str) -> Conversation:
        """With the agent and the permissions that its next turn here would have."""
        conversation = self.get(id)
        return replace(conversation, **self._held_to_ours(conversation))

    async def undo(self, id: str, turn: int | None, redo: bool) -> Undone:
        if self._settings.permissions in ("deny", "read-only"):
            raise Problem(403, "forbidden", "This server changes no files. Use `tackroom undo`.")
        try:
            undone = await self._opened(self.get(id)).undo(turn, redo=redo)
        finally:
            self._pages.tell()
        if undone is None:
            raise Problem(409, "nothing_to_move", f"There is nothing to {'redo' if redo else 'undo'} there.")
        return undone

    async def delete(self, id: str) -> None:
        self.get(id)
        await self.manager.delete(id)
        self._changed(id)
        self._pages.tell()

    async def start_turn(self, id: str, prompt: Prompt, output: dict[str, Any] | None) -> int:
        """Returns the number after which its entries come."""
        conversation = self.get(id)
        agent = self._opened(conversation)
        if id in self._following and not conversation.running:  # Its last entry has been written, and it is ending.
            await asyncio.wait([self._following[id]])
        if agent.is_busy:
            raise Busy("A turn is running. Wait for it, or stop it.")
        stack = contextlib.AsyncExitStack()
        turn = await stack.enter_async_context(agent.turn(prompt, output))
        self._following[id] = asyncio.create_task(self._follow(id, turn, stack))
        self._pages.tell()
        return agent.recorder.store.last_number(id)

    async def cancel(self, id: str) -> None:
        if agent := self.agent(id):
            following = self._following.get(id)
            await agent.cancel()
            if following:
                await asyncio.wait([following])

    async def steer(self, id: str, text: str) -> None:
        if not (agent := self.agent(id)) or not agent.turns:
            raise Problem(409, "not_running", "No turn is running. Send the text as a new turn.")
        try:
            await agent.turns[0].steer(text)
        except NotRunning as error:  # It has ended just now, and is being put away.
            if following := self._following.get(id):
                await asyncio.wait([following], timeout=5)
            raise Problem(409, "not_running", str(error)) from None

    def answer(self, id: str, request: str, allow: bool, text: str | list[str]) -> None:
        match self.waiting(id).get(request):
            case PermissionRequest() as asked:
                asked.allow() if allow else asked.deny(text if isinstance(text, str) else ", ".join(text))
            case Question() as asked:
                asked.answer(text if allow else None)
            case None:
                raise Problem(409, "not_waiting", "That request is no longer waiting for an answer.")

    async def events(self, id: str, after: int, follow: bool) -> AsyncIterator[bytes]:
        """Without `follow`, the stream ends once no turn is running."""
        yield PING
        silent = 0.0
        while not self.closed:
            change = self._changes.setdefault(id, asyncio.Event())
            # In this order, so that a turn that ends in another process between the two loses nothing.
            conversation = None if id in self._following else self.manager.get(id)
            if page := self.manager.store_of(id).page(id, after):
                after, silent = page[-1][0], 0
                yield frames(page)
                await asyncio.sleep(0)  # A long replay must not keep the others waiting.
                continue
            if id not in self._following and not (conversation and (follow or conversation.running)):
                return
            try:
                async with asyncio.timeout(POLL):
                    await change.wait()
            except TimeoutError:
                if (silent := silent + POLL) >= KEEPALIVE:
                    silent = 0
                    yield PING

    async def close(self) -> None:
        self._reaper.cancel()
        await self.manager.stop()
        await asyncio.gather(*self._following.values())
        await asyncio.sleep(0.05)  # Lets the listeners send each turn's last event.
        self.closed = True
        for id in list(self._changes):
            self._changed(id)

    def _held_to_ours(self, conversation: Conversation) -> dict[str, Any]:
        """One from the terminal or an editor gets our agent and policy, where we do not offer its own."""
        settings, agent, permissions = self._settings, conversation.agent, conversation.permissions
        if conversation.source != "server":
            agent = agent if self._supply.offers(agent) else settings.agent
            permissions = permissions if permissions in WITHIN[settings.permissions] else settings.permissions
        return {"agent": agent, "permissions": permissions}

    def _opened(self, conversation: Conversation) -> ConversationAgent:
        return self.manager.agents.get(conversation.id) or self._open(conversation, self._held_to_ours(conversation))

    def _open(self, stored: Conversation | None, facts: dict[str, Any]) -> ConversationAgent:
        recorder = Recorder(self.manager.store, "server", stored, **facts)
        recorder.on_written = lambda: self._changed(recorder.id)
        return self.manager.open(recorder, lambda _: self._supply.open(recorder, facts["agent"], facts["permissions"]))

    async def _follow(self, id: str, turn: Turn[Any], stack: contextlib.AsyncExitStack) -> None:
        """The session stores each event, and how the turn ended. They only have to be read."""
        try:
            async with stack:
                async for _ in turn:
                    pass
        except TackroomError:
            pass
        except Exception:
            log.exception("a turn failed unexpectedly")
        finally:
            del self._following[id]
            self._changed(id)
            self._pages.tell()

    def _changed(self, id: str) -> None:
        waiting, before = set(_waiting(self.manager.agents.get(id))), self._announced.pop(id, set())
        if waiting:
            self._announced[id] = waiting
        self._pages.tell(id if waiting == before else EVERYTHING)
        if change := self._changes.pop(id, None):
            change.set()

    async def _let_idle_ones_go(self) -> None:
        limit = self._settings.max_idle
        while True:
            await asyncio.sleep(limit / 10)
            while await self.manager.make_room(limit):
                pass


def _waiting(agent: ConversationAgent | None) -> dict[str, PermissionRequest | Question]:
    return {key: each for key, each in list(agent.recorder.waiting.items()) if each.pending} if agent else {}
