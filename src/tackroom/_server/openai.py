"""`/v1`: any agent behind OpenAI's API. The models are here, and each way to call one has a module of its own."""

from typing import Any

from fastapi import APIRouter
from starlette.responses import Response

from .._agents import registry
from . import openai_chat, openai_responses
from .problems import Problem
from .state import State
from .wire import Json, returns

router = APIRouter(prefix="/v1", tags=["openai"])


@router.get("/models", **returns(dict[str, Any]))
async def list_models(state: State) -> Response:
    """The installed agents, and the engines that were listed at start."""
    ids = dict.fromkeys([state.settings.agent, *state.agents.installed(), *state.settings.engines])
    return Json({"object": "list", "data": list(map(_model, ids))})


@router.get("/models/{id:path}", **returns(dict[str, Any]))
async def get_model(state: State, id: str) -> Response:
    """Any name that a request may give as its `model`, if an agent of it is installed."""
    if id not in (state.settings.agent, *state.settings.engines):
        state.agents.chain(id, "deny")
        named = {registry.parse(name)[0].lower() for name in id.split(",")}
        installed = {each.lower() for each in state.agents.installed()}
        if not (installed if registry.AUTO in named else installed & named):
            raise Problem(404, "model_not_found", f"{id!r} is not installed. `tackroom doctor` shows how to get it.")
    return Json(_model(id))


def _model(id: str) -> dict[str, Any]:
    return {"id": id, "object": "model", "created": 0, "owned_by": "tackroom"}


router.include_router(openai_chat.router)
router.include_router(openai_responses.router)
