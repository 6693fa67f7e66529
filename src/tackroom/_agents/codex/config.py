"""Our options as Codex's configuration, for any of its transports. Keys are dotted paths into `config.toml`."""

from collections.abc import Sequence
from pathlib import Path

import msgspec

from ..._driver.driver import Json
from ..._options import TOOL_SERVER, Endpoint, McpServer, Options

PROVIDER = "tackroom"
TOOL_TIMEOUT = 86400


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
        "features.plugins": False,
        "features.apps": False,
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
    entry["default_tools_approval_mode"] = "approve" if name == TOOL_SERVER else "prompt"
    return entry


def tool_config(options: Options) -> Json:
    """Codex never asks before it searches the web or views an image, so those need a preset that allows them all."""

    def offered(*kinds: str) -> bool:
        return options.allowed_tools is None or not options.allowed_tools.isdisjoint(kinds)

    config: Json = {
        "tools.update_plan.enabled": offered("other"),
        "features.default_mode_request_user_input": options.on_question is not None,
        "suppress_unstable_features_warning": True,
        "features.unbounded_connection_retries": False,
        "features.skill_mcp_dependency_install": False,  # It would add servers to the user's config.
        "features.goals": False,  # A goal starts turns that nobody asked for.
    }
    if not (offered("fetch") and options.permissions == "allow"):
        config["web_search"] = "disabled"
    if not (offered("other") and options.permissions == "allow"):
        config["features.image_generation"] = False
    if not (offered("read") and options.permissions in ("allow", "edit")):
        config["features.view_image"] = False
    if not offered("read", "search", "shell"):
        config["features.shell_tool"] = False
    if not offered("subagent"):
        config |= {"agents.enabled": False, "features.multi_agent": False, "features.multi_agent_v2": False}
    return config


def toml(value: object) -> str:
    """One value, on one line."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{toml(key)} = {toml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(toml, value)) + "]"
    return msgspec.json.encode(value).decode().replace("\x7f", "\\u007f")


def flags(config: Json) -> list[str]:
    """The same as arguments, which anyone on the machine can read."""
    return [word for key, value in config.items() for word in ("-c", f"{key}={toml(value)}")]
