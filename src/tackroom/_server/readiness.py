"""Which agents are ready for this server: with its endpoint, variables and options, and not as a bare command."""

import asyncio
from functools import cached_property
from typing import Any
from urllib.parse import urlsplit

from msgspec import Struct
from msgspec.structs import replace

from .._agents import quota, registry
from .._agents.status import Status, installed, survey
from .._capabilities import Capabilities
from .._errors import TackroomError
from .._options import AcpAgent, check_options
from .._sandbox.probe import obstacle
from .._session.api import session
from .._session.chain import capabilities
from .agents import AgentSupply
from .changes import Changes
from .narrowing import has_sandbox
from .settings import Settings


class Standing(Struct):
    """An agent as far as it is known now. `obstacle` is why it cannot run with this server's options."""

    status: Status
    is_probed: bool
    can: Capabilities | None = None
    endpoint: str | None = None
    obstacle: str | None = None


class Readiness:
    """What needs no process is known at once. The probes start with the first question, and tell the pages."""

    def __init__(self, settings: Settings, supply: AgentSupply, pages: Changes) -> None:
        self._settings, self._supply, self._pages = settings, supply, pages
        self._found: dict[str, Status] = {}
        self._latest: list[Standing] = []
        self._probing: asyncio.Task[list[Status]] | None = None
        #: Why no sandbox can be had: empty if one can, and `None` until that is known.
        self.sandbox_problem: str | None = None

    def probe(self, *, again: bool = False) -> asyncio.Task[list[Status]]:
        if self._probing is None or (again and self._probing.done()):
            self._found, self.sandbox_problem = {}, None
            self._probing = asyncio.create_task(self._probe())
            self._pages.tell()
        return self._probing

    async def statuses(self, *, refresh: bool) -> list[Status]:
        await asyncio.shield(self.probe(again=refresh))
        return [standing.status for standing in await asyncio.to_thread(self.so_far)]

    def so_far(self) -> list[Standing]:
        """This reads files."""
        self._latest = latest = [self._standing(id) for id in self._settings.ids]
        return latest

    def installed(self) -> list[Standing]:
        """As last seen, which is cheap enough for every update of a chat."""
        return [standing for standing in self._latest or self.so_far() if standing.status.installed]

    @cached_property
    def is_confined(self) -> bool:
        """Whether the server has a sandbox of its own, which binds every session."""
        return has_sandbox(self._supply.chain(self._settings.agent, self._settings.permissions))

    async def close(self) -> None:
        if self._probing:
            self._probing.cancel()
            await asyncio.wait([self._probing])

    def _standing(self, id: str) -> Standing:
        probed = self._found.get(id)
        try:
            config = self._supply.chain(id, self._settings.permissions, attended=True)[0]
            name, given = registry.unpack(config)
            given["cwd"] = self._settings.roots[0]
            spec, options = registry.lookup(name), check_options(given)
        except TackroomError as error:  # Such as a plug-in that does not load.
            return Standing(Status(id=id, name=id, installed=False, note=str(error)), True)
        status = probed or Status(id=id, name=spec.name, installed=installed(spec, options))
        known = quota.standing(spec, options)
        status = replace(status, quotas=known.quotas, spent_until=known.spent_until(options.model))
        if status.installed and options.endpoint:
            status = replace(status, login="ready", fix=None)
        host = urlsplit(options.endpoint.url).netloc.rpartition("@")[2] if options.endpoint else None
        standing = Standing(status, bool(probed), capabilities(config), host)
        try:
            session(config, cwd=options.cwd)
        except TackroomError as error:
            standing.obstacle = str(error)
        return standing

    async def _probe(self) -> list[Status]:
        def found(status: Status) -> None:
            self._found[status.id], self._latest = status, []
            self._pages.tell()

        async def sandbox() -> None:
            self.sandbox_problem = str(await obstacle() or "")
            self._pages.tell()

        tables = await asyncio.to_thread(lambda: {id: self._table(id) for id in self._settings.ids})
        return (await asyncio.gather(survey(found, tables), sandbox()))[0]

    def _table(self, id: str) -> dict[str, Any]:
        try:
            name, given = registry.unpack(self._supply.chain(id, "deny")[0])
        except TackroomError:
            return {}
        return given | ({"command": name.command} if isinstance(name, AcpAgent) else {})
