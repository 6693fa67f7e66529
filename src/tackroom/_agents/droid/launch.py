"""Droid's command line and settings for a session's options."""

from collections.abc import Callable
from fnmatch import fnmatchcase
from pathlib import Path

from ..._driver import variables
from ..._driver.driver import Json, Launch, Setup
from ..._options import Endpoint, McpServer
from ..._permissions import unwrap
from .config import UserConfig

TOOL_TIMEOUT = 86400
#: Its id for the endpoint's model. It does not vary with the model's name, so that a session can be resumed.
ENDPOINT_MODEL = "custom:tackroom"

_QUIET = {"FACTORY_DROID_AUTO_UPDATE_ENABLED": "false", "FACTORY_DISABLE_SETTINGS_PERSISTENCE": "true"}
LOGIN_PROBE = Launch(["doctor", "--auth", "--json"], _QUIET)


def session(
    setup: Setup, user: UserConfig, more: Json, told: str, write_file: Callable[[str, str | Json], Path]
) -> Launch:
    """`more` joins the user's and the workspace's settings, and `told` the caller's instructions."""
    options = setup.options
    servers = {name: _server(server) for name, server in options.mcp_servers.items()}
    settings: Json = {"blockOnMcpLoad": True, "mcp": {"mcpServers": servers}, **more}
    otherwise = unwrap(options.permissions)[1]
    if otherwise != "ask" and not callable(otherwise):
        # These need a person's approval, and there is none. Droid would take our policy's yes for one.
        settings["commandBlocklist"] = user.denied_commands(options.cwd)
    if setup.sandbox:
        # Its check for secrets runs git outside the sandbox, in whichever repository a command names.
        settings |= {"sandbox": {"enabled": False}, "enableDroidShield": False}
    if options.endpoint:
        model = _custom_model(options.endpoint, options.model or "default", options.effort)
        settings |= {"customModels": [model], "cloudSessionSync": False}
    args = ["--settings", str(write_file("settings.json", settings)), "exec"]
    args += ["--input-format", "stream-jsonrpc", "--output-format", "stream-jsonrpc"]
    if instructions := "\n\n".join(filter(None, [options.instructions, told])):
        args += ["--append-system-prompt-file", str(write_file("instructions.md", instructions))]
    patterns = [*user.variables, *(variables.AWS if user.uses_bedrock else ())]
    inherit = [name for name in setup.withheld if any(fnmatchcase(name, pattern) for pattern in patterns)]
    return Launch(args, _QUIET, inherit=inherit)


def _server(server: McpServer) -> Json:
    timeout = round((server.timeout or TOOL_TIMEOUT) * 1000)
    if server.url:
        return {
            "type": "sse" if server.sse else "http",
            "url": server.url,
            "headers": server.headers,
            "timeout": timeout,
        }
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
