"""`tackroom plan`."""

import textwrap
from typing import TYPE_CHECKING, Any

import click

from ..terminal._text import one_line, printable
from ._board_saving import save_plan, saving
from ._bot_options import bot_options, members_option, print_json
from ._interrupts import run_async
from ._stdin import piped_text

if TYPE_CHECKING:
    from ..board import Board
    from ..llm import PlannedTask


@click.command("plan")
@click.argument("words", metavar="[GOAL]", nargs=-1)
@members_option
@bot_options()
@saving
@click.option("--json", "as_json", is_flag=True, help="Print the plan as JSON.")
def command(
    words: tuple[str, ...],
    members: dict[str, str],
    engine: Any,
    options: dict[str, Any],
    as_json: bool,
    board: "Board | None",
) -> None:
    """Break a goal into tasks and their dependencies.

    The goal is GOAL, or else standard input. The reasoning goes to stderr as it arrives, and the plan to stdout.

    \b
      tackroom plan "Add a CSV export"
    """
    from ..llm import plan

    goal = piped_text(expected=True) if words in ((), ("-",)) else " ".join(words)
    progress = _Progress()
    try:
        made = run_async(
            plan(goal, engine=engine, members=members, on_text=progress.text, on_task=progress.task, **options)
        )
    finally:
        progress.end_line()
    if as_json:
        print_json(made)
    else:
        click.echo("\n".join(map(_described, made.tasks)))
    if board:
        save_plan(board, made)


class _Progress:
    def __init__(self) -> None:
        self._mid_line = False

    def text(self, text: str) -> None:
        if text := printable(text if self._mid_line else text.removeprefix("\n\n")):
            click.secho(text, dim=True, nl=False, err=True)
            self._mid_line = not text.endswith("\n")

    def task(self, task: "PlannedTask") -> None:
        self.end_line()
        click.secho(f"+ {task.id}. {one_line(task.title)}", fg="green", err=True)

    def end_line(self) -> None:
        if self._mid_line:
            click.echo(err=True)
        self._mid_line = False


def _described(task: "PlannedTask") -> str:
    notes = [
        task.priority != "normal" and task.priority,
        task.owner and f"for {one_line(task.owner)}",
        task.after and f"after {', '.join(map(str, task.after))}",
    ]
    said = "; ".join(note for note in notes if isinstance(note, str) and note)
    heading = click.style(f"{task.id}. {one_line(task.title)}", bold=True) + (f"  ({said})" if said else "")
    return f"{heading}\n{textwrap.indent(printable(task.description), '   ')}".rstrip()
