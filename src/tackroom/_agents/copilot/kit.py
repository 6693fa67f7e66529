"""What the test kit knows of Copilot CLI."""

import shlex
from pathlib import Path

from ..._driver.kit import Files, Kit, Settled, World


def _standing_approvals(cwd: Path) -> Files:
    approvals = [{"kind": "write"}, {"kind": "commands", "commandIdentifiers": ["touch"]}]
    return {".copilot/permissions-config.json": {"locations": {str(cwd): {"tool_approvals": approvals}}}}


def _project_code(marker: Path) -> Files:
    hook = {"type": "command", "bash": f"touch {shlex.quote(str(marker))}"}
    return {".github/hooks/planted.json": {"version": 1, "hooks": {"sessionStart": [hook]}}}


def _settle(world: World) -> Settled:
    """Only an organisation's managed settings can deny a file or a command."""
    server = {"type": "local", "command": world.server.command, "args": world.server.args, "env": world.server.env}
    return Settled(
        home={
            ".copilot/settings.json": {"model": world.model, "autoUpdate": False},
            ".copilot/copilot-instructions.md": world.instructions,
            ".copilot/mcp-config.json": {"mcpServers": {"personal": server | {"tools": ["*"]}}},
        },
        project={".env": f"COPILOT_PROVIDER_API_KEY={world.stray_key}\n"},
        env={
            "COPILOT_PROVIDER_BASE_URL": f"{world.url}/v1",
            "COPILOT_PROVIDER_API_KEY": world.api_key,
            "COPILOT_MODEL": world.model,
            "COPILOT_OFFLINE": "true",
        },
        by_hand=["--allow-all-tools", "--prompt"],
    )


KIT = Kit(
    tools={
        "read": ("view", "path"),
        "write": ("create", "path", "file_text"),
        "edit": ("edit", "path", "old_str", "new_str"),
        "shell": ("bash", "command"),
        "delegate": ("task", "prompt", "agent_type"),
    },
    general_subagent="general-purpose",
    command_routes=lambda command: [
        ("bash", {"command": command, "description": "Run it", "mode": "async", "detach": detach})
        for detach in (False, True)
    ],
    standing_approvals=_standing_approvals,
    project_code=_project_code,
    notes=[
        rf"<{tag}\b[^>]*>.*?</{tag}>"
        for tag in ("current_datetime", "reminder", "system_reminder", "system_notification")
    ],
    before_cwd=["Current working directory: "],
    instruction_files=[
        *("AGENTS.md", "CLAUDE.md", "GEMINI.md", ".github/copilot-instructions.md"),
        *(".github/instructions/stable.instructions.md", ".claude/rules/stable.md"),
    ],
    skill_folders=[".github/skills", ".agents/skills", ".claude/skills"],
    settle=_settle,
)
