"""The screens of the board, of a task and of a team's run."""

from typing import Any

from fastapi import APIRouter
from msgspec.structs import replace
from starlette.responses import Response

from .._team.transcript import as_entries
from .._transcript import fold
from ..board import COLUMNS, PRIORITIES, Board, Run
from ..board import _glances as glances
from . import markup
from .rounds import rounds
from .runs import Activity, overview
from .screens import Page, Screen, templates
from .state import State

router = APIRouter(include_in_schema=False)
templates.globals |= {"COLUMNS": COLUMNS, "PRIORITIES": PRIORITIES}

#: How many cards a column shows at first, and how many entries a transcript does.
CARDS, ENTRIES = 50, 300


@router.get("/board")
def board_page(state: State, page: Page) -> Response:
    board, activity = state.board, Activity.of(state.board)
    wanted: dict[str, Any] = {name: page.text(name) or None for name in ("search", "owner", "label", "priority")}
    lanes = [
        replace(lane, tasks=board.tasks(column=lane.column, limit=shown, **wanted))
        if (shown := page.number(lane.column, CARDS)) > CARDS
        else lane
        for lane in board.kanban(CARDS, **wanted)
    ]
    owners, labels = glances.owners_and_labels(board)
    blockers = {id for lane in lanes for task in lane.tasks for id in task.blocked_by[:3]}
    return page.render(
        "board",
        section="board",
        lanes=lanes,
        blockers=glances.tasks_by_id(board, blockers),
        activity=activity,
        team=next((overview(board, run, activity) for run in glances.latest_runs(board, 1)), None),
        our_run=state.team.run_id,
        wanted=wanted,
        owners=owners,
        labels=labels,
        CARDS=CARDS,
    )


@router.get("/board/{id}")
def task_page(state: State, page: Page, id: int) -> Response:
    board = state.board
    task, attempts = board.task(id), board.attempts(id)
    return page.render(
        "task",
        section="board",
        task=task,
        attempt=attempts[-1] if attempts else None,
        activity=Activity.of(board),
        earlier_tasks=glances.tasks_by_id(board, task.after),
        attachments=board.attachments(id),
        comments=board.comments(id),
        rounds=rounds(board.checks(id), board.reviews(id)),
        read_diff=lambda: board.diff(id, task.commit),
        spend=board.spend(task_id=id),
        owners=glances.owners_and_labels(board)[0],
        **_transcript(board, page, id, attempts[-1].worktree if attempts else None),
    )


@router.get("/runs/{id}")
def run_page(state: State, page: Page, id: int) -> Response:
    board = state.board
    run = glances.run(board, id)
    team = overview(board, run, Activity.of(board))
    return page.render("run", section="board", team=team, our_run=state.team.run_id, **_transcript(board, page, run))


def _transcript(board: Board, page: Screen, of: int | Run, folder: str | None = None) -> dict[str, Any]:
    rows, earlier = glances.transcript_end(board, of, page.number("from", 0) or None, ENTRIES)
    return {
        "blocks": fold(markup.relative(as_entries(rows), folder)),
        "speakers": {row.id: row.member for row in rows},
        "earlier": earlier,
        "pin": {"from": rows[0].id} if rows else None,
    }
