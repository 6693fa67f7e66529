"""Qwen Code."""

import re
from typing import Any

from .._capabilities import Capabilities, emulated, native
from .._events import Question, ToolKind
from .._options import McpServer
from .._protocols.acp import AcpDriver
from .._protocols.acp_calls import Call
from .._protocols.driver import Json, Launch
from .folder_trust import FolderTrust
from .spec import AgentSpec, Transport

TOOLS: dict[str, ToolKind] = {
    **dict.fromkeys(("read_file", "zoom_image"), "read"),
    **dict.fromkeys(("glob", "grep_search", "list_directory"), "search"),
    **dict.fromkeys(("write_file", "edit", "notebook_edit"), "edit"),
    **dict.fromkeys(("run_shell_command", "monitor"), "shell"),
    **dict.fromkeys(("web_fetch", "web_search"), "fetch"),
    **dict.fromkeys(("skill", "read_mcp_resource"), "other"),
    "agent": "subagent",
}
#: These change the approval mode or the folder, act after the turn has ended, or write without asking.
NEVER = (
    *("enter_plan_mode", "exit_plan_mode", "enter_worktree", "exit_worktree", "workflow", "exec", "team_create"),
    *("cron_create", "cron_list", "cron_delete", "loop_wakeup", "get_goal", "update_goal", "propose_goal"),
    *("create_sub_session", "list_agents", "send_message", "task_stop", "save_memory", "image_gen"),
    *("artifact", "record_artifact", "record_source", "report_findings"),
)
TRUST = FolderTrust([".qwen", ".agents", ".mcp.json"], [".qwen/.env", ".env"], ["QWEN.md", "AGENTS.md"])
#: Longer instructions would not fit a command line everywhere, and go before the first prompt.
LONGEST_ARGUMENT = 16_000


class Qwen(AcpDriver):
    def launch(self) -> Launch:
        options = self.options
        self.preface = TRUST.skipped_instructions(options)
        trust = {str(options.cwd.resolve()): "DO_NOT_TRUST" if TRUST.objection(options) else "TRUST_FOLDER"}
        env = {
            "QWEN_CODE_SYSTEM_SETTINGS_PATH": str(self.write_file("settings.json", self._settings())),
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
        if servers := {name: _server(server) for name, server in options.mcp_servers.items()}:
            args.append(f"--mcp-config={self.write_file('mcp.json', {'mcpServers': servers})}")
        return Launch(args, env)

    def _settings(self) -> Json:
        kinds = self.options.allowed_tools
        denied = [name for name, kind in TOOLS.items() if kinds is not None and kind not in kinds]
        denied += [] if self.options.on_question else ["ask_user_question"]
        return {
            "permissions": {"ask": [*TOOLS, "mcp__*"], "deny": [*NEVER]},  # `ask` beats any standing `allow`.
            "tools": {"disabled": denied, "todoWrite": {"enabled": kinds is None or "other" in kinds}},
            "security": {"folderTrust": {"enabled": True}},
            "model": {"reasoningEffort": self.options.effort} if self.options.effort else {},
            "general": {"enableAutoUpdate": False},
            "agents": {"crossSessionMessaging": False},
            # Each of these calls the model after the turn, and the last three write files.
            "ui": {"enableFollowupSuggestions": False},
            "memory": dict.fromkeys(("enableManagedAutoMemory", "enableManagedAutoDream", "enableAutoSkill"), False),
        }

    def servers(self) -> dict[str, McpServer]:
        return {}  # Given this way, their tools would be hidden behind a search that does not name them.

    async def configure(self) -> None:
        pass

    def note_settings(self, state: Json) -> None:
        super().note_settings(state)
        self.model = self.model and _model_name(self.model)

    async def models(self) -> list[str]:
        return [_model_name(each) for each in await super().models()]

    async def set_model(self, model: str) -> None:
        await self.restart_with(model)

    def update(self, update: Json) -> bool:
        if usage := (update.get("_meta") or {}).get("usage"):
            self.tally(usage["inputTokens"], usage.get("cachedReadTokens"), None, usage["outputTokens"])
        return super().update(update)

    def parent_of(self, update: Json) -> str | None:
        return (update.get("_meta") or {}).get("parentToolCallId")  # type: ignore[no-any-return]

    def describe(self, call: Call) -> bool:
        meta = call.raw.get("_meta", {})
        call.tool = meta.get("toolName", call.tool)
        call.identify(call.tool, TOOLS)
        if mcp := re.fullmatch(r"mcp__(.+?)__(.+)", call.name):
            call.from_server(*mcp.groups())
        return meta.get("phase") != "preparing"

    def on_request(self, method: str, params: Json) -> Any:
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
        if not method.lstrip("_").startswith("qwen/"):
            super().on_notification(method, params)


def _model_name(id: str) -> str:
    """Its ids look like `name(openai)` or `$runtime|openai|name(openai)`."""
    return re.sub(r"^\$runtime\|[^|]*\||\([\w-]+\)$", "", id)


def _server(server: McpServer) -> Json:
    common = {"alwaysLoadTools": True, "timeout": 86_400_000}
    if server.url:
        return {"httpUrl": server.url, "headers": server.headers, **common}
    return {"command": server.command, "args": server.args, "env": server.env, **common}


_IF_TRUSTED = native("needs `project_config=True` where there is a `.qwen`, `.agents`, `.mcp.json` or `.env`")

CAPABILITIES = Capabilities(
    "streaming thinking plan usage model models effort instructions endpoint images deny read_only edit allow ask "
    "allowed_tools project_config questions resume token_budget",
    set_model=emulated("the session is resumed in a new process"),
    mcp_servers=_IF_TRUSTED,
    tools=_IF_TRUSTED,
    tool_timeout=86_400,
)

AGENT = AgentSpec(
    id="qwen",
    name="Qwen Code",
    transports={"acp": Transport(Qwen, CAPABILITIES, TRUST.refuses)},
    programs=["qwen"],
    node=(20,),
    install="npm install -g @qwen-code/qwen-code",
    login="qwen",
    variables=["QWEN_*", "OPENAI_*", "DASHSCOPE_*", "BAILIAN_*"],
    project_files=[".qwen", ".agents", ".env"],
    tested="0.24.4",
)
