"""OpenCode."""

import re
import secrets
from collections.abc import Collection
from functools import cached_property
from pathlib import Path

import msgspec

from .._capabilities import Capabilities, native
from .._events import ToolKind
from .._options import Options
from .._protocols.acp_calls import Call
from .._protocols.driver import Json, Launch
from .._protocols.opencode import OpenCodeDriver
from . import homes
from .spec import AgentSpec, Transport

TOOLS: dict[str, ToolKind] = {
    **dict.fromkeys(("edit", "write", "apply_patch"), "edit"),
    **dict.fromkeys(("glob", "grep", "list"), "search"),
    **dict.fromkeys(("webfetch", "websearch"), "fetch"),
    "read": "read",
    "bash": "shell",
    "task": "subagent",
}
PROVIDER = "endpoint"
CONFIG_FILES = ("config.json", "opencode.json", "opencode.jsonc")


class _Provider(msgspec.Struct):
    id: str
    source: str


class _Providers(msgspec.Struct):
    providers: list[_Provider]


class OpenCode(OpenCodeDriver):
    @cached_property
    def _agent(self) -> str:
        """Rules on an agent beat all others, and no config can add to one whose name it cannot know."""
        return f"tackroom-{secrets.token_hex(4)}"

    def launch(self) -> Launch:
        # OpenCode expands {env:...} and {file:...} anywhere in the text of a config.
        config = re.sub(r"\{(?=env:|file:)", r"\\u007b", msgspec.json.encode(self._config()).decode())
        env = {"OPENCODE_CONFIG_CONTENT": config, "OPENCODE_PERMISSION": None, "OPENCODE_DISABLE_AUTOUPDATE": "1"}
        env |= {"OPENCODE_SERVER_PASSWORD": self.http.password, "OPENCODE_SERVER_USERNAME": None}
        env["OPENCODE_DISABLE_PROJECT_CONFIG"] = None if self.options.project_config else "1"
        env["OPENCODE_ENABLE_QUESTION_TOOL"] = "1" if self.options.on_question else None
        if self.options.endpoint:
            env |= {"OPENCODE_DISABLE_MODELS_FETCH": "1", "OPENCODE_DISABLE_DEFAULT_PLUGINS": "1"}
        if inherited := self.setup.env.get("OPENCODE_CONFIG_CONTENT"):
            env["OPENCODE_CONFIG"] = str(self.write_file("inherited.json", inherited))
        return Launch(
            ["acp", f"--port={self.http.port}", "--hostname=127.0.0.1", "--no-mdns"], env | self._spare_config()
        )

    def _config(self) -> Json:
        options = self.options
        helpers: Json = {name: {"permission": self._rules(None)} for name in ("general",)}
        helpers["explore"] = {"permission": self._rules(["read", "search", "shell", "fetch"])}
        for name, each in options.subagents.items():
            helpers[name] = {"mode": "subagent", "description": each.description, "prompt": each.prompt}
            helpers[name] |= {"permission": self._rules(each.allowed_tools)}
            helpers[name] |= {"model": self._qualified(each.model)} if each.model else {}
        rules = self._rules(None) | {"question": "allow"}
        if options.allowed_tools is None or "subagent" in options.allowed_tools:
            rules["task"] = {"*": "deny"} | dict.fromkeys(helpers, "ask")
        files = [file for name in ("AGENTS.md", "CLAUDE.md") if (file := options.cwd / name).is_file()][:1]
        files += [self.write_file("instructions.md", options.instructions)] if options.instructions else []
        config: Json = {
            "default_agent": self._agent,
            "agent": {self._agent: {"mode": "primary", "permission": rules}, "title": {"disable": True}, **helpers},
            "instructions": [str(file) for file in files],  # Without the project's config it skips AGENTS.md too.
            "experimental": {"continue_loop_on_deny": True, "mcp_timeout": 86_400_000},
        }
        if options.permissions != "allow":
            config["shell"] = self.gated_shell()
        if not options.project_config:
            config |= {"formatter": False, "lsp": False}  # Both run the workspace's own programs after an edit.
        if endpoint := options.endpoint:
            names = [options.model or "default", *(each.model for each in options.subagents.values() if each.model)]
            model = {"reasoning": True, "modalities": {"input": ["text", "image"], "output": ["text"]}}
            model["variants"] = {level: {"reasoningEffort": level} for level in ("low", "medium", "high")}
            access = {"baseURL": f"{endpoint.url}/v1", "apiKey": endpoint.api_key or "none"}
            provider = {"npm": "@ai-sdk/openai-compatible", "options": access, "models": dict.fromkeys(names, model)}
            config |= {"provider": {PROVIDER: provider}, "enabled_providers": [PROVIDER]}
            config |= dict.fromkeys(("model", "small_model"), self._qualified(names[0]))
        return config

    def _rules(self, kinds: Collection[ToolKind] | None) -> Json:
        """The last rule that matches wins. A path outside `cwd` is judged with the tool's own request."""
        limits = [each for each in (kinds, self.options.allowed_tools) if each is not None]
        rules = {"*": "ask" if all("other" in each for each in limits) else "deny"}
        rules |= {f"{_prefix(name)}*": "ask" for name in self.options.mcp_servers if kinds is None or "mcp" in kinds}
        rules |= {name: "ask" if all(kind in each for each in limits) else "deny" for name, kind in TOOLS.items()}
        todo = "allow" if rules["*"] == "ask" else "deny"
        return rules | {"external_directory": "allow", "todowrite": todo, "task": "deny", "question": "deny"}

    def _spare_config(self) -> dict[str, str]:
        """OpenCode adds a `$schema` line to a config file that has none, so it gets a copy of any such file."""
        base = Path(self.setup.env.get("XDG_CONFIG_HOME") or homes.user_home(self.setup.env) / ".config")
        files = {name: file.read_bytes() for name in CONFIG_FILES if (file := base / "opencode" / name).is_file()}
        if all(b"$schema" in content for content in files.values()):
            return {}
        for name, content in files.items():
            self.write_file(f"config/opencode/{name}", content)
        for folder in ("opencode", "."):
            homes.share(base / folder, self.scratch / "config" / folder, files=homes.entries(base / folder))
        return {"XDG_CONFIG_HOME": str(self.scratch / "config")}

    def _qualified(self, model: str) -> str:
        return f"{PROVIDER}/{model}" if self.options.endpoint else model

    async def configure(self) -> None:
        await self.follow()
        await self.set_option("mode", self._agent)  # A continued session comes back with the agent that it had.
        if self.options.endpoint:
            await super().set_model(self._qualified(self.options.model or "default"))
            self.model = self.options.model or "default"
        await super().configure()
        if self.following and not self.options.model and str(self.model).startswith("opencode/"):
            known = await self.http.call("/config/providers", type=_Providers)
            if _Provider("opencode", "custom") in known.providers:
                raise self.failure(f"it would send the prompt to the public model {self.model}", 401)

    def note_settings(self, state: Json) -> None:
        super().note_settings(state)
        self.model = self.model and self.model.removeprefix(self._qualified(""))

    async def set_model(self, model: str) -> None:
        await (self.restart_with(model) if self.options.endpoint else super().set_model(model))

    async def models(self) -> list[str]:
        return [name.removeprefix(self._qualified("")) for name in await super().models()]

    def describe(self, call: Call) -> bool:
        call.identify(call.first_title, TOOLS)
        for server in sorted(self.options.mcp_servers, key=len):
            if call.first_title.startswith(_prefix(server)) and call.first_title not in TOOLS:
                call.from_server(server, call.first_title.removeprefix(_prefix(server)))
        return call.ready.is_set() or call.raw.get("status", "pending") != "pending"


def _prefix(server: str) -> str:
    return re.sub(r"[^\w-]", "_", server, flags=re.ASCII) + "_"


def _refuses(options: Options) -> dict[str, str]:
    return (
        {"cost_budget_usd": "it knows no prices for an endpoint"}
        if options.cost_budget_usd and options.endpoint
        else {}
    )


CAPABILITIES = Capabilities(
    "streaming thinking plan usage model models effort instructions endpoint images deny read_only edit allow ask "
    "allowed_tools project_config mcp_servers tools subagents questions resume fork token_budget",
    set_model=native("on an endpoint, the session is resumed in a new process"),
    cost_budget_usd=native("not on an endpoint"),
    tool_timeout=86_400,
)

AGENT = AgentSpec(
    id="opencode",
    name="OpenCode",
    transports={"acp": Transport(OpenCode, CAPABILITIES, _refuses)},
    programs=["opencode"],
    install="npm install -g opencode-ai",
    login="opencode auth login",
    variables=["OPENCODE_*", "ANTHROPIC_API_KEY", "OPENAI_API_KEY", "OPENROUTER_API_KEY", "GOOGLE_GENERATIVE_AI_*"],
    project_files=[".opencode", "opencode.json", "opencode.jsonc"],
    tested="1.19.5",
)
