"""The requests that Codex's app-server makes of us: approvals and questions."""

import asyncio
from collections.abc import Awaitable, Callable

from msgspec import convert
from msgspec.structs import replace

from ..._driver.driver import Json
from ..._driver.sink import Sink
from ..._events import PermissionRequest, Question, ToolCall
from ..._permissions import Decision
from . import items, wire


class Approvals:
    """Puts each request to the turn's caller."""

    def __init__(self, cwd: str, own_shell: str | None, explain: Callable[[str | None, str], Awaitable[None]]) -> None:
        """`explain` gives a thread the reason for a refusal, for which the answer has no room."""
        self._explain = explain
        #: The calls under way. A request names its call and says little more about it.
        self.calls: dict[str, ToolCall] = {}
        self._cwd, self._own_shell = cwd, own_shell
        self._asked = 0

    def answer(self, turn: Sink, method: str, params: Json, parent_id: str | None) -> Json | Awaitable[Json] | None:
        """`None` is for a method that we do not know."""
        thread = convert(params, wire.InThread).thread_id
        match method:
            case "item/commandExecution/requestApproval":
                call = self._shell_call(convert(params, wire.Approval), parent_id)
                return self._verdict(self._ask(turn, call), call, thread, "decision")
            case "item/fileChange/requestApproval":
                id = convert(params, wire.Approval).item_id
                call = self.calls.get(id) or ToolCall(id, "edit", "apply_patch", "Edit files", parent_id=parent_id)
                return self._verdict(self._ask(turn, call), call, thread, "decision")
            case "mcpServer/elicitation/request":
                asked = convert(params, wire.Elicitation)
                if not asked.about or asked.about.codex_approval_kind != "mcp_tool_call":
                    return {"action": "decline", "content": None}
                call = self._mcp_call(asked.server_name, asked.about, parent_id)
                return self._verdict(self._ask(turn, call), call, thread, "action")
            case "item/permissions/requestApproval":
                return {"permissions": {}, "scope": "turn"}  # A grant would cover commands that nobody has seen.
            case "item/tool/requestUserInput":
                return _answers(turn, convert(params, wire.Questions), parent_id)
        return None

    def _shell_call(self, asked: wire.Approval, parent_id: str | None) -> ToolCall:
        call = items.command_call(
            asked.item_id, asked.command or "", asked.cwd or self._cwd, parent_id, self._own_shell
        )
        if asked.kind != "command" or asked.network_approval_context:
            return replace(call, kind="shell", paths=[])
        return call

    def _mcp_call(self, server: str, about: wire.AboutCall, parent_id: str | None) -> ToolCall:
        name, arguments = f"{server}/{about.tool_name or ''}", items.arguments(about.tool_params)
        for call in self.calls.values():
            named = call.name == name if about.tool_name else call.name.startswith(name)  # Codex 0.169 names no tool.
            if call.kind == "mcp" and named and (call.input, call.parent_id) == (arguments, parent_id):
                return self.calls.pop(call.id)
        return ToolCall(f"mcp-{self._asked}", "mcp", name, name, arguments, [], parent_id)

    def _ask(self, turn: Sink, call: ToolCall) -> asyncio.Future[Decision]:
        self._asked += 1
        command = call.input["command"] if call.name == "exec_command" else None
        described = call.kind, call.title, command, call.paths, items.diff_of(call), call.input, call.name
        return turn.ask(PermissionRequest(f"{call.id}:{self._asked}", call.id, *described, call.parent_id))

    async def _verdict(self, answer: asyncio.Future[Decision], call: ToolCall, thread: str | None, key: str) -> Json:
        decision = await answer
        if not (decision.allowed or decision.cancelled):
            await self._explain(thread, f"This was refused: {call.title[:300]}\n{decision.reason}")
        return {key: "accept" if decision.allowed else "cancel" if decision.cancelled else "decline"}


async def _answers(turn: Sink, asked: wire.Questions, parent_id: str | None) -> Json:
    answers = {}
    for each in asked.questions:
        labels = [choice.label for choice in each.options or ()]
        about = {choice.label: choice.description for choice in each.options or () if choice.description}
        if answer := await turn.question(Question(each.id, each.question, labels, False, parent_id, about)):
            answers[each.id] = {"answers": list(answer)}
    return {"answers": answers}
