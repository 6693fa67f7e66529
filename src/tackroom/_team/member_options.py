"""From a member's settings to a session's options."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from .._errors import TackroomError
from .._options import check_options
from .._permissions import Rules
from .._session.api import session
from .._session.chain import Auto, Link, fit
from .._session.in_a_copy import in_a_copy
from .._workspace.environment import Environment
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


def all_can(member: MemberConfig, options: dict[str, Any], feature: str) -> bool:
    """Whether every agent that might take this member's turn has the feature."""
    return all(
        link.capabilities[feature] for each in session(member.agents, **options).chain for link in fit(each).links
    )


def chain_of(member: MemberConfig, cwd: Path) -> list[Link | Auto]:
    return [fit(each) for each in session(member.agents, **session_options(member, cwd, _nobody)).chain]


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
