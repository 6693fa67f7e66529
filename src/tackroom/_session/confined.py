"""A session's side of its sandbox: opening it for an agent, and seeing that the agent really keeps to it."""

import asyncio
import contextlib
import os
import re
from collections.abc import AsyncIterator, Callable, Mapping, Sequence

from msgspec.structs import replace

from .._agents import registry
from .._agents.prepare import environment, search_env
from .._driver.driver import Driver
from .._driver.spec import AgentSpec
from .._errors import ProtocolError, TackroomError
from .._events import PermissionRequest, ToolCall, ToolResult
from .._options import McpServer, Options, Sandbox
from .._permissions import CANCELLED, Decision
from .._policy.paths import expression
from .._process.programs import which
from .._sandbox.confinement import Confinement
from .._sandbox.limits import limits_for

#: Seconds in which a command that has been reported must show up in the sandbox.
START_PATIENCE = 5.0
_ENDED = re.compile(r"exit\w*[ _](with )?(exit )?(code|status)\W*\d|timed out", re.IGNORECASE)


async def confinement_for(sandbox: Sandbox, spec: AgentSpec, options: Options) -> Confinement:
    env = environment(registry.to_start(spec), options)
    hidden = await asyncio.to_thread(spec.hidden_paths, options, env) if spec.hidden_paths else ()
    return await _confinement(sandbox, [spec, *registry.drivable()], options, env, hidden)


async def _confinement(
    sandbox: Sandbox, specs: Sequence[AgentSpec], options: Options, env: Mapping[str, str], hidden: Sequence[str] = ()
) -> Confinement:
    protected = [name for each in specs for name in each.project_files]
    limits = await limits_for(sandbox, options.cwd, env, options.permissions, protected)
    limits = replace(limits, unreadable=[*limits.unreadable, *(expression(limits.cwd, each) for each in hidden)])
    return Confinement(limits, env, given=options.env, logins=[name for each in specs for name in each.variables])


def sandbox_for_checks(options: Options) -> Sandbox | None:
    """Checks run what an agent wrote, so they get no more rights than an agent with these options."""
    if options.sandbox is None:
        return None if options.permissions == "allow" else Sandbox()
    return options.sandbox or None


@contextlib.asynccontextmanager
async def confined_checks(options: Options, env: Mapping[str, str]) -> AsyncIterator[Confinement | None]:
    """The `sandbox` for `run_checks` in `options.cwd`, which is to be given the same `env`."""
    if sandbox := sandbox_for_checks(options):
        async with await _confinement(sandbox, registry.drivable(), options, env) as confinement:
            yield confinement
    else:
        yield None


def servers_by_path(options: Options) -> dict[str, McpServer]:
    """The agent's PATH will lack the folders that commands can write, where the caller's own server may be."""
    path = search_env(options).get("PATH")

    def located(server: McpServer) -> McpServer:
        is_name = server.command and not os.path.dirname(server.command)
        found = which(server.command or "", server.env.get("PATH", path)) if is_name else None
        return replace(server, command=found) if found else server

    return {name: located(server) for name, server in options.mcp_servers.items()}


class Audit:
    """What was allowed in one exchange, against what then happened. The agent's own process is not confined.

    `on_breach` must end the session.
    """

    def __init__(self, sandbox: Confinement, driver: Driver, on_breach: Callable[[TackroomError], None]) -> None:
        self._sandbox, self._driver, self._on_breach = sandbox, driver, on_breach
        self._commands: dict[str, str] = {}
        #: The file tools that are under way, each with a function that says whether its verdict still stands.
        self._in_use: dict[str, tuple[PermissionRequest, Callable[[], bool]]] = {}
        self._doubts: set[asyncio.Task[None]] = set()
        self._open = self._kept_to = True
        sandbox.runs(anew=True)
        sandbox.may_go_on = lambda: all(map(self._stands, list(self._in_use)))

    async def vet(self, request: PermissionRequest, decision: Decision, stands: Callable[[], bool]) -> Decision:
        """The last word on a request that has been decided."""
        if not decision.allowed:
            return decision
        id = request.tool_call_id
        await self.settled()
        if request.command and request.kind != "edit":
            self._commands[id] = request.command
            self._sandbox.prepare()
        elif request.paths and request.kind in ("read", "search", "edit") and self._open:
            self._in_use[id] = request, lambda: True
            try:
                await self._sandbox.pause()
            except TackroomError:
                return CANCELLED
            if not stands():
                self._release(id)
                return Decision(False, "A command has changed where that path leads.")
            if id in self._in_use:
                self._in_use[id] = request, stands
        return decision if self._open and self._kept_to else CANCELLED

    def ended(self, call: ToolCall, result: ToolResult) -> None:
        command = self._commands.pop(call.id, None)
        if call.id in self._in_use:
            self._stands(call.id)
            self._release(call.id)
        elif command or call.kind == "shell":
            # A failure with no sign of a process is the agent's own refusal, as of a folder that does not exist.
            ran = result.status == "completed" or (result.status == "failed" and _ENDED.search(result.output))
            command = command or _command_of(call)
            if ran and not self._seen(command):
                self._doubts.add(doubt := asyncio.create_task(self._wait_to_see(command)))
                doubt.add_done_callback(self._doubts.discard)

    async def settled(self) -> None:
        """Wait until every command that was reported has been seen in the sandbox, or has ended the session."""
        if self._doubts:
            await asyncio.wait(self._doubts)

    def close(self) -> None:
        self._open = False
        for id in list(self._in_use):
            self._release(id)

    def _release(self, id: str) -> None:
        if self._in_use.pop(id, None) and not self._in_use:
            self._sandbox.resume()

    def _stands(self, id: str) -> bool:
        request, stands = self._in_use[id]
        if not stands():
            self._breach(
                f"A command made {', '.join(request.paths)} lead somewhere else while {self._driver.setup.name} was "
                "about to use it, so the session was ended. Look at where it leads."
            )
        return self._kept_to

    def _seen(self, command: str) -> bool:
        return self._driver.ran_confined(command, self._sandbox.runs())

    async def _wait_to_see(self, command: str) -> None:
        """One in the background is reported before it has started."""
        for _ in range(int(START_PATIENCE / 0.05)):
            await asyncio.sleep(0.05)
            with contextlib.suppress(FileNotFoundError):
                if not self._seen(command):
                    continue
            return
        self._breach(
            f"{self._driver.setup.name} ran a command outside the sandbox, so the session was ended: {command[:200]}. "
            "This version starts commands in another way. Use the one that `tackroom doctor` names."
        )

    def _breach(self, message: str) -> None:
        if self._kept_to:
            self._kept_to = False
            self._on_breach(ProtocolError(message))


def _command_of(call: ToolCall) -> str:
    given = call.input.get("command") or call.input.get("cmd") or call.title
    return " ".join(map(str, given)) if isinstance(given, list) else str(given)
