"""One of the editor's conversations: its agent, its permission requests, and its stored history."""

import asyncio
import contextlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

import msgspec
from acp import Client, RequestError, schema

from .._errors import SessionNotFound, TackroomError
from .._events import (
    Event,
    PermissionRequest,
    Plan,
    Result,
    Retry,
    StopReason,
    TextDelta,
    ThinkingDelta,
    ToolCall,
    ToolResult,
    to_json,
)
from .._options import Image
from .._session.session import Session
from .._session.turn import Turn
from ..terminal._standing import StandingApprovals
from . import acp_wire as wire
from .resuming import BRIEFED, LOST, briefed, resume
from .store import Conversation, Store

#: Takes the folder, the editor's MCP servers, and the session id to resume if there is one.
Opener: TypeAlias = Callable[[Path, dict[str, Any], str | None], Session]


class _Prompt(msgspec.Struct, tag="prompt", tag_field="type"):
    text: str


_Stored: TypeAlias = _Prompt | TextDelta | ThinkingDelta | ToolCall | ToolResult | Plan | Retry
_decode = msgspec.json.Decoder(_Stored).decode


class Thread:
    def __init__(self, record: Conversation, servers: dict[str, Any], editor: Client, store: Store, open: Opener):
        self.record = record
        self.session: Session | None = None
        #: How many prompts have yet to be answered.
        self.prompts = 0
        self._turns: set[Turn[Any]] = set()
        self._cancels = 0
        self._servers, self._editor, self._store, self._open = servers, editor, store, open
        self._cwd = Path(record.cwd)
        self._standing = StandingApprovals(self._cwd)
        self._one_request = asyncio.Lock()
        self._model: str | None = None
        self._unsaved: list[_Stored] = []
        self._opening = asyncio.Lock()
        #: What the agent has yet to be told of the conversation.
        self._briefing: list[str] = []

    async def opened(self) -> Session:
        """The session, with its agent started or resumed."""
        async with self._opening:
            if self.session is None:
                self.session, self._briefing = await resume(self.record, self._store, self._start)
            return self.session

    async def _start(self, id: str | None) -> Session:
        session = await self._open(self._cwd, self._servers, id)
        try:
            if self._model:
                await session.set_model(self._model)
        except BaseException:
            await session.close()
            raise
        return session

    async def close(self) -> None:
        """Ends the agent. The next prompt would resume it."""
        async with self._opening:
            session, self.session = self.session, None
        if session:
            await session.close()

    async def cancel(self) -> None:
        self._cancels += 1  # A prompt that is still waiting for its agent has no turn yet.
        await asyncio.gather(*(turn.cancel() for turn in self._turns))

    async def options(self) -> list[Any]:
        """A model picker, for an agent that lists its models and can change between them."""
        session, models = await self.opened(), []
        if session.capabilities.models and session.capabilities.set_model:
            with contextlib.suppress(TackroomError):
                models = await session.models()
        if not models:
            return []
        current = session.model or models[0]
        choices = [schema.SessionConfigSelectOption(value=m, name=m) for m in dict.fromkeys([*models, current])]
        return [
            schema.SessionConfigOptionSelect(
                type="select", id="model", name="Model", category="model", current_value=current, options=choices
            )
        ]

    async def set_model(self, model: str) -> None:
        await (await self.opened()).set_model(model)
        self._model = model

    async def replay(self) -> None:
        events: list[_Stored] = []
        for event in map(_decode, self._store.events(self.record.id)):
            if isinstance(event, Retry):
                _take_back(events, len(event.discarded))
            else:
                events.append(event)
        updates = wire.UpdateTranslator(self._cwd)
        for event in events:
            await self._send(wire.user_message(event.text) if isinstance(event, _Prompt) else updates.of(event))

    async def prompt(self, parts: list[str | Image]) -> StopReason:
        cancels = self._cancels
        self.prompts += 1
        try:
            self._store.flush()  # No turn starts while the last one is not saved.
            session = await self.opened()
            if self._cancels > cancels:
                return "cancelled"
            result = await self._take(session, parts)
        except SessionNotFound:
            await self.close()
            self.record.session_id = None
            self._store.save(self.record)
            raise SessionNotFound(LOST) from None
        finally:
            self.prompts -= 1
        self._store.flush()
        return result.stop_reason

    async def _take(self, session: Session, parts: list[str | Image]) -> Result[Any]:
        turn = session.stream(briefed(self._briefing, parts))
        said = "\n".join(part if isinstance(part, str) else "[an image]" for part in parts)
        self.record.title = self.record.title or " ".join(said.split())[:80]
        self._unsaved.append(_Prompt(said))
        updates = wire.UpdateTranslator(self._cwd)
        asking: list[asyncio.Task[None]] = []
        self._turns.add(turn)
        try:
            async with turn:
                if self._briefing:
                    await self._send(updates.of(BRIEFED))
                async for event in turn:
                    self._keep(event, session)
                    await self._send(updates.of(event))
                    if isinstance(event, Retry) and event.discarded:
                        await self._editor.ext_notification("tackroom/restart", {"sessionId": self.record.id})
                        await self._send(updates.anew(event.discarded))
                    if isinstance(event, PermissionRequest) and event.pending:  # Under "ask".
                        asking.append(asyncio.create_task(self._ask(event)))
            if turn.result.stop_reason != "cancelled":
                self.record.session_id, self._briefing = turn.result.session_id, []
            return turn.result
        finally:
            self._turns.discard(turn)
            self._save()
            for task in asking:
                task.cancel()
            await asyncio.gather(*asking, return_exceptions=True)

    async def _send(self, update: wire.Update | None) -> None:
        if update:
            await self._editor.session_update(session_id=self.record.id, update=update)

    async def _ask(self, request: PermissionRequest) -> None:
        allowed = False
        try:
            async with self._one_request:
                allowed = self._standing.allows(request) or await self._editor_allows(request)
        finally:
            await (request.allow() if allowed else request.deny())

    async def _editor_allows(self, request: PermissionRequest) -> bool:
        always = f"Always in this session ({self._standing.scope(request)})"
        options = [
            schema.PermissionOption(option_id="allow", name="Allow", kind="allow_once"),
            schema.PermissionOption(option_id="always", name=always, kind="allow_always"),
            schema.PermissionOption(option_id="reject", name="Reject", kind="reject_once"),
        ]
        try:
            answer = await self._editor.request_permission(
                session_id=self.record.id, tool_call=wire.permission_subject(request, self._cwd), options=options
            )
        except RequestError:
            return False
        chosen = answer.outcome.option_id if isinstance(answer.outcome, schema.AllowedOutcome) else None
        if chosen == "always":
            self._standing.add(request)
        if allowed := chosen in ("allow", "always"):
            await self._send(wire.running(request.tool_call_id))
        return allowed

    def _keep(self, event: Event, session: Session) -> None:
        if isinstance(event, Retry) and event.discarded:
            self._unsaved.append(event)
        if not isinstance(event, TextDelta | ThinkingDelta | ToolCall | ToolResult | Plan):
            return
        # Only now is there something to resume: an agent may not keep a session that it never answered in.
        self.record.session_id = session.id or self.record.session_id
        last = self._unsaved[-1] if self._unsaved else None
        if not isinstance(event, TextDelta | ThinkingDelta):
            self._unsaved.append(event)
            self._save()
        elif event.parent_id is None:
            if isinstance(last, TextDelta | ThinkingDelta) and type(last) is type(event) and len(last.text) < 8000:
                self._unsaved[-1] = type(last)(last.text + event.text)
            else:
                self._save()
                self._unsaved.append(event)

    def _save(self) -> None:
        self._store.save(self.record)
        self._store.append(self.record.id, [to_json(event) for event in self._unsaved])
        self._unsaved.clear()


def _take_back(events: list[_Stored], length: int) -> None:
    """Cuts this many characters off the end of the text."""
    for index in reversed(range(len(events))):
        if length <= 0:
            return
        if isinstance(event := events[index], TextDelta):
            kept = event.text[:-length]
            events[index : index + 1] = [TextDelta(kept)] if kept else []
            length -= len(event.text)
