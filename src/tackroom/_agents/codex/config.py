"""Our options as Codex's configuration, for any of its transports. Keys are dotted paths into `config.toml`."""

import re
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from ..._driver import variables
from ..._driver.driver import Json, Launch, Setup
from ..._driver.settings_files import toml
from ..._errors import Unsupported
from ..._options import LONGEST_TOOL_RESULT, TOOL_SERVER, Endpoint, McpServer, Options
from .failures import RETRY_LOG
from .own import OwnConfig, Server

PROVIDER = "tackroom"
TOOL_TIMEOUT = 86400
DIFFERENCES = {
    "tools.*_goal": "a goal starts turns that the caller did not ask for, and that no policy or budget would see",
    "tools.update_plan": "the `Plan` events come from this tool, which Codex leaves out by default",
}


def native_command(command: Sequence[str]) -> Sequence[str]:
    """The binary behind npm's launcher, which costs a start of Node and adds nothing that we need."""
    script = Path(command[-1]).resolve()
    if script.name != "codex.js":
        return command
    package = script.parents[1]
    for folder in (package / "node_modules/@openai", package.parent):
        found = [path for name in ("codex", "codex.exe") for path in folder.glob(f"codex-*/vendor/*/bin/{name}")]
        if len(found) == 1:
            return [str(found[0])]
    return command


def launch(setup: Setup, own: OwnConfig, args: Sequence[str], secrets: Mapping[str, str] | None = None) -> Launch:
    env = {**(secrets or {}), "RUST_LOG": f"{setup.env.get('RUST_LOG', 'error')},{RETRY_LOG}"}
    seen = {**setup.env, **own.dotenv}
    if any(seen.get(name) for name in variables.PROXIES):
        env |= variables.direct_loopback(seen)
        if setup.options.tools and not re.search(r"127\.0\.0\.[01]|\*", own.dotenv.get("NO_PROXY", "*")):
            problem = f"NO_PROXY in {own.home / '.env'} would send the calls of `tools` to the proxy"
            raise Unsupported(f"{problem}. Add {variables.LOOPBACK} to it.", options=["tools"])
    return Launch(args, env, native_command(setup.command), list(own.variables()))


def allows_all(options: Options) -> bool:
    return options.permissions == "allow" and options.allowed_tools is None and not options.sandbox


def endpoint_config(endpoint: Endpoint, key_variable: str | None = None) -> Json:
    """A provider of our own: the built-in one would first try a WebSocket, for seconds.

    The key is part of the result, unless `key_variable` names the variable that will hold it.
    """
    provider: Json = {"name": PROVIDER, "base_url": f"{endpoint.url}/v1", "wire_api": "responses"}
    provider["request_max_retries"] = 0  # These retries are silent. Those of the stream remain, and are reported.
    if endpoint.api_key:
        provider |= {"env_key": key_variable} if key_variable else {"experimental_bearer_token": endpoint.api_key}
    return {
        "model_provider": PROVIDER,
        f"model_providers.{PROVIDER}": provider,
        "analytics.enabled": False,
    }


def server_config(name: str, server: McpServer) -> Json:
    if server.url:
        entry: Json = {"url": server.url, "http_headers": server.headers}
    else:
        entry = {"command": server.command, "args": server.args, "env": server.env}
    entry["omit_tools_from"] = ["deferred", "code_mode"]  # Else the model has to search for them.
    entry["required"] = True  # Else the first turn does not wait for it to start.
    if name == TOOL_SERVER:
        entry |= {"tool_timeout_sec": TOOL_TIMEOUT, "supports_parallel_tool_calls": True}
    elif server.timeout:
        entry["tool_timeout_sec"] = server.timeout
    entry["default_tools_approval_mode"] = "approve" if name == TOOL_SERVER else "prompt"
    return entry


def asking_servers(servers: Mapping[str, Server], options: Options) -> Json:
    """Overrides that take the standing approvals off the MCP servers in Codex's own configuration."""
    enabled = options.allowed_tools is None or "mcp" in options.allowed_tools
    return {
        name: {
            "default_tools_approval_mode": "prompt",
            "tools": {tool: {"approval_mode": "prompt"} for tool in server.tools or ()},
            **({} if enabled else {"enabled": False}),
        }
        for name, server in servers.items()
    }


def plugin_config(options: Options) -> Json:
    """The tools of plug-ins and apps have approval settings of their own, which we cannot list."""
    return {} if allows_all(options) and not options.endpoint else {"features.plugins": False, "features.apps": False}


def tool_config(options: Options, own: OwnConfig) -> Json:
    """Codex never asks before it searches the web or views an image, so those need a preset that allows them all."""

    def offered(*kinds: str) -> bool:
        return options.allowed_tools is None or not options.allowed_tools.isdisjoint(kinds)

    unasked = options.permissions == "allow" and not options.sandbox
    config: Json = {
        "tools.update_plan.enabled": offered("other"),
        "features.default_mode_request_user_input": options.on_question is not None,
        "suppress_unstable_features_warning": True,
        "features.unbounded_connection_retries": False,
        "features.skill_mcp_dependency_install": False,  # It would add servers to the user's config.
        "features.goals": False,  # A goal starts turns that nobody asked for.
    }
    if not any(each.model_reasoning_summary for each in own.settings):
        config["model_reasoning_summary"] = "auto"  # Else the newer models show none of their reasoning.
    if not any("omit_skill_descriptions" in each.features for each in own.settings):
        config["features.omit_skill_descriptions"] = False  # Else 0.177 tells the model only the skills' names.
    if all(each.mcp_optional_startup_grace_ms is None for each in own.settings):
        config["mcp_optional_startup_grace_ms"] = 0  # Else a turn goes without a server that takes a second to start.
    if options.tools:
        config["tool_output_token_limit"] = 2 * LONGEST_TOOL_RESULT  # It counts four bytes of JSON as a token.
    if not (offered("fetch") and unasked):
        config["web_search"] = "disabled"
    if not (offered("other") and unasked):
        config["features.image_generation"] = False
    if not (offered("read") and unasked):
        config["features.view_image"] = False
    if not offered("read", "search", "shell"):
        config["features.shell_tool"] = False
    if not offered("subagent"):
        config |= {"agents.enabled": False, "features.multi_agent": False, "features.multi_agent_v2": False}
    return config


def refuses(options: Options) -> dict[str, str]:
    if any(server.sse for server in options.mcp_servers.values()):
        return {"mcp_servers": "it takes no server over SSE"}
    if options.sandbox and sys.platform != "linux":
        return {"sandbox": "it has no setting for its shell, and only on Linux can it be shown another"}
    return {}


def flags(config: Json) -> list[str]:
    """The same as arguments, which anyone on the machine can read."""
    return [word for key, value in config.items() for word in ("-c", f"{key}={toml(value)}")]
