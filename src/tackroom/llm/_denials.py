"""A bot's deny rules, asked about what no permission request would show: a file for its copy, a diff, an API's tool."""

import copy
from collections.abc import Sequence
from pathlib import Path

from .._events import PermissionRequest
from .._options import Options
from .._permissions import Rules
from .._policy.policy import Policy


class Denials:
    """A relative pattern counts from `cwd`, as in a session, and from `root`, as a project's config file means it."""

    def __init__(self, rules: Sequence[str], cwd: Path, root: Path) -> None:
        self.rules = frozenset(rules)
        starts = dict.fromkeys([root, cwd.resolve()]) if rules else ()
        self._policies = [(root, Policy(Options(cwd=start, permissions=Rules(deny=rules)), ())) for start in starts]

    @staticmethod
    def of_all(several: Sequence["Denials"]) -> "Denials":
        """For a failover chain, any of whose agents may be sent the text."""
        joined = copy.copy(several[0])
        joined.rules = frozenset(rule for each in several for rule in each.rules)
        joined._policies = [policy for each in several for policy in each._policies]
        return joined

    def of_reading(self, path: str) -> str | None:
        """Why the file with this path from `root` may not be read, if it may not."""
        for root, policy in self._policies:
            if refusal := policy.forbids(PermissionRequest("", "", "read", path, paths=[str(root / path)])):
                return refusal.reason
        return None

    def of_calling(self, server: str, tool: str) -> str | None:
        for _, policy in self._policies:
            if refusal := policy.forbids(PermissionRequest("", "", "mcp", tool, name=f"{server}/{tool}")):
                return refusal.reason
        return None
