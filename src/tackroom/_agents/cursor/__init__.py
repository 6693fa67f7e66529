"""Cursor's CLI. It has no offline mode, so this follows its documentation and has never met the real program."""

import re
from typing import Any

from ..._acp.driver import AcpDriver, detail_of
from ..._capabilities import Capabilities, native, unsupported
from ..._driver.driver import Json, Launch, Setup
from ..._driver.jsonrpc import RpcError
from ..._driver.spec import AgentSpec, Transport
from ..._errors import TackroomError
from ..._events import Notice, Plan, PlanStep, Question
from . import exec as cursor_exec

_FAILURE = re.compile(r"\n\nError: (?:(?:Non)?Retriable|ActionRequired)Error: (.*)", re.DOTALL)


class Cursor(AcpDriver):
    asides = ("\n\nError: ",)

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._todos: dict[str, Json] = {}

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

    def explain(self, method: str, error: RpcError) -> TackroomError:
        if "Failed to initialize session services" in (detail := detail_of(error)):  # Its answer to a bad key.
            return self.failure(detail, 401)
        return super().explain(method, error)

    def aside(self, text: str, thought: bool) -> bool:
        if failed := _FAILURE.match(text):
            self.trouble = self.failure(failed[1])
        return bool(failed)

    def on_request(self, method: str, params: Json) -> Any:
        match method:
            case "cursor/ask_question":
                return self._answer_questions(params)
            case "cursor/create_plan":
                self.turn.emit(Notice(params["plan"]))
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
        self._todos = (self._todos if params.get("merge") else {}) | {each["id"]: each for each in params["todos"]}
        kept = [each for each in self._todos.values() if each["status"] != "cancelled"]
        self.turn.emit(Plan([PlanStep(each["content"], each["status"]) for each in kept]))

    async def _answer_questions(self, params: Json) -> Json:
        turn, answers = self.turn, []
        for each in params["questions"]:
            ids = {option["label"]: option["id"] for option in each["options"]}
            answer = await turn.question(Question(each["id"], each["prompt"], [*ids], bool(each.get("allowMultiple"))))
            if chosen := [ids[label] for label in answer or () if label in ids]:
                answers.append({"questionId": each["id"], "selectedOptionIds": chosen})
        if turn.cancelling:
            return {"outcome": {"outcome": "cancelled"}}
        return {"outcome": {"outcome": "answered", "answers": answers} if answers else {"outcome": "skipped"}}


_UNASKED = "it edits files without asking"

CAPABILITIES = Capabilities(
    streaming=native(),
    thinking=native(),
    plan=native(),
    model=native(),
    set_model=native(),
    models=native(),
    images=native(),
    allow=native(),
    questions=native(),
    resume=native(),
    deny=native("its read-only `ask` mode"),
    read_only=unsupported("no test has proven its read-only mode"),
    edit=unsupported(f"{_UNASKED}, also outside cwd"),
    ask=unsupported(_UNASKED),
    project_config=unsupported("it has no switch for the workspace's hooks and servers"),
    mcp_servers=native("builds before 2026.08 ignore them"),
    tools=unsupported("its requests do not say which server a tool is from"),
    unasked={"read": "reads any file", "search": "searches any folder", "edit": "edits any file"},
    verified=False,
)

AGENT = AgentSpec(
    id="cursor",
    name="Cursor CLI",
    transports={
        "acp": Transport(Cursor, CAPABILITIES),
        "exec": cursor_exec.TRANSPORT,
    },
    programs=["cursor-agent"],
    install="curl https://cursor.com/install -fsS | bash",
    login="cursor-agent login",
    variables=["CURSOR_*"],
    project_files=[".cursor"],
)
