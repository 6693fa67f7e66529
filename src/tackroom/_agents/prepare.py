"""From an agent and its options to a driver that is ready to open: the environment, the program, the secrets."""

import os
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING

from .._driver.driver import Driver, Setup
from .._driver.instruction_files import repository_folders
from .._driver.recording import Recording
from .._driver.spec import AgentSpec
from .._driver.variables import BASICS
from .._options import Options
from .._process import git_settings
from .._process.secrets import Secrets
from . import discovery, registry

if TYPE_CHECKING:
    from .._sandbox.confinement import Confinement

#: With the server's token, an agent could approve its own requests.
NEVER_INHERITED = ("TACKROOM_TOKEN", "TACKROOM_API_KEY")


def _overlay(env: Mapping[str, str], changes: Mapping[str, str | None]) -> dict[str, str]:
    return {name: value for name, value in {**env, **changes}.items() if value is not None}


def search_env(options: Options) -> dict[str, str]:
    """The variables that say where programs are."""
    return _overlay(os.environ, options.env)


def environment(spec: AgentSpec, options: Options) -> dict[str, str]:
    kept = (*BASICS, *spec.variables)
    inherited = {
        name: value
        for name, value in os.environ.items()
        if name not in NEVER_INHERITED and (options.inherit_env or any(fnmatchcase(name.upper(), k) for k in kept))
    }
    # Some agents trust PWD over their real working directory.
    return _overlay(inherited | {"PWD": str(options.cwd)}, options.env)


def _in_embedded_repository(cwd: Path) -> bool:
    """A clone brings no `.git` of a stranger's, but it can bring a folder that has the files of one."""
    return any(
        os.path.lexists(folder / "HEAD") and any(os.path.lexists(folder / name) for name in ("objects", "commondir"))
        for folder in repository_folders(cwd.resolve())[1:]
    )


async def prepare(
    spec: AgentSpec,
    options: Options,
    secrets: Secrets | None = None,
    recording: Recording | None = None,
    sandbox: "Confinement | None" = None,
    skills: Sequence[Path] = (),
) -> Driver:
    running = registry.to_start(spec)
    where = search_env(options)
    program = discovery.find(running, where, options.binary if running is spec else None)
    command = await discovery.command_for(running, program, where)
    env = environment(running, options)
    if not env.get("PATH"):
        env["PATH"] = os.defpath
    if (home := os.path.dirname(command[0])) not in env["PATH"].split(os.pathsep):
        env["PATH"] += os.pathsep + home  # Its own tools may need the Node that PATH lacked.
    if not options.project_config and _in_embedded_repository(options.cwd):
        env |= git_settings.without_bare_repositories(env)  # Several agents run `git status` as they start.

    secrets = secrets or Secrets()
    if options.endpoint and options.endpoint.api_key:
        secrets.add([options.endpoint.api_key])
    for server in options.mcp_servers.values():
        secrets.add_named(server.env)
        secrets.add_named(server.headers)

    transport = options.transport if options.transport in running.transports else None
    transport = transport or next(iter(running.transports))
    setup = Setup(
        id=spec.id,
        name=spec.name,
        login=spec.login,
        transport=transport,
        command=command,
        env=env,
        withheld={k: v for k, v in os.environ.items() if k not in (*env, *options.env, *NEVER_INHERITED)},
        options=options,
        secrets=secrets,
        recording=recording,
        sandbox=sandbox,
        skills=skills,
    )
    return running.transports[transport].driver(setup)
