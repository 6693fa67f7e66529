"""GitHub Copilot CLI."""

from ..._acp.calls import Call
from ..._capabilities import Capabilities, native, unsupported
from ..._driver.driver import Json, Launch
from ..._driver.launchers import behind_launcher
from ..._driver.spec import AgentSpec, Transport
from ..._options import McpServer
from .driver import CopilotDriver
from .home import TOOLS, refuses, stand_in
from .kit import KIT


class Copilot(CopilotDriver):
    def launch(self) -> Launch:
        options, inherited = self.options, self.setup.env
        args = ["--acp", "--disallow-temp-dir"]
        env = {"COPILOT_HOME": str(stand_in(self)), "COPILOT_ALLOW_ALL": None, "COPILOT_ASSISTED_APPROVAL": None}
        if endpoint := options.endpoint:
            env |= {name: None for name in inherited if name.startswith("COPILOT_PROVIDER_")}
            env |= {"COPILOT_PROVIDER_BASE_URL": f"{endpoint.url}/v1", "COPILOT_PROVIDER_API_KEY": endpoint.api_key}
            env |= {"COPILOT_OFFLINE": "true", "COPILOT_MODEL": options.model or "default"}
        args += [f"--model={options.model}"] if options.model else []
        args += [f"--reasoning-effort={options.effort}"] if options.effort else []
        if (kinds := options.allowed_tools) is not None:
            args += ["--available-tools", "mcp:*", *(name for name, kind in TOOLS.items() if kind in kinds)]
        if servers := {name: _server(server) for name, server in options.mcp_servers.items()}:
            args.append(f"--additional-mcp-config=@{self.write_file('mcp.json', {'mcpServers': servers})}")
        if text := options.instructions:
            self.write_file("more/.github/instructions/tackroom.instructions.md", f'---\napplyTo: "**"\n---\n{text}')
            folders = [str(self.scratch / "more"), inherited.get("COPILOT_CUSTOM_INSTRUCTIONS_DIRS")]
            env["COPILOT_CUSTOM_INSTRUCTIONS_DIRS"] = ",".join(filter(None, folders))
        program = behind_launcher(self.setup.command, "@github/copilot/npm-loader.js", "@github/copilot-*/copilot")
        return Launch(args, env, program)

    def servers(self) -> dict[str, McpServer]:
        return {}  # 1.0.102 drops the stdio ones, and takes no time limit for the others.

    async def configure(self) -> None:
        if self.options.model:
            await self.set_model(self.options.model)  # A resumed session comes back with the model that it had.

    async def set_model(self, model: str) -> None:
        await self.set_option("model", model)  # On a custom provider this option works without being listed.
        self.model = model

    def describe(self, call: Call) -> bool:
        if start := self.started.pop(call.id, None):
            call.tool, call.parent_id = start["toolName"], start.get("parentToolCallId")
            if "mcpServerName" in start:
                call.from_server(start["mcpServerName"], start["mcpToolName"])
        if call.kind != "mcp" and call.tool:
            call.title = call.first_title  # A request's title does not name the file.
            call.identify(call.tool, TOOLS)
        return True


def _server(server: McpServer) -> Json:
    common = {"tools": ["*"], "timeout": 86_400_000}
    if server.url:
        return {"type": "http", "url": server.url, "headers": server.headers, **common}
    return {"type": "local", "command": server.command, "args": server.args, "env": server.env, **common}


CAPABILITIES = Capabilities(
    streaming=native(),
    thinking=native(),
    usage=native(),
    model=native(),
    set_model=native(),
    effort=native(),
    instructions=native(),
    endpoint=native(),
    images=native(),
    read_only=native(),
    edit=native(),
    allow=native(),
    ask=native(),
    allowed_tools=native(),
    mcp_servers=native(),
    tools=native(),
    subagents=native(),
    resume=native(),
    token_budget=native(),
    deny=native("every policy runs it on a private copy of its `config.json`, which without a keychain has its token"),
    project_config=native("it does not start where there is a `.github/hooks`, unless `project_config=True`"),
    plan=unsupported("the to-do list that it sends is empty"),
    models=unsupported("it lists none on an endpoint, which is all that we can test"),
    unasked={"read": "reads files in cwd", "search": "searches cwd", "subagent": "starts subagents, which do ask"},
    tool_timeout=86_400,
)

AGENT = AgentSpec(
    id="copilot",
    name="Copilot CLI",
    transports={"acp": Transport(Copilot, CAPABILITIES, refuses)},
    programs=["copilot"],
    install="npm install -g @github/copilot",
    login="copilot login",
    variables=["COPILOT_*", "GH_TOKEN", "GITHUB_TOKEN", "GH_HOST"],
    project_files=[
        ".copilot",
        *(f".github/{name}" for name in ("copilot", "hooks", "agents", "skills", "extensions", "mcp.json", "lsp.json")),
    ],
    kit=KIT,
    tested="1.0.102",
)
