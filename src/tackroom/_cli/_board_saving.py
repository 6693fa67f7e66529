"""How `plan` and `triage` put their answers on the board."""

import contextlib
import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ._board_options import board_option

if TYPE_CHECKING:
    from ..board import Board
    from ..llm import Breakdown, Triage


def saving(function: Callable[..., None]) -> Callable[..., None]:
    """Passes the command `board`, or None. It is opened first, so that a bad one is found before a model is paid."""

    @click.option("--save/--no-save", default=None, help="Write to the board.  [default: if a board is named]")
    @board_option
    @functools.wraps(function)
    def command(save: bool | None, location: str | None, **arguments: Any) -> None:
        if save is None:
            save = bool(location or os.environ.get("TACKROOM_BOARD") or arguments.get("task_id"))
        with contextlib.ExitStack() as stack:
            board = None
            if save:
                from ..board import Board
                from ..board._location import default_location

                cwd = arguments["options"].get("cwd")
                board = stack.enter_context(Board(location or default_location(cwd and Path(cwd))))
            function(board=board, **arguments)

    return command


def save_plan(board: "Board", plan: "Breakdown") -> None:
    from ..board._planned import add_planned

    with board.atomic():
        ids = add_planned(board.member("plan"), plan.tasks)
    click.echo(f"Added to the board as {', '.join(f'#{task_id}' for task_id in ids)}.", err=True)


def save_triage(board: "Board", issue: str, task_id: int | None, answer: "Triage") -> None:
    from ..board._limits import MAX_LABELS, MAX_TEXT, MAX_TITLE, recorded
    from ..terminal._text import one_line

    member = board.member("triage")
    with board.atomic():
        if task_id is None:
            title = one_line(issue.strip().partition("\n")[0])[:MAX_TITLE]
            task_id = member.add(title, description="" if title == issue.strip() else issue).id
        labels = list(dict.fromkeys([*board.task(task_id).labels, *answer.labels]))[:MAX_LABELS]
        member.update(task_id, priority=answer.priority, labels=labels)
        if answer.assignee:
            member.assign(task_id, answer.assignee)
        if answer.reasoning.strip():
            member.comment(task_id, recorded(answer.reasoning, MAX_TEXT))
    click.echo(f"Saved on the board as #{task_id}.", err=True)
