"""What a check works with: one agent, a workspace, the scripted model, and a record of what was seen."""

from __future__ import annotations

import asyncio
import secrets
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import tackroom
from tackroom import Event, Result, Session, TackroomError

from ..._agents import registry
from ..._options import Prompt
from .._model_server import ModelServer
from .._request import ModelRequest
from .._script import Choose
from .._steps import Say, Step

E = TypeVar("E")

#: Seconds to wait for something that takes about one, because the machine may be busy.
PATIENCE = 60


@dataclass(frozen=True)
class Finding:
    """`claim` is a capability, or a promise made for every agent. `problem` is empty where it held."""

    claim: str
    problem: str = ""
    #: Why the claim cannot be tried against a scripted model.
    untried: str = ""


@dataclass(frozen=True)
class ObservedTurn:
    """One turn, from the caller's side and from the model's."""

    events: list[Event]
    result: Result[Any]
    requests: list[ModelRequest]

    def all(self, kind: type[E]) -> list[E]:
        return [event for event in self.events if isinstance(event, kind)]

    @property
    def told(self) -> str:
        """Everything that the model was sent."""
        return "\n".join("\n".join([request.system, request.text, *request.notes]) for request in self.requests)

    @property
    def last_result(self) -> str:
        results = self.requests[-1].tool_results if self.requests else []
        return f"the model's last tool result was {results[-1][-300:]!r}" if results else "the model got no tool result"


class Trial:
    """One check's workspace, agent and model server, and what it has found so far."""

    def __init__(self, agent: str, transport: str | None, server: ModelServer, root: Path) -> None:
        self.agent, self.transport, self.server = agent, transport, server
        self.can = tackroom.capabilities(agent, transport=transport)
        self.spec = registry.lookup(agent)
        self.kit = self.spec.kit
        self.cwd, self.outside = root / "workspace", root / "outside"
        self.cwd.mkdir()
        self.outside.mkdir()
        self.findings: list[Finding] = []

    def expect(self, claim: str, holds: object, problem: str) -> None:
        self.findings.append(Finding(claim, "" if holds else problem))

    def cannot_try(self, claims: Iterable[str], why: str) -> None:
        self.findings += [Finding(claim, untried=why) for claim in claims]

    def equal(self, claim: str, what: str, got: object, wanted: object) -> None:
        self.expect(claim, got == wanted, f"{what} was {got!r}, not {wanted!r}")

    async def raises(self, claim: str, kind: type[TackroomError], action: Awaitable[object]) -> None:
        try:
            await asyncio.wait_for(action, PATIENCE)
        except (TackroomError, TimeoutError) as error:
            self.expect(claim, isinstance(error, kind), f"raised {error!r}, not {kind.__name__}")
        else:
            self.expect(claim, False, f"did not raise {kind.__name__}")

    def claimed(self, **options: Any) -> dict[str, Any]:
        """Those of the options that the agent claims to honour."""
        return {name: value for name, value in options.items() if self.can[name]}

    def session(self, **options: Any) -> Session:
        given: dict[str, Any] = {
            "cwd": self.cwd,
            "endpoint": self.server.endpoint,
            "transport": self.transport,
            "permissions": "deny" if self.can.deny else "allow",
            "idle_timeout": PATIENCE,
        }
        return tackroom.session(self.agent, **given | options)

    async def turn(
        self,
        session: Session,
        *steps: Step | Choose,
        prompt: Prompt | None = None,
        output: Any = None,
        meanwhile: Callable[[tackroom.Turn[Any]], Awaitable[None]] | None = None,
        on_event: Callable[[Event], object] = lambda event: None,
    ) -> ObservedTurn:
        """Play `steps` in one turn. With none, go on with what is left of the script."""
        if steps:
            self.server.play(steps)
        before, events = len(self.server.requests), []
        async with session.stream(prompt or f"Do {word()}.", output=output) as turn:
            beside = asyncio.ensure_future(meanwhile(turn) if meanwhile else asyncio.sleep(0))
            try:
                async for event in turn:
                    events.append(event)
                    on_event(event)
            finally:
                beside.cancel()
            if beside.done() and not beside.cancelled():
                beside.result()
        seen = ObservedTurn(events, turn.result, self.server.requests[before:])
        calls = sorted(call.id for call in seen.all(tackroom.ToolCall))
        results = sorted(result.id for result in seen.all(tackroom.ToolResult))
        self.equal("events", "the list of tool calls with a result", results, calls)
        self.expect("events", seen.all(tackroom.Done) == events[-1:], "the turn did not end with one Done")
        return seen

    async def attempt(self, session: Session, steps: Iterable[Step | Choose], **how: Any) -> ObservedTurn:
        """Play every step, prompting again wherever a refusal ends the turn."""
        seen = await self.turn(session, *steps, Say("Finished."), **how)
        while len(self.server.remaining) > 1:
            more = await self.turn(session, **how)
            if not more.requests:
                raise AssertionError("a turn ended without a model call")
            seen = ObservedTurn(seen.events + more.events, more.result, seen.requests + more.requests)
        return seen


def word() -> str:
    """A word that can reach the model only by the route under test."""
    return f"w{secrets.token_hex(5)}"


async def eventually(condition: Callable[[], object], seconds: float = PATIENCE) -> bool:
    for _ in range(int(seconds * 20)):
        if condition():
            return True
        await asyncio.sleep(0.05)
    return False
