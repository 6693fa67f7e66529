"""OpenAI's Codex."""

import asyncio

from ..._capabilities import Capabilities, emulated, native, unsupported
from ..._driver import instruction_files
from ..._driver.driver import Json, Launch
from ..._driver.spec import AgentSpec, Transport
from ..._options import Options
from . import config as codex_config
from . import exec as codex_exec
from . import failures as codex_failures
from . import schema as codex_schema
from . import standing as codex_standing
from .driver import CodexDriver
from .kit import KIT


class Codex(CodexDriver):
    def launch(self) -> Launch:
        # The tools of plug-ins and apps have approval settings of their own, which we cannot list.
        config = {"features.plugins": False, "features.apps": False, **codex_standing.hook_config()}
        if self.options.project_config:
            config["projects"] = self._trust("trusted")
        if self.api_key:
            config["cli_auth_credentials_store"] = "ephemeral"  # The key must not replace the user's saved login.
        command = codex_config.native_command(self.setup.command)
        log = f"{self.setup.env.get('RUST_LOG', 'error')},{codex_failures.RETRY_LOG}"
        return Launch(["app-server", *codex_config.flags(config)], {"RUST_LOG": log}, command)

    async def thread_settings(self) -> Json:
        options, cwd = self.options, str(self.options.cwd)
        found, listed = await asyncio.gather(
            self.request("config/read", {"cwd": cwd, "includeLayers": True}),
            self.request("hooks/list", {"cwds": [cwd]}),
        )
        own, project_notes = found["config"], None
        layers = [layer for layer in found["layers"] if not layer.get("disabledReason")]
        config = codex_config.tool_config(options) | self._subagents()
        if not options.project_config and any(layer["name"]["type"] == "project" for layer in layers):
            # The user has trusted this folder. Codex reads no AGENTS.md once it is told not to.
            config["projects"] = self._trust("untrusted")
            layers = [layer for layer in layers if layer["name"]["type"] != "project"]
            project_notes = instruction_files.read(options.cwd, ["AGENTS.md", "AGENTS.override.md"])
            own = (await self.request("config/read", {}))["config"]
        hooks = [hook for entry in listed["data"] for hook in entry["hooks"]]
        marking = options.permissions != "allow" or options.allowed_tools is not None
        marking = marking and codex_standing.needs_hook(layers, hooks)
        config["hooks.state"] = codex_standing.hook_states(hooks, marking, bool(options.project_config))
        keep_own = options.allowed_tools is None or "mcp" in options.allowed_tools
        servers = {name: codex_config.server_config(name, server) for name, server in options.mcp_servers.items()}
        config["mcp_servers"] = codex_standing.asking_servers(own.get("mcp_servers") or {}, keep_own)
        for name, server in servers.items():
            config["mcp_servers"][name] = config["mcp_servers"].get(name, {}) | server | {"enabled": True}
        if options.endpoint:
            config |= codex_config.endpoint_config(options.endpoint)
        instructions = own.get("developer_instructions"), project_notes, options.instructions
        return {
            "cwd": cwd,
            "model": options.model,
            "modelProvider": config.get("model_provider"),
            "developerInstructions": "\n\n".join(filter(None, instructions)) or None,
            "approvalPolicy": "untrusted",  # Every command and patch is asked about.
            "approvalsReviewer": "user",
            "sandbox": "read-only",  # With any other here, Codex saves the folder as trusted in the user's config.
            "config": config,
        }

    def turn_settings(self, schema: Json | None) -> Json:
        # The policy has seen whatever runs, and in a sandbox some of what it allows would fail.
        settings = {"effort": self.options.effort, "summary": "auto", "sandboxPolicy": {"type": "dangerFullAccess"}}
        return settings | {"outputSchema": schema and codex_schema.strict(schema)}

    def _trust(self, level: str) -> Json:
        folders = instruction_files.repository_folders(self.options.cwd)
        return {str(path): {"trust_level": level} for folder in folders for path in (folder, folder.resolve())}

    def _subagents(self) -> Json:
        roles = {}
        for number, (name, subagent) in enumerate(self.options.subagents.items()):
            settings = {"developer_instructions": subagent.prompt, "model": subagent.model}
            text = "".join(f"{key} = {codex_config.toml(value)}\n" for key, value in settings.items() if value)
            file = self.write_file(f"subagent-{number}.toml", text)
            roles[name] = {"description": subagent.description, "config_file": str(file)}
        return {f"agents.{name}": role for name, role in roles.items()}


def _refuses(options: Options) -> dict[str, str]:
    if any(subagent.allowed_tools is not None for subagent in options.subagents.values()):
        return {"subagents": "a subagent cannot have `allowed_tools` of its own"}
    return {}


def _bundled() -> str | None:
    try:
        from codex_cli_bin import bundled_codex_path  # type: ignore[import-untyped]

        return str(bundled_codex_path())
    except (ImportError, FileNotFoundError):
        return None


CAPABILITIES = Capabilities(
    streaming=native(),
    thinking=native(),
    plan=native(),
    usage=native(),
    model=native(),
    set_model=native(),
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
    project_config=native(),
    mcp_servers=native(),
    tools=native(),
    questions=native(),
    resume=native(),
    fork=native(),
    steer=native(),
    token_budget=native(),
    allowed_tools=emulated("one tool reads and runs commands, so a call of a kind that is not listed is refused"),
    output=native("where the schema fits OpenAI's strict mode; any other goes in the prompt"),
    subagents=native("without `allowed_tools` of their own"),
    cost_budget_usd=unsupported("it reports no cost"),
    unasked={"subagent": "starts subagents, whose own tool calls are asked about"},
    tool_timeout=codex_config.TOOL_TIMEOUT,
)

AGENT = AgentSpec(
    id="codex",
    name="Codex",
    transports={
        "app-server": Transport(Codex, CAPABILITIES, _refuses),
        "exec": codex_exec.TRANSPORT,
    },
    programs=["codex"],
    bundled=_bundled,
    install="npm install -g @openai/codex",
    login="codex login",
    variables=["CODEX_*", "OPENAI_*"],
    project_files=[".codex", ".agents"],
    kit=KIT,
    tested="0.177.3",
)
