"""What the routes share: strict request bodies, msgspec responses with their OpenAPI schemas, and event streams."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterable
from typing import Annotated, Any

import msgspec
from fastapi import Header, Query
from fastapi.sse import EventSourceResponse
from pydantic import AfterValidator, BaseModel, ConfigDict
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from .._events import to_json
from .problems import Problem

#: Seconds of silence before a stream sends a comment, which keeps proxies and clients from giving up.
KEEPALIVE = 15.0
PING = b": ping\n\n"
LARGEST_ID = 2**31 - 1

Text = Annotated[str, AfterValidator(lambda text: text.encode(errors="replace").decode())]
After = Annotated[int, Query(ge=0, le=LARGEST_ID, description="Start after the event with this id.")]
LastEventId = Annotated[int | None, Header(ge=0, le=LARGEST_ID, description="Sent on reconnecting; beats `after`.")]
Limit = Annotated[int, Query(ge=1, le=1000)]
Offset = Annotated[int, Query(ge=0, le=LARGEST_ID)]

#: The schemas that `returns` has referred to, for the OpenAPI document.
components: dict[str, Any] = {}


class Body(BaseModel):
    """An unknown field is refused, so a request that names `binary` or `env` fails instead of being trimmed."""

    model_config = ConfigDict(extra="forbid")


class Json(Response):
    media_type = "application/json"

    def render(self, content: Any) -> bytes:
        return to_json(content)


def returns(kind: Any, status: int = 200, media_type: str = "application/json", prefix: str = "") -> dict[str, Any]:
    """The arguments that document a route's response. `prefix` keeps two types of one name apart."""
    (schema,), named = msgspec.json.schema_components([kind], ref_template=f"#/components/schemas/{prefix}{{name}}")
    components.update({prefix + name: each for name, each in named.items()})
    content = {media_type: {"schema": schema}}
    return {"status_code": status, "response_class": Response, "responses": {status: {"content": content}}}


def frames(events: Iterable[tuple[int, bytes]]) -> bytes:
    return b"".join([b"id: %d\ndata: %s\n\n" % event for event in events])


def event_stream(chunks: AsyncIterator[bytes]) -> Response:
    return EventSourceResponse(chunks, headers={"X-Accel-Buffering": "no"})


class WhileConnected(Response):
    """A response that is worked out only while the client is there. The request's body must have been read.

    `respond` is an ASGI application. An error that it raises before its first byte still becomes an error response.
    """

    def __init__(self, respond: ASGIApp) -> None:
        super().__init__()
        self._respond = respond

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        state, started = scope["app"].state.tackroom, False

        async def gone() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass

        async def sending(message: Message) -> None:
            nonlocal started
            started = True
            # A client that has stopped reading is as good as gone.
            give_up = asyncio.get_running_loop().call_later(state.settings.max_idle, task.cancel)
            try:
                await send(message)
            finally:
                give_up.cancel()

        task = asyncio.ensure_future(state.agents.one_off(lambda: self._respond(scope, asyncio.Future, sending)))
        watch = asyncio.ensure_future(gone())
        try:
            await asyncio.wait([task, watch], return_when=asyncio.FIRST_COMPLETED)
        finally:
            watch.cancel()
            if task.cancel():
                await asyncio.wait([task])
        if not task.cancelled():
            task.result()
        elif not started:
            raise Problem(503, "stopping", "The request was cancelled.")


def while_connected(work: Callable[[], Awaitable[Response]]) -> Response:
    async def respond(scope: Scope, receive: Receive, send: Send) -> None:
        response = await work()
        try:
            await response(scope, receive, send)
        finally:
            if isinstance(chunks := getattr(response, "body_iterator", None), AsyncGenerator):
                await chunks.aclose()

    return WhileConnected(respond)
