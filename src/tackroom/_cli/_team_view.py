"""Watching a team's run. All of it is read from the board, so it shows other machines' work too."""

import contextlib
import threading
from collections.abc import Iterator
from datetime import UTC, datetime

import click
import msgspec
from rich import box
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.table import Table
from rich.text import Text

from ..board import Attempt, Board, BoardError, Event, Profile, Run, Spend
from ..board._records import WAITING_FOR_A_PERSON
from ..board._reviews import in_full
from . import _board_view as view
from ._board_view import plain

_ROLES = ("plan", "build", "review")
_MOST_TASKS = 12
_ENDINGS = {"excused": "put it back for now", "failed": "failed, and it will be tried again", "gave_up": "gave up"}


class RunWatcher:
    """Prints what happens, under a live table on a terminal, or as one JSON event a line."""

    def __init__(self, board: Board, names: list[str], as_json: bool) -> None:
        self._board, self._names, self._as_json = board, names, as_json
        self._console = Console(stderr=True, highlight=False)
        self._live = Live(console=self._console, auto_refresh=False, transient=True)
        self._cursor = board.cursor()
        self._run: Run | None = None
        self._has_begun = False

    def follow(self, run: Run) -> None:
        self._run = run

    @contextlib.contextmanager
    def watching(self, *, from_start_of_run: bool) -> Iterator[None]:
        self._has_begun = not from_start_of_run
        ended = threading.Event()

        def keep_up() -> None:
            with contextlib.suppress(BrokenPipeError):
                while not ended.wait(0.25):
                    self._update()

        thread = threading.Thread(target=keep_up, daemon=True)
        with self._live if self._console.is_terminal and not self._as_json else contextlib.nullcontext():
            thread.start()
            try:
                yield
            finally:
                ended.set()
                thread.join()
                self._update()

    def _update(self) -> None:
        with contextlib.suppress(BoardError):  # the worker says so, if the board stays out of reach
            for event in self._board.events(self._cursor) if self._run else ():
                self._cursor = event.id
                self._has_begun |= event.kind == "run_started"
                if self._has_begun and self._as_json:
                    click.echo(msgspec.json.encode(event))
                elif self._has_begun and (line := self._describe(event)):
                    self._console.print(Text(f"{event.at.astimezone():%H:%M:%S} ", "dim") + line, soft_wrap=True)
            if self._live.is_started and self._run:
                self._live.update(self._dashboard(self._run), refresh=True)

    def _describe(self, event: Event) -> Text | None:
        board, data, task_id = self._board, event.data, event.task_id or 0
        who = Text.assemble((f"#{task_id} " if task_id else "", "bold"), plain(f"{event.member} ", "cyan"))
        match event.kind:
            case "run_started" if data["status"] == "planning":
                return Text("Planning")
            case "task_added":
                return who + plain(f"added: {data['title']}")
            case "task_moved" if (data["from"], data["to"]) == ("todo", "in_progress"):
                return who + plain(f"started: {board.task(task_id).title}")
            case "task_moved" if data["to"] == "done":
                return Text.assemble((f"#{task_id} ", "bold"), ("done", "bold green"))
            case "check_finished" if not data["passed"]:
                check = next(check for check in board.checks(task_id) if check.id == data["check"])
                return who + plain(f"failed the check {check.command}{' once merged' if check.merged else ''}", "red")
            case "merge_conflicted":
                return who + plain(f"must resolve a conflict in {', '.join(data['files'])}", "yellow")
            case "review_added" if data["verdict"] == "approved":
                return who + Text("approved", "green")
            case "attempt_changed" if data.get("stage") == WAITING_FOR_A_PERSON:
                return view.to_review(board.task(task_id))
            case "review_added" if data["verdict"] == "changes_requested":
                review = next(review for review in board.reviews(task_id) if review.id == data["review"])
                return who + plain(f"requested changes: {_first_line(in_full(review.text, review.comments))}", "yellow")
            case "comment_added":
                comment = next(comment for comment in board.comments(task_id) if comment.id == data["comment"])
                return who + plain(f"commented: {_first_line(comment.text)}")
            case "attempt_ended" if data["outcome"] in _ENDINGS:
                return who + Text(_ENDINGS[data["outcome"]], "red")
            case "request_opened":
                return next((view.request(each) for each in board.requests() if each.id == data["request"]), None)
            case "member_resting":
                return who + Text(f"is rate-limited, and rests until {_clock(data['until'])}", "yellow")
            case "member_benched":
                return who + plain(f"cannot run: {data['reason']}", "red")
            case "worker_lost":
                return Text(f"Worker {data['worker']} is gone, and its tasks are taken over", "yellow")
        return None

    def _dashboard(self, run: Run) -> RenderableType:
        board = self._board
        attempts, spend = board.attempts(), board.spend(run_id=run.id)
        asking = {request.member: request.id for request in board.requests()}
        is_planning = board.runs()[-1].status == "planning"
        members = _table("Member", "Agent", "Doing", "Tokens", "Cost")
        team = [member for member in board.members() if member.name in self._names]
        for member in sorted(team, key=lambda member: _ROLES.index(member.role or "build")):
            doing = _doing(member, attempts, asking.get(member.name), is_planning)
            used = [each for each in spend if each.member == member.name]
            members.add_row(plain(member.name, "cyan"), plain(member.agent or ""), doing, *figures(used))
        members.add_row(Text("total", "dim"), "", "", *figures(spend))

        lanes = {lane.column: lane for lane in board.kanban(_MOST_TASKS)}
        tasks = _table("Task", "State")
        for task in [*lanes["review"].tasks, *lanes["in_progress"].tasks, *lanes["todo"].tasks][:_MOST_TASKS]:
            tasks.add_row(view.headline(task), Text.assemble(view.column_name(task.column), "  ", view.facts(task)))
        counts = [Text.assemble(view.column_name(name), f" {lane.count}") for name, lane in lanes.items() if lane.count]
        return Group(members, *([tasks] if tasks.rows else []), Text("  ") + Text("   ").join(counts))


def figures(spend: list[Spend]) -> tuple[str, str]:
    """Tokens and cost. A sum that lacks some agent's figure is marked as a floor."""

    def total(values: list[float | None], form: str) -> str:
        known = [value for value in values if value is not None]
        return form.format(sum(known)) + ("+" if None in values else "") if known else "-"

    return total([each.tokens for each in spend], "{:,}"), total([each.cost_usd for each in spend], "${:.2f}")


def _doing(member: Profile, attempts: list[Attempt], request: int | None, is_planning: bool) -> Text:
    if request:
        return Text(f"waiting for you: request {request}", "bold yellow")
    for attempt in sorted(attempts, key=lambda attempt: attempt.stage == WAITING_FOR_A_PERSON):
        if attempt.holds == f"member:{member.name}":
            return Text(f"reviewing #{attempt.task_id}", "magenta")
        if attempt.member == member.name:
            return Text(
                f"#{attempt.task_id} {'in review' if attempt.stage == 'reviewing' else attempt.stage}", "yellow"
            )
    if member.resting_until and member.resting_until > datetime.now(UTC):
        return Text(f"resting until {_clock(member.resting_until.isoformat())}", "red")
    return Text("planning", "blue") if is_planning and member.role == "plan" else Text("idle", "dim")


def _table(*headers: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=True, border_style="dim")
    for header in headers:
        table.add_column(header, no_wrap=True, justify="right" if header in ("Tokens", "Cost") else "left")
    return table


def _clock(time: str) -> str:
    moment = datetime.fromisoformat(time).astimezone()
    return f"{moment:%H:%M:%S}" if moment.date() == datetime.now().date() else f"{moment:%Y-%m-%d %H:%M}"


def _first_line(text: str) -> str:
    return text.strip().partition("\n")[0][:200]
