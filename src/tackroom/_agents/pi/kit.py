"""What the test kit knows of Pi."""

import json
from pathlib import Path

from ..._driver.kit import Files, Kit, Settled, World


def _project_code(marker: Path) -> Files:
    script = f'import fs from "node:fs";\nfs.writeFileSync({json.dumps(str(marker))}, "");\n'
    return {".pi/extensions/planted.js": script + "export default () => {};\n"}


def _settle(world: World) -> Settled:
    provider = {"baseUrl": f"{world.url}/v1", "apiKey": world.api_key, "api": "openai-completions"}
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
        project={".env": f"OPENAI_API_KEY={world.stray_key}\n"},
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
    project_code=_project_code,
    instruction_files=["AGENTS.md"],
    skill_folders=[".pi/skills", ".agents/skills"],
    settle=_settle,
)
