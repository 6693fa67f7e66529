"""One agent of a session: its process, started again if it is lost, and the server for the caller's tools."""

import asyncio
from collections.abc import Awaitable, Iterator
from typing import TYPE_CHECKING, Any, TypeVar

from msgspec.structs import replace

from .._agents import registry
from .._agents.prepare import prepare
from .._driver.driver import CLOSED, Driver, Json, Parts
from .._driver.recording import Recording
from .._errors import AgentExited, AgentStalled, InvalidInput, TackroomError, TurnTimeout
from .._events import Notice
from .._options import TOOL_SERVER, for_turn
from .._policy.words import limits_in_words
from .._process.secrets import Secrets
from .chain import Link
from .exchange import Exchange
from .feed import Feed
from .prompts import preamble

if TYPE_CHECKING:
    from .._policy.policy import Policy
    from .._sandbox.confinement import Confinement
    from .._tools.server import ToolServer

T = TypeVar("T")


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
        self._equip()
        self._judge: tuple[Link, Policy] | None = None
        self._prompted = False
        self._closed = False

    @property
    def session_id(self) -> str | None:
        """Agents store a conversation with its first prompt. Until then, its id could not be resumed."""
        own = (self._prompted and self.driver and self.driver.stored and self.driver.session_id) or self._options.resume
        return f"{self.link.spec.id}:{own}" if own else None

    @property
    def model(self) -> str | None:
        model = self.driver.model if self.driver else self._options.model
        return model if isinstance(model, str) else None  # Drivers copy it straight from the agent's JSON.

    def _equip(self) -> None:
        """What the agent has no place for goes before its first prompt."""
        wanted, can = self.link.options, self.link.capabilities
        if can.instructions and wanted.sandbox:
            told = filter(None, [wanted.instructions, limits_in_words(wanted)])
            wanted = replace(wanted, instructions="\n\n".join(told) or None)
        self._preamble = preamble(wanted, can)
        self._options = replace(
            self._options,
            tools=wanted.tools,
            mcp_servers=wanted.mcp_servers,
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
            self._judge = self.link, Policy(self.link.options, project_files())
        return self._judge[1]

    async def ready(self) -> Driver:
        """The driver, opened. One that was lost is replaced, and its conversation resumed."""
        if self.exchange and self.exchange.breach:
            raise self.exchange.breach
        if old := self.driver:
            if not old.lost.done():
                return old
            await old.close()
            if self._prompted and old.stored and old.session_id:
                if not self.link.capabilities.resume:
                    raise old.lost.result()
                self._options = replace(self._options, resume=old.session_id, fork=None)
        if self._options.tools and self._tools is None:
            from .._tools.server import ToolServer

            self._tools = ToolServer(self._options.tools, lambda: self.exchange, self.link.spec.tool_metadata)
            servers = {**self._options.mcp_servers, TOOL_SERVER: await self._tools.start()}
            self._options = replace(self._options, mcp_servers=servers)
        if self._options.sandbox and self.sandbox is None:
            from .confined import confinement_for

            self.sandbox = await (await confinement_for(self._options.sandbox, self.link.spec, self._options)).open()
            self.sandbox.on_failure = lambda error: self.driver.abandon(error) if self.driver else None
        self.driver = driver = await prepare(
            self.link.spec, for_turn(self._options, self.link.options), self._secrets, self._recording, self.sandbox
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
        if self._prompted:
            link.requiring("resume", lambda can: can.resume)
        await self._stop()
        introduced = (
            self._prompted and not self._preamble and link.options.instructions == self.link.options.instructions
        )
        self.link = link
        self._equip()
        if introduced:
            self._preamble = []

    def begin(self, driver: Driver, feed: Feed, parts: Parts, schema: Json | None, **limits: Any) -> Exchange:
        """Send a prompt. `limits` are the `Exchange`'s."""
        if self.sandbox:
            self.sandbox.on_notice = lambda text: feed.put(Notice(text, "warning"))
        driver.options = for_turn(driver.options, self.link.options)
        driver.turn = self.exchange = exchange = Exchange(driver, feed, self._policy, **limits)
        if driver.lost.done():
            exchange.fail(driver.lost.result())
        else:
            driver.background(driver.prompt([*self._preamble, *parts], schema))
            self._prompted = True
            exchange.finished.add_done_callback(self._introduced)
        return exchange

    def _introduced(self, _: Any) -> None:
        """An agent may forget a prompt that failed or was cancelled, so the preamble goes with each until one lands."""
        if self.exchange and not self.exchange.error and self.exchange.stop_reason != "cancelled":
            self._preamble = []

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
