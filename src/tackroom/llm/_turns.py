"""Where a model gets a turn from: a session made for it, a pool, or a session of the caller's."""

import asyncio
import functools
import weakref
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from pydantic_ai import messages as m
from pydantic_ai.tools import ToolDefinition

from .._errors import ToolError
from .._session.session import Session
from .._tools.tool import SchemaTool
from ._relay import TurnRelay, TurnSetup
from ._transcript import Parts, system_prompts, to_prompt


def _served(definitions: Sequence[ToolDefinition], call: Callable[[str, str], Awaitable[Parts]]) -> list[SchemaTool]:
    async def run(name: str, id: str, _: dict[str, Any]) -> Any:
        parts = await call(name, id)
        return "\n".join(map(str, parts)) if all(isinstance(part, str) for part in parts) else parts

    return [
        SchemaTool(
            each.name, each.description or each.name, each.parameters_json_schema, functools.partial(run, each.name)
        )
        for each in definitions
    ]


async def fresh_turn(
    new_session: Callable[[list[SchemaTool], str], Awaitable[Session]],
    prompt: Parts,
    setup: TurnSetup,
) -> TurnRelay:
    """A turn in a session of its own, which ends with it."""
    session = await new_session(_served(setup.tools, lambda name, id: relay.call(name, id)), setup.instructions)
    relay = TurnRelay(session, setup, owns_session=True)
    try:
        await relay.begin(prompt)
    except BaseException:
        await relay.close()
        raise
    return relay


class BoundSession:
    """What a session of the caller's has been given. Every model that is bound to it shares this."""

    def __init__(self) -> None:
        self.relay: TurnRelay | None = None
        self._free = asyncio.Lock()
        self._lent: list[SchemaTool] = []
        self._instructions = ""
        self._ids: set[str] = set()

    @classmethod
    def of(cls, session: Session) -> "BoundSession":
        return _bound.setdefault(session, cls())

    async def turn(self, session: Session, messages: Sequence[m.ModelMessage], setup: TurnSetup) -> TurnRelay:
        await self._free.acquire()
        self.relay = relay = TurnRelay(session, setup, owns_session=False)
        relay.on_close.append(lambda: self._ended(relay))
        try:
            prompt = await to_prompt(self._unseen(session, messages), system_prompts(messages))
            if setup.instructions != self._instructions:
                given = setup.instructions or "There are none."
                prompt.insert(0, f"<instructions>\nThese replace any sent this way before.\n{given}\n</instructions>")
            tools = _served(setup.tools, self._call)
            lent = [(tool.name, tool.description, tool.schema) for tool in self._lent]
            if any((tool.name, tool.description, tool.schema) not in lent for tool in tools):
                await session.lend(tools)
                self._lent = tools
            await relay.begin(prompt)
        except BaseException:
            await relay.close()
            raise
        return relay

    async def _call(self, name: str, id: str) -> Parts:
        if self.relay is None:
            raise ToolError(f"{name} is not available in this turn.")
        return await self.relay.call(name, id)

    def _ended(self, relay: TurnRelay) -> None:
        if relay.result and relay.result.stop_reason != "cancelled":
            self._instructions = relay.setup.instructions
        self._ids.update(filter(None, [relay.session.id]))
        self.relay = None
        self._free.release()

    def _unseen(self, session: Session, messages: Sequence[m.ModelMessage]) -> Sequence[m.ModelMessage]:
        """What follows the session's own last response. A history that came back from a UI does not say whose."""
        for index, message in reversed(list(enumerate(messages))):
            if isinstance(message, m.ModelResponse):
                id = (message.provider_details or {}).get("session_id")
                if (id and id in {*self._ids, session.id}) or (self._ids and message.provider_name is None):
                    return messages[index + 1 :]
        return messages


_bound: weakref.WeakKeyDictionary[Session, BoundSession] = weakref.WeakKeyDictionary()
