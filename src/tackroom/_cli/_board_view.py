"""The board on a terminal. Whatever someone wrote goes through `plain`, so it is never markup or an escape code."""

import textwrap
from collections.abc import Sequence
from datetime import datetime

from rich import box
from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from .._events import Handoff, Notice, TextDelta
from .._team.transcript import as_entries
from .._transcript import Failed, Prompted, ToolUse, fold
from ..board import Board, Lane, Message, Request, Task
from ..board._reviews import in_full
from ..terminal._text import printable, spelled_out

COLOURS = {
    "backlog": "bright_black",
    "todo": "blue",
    "in_progress": "yellow",
    "review": "magenta",
    "done": "green",
    "cancelled": "bright_black",
}
_PRIORITY_STYLES = {"urgent": "bold red", "high": "red", "low": "dim"}
_VERDICTS = {
    "approved": ("approved", "green"),
    "changes_requested": ("requested changes", "yellow"),
    "finished": ("finished it, with no review", "green"),
}
_CARD_WIDTH = 18


def plain(text: str, style: str = "") -> Text:
    return Text(printable(text), style)


def column_name(column: str) -> Text:
    return Text(column.replace("_", " "), f"bold {COLOURS[column]}")


def headline(task: Task) -> Text:
    return Text.assemble((f"#{task.id} ", "dim"), plain(task.title))


def outcome(verb: str, task: Task) -> Text:
    return Text.assemble(f"{verb} ", headline(task), "  (", column_name(task.column), ")")


def facts(task: Task) -> Text:
    found = [plain(f"@{task.owner}", "cyan")] if task.owner else []
    if task.priority != "normal":
        found.append(Text(task.priority, _PRIORITY_STYLES[task.priority]))
    if task.blocked_by and task.column in ("backlog", "todo"):
        found.append(Text("after " + " ".join(f"#{other}" for other in task.blocked_by), "yellow"))
    if task.needs_person:
        found.append(Text("needs a person", "bold yellow"))
    elif task.approved_by and task.column == "review":
        found.append(Text("approved", "green"))
    if task.problem:
        found.append(Text("stuck", "bold red"))
    return Text(" ").join([*found, *(plain(f"+{label}", "dim") for label in task.labels)])


class Kanban:
    """Columns side by side, or one under another where the terminal is too narrow."""

    def __init__(self, lanes: Sequence[Lane], waiting: int) -> None:
        self.lanes = [lane for lane in lanes if lane.count or lane.column not in ("backlog", "cancelled")]
        self.waiting = waiting

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        if not any(lane.count for lane in self.lanes):
            yield Text('The board is empty. Add a task with: tackroom board add "Its title"')
        elif options.max_width >= len(self.lanes) * _CARD_WIDTH:
            table = Table(box=box.ROUNDED, border_style="dim", expand=True)
            for lane in self.lanes:
                table.add_column(self._header(lane), ratio=1, overflow="fold")
            table.add_row(*(Text("\n\n").join(self._cards(lane, "\n")) for lane in self.lanes))
            yield table
        else:
            for lane in self.lanes:
                yield self._header(lane)
                yield from (Padding.indent(card, 2) for card in self._cards(lane, "  "))
        if self.waiting:
            yield Text(f"Waiting for a person: {self.waiting}. See: tackroom board requests", "bold yellow")

    def _header(self, lane: Lane) -> Text:
        return Text.assemble(column_name(lane.column), (f" {lane.count:,}", "not bold dim"))

    def _cards(self, lane: Lane, separator: str) -> list[Text]:
        cards = [Text(separator).join(filter(None, [headline(task), facts(task)])) for task in lane.tasks]
        hidden = lane.count - len(cards)
        return [*cards, Text(f"and {hidden:,} more", "dim")] if hidden else cards


def listing(tasks: Sequence[Task]) -> Text:
    lines = [Text("  ").join(filter(None, [headline(task), column_name(task.column), facts(task)])) for task in tasks]
    return Text("\n").join(lines) if lines else Text("No task matches.")


def _said(who: str, what: str, at: datetime, text: str = "", style: str = "") -> RenderableType:
    head = Text.assemble(
        "\n", plain(who, "cyan"), " ", plain(what, style), (f"  {at.astimezone():%Y-%m-%d %H:%M}", "dim")
    )
    return Group(head, Padding.indent(plain(text), 2)) if text else head


def task_page(board: Board, task: Task) -> RenderableType:
    parts: list[RenderableType] = [
        Text.assemble(headline(task), style="bold"),
        Text.assemble(column_name(task.column), "  ", facts(task)),
    ]
    if task.commit:
        parts.append(plain(f"commit {task.commit}", "dim"))
    if task.description:
        parts.append(plain(f"\n{task.description}"))
    if task.problem:
        parts.append(plain(f"\nNot finished: {task.problem}", "red"))
    history = [(note.at, _said(note.member, "commented", note.at, note.text)) for note in board.comments(task.id)]
    for review in board.reviews(task.id):
        (verb, style), text = _VERDICTS[review.verdict], in_full(review.text, review.comments)
        history.append((review.at, _said(review.member, verb, review.at, text, style)))
    for file in board.attachments(task.id):
        what = f"attached {file.name} ({file.size:,} bytes, attachment {file.id})"
        history.append((file.at, _said(file.member, what, file.at)))
    for check in board.checks(task.id):
        passed = check.exit_code == 0
        what = f"{'passed' if passed else 'failed'} on {'the merge' if check.merged else check.commit[:8]}"
        tail = "" if passed else "\n".join(check.output.splitlines()[-10:])
        history.append((check.at, _said(check.command, what, check.at, tail, "green" if passed else "red")))
    return Group(*parts, *(view for _, view in sorted(history, key=lambda entry: entry[0])))


def transcript(board: Board, task_id: int) -> Text:
    lines, rows = [], {row.id: row for row in board.transcript(task_id)}
    for id, block in fold(as_entries(rows.values())).items():
        match block:
            case Prompted(text):
                lines += [
                    plain(f"\nTo {rows[id].member} (attempt {rows[id].attempt})", "bold cyan"),
                    plain(text, "dim"),
                ]
            case TextDelta(text, str()):
                lines.append(plain(textwrap.indent(f"Subagent: {text}", "  "), "dim"))
            case TextDelta(text) | Notice(text) | Failed(message=text):
                lines.append(plain(text))
            case ToolUse(call, result=result):
                lines.append(plain(f"{'  ' if call.parent_id else ''}• {call.title}", "yellow"))
                if result and result.status != "completed":
                    lines.append(plain(f"  {result.status}", "red"))
            case Handoff(to_agent=agent, cause=cause):
                lines.append(plain(f"Handed to {agent}: {cause}", "magenta"))
    return Text("\n").join(lines) if lines else Text("No agent has worked on this task.")


def inbox(name: str, messages: Sequence[Message]) -> RenderableType:
    if not messages:
        return plain(f"No new messages for {name}.")
    return Group(*(_said(m.sender, f"on #{m.task_id}" if m.task_id else "wrote", m.at, m.text) for m in messages))


def request(waiting: Request) -> Text:
    where = f" on #{waiting.task_id}" if waiting.task_id else ""
    lines = [
        Text.assemble(
            (f"Request {waiting.id}", "bold yellow"), plain(f" from {waiting.member}{where}: {waiting.title}")
        )
    ]
    detail = waiting.detail
    about = detail.get("descriptions", {})
    options = [f"{option}: {about[option]}" if option in about else option for option in detail.get("options", ())]
    shown = [detail.get("command"), *detail.get("paths", ()), detail.get("diff"), *options]
    lines += [Text(f"  {spelled_out(line)}") for part in shown if part for line in part.split("\n")]
    reply = "--allow | --deny [REASON]" if waiting.kind == "permission" else "TEXT | --deny"
    return Text("\n").join([*lines, Text(f"  tackroom board answer {waiting.id} {reply}", "dim")])


def to_review(task: Task) -> Text:
    """How to give the verdict that it waits for."""
    review = f"tackroom board review {task.id} --commit {(task.commit or '')[:10]}"
    steps = [f"tackroom board show {task.id} --diff", f"{review} --approve | --request-changes TEXT"]
    head = Text.assemble((f"#{task.id} waits for your review", "bold yellow"), plain(f": {task.title}"))
    return Text("\n").join([head, *(plain(f"  {step}", "dim") for step in steps)])


def requests(waiting: Sequence[Request]) -> Text:
    return Text("\n\n").join(map(request, waiting)) if waiting else Text("Nothing is waiting for a person.")
