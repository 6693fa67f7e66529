"""`/v1/chat/completions`."""

import secrets
import time
from collections.abc import AsyncGenerator
from typing import Any

from fastapi import APIRouter
from pydantic_ai import messages as m
from starlette.responses import Response

from .._events import to_json
from .openai_call import Call, answer, pieces, streamed
from .openai_request import ChatRequest
from .openai_retries import RetryCount
from .problems import Problem
from .state import State
from .wire import Json, returns

router = APIRouter()

Chunk = dict[str, Any]


@router.post("/chat/completions", **returns(dict[str, Any]))
async def create_chat_completion(state: State, request: ChatRequest, retries: RetryCount = "0") -> Response:
    """Parameters that are ignored are named in the `Tackroom-Ignored-Parameters` header."""
    call = Call(state, request, retries, "reasoning_effort")
    envelope = {"id": f"chatcmpl-{secrets.token_hex(12)}", "created": int(time.time()), "model": request.model}

    def chunk(choices: list[Chunk], **more: Any) -> bytes:
        return b"data: %s\n\n" % to_json({**envelope, "object": "chat.completion.chunk", "choices": choices, **more})

    def delta(finish_reason: str | None = None, **fields: Any) -> bytes:
        return chunk([{"index": 0, "delta": fields, "finish_reason": finish_reason}])

    def failed(problem: Problem) -> bytes:
        return b"data: %s\n\n" % to_json(problem.body())

    async def chunks() -> AsyncGenerator[bytes, None]:
        async with call.asked() as stream:
            yield delta(role="assistant", content="")
            gap, has_spoken = "", False
            async for kind, text in pieces(stream):
                if kind == "pause":
                    gap = "\n\n" * has_spoken
                elif kind == "thought":
                    yield delta(reasoning_content=text)
                else:
                    yield delta(content=gap + text)
                    gap, has_spoken = "", True
        response = call.checked(stream)
        if calls := _tool_calls(response):
            yield delta(tool_calls=[{"index": index, **each} for index, each in enumerate(calls)])
        yield delta(_finish_reason(response))
        if request.stream_options and request.stream_options.include_usage:
            yield chunk([], usage=_usage(response))

    async def whole() -> Response:
        async with call.asked() as stream:
            async for _ in stream:
                pass
        response = call.checked(stream)
        message: Chunk = {"role": "assistant", "content": answer(response.parts), "refusal": None}
        if calls := _tool_calls(response):
            message |= {"content": message["content"] or None, "tool_calls": calls}
        choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": _finish_reason(response)}
        return Json({**envelope, "object": "chat.completion", "choices": [choice], "usage": _usage(response)})

    return call.respond(lambda: streamed(chunks, failed, b"data: [DONE]\n\n") if request.stream else whole())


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
