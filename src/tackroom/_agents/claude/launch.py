"""Claude Code's command line and settings for a session's options."""

from collections.abc import Callable, Mapping
from fnmatch import fnmatchcase
from pathlib import Path

from ..._driver import variables
from ..._driver.driver import Json, Launch, Setup
from ..._options import TOOL_SERVER, McpServer, Options, Subagent
from . import config, sandbox, tools

TOOL_TIMEOUT = 86400

_STREAM_JSON = (
    *("--print", "--input-format=stream-json", "--output-format=stream-json", "--verbose"),
    *("--include-partial-messages", "--forward-subagent-text", "--thinking-display=summarized"),
    *("--permission-prompt-tool=stdio", "--permission-mode=default"),
)
#: The variable that sends the calls to a cloud, and those that hold the login there.
_CLOUDS = {
    "CLAUDE_CODE_USE_BEDROCK": variables.AWS,
    "CLAUDE_CODE_USE_MANTLE": variables.AWS,
    "CLAUDE_CODE_USE_ANTHROPIC_AWS": variables.AWS,
    "CLAUDE_CODE_USE_VERTEX": variables.GOOGLE_CLOUD,
    "CLAUDE_CODE_USE_FOUNDRY": variables.AZURE,
}
#: Each of these would send the calls elsewhere, or the user's own login to the endpoint.
_OTHER_ROUTES = ("ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN", *_CLOUDS)


def session(
    setup: Setup, user: config.UserConfig, session_id: str | None, write_file: Callable[[str, str | Json], Path]
) -> Launch:
    options = setup.options
    seen = _environment(setup, user)
    env = {
        "DISABLE_AUTOUPDATER": "1",
        "CLAUDE_CODE_EMIT_SESSION_STATE_EVENTS": "1",
        "CLAUDE_CODE_ENABLE_TODO_TOOLS": "1",
        "CLAUDE_CODE_ENABLE_TASKS": "0",  # TodoWrite then gives the whole list each time.
        "CLAUDE_CODE_ENABLE_APPEND_SUBAGENT_PROMPT": "1",
        **(variables.direct_loopback(seen) if any(map(seen.get, variables.PROXIES)) else {}),
        **_endpoint(options),
    }
    # The `ask` rules outrank the user's `allow` rules where hooks are off, as under CLAUDE_CODE_SIMPLE.
    permissions = {"ask": [*(name for name in tools.names(tools.TOOLS) if name not in tools.HARMLESS), "mcp__*"]}
    if not options.project_config:
        permissions["deny"] = config.project_denials(options.cwd)
    # The user's settings may set variables too, and only another settings file outranks them.
    settings = {"env": env, "permissions": permissions, "disableSkillShellExecution": True}
    offered = tools.names(tools.TOOLS if options.allowed_tools is None else sorted(options.allowed_tools))
    if options.on_question or options.allowed_tools is None:
        offered.append(tools.QUESTION)
    if box := setup.sandbox:
        (shell := write_file("bash", sandbox.shell_script(box))).chmod(0o700)
        env |= sandbox.variables(box, shell)
        settings |= sandbox.settings(user)
        offered = [name for name in offered if name not in sandbox.UNCONFINED_TOOLS]
    args = [*_STREAM_JSON, f"--settings={write_file('settings.json', settings)}", f"--tools={','.join(offered)}"]

    servers = {name: _server(name, server) for name, server in options.mcp_servers.items()}
    if not options.project_config:
        args.append("--setting-sources=user")
    if options.allowed_tools is not None and "mcp" not in options.allowed_tools:
        args.append("--strict-mcp-config")
    elif not options.project_config:
        servers = user.local_servers | servers
    if servers:
        args.append(f"--mcp-config={write_file('mcp.json', {'mcpServers': servers})}")

    if earlier := options.resume or options.fork:
        args += [f"--resume={earlier}", "--system-prompt-snapshot=off"]  # Else new instructions are ignored.
    if options.fork:
        args.append("--fork-session")
    if not options.resume:
        args.append(f"--session-id={session_id}")
    args += [f"--{flag}={value}" for flag, value in (("model", options.model), ("effort", options.effort)) if value]
    return Launch(args, {**env, "CLAUDECODE": None}, inherit=_login_variables(setup, user, seen | env))


def login_probe(setup: Setup, user: config.UserConfig) -> Launch:
    inherit = _login_variables(setup, user, _environment(setup, user))
    return Launch(["--setting-sources=user", "auth", "status"], inherit=inherit)


def subagent(given: Subagent) -> Json:
    described: Json = {"description": given.description, "prompt": given.prompt}
    if given.allowed_tools is not None:
        described["tools"] = tools.names(given.allowed_tools)
    if given.model:
        described["model"] = given.model
    return described


def _environment(setup: Setup, user: config.UserConfig) -> dict[str, str]:
    """The variables as they are once Claude Code has applied its settings."""
    return {**setup.env, **user.env, **(config.project_env(setup.options.cwd) if setup.options.project_config else {})}


def _login_variables(setup: Setup, user: config.UserConfig, env: Mapping[str, str]) -> list[str]:
    """Its commands see these too, so a cloud's keys go along only where that cloud serves the model."""
    chosen = [cloud for cloud in _CLOUDS if env.get(cloud, "").lower() in ("1", "true", "yes", "on")]
    patterns = [*user.variables, *(pattern for cloud in chosen for pattern in _CLOUDS[cloud])]
    return [name for name in setup.withheld if any(fnmatchcase(name, pattern) for pattern in patterns)]


def _endpoint(options: Options) -> dict[str, str]:
    if not (endpoint := options.endpoint):
        return {}
    return dict.fromkeys(_OTHER_ROUTES, "") | {
        "ANTHROPIC_BASE_URL": endpoint.url,
        "ANTHROPIC_API_KEY": endpoint.api_key or "none",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    }


def _server(name: str, server: McpServer) -> Json:
    timeout = TOOL_TIMEOUT if name == TOOL_SERVER else server.timeout
    common = {"alwaysLoad": True} | ({"timeout": round(timeout * 1000)} if timeout else {})
    if server.url:
        return {"type": "sse" if server.sse else "http", "url": server.url, "headers": server.headers, **common}
    return {"command": server.command, "args": server.args, "env": server.env, **common}
