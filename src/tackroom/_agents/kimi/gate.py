"""Stops each of Kimi Code's tool calls until the caller has answered.

Kimi's own requests cannot carry a policy (2.1): it never asks about a read or a fetch, nor about an edit inside a
git repository, and it ignores the rules in its config. A `PreToolUse` hook comes before every call, a subagent's too.
"""

import asyncio
import itertools
from collections import defaultdict
from collections.abc import Coroutine
from pathlib import Path
from typing import Any, TypeAlias

import msgspec
from msgspec import Struct

from ..._acp import wire
from ..._acp.calls import Call
from ..._acp.driver import AcpDriver
from ..._driver.driver import Json
from ..._driver.sink import settled
from ..._events import Notice, Question
from ..._permissions import Decision
from . import tools
from .journal import Journal, Outcome
from .launch import HOOK_TIMEOUT

#: Seconds for which a hook is held. It must have ended before Kimi gives up on it.
PATIENCE = HOOK_TIMEOUT - 60.0
ALLOWED = Decision(True)
UNANSWERED = Decision(False, "The user has not answered yet. Make the same call again, to go on waiting.")


class HookCall(Struct):
    hook_event_name: str
    tool_name: str = ""
    tool_call_id: str = ""
    tool_input: Json = {}


class _Choice(Struct):
    label: str
    description: str = ""


class _Question(Struct):
    question: str
    options: list[_Choice]
    multi_select: bool = False


_Answers: TypeAlias = list[tuple[_Question, list[str]]]


class Gate:
    """The calls of one turn. Without `asks_again`, Kimi may skip its own request for a command or an MCP tool."""

    def __init__(self, driver: AcpDriver, journal: Journal, *, asks_again: bool) -> None:
        self._driver, self._turn, self._journal, self._asks_again = driver, driver.turn, journal, asks_again
        #: The main agent's calls that have been judged.
        self.judged: set[Call] = set()
        #: By Kimi's id: the subagents' calls that are under way; and the answers to each call's questions.
        self._delegated: defaultdict[str, list[Call]] = defaultdict(list)
        self._answers: dict[str, asyncio.Future[_Answers]] = {}
        #: By Kimi's id and the tool: the decision on each call that was let through, which may still be pending.
        self._passed: defaultdict[tuple[str, str], list[asyncio.Future[Decision]]] = defaultdict(list)
        self._seen: set[int] = set()
        self._numbers = itertools.count(1)

    def judge(self, hooked: HookCall) -> Coroutine[Any, Any, Decision]:
        """Asking at once keeps the request in its place among the events."""
        call = self._call(hooked)
        self._seen.add(_fingerprint(call))
        if call.tool == tools.QUESTION:
            questions = msgspec.convert(call.input.get("questions"), list[_Question])
            self._turn.emit(call.event())
            self._answers[hooked.tool_call_id] = answers = asyncio.ensure_future(self._ask_each(call, questions))
            return _answered(answers)
        if call.tool in tools.HARMLESS or self._reads_its_own(call):
            self._turn.emit(call.event())
            pending = settled(ALLOWED)
        else:
            pending = self._turn.ask(call.request(f"{call.id}:{next(self._numbers)}"))
        return self._decided(hooked, call, pending)

    async def _decided(self, hooked: HookCall, call: Call, pending: asyncio.Future[Decision]) -> Decision:
        await asyncio.wait([pending], timeout=PATIENCE)
        if pending.done() and not pending.result().allowed:
            return pending.result()
        if not pending.done() and not (self._asks_again and call.kind in ("shell", "mcp")):
            pending.cancel()
            return UNANSWERED
        self._passed[hooked.tool_call_id, call.tool].append(pending)  # Kimi's own request waits for ever.
        return ALLOWED

    async def confirm(self, id: str, tool: str) -> Decision:
        """The answer to Kimi's own request, which comes after the hook. Two subagents may have used the same id."""
        decisions = [await each for each in self._passed[id, tool]] or [Decision(False)]
        return next((each for each in decisions if not each.allowed), ALLOWED)

    def has_seen(self, call: Call) -> bool:
        """Kimi answers a call that repeats another of the same reply with that one's result, and runs no hook."""
        return call in self.judged or _fingerprint(call) in self._seen

    def ended(self, outcome: Outcome) -> None:
        """Report the result of a subagent's call."""
        if waiting := self._delegated.get(outcome.tool_call_id):
            call, status = waiting.pop(0), "failed" if outcome.result.is_error else "completed"
            call.patch(wire.CallPatch(call.id, status=status, raw_output=outcome.result.output))
            self._turn.emit(call.result())

    async def form(self, id: str) -> Json:
        """The answer to Kimi's form, which takes only the options that it has listed."""
        answered = await self._answers.pop(id, settled([]))
        if _in_own_words(answered):
            self._turn.emit(Notice("After so long, Kimi Code takes only one of its options for an answer.", "warning"))
        given = enumerate(answered)
        content = {
            f"q{number}": answer if each.multi_select else answer[0] for number, (each, answer) in given if answer
        }
        return {"action": "accept", "content": content} if content else {"action": "decline"}

    def _call(self, hooked: HookCall) -> Call:
        """The hook does not say whose call it is. ACP has told of the main agent's while the model wrote it."""
        driver, id = self._driver, hooked.tool_call_id
        told, parent = driver.calls.get(id), driver.calls.get(self._journal.speaker or "")
        if not parent or parent.ended or (told and told not in self.judged and told.tool == hooked.tool_name):
            call = driver.calls[id] = Call(id, driver.options.cwd)
            self.judged.add(call)
        else:
            call = Call(f"{id}#{next(self._numbers)}", driver.options.cwd)
            call.parent_id = parent.id
            self._delegated[id].append(call)
        call.tool, call.input = hooked.tool_name, hooked.tool_input
        tools.identify(call, driver.options.mcp_servers)
        tools.locate(call, driver.options.cwd, driver.setup.env)
        return call

    def _reads_its_own(self, call: Call) -> bool:
        """It moves a long result into the session's folder, and tells the model to read it there."""
        folder, reads = self._journal.folder, call.kind in ("read", "search")
        return bool(folder and reads and all(Path(path).is_relative_to(folder) for path in call.paths))

    async def _ask_each(self, call: Call, questions: list[_Question]) -> _Answers:
        answered = []
        for number, each in enumerate(questions):
            options = [option.label for option in each.options]
            about = {option.label: option.description for option in each.options if option.description}
            question = Question(f"{call.id}:{number}", each.question, options, each.multi_select, call.parent_id, about)
            answered.append((each, list(await self._turn.question(question) or ())))
        return answered


async def _answered(answers: asyncio.Future[_Answers]) -> Decision:
    """An answer in the caller's own words can reach the model only as the hook's refusal."""
    await asyncio.wait([answers], timeout=PATIENCE)
    if not answers.done() or not _in_own_words(answers.result()):
        return ALLOWED
    given = {each.question: ", ".join(answer) for each, answer in answers.result() if answer}
    return Decision(False, f"The user has answered: {msgspec.json.encode(given).decode()}")


def _in_own_words(answered: _Answers) -> bool:
    return any(set(answer) - {option.label for option in each.options} for each, answer in answered)


def _fingerprint(call: Call) -> int:
    return hash(msgspec.json.encode(call.input, order="sorted"))
