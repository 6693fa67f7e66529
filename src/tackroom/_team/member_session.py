"""One member's agent, wired to the board: its transcript, inbox, spend, and what it asks of a person."""

import asyncio
import contextlib
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from .._errors import InvalidInput, SessionNotFound, TackroomError, Unsupported
from .._events import Notice, PermissionRequest, Question, Result, ToolResult, Usage, UsageUpdate, to_json
from .._permissions import Deny
from .._session.api import session
from .._session.session import Session
from .._session.turn import Turn
from .._transcript import Answered, Failed, Item, Prompted
from .._workspace.environment import Environment
from ..board import Request
from ..board._ledger import WorkLog
from ..board._tools import board_tools
from . import prompts
from .config import MemberConfig
from .context import WorkerContext, tokens
from .member_options import agents_of, all_can, session_options
from .transcript import as_rows

#: How often one prompt is followed up, because messages came meanwhile.
FOLLOW_UPS = 5
_POLL_SECONDS = 0.25
# The team itself claims, moves and records reviews, and passes messages on.
_BOARD_TOOLS = ("list_tasks", "show_task", "comment_on_task", "attach_text", "read_attachment", "send_message")


class _Spend:
    """One turn's usage, written to the board as it grows: other workers count it, and it outlives a killed one."""

    def __init__(self, context: WorkerContext, work_log: WorkLog) -> None:
        self._context, self._work_log = context, work_log
        self.usage: Usage | None = None
        self._written: Usage | None = None
        self._row: int | None = None

    async def write(self, *, final: bool = False) -> None:
        if (usage := self.usage) and (final or usage != self._written):
            self._written = usage
            self._row = await asyncio.to_thread(
                self._work_log.record_spend, self._context.run_id, tokens(usage), usage.cost_usd, self._row, final=final
            )


class MemberSession:
    """One member's agent in one folder. It starts with the first `say`, and goes on with each later one."""

    def __init__(
        self,
        context: WorkerContext,
        member: MemberConfig,
        work_log: WorkLog,
        cwd: Path,
        tools: Sequence[Callable[..., str]] = (),
        installed: Environment | None = None,
    ) -> None:
        self._context, self._member, self._work_log = context, member, work_log
        #: What has yet to be written to the task's transcript.
        self._unwritten: list[Item] = []
        self._session: Session | None = None
        self._noted_id: str | None = None
        self._agents = agents_of(member, installed)
        self._options = session_options(member, cwd, self._ask_permission, installed)
        if all_can(member, self._options, "questions"):
            self._options["on_question"] = self._ask_question
        if all_can(member, self._options, "tools"):
            on_board = board_tools(context.board, work_log.member)
            self._options["tools"] = [*(on_board[name] for name in _BOARD_TOOLS), *tools]
        #: A session to continue, and what to say first to an agent that cannot.
        self.resume: str | None = None
        self.briefing = ""
        self._on_resuming = prompts.RESUMED
        #: Set whenever a tool has run, which may have changed files.
        self.acted = asyncio.Event()

    async def say(self, prompt: str, output: Any = None) -> Result[Any]:
        """Prompt the agent, and pass on the messages that came during its turn."""
        for _ in range(1 + FOLLOW_UPS):
            result = await self._say_once(prompt, output)
            if result.stop_reason != "done" or not await asyncio.to_thread(self._work_log.inbox):
                break
            prompt = ""
        return result

    async def rest(self) -> None:
        """End the agent. The next `say` resumes its conversation."""
        if self._session:
            self.resume, self._on_resuming = self._session.id, ""
            await self.aclose()

    async def aclose(self) -> None:
        session, self._session = self._session, None
        if session:
            await session.close()

    async def _say_once(self, prompt: str, output: Any) -> Result[Any]:
        if spent := await asyncio.to_thread(self._context.over_budget):
            raise spent
        if resume := self.resume:
            self.resume = None
            # InvalidInput: the session is of an agent that is no longer this member's.
            with contextlib.suppress(SessionNotFound, Unsupported, InvalidInput):
                self._session = await session(self._agents, **self._options, resume=resume)
                result = await self._turn(self._session, f"{self._on_resuming}\n\n{prompt}".strip(), output)
                self.briefing = ""
                return result
            await self.aclose()
        self._session = self._session or await session(self._agents, **self._options)
        briefing, self.briefing = self.briefing, ""
        return await self._turn(self._session, prompt, output, briefing)

    async def _turn(self, session: Session, prompt: str, output: Any, briefing: str = "") -> Result[Any]:
        received = await asyncio.to_thread(self._work_log.inbox)
        prompt = "\n\n".join(filter(None, [prompt, prompts.messages(received)])) or prompts.GO_ON
        if briefing:  # kept out of the transcript, from which the next briefing is made
            self._unwritten.append(Notice("A new conversation takes over, and is told what has happened so far."))
        self._unwritten.append(Prompted(prompt))
        await self._flush(session)
        ended, spend = asyncio.Event(), _Spend(self._context, self._work_log)
        try:
            async with session.stream(f"{briefing}\n\n{prompt}".lstrip(), output=output) as turn:
                await asyncio.to_thread(self._work_log.member.mark_read, [message.id for message in received])
                attendant = asyncio.create_task(self._attend(session, turn, spend, ended))
                try:
                    await self._read(turn, spend)
                finally:
                    ended.set()
                    await attendant
            spend.usage = turn.result.usage
            return turn.result
        except TackroomError as error:
            self._unwritten.append(Failed.of(error))
            if error.partial and tokens(error.partial.usage):
                spend.usage = error.partial.usage
            raise
        finally:
            await spend.write(final=True)
            await self._flush(session)

    async def _read(self, turn: Turn[Any], spend: _Spend) -> None:
        async for event in turn:
            self._unwritten.append(event)
            if isinstance(event, UsageUpdate) and event.usage != Usage():
                spend.usage = event.usage
            elif isinstance(event, ToolResult):
                self.acted.set()

    async def _attend(self, session: Session, turn: Turn[Any], spend: _Spend, ended: asyncio.Event) -> None:
        """While the turn runs: keep the board up to date, pass messages on, and hold the team to its budget."""
        try:
            while not await is_set_within(ended, _POLL_SECONDS):
                await self._flush(session)
                await spend.write()
                if spent := await asyncio.to_thread(self._context.over_budget):
                    raise spent
                if session.capabilities.steer and (received := await asyncio.to_thread(self._work_log.inbox)):
                    with contextlib.suppress(TackroomError):  # the turn has just ended: they go in the next prompt
                        await turn.steer(prompts.messages(received))
                        self._unwritten.append(Prompted(prompts.messages(received), steer=True))
                        await asyncio.to_thread(self._work_log.member.mark_read, [message.id for message in received])
        except Exception:
            await turn.cancel()
            raise

    async def _flush(self, session: Session) -> None:
        if self._member.role == "build" and session.id and session.id != self._noted_id:
            self._noted_id = session.id
            await asyncio.to_thread(self._work_log.note, session_id=session.id)
        items, self._unwritten = self._unwritten, []
        if entries := as_rows(items):
            await asyncio.to_thread(self._work_log.record_transcript, entries)

    async def _ask_permission(self, request: PermissionRequest) -> bool | Deny:
        closed = await self._wait_for_a_person("permission", request.title, request)
        return closed.status == "allowed" or Deny(closed.answer or "")

    async def _ask_question(self, question: Question) -> str | Sequence[str] | None:
        closed = await self._wait_for_a_person("question", question.text, question)
        return closed.choices or closed.answer if closed.status == "answered" else None

    async def _wait_for_a_person(self, kind: str, title: str, event: PermissionRequest | Question) -> Request:
        request_id = await asyncio.to_thread(self._work_log.ask, kind, title, json.loads(to_json(event)))
        try:
            while (request := await asyncio.to_thread(self._work_log.request, request_id)).status == "waiting":
                await asyncio.sleep(_POLL_SECONDS)
            allowed = request.status in ("allowed", "answered")
            self._unwritten.append(Answered(event.id, allowed, request.answer or ""))
            return request
        finally:
            await asyncio.to_thread(self._work_log.withdraw, request_id)


async def is_set_within(event: asyncio.Event, seconds: float) -> bool:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    return event.is_set()
