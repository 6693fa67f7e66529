"""Everything that a team says to its agents."""

from collections.abc import Sequence

from ..board import Comment, Message, Review, Task

LONGEST_DIFF = 100_000
LONGEST_OUTPUT = 8_000

GO_ON = (
    "Your turn stopped before you had finished. If a request was refused, do not repeat it: "
    "find another way, or do as much as you can without it."
)
RESUMED = "You were interrupted. Your work so far is in the working folder: check it, and go on."
NO_CHANGE = "Nothing in the working folder has changed, so the task is not done. Make the change that it asks for."


def plan(goal: str, builders: int, unfinished: Sequence[Task]) -> str:
    existing = "".join(f"\n- {task.title}" for task in unfinished)
    return _join(
        f"Plan this goal for a team of coding agents, of which {builders} can work at once.\n<goal>\n{goal}\n</goal>",
        "Read what you need of the repository in the working folder, and change nothing. Then answer with the tasks. "
        "Each is built on a branch of its own by an agent that sees only that task's title and description, so make "
        "the description complete, with how to tell that it is done. Each must change files, and leave the project "
        "working. Prefer few tasks, which touch different files. In `after`, list the earlier tasks whose result a "
        "task needs, by their place in your list, counting from 1.",
        existing and f"These tasks are on the board already, so leave them out:{existing}",
    )


def build(name: str, task: Task, comments: Sequence[Comment], checks: Sequence[str]) -> str:
    return _join(
        f"You are {name}, a builder on a team. Do task #{task.id}: {task.title}",
        task.description,
        _comments(comments),
        "The working folder is a git worktree of your own. Change the files there, and leave git to us: when your "
        "turn ends we commit everything, and have it checked and merged. End with a short account of what you did.",
        "These checks must pass:\n" + "\n".join(checks) if checks else "",
    )


def review(name: str, task: Task, comments: Sequence[Comment], earlier: Sequence[Review], diff: str) -> str:
    if len(diff) > LONGEST_DIFF:
        rest = [line for line in diff[LONGEST_DIFF:].splitlines() if line.startswith("diff --git ")]
        diff = "\n".join([diff[:LONGEST_DIFF], "[The diff is cut here. Read the rest in the working folder.]", *rest])
    asked = "".join(f"\n- {review.text}" for review in earlier if review.verdict == "changes_requested")
    return _join(
        f"You are {name}, a reviewer on a team. Review {task.owner}'s work on task #{task.id}: {task.title}",
        task.description,
        _comments(comments),
        asked and f"Earlier reviews asked for:{asked}",
        f"<diff>\n{diff}\n</diff>",
        "The working folder holds this work, and the team's checks have passed on it. Change nothing. Approve it if it "
        "does what the task asks and is sound. Otherwise say in `comment` exactly what must change.",
    )


def failed_check(command: str, exit_code: int | None, output: str, merged: bool) -> str:
    how = "ran out of time" if exit_code is None else f"failed with exit code {exit_code}"
    where = " once your work was merged with the team's, which is now in the working folder" if merged else ""
    return _join(f"The check `{command}` {how}{where}. Fix the cause.", output[-LONGEST_OUTPUT:].strip("\n"))


def changes_requested(review: Review) -> str:
    return f"{review.member} reviewed your work and asks for changes:\n{review.text}"


def conflict(files: Sequence[str]) -> str:
    return (
        f"Your work conflicts with the team's in: {', '.join(files)}. Both are now in the working folder. "
        "Edit those files so that they keep what each side meant, with no conflict markers left."
    )


def messages(received: Sequence[Message]) -> str:
    return _join(
        *(f"Message from {m.sender}{f' on task #{m.task_id}' if m.task_id else ''}: {m.text}" for m in received)
    )


def _comments(comments: Sequence[Comment]) -> str:
    return _join(*(f"{comment.member} commented: {comment.text}" for comment in comments))


def _join(*paragraphs: str) -> str:
    return "\n\n".join(filter(None, paragraphs))
