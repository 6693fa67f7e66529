"""The web page's routes. Each renders a whole page; the script fetches it again when something changes."""

import asyncio
from pathlib import Path
from typing import Any

import jinja2
import msgspec
from fastapi import APIRouter
from starlette.responses import HTMLResponse, RedirectResponse, Response

from .._capabilities import FEATURES
from .._errors import InvalidInput
from .._events import to_json
from .._session.chain import capabilities
from .._team.transcript import as_entries
from .._transcript import fold
from ..board._records import COLUMNS, PRIORITIES
from . import markup
from .api_board import task_detail
from .settings import WITHIN
from .state import ServerState, State

router = APIRouter(include_in_schema=False)

_templates = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.filters |= {
    "markdown": markup.markdown,
    "diff_lines": markup.diff_lines,
    "ago": markup.ago,
    "kind": lambda block: type(block).__name__,
    "words": lambda name: name.replace("_", " ").capitalize().replace("Todo", "To do"),
    "pretty": lambda value: msgspec.json.format(to_json(value)).decode(),
}
_templates.globals |= {"COLUMNS": COLUMNS, "PRIORITIES": PRIORITIES, "FEATURES": FEATURES}


def render(state: ServerState, name: str, status: int = 200, **context: Any) -> Response:
    """This reads the board, so it runs on a thread."""
    for_you = len(state.board.requests()) + len(state.member.inbox())
    page = _templates.get_template(f"{name}.html").render(settings=state.settings, for_you=for_you, **context)
    return HTMLResponse(page, status)


def _board_changes(state: ServerState) -> str:
    """Called before the page's data is read, so that no change can fall between the two."""
    return f"/api/board/events?follow=true&after={state.board.cursor()}"


@router.get("/")
def home() -> Response:
    return RedirectResponse("/chat", 303)


@router.get("/agents")
async def agents_page(state: State) -> Response:
    statuses = state.agents.statuses_so_far()
    rows = []
    for status in sorted(statuses or [], key=lambda status: not status.installed):
        try:
            rows.append((status, capabilities(status.id)))
        except InvalidInput:  # A plug-in that does not load. Its status says so.
            rows.append((status, None))  # type: ignore[arg-type]
    return await asyncio.to_thread(render, state, "agents", section="agents", rows=rows, poll=statuses is None)


@router.get("/chat")
async def new_chat_page(state: State) -> Response:
    statuses = state.agents.statuses_so_far()
    return await asyncio.to_thread(
        render,
        state,
        "new_chat",
        section="chat",
        conversations=state.chats.latest(50),
        installed=[status for status in statuses or [] if status.installed],
        presets=WITHIN[state.settings.permissions],
        poll=statuses is None,
    )


@router.get("/chat/{id}")
async def chat_page(state: State, id: str) -> Response:
    conversation, agent, store = state.chats.get(id), state.chats.agent(id), state.chats.manager.store_of(id)
    rows = store.entries(conversation)
    context = {
        "section": "chat",
        "conversation": conversation,
        "conversations": state.chats.latest(50),
        "waiting": set(state.chats.waiting(id)),
        "steerable": bool(agent and agent.session and agent.session.capabilities.steer),
        "live": f"/api/sessions/{conversation.id}/events?follow=true&after={rows[-1].number if rows else 0}",
    }
    return await asyncio.to_thread(
        lambda: render(state, "chat", 200, blocks=fold(markup.relative(rows, conversation.cwd)), **context)
    )


@router.get("/board")
def board_page(state: State) -> Response:
    live, board = _board_changes(state), state.board
    runs = board.runs()
    return render(
        state,
        "board",
        section="board",
        live=live,
        lanes=board.kanban(100),
        stages={attempt.task_id: attempt.stage for attempt in board.attempts()},
        run=runs[-1] if runs else None,
        our_run=state.team.run_id,
    )


@router.get("/board/{id}")
def task_page(state: State, id: int) -> Response:
    live, board = _board_changes(state), state.board
    detail = task_detail(state, id)
    worktrees = [attempt.worktree for attempt in detail.attempts]
    return render(
        state,
        "task",
        section="board",
        live=live,
        detail=detail,
        task=detail.task,
        activity=sorted([*detail.comments, *detail.reviews], key=lambda entry: entry.at),
        blocks=fold(markup.relative(as_entries(board.transcript(id)), worktrees[-1] if worktrees else None)),
        requests=board.requests(task_id=id),
        spend=board.spend(task_id=id),
    )


@router.get("/inbox")
def inbox_page(state: State) -> Response:
    live = _board_changes(state)
    return render(
        state,
        "inbox",
        section="inbox",
        live=live,
        requests=state.board.requests(),
        messages=state.member.inbox(include_read=True)[::-1][:100],
        in_review=[task for task in state.board.tasks(column="review", limit=100) if not task.approved_by],
    )
