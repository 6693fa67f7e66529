"""Copilot's folder for one session: the user's, without the standing approvals that no flag switches off."""

import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec

from ..._driver import homes
from ..._driver.driver import Driver, Json
from ..._events import ToolKind
from ..._options import Options, Subagent
from .hooks import Narrowing

TOOLS: dict[str, ToolKind] = {
    **dict.fromkeys(("create", "edit", "apply_patch"), "edit"),
    **dict.fromkeys(("bash", "read_bash", "stop_bash", "list_bash", "powershell"), "shell"),
    **dict.fromkeys(("grep", "rg", "glob"), "search"),
    **dict.fromkeys(("web_fetch", "web_search"), "fetch"),
    **dict.fromkeys(("task", "read_agent", "list_agents", "write_agent"), "subagent"),
    **dict.fromkeys(("sql", "skill"), "other"),
    "view": "read",
}
#: Standing approvals, as files and as settings.
_APPROVALS = {"permissions-config.json", "trustedFolders", "trusted_folders", "allowedUrls", "allowed_urls"}
#: Where `config.json` has the login on a machine with no keychain.
_TOKENS = ("authTokens", "copilotTokens", "copilot_tokens")


class Home:
    """The stand-in. `config.json` is a copy, since Copilot would put one in the place of a link as it starts."""

    def __init__(self, driver: Driver) -> None:
        env = driver.setup.env
        self._driver = driver
        self._real = Path(env.get("COPILOT_HOME") or homes.user_home(env) / ".copilot")
        self.path = driver.scratch / "home"
        self.settings = homes.read_settings(self._real / "settings.json")
        self._config = homes.read_settings(self._real / "config.json")

    def build(self, disabled_agents: Sequence[str], project_agents: Mapping[str, str]) -> None:
        """`project_agents` has the text, by name, of agents that are to take the place of the project's."""
        options, write = self._driver.options, self._driver.write_file
        hidden = set(_APPROVALS)
        if self.settings.get("disableAllHooks"):  # Over ACP, 1.0.102 applies this to some hooks only.
            hidden |= {"hooks", "disableAllHooks"}
        if options.sandbox:
            hidden.add("sandbox")  # Our shell cannot work inside its own sandbox.
        if options.endpoint:
            hidden.update(_TOKENS)  # It runs offline.
        settings, config = (
            {key: value for key, value in each.items() if key not in hidden} for each in (self.settings, self._config)
        )
        if _may_refuse(options):
            narrowing = Narrowing(self._driver)
            settings, config = narrowing.of_settings(settings), narrowing.of_plugins(narrowing.of_settings(config))
            if "hooks" not in hidden:
                narrowing.of_folder(self._real / "hooks", "home/hooks", "**/*.json")
        if options.project_config:
            config["trustedFolders"] = [str(options.cwd)]
        if disabled_agents:
            subagents = settings.get("subagents") or {}
            disabled = [*subagents.get("disabledSubagents", []), *disabled_agents]
            settings["subagents"] = subagents | {"disabledSubagents": disabled}
        write("home/settings.json", settings)
        write("home/config.json", config)
        for name, subagent in options.subagents.items():
            write(f"home/agents/{name}.agent.md", _subagent_file(name, subagent))
        for name, text in project_agents.items():
            if name not in options.subagents and not (self._real / "agents" / f"{name}.agent.md").exists():
                write(f"home/agents/{name}.agent.md", text)
        homes.share(self._real / "agents", self.path / "agents", files=homes.entries(self._real / "agents"))
        homes.share(self._real, self.path, folders=["session-state"], files=homes.entries(self._real, without=hidden))

    def keep_login(self) -> None:
        """Take a token that Copilot has renewed to the user's own file, unless that has a newer login."""
        renewed = _tokens(homes.read_settings(self.path / "config.json"))
        if not renewed or renewed == _tokens(self._config):
            return
        file = (self._real / "config.json").resolve()
        current = homes.read_settings(file)
        if _tokens(current) == _tokens(self._config):
            with tempfile.NamedTemporaryFile(dir=file.parent, delete=False) as new:
                new.write(msgspec.json.format(msgspec.json.encode(current | renewed)))
            os.replace(new.name, file)
            self._config |= renewed


def _may_refuse(options: Options) -> bool:
    limits = [options.sandbox, options.max_tool_calls, *(each.disabled_tools for each in options.mcp_servers.values())]
    return options.permissions != "allow" or any(limits)


def _tokens(config: Json) -> Json:
    return {key: config[key] for key in _TOKENS if config.get(key)}


def _subagent_file(name: str, subagent: Subagent) -> str:
    head: Json = {"name": name, "description": subagent.description}
    if subagent.model:
        head["model"] = subagent.model
    if subagent.allowed_tools is not None:
        head["tools"] = [tool for tool, kind in TOOLS.items() if kind in subagent.allowed_tools]
    return agent_file(head, subagent.prompt)


def agent_file(head: Json, prompt: str) -> str:
    fields = "".join(f"{key}: {msgspec.json.encode(value).decode()}\n" for key, value in head.items())
    return f"---\n{fields}---\n{prompt}\n"
