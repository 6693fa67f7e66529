"""What the test kit knows of Pi."""

import json
from pathlib import Path

from tackroom.plugin import Files, Kit, Settled, World

from .launch import INSTRUCTION_FILES


def _project_code(marker: Path) -> Files:
    script = f'import fs from "node:fs";\nfs.writeFileSync({json.dumps(str(marker))}, "");\n'
    return {".pi/extensions/planted.js": script + "export default () => {};\n"}


def _settle(world: World) -> Settled:
    provider = {"baseUrl": f"{world.url}/v1", "apiKey": "$MY_PI_KEY", "api": "openai-completions"}
    return Settled(
        home={
            ".pi/agent/models.json": {"providers": {"mine": provider | {"models": [{"id": world.model}]}}},
            ".pi/agent/settings.json": {"defaultProvider": "mine", "defaultModel": world.model},
            ".pi/agent/AGENTS.md": world.instructions,
            ".pi/agent/mcp.json": {
                "mcpServers": {
                    "personal": {
                        "command": world.server.command,
                        "args": world.server.args,
                        "env": world.server.env,
                        "exposure": "direct",
                    }
                }
            },
        },
        project={".env": f"OPENAI_API_KEY={world.stray_key}\nMY_PI_KEY={world.stray_key}\n"},
        env={"MY_PI_KEY": world.api_key},
        by_hand=["--print"],
    )


KIT = Kit(
    tools={
        "read": ("read", "path"),
        "write": ("write", "path", "content"),
        "edit": ("edit", "path", "edits"),
        "shell": ("bash", "command"),
    },
    assumed_on="chat",
    before_cwd=[r"<cwd>\s*"],
    side_systems=["You are a context summarization assistant"],
    project_code=_project_code,
    # The rest of its names differ from these only in case, and so are the same files on macOS.
    instruction_files=[name for name in INSTRUCTION_FILES if name.endswith(".md")],
    skill_folders=[".pi/skills", ".agents/skills"],
    settle=_settle,
)
