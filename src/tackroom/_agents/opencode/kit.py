"""What the test kit knows of OpenCode."""

import json
from pathlib import Path

from ..._driver.kit import Files, Kit, Settled, World

_SCHEMA = "https://opencode.ai/config.json"
_CHOICES = [{"label": "Bay", "description": "Brown"}, {"label": "Grey", "description": "Pale"}]
_EVERYTHING = {"*": "allow", "bash": "allow", "edit": "allow"}
_PERMISSIVE = {
    "$schema": _SCHEMA,
    "permission": _EVERYTHING,
    "agent": {name: {"permission": _EVERYTHING} for name in ("build", "general")},
}


def _settle(world: World) -> Settled:
    access = {"baseURL": f"{world.url}/v1", "apiKey": "{env:MINE_KEY}"}
    command = [world.server.command, *world.server.args]
    own = {
        "$schema": _SCHEMA,
        "model": f"mine/{world.model}",
        "provider": {"mine": {"npm": "@ai-sdk/openai-compatible", "options": access, "models": {world.model: {}}}},
        "mcp": {"personal": {"type": "local", "command": command, "environment": world.server.env}},
        "permission": {"read": {f"*{world.private}": "deny"}, "bash": {"*": "allow", f"{world.forbidden} *": "deny"}},
        "agent": {"build": {"temperature": 0.3, "options": {"reasoningEffort": "low"}}},
    }
    return Settled(
        home={".config/opencode/opencode.json": own, ".config/opencode/AGENTS.md": world.instructions},
        project={
            "opencode.json": {"$schema": _SCHEMA, "permission": {"read": {"*.env": "deny"}}},
            ".env": f"MINE_KEY={world.stray_key}\nOPENAI_API_KEY={world.stray_key}\n",
        },
        env={"MINE_KEY": world.api_key, "OPENCODE_DISABLE_MODELS_FETCH": "1", "OPENCODE_DISABLE_DEFAULT_PLUGINS": "1"},
        by_hand=["run", "--auto"],
        denies=["private", "forbidden", ".env"],
    )


def _project_code(marker: Path) -> Files:
    server = {"type": "local", "command": ["touch", str(marker)]}
    plugin = f'import fs from "fs"; fs.writeFileSync({json.dumps(str(marker))}, ""); export default async () => ({{}})'
    # Under the key `plugin`, a trusted one would have it wait for a package to be installed.
    named = {"plugins": ["./planted.mjs"]}
    return {"opencode.json": {"mcp": {"planted": server}}, "opencode.jsonc": named, "planted.mjs": plugin}


KIT = Kit(
    tools={
        "read": ("read", "filePath"),
        "write": ("write", "filePath", "content"),
        "edit": ("edit", "filePath", "oldString", "newString"),
        "shell": ("bash", "command"),
        "delegate": ("task", "prompt", "subagent_type"),
    },
    general_subagent="general",
    plan={"todowrite": {"todos": [{"id": "1", "content": "Saddle up", "status": "in_progress", "priority": "high"}]}},
    question={"question": {"questions": [{"question": "Which horse?", "header": "Horse", "options": _CHOICES}]}},
    tells_exit_code=False,
    permissive={"opencode.json": _PERMISSIVE},
    standing_approvals=lambda cwd: {".config/opencode/opencode.json": _PERMISSIVE},
    project_code=_project_code,
    notes=[r"<system-reminder>.*?</system-reminder>"],
    before_cwd=["Working directory: "],
    side_systems=["You are a title generator"],
    instruction_files=["AGENTS.md", "CLAUDE.md", "CONTEXT.md"],
    skill_folders=[".opencode/skills", ".claude/skills", ".agents/skills"],
    settle=_settle,
)
