"""Claude Code's control requests: ours to it, and its own for permissions and questions."""

import asyncio
from collections.abc import Coroutine
from typing import Any

from ..._driver.driver import DRIFT, Driver, Json, Setup
from ..._errors import ProtocolError
from ..._events import Question, ToolCall, Unknown
from . import tools as claude_tools

#: A hook sees every tool call, whatever the settings and the mode approve. Its limit is the longest that a
#: JavaScript timer takes, in seconds.
HOOKS = {"PreToolUse": [{"hookCallbackIds": ["policy"], "timeout": 2_000_000}]}


class ClaudeControl(Driver):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        #: The tool call that started each subagent, by the subagent's id.
        self.parents: dict[str, str] = {}
        #: The input of each call that the policy has allowed and that has not ended.
        self.allowed: dict[str, Json] = {}
        self._requests = 0
        self._replies: dict[str, asyncio.Future[Json]] = {}
        self._owed: dict[str, asyncio.Future[Any]] = {}

    async def control(self, subtype: str, **fields: Any) -> Json:
        self._requests += 1
        id = str(self._requests)
        self._replies[id] = reply = asyncio.get_running_loop().create_future()
        self.send({"type": "control_request", "request_id": id, "request": {"subtype": subtype, **fields}})
        response = await reply
        if response.get("subtype") != "success":
            raise ProtocolError(f"{self.setup.name} refused {subtype}: {str(response.get('error')).rstrip('.')}.")
        return response.get("response") or {}

    def describe(self, id: str, name: str, input: Json, parent_id: str | None, cwd: str | None = None) -> ToolCall:
        return claude_tools.tool_call(
            id, name, input, cwd or str(self.options.cwd), self.options.mcp_servers, parent_id
        )

    def on_control_response(self, message: Json) -> None:
        reply = self._replies.pop(message["response"]["request_id"])
        if not reply.done():
            reply.set_result(message["response"])

    def on_control_cancel_request(self, message: Json) -> None:
        if owed := self._owed.pop(message["request_id"], None):
            owed.cancel()

    def on_control_request(self, message: Json) -> None:
        id = message["request_id"]
        try:
            work = self._begin(id, message["request"])
        except DRIFT:
            work = None
        if work:
            self.background(work)
        elif isinstance(request := message.get("request"), dict) and request.get("subtype") == "hook_callback":
            self._respond(id, _hook_answer(False, "The request could not be read."))  # An error would let it run.
            self.turn.emit(Unknown(message))
        else:
            refusal = {"subtype": "error", "request_id": id, "error": "Method not found (-32601)"}
            self.send({"type": "control_response", "response": refusal})
            self.turn.emit(Unknown(message))

    def _begin(self, id: str, request: Json) -> Coroutine[Any, Any, None] | None:
        """The policy is asked here and not in a task, so that its events keep the order of the stream."""
        hook = request["subtype"] == "hook_callback"
        if not hook and request["subtype"] != "can_use_tool":
            return None
        use = request["input"] if hook else request
        name, input = use["tool_name"], use["tool_input" if hook else "input"]
        call_id, parent_id = use.get("tool_use_id") or id, self.parents.get(use.get("agent_id", ""))
        if name == claude_tools.QUESTION and not hook:
            return self._answer(id, input, _questions(call_id, input, parent_id))
        # Claude Code asks again after the hook where its own rules call for that, and for some paths always.
        if name in claude_tools.HARMLESS or self.allowed.get(call_id) == input:
            return self._pass(id, {} if hook else {"behavior": "allow", "updatedInput": input})
        call = self.describe(call_id, name, input, parent_id, use.get("cwd"))
        self._owed[id] = self.turn.ask(claude_tools.permission_request(id, call))
        return self._decide(id, self._owed[id], call, hook)

    async def _pass(self, id: str, response: Json) -> None:
        self._respond(id, response)

    async def _decide(self, id: str, owed: asyncio.Future[Any], call: ToolCall, hook: bool) -> None:
        decision = await owed
        self._owed.pop(id, None)
        if decision.allowed:
            self.allowed[call.id] = call.input
        if hook:
            self._respond(id, _hook_answer(decision.allowed, decision.reason))
        elif decision.allowed:
            self._respond(id, {"behavior": "allow", "updatedInput": call.input})
        else:
            self._respond(id, {"behavior": "deny", "message": decision.reason})

    async def _answer(self, id: str, input: Json, questions: list[Question]) -> None:
        answers = {}
        for question in questions:
            self._owed[id] = self.turn.question(question)
            if answer := await self._owed[id]:
                answers[question.text] = ", ".join(answer)
            self._owed.pop(id, None)
        if answers:
            self._respond(id, {"behavior": "allow", "updatedInput": input | {"answers": answers}})
        else:
            self._respond(id, {"behavior": "deny", "message": "The user gave no answer. Use your own judgement."})

    def _respond(self, id: str, response: Json) -> None:
        self.send(
            {"type": "control_response", "response": {"subtype": "success", "request_id": id, "response": response}}
        )


def _hook_answer(allowed: bool, reason: str) -> Json:
    decision = {"permissionDecision": "allow" if allowed else "deny", "permissionDecisionReason": reason}
    return {"hookSpecificOutput": {"hookEventName": "PreToolUse", **decision}}


def _questions(id: str, input: Json, parent_id: str | None) -> list[Question]:
    return [
        Question(
            f"{id}:{number}",
            asked["question"],
            [option["label"] for option in asked.get("options", ())],
            bool(asked.get("multiSelect")),
            parent_id,
        )
        for number, asked in enumerate(input["questions"])
    ]
