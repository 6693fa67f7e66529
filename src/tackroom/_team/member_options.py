"""From a member's settings to a session's options."""

import contextlib
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from .._agents import registry
from .._agents.confining import sandbox_for_checks
from .._errors import TackroomError, Unsupported
from .._options import AcpAgent, AgentConfig, Options, check_options
from .._permissions import Rules
from .._sandbox.probe import obstacle
from .._session.api import session
from .._session.session import Session
from .._workspace.environment import Environment
from .._workspace.in_a_copy import in_a_copy
from .config import MemberConfig, Team
from .environment import HIDDEN


def session_options(
    member: MemberConfig, cwd: Path, ask: Callable[..., Awaitable[Any]], installed: Environment | None = None
) -> dict[str, Any]:
    policy: Any = ask if member.permissions == "ask" else member.permissions
    options = member.options | {
        "cwd": cwd,
        "env": dict.fromkeys(HIDDEN) | member.options.get("env", {}),
        "permissions": Rules(member.allow, member.deny, policy) if member.allow or member.deny else policy,
    }
    return options | in_a_copy(options, installed) if installed else options


def agents_of(member: MemberConfig, installed: Environment | None = None) -> list[AgentConfig]:
    """An agent's own `env` or `sandbox` replaces the member's, so it needs the same additions."""

    def adapted(name: str | AcpAgent, own: dict[str, Any]) -> AgentConfig:
        if "env" in own:
            own["env"] = dict.fromkeys(HIDDEN) | own["env"]
        if installed:
            own |= {key: value for key, value in in_a_copy(member.options | own, installed).items() if key in own}
        return AgentConfig(name, **own)

    return [adapted(*registry.unpack(agent)) for agent in member.agents]


def all_can(member: MemberConfig, options: dict[str, Any], feature: str) -> bool:
    """Whether every agent that might take this member's turn has the feature."""
    for link in session(member.agents, **options).chain:
        id, own = registry.unpack(link)
        for candidate in [spec.id for spec in registry.drivable()] if id == registry.AUTO else [id]:
            with contextlib.suppress(Unsupported):  # "auto" passes over such an agent.
                if not session(candidate, **own).capabilities[feature]:
                    return False
    return True


def unopened_session(member: MemberConfig, cwd: Path) -> Session:
    return session(member.agents, **session_options(member, cwd, _nobody))


def options_for_checks(member: MemberConfig, cwd: Path, installed: Environment | None = None) -> Options:
    """Any of its agents may have written the work. Where their sandboxes differ, checks get only the default one."""
    given = session_options(member, cwd, _nobody)
    own = [agent.options if isinstance(agent, AgentConfig) else {} for agent in member.agents]
    first, *others = (options.get("sandbox", given.get("sandbox")) for options in own)
    sandbox = first if all(other == first for other in others) else True
    options = check_options({"cwd": cwd, "permissions": given["permissions"], "sandbox": sandbox})
    if installed and (needed := sandbox_for_checks(options)):
        return replace(options, sandbox=in_a_copy({"sandbox": needed}, installed)["sandbox"])
    return options


async def require_sandbox(team: Team, cwd: Path) -> None:
    """Refuse now, and not when the first task's work is done, if checks need a sandbox and none can be had."""
    needing = [each for each in team.with_role("build") if sandbox_for_checks(options_for_checks(each, cwd))]
    if (team.setup or team.checks) and needing and (error := await obstacle()):
        error.args = (f"[members.{needing[0].name}]: Its checks run what it wrote, so they need a sandbox. {error}",)
        raise error


async def _nobody(_: object) -> bool:
    return False


def check_members(team: Team, cwd: Path) -> None:
    """Refuse, before anything starts, a member whose agents cannot honour its options or the team's budget."""
    budgets: dict[str, Any] = {"token_budget": team.token_budget, "cost_budget_usd": team.cost_budget_usd}
    for member in team.members:
        try:
            check_options(member.options)  # so that a malformed `env` is refused before we add to it
            session(member.agents, **session_options(member, cwd, _nobody) | {k: v for k, v in budgets.items() if v})
        except TackroomError as error:
            error.args = (f"[members.{member.name}]: {error}",)
            raise
