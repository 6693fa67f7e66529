"""Factory's Droid, over its own JSON-RPC. Its ACP mode wants a Factory account even for a model of one's own."""

import re
from collections.abc import Iterator
from pathlib import Path

import msgspec

from ..._capabilities import Capabilities, emulated, native, unsupported
from ..._driver.driver import Json, Launch
from ..._driver.spec import AgentSpec, Transport
from ..._errors import AgentExited
from ..._options import Endpoint, McpServer, Options
from .driver import DroidDriver
from .kit import KIT

EFFORTS = ("none", "off", "minimal", "low", "medium", "high", "xhigh", "max", "dynamic")
TOOL_TIMEOUT = 86400
#: Its id for the endpoint's model. It does not vary with the model's name, so that a session can be resumed.
ENDPOINT_MODEL = "custom:tackroom"

_QUIET = {"FACTORY_DROID_AUTO_UPDATE_ENABLED": "false", "FACTORY_DISABLE_SETTINGS_PERSISTENCE": "true"}
# Settings may have comments, so they are searched and not parsed. An escape could spell any key.
_RUNS_CODE = re.compile(rb'"(hooks|enabledPlugins|env|customModels|mcp|mcpServers)"|\\u')


class Droid(DroidDriver):
    async def open(self) -> None:
        self._hooks = await self.gate.start(self.scratch / "gate")
        if self.options.endpoint:
            self.model = self.model or "default"
        await super().open()

    def launch(self) -> Launch:
        options = self.options
        settings: Json = {"hooks": self._hooks, "blockOnMcpLoad": bool(options.mcp_servers)}
        settings["mcp"] = {"mcpServers": {name: _server(server) for name, server in options.mcp_servers.items()}}
        if options.endpoint:
            model = _custom_model(options.endpoint, str(self.model), options.effort)
            settings |= {"customModels": [model], "cloudSessionSync": False}
        args = ["--settings", str(self.write_file("settings.json", settings)), "exec"]
        args += ["--input-format", "stream-jsonrpc", "--output-format", "stream-jsonrpc"]
        if options.instructions:
            args += ["--append-system-prompt-file", str(self.write_file("instructions.md", options.instructions))]
        return Launch(args, _QUIET)

    def session_settings(self) -> Json:
        model = ENDPOINT_MODEL if self.options.endpoint else self.options.model
        return {key: value for key, value in (("modelId", model), ("reasoningEffort", self.options.effort)) if value}

    async def models(self) -> list[str]:
        return [str(self.model)] if self.options.endpoint else await super().models()

    async def set_model(self, model: str) -> None:
        if self.options.endpoint:
            # It reads its custom models once. The session resumes the conversation in a new process.
            self.abandon(AgentExited("Droid was ended to change its model."))
        else:
            await super().set_model(model)

    async def logged_in(self) -> bool | None:
        if self.options.endpoint:
            return True
        report = msgspec.json.decode((await self.capture(Launch(["doctor", "--auth", "--json"], _QUIET))).stdout)
        check = next(each for each in report["results"] if each["id"] == "auth.verify")
        return True if check["status"] == "pass" else False if "not logged in" in check["detail"] else None


def _server(server: McpServer) -> Json:
    timeout = TOOL_TIMEOUT * 1000
    if server.url:
        return {"type": "http", "url": server.url, "headers": server.headers, "timeout": timeout}
    return {"type": "stdio", "command": server.command, "args": server.args, "env": server.env, "timeout": timeout}


def _custom_model(endpoint: Endpoint, model: str, effort: str | None) -> Json:
    described = {
        "id": ENDPOINT_MODEL,
        "model": model,
        "displayName": model,
        "provider": "generic-chat-completion-api",
        "baseUrl": f"{endpoint.url}/v1",
        "apiKey": endpoint.api_key or "none",
        "noImageSupport": False,
    }
    return described | ({"reasoningEffort": effort} if effort else {})


def _project_code(options: Options) -> Iterator[Path]:
    """The workspace's files that would run commands or send the conversation elsewhere."""
    homes = {Path.home().resolve(), Path(options.env.get("HOME") or Path.home()).resolve()}
    cwd = options.cwd.resolve()
    for folder in (cwd, *cwd.parents):
        if folder not in homes:
            for name in ("mcp.json", "hooks.json", "hooks/hooks.json", "settings.json", "settings.local.json"):
                file = folder / ".factory" / name
                if file.is_file() and (not name.startswith("settings") or _RUNS_CODE.search(file.read_bytes())):
                    yield file
        if (folder / ".git").exists():
            break


def _refuses(options: Options) -> dict[str, str]:
    refused = {}
    if options.effort and options.effort not in EFFORTS:
        refused["effort"] = f"it takes {', '.join(EFFORTS)}"
    if not options.project_config and (file := next(_project_code(options), None)):
        refused["project_config"] = f"it cannot be kept from obeying {file}: pass project_config=True"
    return refused


_GATE = emulated("a hook of ours stops every tool call")

CAPABILITIES = Capabilities(
    streaming=native(),
    thinking=native(),
    plan=native(),
    model=native(),
    models=native(),
    effort=native(),
    instructions=native(),
    images=native(),
    allowed_tools=native(),
    mcp_servers=native(),
    tools=native(),
    questions=native(),
    fork=native(),
    steer=native(),
    token_budget=native(),
    usage=native("a session's first turn includes the call that gives it a title"),
    set_model=native("with `endpoint`, it starts again and resumes"),
    endpoint=native("OpenAI chat completions"),
    deny=_GATE,
    read_only=_GATE,
    edit=_GATE,
    allow=_GATE,
    ask=_GATE,
    project_config=emulated("it has no switch, so a workspace with hooks or MCP servers is refused"),
    resume=native("in the same `cwd`"),
    cost_budget_usd=unsupported("it reports no cost"),
    tool_timeout=TOOL_TIMEOUT,
)

AGENT = AgentSpec(
    id="droid",
    name="Droid",
    programs=["droid"],
    transports={"rpc": Transport(Droid, CAPABILITIES, _refuses)},
    install="npm install -g droid",
    login="droid",
    variables=["FACTORY_*"],
    project_files=[".factory", ".agent", ".agents"],
    kit=KIT,
    tested="0.215.0",
)
