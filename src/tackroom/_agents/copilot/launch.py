"""Copilot's arguments and variables for one session."""

import re

from ..._driver import variables
from ..._driver.driver import Driver, Json, Launch
from ..._driver.launchers import behind_launcher
from ..._options import LONGEST_TOOL_RESULT, McpServer
from . import hook, hooks
from .home import TOOLS, Home
from .workspace import Workspace

_DAY = 86_400


def launch(driver: Driver, home: Home, workspace: Workspace) -> Launch:
    options, inherited = driver.options, driver.setup.env
    home.build(workspace.stray_agent_names(), workspace.agents_without_code())
    args = ["--acp", "--disallow-temp-dir", *workspace.denials()]
    env = {"COPILOT_HOME": str(home.path), "COPILOT_ALLOW_ALL": None, "COPILOT_ASSISTED_APPROVAL": None}
    if home.settings.get("proxyUrl"):
        env |= variables.direct_loopback(inherited)
    if endpoint := options.endpoint:
        env |= {name: None for name in inherited if name.startswith("COPILOT_PROVIDER_")}
        env |= {"COPILOT_PROVIDER_BASE_URL": f"{endpoint.url}/v1", "COPILOT_PROVIDER_API_KEY": endpoint.api_key}
        env |= {"COPILOT_OFFLINE": "true", "COPILOT_MODEL": options.model or "default"}
    args += [f"--model={options.model}"] if options.model else []
    args += [f"--reasoning-effort={options.effort}"] if options.effort else []

    excluded = ["skill"] if workspace.stray_skills else []
    if sandbox := driver.setup.sandbox:
        env[hook.SHELL] = str(sandbox.shell("bash"))
        args.append(f"--plugin-dir={hooks.sandbox_plugin(driver)}")
        excluded.append("lsp")  # A language server runs the workspace's code.
    if (kinds := options.allowed_tools) is not None:
        tools = [name for name, kind in TOOLS.items() if kind in kinds and name not in excluded]
        args += ["--available-tools", "mcp:*", *tools]
    else:
        args += [f"--excluded-tools={name}" for name in excluded]
    if servers := {name: _server(server) for name, server in options.mcp_servers.items()}:
        args.append(f"--additional-mcp-config=@{driver.write_file('mcp.json', {'mcpServers': servers})}")
    if options.tools:
        env["COPILOT_LARGE_OUTPUT_THRESHOLD_BYTES"] = str(4 * LONGEST_TOOL_RESULT)  # A character has up to four.

    if text := options.instructions:
        driver.write_file("more/.github/instructions/tackroom.instructions.md", f'---\napplyTo: "**"\n---\n{text}')
        folders = [str(driver.scratch / "more"), inherited.get("COPILOT_CUSTOM_INSTRUCTIONS_DIRS")]
        env["COPILOT_CUSTOM_INSTRUCTIONS_DIRS"] = ",".join(filter(None, folders))

    program = behind_launcher(driver.setup.command, "@github/copilot/npm-loader.js", "@github/copilot-*/copilot")
    named = _named_variables(home, inherited.get("COPILOT_PROVIDER_API_KEY_COMMAND"))
    return Launch(args, env, program, inherit=named, view=workspace.view(driver))


def _named_variables(home: Home, key_command: str | None) -> list[str]:
    """Those that the user's MCP servers, or the command that prints their key, refer to."""
    servers = home.path / "mcp-config.json"
    text = servers.read_text("utf-8-sig", "replace") if servers.is_file() else ""
    return re.findall(r"\$\{?(\w+)", f"{text} {key_command or ''}")


def _server(server: McpServer) -> Json:
    common = {"tools": ["*"], "timeout": round((server.timeout or _DAY) * 1000)}
    if server.url:
        return {"type": "sse" if server.sse else "http", "url": server.url, "headers": server.headers, **common}
    return {"type": "local", "command": server.command, "args": server.args, "env": server.env, **common}
