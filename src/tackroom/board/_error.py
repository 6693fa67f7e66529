"""The one exception that a board raises."""

from typing import Literal

Rule = Literal[
    "not_found",
    "invalid",
    "limit",
    "transition",
    "blocked",
    "cycle",
    "one_owner",
    "self_approval",
    "approval",
    "stale_commit",
    "stale_attempt",
    "answered",
    "version",
    "unavailable",
]


class BoardError(Exception):
    """The board refused, and changed nothing. `rule` names the rule for programs, and ends the message.

    `one_owner` is for a task that is someone else's, or a team's. `stale_commit` means that another commit is under
    review, `stale_attempt` that the task was put back, finished or taken over, and `answered` that a request no longer
    waits. `version` is for a board from a newer Tackroom.
    """

    def __init__(self, rule: Rule, reason: str) -> None:
        super().__init__(rule, reason)
        self.rule = rule
        self.reason = reason

    def __str__(self) -> str:
        return f"{self.reason} (rule: {self.rule})"
