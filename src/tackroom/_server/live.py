"""A stored conversation whose agent is running: its turns, and the answers that it waits for."""

import asyncio
import logging
import secrets
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from .._errors import SessionNotFound
from .._events import Done, Event, PermissionRequest, Question, ToolResult, to_json
from .._options import Image
from .._session.session import Session
from .._session.turn import Turn
from .._transcript import Answered, Failed, Prompted
from .problems import Problem, problem_for
from .resuming import BRIEFED, LOST, briefed
from .store import Conversation, NotSaved, Store

log = logging.getLogger("tackroom")


INTERRUPTED = Failed("interrupted", "The server stopped during this turn. Send a message to go on.")


class Live:
    def __init__(
        self,
        conversation: Conversation,
        session: Session,
        briefing: list[str],
        store: Store,
        on_change: Callable[[], None],
    ) -> None:
        self.conversation, self.session = conversation, session
        #: What the agent has yet to be told of the conversation.
        self._briefing = briefing
        #: Whether the agent turned out not to have the session that it was to resume.
        self.lost = False
        self._store, self._on_change = store, on_change
        self._loop = asyncio.get_running_loop()
        self._unsaved: list[bytes] = []
        self._turn: Turn[Any] | None = None
        self._task: asyncio.Task[None] | None = None
        #: The requests and questions that have no answer yet, under ids of ours: an agent may reuse its own.
        self.waiting: dict[str, PermissionRequest | Question] = {}
        self.idle_since = self._loop.time()

    async def start(self, text: str, images: list[Image], output: dict[str, Any] | None) -> None:
        if self.conversation.running:
            raise Problem(409, "busy", "A turn is running. Wait for it, steer it, or cancel it.")
        turn = self.session.stream(briefed(self._briefing, [text, *images]), output=output)
        self._store.flush()  # No turn starts while the last one is not saved.
        self._turn = await turn.__aenter__()
        self.conversation.running = True
        self.conversation.title = self.conversation.title or " ".join(text[:200].split())[:80]
        self._store.save(self.conversation)
        self._add(Prompted(text, len(images)))
        if self._briefing:
            self._add(BRIEFED)
        self._task = asyncio.create_task(self._follow(self._turn))

    async def cancel(self) -> None:
        if self._turn and self._task:
            task = self._task
            await self._turn.cancel()
            await asyncio.wait([task])

    async def steer(self, text: str) -> None:
        if self._turn is None:
            raise Problem(409, "not_running", "No turn is running. Send the text as a new turn.")
        await self._turn.steer(text)
        self._add(Prompted(text, steer=True))

    def answer(self, id: str, allow: bool, text: str | list[str]) -> None:
        asked = self.waiting.pop(id, None)
        if asked is None:
            raise Problem(409, "not_waiting", "That request is no longer waiting for an answer.")
        said = text if isinstance(text, str) else ", ".join(text)
        if isinstance(asked, PermissionRequest):
            asked.allow() if allow else asked.deny(said)
        else:
            asked.answer(text if allow else None)
        self._add(Answered(id, allow, said))

    async def close(self) -> None:
        await self.session.close()
        if self._task:
            await asyncio.wait([self._task])

    async def _follow(self, turn: Turn[Any]) -> None:
        last: Done | Failed = INTERRUPTED
        try:
            async for event in turn:
                if isinstance(event, Done):
                    last = event
                else:
                    self._add(self._seen(event))
            if turn.result.stop_reason != "cancelled":
                self._briefing = []
        except SessionNotFound:
            last, self.lost = Failed("session_not_found", LOST), True
        except Exception as error:
            last = _failed(error)
        finally:
            self.waiting.clear()
            self._turn = None
            self.idle_since = self._loop.time()
            self.conversation.running = False
            self.conversation.session_id = None if self.lost else self.session.id or self.conversation.session_id
            self._end_with(last)

    def _end_with(self, last: Done | Failed) -> None:
        """A turn that is not on the disk is no success, although its events can be read while the server runs."""
        self._store.append(self.conversation.id, self._unsaved)
        self._unsaved = []
        self._store.save(self.conversation)
        try:
            self._store.finish(self.conversation.id, to_json(last))
        except NotSaved as error:
            cause = f"{last.message} " if isinstance(last, Failed) else ""
            self._store.append(self.conversation.id, [to_json(Failed("not_saved", f"{cause}{error}"))])
        self._on_change()

    def _seen(self, event: Event) -> Event:
        if self.conversation.session_id is None and self.session.id:
            self.conversation.session_id = self.session.id  # Saved early, so that a crash leaves it resumable.
            self._store.save(self.conversation)
        if isinstance(event, PermissionRequest | Question):
            id = secrets.token_hex(8)
            if event.pending:
                self.waiting[id] = event
            return replace(event, id=id)
        if isinstance(event, ToolResult):  # The agent has withdrawn any request for that call.
            self.waiting = {k: v for k, v in self.waiting.items() if getattr(v, "tool_call_id", None) != event.id}
        return event

    def _add(self, event: object) -> None:
        if not self._unsaved:
            self._loop.call_soon(self._save)  # One write for all that arrived together.
        self._unsaved.append(to_json(event))

    def _save(self) -> None:
        if events := self._unsaved:
            self._unsaved = []
            self._store.append(self.conversation.id, events)
            self._on_change()


def _failed(error: Exception) -> Failed:
    if problem := problem_for(error):
        return problem.failure
    log.error("a turn failed unexpectedly", exc_info=error)
    return Failed("internal", "The server failed.")
