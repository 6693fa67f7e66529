"""Any agent as a Pydantic AI model."""

import contextlib
import warnings
from collections.abc import AsyncGenerator, Mapping
from typing import Any, Self, Unpack

from pydantic_ai import RunContext
from pydantic_ai.exceptions import UnsupportedSettingWarning
from pydantic_ai.messages import ModelMessage, ModelResponse
from pydantic_ai.models import Model, ModelRequestParameters, StreamedResponse
from pydantic_ai.profiles import ModelProfile
from pydantic_ai.settings import ModelSettings

from .._agents import registry
from .._errors import InvalidInput
from .._options import AgentChoice, SessionOptions
from .._permissions import unwrap
from .._session.api import session as open_session
from .._session.pool import Pool
from .._session.session import Session
from .._tools.output import WholeAnswer
from .._tools.tool import SchemaTool
from ._failures import as_model_errors
from ._relay import SYSTEM, TurnRelay, TurnSetup
from ._response import AgentResponse
from ._transcript import system_prompts, to_prompt
from ._turns import BoundSession, fresh_turn
from ._waiting import WaitingTurns

# `output_type` becomes the turn's `output`, which needs no tool and so no restart of a warm agent.
_PROFILE = ModelProfile(supports_json_schema_output=True, default_structured_output_mode="native")
#: The settings that hold, with the values for which they do. Pydantic AI itself sees to those marked `None`.
_HONOURED: dict[str, tuple[object, ...] | None] = {
    **dict.fromkeys(["request_timeout", "first_event_timeout", "framing_announcement"]),
    "tool_choice": ("auto", "none"),
    "parallel_tool_calls": (True,),
}


class AgentModel(Model):
    """An agent, a failover chain, a `Pool` or an open `Session`, wherever Pydantic AI takes a model.

    With an agent it takes the options of `tackroom.session`. Each run then starts the agent, tells it the whole
    history, and ends it. A session is told only what it has not seen.
    """

    #: Whether a typed answer must be all that the agent says last, and may not be taken out of a sentence.
    _whole_answers = False

    def __init__(
        self,
        agent: AgentChoice | Session | Pool,
        *,
        settings: ModelSettings | None = None,
        **options: Unpack[SessionOptions],
    ) -> None:
        super().__init__(settings=settings, profile=_PROFILE)
        self._agent, self._options, self._waiting = agent, options, WaitingTurns()
        if isinstance(agent, Session | Pool) and options:
            raise InvalidInput(f"Give {', '.join(options)} to the {type(agent).__name__.lower()}, not to its model.")
        if options.get("resume"):
            raise InvalidInput("To go on from a session, open it with `resume` and pass that: AgentModel(session).")
        self._chain = (agent if isinstance(agent, Session | Pool) else open_session(agent, **options)).chain
        links = [registry.unpack(link) for link in self._chain]
        for own in (given for _, given in links):
            if unwrap(own.get("permissions") or "deny")[1] == "ask" and not own.get("on_event"):
                raise InvalidInput('Nobody would see the requests of permissions="ask". Pass a function instead.')
        names = [(id if isinstance(id, str) else id.id, own.get("model")) for id, own in links]
        self._name = ",".join(":".join(filter(None, name)) for name in names)

    @property
    def model_name(self) -> str:
        return self._name

    @property
    def system(self) -> str:
        return SYSTEM

    def __eq__(self, other: object) -> bool:
        return self is other

    __hash__ = object.__hash__

    async def __aenter__(self) -> Self:
        """While the model is entered, an agent whose run ended on a tool call keeps waiting for the result."""
        self._waiting.entered += 1
        return self

    async def __aexit__(self, *_: object) -> None:
        self._waiting.entered -= 1
        if not self._waiting.entered:
            await self._waiting.end_unattended()

    def _run_scope(self) -> contextlib.AbstractAsyncContextManager[None]:
        # A bare `agent.run()` never enters its model. Only this private hook tells that a run has ended, which is why
        # our bound on Pydantic AI is a single minor version.
        return self._waiting.run()

    async def request(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> ModelResponse:
        async with self._respond(messages, model_settings, model_request_parameters) as response:
            async for _ in response:
                pass
        return response.get()

    @contextlib.asynccontextmanager
    async def request_stream(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
        run_context: RunContext[Any] | None = None,
    ) -> AsyncGenerator[StreamedResponse]:
        async with self._respond(messages, model_settings, model_request_parameters) as response:
            yield response

    @contextlib.asynccontextmanager
    async def _respond(
        self, messages: list[ModelMessage], given: ModelSettings | None, parameters: ModelRequestParameters
    ) -> AsyncGenerator[AgentResponse]:
        settings = {**(self.settings or {}), **(given or {})}
        _, parameters = self.prepare_request(given, parameters)
        if ignored := _ignored(settings):
            said = f"{self._name} ignores the settings {', '.join(ignored)}. An agent takes `effort` and `timeout`."
            warnings.warn(said, UnsupportedSettingWarning, stacklevel=1)
        setup = self._setup(messages, settings, parameters)
        with as_model_errors(self._name):
            relay = await self._waiting.resume(messages, setup) or await self._new_turn(messages, setup)
        self._waiting.track(relay)
        response = AgentResponse(parameters, relay, self._name, ignored)
        try:
            with as_model_errors(self._name):
                await response.wait_for_start()
            yield response
        finally:
            await (self._waiting.responded(relay) if response.complete else relay.close())

    def _setup(
        self, messages: list[ModelMessage], settings: Mapping[str, Any], parameters: ModelRequestParameters
    ) -> TurnSetup:
        instructions = [part.content for part in system_prompts(messages)]
        instructions += [part.content for part in self._get_instruction_parts(messages, parameters) or []]
        if parameters.output_tools and not parameters.allow_text_output:
            names = " or ".join(tool.name for tool in parameters.output_tools)
            instructions.append(f"Give your final answer by calling the tool {names}.")
        schema: Any = None
        if parameters.output_mode == "native" and (output := parameters.output_object):
            schema = {**({"description": output.description} if output.description else {}), **output.json_schema}
            schema = WholeAnswer(schema) if self._whole_answers else schema
        functions = [] if settings.get("tool_choice") == "none" else parameters.declared_function_tools
        return TurnSetup(self._name, "\n\n".join(instructions), functions, parameters.output_tools, schema)

    async def _new_turn(self, messages: list[ModelMessage], setup: TurnSetup) -> TurnRelay:
        if isinstance(agent := self._agent, Session):
            await self._waiting.end_unattended()
            return await BoundSession.of(agent).turn(agent, messages, setup)

        async def new_session(tools: list[SchemaTool], instructions: str) -> Session:
            if isinstance(agent, Pool):
                has_them = all(link.options.get("instructions") == instructions for link in self._chain)
                instructions = "" if has_them else instructions
                if not tools and not instructions:
                    return agent.session()
            session = open_session(self._chain)
            await session.lend(tools, instructions=instructions)
            return session

        return await fresh_turn(new_session, await to_prompt(messages, system_prompts(messages)), setup)


def _ignored(settings: Mapping[str, Any]) -> list[str]:
    honoured = {name for name, values in _HONOURED.items() if values is None or settings.get(name) in values}
    return sorted(name for name, value in settings.items() if value is not None and name not in honoured)
