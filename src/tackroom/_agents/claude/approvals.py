"""Answers Claude Code's requests for permission and its questions."""

import asyncio
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import msgspec

from ..._driver.driver import Driver, Json
from ..._events import Notice, Question, ToolCall
from ..._permissions import Decision
from . import sandbox, tools, wire
from .workspace import Workspace


class Approvals:
    """A call comes to our hook first, whatever the settings approve. Claude Code may then ask about it again."""

    def __init__(
        self,
        driver: Driver,
        respond: Callable[[str, Json], None],
        servers: Iterable[str],
        workspace: Workspace | None,
        own_folder: Path,
    ) -> None:
        #: The tool call that started each subagent, by the subagent's id.
        self.parents: dict[str, str] = {}
        #: The input of each call that the policy has allowed and that has not ended.
        self.allowed: dict[str, Json] = {}
        self._driver, self._respond, self._servers, self._workspace = driver, respond, list(servers), workspace
        self._own_folder = own_folder
        self._owed: dict[str, asyncio.Future[Any]] = {}

    def describe(self, use: wire.ToolUse, parent_id: str | None, cwd: str | None = None) -> ToolCall:
        return tools.tool_call(use, cwd or str(self._driver.options.cwd), self._servers, parent_id)

    def consider(self, id: str, attempt: wire.Attempt, *, hook: bool) -> None:
        """The policy is asked here and not in a task, so that its events keep the order of the stream."""
        driver, parent_id = self._driver, self.parents.get(attempt.agent_id or "")
        input = msgspec.convert(attempt.tool_input if hook else attempt.input, Json)
        use = wire.ToolUse(attempt.tool_use_id or id, attempt.tool_name, input)
        if use.name == tools.QUESTION and not hook:
            return driver.background(self._answer(id, input, tools.questions(use, parent_id)))
        call = self.describe(use, parent_id, attempt.cwd)
        if driver.setup.sandbox and call.kind == "subagent" and input.get("isolation"):
            refusal = Decision(False, sandbox.NO_ISOLATION)
            return self._respond(id, hook_answer(refusal) if hook else {"behavior": "deny", "message": refusal.reason})
        if use.name in tools.HARMLESS or self._reads_its_own(call) or self.allowed.get(use.id) == input:
            return self._respond(id, {} if hook else {"behavior": "allow", "updatedInput": input})
        self._owed[id] = driver.turn.ask(tools.permission_request(id, call))
        return driver.background(self._decide(id, self._owed[id], call, hook))

    def withdraw(self, id: str) -> None:
        if owed := self._owed.pop(id, None):
            owed.cancel()

    def _reads_its_own(self, call: ToolCall) -> bool:
        """Output that it has saved, or a command that we listed. A confined command can make no link to either."""
        driver, box = self._driver, self._driver.setup.sandbox
        if call.name == "Read" and self._workspace and call.paths and self._workspace.listed.issuperset(call.paths):
            return all(os.path.realpath(path) == path for path in call.paths)
        places = (self._own_folder, box.shared) if box else None
        return tools.reads_saved_output(call, (driver.session_id, driver.options.fork), places)

    async def _decide(self, id: str, owed: asyncio.Future[Decision], call: ToolCall, hook: bool) -> None:
        decision = await owed
        self._owed.pop(id, None)
        if decision.allowed:
            self.allowed[call.id] = call.input
        if hook:
            self._respond(id, hook_answer(decision, self._instructions_near(call) if decision.allowed else ""))
        elif decision.allowed:
            self._respond(id, {"behavior": "allow", "updatedInput": call.input})
        else:
            self._respond(id, {"behavior": "deny", "message": decision.reason})

    def _instructions_near(self, call: ToolCall) -> str:
        if not (self._workspace and call.name == "Read" and call.paths):
            return ""
        text = self._workspace.on_reading(call.paths[0], call.parent_id)
        if warning := self._workspace.warning():
            self._driver.turn.emit(Notice(warning, "warning"))
        return text

    async def _answer(self, id: str, input: Json, questions: list[Question]) -> None:
        answers = {}
        for question in questions:
            self._owed[id] = self._driver.turn.question(question)
            if answer := await self._owed[id]:
                answers[question.text] = ", ".join(answer)
            self._owed.pop(id, None)
        if answers:
            self._respond(id, {"behavior": "allow", "updatedInput": input | {"answers": answers}})
        else:
            self._respond(id, {"behavior": "deny", "message": "The user gave no answer. Use your own judgement."})


def hook_answer(decision: Decision, context: str = "") -> Json:
    output = {
        "hookEventName": "PreToolUse",
        "permissionDecision": "allow" if decision.allowed else "deny",
        "permissionDecisionReason": decision.reason,
    }
    return {"hookSpecificOutput": output | ({"additionalContext": context} if context else {})}
