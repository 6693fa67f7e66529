"""`tackroom board`."""

from pathlib import Path
from typing import Any, BinaryIO

import click

from ..board import COLUMNS, PRIORITIES, Board, Column, Member
from ..board._limits import MAX_ATTACHMENT
from ..board._tools import details, serve_stdio
from . import _board_view as view
from ._board_options import TaskId, Word, board_option, json_option, member_option, on_board

Shown = tuple[object, Any]

_task = click.argument("task_id", metavar="TASK", type=TaskId())
_description = click.option("-d", "--description", help="What is to be done, in full.")
_priority = click.option("-p", "--priority", type=Word(PRIORITIES))
_labels = click.option("-l", "--label", "labels", multiple=True, help="A label. Can be repeated.")
_after = click.option("--after", type=TaskId(), multiple=True, help="A task to wait for. Can be repeated.")


@click.group("board", invoke_without_command=True)
@board_option
@member_option
@json_option
@click.option("--limit", type=click.IntRange(0), default=20, show_default=True, help="Tasks to show in a column.")
@click.pass_context
def command(context: click.Context, /, limit: int, **shared: Any) -> None:
    """Show the task board, or change it."""
    if context.invoked_subcommand:  # the shared options work before the subcommand too
        given = {name: value for name, value in shared.items() if value}
        context.default_map = {context.invoked_subcommand: given}
    else:
        _kanban(limit=limit, **shared)


@on_board
def _kanban(board: Board, me: Member, limit: int) -> Shown:
    lanes = board.kanban(limit)
    return lanes, view.Kanban(lanes, len(board.requests()))


@command.command("list")
@click.option("--column", type=Word(COLUMNS))
@click.option("--owner", metavar="NAME")
@click.option("-l", "--label")
@_priority
@click.option("-s", "--search", metavar="WORDS", help="Only those that hold each word.")
@on_board
def list_(board: Board, me: Member, **filters: Any) -> Shown:
    """List tasks, one a line."""
    tasks = board.tasks(**filters)
    return tasks, view.listing(tasks)


@command.command()
@click.argument("title")
@_description
@_priority
@_labels
@_after
@click.option("--owner", metavar="NAME", help="Keep it for this member.")
@click.option("--backlog", is_flag=True, help="Put it in the backlog, where no team starts it.")
@on_board
def add(board: Board, me: Member, title: str, backlog: bool, **fields: Any) -> Shown:
    """Add a task."""
    given = {name: value for name, value in fields.items() if value is not None}
    task = me.add(title, column="backlog" if backlog else "todo", **given)
    return task, view.outcome("Added", task)


@command.command()
@_task
@click.option("--title")
@_description
@_priority
@_labels
@_after
@click.option("--owner", metavar="NAME", help="Keep it for this member.")
@click.option("--clear", type=Word(["labels", "after", "owner"]), multiple=True, help="Empty this field.")
@on_board
def edit(board: Board, me: Member, task_id: int, owner: str | None, clear: tuple[str, ...], **fields: Any) -> Shown:
    """Change a task. --label and --after replace the whole list."""
    with board.atomic():
        if owner or "owner" in clear:
            me.assign(task_id, owner)
        task = me.update(task_id, **{name: value for name, value in fields.items() if value != () or name in clear})
    return task, view.outcome("Changed", task)


@command.command()
@_task
@click.option("--transcript", is_flag=True, help="Show what its agents said and did.")
@click.option("--diff", is_flag=True, help="Show the changes that were put up for review.")
@on_board
def show(board: Board, me: Member, task_id: int, transcript: bool, diff: bool) -> Shown:
    """Show a task, with its comments, reviews and checks."""
    if transcript:
        return board.transcript(task_id), view.transcript(board, task_id)
    if diff:
        return board.diff(task_id), view.plain(board.diff(task_id) or "No diff has been submitted.")
    data = details(board, task_id) | {"checks": board.checks(task_id), "attempts": board.attempts(task_id)}
    return data, view.task_page(board, board.task(task_id))


@command.command()
@on_board
def claim(board: Board, me: Member) -> Shown:
    """Start the most urgent task that is ready."""
    task = me.claim()
    return task, view.outcome("Claimed", task) if task else "No task is ready."


@command.command()
@_task
@click.argument("column", type=Word(COLUMNS))
@click.option("--before", type=TaskId(), help="Put it just above this task.")
@click.option("--commit", help="With `review`: the commit to be reviewed.")
@on_board
def move(board: Board, me: Member, task_id: int, column: Column, before: int | None, commit: str | None) -> Shown:
    """Move a task to a column, or within one."""
    if commit and (column != "review" or before):
        raise click.UsageError("--commit goes with the column `review`, and without --before.")
    task = me.submit(task_id, commit=commit) if commit else me.move(task_id, column, before=before)
    return task, view.outcome("Moved", task)


@command.command()
@_task
@click.argument("text")
@on_board
def comment(board: Board, me: Member, task_id: int, text: str) -> Shown:
    """Comment on a task. Its owner gets it as a message."""
    return me.comment(task_id, text), f"Commented on #{task_id}."


@command.command()
@_task
@click.argument("text", default="")
@click.option("--approve", is_flag=True, help="Approve it.")
@click.option("--request-changes", is_flag=True, help="Send it back, with TEXT saying what to change.")
@click.option("--commit", help="The commit that you have read. If another is under review, this is refused.")
@on_board
def review(
    board: Board, me: Member, task_id: int, text: str, approve: bool, request_changes: bool, commit: str | None
) -> Shown:
    """Review someone else's task."""
    if approve == request_changes:
        raise click.UsageError("Give either --approve or --request-changes.")
    task = (me.approve if approve else me.request_changes)(task_id, text, commit=commit)
    return task, view.outcome("Approved" if approve else "Sent back", task)


@command.command()
@_task
@click.argument("text", default="")
@on_board
def finish(board: Board, me: Member, task_id: int, text: str) -> Shown:
    """Call a task of your own done, with no review. That is recorded, with TEXT as a note."""
    task = me.finish(task_id, text)
    return task, view.outcome("Finished", task)


@command.command()
@_task
@click.argument("file", type=click.File("rb"))
@on_board
def attach(board: Board, me: Member, task_id: int, file: BinaryIO) -> Shown:
    """Attach a file of up to 10 MiB to a task."""
    added = me.attach(task_id, Path(file.name).name, file.read(MAX_ATTACHMENT + 1))
    return added, view.plain(f"Attached {added.name} to #{task_id}, as attachment {added.id}.")


@command.command()
@click.argument("attachment_id", metavar="ATTACHMENT", type=int)
@click.argument("file", type=click.File("wb", atomic=True, lazy=True))
@board_option
def download(attachment_id: int, file: BinaryIO, location: str | None) -> None:
    """Save an attachment as FILE, or with -, print it."""
    with Board(location) as board:
        content = board.read_attachment(attachment_id)
    file.write(content)


@command.command()
@click.argument("recipient")
@click.argument("text")
@on_board
def send(board: Board, me: Member, recipient: str, text: str) -> Shown:
    """Send a member a message. A team passes it on to the agent."""
    known = [member.name for member in board.members()]
    note = "" if recipient in known else f" Nobody by that name has used this board, only: {', '.join(known)}."
    return me.send(recipient, text), view.plain(f"Sent to {recipient}.{note if known else ''}")


@command.command()
@click.option("--all", "include_read", is_flag=True, help="Include the messages that you have read.")
@on_board
def inbox(board: Board, me: Member, include_read: bool) -> Shown:
    """Show your new messages, and mark them read."""
    messages = me.inbox(include_read=include_read)
    me.mark_read(message.id for message in messages if message.read_at is None)
    return messages, view.inbox(me.name, messages)


@command.command()
@on_board
def requests(board: Board, me: Member) -> Shown:
    """List the permission requests and questions that wait for a person."""
    waiting = board.requests()
    return waiting, view.requests(waiting)


@command.command()
@click.argument("request_id", metavar="REQUEST", type=int)
@click.argument("words", metavar="[TEXT]...", nargs=-1)
@click.option("--allow", is_flag=True, help="Grant a permission request, once.")
@click.option("--deny", is_flag=True, help="Refuse, with TEXT as the reason.")
@on_board
def answer(board: Board, me: Member, request_id: int, words: tuple[str, ...], allow: bool, deny: bool) -> Shown:
    """Allow or deny a permission request, or answer a question with TEXT: one for each option that you choose."""
    text = " ".join(words)
    if allow == bool(deny or text):
        raise click.UsageError("Give --allow, --deny, or the answer to a question.")
    given = words if len(words) > 1 else text
    closed = me.allow(request_id) if allow else me.deny(request_id, text) if deny else me.answer(request_id, given)
    return closed, f"Request {closed.id} was {closed.status}."


@command.command()
@click.argument("file", type=click.File("wb", atomic=True, lazy=True), default="-")
@board_option
@click.option("--json", is_flag=True, expose_value=False, hidden=True)
def export(file: BinaryIO, location: str | None) -> None:
    """Write every task as JSON, to FILE or standard output."""
    from ..board._import_export import export_tasks

    with Board(location) as board:
        content = export_tasks(board)
    file.write(content)


@command.command("import")
@click.argument("file", type=click.File("rb"))
@on_board
def import_(board: Board, me: Member, file: BinaryIO) -> Shown:
    """Add the tasks of an export, or of `gh issue list --json`, that are not here yet. FILE can be -."""
    from ..board._import_export import MAX_FILE, import_tasks

    result = import_tasks(board, me.name, file.read(MAX_FILE + 1))
    return result, f"Tasks added: {len(result.added):,}. Already on the board: {result.skipped:,}."


@command.command()
@board_option
@member_option
def mcp(location: str | None, name: str | None) -> None:
    """Serve the board as MCP tools on standard input and output, as the member given by --as."""
    if not name:  # the default, your login, would let the agent act as you
        raise click.UsageError("Say who the client is on the board, with --as NAME.")
    with Board(location) as board:
        serve_stdio(board, board.member(name))
