"""Puts a plan on the board."""

from collections.abc import Sequence

from .._plans import PlannedTask
from ._member import Member


def add_planned(member: Member, tasks: Sequence[PlannedTask]) -> list[int]:
    """Returns the ids that they have there. Call it inside `Board.atomic`."""
    ids: dict[int, int] = {}
    for task in tasks:
        after = [ids[other] for other in task.after]
        ids[task.id] = member.add(
            task.title, description=task.description, priority=task.priority, owner=task.owner, after=after
        ).id
    return list(ids.values())
