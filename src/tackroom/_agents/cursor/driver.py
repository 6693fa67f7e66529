"""`cursor-agent acp`. The quirks are those of build 2026.08.11, as its users have recorded them."""

import re
from typing import Any

import msgspec

from ..._acp.calls import Call
from ..._acp.driver import AcpDriver, detail_of
from ..._driver.diffs import unified_diff
from ..._driver.driver import Json, Launch, Parts, Setup
from ..._driver.jsonrpc import RpcError
from ..._errors import TackroomError
from ..._events import Notice, Plan, PlanStep, Question
from . import wire, workspace

#: A turn that fails ends normally, after one chunk that holds one of these or an error.
_DEMANDS = (
    "\n\nPlease sign in to continue",
    "\n\nUpgrade your plan to continue",
    "\n\nAdd a payment method to continue",
    "\n\nCheck your settings to continue",
)
_ERROR = re.compile(
    r"\n\nError: (?:(?:Retriable|NonRetriable|ActionRequired|Connect)Error: |(?:\w+: )?(?=\[[a-z_]+\] ))(.*)", re.DOTALL
)
#: An error may start with a code of the Connect protocol, in brackets.
_STATUSES = {"unauthenticated": 401, "resource_exhausted": 429, "internal": 500}
_STATUSES |= dict.fromkeys(("unavailable", "aborted", "deadline_exceeded"), 503)
_SOME_MCP_TOOL = "MCP: tool"


class Cursor(AcpDriver):
    """Turns the failures that Cursor sends as text into errors, repairs its tool calls, and answers its own methods."""

    asides = ("\n\nError: ", *_DEMANDS)

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._todos: dict[str, wire.Todo] = {}
        self._workspace_checked = False

    def launch(self) -> Launch:
        return Launch(["acp"], {"NO_OPEN_BROWSER": "1"})

    async def configure(self) -> None:
        # It edits files without asking, so only its read-only mode keeps a policy that forbids that.
        mode = "ask" if self.options.permissions == "deny" else "agent"
        await self.request("session/set_mode", {"sessionId": self.session_id, "modeId": mode})
        await super().configure()

    async def set_model(self, model: str) -> None:
        """Its ids carry parameters, as in `name[effort=high]`. The bare name will do."""
        await super().set_model(next((id for id in await self.models() if id.startswith(f"{model}[")), model))

    async def prompt(self, parts: Parts, schema: Json | None) -> None:
        if not self._workspace_checked:  # Not in `open`, which also probes the login, in the home folder.
            self.stored = self.begun
            await workspace.refuse_leaks(self.options)
            self._workspace_checked = True
        if self.turn.cancelling or not self.turn.running:
            self.turn.end("cancelled")
        else:
            self.stored = True
            await super().prompt(parts, schema)

    def explain(self, method: str, error: RpcError) -> TackroomError:
        if "Failed to initialize session services" in (detail := detail_of(error)):  # Its answer to a bad key.
            return self.failure(detail, 401)
        return super().explain(method, error)

    def aside(self, text: str, thought: bool) -> bool:
        if thought:
            return False
        if text in _DEMANDS:
            self.trouble = self.failure(text)
        elif error := _ERROR.match(text):
            self.trouble = self.failure(error[1], _STATUSES.get(error[1].partition("]")[0].removeprefix("[")))
        else:
            return False
        return True

    def describe(self, call: Call) -> bool:
        if call.first_title == _SOME_MCP_TOOL and (named := re.fullmatch(r"(.+)-(.+): \2", call.title)):
            call.from_server(named[1], named[2])  # Only its permission request says which.
            call.input = call.input or _fenced_arguments(call.plea)
        ended = call.raw_output if isinstance(call.raw_output, dict) else {}
        if call.status == "completed" and (ended.get("exitCode") or ended.get("error")):
            call.status = "failed"
        for edit in call.edits:
            if edit.path and edit.old_text == "-- /dev/null":  # A new file comes with the remains of a diff's header.
                call.diff = unified_diff(edit.path, None, (edit.new_text or "").partition("\n")[2])
        # An edit's path comes only with its result.
        return call.title != _SOME_MCP_TOOL and (call.kind != "edit" or bool(call.paths or call.plea))

    def on_request(self, method: str, params: Json) -> Any:
        match method:
            case "cursor/ask_question":
                return self._answer_questions(msgspec.convert(params, wire.Questions))
            case "cursor/create_plan":
                self.turn.emit(Notice(msgspec.convert(params, wire.Proposal).plan))
                self._note_todos(params)
                return {"outcome": {"outcome": "accepted" if self.options.permissions == "allow" else "rejected"}}
            case "cursor/update_todos" | "cursor/task" | "cursor/generate_image":
                self.on_notification(method, params)  # Documented as notifications, these wait for an answer.
                return {}
        return super().on_request(method, params)

    def on_notification(self, method: str, params: Json) -> None:
        if method == "cursor/update_todos":
            self._note_todos(params)
        elif method not in ("cursor/task", "cursor/generate_image"):
            super().on_notification(method, params)

    def _note_todos(self, params: Json) -> None:
        update = msgspec.convert(params, wire.Todos)
        self._todos = (self._todos if update.merge else {}) | {each.id: each for each in update.todos}
        todos = self._todos.values()
        self.turn.emit(Plan([PlanStep(each.content, each.status) for each in todos if each.status != "cancelled"]))

    async def _answer_questions(self, asked: wire.Questions) -> Json:
        turn, answers = self.turn, []
        for each in asked.questions:
            ids = {option.label: option.id for option in each.options}
            answer = await turn.question(Question(each.id, each.prompt, [*ids], bool(each.allow_multiple)))
            if chosen := [ids[label] for label in answer or () if label in ids]:
                answers.append({"questionId": each.id, "selectedOptionIds": chosen})
        if turn.cancelling:
            return {"outcome": {"outcome": "cancelled"}}
        return {"outcome": {"outcome": "answered", "answers": answers} if answers else {"outcome": "skipped"}}


def _fenced_arguments(text: str) -> Json:
    try:
        return msgspec.json.decode(text.removeprefix("```json").removesuffix("```"), type=Json)
    except msgspec.DecodeError:
        return {}
