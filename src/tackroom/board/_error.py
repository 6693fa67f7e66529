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
    """The board refused, and changed nothing. `rule` names the rule for programs, and ends the message."""

    def __init__(self, rule: Rule, reason: str) -> None:
        super().__init__(rule, reason)
        self.rule = rule
        self.reason = reason

    def __str__(self) -> str:
        return f"{self.reason} (rule: {self.rule})"
