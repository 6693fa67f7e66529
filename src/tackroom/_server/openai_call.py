"""One call of a model, as both of OpenAI's APIs make it and read its answer."""

import contextlib
import os
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from itertools import takewhile
from typing import Literal, TypeAlias

from pydantic_ai import messages as m
from pydantic_ai.direct import model_request_stream
from pydantic_ai.models import Model, StreamedResponse
from starlette.responses import Response

from .._errors import TackroomError
from .._process.secrets import Secrets
from ..llm import AgentModel
from ..llm._failures import as_our_errors
from ..llm._response import AgentResponse
from .openai_agent import AskedAgent, Resumption
from .openai_request import ChatRequest
from .openai_retries import RequestAttempt
from .problems import Problem, cut_short, problem_for
from .state import ServerState
from .wire import event_stream, while_connected

IGNORED_HEADER = "Tackroom-Ignored-Parameters"

#: A `pause` has no text. It stands where a tool was called, so what came before it was a remark and not the answer.
Piece: TypeAlias = tuple[Literal["text", "thought", "pause"], str]


class Call:
    """Making one checks the request. `effort_name` is what its API calls the effort."""

    def __init__(self, state: ServerState, request: ChatRequest, retries: str, effort_name: str) -> None:
        direct = request.model in state.settings.engines
        self._state, self._request, self._effort_name = state, request, effort_name
        self._settings, self.ignored = request.settings(direct=direct)
        self._history, self._parameters = request.history(), request.parameters()
        self._attempt = RequestAttempt(request, retries != "0", state.abandoned, direct=direct)
        self._model: Model | None = None

    def respond(self, work: Callable[[], Awaitable[Response]]) -> Response:
        async def respond() -> Response:
            with self._attempt.answering():
                response = await work()
            if self.ignored:
                response.headers[IGNORED_HEADER] = ", ".join(self.ignored)
            return response

        return while_connected(respond)

    @contextlib.asynccontextmanager
    async def asked(self, resumption: Resumption | None = None) -> AsyncGenerator[StreamedResponse, None]:
        name, effort = self._request.model, self._request.reasoning_effort
        model = await self._state.agents.model(name)
        self._model = model = AskedAgent(model, effort, resumption) if isinstance(model, AgentModel) else model
        with as_our_errors(name):
            async with model_request_stream(
                model, self._history, model_settings=self._settings, model_request_parameters=self._parameters
            ) as stream:
                session = stream.session if isinstance(stream, AgentResponse) else None
                if effort and not (session and isinstance(model, AskedAgent) and model.has_effort(session)):
                    self.ignored.append(self._effort_name)
                with self._attempt.reading(stream):
                    yield stream

    def checked(self, stream: StreamedResponse) -> m.ModelResponse:
        """What a stream came to, once it has been read."""
        response = stream.get()
        if (response.provider_details or {}).get("stop_reason") == "denied" and not response.tool_calls:
            raise cut_short("denied")
        if not self._parameters.allow_text_output and not response.tool_calls:
            raise Problem(502, "invalid_output", "The model called no tool, although `tool_choice` required one.")
        return response

    def secrets(self) -> Secrets:
        (secrets := Secrets()).add_named(os.environ)
        if isinstance(self._model, AskedAgent):
            self._model.add_secrets_to(secrets)
        return secrets


async def streamed(
    source: Callable[[], AsyncGenerator[bytes, None]], failed: Callable[[Problem], bytes], ending: bytes = b""
) -> Response:
    """The headers wait for the first chunk, so that a failure before it has its own status."""

    async def body() -> AsyncGenerator[bytes, None]:
        async with contextlib.aclosing(source()) as chunks:
            first = await anext(chunks)
            yield b""
            yield first
            try:
                async for chunk in chunks:
                    yield chunk
            except (Problem, TackroomError) as error:
                problem = problem_for(error)
                assert problem
                yield failed(problem)
        yield ending

    await anext(started := body())
    return event_stream(started)


async def pieces(stream: StreamedResponse) -> AsyncGenerator[Piece, None]:
    """OpenAI's streams have no place for the agent's own tool calls, and cannot take text back.

    A message that is begun anew in other words is sent whole once it proves to be a remark before a tool call. If it
    is the answer, the pieces no longer add up to it, so the stream ends in an error.
    """
    started: set[int] = set()
    broken = False
    async for event in stream:
        match event:
            case m.PartStartEvent(index=index, part=m.TextPart()) if broken or index in started:
                broken = True
            case m.PartStartEvent(index=index, part=m.TextPart(content=text)):
                yield "text", text
                started.add(index)
            case m.PartDeltaEvent(delta=m.TextPartDelta(content_delta=text)) if not broken:
                yield "text", text
            case m.PartStartEvent(index=index, part=m.BaseToolCallPart()):
                yield "pause", ""
                if broken:
                    yield "text", answer(stream.get().parts[:index])
                    yield "pause", ""
                    broken = False
            case m.PartStartEvent(part=m.ThinkingPart(content=thought)) if thought:
                yield "thought", thought
            case m.PartDeltaEvent(delta=m.ThinkingPartDelta(content_delta=str(thought))):
                yield "thought", thought
    if broken:
        said = "The model's reply broke off and was begun anew, so what was streamed is not the answer. This is"
        raise Problem(502, "answer_restarted", f"{said}:\n\n{answer(stream.get().parts)}")


def answer(parts: Sequence[m.ModelResponsePart]) -> str:
    """As in a `Result`, what the agent said before one of its own tool calls is no part of the answer."""
    last = takewhile(lambda part: not isinstance(part, m.NativeToolCallPart), reversed(parts))
    return "".join(reversed([part.content for part in last if isinstance(part, m.TextPart)]))
