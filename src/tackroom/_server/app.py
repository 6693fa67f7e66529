"""The HTTP application, and the process that serves it."""

import asyncio
import contextlib
import socket
from collections.abc import Callable, Iterator
from importlib.metadata import version
from typing import Any

import pydantic_ai
import uvicorn
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.responses import Response

from .._errors import TackroomError
from ..board import BoardError
from . import api_board, api_bots, api_sessions, assets, board_pages, chat_pages, openai, pages, ui_streams, wire
from .guard import Guard
from .problems import ErrorBody, Problem, problem_for
from .screens import Screen
from .settings import Settings
from .state import ServerState


def create_app(state: ServerState) -> FastAPI:
    app = FastAPI(
        title="Tackroom",
        version=version("tackroom"),
        docs_url=None,  # Both viewers load their scripts from other servers.
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
        responses={status: {"model": ErrorBody} for status in ("4XX", "5XX")},
    )
    app.state.tackroom = state
    for module in (api_sessions, api_board, api_bots, openai, ui_streams, pages, chat_pages, board_pages):
        app.include_router(module.router)
    app.mount(assets.ADDRESS, assets.Assets())
    app.add_middleware(Guard, token=state.settings.token)

    async def refuse(request: Request, error: Exception) -> Response:
        if (problem := problem_for(error)) is None:
            raise error
        is_the_page = "tackroom-page" in request.headers
        if problem.status in (404, 422) and "text/html" in request.headers.get("accept", ""):
            status = 200 if is_the_page else 404
            return await asyncio.to_thread(Screen(request).render, "problem", status, message=str(problem))
        if is_the_page:
            problem.status = 200
        return problem.response()

    for kind in (Problem, TackroomError, BoardError, RequestValidationError, HTTPException):
        app.add_exception_handler(kind, refuse)

    generate = app.openapi

    def openapi() -> dict[str, Any]:
        document = generate()
        document["components"]["schemas"] |= wire.components
        document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        return document | {"security": [{"token": []}]}

    app.openapi = openapi  # type: ignore[method-assign]
    return app


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """The command handles them, by cancelling `serve`."""
        yield


async def serve(settings: Settings, listener: socket.socket, on_ready: Callable[[], object]) -> None:
    """Serve until cancelled. Then end every agent, and with that every stream, before the connections."""
    pydantic_ai.BANNER_ENABLED = False  # With the banner comes an online check for updates.
    state = ServerState(settings)
    try:
        # No access log: the link has the token in it.
        config = uvicorn.Config(
            create_app(state),
            log_level="warning",
            access_log=False,
            lifespan="off",
            ws="none",
            timeout_graceful_shutdown=2,
        )
        server = _Server(config)
        serving = asyncio.create_task(server.serve([listener]))
        try:
            on_ready()
            await asyncio.shield(serving)
        finally:
            server.should_exit = True
            await state.stop()
            await asyncio.wait([serving])
    finally:
        state.close()
