"""A sandbox for an agent, or for the checks of its work. It guards every agent's settings and logins."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Mapping, Sequence

from msgspec.structs import replace

from .._driver.spec import AgentSpec
from .._options import McpServer, Options, Sandbox
from .._policy.paths import expression
from .._process.programs import which
from .._sandbox.confinement import Confinement
from .._sandbox.limits import limits_for
from .._workspace.environment import Overlay
from . import registry
from .prepare import environment, search_env


async def confinement_for(sandbox: Sandbox, spec: AgentSpec, options: Options) -> Confinement:
    env = environment(registry.to_start(spec), options)
    hidden = await asyncio.to_thread(spec.hidden_paths, options, env) if spec.hidden_paths else ()
    return await _confinement(sandbox, [spec, *registry.drivable()], options, env, hidden)


async def _confinement(
    sandbox: Sandbox,
    specs: Sequence[AgentSpec],
    options: Options,
    env: Mapping[str, str],
    hidden: Sequence[str] = (),
    overlays: Sequence[Overlay] = (),
) -> Confinement:
    protected = [name for each in specs for name in each.project_files]
    limits = await limits_for(sandbox, options.cwd, env, options.permissions, protected)
    limits = replace(
        limits, unreadable=[*limits.unreadable, *(expression(limits.cwd, each) for each in hidden)], overlays=overlays
    )
    return Confinement(limits, env, given=options.env, logins=[name for each in specs for name in each.variables])


def sandbox_for_checks(options: Options) -> Sandbox | None:
    """Checks run what an agent wrote, so they get no more rights than an agent with these options."""
    if options.sandbox is None:
        return None if options.permissions == "allow" else Sandbox()
    return options.sandbox or None


@contextlib.asynccontextmanager
async def confined_checks(
    options: Options, env: Mapping[str, str], overlays: Sequence[Overlay] = ()
) -> AsyncIterator[Confinement | None]:
    """The `sandbox` for `run_checks` in `options.cwd`, which is to be given the same `env`."""
    if sandbox := sandbox_for_checks(options):
        async with await _confinement(sandbox, registry.drivable(), options, env, overlays=overlays) as confinement:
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
