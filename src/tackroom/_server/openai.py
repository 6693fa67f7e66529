"""`/v1/models` and `/v1/chat/completions`: any agent behind OpenAI's API."""

import contextlib
import secrets
import time
from collections.abc import AsyncGenerator, Callable, Sequence
from itertools import takewhile
from typing import Annotated, Any

from fastapi import APIRouter, Header
from pydantic_ai import messages as m
from pydantic_ai.direct import model_request_stream
from pydantic_ai.models import ModelRequestParameters, StreamedResponse
from starlette.responses import Response

from .._errors import TackroomError
from .._events import to_json
from ..llm._failures import as_our_errors
from .openai_request import ChatRequest
from .openai_retries import RequestAttempt
from .problems import Problem, cut_short, problem_for
from .state import State
from .wire import Json, event_stream, returns, while_connected

router = APIRouter(prefix="/v1", tags=["openai"])

IGNORED_HEADER = "Tackroom-Ignored-Parameters"
Chunk = dict[str, Any]
RetryCount = Annotated[str, Header(alias="x-stainless-retry-count", include_in_schema=False)]


@router.get("/models", **returns(dict[str, Any]))
async def list_models(state: State) -> Response:
    """The installed agents, and the engines that were listed at start."""
    ids = dict.fromkeys([state.settings.agent, *state.agents.installed(), *state.settings.engines])
    return Json(
        {"object": "list", "data": [{"id": id, "object": "model", "created": 0, "owned_by": "tackroom"} for id in ids]}
    )


@router.post("/chat/completions", **returns(dict[str, Any]))
async def create_chat_completion(state: State, request: ChatRequest, retries: RetryCount = "0") -> Response:
    """Parameters that are ignored are named in the `Tackroom-Ignored-Parameters` header."""
    direct = request.model in state.settings.engines
    settings, ignored = request.settings(direct=direct)
    history, parameters = request.history(), request.parameters()
    attempt = RequestAttempt(request, retries != "0", state.abandoned, direct=direct)
    model = await state.agents.model(request.model)
    envelope = {"id": f"chatcmpl-{secrets.token_hex(12)}", "created": int(time.time()), "model": request.model}
    with_usage = bool(request.stream_options and request.stream_options.include_usage)

    def chunk(choices: list[Chunk], **more: Any) -> bytes:
        return b"data: %s\n\n" % to_json({**envelope, "object": "chat.completion.chunk", "choices": choices, **more})

    @contextlib.asynccontextmanager
    async def asked() -> AsyncGenerator[StreamedResponse, None]:
        with as_our_errors(request.model):
            opening = model_request_stream(model, history, model_settings=settings, model_request_parameters=parameters)
            async with opening as stream:
                with attempt.reading(stream):
                    yield stream

    async def chunks() -> AsyncGenerator[bytes, None]:
        async with asked() as stream:
            yield chunk([{"index": 0, "delta": {"role": "assistant", "content": ""}, "finish_reason": None}])
            async for delta in _deltas(stream):
                yield chunk([{"index": 0, "delta": delta, "finish_reason": None}])
        response = _checked(stream.get(), parameters)
        if calls := _tool_calls(response):
            indexed = [{"index": index, **call} for index, call in enumerate(calls)]
            yield chunk([{"index": 0, "delta": {"tool_calls": indexed}, "finish_reason": None}])
        yield chunk([{"index": 0, "delta": {}, "finish_reason": _finish_reason(response)}])
        if with_usage:
            yield chunk([], usage=_usage(response))

    async def whole() -> Response:
        async with asked() as stream:
            async for _ in stream:
                pass
        response = _checked(stream.get(), parameters)
        message: Chunk = {"role": "assistant", "content": answer(response.parts), "refusal": None}
        if calls := _tool_calls(response):
            message |= {"content": message["content"] or None, "tool_calls": calls}
        choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": _finish_reason(response)}
        return Json({**envelope, "object": "chat.completion", "choices": [choice], "usage": _usage(response)})

    async def respond() -> Response:
        with attempt.answering():
            response = await (_streamed(chunks) if request.stream else whole())
        if ignored:
            response.headers[IGNORED_HEADER] = ", ".join(ignored)
        return response

    return while_connected(respond)


async def _streamed(source: Callable[[], AsyncGenerator[bytes, None]]) -> Response:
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
                yield b"data: %s\n\n" % to_json(problem.body())
        yield b"data: [DONE]\n\n"

    await anext(started := body())
    return event_stream(started)


async def _deltas(stream: StreamedResponse) -> AsyncGenerator[Chunk, None]:
    """The agent's own tool calls have no place in this format, so a blank line stands where they were.

    Nor can it take text back. A message that is begun anew in other words is sent whole once it proves to be a remark
    before a tool call. If it is the answer, the deltas no longer add up to it, so the stream ends in an error.
    """
    started: set[int] = set()
    gap, broken = "", False
    async for event in stream:
        match event:
            case m.PartStartEvent(index=index, part=m.TextPart()) if broken or index in started:
                broken = True
            case m.PartStartEvent(index=index, part=m.TextPart(content=text)):
                yield {"content": gap + text}
                started.add(index)
                gap = ""
            case m.PartDeltaEvent(delta=m.TextPartDelta(content_delta=text)) if not broken:
                yield {"content": text}
            case m.PartStartEvent(index=index, part=m.BaseToolCallPart()):
                gap = "\n\n" if started else ""
                if broken:
                    yield {"content": gap + answer(stream.get().parts[:index])}
                    broken = False
            case m.PartStartEvent(part=m.ThinkingPart(content=thought)) if thought:
                yield {"reasoning_content": thought}
            case m.PartDeltaEvent(delta=m.ThinkingPartDelta(content_delta=str(thought))):
                yield {"reasoning_content": thought}
    if broken:
        said = "The model's reply broke off and was begun anew, so what was streamed is not the answer. This is"
        raise Problem(502, "answer_restarted", f"{said}:\n\n{answer(stream.get().parts)}")


def _checked(response: m.ModelResponse, parameters: ModelRequestParameters) -> m.ModelResponse:
    if (response.provider_details or {}).get("stop_reason") == "denied" and not response.tool_calls:
        raise cut_short("denied")
    if not parameters.allow_text_output and not response.tool_calls:
        raise Problem(502, "invalid_output", "The model called no tool, although `tool_choice` required one.")
    return response


def answer(parts: Sequence[m.ModelResponsePart]) -> str:
    """As in a `Result`, what the agent said before one of its own tool calls is no part of the answer."""
    last = takewhile(lambda part: not isinstance(part, m.NativeToolCallPart), reversed(parts))
    return "".join(reversed([part.content for part in last if isinstance(part, m.TextPart)]))


def _tool_calls(response: m.ModelResponse) -> list[Chunk]:
    return [
        {
            "id": call.tool_call_id,
            "type": "function",
            "function": {"name": call.tool_name, "arguments": call.args_as_json_str()},
        }
        for call in response.tool_calls
    ]


def _finish_reason(response: m.ModelResponse) -> str:
    if response.tool_calls:
        return "tool_calls"
    return response.finish_reason if response.finish_reason in ("length", "content_filter") else "stop"


def _usage(response: m.ModelResponse) -> Chunk | None:
    """`None` where the agent gave no figures: a 0 would be a claim."""
    usage = response.usage
    if not usage.total_tokens:
        return None
    return {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.total_tokens,
        "prompt_tokens_details": {"cached_tokens": usage.cache_read_tokens},
    }
