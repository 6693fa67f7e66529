"""From a member's settings to a session's options."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from .._errors import TackroomError
from .._options import check_options
from .._permissions import Rules
from .._session.api import session
from .._session.chain import fit
from .config import Seat, Team
from .environment import HIDDEN


def session_options(seat: Seat, cwd: Path, ask: Callable[..., Awaitable[Any]]) -> dict[str, Any]:
    policy: Any = ask if seat.permissions == "ask" else seat.permissions
    return seat.options | {
        "cwd": cwd,
        "env": dict.fromkeys(HIDDEN) | seat.options.get("env", {}),
        "permissions": Rules(seat.allow, seat.deny, policy) if seat.allow or seat.deny else policy,
    }


def all_can(seat: Seat, options: dict[str, Any], feature: str) -> bool:
    """Whether every agent that might take this member's turn has the feature."""
    return all(link.capabilities[feature] for each in session(seat.agents, **options).chain for link in fit(each).links)


def check_members(team: Team, cwd: Path) -> None:
    """Refuse, before anything starts, a member whose agents cannot honour its options or the team's budget."""

    async def nobody(_: object) -> bool:
        return False

    budgets: dict[str, Any] = {"token_budget": team.token_budget, "cost_budget_usd": team.cost_budget_usd}
    for seat in team.members:
        try:
            check_options(seat.options)  # so that a malformed `env` is refused before we add to it
            session(seat.agents, **session_options(seat, cwd, nobody) | {k: v for k, v in budgets.items() if v})
        except TackroomError as error:
            error.args = (f"[members.{seat.name}]: {error}",)
            raise
