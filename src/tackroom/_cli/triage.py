"""`tackroom triage`."""

from typing import TYPE_CHECKING, Any

import click

from ..terminal._text import one_line, printable
from ._board_options import TaskId
from ._board_saving import save_triage, saving
from ._bot_options import bot_options, labels_option, members_option, print_json
from ._interrupts import run_async
from ._stdin import piped_text

if TYPE_CHECKING:
    from ..board import Board


@click.command("triage")
@click.argument("words", metavar="[TEXT]", nargs=-1)
@members_option
@labels_option
@bot_options()
@saving
@click.option("--task", "task_id", type=TaskId(), help="Triage this task of the board, in place of TEXT.")
@click.option("--json", "as_json", is_flag=True, help="Print the answer as JSON.")
def command(
    words: tuple[str, ...],
    members: dict[str, str],
    labels: dict[str, str],
    engine: Any,
    options: dict[str, Any],
    as_json: bool,
    board: "Board | None",
    task_id: int | None,
) -> None:
    """Give an issue a priority, labels and an assignee.

    The issue is TEXT, or else standard input.

    \b
      gh issue view 12 | tackroom triage --label bug --label question
      gh issue view 12 | tackroom triage --member 'backend=the parser' --member 'frontend=the web page'
    """
    from ..llm import triage

    if task_id is None:
        issue = piped_text(expected=True) if words in ((), ("-",)) else " ".join(words)
    elif words or not board:
        raise click.UsageError("--task goes without TEXT and without --no-save.")
    else:
        task = board.task(task_id)
        issue = f"{task.title}\n\n{task.description}"
    answer = run_async(triage(issue, members, labels=labels, engine=engine, **options))
    if as_json:
        print_json(answer)
    else:
        rows = {"Assignee:": answer.assignee, "Priority:": answer.priority, "Labels:": ", ".join(answer.labels)}
        for name, value in rows.items():
            if value:
                click.echo(f"{click.style(name, bold=True)} {one_line(value)}")
        click.echo(f"\n{printable(answer.reasoning)}")
    if board:
        save_triage(board, issue, task_id, answer)
