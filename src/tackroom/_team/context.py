"""What all the jobs of one worker share: the board, the repository, who can work, and the budget."""

import asyncio
from datetime import UTC, datetime, timedelta
from pathlib import Path

from .._errors import BudgetExceeded, NotAuthenticated, NotInstalled, RateLimited, TackroomError, Unsupported
from .._events import Usage
from .._session.session import Session
from .._workspace.repository import Repository
from ..board._ledger import Ledger
from .config import MemberConfig, Role, Team
from .member_options import unopened_session

#: Errors that another try on this machine would only meet again.
UNUSABLE = (NotInstalled, NotAuthenticated, Unsupported)
#: How long a member rests when its agent does not say when the limit resets, and the least that it rests.
USUAL_REST, LEAST_REST = timedelta(minutes=5), timedelta(seconds=5)


class TeamBudgetSpent(BudgetExceeded):
    """The run's budget, as opposed to one session's."""


def tokens(usage: Usage) -> int | None:
    known = usage.input_tokens is not None and usage.output_tokens is not None
    return (usage.input_tokens or 0) + (usage.output_tokens or 0) if known else None


class WorkerContext:
    """One worker's view of its run, which all of its jobs share."""

    def __init__(self, team: Team, ledger: Ledger, repository: Repository) -> None:
        self.team = team
        self.ledger = ledger
        self.board = ledger.board
        self.repository = repository
        self.run_id: int | None = None
        #: The members whose agents cannot run here, and why.
        self.benched: dict[str, TackroomError] = {}
        #: By done task, the folders that are still there only if they hold something that was not merged.
        self.kept: dict[int, list[Path]] = {}
        self._sessions: dict[str, Session] = {}

    def usable(self, role: Role) -> list[MemberConfig]:
        return [member for member in self.team.with_role(role) if member.name not in self.benched]

    def awake(self, role: Role) -> list[MemberConfig]:
        """Those whose agents are all known to be spent come last."""
        now = datetime.now(UTC)
        resting = {member.name for member in self.board.members() if (member.resting_until or now) > now}
        awake = [member for member in self.usable(role) if member.name not in resting]
        return sorted(awake, key=self._is_spent) if len(awake) > 1 else awake

    def _is_spent(self, member: MemberConfig) -> bool:
        if member.name not in self._sessions:
            self._sessions[member.name] = unopened_session(member, self.repository.git.folder)
        return self._sessions[member.name].spent_until() is not None

    async def excuse(self, member: MemberConfig, error: TackroomError) -> bool:
        """Rest or bench a member, if the error is its agent's trouble and not its task's."""
        if isinstance(error, RateLimited):
            now = datetime.now(UTC)
            await asyncio.to_thread(
                self.ledger.rest, member.name, max(error.reset_at or now + USUAL_REST, now + LEAST_REST)
            )
        elif isinstance(error, UNUSABLE):
            self.benched[member.name] = error
            await asyncio.to_thread(self.ledger.bench, member.name, str(error))
        return isinstance(error, (RateLimited, *UNUSABLE))

    def over_budget(self) -> TeamBudgetSpent | None:
        team = self.team
        if team.token_budget is None and team.cost_budget_usd is None:
            return None
        used, cost = self.ledger.spent(self.run_id)
        if team.token_budget is not None and used >= team.token_budget:
            return TeamBudgetSpent(f"The team has used {used:,} tokens, and its budget is {team.token_budget:,}.")
        if team.cost_budget_usd is not None and cost >= team.cost_budget_usd:
            return TeamBudgetSpent(f"The team has spent ${cost:.4f}, and its budget is ${team.cost_budget_usd:g}.")
        return None
