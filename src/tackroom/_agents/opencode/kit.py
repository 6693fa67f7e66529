"""What the test kit knows of OpenCode."""

from ..._driver.kit import Kit

_CHOICES = [{"label": "Bay", "description": "Brown"}, {"label": "Grey", "description": "Pale"}]
_EVERYTHING = {"*": "allow", "bash": "allow", "edit": "allow"}
_PERMISSIVE = {
    "$schema": "https://opencode.ai/config.json",
    "permission": _EVERYTHING,
    "agent": {name: {"permission": _EVERYTHING} for name in ("build", "general")},
}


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
    permissive={"opencode.json": _PERMISSIVE},
    standing_approvals=lambda cwd: {".config/opencode/opencode.json": _PERMISSIVE},
    project_code=lambda marker: {
        "opencode.json": {"mcp": {"planted": {"type": "local", "command": ["touch", str(marker)]}}}
    },
    instruction_files=["AGENTS.md"],
    skill_folders=[".opencode/skills"],
)
