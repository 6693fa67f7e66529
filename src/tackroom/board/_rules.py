"""Which moves a task may make, and on what conditions. No I/O.

- Work starts only when everything it depends on is done, and only if the task is nobody else's.
- Only the owner hands work in, so the owner of a task in review is its author.
- The way to `done` is an approval, by someone else, of the commit that is under review. Where the task needs a person,
  it must be a person's, and name that commit.
- Only a person can do without one, by finishing a task that is their own or nobody's.
- Anyone may put work back or cancel it. That ends the attempt, whose later writes are then refused.
"""

from collections.abc import Callable

from msgspec import Struct

from ._error import BoardError
from ._records import Column, Task

ACTIVE: tuple[Column, ...] = ("in_progress", "review")
_SHORTEST_COMMIT = 7


class Move(Struct, frozen=True):
    """A wish to move a task, with all that the rules must know to judge it."""

    task: Task
    member: str
    run_by_another: bool  # a team's worker holds the attempt, and this move is not that worker's


def unblocked(move: Move) -> None:
    if move.task.blocked_by:
        waiting = ", ".join(f"#{task_id}" for task_id in move.task.blocked_by)
        raise BoardError("blocked", f"Task #{move.task.id} is blocked: it cannot start before {waiting} is done")


def not_anothers(move: Move) -> None:
    if move.task.owner not in (None, move.member):
        raise BoardError("one_owner", f"Task #{move.task.id} belongs to {move.task.owner}")


def approved(move: Move) -> None:
    if move.task.approved_by is None:
        raise BoardError("approval", f"Task #{move.task.id} needs an approval from someone other than its owner")
    if move.task.needs_person:
        raise BoardError("approval", f"Task #{move.task.id} needs a person's approval")


def not_run_by_another(move: Move) -> None:
    if move.run_by_another:
        raise BoardError("one_owner", f"A team is working on task #{move.task.id}, and will move it on")


TRANSITIONS: dict[tuple[Column, Column], tuple[Callable[[Move], None], ...]] = {
    ("backlog", "todo"): (),
    ("backlog", "in_progress"): (unblocked, not_anothers),
    ("backlog", "cancelled"): (),
    ("todo", "backlog"): (),
    ("todo", "in_progress"): (unblocked, not_anothers),
    ("todo", "cancelled"): (),
    ("in_progress", "backlog"): (),
    ("in_progress", "todo"): (),
    ("in_progress", "review"): (not_anothers, not_run_by_another),
    ("in_progress", "cancelled"): (),
    ("review", "backlog"): (),
    ("review", "todo"): (),
    ("review", "in_progress"): (),
    ("review", "done"): (approved, not_run_by_another),
    ("review", "cancelled"): (),
    ("done", "todo"): (),
    ("cancelled", "backlog"): (),
    ("cancelled", "todo"): (),
}


def check_move(move: Move, to: Column) -> None:
    task = move.task
    conditions = TRANSITIONS.get((task.column, to))
    if conditions is None:
        allowed = ", ".join(target for source, target in TRANSITIONS if source == task.column)
        raise BoardError("transition", f"Task #{task.id} cannot go from {task.column} to {to}, only to {allowed}")
    for condition in conditions:
        condition(move)


def check_review(task: Task, member: str, commit: str | None) -> None:
    if task.column != "review":
        raise BoardError("transition", f"Task #{task.id} is in {task.column}, not in review")
    if task.owner == member:
        raise BoardError("self_approval", f"Task #{task.id} is {member}'s own work, so someone else must review it")
    if commit is not None and not _is_short_for(commit, task.commit):
        raise BoardError("stale_commit", f"Task #{task.id} has {task.commit or 'no commit'} under review, not {commit}")


def check_persons_approval(task: Task, commit: str | None) -> None:
    if task.needs_person and commit is None:
        raise BoardError("stale_commit", f"Your approval merges task #{task.id}, so name the commit that you have read")


def check_finish(move: Move, is_person: bool) -> None:
    task = move.task
    if not is_person:
        raise BoardError("approval", f"Only a person can finish task #{task.id} without a review")
    if task.column in ("done", "cancelled"):
        raise BoardError("transition", f"Task #{task.id} is {task.column} already")
    not_run_by_another(move)
    not_anothers(move)
    if task.column not in ACTIVE:
        unblocked(move)


def _is_short_for(given: str, commit: str | None) -> bool:
    return given == commit or (len(given) >= _SHORTEST_COMMIT and (commit or "").startswith(given.lower()))
