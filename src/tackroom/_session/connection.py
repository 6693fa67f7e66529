"""One agent of a session: its process, started again if it is lost, and the server for the caller's tools."""

import asyncio
import logging
from collections.abc import Awaitable, Iterator
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, TypeVar

from msgspec.structs import replace

from .._agents import quota, registry
from .._agents.prepare import prepare
from .._driver.driver import CLOSED, Driver, Json, Parts
from .._driver.recording import Recording
from .._errors import AgentExited, AgentStalled, InvalidInput, TackroomError, TurnTimeout
from .._events import Notice
from .._options import TOOL_SERVER, for_turn
from .._policy.words import limits_in_words, note
from .._process.secrets import Secrets
from . import leaving, library
from .chain import Link
from .exchange import Exchange
from .feed import Feed
from .prompts import preamble

if TYPE_CHECKING:
    from .._policy.policy import Policy
    from .._sandbox.confinement import Confinement
    from .._tools.server import ToolServer

T = TypeVar("T")

_CODE_IS_OFF = "The hooks, MCP servers and allow rules in {} are off. `project_config=True` turns them on."


#: Set while an agent starts and while it takes a turn, and so in each task and callback that either leaves running.
logging_for: "ContextVar[Connection | None]" = ContextVar("logging_for", default=None)


def _with_session_id(record: logging.LogRecord) -> bool:
    """The id is in the text too, since a format that names `session_id` would fail on other loggers' records."""
    connection = logging_for.get()
    own = connection.driver.session_id if connection and connection.driver else None
    record.session_id = id = connection and (f"{connection.link.id}:{own}" if own else connection.session_id)
    if id:
        record.msg = f"[{id.replace('%', '%%') if record.args else id}] {record.msg}"
    return True


logging.getLogger("tackroom").addFilter(_with_session_id)


class Connection:
    """`link` has the options that are wanted now. The driver has those that it was started with."""

    def __init__(self, link: Link, secrets: Secrets, recording: Recording | None) -> None:
        self.link = link
        self.driver: Driver | None = None
        self.exchange: Exchange | None = None
        self._secrets, self._recording = secrets, recording
        self._tools: ToolServer | None = None
        self.sandbox: Confinement | None = None
        self._options = link.options
        #: After a compaction of ours: the summary for the next prompt, and the conversation that it stands for.
        self._summary: list[str] = []
        self._summarised: str | None = None
        self._notices = [
            Notice(_CODE_IS_OFF.format(", ".join(off)))
            for off in [library.code_left_off(link.spec, link.options)]
            if off
        ]
        self._equip()
        self._judge: tuple[Link, Policy] | None = None
        self.prompted = False
        #: How many the present driver has been sent.
        self._prompts = 0
        self._closed = False

    @property
    def session_id(self) -> str | None:
        """Agents store a conversation with its first prompt. Until then, its id could not be resumed."""
        own = (self.prompted and self.driver and self.driver.stored and self.driver.session_id) or self._options.resume
        return f"{self.link.spec.id}:{own}" if own else self._summarised

    @property
    def model(self) -> str | None:
        model = self.driver.model if self.driver else self._options.model
        return model if isinstance(model, str) else None  # Drivers copy it straight from the agent's JSON.

    def _equip(self) -> None:
        """What the agent has no place for goes before its first prompt."""
        wanted, can = self.link.options, self.link.capabilities
        limits = [note(words) for words in [limits_in_words(wanted)] if words]
        if limits and can.instructions == "native":
            wanted = replace(wanted, instructions="\n\n".join(filter(None, [wanted.instructions, limits.pop()])))
        skills = library.skills(self.link.spec, wanted)
        self._skill_folders = [entry.file.parent for entry in skills]
        transport = self.link.spec.transports[wanted.transport or next(iter(self.link.spec.transports))]
        loaded = {*(transport.loads_skills(wanted) if transport.loads_skills else ()), *[""] * (can.skills == "native")}
        if can.skills and (listed := library.listing([entry for entry in skills if entry.place not in loaded])):
            wanted = replace(wanted, instructions="\n\n".join(filter(None, [wanted.instructions, listed])))
        self._preamble = [*limits, *preamble(wanted, can)]
        self._options = replace(
            self._options,
            tools=wanted.tools,
            mcp_servers=self._options.mcp_servers if self._tools else wanted.mcp_servers,
            instructions=wanted.instructions if can.instructions == "native" else None,
            subagents=wanted.subagents if can.subagents == "native" else {},
        )

    def _policy(self) -> "Policy":
        from .._policy.policy import Policy

        def project_files() -> Iterator[str]:
            """The workspace may be opened with another agent next, so every agent's settings are guarded."""
            for spec in (self.link.spec, *registry.drivable()):
                yield from spec.project_files

        if self._judge is None or self._judge[0] is not self.link:
            readable = [*self._skill_folders, *([self.sandbox.shared] if self.sandbox else [])]
            self._judge = self.link, Policy(self.link.options, project_files(), readable)
        return self._judge[1]

    async def ready(self) -> Driver:
        """The driver, opened. One that was lost is replaced, and its conversation resumed."""
        token = logging_for.set(self)
        try:
            return await self._ready()
        finally:
            logging_for.reset(token)

    async def _ready(self) -> Driver:
        if self.exchange and self.exchange.breach:
            raise self.exchange.breach
        if old := self.driver:
            busy = self.exchange and not self.exchange.finished.done()
            if not old.lost.done() and (busy or not old._outdated()):
                return old
            if self._recording and not old.lost.done():
                self._recording.write({"outdated": self._prompts})
            await old.close()
            if self.prompted and old.stored and old.session_id:
                if not self.link.capabilities.resume:
                    raise old.lost.result()
                self._options = replace(self._options, resume=old.session_id, fork=None)
        if self._options.tools and self._tools is None:
            from .._tools.server import ToolServer

            self._tools = ToolServer(self._options.tools, lambda: self.exchange, self.link.spec.tool_metadata)
            servers = {**self._options.mcp_servers, TOOL_SERVER: await self._tools.start()}
            self._options = replace(self._options, mcp_servers=servers)
        if (sandbox := self._options.sandbox) and self.sandbox is None:
            from .._agents.confining import confinement_for, servers_by_path

            self._options = replace(self._options, mcp_servers=servers_by_path(self._options))
            sandbox = replace(sandbox, read=(*sandbox.read, *self._skill_folders))
            self.sandbox = await (await confinement_for(sandbox, self.link.spec, self._options)).open()
            self.sandbox.on_failure = lambda error: self.driver.abandon(error) if self.driver else None
        if continued := self._options.resume or self._options.fork:
            await leaving.gone(f"{self.link.spec.id}:{continued}")
        self._prompts = 0
        self.driver = driver = await prepare(
            self.link.spec,
            for_turn(self._options, self.link.options),
            self._secrets,
            self._recording,
            self.sandbox,
            self._skill_folders,
        )
        try:
            if self._closed:
                raise InvalidInput(CLOSED)
            await self.wait_for(driver, driver.open())
            if self.sandbox:
                await self.wait_for(driver, self.sandbox.proven())
        except BaseException as error:
            driver.abandon(error if isinstance(error, TackroomError) else AgentStalled("Its start was interrupted."))
            raise
        return driver

    async def wait_for(self, driver: Driver, work: Awaitable[T]) -> T:
        """Await one of the driver's methods, but not past its death or the time limits."""
        idle, total = self.link.options.idle_timeout, self.link.options.timeout
        limit = min((seconds for seconds in (idle, total) if seconds), default=None)
        task = asyncio.ensure_future(work)
        either: list[asyncio.Future[Any]] = [task, driver.lost]
        try:
            await asyncio.wait(either, timeout=limit, return_when=asyncio.FIRST_COMPLETED)
            if task.done():
                return task.result()
        except TackroomError:
            raise
        except OSError as error:  # No room for its config, or no descriptor left.
            raise AgentExited(f"Cannot run {self.link.spec.name}: {error}. Put that right, and try again.") from error
        except Exception as error:
            raise driver.unreadable(error) from error
        finally:
            task.cancel()
        if not driver.lost.done():
            kind, option = (AgentStalled, "idle_timeout") if limit == idle else (TurnTimeout, "timeout")
            name = self.link.spec.name
            driver.abandon(kind(f"{name} did not answer in {limit:g} s. Raise `{option}`, or run `tackroom doctor`."))
        raise driver.lost.result()

    async def models(self) -> list[str]:
        driver = await self.ready()
        return await self.wait_for(driver, driver.models())

    async def set_model(self, model: str) -> None:
        driver = await self.ready()
        await self.wait_for(driver, driver.set_model(model))
        driver.model = model
        self._options = replace(self._options, model=model)

    async def relaunch(self, link: Link) -> None:
        """End the process, so that `ready` starts it again with the tools and the instructions of `link`."""
        if self.prompted:
            link.requiring("resume", lambda can: can.resume)
        await self._stop()
        introduced = (
            self.prompted and not self._preamble and link.options.instructions == self.link.options.instructions
        )
        self.link = link
        self._equip()
        if introduced:
            self._preamble = []

    async def start_over(self, summary: str = "", *, resume: str | None = None) -> None:
        """End the process, so that `ready` resumes that conversation, or starts one that is first told the summary."""
        self._summarised = self.session_id if summary else None
        await self._stop()
        self.driver, self.prompted = None, False
        self._options = replace(self._options, resume=resume, fork=None)
        self._equip()
        self._summary = [f"<summary>\nThis is our conversation so far.\n{summary}\n</summary>"] if summary else []

    def begin(self, driver: Driver, feed: Feed, parts: Parts, schema: Json | None, **limits: Any) -> Exchange:
        """Send a prompt, or with no `parts` ask for a compaction. `limits` are the `Exchange`'s."""
        if self.sandbox:
            self.sandbox.on_notice = lambda text: feed.put(Notice(text, "warning"))
        last = self.exchange
        untold = last.untold[-10:] if last and last.stop_reason != "denied" else []
        driver.options = for_turn(driver.options, self.link.options)
        driver.turn = self.exchange = exchange = Exchange(driver, feed, self._policy, **limits)
        while self._notices:
            feed.put(self._notices.pop())
        if driver.lost.done():
            exchange.fail(driver.lost.result())
        else:
            driver.background(
                driver.prompt([*self._preamble, *self._summary, *untold, *parts], schema) if parts else driver.compact()
            )
            self.prompted = True
            self._prompts += bool(parts)
            exchange.finished.add_done_callback(lambda _: self._note_quota(exchange))
            exchange.finished.add_done_callback(self._introduced if parts else self._compacted)
        return exchange

    def _note_quota(self, exchange: Exchange) -> None:
        answered = not exchange.error and exchange.stop_reason != "cancelled"
        options = replace(self.link.options, model=self._options.model)
        quota.remember(self.link.spec, options, exchange.quotas.values(), error=exchange.error, answered=answered)

    def _introduced(self, _: Any) -> None:
        """An agent may forget a prompt that failed or was cancelled, so the preamble goes with each until one lands."""
        if self.exchange and not self.exchange.error and self.exchange.stop_reason != "cancelled":
            self._preamble, self._summary = [], []

    def _compacted(self, _: Any) -> None:
        """The preamble was part of the history, and a summary need not have kept it."""
        self._equip()

    async def close(self) -> None:
        self._closed = True
        try:
            await self._stop()
        finally:
            if self.sandbox:
                await self.sandbox.close()

    async def _stop(self) -> None:
        try:
            if self.driver:
                await self.driver.close()
        finally:
            if tools := self._tools:
                self._tools = None
                await tools.close()
