"""Any of our agents, or a failover chain, as one ACP agent on standard input and output."""

import asyncio
import contextlib
import os
import uuid
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from typing import Any, cast

import acp
from acp import schema

from .._errors import InvalidInput, SessionNotFound, TackroomError
from . import acp_wire as wire
from .acp_thread import Opener, Thread
from .store import Conversation, Store

#: Few editors ever close a session. Past this many agents, the longest idle one ends, and resumes when it is needed.
MOST_AGENTS = 8
PAGE = 100


@contextlib.contextmanager
def _as_request_errors() -> Iterator[None]:
    try:
        yield
    except TackroomError as error:
        raise wire.request_error(error) from None


class _Agent:
    """The SDK calls these methods by their names, with arguments that we have no use for among the keywords."""

    _editor: acp.Client

    def __init__(self, name: str, open: Opener, store: Store, *, images: bool) -> None:
        self._name, self._open, self._store, self._images = name, open, store, images
        #: The one that was used last comes last.
        self.threads: dict[str, Thread] = {}

    def on_connect(self, conn: acp.Client) -> None:
        self._editor = conn

    async def initialize(self, **_: Any) -> schema.InitializeResponse:
        return schema.InitializeResponse(
            protocol_version=1,
            agent_info=schema.Implementation(name="tackroom", title=self._name, version=version("tackroom")),
            auth_methods=[],
            agent_capabilities=schema.AgentCapabilities(
                load_session=True,
                prompt_capabilities=schema.PromptCapabilities(image=self._images, embedded_context=True),
                mcp_capabilities=schema.McpCapabilities(http=True),
                session_capabilities=schema.SessionCapabilities(
                    list=schema.SessionListCapabilities(),
                    close=schema.SessionCloseCapabilities(),
                    delete=schema.SessionDeleteCapabilities(),
                ),
            ),
        )

    async def new_session(self, cwd: str, mcp_servers: Sequence[object] | None = None, **_: Any) -> Any:
        with _as_request_errors():
            record = Conversation(id=str(uuid.uuid4()), agent=self._name, cwd=cwd, permissions="ask")
            thread = await self._start(record, mcp_servers)
            return schema.NewSessionResponse(session_id=record.id, config_options=await thread.options() or None)

    async def load_session(
        self, cwd: str, session_id: str, mcp_servers: Sequence[object] | None = None, **_: Any
    ) -> Any:
        with _as_request_errors():
            live = self.threads.get(session_id)
            if (record := live.record if live else self._store.get(session_id)) is None:
                raise SessionNotFound(f"There is no session {session_id!r}. Start a new one.")
            if os.path.realpath(cwd) != os.path.realpath(record.cwd):
                raise InvalidInput(f"That session works in {record.cwd}. Open that folder to load it.")
            await self.close_session(session_id)
            thread = await self._start(record, mcp_servers)
            await thread.replay()
            return schema.LoadSessionResponse(config_options=await thread.options() or None)

    async def list_sessions(self, cwd: str | None = None, cursor: str | None = None, **_: Any) -> Any:
        if cursor and not (cursor.isascii() and cursor.isdigit() and len(cursor) < 10):
            raise wire.request_error(InvalidInput("That cursor is not one of ours. Leave it out to start again."))
        start = int(cursor or 0)
        records = [each for each in self._store.latest() if each.agent == self._name and cwd in (None, each.cwd)]
        sessions = [
            schema.SessionInfo(session_id=r.id, cwd=r.cwd, title=r.title, updated_at=r.updated_at.isoformat())
            for r in records[start : start + PAGE]
        ]
        more = len(records) > start + PAGE
        return schema.ListSessionsResponse(sessions=sessions, next_cursor=str(start + PAGE) if more else None)

    async def prompt(self, session_id: str, prompt: Sequence[object], **_: Any) -> Any:
        with _as_request_errors():
            return wire.response(await self._thread(session_id).prompt(wire.prompt_parts(prompt)))

    async def cancel(self, session_id: str, **_: Any) -> None:
        if thread := self.threads.get(session_id):
            await thread.cancel()

    async def set_config_option(self, config_id: str, session_id: str, value: str | bool, **_: Any) -> Any:
        with _as_request_errors():
            if config_id != "model" or not isinstance(value, str):
                raise InvalidInput('The only option is "model", and it takes a name.')
            thread = self._thread(session_id)
            await thread.set_model(value)
            return schema.SetSessionConfigOptionResponse(config_options=await thread.options())

    async def close_session(self, session_id: str, **_: Any) -> Any:
        if thread := self.threads.pop(session_id, None):
            await thread.cancel()
            await thread.close()
        return schema.CloseSessionResponse()

    async def delete_session(self, session_id: str, **_: Any) -> Any:
        await self.close_session(session_id)
        self._store.delete(session_id)
        return schema.DeleteSessionResponse()

    def _thread(self, id: str) -> Thread:
        if id not in self.threads:
            raise SessionNotFound(f"The session {id!r} is not open. Load it, or start a new one.")
        thread = self.threads[id] = self.threads.pop(id)
        return thread

    async def _start(self, record: Conversation, servers: Sequence[object] | None) -> Thread:
        if not os.path.isabs(record.cwd):
            raise InvalidInput(f"The working folder must be an absolute path, and {record.cwd!r} is not.")
        running = [thread for thread in self.threads.values() if thread.session]
        idle = [thread for thread in running if not thread.prompts]
        for thread in idle[: max(len(running) + 1 - MOST_AGENTS, 0)]:
            if not thread.prompts:  # One may have come while another agent was ending.
                await thread.close()
        thread = Thread(record, wire.mcp_servers(servers or ()), self._editor, self._store, self._open)
        await thread.opened()
        self.threads[record.id] = thread
        return thread


async def serve(name: str, open: Opener, store: Store, *, images: bool) -> None:
    """Answers the editor until it closes our input."""
    agent = _Agent(name, open, store, images=images)
    try:
        await acp.run_agent(cast(acp.Agent, agent))
    finally:
        await asyncio.gather(*(thread.close() for thread in agent.threads.values()))
