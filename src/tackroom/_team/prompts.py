"""Everything that a team says to its agents, and the lines of their answers that it acts on."""

import posixpath
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from .._workspace.checks import Check
from .._workspace.leftovers import Kind, Leftover
from ..board import Comment, Message, Review, Task
from ..board._limits import recorded
from ..board._reviews import in_full

LONGEST_DIFF = 100_000
LONGEST_OUTPUT = 8_000
MOST_NAMES = 20

GO_ON = (
    "Your turn stopped before you had finished. If a request was refused, do not repeat it: "
    "find another way, or do as much as you can without it."
)
RESUMED = "You were interrupted. Your work so far is in the working folder: check it, and go on."
NO_CHANGE = "Nothing in the working folder has changed, so the task is not done. Make the change that it asks for."
_DECIDE = (
    "end your answer with a line `MERGE: path` for each that is part of the work, and a line `LEAVE OUT: path` for "
    "each that is not. A path may be a folder's."
)
_SET_UP = (
    "These commands have been run in the folder. A file that they make or change, such as a lock file, does not count "
    "as your work. If the task is to commit one, name that very file in a line `MERGE: path`."
)
_DECISION = re.compile(r"^[ \t>*`-]*(MERGE|LEAVE OUT)\**:\**[ \t]+`?(.+?)[`* \t\r]*$", re.MULTILINE)
_KINDS: dict[Kind, str] = {
    "undecided": "ignored by git, inside a submodule, or perhaps private",
    "secret": "secret",
    "declined": "left out by the builder",
    "history": "a repository's own history",
    "output": "output that git ignores",
    "litter": "made by tools",
    "empty": "an empty folder, which git holds only with a file in it",
}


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


def build(name: str, task: Task, comments: Sequence[Comment], setup: Sequence[str], checks: Sequence[str]) -> str:
    return _join(
        f"You are {name}, a builder on a team. Do task #{task.id}: {task.title}",
        task.description,
        _comments(comments),
        "The working folder is a git worktree of your own. Change the files there, and leave git to us: when your "
        "turn ends we commit your work, and have it checked and merged. End with a short account of what you did.",
        f"Secrets, caches and files that git ignores are not committed. If you make ignored files, {_DECIDE}",
        f"{_SET_UP}\n" + "\n".join(setup) if setup else "",
        "These checks must pass on a clean checkout of the commit:\n" + "\n".join(checks) if checks else "",
    )


def review(name: str, task: Task, comments: Sequence[Comment], earlier: Sequence[Review], diff: str) -> str:
    if len(diff) > LONGEST_DIFF:
        rest = [line for line in diff[LONGEST_DIFF:].splitlines() if line.startswith("diff --git ")]
        diff = "\n".join([diff[:LONGEST_DIFF], "[The diff is cut here. Read the rest in the working folder.]", *rest])
    refusals = (review for review in earlier if review.verdict == "changes_requested")
    asked = "".join(f"\n- {in_full(review.text, review.comments)}" for review in refusals)
    return _join(
        f"You are {name}, a reviewer on a team. Review {task.owner}'s work on task #{task.id}: {task.title}",
        task.description,
        _comments(comments),
        asked and f"Earlier reviews asked for:{asked}",
        f"<diff>\n{diff}\n</diff>",
        "The working folder holds this work, and the team's checks have passed on it. Change nothing. Approve it if it "
        "does what the task asks and is sound. In `comment`, say why, or exactly what must change.",
    )


def failed_check(check: Check, merged: bool) -> str:
    how = "ran out of time" if check.exit_code is None else f"failed with exit code {check.exit_code}"
    if check.exit_code == 0:
        how = f"changed files that it must leave as they are ({names(check.rewrote)})"
    where = " once your work was merged with the team's, which is now in the working folder" if merged else ""
    return _join(
        f"The check `{check.command}` {how}{where}. Fix the cause.", check.output[-LONGEST_OUTPUT:].strip("\n")
    )


def failed_setup(check: Check) -> str:
    how = "ran out of time" if check.exit_code is None else f"failed with exit code {check.exit_code}"
    said = f"The setup command `{check.command}` {how} in the working folder. It must pass before the checks can."
    return _join(said, check.output[-LONGEST_OUTPUT:].strip("\n"))


def did_not_count(check: Check) -> str:
    return f"The check `{check.command}` changed {names(check.rewrote)}, so what passed was not the commit."


def rewritten(check: Check) -> str:
    return (
        f"{did_not_count(check)} Its edits are now in the working folder. "
        "Look them over, and undo any that are wrong along with their cause."
    )


def stray_links(links: Sequence[str]) -> str:
    return (
        f"These links lead to places that only this machine has, and would break in a clone: {names(links)}. "
        "Make each a relative link within the repository, or remove it."
    )


def stray_paths(files: Sequence[str]) -> str:
    return f"These files hold the path of the working folder, which no clone has: {names(files)}. Make it relative."


def in_use(branch: str) -> str:
    return f"{branch} is checked out, so the merge waits. It goes on when you switch to another branch."


def missing_submodule(error: Exception) -> str:
    return f"{error}\nOnly this repository is merged, so each submodule must be at a commit that its own remote has."


def undecided(paths: Iterable[str]) -> str:
    return (
        f"These files of yours are not in the commit, and would not be merged: {names(paths)}. Each is "
        f"{_KINDS['undecided']}. Remove those that you do not need, or {_DECIDE} "
        "Nothing inside a submodule can be merged."
    )


def left_out(leftovers: Sequence[Leftover]) -> str:
    """For the task's comments, and so for its reviewer too."""
    by_kind = {about: [each.path for each in leftovers if each.kind == kind] for kind, about in _KINDS.items()}
    parts = [f"{names(paths)} ({about})" for about, paths in by_kind.items() if paths]
    return f"Not in the commit: {'; '.join(parts)}." if parts else ""


def with_left_out(feedback: str, leftovers: Sequence[Leftover]) -> str:
    """A file that the builder has and the commit lacks may be why that commit failed."""
    hint = "The checks see only the commit. To have one of these in it, end your answer with a line `MERGE: path`."
    return _join(feedback, f"{left_out(leftovers)} {hint}" if leftovers else "")


def kept(paths: Sequence[str], folder: Path) -> str:
    return f"Kept, and not merged: {names(paths)}\nThey are in {folder}"


def decisions(answer: str, folder: Path) -> dict[str, bool]:
    """The paths that a builder's answer says to merge as they are, or to leave out."""
    found = _DECISION.findall(answer)
    return {posixpath.normpath(path.removeprefix(f"{folder}/")): verb == "MERGE" for verb, path in found}


def names(paths: Iterable[str]) -> str:
    """Where there are too many, their folders stand for them."""
    split = [path.split("/") for path in paths]
    for depth in range(max(map(len, split), default=1), 0, -1):
        shown = sorted({"/".join(parts[:depth]) + "/" * (len(parts) > depth) for parts in split})
        if len(shown) <= MOST_NAMES:
            break
    more = f" and {len(shown) - MOST_NAMES:,} more" if len(shown) > MOST_NAMES else ""
    return recorded(", ".join(shown[:MOST_NAMES]) + more)


def changes_requested(review: Review) -> str:
    return f"{review.member} reviewed your work and asks for changes:\n{in_full(review.text, review.comments)}"


def unchanged_since(review: Review) -> str:
    return f"You have changed nothing since this review. {changes_requested(review)}"


def conflict(files: Sequence[str], tip: str) -> str:
    return (
        f"Your work conflicts with the team's in: {recorded(', '.join(files))}. Both are now in the working folder. "
        "Edit those files so that they keep what each side meant, with no conflict markers left. A binary file, a link "
        f"or a file that one side deleted has no markers: compare it with the team's, in commit {tip[:12]}, and change "
        "it. If it is right as it is, end your answer with a line `MERGE: path`."
    )


def messages(received: Sequence[Message]) -> str:
    return _join(
        *(f"Message from {m.sender}{f' on task #{m.task_id}' if m.task_id else ''}: {m.text}" for m in received)
    )


def _comments(comments: Sequence[Comment]) -> str:
    return _join(*(f"{comment.member} commented: {comment.text}" for comment in comments))


def _join(*paragraphs: str) -> str:
    return "\n\n".join(filter(None, paragraphs))
