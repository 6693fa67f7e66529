"""Any of our agents, or a failover chain, as one ACP agent on standard input and output."""

import asyncio
import contextlib
import os
import uuid
import weakref
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any, cast

import acp
from acp import schema

from .._errors import InvalidInput, SessionNotFound, TackroomError
from ..history._recorder import Recorder
from ..history._store import Store, folder_key
from . import acp_wire as wire
from .acp_session import EditorSession, Opener
from .conversations import ConversationManager

#: Few editors ever close a session. Past this many agents, the longest idle one ends, and resumes when it is needed.
MOST_AGENTS = 8
PAGE = 100
#: Seconds in which an editor takes in a new session's id. It drops an update that comes before.
SETTLING = 0.05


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
        self.manager = ConversationManager(store, self._take_slot)
        self._sessions: dict[str, EditorSession] = {}
        self._changing = weakref.WeakValueDictionary[str, asyncio.Lock]()
        self._has_forms = False
        self._listing: set[asyncio.Task[None]] = set()

    def on_connect(self, conn: acp.Client) -> None:
        self._editor = conn

    async def initialize(
        self, client_capabilities: schema.ClientCapabilities | None = None, **_: Any
    ) -> schema.InitializeResponse:
        asks = client_capabilities.elicitation if client_capabilities else None
        self._has_forms = asks is not None and asks.form is not None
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
            recorder = Recorder(self._store, "editor", id=str(uuid.uuid4()), cwd=_folder(cwd))
            opened = await self._start(recorder, cwd, mcp_servers)
            options = await opened.options()
        self._listing.add(listing := asyncio.create_task(_list_commands_soon(opened)))
        listing.add_done_callback(self._listing.discard)
        return schema.NewSessionResponse(session_id=recorder.id, config_options=options or None)

    async def load_session(
        self, cwd: str, session_id: str, mcp_servers: Sequence[object] | None = None, **_: Any
    ) -> Any:
        async with self._alone(session_id):
            opened = self._sessions.get(session_id)
            stored = self.manager.get(session_id) or (opened.agent.recorder.conversation if opened else None)
            if stored is None:
                raise SessionNotFound(f"There is no session {session_id!r}. Start a new one.")
            if folder_key(_folder(cwd)) != stored.cwd:
                raise InvalidInput(f"That session works in {stored.cwd}. Open that folder to load it.")
            await self._close(session_id)
            opened = await self._start(Recorder(self._store, "editor", stored), cwd, mcp_servers)
            await opened.replay()
            await opened.list_commands()
            return schema.LoadSessionResponse(config_options=await opened.options() or None)

    async def list_sessions(self, cwd: str | None = None, cursor: str | None = None, **_: Any) -> Any:
        with _as_request_errors():
            if cursor and not (cursor.isascii() and cursor.isdigit() and len(cursor) < 10):
                raise InvalidInput("That cursor is not one of ours. Leave it out to start again.")
            start = int(cursor or 0)
            found = self._store.latest(PAGE + 1, start, cwd=cwd and _folder(cwd))
        sessions = [
            schema.SessionInfo(
                session_id=each.id, cwd=cwd or each.cwd, title=each.title, updated_at=each.updated_at.isoformat()
            )
            for each in found[:PAGE]
        ]
        more = len(found) > PAGE
        return schema.ListSessionsResponse(sessions=sessions, next_cursor=str(start + PAGE) if more else None)

    async def prompt(self, session_id: str, prompt: Sequence[object], **_: Any) -> Any:
        with _as_request_errors():
            return wire.response(await self._session(session_id).prompt(prompt))

    async def cancel(self, session_id: str, **_: Any) -> None:
        if opened := self._sessions.get(session_id):
            await opened.agent.cancel()

    async def set_config_option(self, config_id: str, session_id: str, value: str | bool, **_: Any) -> Any:
        with _as_request_errors():
            if config_id != "model" or not isinstance(value, str):
                raise InvalidInput('The only option is "model", and it takes a name.')
            opened = self._session(session_id)
            await opened.set_model(value)
            return schema.SetSessionConfigOptionResponse(config_options=await opened.options())

    async def close_session(self, session_id: str, **_: Any) -> Any:
        async with self._alone(session_id):
            await self._close(session_id)
            return schema.CloseSessionResponse()

    async def delete_session(self, session_id: str, **_: Any) -> Any:
        async with self._alone(session_id):
            self._sessions.pop(session_id, None)
            await self.manager.delete(session_id)
            return schema.DeleteSessionResponse()

    @contextlib.asynccontextmanager
    async def _alone(self, id: str) -> AsyncIterator[None]:
        """Loading, closing and deleting one session take turns, or one would lose track of another's agent."""
        async with self._changing.setdefault(id, asyncio.Lock()):
            with _as_request_errors():
                yield

    async def _close(self, id: str) -> None:
        self._sessions.pop(id, None)
        await self.manager.close(id)

    def _session(self, id: str) -> EditorSession:
        if id not in self._sessions:
            raise SessionNotFound(f"The session {id!r} is not open. Load it, or start a new one.")
        return self._sessions[id]

    async def _start(self, recorder: Recorder, cwd: str, servers: Sequence[object] | None) -> EditorSession:
        named = wire.mcp_servers(servers or ())
        opened = EditorSession(
            self.manager, recorder, Path(cwd), named, self._editor, self._open, has_forms=self._has_forms
        )
        try:
            await opened.agent.started()
        except BaseException:
            await self.manager.close(recorder.id)
            raise
        self._sessions[recorder.id] = opened
        return opened

    async def _take_slot(self) -> Callable[[], None]:
        while sum(agent.session is not None for agent in self.manager.agents.values()) >= MOST_AGENTS:
            if not await self.manager.make_room():
                break
        return lambda: None


async def _list_commands_soon(opened: EditorSession) -> None:
    await asyncio.sleep(SETTLING)
    with contextlib.suppress(ConnectionError):
        await opened.list_commands()


def _folder(cwd: str) -> str:
    if not os.path.isabs(cwd) or "\0" in cwd:
        raise InvalidInput(f"The working folder must be an absolute path, and {cwd!r} is not.")
    return cwd


async def serve(name: str, open: Opener, store: Store, *, images: bool) -> None:
    """Answers the editor until it closes our input."""
    agent = _Agent(name, open, store, images=images)
    try:
        await acp.run_agent(cast(acp.Agent, agent))
    finally:
        await agent.manager.stop()
