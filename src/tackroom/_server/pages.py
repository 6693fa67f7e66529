"""The screens of the Inbox and the agents, and the stream that says when to update any screen."""

import asyncio

from fastapi import APIRouter
from msgspec.structs import replace
from starlette.responses import RedirectResponse, Response

from .._capabilities import FEATURES
from .._transcript import Asked, ToolUse, fold
from ..board import _glances as glances
from . import markup
from .screens import Page
from .state import State
from .wire import event_stream

router = APIRouter(include_in_schema=False)

#: How many things of each kind the Inbox shows at first.
SHOWN = 50


@router.get("/")
def home() -> Response:
    return RedirectResponse("/chat", 303)


@router.get("/changes")
async def stream_changes(state: State) -> Response:
    return event_stream(state.changes.stream())


@router.get("/agents")
async def agents_page(state: State, page: Page) -> Response:
    readiness = state.readiness
    readiness.probe()

    def render() -> Response:
        agents = sorted(readiness.so_far(), key=lambda agent: not agent.status.installed)
        return page.render("agents", section="agents", agents=agents, readiness=readiness, FEATURES=FEATURES)

    return await asyncio.to_thread(render)


@router.get("/inbox")
async def inbox_page(state: State, page: Page) -> Response:
    chats = []
    for id, waiting in state.chats.all_waiting().items():  # From the store, where secrets are masked.
        conversation = state.chats.get(id)
        entries = state.chats.manager.store_of(id).entries(conversation, slice(-1, None))
        for block in fold(markup.relative(entries, conversation.cwd)).values():
            asked = block.request if isinstance(block, ToolUse) else isinstance(block, Asked) and block.question
            if asked and asked.id in waiting:
                chats.append((conversation, asked))

    def render() -> Response:
        board, name, shown = state.board, state.member.name, page.number("shown", SHOWN)
        needs, read = glances.needs(board, name, shown), glances.read_messages(board, name, shown + 1)
        has_more = max(len(read), *needs.counts.values()) > shown
        needs = replace(needs, requests=list(markup.relative_requests(needs.requests, board.attempts())))
        context = {"chats": chats, "needs": needs, "read": read[:shown], "longer": has_more and shown + SHOWN}
        return page.render("inbox", 200, section="inbox", **context)

    return await asyncio.to_thread(render)
