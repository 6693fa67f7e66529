"""OpenAI's Codex."""

from .._capabilities import Capabilities
from .._protocols import codex_config
from .._protocols.codex import CodexDriver
from .._protocols.driver import Json, Launch
from .spec import AgentSpec, Transport


class Codex(CodexDriver):
    def launch(self) -> Launch:
        # Plug-ins are fetched at the start, before any thread's settings apply.
        offline = ["--disable=plugins", "--disable=apps"] if self.options.endpoint else []
        return Launch(["app-server", *offline], command=codex_config.native_command(self.setup.command))

    async def thread_settings(self) -> Json:
        options = self.options
        config: Json = {"features.unbounded_connection_retries": False}
        config["mcp_servers"] = {n: codex_config.server_config(n, s) for n, s in options.mcp_servers.items()}
        if options.endpoint:
            config |= codex_config.endpoint_config(options.endpoint)
        return {
            "cwd": str(options.cwd),
            "model": options.model,
            "modelProvider": config.get("model_provider"),
            "developerInstructions": options.instructions,
            "approvalPolicy": "untrusted",
            "approvalsReviewer": "user",
            "sandbox": "read-only",
            "config": config,
        }

    def turn_settings(self, schema: Json | None) -> Json:
        return {"effort": self.options.effort, "summary": "auto", "sandboxPolicy": {"type": "dangerFullAccess"}}

    async def logged_in(self) -> bool | None:
        if self.options.endpoint:
            return True
        await self.greet()
        state = await self.request("account/read", {})
        return bool(state["account"] or not state["requiresOpenaiAuth"])


def _bundled() -> str | None:
    try:
        from codex_cli_bin import bundled_codex_path

        return str(bundled_codex_path())
    except (ImportError, FileNotFoundError):
        return None


CAPABILITIES = Capabilities(
    "streaming thinking plan usage model set_model models effort instructions endpoint images deny read_only edit allow"
    " ask project_config mcp_servers tools questions resume fork steer token_budget",
    tool_timeout=codex_config.TOOL_TIMEOUT,
)

AGENT = AgentSpec(
    id="codex",
    name="Codex",
    transports={
        "app-server": Transport(Codex, CAPABILITIES),
    },
    programs=["codex"],
    bundled=_bundled,
    install="npm install -g @openai/codex",
    login="codex login",
    variables=["CODEX_*", "OPENAI_*"],
    project_files=[".codex", ".agents"],
    tested="0.177.3",
)
