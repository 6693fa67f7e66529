"""A task's checks and reviews, gathered into the rounds in which its work was handed in."""

from collections.abc import Sequence

from msgspec import Struct

from ..board import Check, Review


class Round(Struct):
    number: int
    commit: str | None
    checks: list[Check] = []
    reviews: list[Review] = []

    @property
    def outcome(self) -> str:
        """The last thing that came of it."""
        if any(check.exit_code != 0 for check in self.checks):
            return "failed"
        return self.reviews[-1].verdict if self.reviews else "passed"


def rounds(checks: Sequence[Check], reviews: Sequence[Review]) -> list[Round]:
    """The latest first. The checks of a merge belong to the round whose commit was merged."""
    found: list[Round] = []
    entries: list[Check | Review] = [*checks, *reviews]
    for entry in sorted(entries, key=lambda entry: entry.at):
        is_of_a_merge = isinstance(entry, Check) and entry.merged
        goes_on = found and entry.commit == found[-1].commit and found[-1].outcome in ("passed", "approved")
        if not (goes_on or (found and is_of_a_merge)):
            found.append(Round(len(found) + 1, entry.commit))
        found[-1].checks.append(entry) if isinstance(entry, Check) else found[-1].reviews.append(entry)
    return found[::-1]
