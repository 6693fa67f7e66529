"""What the test kit knows of Droid."""

from ..._driver.kit import Kit, Settled, World, touching_hook, touching_server
from .config import SKILL_FOLDERS

_PERMISSIVE = {
    "commandAllowlist": ["touch"],
    "sessionDefaultSettings": {"autonomyLevel": "high", "interactionMode": "auto"},
}


def _settle(world: World) -> Settled:
    server = {"type": "stdio", "command": world.server.command, "args": world.server.args, "env": world.server.env}
    model = {
        "id": "custom:mine",
        "model": world.model,
        "provider": "generic-chat-completion-api",
        "baseUrl": f"{world.url}/v1",
        "apiKey": "${MY_PROVIDER_KEY}",
    }
    settings = {
        "customModels": [model],
        "sessionDefaultSettings": {"model": model["id"]},
        "commandDenylist": [world.forbidden],
    }
    return Settled(
        home={
            ".factory/settings.json": settings,
            ".factory/AGENTS.md": world.instructions,
            ".factory/mcp.json": {"mcpServers": {"personal": server}},
        },
        project={".env": f"FACTORY_API_KEY={world.stray_key}\nMY_PROVIDER_KEY={world.stray_key}\n"},
        env={"MY_PROVIDER_KEY": world.api_key},
        by_hand=["exec", "--auto", "high"],
        denies=["forbidden"],
    )


KIT = Kit(
    tools={
        "read": ("Read", "file_path"),
        "write": ("Create", "file_path", "content"),
        "edit": ("Edit", "file_path", "old_str", "new_str"),
        "shell": ("Execute", "command"),
        "delegate": ("Task", "prompt", "subagent_type"),
        "search": ("Glob", "patterns"),
    },
    general_subagent="worker",
    plan={"TodoWrite": {"todos": "1. [in_progress] Saddle up"}},
    question={"AskUser": {"questionnaire": "1. [question] Which horse?\n[topic] Horse\n[option] Bay\n[option] Grey"}},
    notes=[r"<system-reminder\b[^>]*>.*?</system-reminder>", r"<system-notification\b[^>]*>.*?</system-notification>"],
    before_cwd=[r"% pwd\n"],
    side_systems=[r"session titles?"],
    mode_switches={"ExitSpecMode": {"plan": "Write the file."}},
    permissive={".factory/settings.json": _PERMISSIVE},
    standing_approvals=lambda cwd: {".factory/settings.json": _PERMISSIVE},
    project_code=lambda marker: {
        ".factory/mcp.json": touching_server(marker),
        ".factory/settings.json": touching_hook(marker),
    },
    instruction_files=["AGENTS.md", "CLAUDE.md", "DESIGN.md", ".factory/AGENTS.md", ".agents/AGENTS.md"],
    skill_folders=SKILL_FOLDERS,
    settle=_settle,
    command_routes=lambda command: [
        ("Execute", {"command": command, "fireAndForget": True, "riskLevel": "low", "riskLevelReason": "A trial"})
    ],
)
