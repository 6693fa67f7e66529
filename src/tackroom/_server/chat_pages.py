"""The screens of a new chat, of one conversation and of them all."""

import asyncio
from typing import Any

from fastapi import APIRouter
from msgspec import Struct
from starlette.responses import Response

from .._transcript import Block, Entry, fold
from . import markup
from .screens import Page, Screen
from .settings import WITHIN
from .state import ServerState, State

router = APIRouter(include_in_schema=False)

#: How many conversations are in the side bar, how many a list shows at first, and how many turns a chat does.
RECENT, LISTED, TURNS = 20, 50, 20


class ShownTurn(Struct):
    """An earlier turn has a `version`, and no `entries` if the browser has that. `undone` is None with no undo."""

    number: int
    undone: bool | None
    cwd: str
    version: object = None
    entries: list[Entry] = []

    def blocks(self) -> dict[int, Block]:
        return fold(markup.relative(self.entries, self.cwd))


@router.get("/chat")
async def new_chat_page(state: State, page: Page) -> Response:
    state.readiness.probe()
    return await _render(state, page, "new_chat")


@router.get("/chats")
async def chats_page(state: State, page: Page) -> Response:
    search, shown = page.text("search"), page.number("shown", LISTED)
    found = state.chats.latest(shown + 1, search=search)
    longer = len(found) > shown and shown + LISTED
    return await _render(state, page, "chats", found=found[:shown], search=search, longer=longer)


@router.get("/chat/{id}")
async def chat_page(state: State, page: Page, id: str) -> Response:
    conversation, agent, store = state.chats.as_served(id), state.chats.agent(id), state.chats.manager.store_of(id)
    last = conversation.turns
    first = max(1, min(page.number("from", last - TURNS + 1), last))
    undoable = store.undoable(id, first - 1)
    turns = [ShownTurn(number, undoable.get(number), conversation.cwd) for number in range(first, last + 1)]
    for turn in turns:
        turn.version = (id, turn.undone) if turn.number < last else None
        if turn.version is None or not page.parts.has(f"turn-{turn.number}", turn.version):
            turn.entries = store.entries(conversation, slice(turn.number - 1, turn.number))
    return await _render(
        state,
        page,
        "chat",
        conversation=conversation,
        turns=turns,
        earlier=first > 1 and max(1, first - TURNS),
        waiting=set(state.chats.waiting(id)),
        is_ours=bool(agent and agent.is_busy),
        steerable=bool(agent and agent.turns and agent.session and agent.session.capabilities.steer),
        topic=id,
        pin={"from": first},
    )


async def _render(state: ServerState, page: Screen, name: str, **context: Any) -> Response:
    context |= {"recent": state.chats.latest(RECENT), "presets": WITHIN[state.settings.permissions]}
    return await asyncio.to_thread(page.render, name, 200, section="chat", readiness=state.readiness, **context)
