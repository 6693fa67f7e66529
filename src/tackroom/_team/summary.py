"""How a run ended."""

from ..board import Board, Task
from .context import WorkerContext

_LISTED = 50


def summarise(context: WorkerContext) -> tuple[bool, str]:
    """Whether everything is done, and the account of it. What people have left in the backlog is not the team's."""
    board, branch = context.board, context.team.branch
    unfinished = [task for task in board.tasks(column="backlog") if task.problem]
    unfinished += [task for column in ("todo", "in_progress", "review") for task in board.tasks(column=column)]
    done = context.ledger.finished(context.run_id)
    if not done and not unfinished:
        return True, "There was nothing to do. Give a --goal, or add tasks with `tackroom board add`."
    total = done + len(unfinished)
    lines = [
        f"{done} of {total} {'task' if total == 1 else 'tasks'} done" + (f", on the branch {branch}." if done else ".")
    ]
    for task_id, folders in sorted(context.kept.items()):
        lines += [f"What #{task_id} left unmerged is in {folder}" for folder in folders if folder.exists()]
    if unfinished:
        lines += [str(spent)] if (spent := context.over_budget()) else []
        lines += [f"{name} cannot run: {error}" for name, error in context.benched.items()]
    for task in unfinished[:_LISTED]:
        lines += [f"#{task.id} {task.title}", *(f"    {line}" for line in _why(board, task))]
    if len(unfinished) > _LISTED:
        lines.append(f"And {len(unfinished) - _LISTED:,} more.")
    if any(task.problem for task in unfinished):
        lines.append("To try one again: tackroom board move TASK todo")
    return not unfinished, "\n".join(lines)


def _why(board: Board, task: Task) -> list[str]:
    if task.problem:
        reason = task.problem.splitlines()
        lines = reason if len(reason) <= 8 else [reason[0], "...", *reason[-6:]]
    elif task.blocked_by:
        lines = ["It waits for " + ", ".join(f"#{other}" for other in task.blocked_by) + "."]
    else:
        lines = [f"It is in {task.column}" + (f", with {task.owner}." if task.owner else ".")]
    if last := next((attempt for attempt in reversed(board.attempts(task.id)) if attempt.branch), None):
        lines.append(f"Its work so far is on the branch {last.branch}, and all of its files are in {last.worktree}")
    return lines
