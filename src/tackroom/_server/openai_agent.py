"""What one request may ask of the server's agent: an effort, and that it go on in a session of its own."""

import contextlib
from collections.abc import AsyncGenerator, Callable, Iterator, Sequence
from datetime import UTC, datetime
from typing import Any

from msgspec import Struct
from pydantic_ai import RunContext
from pydantic_ai import messages as m
from pydantic_ai.models import ModelRequestParameters, StreamedResponse
from pydantic_ai.settings import ModelSettings

from .._errors import InvalidInput, SessionNotFound, Unsupported
from .._events import TextDelta, ToolCall, ToolResult, to_json
from .._options import AgentConfig, check_options
from .._process.secrets import Secrets
from .._session.api import session as open_session
from .._session.session import Session
from .._tools.tool import SchemaTool
from .._transcript import Item, Prompted
from ..history._recorder import Recorder
from ..history._store import Row, Store
from ..llm import AgentModel
from ..llm._relay import TurnRelay, TurnSetup
from ..llm._transcript import system_prompts, to_prompt
from ..llm._turns import fresh_turn


class Resumption(Struct, frozen=True):
    """An agent's session, which knows the first `seen` messages of the history."""

    session_id: str
    seen: int
    has_other_instructions: bool


class AskedAgent(AgentModel):
    """One request's view of a model that many share. Whichever wish its agent refuses, the turn is taken without."""

    def __init__(self, shared: AgentModel, effort: str | None, resumption: Resumption | None) -> None:
        vars(self).update(vars(shared))
        self._shared, self._effort = shared, effort
        owner = resumption.session_id.partition(":")[0] if resumption else ""
        self._resumption = resumption if owner in map(_id, _agents(self._chain)) else None
        #: The agents that have refused the effort once they were running.
        self._refusing: set[str | None] = set()

    def has_effort(self, session: Session) -> bool:
        """Whether the agent that answers in that session was given it."""
        answering = (each for each in _agents(session.chain) if _id(each) == session.agent)
        return any(each.options.get("effort") == self._effort for each in answering)

    def add_secrets_to(self, secrets: Secrets) -> None:
        for options in (check_options(each.options) for each in _agents(self._chain)):
            secrets.add_named({name: value for name, value in options.env.items() if value})
            for server in options.mcp_servers.values():
                secrets.add_named(server.env | server.headers)

    @contextlib.asynccontextmanager
    async def request_stream(
        self,
        messages: list[m.ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
        run_context: RunContext[Any] | None = None,
    ) -> AsyncGenerator[StreamedResponse]:
        async with contextlib.AsyncExitStack() as stack:
            response = None
            while response is None:
                try:
                    opening = self._respond(messages, model_settings, model_request_parameters)
                    response = await stack.enter_async_context(opening)
                except Exception as error:
                    if not self._drop_wish(error.__cause__):
                        raise
            yield response

    def _drop_wish(self, error: BaseException | None) -> bool:
        """Both refusals come before the agent has done anything."""
        refused = error.options if isinstance(error, Unsupported) else []
        if self._resumption and (isinstance(error, SessionNotFound) or "resume" in refused):
            self._resumption = None
            return True
        if isinstance(error, Unsupported) and "effort" in refused and error.agent not in self._refusing:
            self._refusing.add(error.agent)
            return bool(self._effort)
        return False

    async def _new_turn(self, messages: list[m.ModelMessage], setup: TurnSetup) -> TurnRelay:
        chain = _changed(self._shared._chain, self._with_effort)
        if [*_agents(chain)] != [*_agents(self._chain)]:  # A pool's agents have started with another effort.
            self._agent = self._chain = chain
        if not (resumption := self._resumption):
            return await super()._new_turn(messages, setup)
        seen, unseen = messages[: resumption.seen], messages[resumption.seen :]

        async def resumed(tools: list[SchemaTool], instructions: str) -> Session:
            options: dict[str, Any] = {"history": _for_a_handoff(seen)} if len(chain) > 1 else {}
            try:
                session = open_session(chain, resume=resumption.session_id, **options)
            except InvalidInput as error:
                raise SessionNotFound(str(error)) from None
            await session.lend(tools, instructions=instructions)
            return session

        if isinstance(last := seen[-1], m.ModelResponse):  # Its agent has stopped waiting for these calls.
            unseen = [m.ModelResponse(last.tool_calls), *unseen]
        prompt = await to_prompt(unseen, system_prompts(messages))
        if resumption.has_other_instructions:  # Some agents keep those with which a session began.
            given = setup.instructions or "There are none."
            prompt.insert(0, f"<instructions>\nThese replace my earlier ones.\n{given}\n</instructions>")
        return await fresh_turn(resumed, prompt, setup)

    def _with_effort(self, agent: AgentConfig) -> AgentConfig:
        if self._effort and _id(agent) not in self._refusing and agent.options.get("effort") != self._effort:
            with contextlib.suppress(InvalidInput, Unsupported):
                open_session(wished := AgentConfig(agent.id, **agent.options | {"effort": self._effort}))
                return wished
        return agent


def _id(agent: AgentConfig) -> str:
    return agent.id if isinstance(agent.id, str) else agent.id.id


def _agents(chain: Sequence[AgentConfig]) -> Iterator[AgentConfig]:
    """With the candidates of `auto` in its place."""
    for link in chain:
        yield from link.options.get("candidates") or [link]


def _changed(chain: Sequence[AgentConfig], change: Callable[[AgentConfig], AgentConfig]) -> list[AgentConfig]:
    return [
        AgentConfig(link.id, **link.options | {"candidates": _changed(candidates, change)})
        if (candidates := link.options.get("candidates"))
        else change(link)
        for link in chain
    ]


def _for_a_handoff(messages: Sequence[m.ModelMessage]) -> Recorder:
    """A history in memory, from which the next agent of a chain learns what only the resumed one knows."""
    store, now = Store(None), datetime.now(UTC)
    store.add(conversation := Recorder(store, "library").conversation)
    store.update(conversation.id, {"turns": 1})
    store.append(conversation.id, [Row(now, to_json(item)) for item in _items(messages)])
    return Recorder(store, "library", store.get(conversation.id))


def _items(messages: Sequence[m.ModelMessage]) -> Iterator[Item]:
    for part in (part for message in messages for part in message.parts):
        match part:
            case m.UserPromptPart(content):
                texts = [each for each in content if isinstance(each, str)]
                yield Prompted("\n".join(texts), len(content) - len(texts))
            case m.TextPart(content):
                yield TextDelta(content)
            case m.ToolCallPart():
                yield ToolCall(part.tool_call_id, "mcp", part.tool_name, f"{part.tool_name} {part.args}")
            case m.ToolReturnPart():
                yield ToolResult(part.tool_call_id, "completed", part.model_response_str())
