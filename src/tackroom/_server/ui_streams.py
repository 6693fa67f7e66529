"""The Vercel AI SDK's `useChat` stream and AG-UI. Pydantic AI's adapters speak both.

What they lack is added here: taking back the text of a reply that broke off, and our words for a turn that failed.
"""

from collections.abc import AsyncIterator, Collection
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, ClassVar, Literal

from ag_ui.core import MessagesSnapshotEvent, RunErrorEvent
from fastapi import APIRouter, Query, Request
from pydantic_ai import Agent, AgentRunResultEvent
from pydantic_ai import messages as m
from pydantic_ai.capabilities import Hooks
from pydantic_ai.ui import UIAdapter, UIEventStream
from pydantic_ai.ui.ag_ui import AGUIAdapter, AGUIEventStream
from pydantic_ai.ui.vercel_ai import VercelAIAdapter, VercelAIEventStream
from pydantic_ai.ui.vercel_ai.response_types import BaseChunk
from starlette.responses import Response

from ..llm._failures import as_our_errors
from ..terminal._stops import CUT_SHORT
from .openai_call import answer
from .problems import Problem, cut_short, problem_for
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
_STOPS = {"length": "max_tokens", "content_filter": "refusal"}


@router.post("/ai-sdk", **_DOCUMENTED)
async def ai_sdk_chat(state: State, request: Request, model: ModelName = None) -> Response:
    """The `api` of the Vercel AI SDK's chat transport, version 6 or later."""
    return await _dispatch(_AiSdkAdapter, state, request, model, sdk_version=6)


@router.post("/ag-ui", **_DOCUMENTED)
async def ag_ui_run(state: State, request: Request, model: ModelName = None) -> Response:
    """The `url` of an AG-UI `HttpAgent`."""
    return await _dispatch(_AgUiAdapter, state, request, model)


async def _dispatch(
    adapter: type[UIAdapter[Any, Any, Any, Any, Any]], state: State, request: Request, model: str | None, **more: Any
) -> Response:
    await request.body()
    engine = await state.agents.model(model or state.settings.agent)
    agent = Agent(engine, output_type=[str, type(None)], retries=0, capabilities=[Hooks(after_model_request=_as_ended)])
    # No scheme is allowed, so a message cannot make the server fetch an address. `data:` URLs still work.
    return while_connected(
        lambda: adapter.dispatch_request(
            request, agent=agent, manage_system_prompt="client", allowed_file_url_schemes=frozenset(), **more
        )
    )


async def _as_ended(context: object, /, *, request_context: object, response: m.ModelResponse) -> m.ModelResponse:
    """A turn may end on a tool of the agent's. Pydantic AI would then ask again, and all the work would be done twice.

    The parts have been streamed by now, and it does accept a response that has none.
    """
    return response if response.tool_calls or answer(response.parts) else replace(response, parts=[])


@dataclass
class _Stream(UIEventStream[Any, Any, Any, Any]):
    """A part that starts again replaces itself. The client is then told to wipe the response, and is sent it anew."""

    #: The stop reasons for which the protocol has no word of its own, and which must not pass for success.
    errors: ClassVar[Collection[str]]
    _parts: dict[int, m.ModelResponsePart] = field(default_factory=dict, init=False)

    def wipe(self) -> Any:
        raise NotImplementedError

    async def handle_part_start(self, event: m.PartStartEvent) -> AsyncIterator[Any]:
        if event.index in self._parts and isinstance(event.part, m.TextPart):
            if event.previous_part_kind == "text":  # It was left open for this one to continue.
                async for each in self.handle_text_end(event.part):
                    yield each
            yield self.wipe()
            self.new_message_id()
            for index, part in self._parts.items():
                if index != event.index:
                    async for each in super().handle_part_start(m.PartStartEvent(index=index, part=part)):
                        yield each
                    async for each in super().handle_part_end(m.PartEndEvent(index=index, part=part)):
                        yield each
            event = m.PartStartEvent(index=event.index, part=event.part)
        self._parts[event.index] = event.part
        async for each in super().handle_part_start(event):
            yield each

    async def handle_part_end(self, event: m.PartEndEvent) -> AsyncIterator[Any]:
        self._parts[event.index] = event.part
        async for each in super().handle_part_end(event):
            yield each

    async def handle_run_result(self, event: AgentRunResultEvent[Any]) -> AsyncIterator[Any]:
        response = event.result.response
        reason = (response.provider_details or {}).get("stop_reason") or _STOPS.get(response.finish_reason or "")
        if reason in self.errors:
            raise cut_short(str(reason))
        async for each in super().handle_run_result(event):
            yield each

    async def on_error(self, error: Exception) -> AsyncIterator[Any]:
        async for each in super().on_error(problem := _problem(error)):
            if isinstance(each, RunErrorEvent) and isinstance(problem, Problem):
                each.code = problem.failure.code
            yield each


def _problem(error: Exception) -> Exception:
    try:
        with as_our_errors("The model"):
            raise error
    except Exception as ours:
        return problem_for(ours) or error


class _ResetStep(BaseChunk):
    type: Literal["reset-step"] = "reset-step"


@dataclass
class _AiSdkStream(_Stream, VercelAIEventStream[Any, Any]):
    errors = ("denied",)

    def wipe(self) -> BaseChunk:
        return _ResetStep()


@dataclass
class _AgUiStream(_Stream, AGUIEventStream[Any, Any]):
    errors = CUT_SHORT

    def wipe(self) -> MessagesSnapshotEvent:
        return MessagesSnapshotEvent(messages=self.run_input.messages if self.run_input else [])


class _AiSdkAdapter(VercelAIAdapter[Any, Any]):
    def build_event_stream(self) -> _AiSdkStream:
        return _AiSdkStream(self.run_input, accept=self.accept, sdk_version=6, manage_system_prompt="client")


class _AgUiAdapter(AGUIAdapter[Any, Any]):
    def build_event_stream(self) -> _AgUiStream:
        return _AgUiStream(
            self.run_input, accept=self.accept, ag_ui_version=self.ag_ui_version, manage_system_prompt="client"
        )
