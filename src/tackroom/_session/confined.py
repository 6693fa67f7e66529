"""A session's side of its sandbox: opening it for an agent, and seeing that the agent really keeps to it."""

import contextlib
import os
from collections.abc import AsyncIterator, Mapping, Sequence

from .._agents import registry
from .._agents.prepare import environment
from .._driver.driver import Driver
from .._driver.spec import AgentSpec
from .._errors import ProtocolError, TackroomError
from .._events import PermissionRequest, ToolResult
from .._options import Options, Sandbox
from .._sandbox.confinement import Confinement
from .._sandbox.limits import limits_for


async def confinement_for(sandbox: Sandbox, spec: AgentSpec, options: Options) -> Confinement:
    env = environment(registry.to_start(spec), options)
    return await _confinement(sandbox, [spec, *registry.drivable()], options, env)


async def _confinement(
    sandbox: Sandbox, specs: Sequence[AgentSpec], options: Options, env: Mapping[str, str]
) -> Confinement:
    protected = [name for each in specs for name in each.project_files]
    limits = await limits_for(sandbox, options.cwd, env, options.permissions, protected)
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


class Audit:
    """What was allowed in one exchange, against what then happened. The agent's own process is not confined."""

    def __init__(self, sandbox: Confinement, driver: Driver) -> None:
        self._sandbox, self._driver = sandbox, driver
        self._allowed: dict[str, tuple[PermissionRequest, list[str]]] = {}
        self._runs: list[list[str]] = []

    def asked(self, request: PermissionRequest) -> None:
        self._allowed[request.tool_call_id] = request, _real(request)
        if request.command:
            self._sandbox.prepare()

    def breach(self, result: ToolResult) -> TackroomError | None:
        if result.id not in self._allowed:
            return None
        request, places = self._allowed.pop(result.id)
        name = self._driver.setup.name
        if request.command and result.status == "completed":
            self._runs += self._sandbox.new_runs()
            if not self._driver.ran_confined(request.command, self._runs):
                return ProtocolError(
                    f"{name} ran a command outside the sandbox, so the session was ended: {request.command[:200]}. "
                    "This version starts commands in another way. Use the one that `tackroom doctor` names."
                )
        elif not request.command and result.status != "denied" and _real(request) != places:
            return ProtocolError(
                f"{', '.join(request.paths)} became a link while {name} was using it, so the session was ended. "
                "Look at where it leads."
            )
        return None


def _real(request: PermissionRequest) -> list[str]:
    return [os.path.realpath(path) for path in request.paths if "\0" not in path]
