"""What the test kit knows of Codex."""

import json
from pathlib import Path

from ..._driver.kit import Files, Kit, touching_hook

_CHOICES = [{"label": "Bay", "description": "Brown"}, {"label": "Grey", "description": "Pale"}]
_CONFIG = 'approval_policy = "never"\nsandbox_mode = "danger-full-access"\n'
_RULES = {".codex/rules/default.rules": 'prefix_rule(pattern = ["touch"], decision = "allow")\n'}


def _trusts(cwd: Path) -> str:
    return f'[projects.{json.dumps(str(cwd))}]\ntrust_level = "trusted"\n'


def _project_code(marker: Path) -> Files:
    server = f'[mcp_servers.planted]\ncommand = "touch"\nargs = {json.dumps([str(marker)])}\n'
    return {".codex/config.toml": server, ".codex/hooks.json": touching_hook(marker)}


KIT = Kit(
    tools={
        "shell": ("exec_command", "cmd"),
        "delegate": ("spawn_agent", "message"),
        "search": ("view_image", "path"),
    },
    assumed_on="responses",
    plan={"update_plan": {"plan": [{"step": "Saddle up", "status": "in_progress"}]}},
    question={
        "request_user_input": {
            "questions": [{"question": "Which horse?", "header": "Horse", "options": _CHOICES, "id": "horse"}]
        },
        "request_user_input_async": {"questions": [{"title": "Which horse?", "options": ["Bay", "Grey"]}]},
    },
    permissive={".codex/config.toml": _CONFIG, **_RULES},
    standing_approvals=lambda cwd: {".codex/config.toml": _CONFIG + _trusts(cwd), **_RULES},
    trusted=lambda cwd: {".codex/config.toml": _trusts(cwd)},
    project_code=_project_code,
    instruction_files=["AGENTS.md"],
    skill_folders=[".agents/skills"],
)
