"""GitHub Copilot CLI."""

from pathlib import Path
from typing import ClassVar

import msgspec

from .._capabilities import Capabilities
from .._events import Notice, Retry, ToolKind
from .._options import McpServer
from .._protocols.acp import AcpDriver
from .._protocols.acp_calls import Call
from .._protocols.driver import Json, Launch, Setup
from . import homes
from .launchers import behind_launcher
from .spec import AgentSpec, Transport

TOOLS: dict[str, ToolKind] = {
    **dict.fromkeys(("create", "edit", "apply_patch", "str_replace_editor"), "edit"),
    **dict.fromkeys(("bash", "read_bash", "stop_bash", "list_bash", "powershell"), "shell"),
    **dict.fromkeys(("grep", "rg", "glob"), "search"),
    **dict.fromkeys(("web_fetch", "web_search"), "fetch"),
    **dict.fromkeys(("task", "read_agent", "list_agents", "write_agent"), "subagent"),
    **dict.fromkeys(("sql", "skill"), "other"),
    "view": "read",
}
VENDOR = "github.com/copilot"
#: Its own events say what ACP leaves out, and tell its messages from the model's, which arrive as the same chunks.
EVENTS = "assistant.usage model.call_failure session.error session.info session.warning tool.execution_start".split()
#: Standing approvals, as files and as settings. A hook can approve too.
APPROVALS = ("permissions-config.json", "hooks", "trustedFolders", "trusted_folders", "allowedUrls", "allowed_urls")
SETTINGS = ("config.json", "settings.json")


class Copilot(AcpDriver):
    client_capabilities: ClassVar[Json] = {"_meta": {VENDOR: {"events": EVENTS}}}
    asides = ("Info: ", "Warning: ", "Error: ")

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._tools: dict[str, Json] = {}
        self._announced = ""

    def launch(self) -> Launch:
        options = self.options
        args = ["--acp", "--no-auto-update", "--disallow-temp-dir"]
        env = {"COPILOT_HOME": str(self._home()), "COPILOT_ALLOW_ALL": None, "COPILOT_ASSISTED_APPROVAL": None}
        if endpoint := options.endpoint:
            env |= {name: None for name in self.setup.env if name.startswith("COPILOT_PROVIDER_")}
            env |= {"COPILOT_PROVIDER_BASE_URL": f"{endpoint.url}/v1", "COPILOT_PROVIDER_API_KEY": endpoint.api_key}
            env |= {"COPILOT_OFFLINE": "true", "COPILOT_MODEL": self.setup.env.get("COPILOT_MODEL", "default")}
        args += [f"--model={options.model}"] if options.model else []
        args += [f"--reasoning-effort={options.effort}"] if options.effort else []
        if (kinds := options.allowed_tools) is not None:
            args += ["--available-tools", "mcp:*", *(name for name, kind in TOOLS.items() if kind in kinds)]
        if servers := {name: _server(server) for name, server in options.mcp_servers.items()}:
            args.append(f"--additional-mcp-config=@{self.write_file('mcp.json', {'mcpServers': servers})}")
        for name, helper in options.subagents.items():
            head: Json = {"name": name, "description": helper.description} | (
                {"model": helper.model} if helper.model else {}
            )
            if helper.allowed_tools is not None:
                head["tools"] = [tool for tool, kind in TOOLS.items() if kind in helper.allowed_tools]
            fields = "".join(f"{key}: {msgspec.json.encode(value).decode()}\n" for key, value in head.items())
            self.write_file(f"home/agents/{name}.agent.md", f"---\n{fields}---\n{helper.prompt}\n")
        if options.instructions:
            self.write_file(
                "more/.github/instructions/tackroom.instructions.md", f'---\napplyTo: "**"\n---\n{options.instructions}'
            )
            folders = [str(self.scratch / "more"), self.setup.env.get("COPILOT_CUSTOM_INSTRUCTIONS_DIRS")]
            env["COPILOT_CUSTOM_INSTRUCTIONS_DIRS"] = ",".join(filter(None, folders))
        program = behind_launcher(self.setup.command, "@github/copilot/npm-loader.js", "@github/copilot-*/copilot")
        return Launch(args, env, program)

    def _home(self) -> Path:
        """The user's folder without its standing approvals, which no flag switches off."""
        real = Path(self.setup.env.get("COPILOT_HOME") or homes.user_home(self.setup.env) / ".copilot")
        home = self.scratch / "home"
        shared = homes.entries(real, without=(*APPROVALS, *SETTINGS, "agents"))
        homes.share(real, home, folders=["session-state"], files=shared)
        homes.share(
            real / "agents",
            home / "agents",
            files=homes.entries(real / "agents", without=[f"{name}.agent.md" for name in self.options.subagents]),
        )
        for name in SETTINGS:
            kept = {key: value for key, value in homes.read_settings(real / name).items() if key not in APPROVALS}
            if name == "config.json" and self.options.project_config:
                kept["trustedFolders"] = [str(self.options.cwd)]
            self.write_file(f"home/{name}", kept)
        return home

    def servers(self) -> dict[str, McpServer]:
        return {}  # 1.0.102 drops the stdio ones, and gives the others no time limit of their own.

    async def configure(self) -> None:
        self.model = self.options.model or self.model

    async def set_model(self, model: str) -> None:
        await self.set_option("model", model)  # On a custom provider this option works without being listed.

    def on_notification(self, method: str, params: Json) -> None:
        if method != f"{VENDOR}/sessionEvent":
            return super().on_notification(method, params)
        data = params["data"]
        match params["type"]:
            case "assistant.usage":
                self.model = self.model or data.get("model")
                counts = (data.get(f"{name}Tokens") for name in ("input", "cacheRead", "cacheWrite", "output"))
                self.tally(*counts)
            case "tool.execution_start":
                self._tools[data["toolCallId"]] = data
            case "model.call_failure":
                detail = data.get("errorMessage") or "The model call failed"
                self.turn.emit(Retry(detail, data.get("retryAttempt", 0) + 1, None, data.get("statusCode")))
            case kind:
                self._announced = data["message"]
                if kind == "session.error" and not params.get("agentId"):
                    self.trouble = self.failure(data["message"], data.get("statusCode"))
                elif kind != "session.info":
                    self.turn.emit(Notice(data["message"], "warning"))
        return None

    def aside(self, text: str, thought: bool) -> bool:
        return text.partition(": ")[2] == self._announced

    def describe(self, call: Call) -> bool:
        if tool := self._tools.get(call.id):
            call.identify(tool["toolName"], TOOLS)
            call.parent_id = tool.get("parentToolCallId")
            if "mcpServerName" in tool:
                call.from_server(tool["mcpServerName"], tool["mcpToolName"])
        return True

    def count(self, usage: Json) -> None:
        """These are totals for the process. The events gave this turn's."""


def _server(server: McpServer) -> Json:
    common = {"tools": ["*"], "timeout": 86_400_000}
    if server.url:
        return {"type": "http", "url": server.url, "headers": server.headers, **common}
    return {"type": "local", "command": server.command, "args": server.args, "env": server.env, **common}


CAPABILITIES = Capabilities(
    "streaming thinking usage model set_model effort instructions endpoint images deny read_only edit allow ask "
    "allowed_tools project_config mcp_servers tools subagents resume token_budget",
    unasked={"read": "reads files in cwd", "search": "searches cwd", "subagent": "starts subagents, which ask"},
    tool_timeout=86_400,
)

AGENT = AgentSpec(
    id="copilot",
    name="Copilot CLI",
    transports={"acp": Transport(Copilot, CAPABILITIES)},
    programs=["copilot"],
    install="npm install -g @github/copilot",
    login="copilot login",
    variables=["COPILOT_*", "GH_TOKEN", "GITHUB_TOKEN", "GH_HOST"],
    project_files=[
        ".copilot",
        *(f".github/{name}" for name in ("copilot", "hooks", "agents", "skills", "extensions", "mcp.json", "lsp.json")),
    ],
    tested="1.0.102",
)
