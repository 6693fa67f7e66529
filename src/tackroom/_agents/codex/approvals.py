"""The requests that Codex's app-server makes of us: approvals and questions."""

import asyncio
from typing import Any, ClassVar

from msgspec.structs import replace

from ..._driver.driver import Json, Setup
from ..._driver.jsonrpc import JsonRpcDriver
from ..._events import PermissionRequest, Question, ToolCall, Unknown
from ..._permissions import Decision
from . import items as codex_items


class CodexApprovals(JsonRpcDriver):
    envelope: ClassVar[Json] = {}

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        #: The calls under way. A request names its call and says little more about it.
        self.calls: dict[str, ToolCall] = {}
        #: The tool call that started each subagent, by the subagent's thread.
        self.parents: dict[str, str] = {}
        self._asked = 0

    def on_request(self, method: str, params: Json) -> Any:
        thread = params.get("threadId", "")
        parent_id = self.parents.get(thread)
        match method:
            case "item/commandExecution/requestApproval":
                return _verdict(self._ask(self._shell_call(params, parent_id)), "decision")
            case "item/fileChange/requestApproval":
                unseen = ToolCall(params["itemId"], "edit", "apply_patch", "Edit files", parent_id=parent_id)
                return _verdict(self._ask(self.calls.get(unseen.id, unseen)), "decision")
            case "mcpServer/elicitation/request":
                about = params.get("_meta") or {}
                if about.get("codex_approval_kind") != "mcp_tool_call":
                    return {"action": "decline", "content": None}
                return _verdict(self._ask(self._mcp_call(params["serverName"], about, parent_id)), "action")
            case "item/permissions/requestApproval":
                return {"permissions": {}, "scope": "turn"}  # A grant would cover commands that nobody has seen.
            case "item/tool/requestUserInput":
                return self._answers([_question(asked, parent_id) for asked in params["questions"]])
        self.turn.emit(Unknown({"method": method, "params": params}))
        return super().on_request(method, params)

    def _shell_call(self, params: Json, parent_id: str | None) -> ToolCall:
        id, cwd = params["itemId"], params.get("cwd") or str(self.options.cwd)
        call = codex_items.command_call(id, params.get("command") or "", cwd, parent_id)
        if params.get("kind", "command") != "command" or params.get("networkApprovalContext"):
            return replace(call, kind="shell", paths=[])
        return call

    def _mcp_call(self, server: str, about: Json, parent_id: str | None) -> ToolCall:
        name, arguments = f"{server}/{about.get('tool_name', '')}", about.get("tool_params") or {}
        for call in self.calls.values():
            # Codex 0.169 does not name the tool.
            named = call.name == name if "tool_name" in about else call.name.startswith(name)
            if call.kind == "mcp" and named and (call.input, call.parent_id) == (arguments, parent_id):
                return self.calls.pop(call.id)
        return ToolCall(f"mcp-{self._asked}", "mcp", name, name, arguments, [], parent_id)

    def _ask(self, call: ToolCall) -> asyncio.Future[Decision]:
        self._asked += 1
        command = call.input["command"] if call.name == "exec_command" else None
        diff = codex_items.diff(call.input.get("changes", [])) if call.kind == "edit" else None
        described = call.kind, call.title, command, call.paths, diff, call.input, call.name, call.parent_id
        return self.turn.ask(PermissionRequest(f"{call.id}:{self._asked}", call.id, *described))

    async def _answers(self, questions: list[Question]) -> Json:
        answers = {}
        for question in questions:
            if answer := await self.turn.question(question):
                answers[question.id] = {"answers": list(answer)}
        return {"answers": answers}


async def _verdict(answer: asyncio.Future[Decision], key: str) -> Json:
    decision = await answer
    return {key: "accept" if decision.allowed else "cancel" if decision.cancelled else "decline"}


def _question(asked: Json, parent_id: str | None) -> Question:
    options = [option["label"] for option in asked.get("options") or ()]
    return Question(asked["id"], asked["question"], options, False, parent_id)
