"""What a thread on Codex's app-server is opened with."""

import asyncio

from msgspec.structs import replace

from ..._driver.driver import Json, Launch
from ..._driver.jsonrpc import JsonRpcDriver
from . import config, subagents, wire
from .login_shell import LoginShell
from .own import OwnConfig
from .rules import CommandRules
from .sandbox import Sandbox
from .workspace import Workspace


class ThreadSetup:
    """Puts the caller's options over Codex's own configuration, which it reads as it is made."""

    def __init__(self, driver: JsonRpcDriver, shell: LoginShell | None) -> None:
        self._driver, self._options, self._shell = driver, driver.options, shell
        self._own = own = OwnConfig(driver.options, driver.setup.env)
        self._rules = CommandRules(driver, own)
        self.workspace = Workspace(driver.options, own)
        self._sandbox = Sandbox(own)
        #: The choices for a turn, widest first.
        self.sandboxes = list(shell.policies) if shell else self._sandbox.for_turn()
        #: `codex exec` reads this variable by itself, but the app-server has to be handed it.
        self.api_key = None if driver.options.endpoint else driver.setup.env.get("CODEX_API_KEY")

    def launch(self) -> Launch:
        setup = self._driver.setup
        flags = config.plugin_config(self._options) | (self._shell.config if self._shell else self._sandbox.profiles())
        flags |= self._rules.hook_config(config.native_command(setup.command), can_ask=True)
        if self._options.project_config:
            flags |= self.workspace.trust(True)
        if self.api_key:
            flags["cli_auth_credentials_store"] = "ephemeral"  # The key must not replace the user's saved login.
        launch = config.launch(setup, self._own, ["app-server", *config.flags(flags)])
        return replace(launch, env={**launch.env, **self._shell.env}, view=self._shell.view) if self._shell else launch

    async def params(self) -> Json:
        """For starting, resuming or forking the thread."""
        options, cwd, request = self._options, str(self._options.cwd), self._driver.request
        found, listed = await asyncio.gather(
            request("config/read", {"cwd": cwd, "includeLayers": True}, wire.ConfigRead),
            request("hooks/list", {"cwds": [cwd]}, wire.HookList),
        )
        settings = (
            config.tool_config(options, self._own) | self.workspace.config | subagents.config(self._driver, self._own)
        )
        own, reads_instructions = found.config, self.workspace.reads_instructions
        layers = [layer.name.type for layer in found.layers or () if not layer.disabled_reason]
        if not options.project_config and "project" in layers:
            # The user has trusted this folder. Codex reads no AGENTS.md once it is told not to.
            settings |= self.workspace.trust(False)
            own, reads_instructions = (await request("config/read", {}, wire.ConfigRead)).config, False
        settings["hooks.state"] = self._rules.hook_states([hook for entry in listed.data for hook in entry.hooks])
        settings["mcp_servers"] = servers = config.asking_servers(own.mcp_servers or {}, options)
        for name, server in options.mcp_servers.items():
            servers[name] = servers.get(name, {}) | config.server_config(name, server) | {"enabled": True}
        if options.endpoint:
            settings |= config.endpoint_config(options.endpoint)
        projects = None if reads_instructions else self.workspace.instructions()
        instructions = "\n\n".join(filter(None, [own.developer_instructions, projects, options.instructions]))
        return {
            "cwd": cwd,
            "model": options.model,
            "modelProvider": settings.get("model_provider"),
            "developerInstructions": instructions or None,
            "approvalPolicy": "untrusted",  # Every command and patch is asked about.
            "approvalsReviewer": "user",
            "sandbox": "read-only",  # With any other here, Codex saves the folder as trusted in the user's config.
            "config": settings,
        }
