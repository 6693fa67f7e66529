"""One of the editor's conversations, in ACP's terms: its updates, requests, commands and model picker."""

import asyncio
import contextlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from acp import Client, RequestError, schema

from .._errors import TackroomError
from .._events import (
    PermissionRequest,
    Plan,
    Question,
    Retry,
    StopReason,
    TextDelta,
    ThinkingDelta,
    ToolCall,
    ToolResult,
)
from .._session.session import Session
from .._transcript import Prompted, joined
from ..history._recorder import Recorder
from ..terminal._standing import StandingApprovals
from . import acp_questions
from . import acp_wire as wire
from .conversations import ConversationManager

#: Takes the folder, the editor's MCP servers, and the session's `history`.
Opener: TypeAlias = Callable[[Path, dict[str, Any], Recorder], Session]


class EditorSession:
    """`cwd` is the folder as the editor spells it."""

    def __init__(
        self,
        manager: ConversationManager,
        recorder: Recorder,
        cwd: Path,
        servers: dict[str, Any],
        editor: Client,
        open: Opener,
        *,
        has_forms: bool,
    ) -> None:
        self.agent = manager.open(recorder, self._start)
        self._id, self._cwd, self._servers, self._editor, self._open = recorder.id, cwd, servers, editor, open
        self._standing = StandingApprovals(cwd)
        self._one_request = asyncio.Lock()
        self._model: str | None = None
        self._put = acp_questions.in_a_form if has_forms else acp_questions.as_a_request
        self._commands: dict[str, str] = {}

    async def _start(self, recorder: Recorder) -> Session:
        session = await self._open(self._cwd, self._servers, recorder)
        try:
            if self._model:
                await session.set_model(self._model)
        except BaseException:
            await session.close()
            raise
        return session

    async def options(self) -> list[Any]:
        """A model picker, for an agent that lists its models and can change between them."""
        session, models = await self.agent.started(), []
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
        await (await self.agent.started()).set_model(model)
        self._model = model

    async def replay(self) -> None:
        recorder, updates = self.agent.recorder, wire.UpdateTranslator(self._cwd)
        for item in (entry.item for entry in joined(recorder.store.entries(recorder.conversation))):
            if isinstance(item, Prompted):
                await self._send(wire.user_message(item.text + "\n[an image]" * item.images))
            elif isinstance(item, TextDelta | ThinkingDelta | ToolCall | ToolResult | Plan):
                await self._send(updates.of(item))

    async def list_commands(self) -> None:
        """Tell the editor of them, if they have changed."""
        if session := self.agent.session:
            before, self._commands = self._commands, await asyncio.to_thread(session.describe_commands)
            if self._commands != before:
                await self._send(wire.commands_update(self._commands))

    async def prompt(self, blocks: Sequence[object]) -> StopReason:
        session = self.agent.session
        parts = wire.prompt_parts(blocks, session.commands if session else self._commands.keys)
        updates = wire.UpdateTranslator(self._cwd)
        asking: list[asyncio.Task[None]] = []
        try:
            async with self.agent.turn(parts) as turn:
                async for event in turn:
                    await self._send(updates.of(event))
                    if isinstance(event, Retry) and event.discarded:
                        await self._editor.ext_notification("tackroom/restart", {"sessionId": self._id})
                        await self._send(updates.anew(event.discarded))
                    if isinstance(event, PermissionRequest) and event.pending:  # Under "ask".
                        asking.append(asyncio.create_task(self._ask(event)))
                    if isinstance(event, Question) and event.pending:
                        asking.append(asyncio.create_task(self._answer(event)))
        finally:
            for task in asking:
                task.cancel()
            await asyncio.gather(*asking, return_exceptions=True)
        if problem := self.agent.recorder.problem:
            raise problem
        await self.list_commands()
        return turn.result.stop_reason

    async def _send(self, update: wire.Update | None) -> None:
        if update:
            await self._editor.session_update(session_id=self._id, update=update)

    async def _ask(self, request: PermissionRequest) -> None:
        allowed = False
        try:
            async with self._one_request:
                allowed = self._standing.allows(request) or await self._editor_allows(request)
        finally:
            await (request.allow() if allowed else request.deny())

    async def _answer(self, question: Question) -> None:
        answer = None
        try:
            async with self._one_request:
                answer = await self._put(self._editor, self._id, question)
        finally:
            await question.answer(answer)

    async def _editor_allows(self, request: PermissionRequest) -> bool:
        always = f"Always in this session ({self._standing.scope(request)})"
        options = [
            schema.PermissionOption(option_id="allow", name="Allow", kind="allow_once"),
            schema.PermissionOption(option_id="always", name=always, kind="allow_always"),
            schema.PermissionOption(option_id="reject", name="Reject", kind="reject_once"),
        ]
        try:
            answer = await self._editor.request_permission(
                session_id=self._id, tool_call=wire.permission_subject(request, self._cwd), options=options
            )
        except RequestError:
            return False
        chosen = answer.outcome.option_id if isinstance(answer.outcome, schema.AllowedOutcome) else None
        if chosen == "always":
            self._standing.add(request)
        if allowed := chosen in ("allow", "always"):
            await self._send(wire.running(request.tool_call_id))
        return allowed
