"""The REST routes for agents, sessions and turns."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query
from msgspec import Struct
from pydantic import Base64Bytes, Field
from starlette.responses import Response

from .._agents.status import Status
from .._options import Image
from .._permissions import Preset
from .._transcript import Item
from .problems import Problem
from .state import State
from .store import Conversation, SandboxChoice
from .wire import After, Body, Json, LastEventId, Limit, Offset, Text, event_stream, returns

router = APIRouter(prefix="/api", tags=["sessions"])
Name = Annotated[Text, Field(max_length=200)]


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


class Picture(Body):
    data: Base64Bytes
    media_type: Literal["image/png", "image/jpeg", "image/gif", "image/webp"]


class NewTurn(Body):
    text: Text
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
    return Json(await state.agents.statuses(refresh=refresh))


@router.get("/agents/{agent}/capabilities", **returns(AgentCapabilities))
async def get_capabilities(state: State, agent: str) -> Response:
    can = state.agents.capabilities(agent)
    features = {name: Support(str(entry), entry.note) for name, entry in can.items()}
    return Json(
        AgentCapabilities(features, {str(k): v for k, v in can.unasked.items()}, can.tool_timeout, can.verified)
    )


@router.get("/sessions", **returns(list[Conversation]))
async def list_sessions(state: State, limit: Limit = 100, offset: Offset = 0) -> Response:
    """The stored conversations, latest first."""
    return Json(state.hub.store.latest(limit, offset))


@router.post("/sessions", **returns(Conversation, 201))
async def create_session(state: State, new: NewSession) -> Response:
    """Start an agent. It is let go when idle, and resumed by the next turn."""
    sandbox = SandboxChoice(**new.sandbox.model_dump()) if new.sandbox else None
    return Json(await state.hub.create(new.agent, new.cwd, new.permissions, new.effort, new.instructions, sandbox), 201)


@router.get("/sessions/{id}", **returns(Conversation))
async def get_session(state: State, id: str) -> Response:
    return Json(state.hub.get(id))


@router.delete("/sessions/{id}", status_code=204)
async def delete_session(state: State, id: str) -> None:
    """End the agent, and delete the stored conversation."""
    await state.hub.delete(id)


@router.get("/sessions/{id}/events", **returns(Item, media_type="text/event-stream"))
async def stream_events(
    state: State,
    id: str,
    after: After = 0,
    follow: Annotated[bool, Query(description="Stay open for later turns.")] = False,
    last_event_id: LastEventId = None,
) -> Response:
    """The conversation so far, then its events as they come, until no turn is running."""
    state.hub.get(id)
    return event_stream(state.hub.events(id, after if last_event_id is None else last_event_id, follow))


@router.post("/sessions/{id}/turns", **returns(Started, 202))
async def start_turn(state: State, id: str, turn: NewTurn) -> Response:
    """Send a prompt. The turn goes on whether or not anyone reads its events."""
    live = await state.hub.wake(id)
    started = Started(state.hub.store.last_event(id))
    await live.start(turn.text, [Image(each.data, each.media_type) for each in turn.images], turn.output)
    return Json(started, 202)


@router.post("/sessions/{id}/cancel", status_code=204)
async def cancel_turn(state: State, id: str) -> None:
    """Stop the running turn, if there is one, and answer once it has stopped."""
    if live := state.hub.live(id):
        await live.cancel()


@router.post("/sessions/{id}/steer", status_code=204)
async def steer_turn(state: State, id: str, steering: Steering) -> None:
    if (live := state.hub.live(id)) is None:
        raise Problem(409, "not_running", "No turn is running. Send the text as a new turn.")
    await live.steer(steering.text)


@router.post("/sessions/{id}/answers", status_code=204)
async def answer(state: State, id: str, answer: NewAnswer) -> None:
    """Answer a permission request or a question."""
    if (live := state.hub.live(id)) is None:
        raise Problem(409, "not_waiting", "That request is no longer waiting for an answer.")
    live.answer(answer.id, answer.allow, answer.text)
