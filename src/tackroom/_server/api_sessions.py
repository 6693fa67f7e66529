"""The REST routes for agents, sessions and turns."""

import asyncio
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query
from msgspec import Struct
from pydantic import Base64Bytes, Field
from starlette.responses import Response

from .._agents.status import Status
from .._options import Command, Image
from .._permissions import Preset
from .._transcript import Item, Undone
from ..history import Conversation, SandboxChoice
from .state import State
from .wire import LARGEST_ID, After, Body, Json, LastEventId, Limit, Offset, Text, event_stream, returns

router = APIRouter(prefix="/api", tags=["sessions"])
Name = Annotated[Text, Field(max_length=200)]
Search = Annotated[str, Query(max_length=200, description="Only those that hold each of these words.")]


class Support(Struct):
    level: str
    note: str


class AgentCapabilities(Struct):
    features: dict[str, Support]
    unasked: dict[str, str]
    tool_timeout: float | None
    verified: bool


class Started(Struct):
    """The turn's events are those after this id."""

    after: int


class NewSandbox(Body):
    read: list[Text] = Field([])
    write: list[Text] = Field([])
    network: list[Name] = Field([])


class NewSession(Body):
    agent: Name | None = Field(None, description='An id, or "id:model".', examples=["claude"])
    cwd: Text | None = Field(None, description="A folder inside the server's roots.")
    permissions: Preset | None = Field(None, description="No wider than the server's own.")
    sandbox: NewSandbox | None = Field(None, description="No wider than the server's own. `{}` is the narrowest.")
    effort: Name | None = None
    instructions: Text | None = None


class SessionChanges(Body):
    """What is left out stays as it is."""

    title: Name | None = None
    agent: Name | None = Field(None, description='An id, or "id:model". Another agent is told the conversation.')
    permissions: Preset | None = None
    sandbox: NewSandbox | None = Field(None, description="An explicit null gives it the server's own.")


class NewUndo(Body):
    turn: int | None = Field(None, ge=1, le=LARGEST_ID, description="The default is the last that changed files.")
    redo: bool = False


class Picture(Body):
    data: Base64Bytes
    media_type: Literal["image/png", "image/jpeg", "image/gif", "image/webp"]


class NewTurn(Body):
    text: Text
    command: Name | None = Field(None, description="One of the agent's commands, whose arguments `text` then is.")
    images: list[Picture] = Field([])
    output: dict[str, Any] | None = Field(None, description="A JSON Schema for the answer.")


class Steering(Body):
    text: Text


class NewAnswer(Body):
    id: Name = Field(description="The id of the permission request or the question.")
    allow: bool = Field(strict=True, description="False refuses a request, or declines a question.")
    text: Text | list[Text] = Field("", description="The reason for a refusal, or the answer to a question.")


@router.get("/agents", **returns(list[Status]))
async def list_agents(state: State, refresh: bool = False) -> Response:
    """Each agent's path, version and login, as last probed."""
    return Json(await state.readiness.statuses(refresh=refresh))


@router.get("/agents/{agent}/models", **returns(list[str]))
async def list_agents_models(state: State, agent: Name) -> Response:
    """The first request starts the agent, to ask it."""
    return Json(await state.agents.models_of(agent))


@router.get("/agents/{agent}/commands", **returns(list[str]))
async def list_commands(state: State, agent: Name, cwd: str | None = None) -> Response:
    """The project's and the user's slash commands and skills."""
    return Json(await asyncio.to_thread(state.agents.commands_of, agent, cwd))


@router.get("/agents/{agent}/capabilities", **returns(AgentCapabilities))
async def get_capabilities(state: State, agent: str) -> Response:
    can = state.agents.capabilities(agent)
    features = {name: Support(str(entry), entry.note) for name, entry in can.items()}
    return Json(
        AgentCapabilities(features, {str(k): v for k, v in can.unasked.items()}, can.tool_timeout, can.verified)
    )


@router.get("/sessions", **returns(list[Conversation]))
async def list_sessions(state: State, limit: Limit = 100, offset: Offset = 0, search: Search = "") -> Response:
    """The stored conversations within the server's roots, latest first."""
    return Json(state.chats.latest(limit, offset, search))


@router.post("/sessions", **returns(Conversation, 201))
async def create_session(state: State, new: NewSession) -> Response:
    """Start an agent. It is let go when idle, and resumed by the next turn."""
    sandbox = SandboxChoice(**new.sandbox.model_dump()) if new.sandbox else None
    own = {"effort": new.effort, "instructions": new.instructions, "sandbox": sandbox}
    return Json(await state.chats.create(new.agent, new.cwd, new.permissions, **own), 201)


@router.get("/sessions/{id}", **returns(Conversation))
async def get_session(state: State, id: str) -> Response:
    return Json(state.chats.get(id))


@router.patch("/sessions/{id}", **returns(Conversation))
async def change_session(state: State, id: str, changes: SessionChanges) -> Response:
    choices: dict[str, Any] = changes.model_dump(include={"agent", "permissions"}, exclude_none=True)
    if "sandbox" in changes.model_fields_set:
        choices["sandbox"] = SandboxChoice(**changes.sandbox.model_dump()) if changes.sandbox else None
    await state.chats.reconfigure(id, **choices)
    return Json(state.chats.get(id) if changes.title is None else state.chats.rename(id, changes.title))


@router.post("/sessions/{id}/undo", **returns(Undone))
async def undo_turn(state: State, id: str, undo: NewUndo) -> Response:
    """Take back a turn's changes, keeping later edits. If one collides, nothing is changed."""
    return Json(await state.chats.undo(id, undo.turn, undo.redo))


@router.delete("/sessions/{id}", status_code=204)
async def delete_session(state: State, id: str) -> None:
    """End the agent, and delete the stored conversation. The agent's own copy stays."""
    await state.chats.delete(id)


@router.get("/sessions/{id}/events", **returns(Item, media_type="text/event-stream"))
async def stream_events(
    state: State,
    id: str,
    after: After = 0,
    follow: Annotated[bool, Query(description="Stay open for later turns.")] = False,
    last_event_id: LastEventId = None,
) -> Response:
    """The conversation so far, then its events as they come, until no turn is running."""
    state.chats.get(id)
    return event_stream(state.chats.events(id, after if last_event_id is None else last_event_id, follow))


@router.post("/sessions/{id}/turns", **returns(Started, 202))
async def start_turn(state: State, id: str, turn: NewTurn) -> Response:
    """Send a prompt. The turn goes on whether or not anyone reads its events."""
    said = Command(turn.command, turn.text) if turn.command else turn.text
    prompt: list[str | Command | Image] = [said, *(Image(each.data, each.media_type) for each in turn.images)]
    return Json(Started(await state.chats.start_turn(id, prompt, turn.output)), 202)


@router.post("/sessions/{id}/cancel", status_code=204)
async def cancel_turn(state: State, id: str) -> None:
    """Stop the running turn, if there is one, and answer once it has stopped."""
    await state.chats.cancel(id)


@router.post("/sessions/{id}/steer", status_code=204)
async def steer_turn(state: State, id: str, steering: Steering) -> None:
    await state.chats.steer(id, steering.text)


@router.post("/sessions/{id}/answers", status_code=204)
async def answer(state: State, id: str, answer: NewAnswer) -> None:
    """Answer a permission request or a question."""
    state.chats.answer(id, answer.id, answer.allow, answer.text)
