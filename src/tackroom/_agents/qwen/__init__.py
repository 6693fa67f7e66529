"""Qwen Code."""

import re
from typing import Any

from ..._acp.calls import Call
from ..._acp.driver import AcpDriver
from ..._capabilities import Capabilities, emulated, native
from ..._driver.driver import Json, Launch, Parts
from ..._driver.folder_trust import FolderTrust
from ..._driver.spec import AgentSpec, Transport
from ..._events import Notice, Question
from ..._options import McpServer, Options
from .kit import KIT
from .retries import report_retries
from .settings import TOOLS, outdated, server_entry, settings, spare_users_settings, system_files

TRUST = FolderTrust([".qwen", ".agents", ".mcp.json"], [".qwen/.env", ".env"], ["QWEN.md", "AGENTS.md"])
#: Longer instructions would not fit a command line everywhere, and go before the first prompt.
LONGEST_ARGUMENT = 16_000


class Qwen(AcpDriver):
    asides = ("Background ",)

    def launch(self) -> Launch:
        options = self.options
        self.preface = TRUST.skipped_instructions(options)
        trust = {str(options.cwd.resolve()): "DO_NOT_TRUST" if TRUST.objection(options) else "TRUST_FOLDER"}
        system, defaults = system_files(self.setup.env)
        env = {
            "QWEN_CODE_SYSTEM_DEFAULTS_PATH": str(defaults),
            "QWEN_CODE_SYSTEM_SETTINGS_PATH": str(self.write_file("settings.json", settings(options, system))),
            "QWEN_CODE_TRUSTED_FOLDERS_PATH": str(self.write_file("trust.json", trust)),
            "QWEN_CODE_NO_RELAUNCH": "true",
            "QWEN_CODE_LEGACY_MCP_BLOCKING": "1",  # Or the first prompt does not wait for the servers' tools.
            "QWEN_CODE_MCP_TOOL_IDLE_TIMEOUT_MS": "3600000",
        }
        args = ["--acp", "--approval-mode=default"]
        if endpoint := options.endpoint:
            env |= {"OPENAI_BASE_URL": f"{endpoint.url}/v1", "OPENAI_API_KEY": endpoint.api_key or "none"}
            args.append("--auth-type=openai")
        if options.model or endpoint:
            args.append(f"--model={options.model or 'default'}")
        if options.instructions and len(options.instructions) > LONGEST_ARGUMENT:
            self.preface.append(options.instructions)
        elif options.instructions:
            args.append(f"--append-system-prompt={options.instructions}")
        if servers := {name: server_entry(server) for name, server in options.mcp_servers.items()}:
            args.append(f"--mcp-config={self.write_file('mcp.json', {'mcpServers': servers})}")
        return Launch(args, env | spare_users_settings(self))

    def servers(self) -> dict[str, McpServer]:
        return {}  # Given this way, their tools would be hidden behind a search that does not name them.

    async def configure(self) -> None:
        """The model and the effort were set at launch."""

    def note_settings(self, state: Json) -> None:
        super().note_settings(state)
        self.model = self.model and _model_name(self.model)

    async def models(self) -> list[str]:
        return [_model_name(each) for each in await super().models()]

    async def set_model(self, model: str) -> None:
        await self.restart_with(model)

    async def prompt(self, parts: Parts, schema: Json | None) -> None:
        self.background(report_retries(self, self.turn))
        await super().prompt(parts, schema)

    def update(self, update: Json) -> bool:
        meta = update.get("_meta") or {}
        if meta.get("qwenDiscreteMessage"):
            self.turn.emit(Notice(update["content"]["text"]))
            return True
        if usage := meta.get("usage"):
            self.tally(usage["inputTokens"], usage.get("cachedReadTokens"), None, usage["outputTokens"])
        return super().update(update)

    def describe(self, call: Call) -> bool:
        meta = call.meta
        call.tool = meta.get("toolName", call.tool)
        call.identify(call.tool, TOOLS)
        if mcp := re.fullmatch(r"mcp__(.+?)__(.+)", call.name):
            call.from_server(*mcp.groups())
        return bool(meta.get("phase") != "preparing")

    def on_request(self, method: str, params: Json) -> Any:
        if method == "_qwencode/start_turn":  # A command has ended in the background, and it would act on that.
            return {"accepted": False}
        if questions := params.get("toolCall", {}).get("_meta", {}).get("qwenQuestions"):
            return self._answer_questions(params["toolCall"]["toolCallId"], questions)
        return super().on_request(method, params)

    async def _answer_questions(self, id: str, questions: list[Json]) -> Json:
        turn, answers = self.turn, {}
        for number, each in enumerate(questions):
            options = [option["label"] for option in each["options"]]
            question = Question(f"{id}:{number}", each["question"], options, bool(each.get("multiSelect")))
            if (answer := await turn.question(question)) is not None:
                answers[str(number)] = ", ".join(answer)
        return {"outcome": {"outcome": "selected", "optionId": "proceed_once"}, "answers": answers}

    def on_notification(self, method: str, params: Json) -> None:
        if not method.lstrip("_").startswith("qwen"):
            super().on_notification(method, params)


def _model_name(id: str) -> str:
    """Its ids look like `name(openai)` or `$runtime|openai|name(openai)`."""
    return re.sub(r"^\$runtime\|[^|]*\||\([\w-]+\)$", "", id)


def _refuses(options: Options) -> dict[str, str]:
    if options.permissions == "read-only" and outdated(file := options.cwd / ".qwen/settings.json"):
        return {"permissions": f"it would add a `$version` to {file}: run `qwen` there once", **TRUST.refuses(options)}
    return TRUST.refuses(options)


_IF_TRUSTED = native("needs `project_config=True` where there is a `.qwen`, `.agents`, `.mcp.json` or `.env`")

CAPABILITIES = Capabilities(
    streaming=native(),
    thinking=native(),
    plan=native(),
    usage=native(),
    model=native(),
    models=native(),
    effort=native(),
    instructions=native(),
    endpoint=native(),
    images=native(),
    deny=native(),
    read_only=native(),
    edit=native(),
    allow=native(),
    ask=native(),
    allowed_tools=native(),
    project_config=native(),
    questions=native(),
    resume=native(),
    token_budget=native(),
    set_model=emulated("the session is resumed in a new process"),
    mcp_servers=_IF_TRUSTED,
    tools=_IF_TRUSTED,
    tool_timeout=86_400,
)

AGENT = AgentSpec(
    id="qwen",
    name="Qwen Code",
    transports={"acp": Transport(Qwen, CAPABILITIES, _refuses)},
    programs=["qwen"],
    node=(20,),
    install="npm install -g @qwen-code/qwen-code",
    login="qwen",
    variables=["QWEN_*", "OPENAI_*", "DASHSCOPE_*", "BAILIAN_*"],
    project_files=[".qwen", ".agents", ".env"],
    kit=KIT,
    tested="0.24.4",
)
