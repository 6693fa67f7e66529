"""OpenCode."""

import re
import secrets
from functools import cached_property

import msgspec

from ..._acp.calls import Call
from ..._capabilities import Capabilities, native
from ..._driver.driver import Json, Launch
from ..._driver.spec import AgentSpec, Transport
from ..._options import Options
from .config import TOOLS, config, qualified, spare_users_config, tool_prefix
from .driver import OpenCodeDriver
from .kit import KIT


class _Provider(msgspec.Struct):
    id: str
    source: str


class _Known(msgspec.Struct):
    """The little that we read of OpenCode's providers and of its config."""

    providers: list[_Provider] = []
    default: dict[str, str] = {}
    model: str | None = None


class OpenCode(OpenCodeDriver):
    @cached_property
    def _agent(self) -> str:
        """Rules on an agent beat all others, and no config can add to one whose name it cannot know."""
        return f"tackroom-{secrets.token_hex(4)}"

    def launch(self) -> Launch:
        settings = config(self, self._agent)
        if self.options.permissions != "allow":
            settings["shell"] = self.gated_shell()
        # OpenCode expands {env:...} and {file:...} anywhere in the text of a config.
        text = re.sub(r"\{(?=env:|file:)", r"\\u007b", msgspec.json.encode(settings).decode())
        env = {"OPENCODE_CONFIG_CONTENT": text, "OPENCODE_PERMISSION": None, "OPENCODE_DISABLE_AUTOUPDATE": "1"}
        env |= {"OPENCODE_SERVER_PASSWORD": self.http.password, "OPENCODE_SERVER_USERNAME": None}
        env["OPENCODE_DISABLE_PROJECT_CONFIG"] = None if self.options.project_config else "1"
        env["OPENCODE_ENABLE_QUESTION_TOOL"] = "1" if self.options.on_question else None
        if self.options.endpoint:
            env |= {"OPENCODE_DISABLE_MODELS_FETCH": "1", "OPENCODE_DISABLE_DEFAULT_PLUGINS": "1"}
            # No other provider is enabled, and reading the catalogue of their models is half of its start.
            env["OPENCODE_MODELS_PATH"] = str(self.write_file("models.json", "{}"))
        if inherited := self.setup.env.get("OPENCODE_CONFIG_CONTENT"):
            env["OPENCODE_CONFIG"] = str(self.write_file("inherited.json", inherited))
        args = ["acp", f"--port={self.http.port}", "--hostname=127.0.0.1", "--no-mdns"]
        return Launch(args, env | spare_users_config(self))

    async def configure(self) -> None:
        await self.follow()
        await self.set_option("mode", self._agent)  # A continued session comes back with the agent that it had.
        if self.options.endpoint:
            await super().set_model(qualified(self.options.model or "default", self.options))
            self.model = self.options.model or "default"
        elif self.following and not self.options.model and str(self.model).startswith("opencode/"):
            await self._avoid_public_model()
        await super().configure()

    async def _avoid_public_model(self) -> None:
        """It prefers its vendor's free model, which needs no login, even to the providers that it has one for."""
        known, public = await self.http.call("/config/providers", type=_Known), _Provider("opencode", "custom")
        if public not in known.providers or (await self.http.call("/config", type=_Known)).model == self.model:
            return
        if not (other := next((each.id for each in known.providers if each != public), None)):
            raise self.failure(f"it would send the prompt to the public model {self.model}", 401)
        await self.set_model(f"{other}/{known.default[other]}")

    def note_settings(self, state: Json) -> None:
        super().note_settings(state)
        self.model = self.model and self.model.removeprefix(qualified("", self.options))

    async def set_model(self, model: str) -> None:
        await (self.restart_with(model) if self.options.endpoint else super().set_model(model))

    async def models(self) -> list[str]:
        return [name.removeprefix(qualified("", self.options)) for name in await super().models()]

    def describe(self, call: Call) -> bool:
        call.identify(call.first_title, TOOLS)
        for server in sorted(self.options.mcp_servers, key=len):
            if call.first_title.startswith(tool_prefix(server)) and call.first_title not in TOOLS:
                call.from_server(server, call.first_title.removeprefix(tool_prefix(server)))
        return call.ready.is_set() or call.status not in ("", "pending")


def _refuses(options: Options) -> dict[str, str]:
    return (
        {"cost_budget_usd": "it knows no prices for an endpoint"}
        if options.cost_budget_usd and options.endpoint
        else {}
    )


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
    mcp_servers=native(),
    tools=native(),
    subagents=native(),
    questions=native(),
    resume=native(),
    fork=native(),
    token_budget=native(),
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
    kit=KIT,
    tested="1.19.5",
)
