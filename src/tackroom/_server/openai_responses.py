"""`/v1/responses`, where a conversation goes on from a stored response, in the agent's own session."""

import contextlib
import hashlib
import logging
from collections.abc import AsyncGenerator
from typing import Annotated, Any

from fastapi import APIRouter, Query
from pydantic_ai import messages as m
from pydantic_ai.models import StreamedResponse
from starlette.responses import Response

from ..history._store import NotSaved
from .openai_agent import Resumption
from .openai_call import Call, answer, pieces, streamed
from .openai_responses_output import Output, response_of
from .openai_responses_request import ITEMS, Item, ItemReference, ResponsesRequest, as_messages
from .openai_responses_store import ResponseStore, Stored
from .openai_retries import RetryCount
from .problems import Problem
from .state import ServerState, State
from .wire import Json, Text, returns

log = logging.getLogger("tackroom")
router = APIRouter()
_Stream = Annotated[bool, Query(include_in_schema=False)]


@router.post("/responses", **returns(dict[str, Any]))
async def create_response(state: State, request: ResponsesRequest, retries: RetryCount = "0") -> Response:
    """Parameters that are ignored are named in the `Tackroom-Ignored-Parameters` header."""
    step = _Step(state, request, retries)
    return step.call.respond(lambda: streamed(step.events, step.output.fail) if request.stream else step.whole())


@router.get("/responses/{id}", **returns(dict[str, Any]))
async def get_response(state: State, id: Text, stream: _Stream = False) -> Response:
    if stream:
        raise Problem(400, "unsupported_parameter", "A stored response cannot be streamed again. Leave `stream` out.")
    if not (stored := state.responses.get(id)):
        raise _gone("not_found", id)
    return Json(stored.response)


@router.delete("/responses/{id}", **returns(dict[str, Any]))
async def delete_response(state: State, id: Text) -> Response:
    """No conversation that led through it can go on. The agent's own copy stays."""
    if not state.responses.delete(id):
        raise _gone("not_found", id)
    return Json({"id": id, "object": "response", "deleted": True})


class _Step:
    """One request, after the stored ones that led to it."""

    def __init__(self, state: ServerState, request: ResponsesRequest, retries: str) -> None:
        self._store, self._request = state.responses, request
        self._items = [_in_full(item, self._store) for item in request.items()]
        said = request.instructions, [item.model_dump() for item in self._items]
        self._digest = hashlib.sha256(ascii(said).encode()).digest()
        id = request.previous_response_id
        thread = self._store.thread(id) if id else []
        if id and not thread:
            raise _gone("previous_response_not_found", id)
        self._previous = thread[-1].response if thread else None
        earlier = [
            message
            for stored in thread
            for items in (stored.input, stored.response["output"])
            for message in as_messages(ITEMS.validate_python(items))
        ]
        added = as_messages(self._items)
        chat = request.as_chat([*earlier, *added])
        self.call, self.output = Call(state, chat, retries, "reasoning.effort"), Output(request)
        self.call.ignored += request.ignored()
        self._seen = len(chat.history(len(chat.messages) - len(added))) if thread else 0

    async def events(self) -> AsyncGenerator[bytes, None]:
        async with self._asked() as stream:
            yield self.output.begin()
            async for piece in pieces(stream):
                yield b"".join(self.output.add(piece))
        yield self._finish(self.call.checked(stream))

    async def whole(self) -> Response:
        """It has no remarks, which `output_text` would make part of the answer."""
        async with self._asked() as stream:
            async for _ in stream:
                pass
        response = self.call.checked(stream)
        thoughts = "\n\n".join(part.content for part in response.parts if isinstance(part, m.ThinkingPart))
        list(self.output.add(("thought", thoughts.strip())))
        list(self.output.add(("text", answer(response.parts))))
        self._finish(response)
        return Json(self.output.response)

    @contextlib.asynccontextmanager
    async def _asked(self) -> AsyncGenerator[StreamedResponse, None]:
        resumption, has_begun = self._take_session(), False
        try:
            async with self.call.asked(resumption) as stream:
                has_begun = True
                yield stream
        except Exception:
            if self._previous and resumption and not has_begun:
                self._store.keep_for_retry(self._previous["id"], self._digest, resumption.session_id)
            raise

    def _take_session(self) -> Resumption | None:
        if not (previous := self._previous):
            return None
        waits = any(item["type"] == "function_call" for item in previous["output"])
        if waits and previous["model"] != self._request.model:  # Another process may still be in that session.
            return None
        if session_id := self._store.take_session(previous["id"], self._digest):
            return Resumption(
                session_id, self._seen, (previous["instructions"] or "") != (self._request.instructions or "")
            )
        return None

    def _finish(self, whole: m.ModelResponse) -> bytes:
        events, response = b"".join(self.output.finish(whole)), self.output.response
        if response["store"]:
            stored = Stored([item.model_dump() for item in self._items], response)
            try:
                self._store.add(stored, (whole.provider_details or {}).get("session_id"), self.call.secrets())
            except NotSaved as error:  # The work is done, and its answer must not be lost.
                log.warning("%s", error)
                response["store"] = False
        return events + self.output.end()


def _in_full(item: Item, store: ResponseStore) -> Item:
    if not isinstance(item, ItemReference):
        return item
    stored = store.get(response_of(item.id))
    found = [each for each in (stored.response["output"] if stored else ()) if each["id"] == item.id]
    if not found:
        raise _gone("not_found", item.id)
    return ITEMS.validate_python(found)[0]


def _gone(code: str, id: str) -> Problem:
    causes = "It was made with `store` off or in another folder, or it or one before it has been deleted or expired."
    return Problem(404 if code == "not_found" else 400, code, f"{id[:100]!r} is not stored. {causes}")
