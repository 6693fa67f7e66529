"""Which agents are installed and logged in."""

import asyncio
import contextlib
import logging
import os
import re
from collections.abc import Callable, Mapping
from datetime import datetime
from pathlib import Path
from typing import Any, Literal

from msgspec import DecodeError, Struct, json

from .._driver.driver import Driver, Launch
from .._driver.spec import AgentSpec
from .._errors import InvalidInput, NotAuthenticated, NotInstalled
from .._events import Quota
from .._options import AcpAgent, Options
from . import discovery, quota, registry
from .prepare import prepare, search_env

#: Seconds that one probe may take. Some agents need seconds of CPU to start.
PROBE_LIMIT = 30.0
#: Seconds after which a probe no longer holds back the next, since it may be waiting for the network.
PROBE_SHARE = 2.0

_VERSION = r"\d+(?:\.\d+)+(?:-\w+)?"

Login = Literal["ready", "missing", "unknown"]


class Status(Struct, frozen=True, kw_only=True):
    """One agent on this machine. `fix` is the command that installs it or logs in, where one is needed.

    `quotas` are as its last runs reported them, and `spent_until` is set while it is known to be spent.
    """

    id: str
    name: str
    installed: bool
    path: str | None = None
    version: str | None = None
    login: Login = "unknown"
    fix: str | None = None
    note: str | None = None
    quotas: list[Quota] = []
    spent_until: datetime | None = None


class _Package(Struct):
    version: str
    bin: str | dict[str, str]


async def detect() -> list[Status]:
    """Every agent's path, version and login. It calls no model and opens no browser."""
    return await survey(lambda found: None)


def known_ids() -> list[str]:
    try:
        return registry.ids()
    except InvalidInput:  # A broken config file hides only the agents that it names.
        return list(registry.BUILT_IN)


async def survey(
    on_status: Callable[[Status], object], tables: Mapping[str, Mapping[str, Any]] | None = None
) -> list[Status]:
    """As `detect`, and `on_status` gets each as soon as it is known. `tables` are the agents' settings, by id.

    A probe is mostly CPU, so there is one to a core at a time. All at once, the quick ones would end with the slow.
    """
    cores = asyncio.Semaphore(os.cpu_count() or 1)

    async def one(id: str, table: Mapping[str, Any]) -> Status:
        agent = AcpAgent(table["command"], id=id) if "command" in table else id
        await cores.acquire()
        with contextlib.ExitStack() as core:
            core.callback(cores.release)
            core.callback(asyncio.get_running_loop().call_later(PROBE_SHARE, core.close).cancel)
            found = await status(agent, table.get("binary"), table.get("env"), bool(table.get("endpoint")))
        on_status(found)
        return found

    tables = {id: {} for id in known_ids()} if tables is None else tables
    return list(await asyncio.gather(*(one(id, table) for id, table in tables.items())))


async def status(
    agent: str | AcpAgent, binary: str | None = None, env: dict[str, str | None] | None = None, endpoint: bool = False
) -> Status:
    """With an `endpoint`, it needs no login."""
    id = agent if isinstance(agent, str) else agent.id
    try:
        spec = registry.lookup(agent)
    except InvalidInput as error:
        return Status(id=id, name=id, installed=False, note=str(error))
    options = Options(cwd=Path.home() if Path.home().is_dir() else Path.cwd(), binary=binary, env=env or {})
    try:
        path = discovery.find(registry.to_start(spec), search_env(options), binary)
    except NotInstalled as error:
        fix = None if binary else spec.install or None
        return Status(id=id, name=spec.name, installed=False, fix=fix, note=None if fix else str(error))
    try:
        await discovery.command_for(spec, path, search_env(options))
    except NotInstalled as error:
        return Status(id=id, name=spec.name, installed=False, path=str(path), note=str(error))

    state: Login = "ready"
    said = ""
    if not endpoint:
        state, said = await _probe(spec, options)
    version = await _version(spec, options, path, said)
    note = None
    if not next(iter(spec.transports.values())).capabilities.verified:
        note = "unverified: no test has run its real program"
    elif version and spec.tested and version != spec.tested:
        note = f"tested with {spec.tested}; `tackroom verify {id}` checks yours"
    fix = spec.login if state == "missing" else None
    known = quota.standing(spec, options)
    return Status(
        id=id,
        name=spec.name,
        installed=True,
        path=str(path),
        version=version,
        login=state,
        fix=fix or None,
        note=note,
        quotas=known.quotas,
        spent_until=known.spent_until(None),
    )


def installed(spec: AgentSpec, options: Options) -> bool:
    try:
        return bool(discovery.find(registry.to_start(spec), search_env(options), options.binary))
    except NotInstalled:
        return False


def npm_version(program: Path) -> str | None:
    """The version of the npm package whose command this is. Asking the program can cost seconds of CPU."""
    program = program.resolve()
    for folder in program.parents[:3] if "node_modules" in program.parts else ():
        with contextlib.suppress(OSError, DecodeError):
            package = json.decode((folder / "package.json").read_bytes(), type=_Package)
            commands = [package.bin] if isinstance(package.bin, str) else package.bin.values()
            if any(folder / command == program for command in commands):
                return package.version
    return None


async def _version(spec: AgentSpec, options: Options, program: Path, said: str) -> str | None:
    """The program is started for it only if neither its installation nor its probe has told."""
    if spec.args:
        return None  # A command of the user's own, which need not know `--version`.
    if version := npm_version(program):
        return version
    if told := re.match(f"v?({_VERSION})", said):
        return told[1]
    if re.fullmatch(_VERSION, name := program.resolve().name):  # As Claude Code's installer has it.
        return name
    driver = await prepare(spec, options)
    try:
        with contextlib.suppress(TimeoutError, OSError):
            async with asyncio.timeout(PROBE_LIMIT / 2):
                printed = await driver.capture(Launch(["--version"]))
            if match := re.search(_VERSION, printed.stdout or printed.stderr):
                return match[0]
        return None
    finally:
        await driver.close()


async def login(spec: AgentSpec, options: Options) -> Login:
    return (await _probe(spec, options))[0]


async def _probe(spec: AgentSpec, options: Options) -> tuple[Login, str]:
    driver = await prepare(spec, options)
    return await _login_of(driver), driver._said_version


async def _login_of(driver: Driver) -> Login:
    probe = asyncio.ensure_future(driver.logged_in())
    either: list[asyncio.Future[Any]] = [probe, driver.lost]
    try:
        await asyncio.wait(either, timeout=PROBE_LIMIT, return_when=asyncio.FIRST_COMPLETED)
        if not probe.done() and driver.lost.done():
            raise driver.lost.result()
        answer = probe.result() if probe.done() else None
        return "unknown" if answer is None else "ready" if answer else "missing"
    except NotAuthenticated:
        return "missing"
    except Exception:  # One agent's trouble must not hide the others.
        logging.getLogger("tackroom").debug("the login of %s could not be probed", driver.setup.id, exc_info=True)
        return "unknown"
    finally:
        probe.cancel()
        await asyncio.gather(probe, return_exceptions=True)
        await driver.close()
