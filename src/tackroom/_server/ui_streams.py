"""The Vercel AI SDK's `useChat` stream and AG-UI. Pydantic AI's adapters speak both."""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Request
from pydantic_ai import Agent
from pydantic_ai.ui import UIAdapter
from pydantic_ai.ui.ag_ui import AGUIAdapter
from pydantic_ai.ui.vercel_ai import VercelAIAdapter
from starlette.responses import Response

from .state import State
from .wire import returns, while_connected

router = APIRouter(prefix="/api", tags=["ui"])

ModelName = Annotated[str | None, Query(max_length=200, description="An agent's id, or an engine listed at start.")]
_DOCUMENTED = {
    **returns(dict[str, Any], media_type="text/event-stream"),
    "openapi_extra": {
        "requestBody": {"required": True, "content": {"application/json": {"schema": {"type": "object"}}}}
    },
}


@router.post("/ai-sdk", **_DOCUMENTED)
async def ai_sdk_chat(state: State, request: Request, model: ModelName = None) -> Response:
    """The `api` of the Vercel AI SDK's chat transport, version 6 or later."""
    return await _dispatch(VercelAIAdapter, state, request, model, sdk_version=6)


@router.post("/ag-ui", **_DOCUMENTED)
async def ag_ui_run(state: State, request: Request, model: ModelName = None) -> Response:
    """The `url` of an AG-UI `HttpAgent`."""
    return await _dispatch(AGUIAdapter, state, request, model)


async def _dispatch(
    adapter: type[UIAdapter[Any, Any, Any, Any, Any]], state: State, request: Request, model: str | None, **more: Any
) -> Response:
    await request.body()
    agent = Agent(await state.agents.model(model or state.settings.agent))
    # No scheme is allowed, so a message cannot make the server fetch an address. `data:` URLs still work.
    return while_connected(
        lambda: adapter.dispatch_request(
            request, agent=agent, manage_system_prompt="client", allowed_file_url_schemes=frozenset(), **more
        )
    )
